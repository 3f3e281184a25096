"""What the readers of log formats have in common."""

import bisect
import dataclasses
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..events.conversations import Conversation
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.drafts import Draft, Recorded
from ..events.ledger import Ledger
from ..files.inputs import Doubt, Skipped
from .row_events import CleanRow


class _Record(NamedTuple):
    id: str
    parent: int | None  # its place among the records
    after_seq: int  # its events are those after this one, up to the next record's


class Tree:
    """A thread whose records form a tree, because it went back to an earlier one and on from there.

    Which branch is left behind is known only at the log's end, when its events have been given. So they are marked
    once the thread is put together.
    """

    def __init__(self) -> None:
        self._records: list[_Record] = []
        self._places: dict[str, int] = {}
        self._head: int | None = None

    def add(self, record_id: str, after_seq: int) -> None:
        """The record follows the one that the thread stands at."""
        self._records.append(_Record(record_id, self._head, after_seq))
        self._head = self._places[record_id] = len(self._records) - 1

    def go_to(self, record_id: str | None) -> None:
        """None is the start. A record that was not read, as in a log that was cut, changes nothing."""
        self._head = None if record_id is None else self._places.get(record_id, self._head)

    def go_before(self, record_id: str) -> None:
        if record_id in self._places:
            self._head = self._records[self._places[record_id]].parent

    def go_back(self, count: int) -> None:
        while count > 0 and self._head is not None:
            self._head = self._records[self._head].parent
            count -= 1

    def mark(self, drafts: Iterable[Draft]) -> None:
        branches = self._branches()
        starts = [record.after_seq for record in self._records]
        for draft in drafts:
            draft.branch = branches.get(bisect.bisect_left(starts, draft.seq) - 1)

    def _branches(self) -> dict[int, str | None]:
        """For each record, the last of the abandoned branch that it is on."""
        branches: dict[int, str | None] = {}
        ends = [(place, record.id) for place, record in reversed(list(enumerate(self._records)))]
        for place, name in [(self._head, None), *ends]:
            while place is not None and place not in branches:
                branches[place] = name
                place = self._records[place].parent
        return branches


class Line(NamedTuple):
    file: str
    number: int
    item: str = ""  # which part of the line's document, such as `#3`

    def __str__(self) -> str:
        return f"{self.file}{self.item}" if self.number == 1 and self.item else f"{self.file}:{self.number}{self.item}"


@dataclass
class Log:
    coverage: Coverage
    dates: Dates
    mapping: Mapping[str, str]  # of fields to the user's columns
    with_metadata: bool = False  # a row's other columns are its metadata
    conversations: dict[str, Conversation] = field(default_factory=dict)
    recorded: dict[str, Recorded] = field(default_factory=dict)  # by thread, where the log says how it stands
    sessions: set[str] = field(default_factory=set)  # in this file, if its format has a file for each thread
    ready: list[Draft | CleanRow] = field(default_factory=list)  # what does not go through the ledger
    trees: dict[str, Tree] = field(default_factory=lambda: defaultdict(Tree))  # by thread, where it can branch

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.coverage)

    def conversation(self, thread_id: str, agent: str | None = None) -> Conversation:
        if thread_id not in self.conversations:
            self.conversations[thread_id] = Conversation(thread_id, agent)
        return self.conversations[thread_id]

    def drain(self, *, everything: bool = False) -> list[Draft | CleanRow]:
        """What is complete."""
        ready = self.ready
        self.ready = []
        if everything or self.ledger.held:
            ready += self.ledger.drain(everything=everything)
        return ready

    def mark_branches(self, thread_id: str, drafts: list[Draft]) -> None:
        if thread_id in self.trees:
            self.trees[thread_id].mark(drafts)

    def doubt_kind(self, thread_id: str, what: str, kind: Any, where: str) -> None:
        """For a record that is neither read nor known to be bookkeeping."""
        self.add_doubts(thread_id, [Doubt(self.ledger.unknown_kind(what, kind), True, where)])

    def add_doubts(self, thread_id: str, doubts: Iterable[Doubt]) -> None:
        recorded = self.recorded.get(thread_id, Recorded())
        skipped = Skipped()
        skipped.add_doubts((*recorded.doubts, *doubts))
        self.recorded[thread_id] = dataclasses.replace(recorded, doubts=tuple(skipped.found.values()))


class FormatReader(ABC):
    def __init__(self, log: Log) -> None:
        self.log = log
        self.ledger = log.ledger

    @abstractmethod
    def take(self, document: Any, line: Line) -> bool:
        """Adds a document's events to the log. False if it is not in this format."""

    def end_file(self) -> None:  # noqa: B027 - few formats hold anything back
        """A file has been read."""

    def finish(self) -> None:  # noqa: B027 - few formats hold anything back
        """All files have been read."""


def object_in(holder: Any, key: str) -> Mapping[str, Any]:
    """What should be an object under that key."""
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(items: Any) -> list[Mapping[str, Any]]:
    """The objects of what should be a list of them."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
