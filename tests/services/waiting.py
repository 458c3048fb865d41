import asyncio
from contextlib import asynccontextmanager, suppress

from tests.support import HANG


@asynccontextmanager
async def working(fleet, *arguments, **options):
    """Be a worker for the length of the block."""
    worker = asyncio.create_task(fleet.work(*arguments, **options))
    try:
        async with asyncio.timeout(HANG):
            yield worker
    finally:
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
