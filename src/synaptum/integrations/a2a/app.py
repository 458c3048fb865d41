"""A served agent's HTTP face: its card, its endpoint, and who may use them."""

from __future__ import annotations

import hmac
from typing import Any
from urllib.parse import urlsplit

from a2a import types
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, PROTOCOL_VERSION_1_0
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from synaptum import Agent
from synaptum.integrations._addresses import is_loopback
from synaptum.integrations.a2a.handler import Handler
from synaptum.integrations.a2a.tasks import has_typed_answer

_LARGEST_REQUEST = 16 * 2**20


def application(agent: Agent[Any], handler: Handler, url: str, token: str | None) -> ASGIApp:
    card = _card(agent, url, token is not None)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
    inner = Starlette(routes=routes, max_body_size=_LARGEST_REQUEST)
    is_local = is_loopback(urlsplit(url).hostname)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (_refusal(scope, is_local, token) or inner)(scope, receive, send)

    return guarded


def _refusal(scope: Scope, is_local: bool, token: str | None) -> Response | None:
    headers = Headers(scope=scope)
    # Any web page can make a browser call loopback, under a host name of the page's own.
    if is_local and not is_loopback(_host(headers)):
        return PlainTextResponse("Unknown host. Behind a proxy, use serve(url=...).", 421)
    if token is None or scope["path"] == AGENT_CARD_WELL_KNOWN_PATH:
        return None
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode()):
        return None
    challenge = {"WWW-Authenticate": "Bearer"}
    return PlainTextResponse("Send this agent's token as a bearer token.", 401, challenge)


def _host(headers: Headers) -> str | None:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return None


def _card(agent: Agent[Any], url: str, has_token: bool) -> types.AgentCard:
    """Instructions and tools stay private: the card has only the name and the description."""
    about = agent.description or f"The {agent.name} agent."
    card = types.AgentCard(
        name=agent.name,
        description=about,
        version="1",
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["application/json" if has_typed_answer(agent) else "text/plain"],
    )
    card.skills.add(id=agent.name, name=agent.name, description=about, tags=[agent.name])
    card.supported_interfaces.add(
        url=url, protocol_binding="JSONRPC", protocol_version=PROTOCOL_VERSION_1_0
    )
    if has_token:
        card.security_schemes["token"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["token"].SetInParent()
    return card
