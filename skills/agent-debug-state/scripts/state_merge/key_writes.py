"""Every write to one key, with the value before and after. All of it is recorded, so no reducer runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint, HistoryLine
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.secret_names import is_secret
from _shared.display.text import counted
from _shared.display.values import Secret, Undecodable, same
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.errors import did_you_mean
from _shared.events.histories import is_conversation
from _shared.events.previews import Brief
from _shared.replay.subject import Subject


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


def report(subject: Subject, key: str, limit: int) -> Report:
    history = list(subject.history())
    changes = [line for line in history if key in (line.changed or ())]
    input_steps = [turn.step for turn in subject.thread.turns(subject.start_id)]
    writes = [_write(subject, line, key, turn_of(line.step, input_steps)) for line in reversed(changes[:limit])]
    headline = Joined(
        Text("writes to {}: {}", key, len(changes) or "none"),
        None if changes else did_you_mean(key, {name for line in history for name in line.changed or ()}),
        f"; the newest {limit} are shown, see --limit" if limit < len(changes) else None,
        "; part of the history is gone or unreadable" if any(line.changed is None for line in history) else None,
    )
    sections = [Section(None, list(_parts(write))) for write in writes]
    rows = Rows(sections, noun="earlier writes", ranks=range(len(writes))[::-1])
    data = {"key": key, "write_count": len(changes), "writes": writes}
    return Report(data, [headline, rows], check_code=0 if changes else 3)


def turn_of(step: int | None, input_steps: Sequence[int | None]) -> int | None:
    """A turn is counted from the thread's inputs."""
    if step is None:
        return None
    return sum(start is not None and start < step for start in input_steps) or None


def step_and_turn(step: int | None, turn: int | None) -> list[str]:
    return [f"{label} {number}" for label, number in (("step", step), ("turn", turn)) if number is not None]


def _write(subject: Subject, line: HistoryLine, key: str, turn: int | None) -> KeyWrite:
    thread = subject.thread
    after = thread.checkpoint(line.id)
    before = thread.checkpoint(line.parent_id) if line.parent_id and line.parent_id in thread.ids else None
    written = []
    if before and line.source == "loop":
        for task in before.tasks or ():
            node = "input" if task.node == "__start__" else task.node
            written += [Written(node, _guarded(key, value)) for name, value in task.writes if name == key]
    return KeyWrite(
        checkpoint_id=line.id,
        step=line.step,
        turn=turn,
        before=_value(before, key),
        written=written,
        after=_value(after, key),
        nodes=line.nodes or [line.source or "unknown"],
        was_set=bool(before and key in before.fields),
    )


def _value(checkpoint: Checkpoint | None, key: str) -> Any:
    field = checkpoint.fields.get(key) if checkpoint else None
    if field is None:
        return None
    return _guarded(key, field.value) if field.known else Undecodable(f"{field.storage}: {field.note}")


def _guarded(key: str, value: Any) -> Any:
    return Secret(value) if is_secret(key, value) else value


def _parts(write: KeyWrite) -> Iterator[Part]:
    where = ", ".join(step_and_turn(write.step, write.turn)) or Verbatim(write.checkpoint_id)
    is_idle = write.was_set and same(write.before, write.after)
    yield Field(where, "changed nothing") if is_idle else where
    yield Field("  before", _shown(write.before) if write.was_set else "never written")
    rows = [Text("  written by {}: {}", written.node, _shown(written.value)) for written in write.written]
    yield Rows(rows, noun="more writes in this step")
    if not write.written:
        yield Text("  written in {}: the write itself is not recorded", Listed(write.nodes))
    appended = " (the reducer appended the write to what was there)" if _is_appended(write) else None
    yield Field("  after", Joined(_shown(write.after), appended))


def _is_appended(write: KeyWrite) -> bool:
    pieces = [write.before, *(written.value for written in write.written)]
    if not write.written or not all(isinstance(value, list) and value for value in (*pieces, write.after)):
        return False
    return len(write.after) == sum(map(len, pieces))


def _shown(value: Any) -> Line:
    if isinstance(value, list) and not is_conversation(value):
        return Text("{} {}", counted(len(value), "item"), Brief(value))
    return Brief(value)
