"""Cuánto cuesta lo que el modelo relee

El cierre de caja no cuadra y un agente revisa los movimientos del día para averiguar por qué. El
listado es largo y el modelo no tiene memoria: cuanto entra en su contexto se le vuelve a enviar en
todos los turnos siguientes. Descuidarlo no provoca errores, solo gasto, y por eso aquí se mide.
"""

import asyncio
import os
from itertools import count

from synaptum import Agent, Limits, ModelStep, RunState, Session, ToolStep, economy, tool
from synaptum.testing import calls, says, scripted_or_live

os.environ["SYNAPTUM_LANG"] = "es"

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


async def revisar(run_id: str, **ajustes) -> RunState:
    modelo = scripted_or_live(
        calls("movimientos", caja=3),
        calls("ver_tique", numero=4900),
        says("Faltan 80 € porque se devolvió en efectivo una compra pagada con tarjeta."),
    )
    sesion = Session(run_id, modelo)
    agente = Agent("contable", tools=[movimientos, ver_tique], **ajustes)
    await agente.run("¿Por qué no cuadra la caja 3?", session=sesion)
    return await sesion.checkpointer.load(run_id)


# %% Medir lo enviado
# El diario permite reconstruir cada petición, así que no hay que instrumentar nada.


def enviado(run: RunState) -> list[int]:
    peticiones = [paso.request for paso in run.steps if isinstance(paso, ModelStep)]
    return [
        sum(len(m.text) + sum(len(r.text) for r in m.results) for m in peticion.messages)
        for peticion in peticiones
    ]


# %% Con límite y sin él
# De forma predeterminada, un resultado ocupa como mucho 16.000 caracteres del contexto: su
# principio, un aviso y su final. El diario lo conserva íntegro.


async def comparar() -> RunState:
    entero = await revisar("entero", limits=Limits(max_tool_chars=None))
    limitado = await revisar("limitado")
    print("caracteres     sin límite   con límite")
    for turno, (a, b) in enumerate(zip(enviado(entero), enviado(limitado), strict=False), start=1):
        print(f"turno {turno:<6}{a:>13,}{b:>13,}".replace(",", "."))
    for paso in limitado.steps:
        if isinstance(paso, ToolStep) and paso.seen and paso.seen != paso.result:
            lineas = paso.seen.text.splitlines()
            aviso = next(linea for linea in lineas if linea.startswith("[…"))
            print("\nEl modelo leyó:", lineas[0], aviso, lineas[-1], sep="\n  ")
    return limitado


# %% Un reloj en las instrucciones
# La caché de un proveedor compara cada petición desde el primer byte, y las instrucciones van al
# principio. Si incluyen la hora, ningún turno aprovecha el anterior. Este reloj avanza un segundo
# por lectura para que la página no cambie de una vez a otra.


async def main() -> None:
    print(f"\n{economy(await comparar()).report()}")
    segundos = count(10)
    con_reloj = await revisar("reloj", instructions=lambda: f"Son las 21:05:{next(segundos)}.")
    print(f"\n{economy(con_reloj).report()}")


asyncio.run(main())

# %% Lo que esto enseña
# Una ejecución cuesta lo que su modelo relee: limita lo que entra en el contexto y no toques su
# principio. El informe señala en qué paso cambió el prefijo y por qué.
#
# Los recuentos de tokens de arriba proceden del guion, que declara un cero medido para la caché.
# Con un modelo real son los del proveedor, y lo que este no comunique figura como «sin medir».
