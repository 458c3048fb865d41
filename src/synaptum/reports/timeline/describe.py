"""What each kind of step says. The terminal and the HTML view both show this."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from synaptum.journal.run_state import RunState, TaskState
from synaptum.reports.timeline.blocks import arguments, headed, of_parts, of_request
from synaptum.reports.timeline.changes import Change
from synaptum.reports.timeline.entries import Block, Tone
from synaptum.reports.timeline.wording import Wording
from synaptum.values.messages import ToolCall
from synaptum.values.requests import Finish
from synaptum.values.steps import (
    AnyStep,
    ApprovalStep,
    DelegateStep,
    FinalStep,
    ModelStep,
    Phase,
    Status,
    ToolStep,
)
from synaptum.values.text import preview

_LONGEST_BRIEF = 80  # In a line, so that the answer has room.


class Description(NamedTuple):
    kind: str
    summary: str
    blocks: Sequence[Block]
    note: str = ""
    tone: Tone = "plain"


def describe(
    source: TaskState | AnyStep, run: RunState, change: Change | None, say: Wording
) -> Description:
    match source:
        case TaskState():
            return _task(source, say)
        case ModelStep():
            assert change is not None
            return _model(source, change, say)
        case ToolStep():
            return _tool(source, say)
        case DelegateStep():
            return _delegation(source, run.children.get(source.step_id), say)
        case ApprovalStep():
            return _approval(source, run, say)
        case FinalStep():
            blocks = [Block(say("Answer", "Respuesta"), source.output)]
            return Description(say("answer", "respuesta"), source.output, blocks, tone="good")
        case _:
            assert_never(source)


def _task(task: TaskState, say: Wording) -> Description:
    blocks = list(of_parts(say("User", "Usuario"), task.message.content, say))
    said = Description(say("task", "tarea"), task.message.text, blocks)
    if by := task.cancelled_by:
        return said._replace(note=say(f"cancelled by {by}", f"cancelada por {by}"), tone="bad")
    return said


def _model(step: ModelStep, change: Change, say: Wording) -> Description:
    size, kind = say.characters(change.size), say("model", "modelo")
    if step.summary:
        kind = say("summary", "resumen")
    heading = say(f"What the model saw: {size}", f"Lo que vio el modelo: {size}")
    if not change.first:
        heading += say(". New since the last request:", ". Nuevo desde la petición anterior:")
    blocks = headed(heading, of_request(change, say))
    if step.error is not None:
        blocks.append(Block("Error", step.error, say("How it failed", "Cómo falló")))
        return Description(kind, step.error, blocks, say("failed", "falló"), "bad")
    if step.response is None:
        return Description(kind, "", blocks, say("no reply", "sin respuesta"), "open")
    message = step.response.message
    reply = [
        *of_parts(say("Text", "Texto"), message.content, say),
        Block(f"Tokens: {say.usage(step.usage)}"),
    ]
    blocks += headed(say("What it replied", "Lo que respondió"), reply)
    names = ", ".join(call.name for call in message.calls)
    summary = say(f"calls {names}", f"llama a {names}") if names else message.text
    if step.response.finish is Finish.LENGTH:
        return Description(kind, summary, blocks, say("cut off", "cortada"), "bad")
    if step.response.finish is Finish.REFUSAL:
        return Description(kind, summary, blocks, say("refused", "se negó"), "bad")
    if step.summary:
        note = say(f"summary of {size}", f"resumen de {size}")
        return Description(kind, summary, blocks, note)
    return Description(kind, summary, blocks, _rewrite(change, say))


def _rewrite(change: Change, say: Wording) -> str:
    if change.prefix and not change.first:
        return say("prefix rewritten", "prefijo reescrito")
    if change.shortened:
        english = ("result shortened", "results shortened")
        return say.count(change.shortened, english, ("resultado acortado", "resultados acortados"))
    return "" if change.rewritten_from is None else say("history rewritten", "historial reescrito")


def _tool(step: ToolStep, say: Wording) -> Description:
    blocks = [Block(say("Arguments", "Argumentos"), arguments(step.call), whole=not step.result)]
    summary = _with_result(_signature(step.call), step)
    kind = say("tool", "herramienta")
    return Description(kind, summary, [*blocks, *_result(step, say)], *_outcome(step, say))


def _delegation(step: DelegateStep, child: RunState | None, say: Wording) -> Description:
    name, brief = step.call.name, step.call.arguments.get("brief")
    brief = brief if isinstance(brief, str) else arguments(step.call)
    blocks = [Block(say(f"Brief for {name}", f"Encargo para {name}"), brief, whole=not step.result)]
    if step.remote_task_id is not None:
        blocks.append(Block(say("Remote task", "Tarea remota"), step.remote_task_id))
    blocks += _result(step, say)
    if child:
        blocks.append(Block(f"Tokens: {say.usage(child.usage)}"))
    summary = _with_result(f"{name}: {preview(brief, _LONGEST_BRIEF)}", step)
    note, tone = _outcome(step, say)
    if child and step.result is None:
        note, tone = say.status(child.status), "bad" if child.status is Status.FAILED else "open"
    elif step.remote_task_id is not None:
        note = ", ".join(filter(None, (say("remote", "remota"), note)))
    return Description(say("delegate", "delegación"), summary, blocks, note, tone)


def _with_result(start: str, step: ToolStep | DelegateStep) -> str:
    return f"{start} -> {step.result.text[:200]}" if step.result else start


def _result(step: ToolStep | DelegateStep, say: Wording) -> Iterator[Block]:
    if step.error:
        yield Block(say("How the outcome was lost", "Cómo se perdió"), step.error)
    if step.result:
        yield from of_parts("", [step.result], say)
    if step.seen and step.seen != step.result:
        size = say.characters(len(step.seen.text))
        label = say(f"As the model saw it, cut to {size}", f"Como lo vio el modelo, en {size}")
        yield from of_parts(label, step.seen.content, say)


def _outcome(step: ToolStep | DelegateStep, say: Wording) -> tuple[str, Tone]:
    note, tone = _ending(step, say)
    if step.raised is None:
        return note, tone
    mark = say(f"raised {step.raised}", f"lanzó {step.raised}")
    if note in ("", "error"):
        return mark, "bad"
    return f"{mark}, {note}", "open" if tone == "open" else "bad"


def _ending(step: ToolStep | DelegateStep, say: Wording) -> tuple[str, Tone]:
    if step.phase is Phase.WAITING:
        return say("outcome unknown", "resultado desconocido"), "open"
    if step.result and step.result.is_error:
        return "error", "bad"
    if by := step.settled_by:
        return say(f"settled by {by}", f"resuelto por {by}"), "plain" if step.result else "open"
    if step.result is None:
        return say("no result", "sin resultado"), "open"
    if step.seen and step.seen != step.result:
        whole = say.characters(len(step.result.text))
        return say(f"cut from {whole}", f"recortado de {whole}"), "plain"
    return "", "plain"


def _approval(step: ApprovalStep, run: RunState, say: Wording) -> Description:
    blocks = [
        Block(say("Call to ", "Llamada a ") + step.call.name, arguments(step.call), whole=True),
        Block(say("Why it needs approval", "Por qué necesita aprobación"), step.reason),
    ]
    if step.comment:
        blocks.append(Block(say(f"{step.by} said", f"{step.by} dijo"), step.comment))
    kind = say("approval", "aprobación")
    return Description(kind, _signature(step.call), blocks, *_decision(step, run, say))


def _decision(step: ApprovalStep, run: RunState, say: Wording) -> tuple[str, Tone]:
    if step.approved:
        return say(f"approved by {step.by}", f"aprobada por {step.by}"), "good"
    if step.by is not None:
        return say(f"denied by {step.by}", f"denegada por {step.by}"), "bad"
    if any((each.run_id, each.step_id) == (step.run_id, step.step_id) for each in run.pending):
        return say("waiting for a decision", "espera una decisión"), "open"
    return say("expired or cancelled", "caducada o cancelada"), "bad"


def _signature(call: ToolCall) -> str:
    return f"{call.name} {call.malformed or json.dumps(call.arguments, ensure_ascii=False)}"
