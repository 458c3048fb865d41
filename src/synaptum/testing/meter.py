"""A stand-in for a provider's token counts, prefix cache and context window."""

from __future__ import annotations

import msgspec

from synaptum import ContextOverflow, ModelContext, Request, Response, Usage
from synaptum.extending import message_chars, prefix_chars, require_number, tokens


class Meter:
    """Gives scripted replies the usage of their real requests: `FakeGateway(..., meter=Meter())`.

    It counts four characters to a token, so its usage is marked as estimated. Its cache holds each
    run's last request, and matches the tools, then the instructions, then whole messages.

    Args:
        window: A request of more tokens than this raises `ContextOverflow`.
    """

    def __init__(self, *, window: int | None = None) -> None:
        if window is not None:
            require_number("window", window, least=1)
        self.window = window
        self._last: dict[str, tuple[Request, list[int]]] = {}

    def _read(self, request: Request, ctx: ModelContext) -> Usage:
        cached, sizes = 0, []
        last, last_sizes = self._last.get(ctx.run_id, (None, []))
        if last is not None and not ctx.summary:
            cached = _cached_prefix(last, request)
            if (last.model, last.tools, last.system) == (
                request.model,
                request.tools,
                request.system,
            ):
                for before, now, size in zip(
                    last.messages, request.messages, last_sizes, strict=False
                ):
                    if before is not now and before != now:
                        break
                    sizes.append(size)
        cached += sum(sizes)
        sizes += map(message_chars, request.messages[len(sizes) :])
        total = tokens(prefix_chars(request) + sum(sizes))
        if self.window is not None and total > self.window:
            raise ContextOverflow(f"{total:,} tokens do not fit a window of {self.window:,}.")
        if not ctx.summary:
            self._last[ctx.run_id] = (request, sizes)
        return Usage(total, None, tokens(cached), total - tokens(cached), estimated=True)

    def _bill(self, read: Usage, response: Response) -> Response:
        usage = msgspec.structs.replace(read, output=tokens(message_chars(response.message)))
        return msgspec.structs.replace(response, usage=usage)


def _cached_prefix(last: Request, request: Request) -> int:
    if (last.model, last.tools) != (request.model, request.tools):
        return 0
    return prefix_chars(request if last.system == request.system else Request(tools=request.tools))
