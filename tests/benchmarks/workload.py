"""The job that every runtime is given. It runs in the peers' environments, so it imports nothing.

The task is a number. The model calls `read_page` that many times, once a turn, and then answers.
It keeps no count of its own, so a runtime that loses or garbles its history gets no answer.
"""

import asyncio
import hashlib
from dataclasses import dataclass
from functools import cache

INSTRUCTIONS = "Read as many pages as you are asked to."
ANSWER = "All read."
PAGE_CHARS = 1000
# Every runtime has a limit on turns, which must not be what ends a run.
NO_LIMIT = 100_000


def check(found, wanted, what):
    if found != wanted:
        raise RuntimeError(f"{what} should be {wanted!r:.80}, and is {found!r:.80}")


@cache
def page(number):
    """Text that differs from page to page, so that a store gains nothing from repetition."""
    return hashlib.shake_128(b"%d" % number).hexdigest(PAGE_CHARS // 2)


def next_page(task, results, last_result):
    """The page that a model with this history asks for, or `None` if it has them all."""
    if results:
        check(last_result, page(results - 1), "The last result")
    return results if results < int(task) else None


async def read_all(task, read):
    """The same job for a workflow, which has no model."""
    for number in range(int(task)):
        check(await read(number), page(number), "The result")
    return ANSWER


@dataclass
class Work:
    """What a driver is to set up, and a tally of what was then done.

    Attributes:
        file: The SQLite file. Without one, runs are kept in memory.
        url: A Chat Completions server. Without one, the model is `ask`.
        delay: The seconds that `ask` takes.
        before_answer: Called inside each run's last model call.
    """

    file: str | None = None
    url: str | None = None
    streamed: bool = False
    delay: float = 0.0
    before_answer: object = None
    asked: int = 0
    read: int = 0

    async def ask(self, task, results, last_result):
        self.asked += 1
        if self.delay:
            await asyncio.sleep(self.delay)
        number = next_page(task, results, last_result)
        if number is None and self.before_answer:
            self.before_answer()
        return number

    def tool(self):
        async def read_page(number: int) -> str:
            """Read one page."""
            self.read += 1
            return page(number)

        return read_page
