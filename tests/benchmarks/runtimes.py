"""Who is measured, and how a process is started for each."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PROJECT = Path(__file__).parents[2]
OURS = "Synaptum"
PATIENCE = 40
"""The seconds that a peer gets for one sample."""

_CLIENT = "openai==3.76.1"
ENVIRONMENTS = {
    "agno": ("agno==3.1.10", "sqlalchemy==2.1.10", "aiosqlite==0.22.1", "greenlet", _CLIENT),
    "langgraph": (
        *("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2"),
        *("langchain==1.7.1", "langchain-openai==1.8.11", _CLIENT),
    ),
    "openai-agents": ("openai-agents==0.28.0", _CLIENT),
    "pydantic-ai": ("pydantic-ai-slim[openai]==2.82.0", "dbos==3.9.0", _CLIENT),
}
# A sample inherits no other variable, so no key, proxy or tracing setting of yours reaches it.
_VARIABLES = {
    **{name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ},
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


@dataclass(frozen=True)
class Runtime:
    name: str
    driver: str
    environment: str | None
    first_line: str = ""

    def python(self, *arguments, under=()):
        """Run its interpreter, and return the JSON on the last line of the output."""
        done = subprocess.run(
            [*under, interpreter(self.environment), *arguments],
            cwd=PROJECT,
            env=_VARIABLES,
            capture_output=True,
            text=True,
            timeout=10 * PATIENCE if self.environment is None else PATIENCE,
        )
        if done.returncode:
            raise RuntimeError(f"{self.name} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def sample(self, name, *, under=(), **settings):
        arguments = ("-m", "tests.benchmarks.sample", self.driver, name, json.dumps(settings))
        return self.python(*arguments, under=under)


RUNTIMES = (
    Runtime(OURS, "synaptum", None, "from synaptum import Agent"),
    Runtime("Agno", "agno", "agno", "from agno.agent import Agent"),
    Runtime("LangGraph", "langgraph", "langgraph", "from langchain.agents import create_agent"),
    Runtime(
        "LangGraph, tuned", "langgraph_tuned", "langgraph", "from langgraph.graph import StateGraph"
    ),
    Runtime("OpenAI Agents", "openai_agents", "openai-agents", "from agents import Agent"),
    Runtime("Pydantic AI", "pydantic_ai", "pydantic-ai", "from pydantic_ai import Agent"),
)
WORKFLOWS = (Runtime(OURS, "synaptum_workflow", None), Runtime("DBOS", "dbos", "pydantic-ai"))
WAYS_TO_RUN = (
    Runtime("Awaited", "synaptum", None),
    Runtime("Iterated", "synaptum_iterated", None),
    Runtime("Through a Runner", "synaptum_runner", None),
)


@cache
def interpreter(environment):
    """A peer's Python, of the same version as this one. Every runtime gets compiled bytecode."""
    if environment is None:
        subprocess.run([sys.executable, "-m", "compileall", "-q", PROJECT / "src"], check=True)
        return sys.executable
    folder = PROJECT / ".nox" / "peers" / f"{environment}-{sys.implementation.cache_tag}"
    python = str(folder / "bin" / "python")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "-p", python, *ENVIRONMENTS[environment]]
    subprocess.run([*uv, *install], check=True)
    return python
