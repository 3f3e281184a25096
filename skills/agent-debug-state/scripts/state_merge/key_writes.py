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
from _shared.replay.reports import report_of
from _shared.replay.subject import Subject

from .turns import step_and_turn, turn_of

_WRITERS_LISTED = 10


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


@dataclass(frozen=True)
class KeyWrites:
    key: str
    write_count: int
    writes: Sequence[KeyWrite]  # the newest ones, oldest first
    written_keys: Sequence[str]
    has_gaps: bool


def report(subject: Subject, key: str, limit: int) -> Report:
    history = list(subject.thread.history(subject.line(subject.start_id)))
    changes = [line for line in history if key in (line.changed or ())]
    turn_steps = [turn.step for turn in subject.thread.turns(subject.start_id)]
    result = KeyWrites(
        key=key,
        write_count=len(changes),
        writes=[_write(subject, line, key, turn_of(line.step, turn_steps)) for line in reversed(changes[:limit])],
        written_keys=sorted({name for line in history for name in line.changed or ()}),
        has_gaps=any(line.changed is None for line in history),
    )
    return report_of(subject.origin(), result, _parts(result), 0 if changes else 3)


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


def _parts(result: KeyWrites) -> Iterator[Part]:
    shown = len(result.writes)
    yield Joined(
        Text("writes to {}: {}", result.key, result.write_count or "none"),
        None if result.write_count else did_you_mean(result.key, result.written_keys),
        f"; the newest {shown} are shown, see --limit" if shown < result.write_count else None,
        "; part of the history is gone or unreadable" if result.has_gaps else None,
    )
    width = 200 if shown <= 10 else 100
    rows = [Section(None, list(_write_parts(write, width))) for write in result.writes]
    yield Rows(rows, noun="earlier writes", ranks=range(shown)[::-1])


def _write_parts(write: KeyWrite, width: int) -> Iterator[Part]:
    where = ", ".join(step_and_turn(write.step, write.turn)) or Verbatim(write.checkpoint_id)
    is_idle = write.was_set and same(write.before, write.after)
    yield Field(where, "changed nothing") if is_idle else where
    yield Field("  before", _shown(write.before, width) if write.was_set else "never written")
    for written in write.written[:_WRITERS_LISTED]:
        yield Text("  written by {}: {}", written.node, _shown(written.value, width))
    if len(write.written) > _WRITERS_LISTED:
        yield f"  … {len(write.written) - _WRITERS_LISTED} more writes; --json has them"
    if not write.written:
        yield Text("  written in {}: the write itself is not recorded", Listed(write.nodes))
    appended = " (the reducer appended the write to what was there)" if _is_appended(write) else None
    yield Field("  after", Joined(_shown(write.after, width), appended))


def _is_appended(write: KeyWrite) -> bool:
    pieces = [write.before, *(written.value for written in write.written)]
    if not write.written or not all(isinstance(value, list) and value for value in (*pieces, write.after)):
        return False
    return len(write.after) == sum(map(len, pieces))


def _shown(value: Any, width: int) -> Line:
    if isinstance(value, list) and not is_conversation(value):
        return Text("{} {}", counted(len(value), "item"), Brief(value, width))
    return Brief(value, width)
