"""The applications in examples/apps, as projects that are started with their README's commands."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support import until

TOKEN = "a-token-for-the-tests"


class Application:
    """A new project. Its commands use the tests' Python for `uv run`, and a free port for 8000."""

    def __init__(self, number, folder):
        command = [sys.executable, "-m", "synaptum", "new", folder, "--from", f"apps/{number}"]
        subprocess.run(command, check=True, stdout=subprocess.PIPE)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.folder, self.url = folder, f"http://127.0.0.1:{port}/"
        self.env = os.environ | {"SYNAPTUM_TOKEN": TOKEN, "PORT": str(port), "no_proxy": "*"}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        section = (folder / "README.md").read_text().partition("## Test it")[0]
        section = section.replace(":8000", f":{port}").replace(" serve ", f" serve --port {port} ")
        section = section.replace("uv run agent.py", "python agent.py").replace("uv run ", "")
        self.blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

    def use(self, model_server):
        self.env |= {"SYNAPTUM_BASE_URL": model_server.url, "SYNAPTUM_MODEL": "m"}

    def run(self, commands, typed="", status=0):
        with self.started(commands) as process:
            printed = process.communicate(typed)[0]
        assert process.returncode == status and "Traceback" not in printed, printed
        return printed

    @contextmanager
    def started(self, commands):
        """It is killed at the end, with no warning."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options = {"cwd": self.folder, "env": self.env, "text": True, "start_new_session": True}
        with subprocess.Popen(["bash", "-ec", commands], **pipes, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    async def listening(self, process):
        async def answers():
            assert process.poll() is None, process.stdout.read()
            try:
                return await http.get(self.url)
            except httpx.TransportError:
                return None

        async with httpx.AsyncClient(trust_env=False) as http:
            await until(answers)
