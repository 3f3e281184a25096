"""Every write to one key, with the value before and after. All of it is recorded, so no reducer runs."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint
from _shared.display import Display
from _shared.display.old_report import Report
from _shared.display.secret_names import is_secret
from _shared.display.text import counted
from _shared.display.values import Secret, Undecodable, same
from _shared.errors import WrongCall, did_you_mean
from _shared.events.previews import brief
from _shared.replay.printing import report_of
from _shared.replay.subject import open_subject
from _shared.settings import Backend


@dataclass(frozen=True)
class Written:
    node: str
    value: Any


@dataclass(frozen=True)
class KeyWrite:
    checkpoint_id: str
    step: int | None
    turn: int | None
    before: Any
    written: Sequence[Written]  # empty: not recorded
    after: Any
    nodes: Sequence[str]
    was_set: bool


def collect(backend: Backend, args: argparse.Namespace, display: Display) -> Report:
    if args.input:
        raise WrongCall("--key lists recorded writes, and does not go with --input", "leave one of them out")
    key = args.key
    with open_subject(backend, args) as subject:
        thread = subject.thread
        history = list(thread.history(subject.line(subject.start_id)))
        changes = [line for line in history if key in (line.changed or ())]
        turns = [it.step for it in thread.turns(subject.start_id)]
        writes = []
        for line in reversed(changes[: args.limit]):
            after = thread.checkpoint(line.id)
            before = thread.checkpoint(line.parent_id) if line.parent_id and line.parent_id in thread.ids else None
            tasks = before.tasks or () if before and line.source == "loop" else ()
            written = [
                Written("input" if task.node == "__start__" else task.node, _guarded(key, value))
                for task in tasks
                for name, value in task.writes
                if name == key
            ]
            turn = sum(step is not None and line.step is not None and step < line.step for step in turns) or None
            was_set = bool(before and key in before.fields)
            nodes = line.nodes or [line.source or "unknown"]
            writes.append(
                KeyWrite(line.id, line.step, turn, _value(before, key), written, _value(after, key), nodes, was_set)
            )
        known = {name for line in history for name in line.changed or ()}
        gaps = any(line.changed is None for line in history)
        head = f"writes to {key}: {len(changes) or 'none'}{'' if changes else did_you_mean(key, known)}"
        head += f"; the newest {len(writes)} are shown, see --limit" * (len(writes) < len(changes))
        head += "; part of the history is gone or unreadable" * gaps
        lines = [head, *(text for write in writes for text in _lines(write, display, 2000 // max(len(writes), 10)))]
        data = display.data({"key": key, "write_count": len(changes), "writes": writes})
        return report_of(subject.origin(), data, lines, 0 if changes else 3)


def _value(checkpoint: Checkpoint | None, key: str) -> Any:
    field = checkpoint.fields.get(key) if checkpoint else None
    if field is not None and not field.known:
        return Undecodable(f"{field.storage}: {field.note}")
    return _guarded(key, field.value) if field else None


def _guarded(key: str, value: Any) -> Any:
    return Secret(value) if is_secret(key, value) else value


def _lines(write: KeyWrite, display: Display, width: int) -> Iterator[str]:
    def shown(value: Any) -> str:
        text = brief(value, display, width)
        return f"{counted(len(value), 'item')} {text}" if text.startswith("[") else text

    where = [f"{label} {it}" for label, it in (("step", write.step), ("turn", write.turn)) if it is not None]
    is_idle = write.was_set and same(write.before, write.after)
    yield f"{', '.join(where) or write.checkpoint_id}{': changed nothing' * is_idle}"
    yield f"  before: {shown(write.before) if write.was_set else 'never written'}"
    yield from (f"  written by {it.node}: {shown(it.value)}" for it in write.written[:10])
    if len(write.written) > 10:
        yield f"  … {len(write.written) - 10} more writes; --json has them"
    if not write.written:
        yield f"  written in {', '.join(write.nodes)}: the write itself is not recorded"
    parts = [write.before, *(it.value for it in write.written)]
    is_sum = all(isinstance(it, list) and it for it in (*parts, write.after)) and len(write.after) == sum(
        map(len, parts)
    )
    is_appended = is_sum and bool(write.written)
    yield f"  after: {shown(write.after)}{' (the reducer appended the write to what was there)' * is_appended}"
