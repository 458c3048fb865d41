"""Pictures and documents

A courier's photo shows a damaged box, and the claims agent compares it with the photo from the
warehouse. A task and a tool's result can both hold images and documents beside their text.
"""

import asyncio
import struct
import sys
import zlib

from synaptum import Agent, Image, ModelStep, Session, SynaptumError, tool
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% Two photos
# In your program this is `Image(path.read_bytes(), "image/png")`, or `Document` for a PDF. To need
# no file, this example draws its own: a brown square, with or without a dark gash.


def photo(*, torn: bool) -> Image:
    def chunk(kind: bytes, data: bytes) -> bytes:
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    def colour(x: int, y: int) -> bytes:
        return b"\x30\x20\x10" if torn and abs(x - y) < 4 else b"\xc8\x96\x5a"

    rows = b"".join(b"\0" + b"".join(colour(x, y) for x in range(64)) for y in range(64))
    size = struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", size) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return Image(b"\x89PNG\r\n\x1a\n" + chunks, "image/png")


@tool(idempotent=True)
def packing_photo(parcel: str) -> list[str | Image]:
    """The photo taken when a parcel left the warehouse."""
    return [f"{parcel}, as it was packed", photo(torn=False)]


# %% A task is a list of parts
# Live, this needs a model that can see.

agent = Agent("claims", tools=[packing_photo])
model = scripted_or_live(
    calls("packing_photo", parcel="P-12"),
    says("The box left the warehouse whole, so the tear happened in transit."),
    meter=Meter(),
)


async def main() -> None:
    session = Session("claim", model)
    final = await agent.run(
        ["P-12 arrived like this. Where was it torn?", photo(torn=True)], session=session
    )
    print(final.output, end="\n\n")
    run = await session.checkpointer.load("claim")
    for message in [s for s in run.steps if isinstance(s, ModelStep)][-1].request.messages:
        parts = message.results[0].content if message.results else message.content
        print(f"{message.role:<10}", ", ".join(type(part).__name__ for part in parts))


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# Images and documents are parts of a message, and are journaled with it. A resumed run sends the
# same bytes, even if the file has gone.
