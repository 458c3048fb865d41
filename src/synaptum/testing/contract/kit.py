"""`store_test`: trying every rule, and listing those that a store breaks."""

from __future__ import annotations

import asyncio

from synaptum.stores import Checkpointer
from synaptum.testing.common import Maker, described, opened, require_function
from synaptum.testing.contract import claims, inbox, journal, shortcuts
from synaptum.testing.contract.bench import Bench, Rule

_RULES = [*claims.RULES, *journal.RULES, *inbox.RULES, *shortcuts.RULES]
_SECONDS_PER_RULE = 60  # So that a deadlock is a failure with a name.


async def store_test(open: Maker[Checkpointer]) -> None:
    """Check that a store keeps the rules of `Checkpointer`, on which every promise rests.

    It leaves runs behind that are not real journals, so give it a store to throw away. It does not
    kill processes or cut the power: test for yourself that a dead owner's claim ends, and that a
    write is on the disk when it returns.

    Args:
        open: A function, plain or async, that opens the same store each time that it is called.
            Two are open at once, in the role of two processes, and the kit closes them.

    Raises:
        AssertionError: The message lists each broken rule, with what was expected and found.
    """
    __tracebackhide__ = True
    require_function("open", open, "opens the store, such as lambda: MyStore(address)")
    broken: dict[str, Exception] = {}
    for rule in _RULES:
        if error := await _try(rule, Bench(open, await opened(open), await opened(open))):
            broken[rule.__name__.replace("_", " ").capitalize()] = error
    if broken:
        lines = [
            f"- {name}.\n    {error if isinstance(error, AssertionError) else described(error)}"
            for name, error in broken.items()
        ]
        heading = f"The store breaks {len(broken)} of the contract's {len(_RULES)} rules."
        raise AssertionError("\n".join([heading, *lines])) from next(iter(broken.values()))


async def _try(rule: Rule, bench: Bench) -> Exception | None:
    try:
        async with asyncio.timeout(_SECONDS_PER_RULE):
            await rule(bench)
    except Exception as error:
        return error
    finally:
        await bench.close()
    return None
