"""LangChain's chat histories in SQL, and n8n's: a message to a row."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..events.coverage import Ability, Coverage
from ..events.parser import read_message
from .runs import Ends
from .session import Decoder, Listing, Session, add_known, loaded
from .tables import Table, TableStore

_KINDS = ("human", "ai", "system", "tool", "function", "chat", "AIMessageChunk")


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    """The application names the table, so it is known by its columns and by a row."""
    for table in (table for table in tables if table.has("id", "session_id", "message")):
        first = [loaded(text) for (text,) in table.rows(["message"], "LIMIT 1")]
        is_named = table.name in ("message_store", "n8n_chat_histories")
        if is_named or any(isinstance(message, dict) and message.get("type") in _KINDS for message in first):
            yield Store(table, is_flat=any(isinstance(message, dict) and "data" not in message for message in first))


class Store(TableStore):
    can_tell: frozenset[Ability] = frozenset()

    def __init__(self, table: Table, *, is_flat: bool) -> None:
        super().__init__(table)
        self.time = table.first("created_at")
        self.runtime = "n8n" if is_flat else "LangChain's chat history"
        self.cannot_tell = (
            f"it holds only what the application added: no errors, durations{'' if self.time else ' or times'}"
        )
        self.decoder = (
            Decoder() if is_flat else Decoder("langchain-core", "langchain_core.messages:messages_from_dict", _decode)
        )

    def threads(self) -> Listing:
        return self.table.listing("session_id", self.time, "id")

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        return self.table.versions("session_id", thread_ids)

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        for thread_id, rows in self.table.of_threads("session_id", thread_ids, ["message", self.time], ["id"]):
            if not rows:
                continue
            session = Session(thread_id, coverage, Ends.ANYWHERE)
            with session.being_read():
                for text, time in rows:
                    message = read_message(self.decoder(loaded(text)))
                    add_known(session, message, session.at(None if message and message.results else time))
            yield session


def _decode(from_dicts: Any, data: Any) -> Any:
    return vars(from_dicts([data])[0])
