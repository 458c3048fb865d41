import asyncio
import inspect
from contextlib import asynccontextmanager, suppress


async def until(condition):
    """Wait for a condition's first true value. The bound only turns a hang into a failure."""
    async with asyncio.timeout(120):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.03)


@asynccontextmanager
async def working(fleet, *arguments, **options):
    """Be a worker for the length of the block."""
    worker = asyncio.create_task(fleet.work(*arguments, **options))
    try:
        async with asyncio.timeout(120):
            yield worker
    finally:
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
