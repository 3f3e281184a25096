"""A runtime of the user's own: rows from its reader, and a mapping from each row's blob by its decoder."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol

from ...display.values import Undecodable, fields_of, inert, same
from ...errors import SkillError, Unreadable, WrongCall, describe
from ...events.conversations import Location
from ...events.coverage import Coverage
from ...events.drafts import Recorded
from ...events.records import Status
from ...events.threads import Thread, digest_of_stored
from ...times import aware, epoch_seconds
from ..langgraph.entries import Header
from ..langgraph.formats import decode_untagged
from ..records import (
    ALL_THREADS,
    Checkpoint,
    Field,
    HistoryLine,
    Storage,
    StoredThread,
    ThreadFilter,
    ThreadList,
    ThreadStore,
    ThreadSummary,
)
from ..thread_messages import Origin, ThreadMessages, read_thread

# `fetch_recent` has no way to ask for everything.
HISTORY_LIMIT = 10_000


@dataclass(frozen=True)
class Row:
    blob: Any
    time: datetime | None
    id: str | None = None
    step: int | None = None


class Rows(Protocol):
    label: str
    part: str

    def recent(self, thread_id: str, limit: int) -> list[Row]: ...

    def threads(self, limit: int) -> list[tuple[str, datetime | None]] | None:
        """Thread ids with their latest time, newest first; None if they cannot be listed."""

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        """Of those threads for which it can tell without `recent`."""


class OwnRuntime(ThreadStore):
    has_graph: Literal[False] = False

    def __init__(
        self, rows: Rows, decode: Callable[[Any], Any] | None, decoder_label: str, step_key: str | None
    ) -> None:
        """Without `decode`, a blob is read as JSON or msgpack."""
        self.rows = rows
        self.part = rows.part
        self.decode = decode or decode_untagged
        self.is_best_effort = decode is None
        self.decoder_label = decoder_label
        self.step_key = step_key

    def origin(self) -> dict[str, str]:
        return {"source": self.rows.label, "decoder": self.decoder_label}

    def thread(self, thread_id: str, namespace: str = "", depth: int | None = None) -> "OwnThread":
        # One more than is shown: what changed is known only beside the row before.
        limit = HISTORY_LIMIT if depth is None else depth + 1
        return OwnThread(self, self.rows.recent(thread_id, limit), limit)

    def threads(self, wanted: ThreadFilter) -> ThreadList | None:
        if wanted.statuses or wanted.with_errors:
            raise WrongCall("these rows record no outcomes to filter by", "list the threads by age: --since")
        listed = self.rows.threads(HISTORY_LIMIT if wanted.until else wanted.limit + 1)
        if listed is None:
            return None
        found = [
            ThreadSummary(thread_id, Status.NO_OUTCOME, time)
            for thread_id, time in listed
            if wanted.is_in_age_range(time and aware(time))
        ]
        return ThreadList(found[: wanted.limit], None, has_more=len(found) > wanted.limit)

    def thread_ids(self, since: datetime | None) -> list[str] | None:
        listed = self.threads(ThreadFilter(ALL_THREADS, since=since))
        return None if listed is None else [thread.thread_id for thread in reversed(listed.threads)]

    def threads_starting(self, prefix: str) -> list[str]:
        return [thread_id for thread_id in self.thread_ids(None) or () if thread_id.startswith(prefix)]

    def describe(self, coverage: Coverage) -> None:
        coverage.label = f"checkpoints in {self.rows.label}"
        if self.is_best_effort:
            coverage.remark(f"decoder: {self.decoder_label}")

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        versions = self.rows.versions(thread_ids)
        for thread_id in thread_ids:
            if thread_id not in versions and (thread := self.thread(thread_id)).ids:
                versions[thread_id] = thread.version()
        return versions

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Thread]:
        for thread_id in thread_ids:
            if (thread := self.thread(thread_id)).ids:
                yield read_thread(thread_id, coverage, functools.partial(self._add_events, thread))

    def _add_events(self, thread: "OwnThread", messages: ThreadMessages) -> Recorded:
        """Each row is a whole state, and none records a status."""
        thread_id = messages.conversation.thread_id
        for checkpoint in map(thread.checkpoint, reversed(thread.ids)):
            if checkpoint.problem:
                where = f"{thread_id!r}, {checkpoint.id}: {checkpoint.problem}"
                messages.coverage.skipped.add("checkpoints that cannot be decoded", where)
                messages.lose_the_next()
            at = Location(epoch_seconds(checkpoint.time), "checkpoint ", checkpoint.id)
            for field in checkpoint.fields.values():
                messages.take(field.value, at, Origin.STATE, starts_turns=True)
        messages.doubt_if_none()
        return Recorded()


class OwnThread(StoredThread):
    has_graph: Literal[False] = False

    def __init__(self, runtime: OwnRuntime, rows: list[Row], limit: int) -> None:
        self.runtime = runtime
        self.complete = len(rows) < limit
        times = [aware(row.time) for row in rows if row.time]
        if len(times) == len(rows):  # the reader may give the oldest first; rows of one instant keep their sequence
            rows = rows[::-1] if times and times[0] < times[-1] else rows
            rows = sorted(rows, key=lambda row: aware(row.time or datetime.min), reverse=True)
        self.rows: dict[str, Row] = {}
        repeats: Counter[str] = Counter()
        for position, row in enumerate(rows):
            name = row.id or (row.time.isoformat() if row.time else f"row-{position}")
            repeats[name] += 1
            self.rows[name if repeats[name] == 1 else f"{name}#{repeats[name]}"] = row
        self.ids = list(self.rows)
        self.parents = dict(zip(self.ids, self.ids[1:], strict=False))

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        row = self.rows[checkpoint_id]
        empty = Checkpoint(checkpoint_id, row.time, {}, self.parents.get(checkpoint_id), row.step)
        state = self._state(checkpoint_id)
        if isinstance(state, Undecodable):
            return dataclasses.replace(empty, problem=state.reason)
        fields = {key: _field(state[key]) for key in sorted(state)}
        return dataclasses.replace(
            empty, fields=fields, nodes=self._nodes(state), superseded=checkpoint_id != self.ids[0]
        )

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]:
        ahead: dict[str | None, Mapping[str, Any] | Undecodable] = {}
        before_the_oldest: Mapping[str, Any] | Undecodable = {} if self.complete else Undecodable("not fetched")
        for id_ in ids:
            row = self.rows[id_]
            parent_id = self.parents.get(id_)
            state = ahead[id_] if id_ in ahead else self._state(id_)
            before = self._state(parent_id) if parent_id else before_the_oldest
            ahead = {parent_id: before}
            line = HistoryLine(id_, row.time, _size_of(row.blob), None, parent_id, row.step)
            if isinstance(state, Undecodable):
                yield dataclasses.replace(line, marks=(f"undecodable: {state.reason}",))
            else:
                changed = None if isinstance(before, Undecodable) else _changed(before, state)
                yield dataclasses.replace(line, changed=changed, nodes=self._nodes(state))

    def version(self) -> str:
        """A reader may give any object as a blob, and then only the decoder knows what of it counts."""
        rows = []
        for id_, row in self.rows.items():
            is_raw = isinstance(row.blob, str | bytes | bytearray | memoryview)
            rows.append((id_, row.time, row.step, inert(row.blob) if is_raw else self._state(id_)))
        return digest_of_stored(rows)

    def ancestry(self, checkpoint_id: str) -> list[str]:
        return self.ids[self.ids.index(checkpoint_id) :]

    def turns(self, checkpoint_id: str) -> list[Header]:
        """Rows do not say where a turn began."""
        return []

    def live(self, checkpoint_id: str) -> Any:
        """The state as the backend's decoder gives it, for the backend's own code to run on."""
        if isinstance(state := self._state(checkpoint_id), Undecodable):
            raise Unreadable(
                f"checkpoint {checkpoint_id} cannot be read: {state.reason}", "choose another --checkpoint-id"
            )
        return self.runtime.decode(self.rows[checkpoint_id].blob)

    def _state(self, checkpoint_id: str) -> Mapping[str, Any] | Undecodable:
        try:
            decoded = inert(self.runtime.decode(self.rows[checkpoint_id].blob))
        except SkillError:
            raise
        except Exception as error:
            return Undecodable(f"the decoder raised {describe(error)}; if the blob is cut, read an earlier checkpoint")
        if isinstance(decoded, Undecodable):
            return decoded
        fields = fields_of(decoded)
        if fields is None:
            return Undecodable(f"the decoder gave a {type(decoded).__name__}, not a mapping")
        return {str(key): value for key, value in fields.items()}

    def _nodes(self, state: Mapping[str, Any]) -> tuple[str, ...]:
        step = state.get(self.runtime.step_key or "")
        step = getattr(step, "payload", step)
        return (step,) if isinstance(step, str) else ()


def _field(value: Any) -> Field:
    if isinstance(value, Undecodable):
        return Field(Storage.UNDECODABLE, note=value.reason)
    return Field(Storage.NULL if value is None else Storage.VALUE, value, known=True)


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(key for key in {*before, *after} if not same(before.get(key, ...), after.get(key, ...))))


def _size_of(blob: Any) -> int | None:
    if isinstance(blob, str):
        return len(blob.encode())
    return len(blob) if isinstance(blob, bytes | bytearray | memoryview) else None
