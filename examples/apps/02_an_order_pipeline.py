"""An order pipeline

A workflow charges for an order, waits for the warehouse to call back, and mails the customer. If no
call comes by the deadline, it pays the money back. Run as it is, the file plays both endings.
[Start it](#start-it) says how to use it for real.
"""

import asyncio
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import uvicorn
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse as Reply
from starlette.routing import Mount, Route

import synaptum
from synaptum import Agent, Flow, Risk, Runner, Session, ToolContext, ToolError, Wait, control, tool
from synaptum.integrations import web
from synaptum.testing import FakeClock, Meter, says, scripted_or_live

# %% The outside world
# Replace these prints with your own services. Those that take money accept an idempotency key, so a
# call that a crash cut off is repeated. The mail has no key, so after a crash it waits in the
# console until a person says whether it went out.


class Order(BaseModel):
    email: str = Field(pattern=r"^[!-~]+@[!-~]+$", max_length=200)
    euros: int = Field(gt=0)


@tool(risk=Risk.DESTRUCTIVE, idempotent=True, timeout=30)
def move_money(euros: int, ctx: ToolContext) -> None:
    """Charge the card, or pay a negative amount back. Send `ctx.idempotency_key` with it."""
    if euros > 5_000:
        raise ToolError("The card was declined.")
    print(f"Bank: {euros:+} EUR for {ctx.run_id}", flush=True)


@tool(risk=Risk.WRITE, idempotent=True, timeout=30)
def ship(ctx: ToolContext) -> Wait[str]:
    """Ask the warehouse for a parcel, and wait for its number."""
    print(f"Warehouse: asked to POST to /shipped/{ctx.run_id}/{ctx.step_id}", flush=True)
    return Wait("the parcel's number", expires_in=timedelta(days=2), otherwise="")


@tool(risk=Risk.DESTRUCTIVE, timeout=30)
def mail(to: str, text: str) -> None:
    """Write to the customer."""
    print(f"Mail to {to}: {text!r}", flush=True)


# %% The workflow

agent = Agent("writer", instructions="Tell the customer this news in one friendly sentence.")
script = [lambda request: says(f"About your order: {request.messages[0].text}")]
model = scripted_or_live(delegates={"writer": script}, meter=Meter())


@synaptum.workflow
async def pipeline(flow: Flow, order: Order) -> str:
    try:
        await flow.call(move_money, euros=order.euros)
    except ToolError:
        news = "Your card was declined."
    else:
        if parcel := await flow.call(ship):
            news = f"It is on its way as parcel {parcel}."
        else:
            await flow.call(move_money, euros=-order.euros)
            news = "We could not ship it, and have paid you back."
    try:
        text = await flow.run(agent, news)
    except ToolError:
        text = news  # The customer is told even if the model has nothing to say.
    await flow.call(mail, to=order.email, text=text)
    return news


def runner_for(file: Path) -> Runner:
    store = synaptum.SqliteCheckpointer(file)
    return Runner(store, pipeline, lambda run_id, store: Session(run_id, model, store))


# %% The way in
# An order's id is its run's id, and the first answer to a wait wins, so the shop and the warehouse
# can both repeat a request safely. The console is mounted beside the two routes.


def application(runner: Runner, token: str) -> Starlette:
    async def receive(request: Request) -> Reply:
        given = request.headers.get("authorization", "")
        if not secrets.compare_digest(given.encode(), f"Bearer {token}".encode()):
            return Reply("Send the token as a bearer token.\n", 401)
        body, where = await request.body(), request.path_params
        try:
            if "step_id" not in where:
                await runner.submit(pipeline, Order.model_validate_json(body), **where)
            elif parcel := body.decode().strip():
                await control.answer(runner.store, **where, value=parcel, by="warehouse")
            else:
                return Reply("Send the parcel's number as the body.\n", 400)
        except (ValidationError, UnicodeError, synaptum.SynaptumError) as error:
            return Reply(f"{error}\n", 503 if getattr(error, "transient", False) else 400)
        return Reply("Recorded.\n", 202)

    routes = [
        Route("/orders/{run_id}", receive, methods=["POST"]),
        Route("/shipped/{run_id}/{step_id}", receive, methods=["POST"]),
        Mount("/", web.app(runner, token=token)),
    ]
    return Starlette(routes=routes, lifespan=lambda app: working(runner), max_body_size=100_000)


@asynccontextmanager
async def working(runner: Runner) -> AsyncIterator[None]:
    async with runner.store, runner:
        yield


# %% A demonstration
# The warehouse ships the first order and forgets the second. A `FakeClock` skips the two days.


async def demonstrate(runner: Runner) -> None:
    runner.store.clock = clock = FakeClock()
    async with working(runner):
        for run_id in ("order-1", "order-2"):
            await runner.submit(pipeline, Order(email="a@shop.test", euros=40), run_id=run_id)
            with suppress(synaptum.Suspended):
                await runner.follow(run_id, wait=False)
        await control.answer(runner.store, "order-1", "000001-tool", "P-550", by="warehouse")
        await runner.follow("order-1")
        clock.advance(timedelta(days=2))
        await runner.follow("order-2")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        if not (token := os.environ.get("SYNAPTUM_TOKEN")):
            print(f"Console: http://127.0.0.1:8000/#token={(token := secrets.token_urlsafe())}")
        app = application(runner_for(Path("orders.db")), token)
        uvicorn.run(app, port=int(os.environ.get("PORT", 8000)), access_log=False)
    elif sys.argv[1:]:
        sys.exit("Give `serve` to start the server, or nothing for a demonstration.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            try:
                asyncio.run(demonstrate(runner_for(Path(folder, "orders.db"))))
            except synaptum.SynaptumError as error:
                sys.exit(f"The run stopped: {error}")

# %% Start it
# In a project made with `synaptum new orders --from apps/02`, this starts the server. It prints a
# link to the console, which ends with a new token unless you have set `SYNAPTUM_TOKEN`.
#
# ```sh
# uv run agent.py serve
# ```
#
# In another terminal, set `SYNAPTUM_TOKEN` to that token, and play the shop and the warehouse.
#
# ```sh
# post() { curl -H "Authorization: Bearer $SYNAPTUM_TOKEN" "http://127.0.0.1:8000/$1" -d "$2"; }
# post orders/order-1 '{"email": "a@shop.test", "euros": 40}'
# post shipped/order-1/000001-tool P-550
# ```

# %% What it teaches
# A [workflow](../../guides/workflows.md) can wait days for a webhook while its server restarts.
# Each failure that you can foresee is an ordinary branch.
