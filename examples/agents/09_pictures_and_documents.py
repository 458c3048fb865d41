"""Pictures and documents

A courier's photo shows a damaged box, and the claims agent compares it with the photo from the
warehouse. A task and a tool's result can both hold images and documents beside their text.
"""

import asyncio
import sys
from base64 import b64decode

from synaptum import Agent, Image, ModelStep, Session, SynaptumError, tool
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% Two photos
# An `Image` is some bytes and their type, and so is a `Document` such as a PDF. You would read the
# bytes from a file. These two tiny pictures are a brown square, with and without a dark gash.

WHOLE = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAABlBMVEXIllowIBAOcsk2AAAAD0lEQVR42mNgGAWj"
    "gHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC"
)
TORN = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAABlBMVEXIllowIBAOcsk2AAAAFElEQVR42mNgoAHg"
    "/zDKGAIMagAAyQku0qQ4OusAAAAASUVORK5CYII="
)


@tool(idempotent=True)
def packing_photo(parcel: str) -> list[str | Image]:
    """The photo taken when a parcel left the warehouse."""
    return [f"{parcel}, as it was packed", Image(WHOLE, "image/png")]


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
    task: list[str | Image] = ["P-12 arrived like this. Who tore it?", Image(TORN, "image/png")]
    final = await agent.run(task, session=session)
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
