"""Short ways to write journals by hand, for the tables of the fold and of the decisions."""

from synaptum import Message, Response, Role, Text, ToolCall, Usage
from synaptum.journal import records as r
from synaptum.journal.fold import fold
from synaptum.values.waits import WaitTerms

OPEN = [r.RunStarted(2, "a", "nonce"), r.TaskStarted((Text("go"),), "m1"), r.PrefixSet(model="m")]
FLOW = OPEN[:2]
TERMS = WaitTerms("why", {"type": "integer"}, 60.0, "late")


def text(words):
    return (Text(words),)


def reply(*content, step=0, kinds=(), usage=Usage(10, 2), note=None, **options):  # noqa: B008
    """A turn. A name in a list is a call to that tool, and a string is text."""
    parts = [
        ToolCall(f"c{index}", part[0]) if isinstance(part, list) else part
        for index, part in enumerate(content)
    ]
    message = Message(Role.ASSISTANT, tuple(Text(p) if isinstance(p, str) else p for p in parts))
    answer = r.ModelAnswered(step, Response(message, usage, **options), kinds, note)
    return [r.ModelStarted(step), answer]


def asks(*names, **options):
    kinds = tuple("child" if name.startswith("child") else "tool" for name in names)
    return reply(*([name] for name in names), kinds=kinds, **options)


def chooses(step, name="t"):
    return r.CallChosen(step, ToolCall("", name), name.startswith("child"))


def waits(step, at=100.0):
    return [r.ToolStarted(step), r.WaitStarted(step, TERMS, at=at)]


def done(step, words="ok"):
    return [r.ToolStarted(step), r.ToolFinished(step, text(words))]


def needs_approval(step, expires_at=None):
    return r.ApprovalRequested(step, "digest", "why", expires_at=expires_at)


def approved(step):
    return r.ApprovalDecided(step, "digest", True, "finance")


CANCEL = r.CancelRequested(0, "ops")
QUEUED = r.MessageQueued(text("next"), "m2")


def state_of(*records, start=OPEN):
    flat = [each for item in records for each in (item if isinstance(item, list) else [item])]
    return fold("r", [*start, *flat])
