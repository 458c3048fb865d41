"""Who is calling, and what they may see and decide. Every rule of access is in this file."""

from __future__ import annotations

import hmac
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from synaptum import ConfigurationError, RunNotFound, RunState, Session
from synaptum.extending import preview, require, root_id
from synaptum.stores import Checkpointer

OWNER = "caller"
"""The tag that says whose thread a run is."""

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Caller:
    """A person or a program that the host has recognised, and what it allows them.

    With a name alone, they can start threads, read, stop and edit their own, and answer the
    questions of a tool named `ask_user` in them. They cannot approve anything, and they cannot
    see anyone else's runs.

    Attributes:
        name: Unique among all callers. It is the `by` of their decisions, and their threads have
            it as the tag `caller`.
        tags: More tags for the threads that they start, such as `{"plan": "pro"}`.
        agents: The names of the agents that they may talk to, or `True` for all.
        answers: The names of the tools whose waits they may answer in their own threads, or
            `True` for all.
        approves: The names of the tools whose calls they may approve in their own threads, or
            `True` for all. A supervisor needs this too, for a thread of their own.
        supervises: The tags of the runs that they may read in full, steer and decide, such as
            `{"shop": "lisbon"}`, or `True` for all runs.
    """

    name: str
    _: KW_ONLY
    tags: Mapping[str, str] = field(default_factory=dict)
    agents: Collection[str] | bool = True
    answers: Collection[str] | bool = ("ask_user",)
    approves: Collection[str] | bool = False
    supervises: Mapping[str, str] | bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise ConfigurationError(
                f"A caller's name is {self.name!r}. Give their name as a string or, for someone "
                "who has not signed in, return None in place of a Caller."
            )
        require("tags", self.tags, Mapping, 'a dict, such as {"plan": "pro"}')
        if OWNER in self.tags:
            raise ConfigurationError(f"The tag {OWNER!r} is always the caller's name. Rename it.")
        Session(tags=new_tags(self))  # It checks them.
        for setting in ("agents", "answers", "approves"):
            # A string would pass for a collection, and `in` would then match any part of it.
            kinds = bool | list | tuple | set | frozenset  # type: ignore[type-arg]
            require(setting, getattr(self, setting), kinds, "a list of names, True or False")
        require("supervises", self.supervises, bool | Mapping, "a dict of tags, True or False")
        if isinstance(self.supervises, Mapping) and not Session(tags=self.supervises).tags:
            raise ConfigurationError(
                "supervises has no tags, so it would match every run. If you mean that, give True."
            )


Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]


def new_tags(caller: Caller) -> dict[str, str]:
    return {**caller.tags, OWNER: caller.name}


def supervised_tags(caller: Caller) -> Mapping[str, str]:
    """The tags to search a store by."""
    if caller.supervises is False:
        raise HTTPException(403, "Only a supervisor may see this.")
    return {} if caller.supervises is True else caller.supervises


def owns(caller: Caller, run: RunState) -> bool:
    return run.tags.get(OWNER) == caller.name


def supervises(caller: Caller, run: RunState) -> bool:
    return caller.supervises is not False and supervised_tags(caller).items() <= run.tags.items()


def sees(caller: Caller, run: RunState) -> bool:
    return owns(caller, run) or supervises(caller, run)


def may_talk_to(caller: Caller, agent: str) -> bool:
    return _includes(caller.agents, agent)


def may_decide(caller: Caller, run: RunState, kind: str, tool: str) -> bool:
    """`run` is the root, and `kind` is that of a `Pending` in it or in one of its sub-agents."""
    if not owns(caller, run):
        return supervises(caller, run)
    if kind == "effect" and not supervises(caller, run):
        return False
    return _includes(caller.answers if kind == "wait" else caller.approves, tool)


def _includes(names: Collection[str] | bool, name: str) -> bool:
    return names if isinstance(names, bool) else name in names


async def visible_run(store: Checkpointer, caller: Caller, run_id: str) -> RunState:
    """The root of the run, if the caller owns or supervises it."""
    run = await load(store, root_id(run_id))
    if run is None or not sees(caller, run):
        raise no_such_run(run_id)
    return run


async def load(store: Checkpointer, run_id: str) -> RunState | None:
    try:
        return await store.load(run_id) if run_id.isprintable() else None
    except RunNotFound:
        return None


def no_such_run(run_id: str, advice: str = "") -> HTTPException:
    """The same for a run that is someone else's as for one that does not exist."""
    return HTTPException(404, f"You have no run {preview(run_id, 80)!r}.{advice}")


class Door:
    """Turns a request into its caller, or refuses it."""

    def __init__(self, token: str | None, authenticate: Authenticate | None) -> None:
        if token is None and authenticate is None:
            raise ConfigurationError(
                "Say who may use this application. Give token=, a secret whose holder may do "
                "everything, or authenticate=, a function from a request to its Caller."
            )
        if not (authenticate is None or callable(authenticate)):
            raise ConfigurationError("authenticate must be a function of a request.")
        if token is not None and not _is_token(token):
            raise ConfigurationError(
                f"The token must have at least {SHORTEST_TOKEN} ASCII characters and no spaces. "
                'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
            )
        self._token, self._authenticate = token, authenticate
        self._holder = Caller("token holder", answers=True, approves=True, supervises=True)

    async def caller(self, request: Request) -> Caller:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = self._token and scheme.lower() == "bearer"
        if is_bearer and hmac.compare_digest(given.encode(), str(self._token).encode()):
            return self._holder
        caller = await self._ask_the_host(request)
        if caller is None or caller.name == self._holder.name:
            raise HTTPException(
                401, "Sign in, or send the token as a bearer token.", {"WWW-Authenticate": "Bearer"}
            )
        return caller

    async def _ask_the_host(self, request: Request) -> Caller | None:
        if self._authenticate is None:
            return None
        found: object
        if inspect.iscoroutinefunction(self._authenticate):
            found = self._authenticate(request)
        else:  # It may wait for a database.
            found = await run_in_threadpool(self._authenticate, request)
        found = await found if inspect.isawaitable(found) else found
        if not (found is None or isinstance(found, Caller)):
            raise TypeError(f"authenticate gave a {type(found).__name__}. Return a Caller or None.")
        return found


def _is_token(token: object) -> bool:
    is_text = isinstance(token, str) and len(token) >= SHORTEST_TOKEN
    return is_text and all("!" <= character <= "~" for character in str(token))
