"""What the readers of log formats have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..events.coverage import Coverage
from ..events.drafts import Recorded
from ..events.ledger import Conversation, Ledger
from .dates import Dates

if TYPE_CHECKING:
    from .rows import Rows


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
    columns: dict[str, str] = field(default_factory=dict)  # those that were used
    conversations: dict[str, Conversation] = field(default_factory=dict)
    recorded: dict[str, Recorded] = field(default_factory=dict)  # by thread, where the log says how it stands
    rows: "Rows | None" = None

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.coverage)

    def conversation(self, thread_id: str, agent: str | None = None) -> Conversation:
        if thread_id not in self.conversations:
            self.conversations[thread_id] = Conversation(thread_id, agent)
        return self.conversations[thread_id]


class FormatReader(Protocol):
    def take(self, document: Any, line: Line) -> bool:
        """Adds a document's events to the ledger. False if it is not in this format."""

    def finish(self) -> None:
        """All files have been read."""


def objects_in(items: Any) -> list[Mapping[str, Any]]:
    """The objects of what should be a list of them."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
