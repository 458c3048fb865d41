"""CPU per model call with 1, 50 and 500 calls under way, against a stub in its own process.

Run it with `python tests/benchmarks/concurrent_calls.py`. Each request has 4 kB of text, and the
stub answers after 20 ms.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from contextlib import suppress

from synaptum import Message, ModelContext, Request, Role, Text
from synaptum.providers import OpenAIChat

CALLS, ROUNDS = 2000, 3


async def serve():
    opened = 0

    async def answer(reader, writer):
        nonlocal opened
        opened += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                await asyncio.sleep(0.02)
                # The reply's text is how many connections the stub has seen.
                body = json.dumps({"choices": [{"message": {"content": str(opened)}}]}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def measure(provider, workers):
    """Microseconds of CPU per call once connections are open, and how many more were opened."""

    async def work(calls):
        for _ in range(calls):
            request = Request(messages=[Message(Role.USER, (Text("x" * 4000),))])
            response = await provider.complete(request, ModelContext())
        return int(response.message.text)

    each = min(CALLS // workers, 100)
    before = max(await asyncio.gather(*(work(1) for _ in range(workers))))
    start = time.process_time()
    after = max(await asyncio.gather(*(work(each) for _ in range(workers))))
    return (time.process_time() - start) / (workers * each) * 1e6, after - before


def main():
    command = [sys.executable, __file__, "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stub:
        try:
            provider = OpenAIChat(base_url=f"http://127.0.0.1:{int(stub.stdout.readline())}/v1")
            print("at once   CPU per call   connections opened after the first calls")
            for workers in (1, 50, 500):
                rounds = [asyncio.run(measure(provider, workers)) for _ in range(ROUNDS)]
                cpu = statistics.median(cpu for cpu, _ in rounds)
                print(f"{workers:7}   {cpu:9.0f} µs   {sum(opened for _, opened in rounds)}")
        finally:
            stub.terminate()


if __name__ == "__main__":
    asyncio.run(serve()) if "--serve" in sys.argv else main()
