"""Streaming, and cutting it short

An agent drafts release notes, and the reader watches the words arrive. They stop it halfway, and
later ask for the rest.
"""

import asyncio
import sys

from synaptum import Agent, Discard, FinalStep, Session, SynaptumError, TextDelta
from synaptum.testing import Meter, says, scripted_or_live

agent = Agent("writer", instructions="You write release notes, in two sentences.")
model = scripted_or_live(
    says("Exports now run in the background. You get an email when the file is ready."),
    meter=Meter(),
)
session = Session("notes-4.2", model)

# %% Deltas among the steps
# `stream` is `run` with the pieces of each reply added. A `Discard` means that the attempt failed
# and another follows, so what was shown of it should go. The bars mark where each piece ends.


async def show(stop_after: int | None = None) -> None:
    pieces = 0
    async with agent.stream("Version 4.2 moved exports to a queue.", session=session) as events:
        async for event in events:
            match event:
                case TextDelta(text=text):
                    print(text, end="|", flush=True)
                    pieces += 1
                case Discard():
                    print(" [starting again]")
                case FinalStep(usage=usage):
                    written = "unmeasured" if usage.output is None else usage.output
                    print(f"\nTokens written: {written}{' (estimated)' if usage.estimated else ''}")
            if pieces == stop_after:
                print(" [stopped]")
                break


# %% Stopping is leaving the loop
# `async with` closes the connection at once, so the provider stops writing. Half a reply is never
# journaled: when the run is resumed, that one call is made again.


async def main() -> None:
    await show(stop_after=4)
    print("The run is", (await session.checkpointer.load("notes-4.2")).status, end="\n\n")
    await show()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# Streaming is the same run with deltas among its steps, and `break` is the stop button. Deltas are
# for showing; only a whole reply counts as an answer.
