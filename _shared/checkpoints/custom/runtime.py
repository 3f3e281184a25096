"""A runtime of the user's own: rows from its reader, and a mapping from each row's blob by its decoder."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol

from ...display.values import Undecodable, fields_of, inert, same
from ...errors import SkillError, Unreadable, WrongCall, describe
from ...events.coverage import Ability, Coverage
from ...events.drafts import Draft
from ...events.records import Status
from ...times import aware
from ..langgraph.entries import Entry, in_age_range
from ..records import Checkpoint, Field, HistoryLine, Storage, Subgraph, ThreadFilter, ThreadList, ThreadSummary
from .events import thread_events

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

    def recent(self, thread_id: str, limit: int) -> list[Row]: ...

    def threads(self, limit: int) -> list[tuple[str, datetime | None]] | None:
        """Thread ids with their latest time, newest first; None if they cannot be listed."""


class OwnRuntime:
    has_graph: Literal[False] = False
    can_tell: frozenset[Ability] = frozenset()

    def __init__(self, rows: Rows, decode: Callable[[Any], Any], decoder_label: str, step_key: str | None) -> None:
        self.is_best_effort = False
        self.rows = rows
        self.decode = decode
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
            if in_age_range(time and aware(time), wanted)
        ]
        return ThreadList(found[: wanted.limit], None, has_more=len(found) > wanted.limit)

    def thread_ids(self, since: datetime | None) -> list[str] | None:
        listed = self.threads(ThreadFilter(10**9, since=since))
        return None if listed is None else [thread.thread_id for thread in reversed(listed.threads)]

    def thread_count(self) -> int | None:
        thread_ids = self.thread_ids(None)
        return None if thread_ids is None else len(thread_ids)

    def threads_starting(self, prefix: str) -> list[str]:
        return [thread_id for thread_id in self.thread_ids(None) or () if thread_id.startswith(prefix)]

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        return thread_ids

    def events(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Draft]:
        for thread_id in thread_ids:
            coverage.threads_read += 1
            with coverage.skipped.if_damaged("threads", repr(thread_id)):
                yield from thread_events(thread_id, self.thread(thread_id), coverage)

    def namespaces(self, thread_id: str) -> list[str]:
        return []

    def subgraphs(self, thread_id: str, namespaces: Sequence[str]) -> list[Subgraph]:
        return []

    def elsewhere(self, thread_id: str) -> None:
        """The reader knows of one place only."""


class OwnThread:
    has_graph: Literal[False] = False
    runtime_name: Literal["own"] = "own"  # TEMPORARY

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

    def warnings(self) -> list[str]:
        return []

    def missing_nodes(self) -> list[str]:
        return []

    def declared_keys(self) -> None:
        """Only a graph declares keys."""

    def failed_ids(self) -> None:
        """Rows hold state, and no errors."""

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
        for id_ in ids:
            row, parent_id = self.rows[id_], self.parents.get(id_)
            state = ahead[id_] if id_ in ahead else self._state(id_)
            before = self._state(parent_id) if parent_id else {} if self.complete else Undecodable("not fetched")
            ahead = {parent_id: before}
            size = len(row.blob.encode() if isinstance(row.blob, str) else row.blob) if _is_bytes(row.blob) else None
            line = HistoryLine(id_, row.time, size, None, parent_id, row.step)
            if isinstance(state, Undecodable):
                yield dataclasses.replace(line, marks=(f"undecodable: {state.reason}",))
            else:
                changed = None if isinstance(before, Undecodable) else _changed(before, state)
                yield dataclasses.replace(line, changed=changed, nodes=self._nodes(state))

    def ancestry(self, checkpoint_id: str) -> list[str]:
        return self.ids[self.ids.index(checkpoint_id) :]

    def turns(self, checkpoint_id: str) -> list[Entry]:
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


def _is_bytes(blob: Any) -> bool:
    return isinstance(blob, str | bytes | bytearray | memoryview)
