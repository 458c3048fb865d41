"""Cuánto cuesta lo que el modelo relee

El cierre de caja no cuadra y un agente revisa los movimientos del día para averiguar por qué. El
listado es largo y el modelo no tiene memoria: cuanto entra en su contexto se le vuelve a enviar en
todos los turnos siguientes. Descuidarlo no provoca errores, solo gasto, y por eso aquí se mide.
"""

import asyncio
import os
from itertools import count, zip_longest

from synaptum import (
    Agent,
    BadAnswer,
    LimitExceeded,
    Limits,
    ProviderError,
    RunState,
    Session,
    ToolStep,
    economy,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% Una herramienta muy habladora
# Novecientos cobros sin nada de particular y, en la última línea, el que importa.


@tool(idempotent=True)
def movimientos(caja: int) -> str:
    """Los movimientos de hoy de una caja."""
    cobros = [f"caja {caja} tique {4000 + n} cobro con tarjeta {5 + n % 40} €" for n in range(900)]
    return "\n".join([*cobros, f"caja {caja} tique 4900 devolución sin justificante 80 €"])


@tool(idempotent=True)
def ver_tique(numero: int) -> str:
    """El detalle de un tique."""
    return f"tique {numero}: devuelto en efectivo; la compra se pagó con tarjeta"


# %% El agente y una ejecución que medir
# En el diario consta el tamaño de cada petición, así que no hay que instrumentar nada. También se
# puede medir una ejecución que se detiene antes de tiempo.

HERRAMIENTAS = [movimientos, ver_tique]
agent = Agent("contable", tools=HERRAMIENTAS)
modelo = scripted_or_live(
    calls("movimientos", caja=3),
    calls("ver_tique", numero=4900),
    says("Faltan 80 € porque se devolvió en efectivo una compra pagada con tarjeta."),
    meter=Meter(),
)


async def revisar(run_id: str, contable: Agent) -> RunState:
    sesion = Session(run_id, modelo)
    try:
        await contable.run("¿Por qué no cuadra la caja 3?", session=sesion)
    except (BadAnswer, LimitExceeded, ProviderError) as error:
        print(f"La ejecución «{run_id}» se ha detenido: {error}")
    return await sesion.checkpointer.load(run_id)


# %% Con límite y sin él
# El listado entra en el contexto en el segundo turno, y el tercero vuelve a pagarlo. De forma
# predeterminada, un resultado ocupa como mucho 16.000 caracteres: su principio, un aviso y su
# final. El diario lo conserva íntegro.


def tokens(run: RunState) -> list[str]:
    cuentas = [turno.usage.input for turno in economy(run).rows]
    return ["sin medir" if n is None else f"{n:,}".replace(",", ".") for n in cuentas]


async def comparar() -> None:
    sin_limite = Agent("contable", tools=HERRAMIENTAS, limits=Limits(max_tool_chars=None))
    entero, limitado = await revisar("entero", sin_limite), await revisar("limitado", agent)
    titulo = "tokens de entrada (estimados)" if limitado.usage.estimated else "tokens de entrada"
    print(f"{titulo:<29}{'sin límite':>13}{'con límite':>13}")
    for turno, (a, b) in enumerate(zip_longest(tokens(entero), tokens(limitado), fillvalue=""), 1):
        print(f"turno {turno:<23}{a:>13}{b:>13}")
    for paso in limitado.steps:
        if isinstance(paso, ToolStep) and paso.seen and paso.seen != paso.result:
            lineas = paso.seen.text.splitlines()
            avisos = [linea for linea in lineas if linea.startswith("[…")]
            print("\nEl modelo leyó:", lineas[0], *avisos, lineas[-1], sep="\n  ")
    print(f"\n{economy(limitado).report()}")


if __name__ == "__main__":
    os.environ["SYNAPTUM_LANG"] = "es"
    asyncio.run(comparar())

# %% Un reloj en las instrucciones
# La caché de un proveedor compara cada petición desde el primer byte, y las instrucciones van al
# principio. Si incluyen la hora, ningún turno aprovecha el anterior. Este reloj avanza un segundo
# por lectura para que la página no cambie de una vez a otra.

segundos = count(10)
con_reloj = Agent(
    "contable", tools=HERRAMIENTAS, instructions=lambda: f"Son las 21:05:{next(segundos)}."
)

if __name__ == "__main__":
    con_hora = asyncio.run(revisar("reloj", con_reloj))
    print(f"\n{economy(con_hora).report()}")

# %% Lo que esto enseña
# Una ejecución cuesta lo que su modelo relee: limita lo que entra en el contexto y no toques su
# principio. El informe señala en qué paso cambió el prefijo y por qué.
#
# Los recuentos de tokens de arriba son estimaciones que `Meter` calcula a partir del tamaño de cada
# petición. Con un modelo real son los del proveedor, y lo que este no comunique figura como «sin
# medir».
