"""The threads of a log whose events come in any order. They are sorted on disk, so only a page is in memory."""

import dataclasses
import itertools
import math
import operator
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from ..databases.temporary import Blobs, as_key, private_database, sort_in_temporary_folder, within_the_file
from .coverage import Coverage
from .drafts import Draft, Recorded, thread_of
from .threads import Thread, digest_of
from .usage import Usage

_PAGE_ITEMS = 1000
_PAGE_BYTES = 2_000_000
_FIELDS = [field.name for field in dataclasses.fields(Draft)]
_values_of = operator.attrgetter(*_FIELDS)
_seq_in = operator.itemgetter(_FIELDS.index("seq"))
_PARENT = _FIELDS.index("parent")
_ASKED_BY = _FIELDS.index("asked_by")
_USAGE = _FIELDS.index("usage")
_key_of = operator.attrgetter("seq", "kind", "position")  # in a trace, two events may have one number


class Row(Protocol):
    """A NamedTuple that becomes events only beside the other rows of its thread."""

    @property
    def thread_id(self) -> str: ...

    @property
    def time(self) -> float | None: ...

    def __iter__(self) -> Iterator[Any]: ...


class SortedLog:
    """A draft must not change once it has been given. `drafts_of` gets one thread's rows, as plain tuples.

    `context_of` gives all else by which `drafts_of` and `mark_branches` go for a thread. It is part of its token.
    """

    def __init__(
        self,
        items: Iterable[Draft | Row],
        coverage: Coverage,
        recorded: Mapping[str, Recorded],
        drafts_of: Callable[[list[tuple[Any, ...]]], list[Draft]] = lambda rows: [],
        mark_branches: Callable[[str, list[Draft]], None] = lambda thread_id, drafts: None,
        context_of: Callable[[str], Any] = lambda thread_id: None,
    ) -> None:
        self._items = iter(items)
        self._coverage = coverage
        self._recorded = recorded
        self._drafts_of = drafts_of
        self._mark_branches = mark_branches
        self._context_of = context_of
        self._parts = _Parts(self._token)
        self._is_sorted = False

    def versions(self) -> Mapping[str, str]:
        """The first call reads the log."""
        if self._is_sorted:
            return self._parts
        self.add(self._items)
        self._parts.sort()
        self._is_sorted = True
        for thread_id, recorded in self._recorded.items():
            if thread_id not in self._parts:
                self._coverage.skipped.add_doubts(recorded.doubts)
        return self._parts

    def add(self, items: Iterable[Draft | Row]) -> None:
        remaining = iter(items)
        size = len(items) if isinstance(items, list) else 1  # a list is in memory already
        while page := list(itertools.islice(remaining, size)):
            written = self._parts.add(self._parts_of(page))
            size = min(_PAGE_ITEMS, 2 * size, 1 + size * _PAGE_BYTES // written)
            page.clear()

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        for thread_id in ids:
            thread = self._thread(thread_id)
            if thread.events:
                yield thread
            else:
                self._coverage.skipped.add_doubts(thread.doubts)

    def _parts_of(self, page: list[Draft | Row]) -> Iterator[tuple[str, float | None, Any]]:
        parts: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        starts: dict[str, float] = {}
        for item in page:
            rows, drafts = parts[item.thread_id]
            if isinstance(item, Draft):
                drafts.append(_packed(item))
            else:
                rows.append(tuple(item))
            if type(time := item.time) is float and time < starts.get(item.thread_id, math.inf):
                starts[item.thread_id] = time
        for thread_id, part in parts.items():
            yield thread_id, None if self._coverage.has_threads_in_order else starts.get(thread_id), part

    def _held(self, thread_id: str) -> tuple[list[Any], list[Any], int]:
        """Its rows, its packed drafts, and how many of its parts were lost."""
        rows = []
        packed = []
        lost = 0
        for part in self._parts.of(thread_id):
            if part is None:
                lost += 1
            else:
                rows += part[0]
                packed += part[1]
        return rows, packed, lost

    def _token(self, thread_id: str) -> str:
        rows, packed, lost = self._held(thread_id)
        packed.sort(key=_seq_in)  # when a reader gives a call depends on the other threads
        context = self._recorded.get(thread_id), self._coverage.is_unordered, self._context_of(thread_id)
        return digest_of((rows, packed, lost, context))

    def _thread(self, thread_id: str) -> Thread:
        rows, packed, lost = self._held(thread_id)
        if lost:
            reason = "events whose values are nested too deeply, and those near them"
            self._coverage.skipped.add(reason, thread_id, lost)
        drafts = self._drafts_of(rows) if rows else []
        drafts += _unpacked(packed, after=len(drafts))
        self._mark_branches(thread_id, drafts)
        return thread_of(thread_id, drafts, self._recorded.get(thread_id), by_time=self._coverage.is_unordered)


class _Parts(Mapping[str, str]):
    """What each page held of each thread: pickles in a file with no name, and a database that says where they are.

    As a mapping it gives the threads' versions, oldest thread first.
    """

    def __init__(self, token_of: Callable[[str], str]) -> None:
        self._token_of = token_of
        self._pickles = Blobs()
        self._index = private_database()
        self._index.execute("CREATE TABLE parts (thread, time, start, size)")

    def add(self, parts: Iterable[tuple[str, float | None, Any]]) -> int:
        """Gives the number of bytes written."""
        before = self._pickles.size
        with within_the_file():
            entries = [(as_key(thread), time, *self._pickles.add(_pickled(part))) for thread, time, part in parts]
            self._index.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", entries)
        return self._pickles.size - before

    def sort(self) -> None:
        with within_the_file():
            sort_in_temporary_folder(self._index)
            self._index.execute("CREATE INDEX IF NOT EXISTS by_thread ON parts (thread, start, size, time)")

    def of(self, thread_id: str) -> Iterator[Any]:
        """It loads only what `add` wrote in this process."""
        return (pickle.loads(self._pickles.get(*place)) for place in self._places(thread_id))

    def __iter__(self) -> Iterator[str]:
        found = self._index.execute("SELECT thread FROM parts GROUP BY thread ORDER BY min(time), min(start)")
        return (thread.decode(errors="surrogatepass") for (thread,) in found)

    def __len__(self) -> int:
        return int(self._index.execute("SELECT count(DISTINCT thread) FROM parts").fetchone()[0])

    def __contains__(self, thread_id: object) -> bool:
        return isinstance(thread_id, str) and bool(self._places(thread_id))

    def __getitem__(self, thread_id: str) -> str:
        if thread_id not in self:
            raise KeyError(thread_id)
        return self._token_of(thread_id)

    def _places(self, thread_id: str) -> list[tuple[int, int]]:
        query = "SELECT start, size FROM parts WHERE thread = ? ORDER BY start"
        return self._index.execute(query, [as_key(thread_id)]).fetchall()


def _pickled(part: Any) -> bytes:
    try:
        return pickle.dumps(part)
    except RecursionError:
        return pickle.dumps(None)


def _packed(draft: Draft) -> list[Any]:
    """Plain values pickle several times as fast as objects."""
    values = list(_values_of(draft))
    if draft.parent:
        values[_PARENT] = _key_of(draft.parent)
    if draft.asked_by:
        values[_ASKED_BY] = _key_of(draft.asked_by)
    if draft.usage:
        values[_USAGE] = tuple(draft.usage)
    return values


def _unpacked(packed: list[list[Any]], after: int) -> list[Draft]:
    drafts = list(itertools.starmap(Draft, packed))
    by_key = dict(zip(map(_key_of, drafts), drafts, strict=True))
    for draft, values in zip(drafts, packed, strict=True):
        draft.seq += after
        if draft.parent:
            draft.parent = by_key.get(values[_PARENT])
        if draft.asked_by:
            draft.asked_by = by_key.get(values[_ASKED_BY])
        if draft.usage:
            draft.usage = Usage._make(values[_USAGE])
    return drafts
