"""Finding the token counts of a Chat Completions chunk, wherever its server puts them."""

from __future__ import annotations

from synaptum.providers.loose import Json, count, mapping


def chat_counts(chunk: Json, choice: Json) -> dict[str, int | None]:
    """Counts named as in `Usage`. Those from llama.cpp's `timings` start with `timed_`."""
    counts: dict[str, int | None] = {}
    usage = chunk.get("usage") or choice.get("usage") or mapping(chunk.get("x_groq")).get("usage")
    if usage:
        counts |= _reported(mapping(usage))
    if timings := mapping(chunk.get("timings")):
        fresh, cached = count(timings.get("prompt_n")), count(timings.get("cache_n"))
        counts["timed_input"] = None if fresh is None else fresh + (cached or 0)
        counts["timed_output"] = count(timings.get("predicted_n"))
        counts["timed_cache_read"] = cached
    return counts


def _reported(usage: Json) -> dict[str, int | None]:
    details = mapping(usage.get("prompt_tokens_details"))
    read, written = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    total = count(usage.get("total_tokens"))
    if read and written is not None and total is not None:
        # Gemini and xAI count reasoning in the total only.
        written = max(written, total - read)
    cached = (
        details.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        usage.get("cached_tokens"),
    )
    return {
        "input": read,
        "output": written,
        "cache_read": next((n for n in map(count, cached) if n is not None), None),
        "cache_write": count(details.get("cache_write_tokens")),
        "reasoning": count(mapping(usage.get("completion_tokens_details")).get("reasoning_tokens")),
    }
