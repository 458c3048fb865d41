"""Hold many AG-UI streams open on one `synaptum serve`, and check that each gets every word.

    python -m tests.benchmarks.streaming_clients [CLIENTS]

The model starts no reply until all have been asked for, so the streams really are open together.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from synaptum import Agent, Session, TextDelta
from synaptum.testing import FakeGateway
from tests.integrations.web.desk import TOKEN, Reply, user

WORDS, WORDS_A_SECOND = 100, 10
agent = Agent("talker")


class Talker(FakeGateway):
    """Each word is its number and the time at which it was said."""

    asked = 0

    async def stream_model(self, request, ctx):
        self.asked += 1
        while self.asked < int(request.messages[0].text):
            await asyncio.sleep(0.1)
        said = []
        for number in range(WORDS):
            await asyncio.sleep(1 / WORDS_A_SECOND)
            said.append(f"{number}@{time.time():.3f} ")
            yield TextDelta(said[-1])
        yield await FakeGateway("".join(said)).invoke_model(request, ctx)


model = Talker()


def make_session(run_id, store):
    return Session(run_id, model, store)


async def listen(http, number, clients, delays):
    body = {"threadId": f"t{number}", "runId": "r", "messages": [user("m", str(clients))]}
    async with http.stream("POST", "agents/talker", json=body) as response:
        reply, heard = Reply(response), 0
        while heard < WORDS:
            await reply.read(until="TEXT_MESSAGE_CONTENT")
            for word in reply.last["delta"].split():
                position, said_at = word.split("@")
                assert int(position) == heard, f"Client {number} lost or repeated a word."
                delays.append(time.time() - float(said_at))
                heard += 1
        await reply.read()
    assert reply.thread[-1] == ("assistant", reply.text)


async def crowd(url, clients):
    delays, headers = [], {"authorization": f"Bearer {TOKEN}"}
    options = {"base_url": url, "headers": headers, "timeout": None, "verify": False}
    # httpx's pool is slow with hundreds of connections, so each client has its own.
    pools = [httpx.AsyncClient(trust_env=False, **options) for _ in range(clients)]
    await asyncio.gather(*(listen(http, n, clients, delays) for n, http in enumerate(pools)))
    return delays


def main(clients):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "synaptum", "serve", f"{__spec__.name}:agent", "--port=0"]
        command += [f"--store={folder}/runs.db", f"--concurrency={clients}"]
        env = os.environ | {"SYNAPTUM_TOKEN": TOKEN}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(line for line in server.stderr if "Console:" in line).split()[1]
                started = time.monotonic()
                delays = asyncio.run(crowd(url, clients))
                seconds = time.monotonic() - started
                status = Path(f"/proc/{server.pid}/status").read_text()
            finally:
                server.kill()
    memory = int(status.partition("VmHWM:")[2].split()[0]) / 1000
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{clients} clients got all {len(delays):,} words, in order, in {seconds:.1f} s. A word "
        f"took {cuts[49] * 1e3:.0f} ms at the median and {cuts[98] * 1e3:.0f} ms at the 99th "
        f"percentile. The server held {memory:.0f} MB."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
