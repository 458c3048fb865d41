"""A network between a store and PostgreSQL that counts round trips, loses answers and stalls."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    """`lose(request)` says whether to cut the line once the server has answered that request.

    `stall(request)` says whether to hold it back, silently, until `flowing` is set.
    """

    def __init__(self, port):
        self.target, self.requests, self.lose = port, [], lambda request: False
        self.stall, self.stalled, self.flowing = lambda request: False, [], asyncio.Event()

    async def serve(self, client_reader, client):
        server_reader, server = await asyncio.open_connection("127.0.0.1", self.target)
        asked = bytearray()

        async def ask():
            while data := await client_reader.read(1 << 16):
                if self.stall(data):
                    self.stalled.append(data)
                    await self.flowing.wait()
                asked.extend(data)
                server.write(data)

        async def answer():
            while data := await server_reader.read(1 << 16):
                if request := bytes(asked):
                    asked.clear()
                    self.requests.append(request)
                    if self.lose(request):
                        return
                client.write(data)

        both = [asyncio.create_task(ask()), asyncio.create_task(answer())]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        for each, line in zip(both, (client, server), strict=True):
            each.cancel()
            line.close()
        await asyncio.gather(*both, return_exceptions=True)


@asynccontextmanager
async def relayed(postgres, dsn):
    relay = Relay(postgres.port)
    listener = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    port = listener.sockets[0].getsockname()[1]
    try:
        yield relay, dsn.replace(f":{postgres.port}/", f":{port}/")
    finally:
        relay.flowing.set()
        listener.close()
