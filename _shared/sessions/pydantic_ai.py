"""Pydantic AI's message lists. It has no store: an application keeps them in files, or in a column of its own."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..display.values import as_text
from ..errors import SkillError
from ..events.coverage import Ability, Coverage
from ..events.ledger import Location
from ..events.messages import Message
from ..events.records import DECLINED, Status
from ..events.usage import usage_of
from .session import Decoder, Listing, Session, loaded, seconds_of
from .tables import Table, TableStore

RUNTIME = "Pydantic AI"
CAN_TELL = frozenset({Ability.INTERRUPTS})
CANNOT_TELL = "a turn that raised is lost unless the application saved it, and inner agents are not stored"
_LIKELY_COLUMN = re.compile(r"(?i)mess|msg|history|conversation|chat|data|content|json|payload")
_THREAD_COLUMNS = "thread_id session_id conversation_id chat_id user_id"
_CALLS = ("tool-call", "builtin-tool-call")
_RESULTS = ("tool-return", "builtin-tool-return", "retry-prompt")
_MOST_TRIED = 60


def new_decoder() -> Decoder:
    def decode(adapter: Any, data: Any) -> Any:
        return adapter.dump_python(adapter.validate_json(json.dumps(data)), mode="json")

    return Decoder("pydantic-ai-slim", "pydantic_ai.messages:ModelMessagesTypeAdapter", decode)


def holds_messages(head: bytes) -> bool:
    return bool(re.match(rb'\s*(\[\s*)?\{\s*"(parts|kind)"', head)) and b'"part_kind"' in head


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    """By one value of each column whose name and type make it likely."""
    likely = [
        (table, column)
        for table in tables
        for column, kind in table.columns.items()
        if _LIKELY_COLUMN.search(column)
        and re.search(r"(?i)text|json|blob|bytea|char|^$", kind)
        and not column.endswith("id")
    ]
    for table, column in likely[:_MOST_TRIED]:
        with contextlib.suppress(SkillError):
            firsts = (item for (value,) in table.rows([column], "LIMIT 3") for item in _as_list(loaded(value))[:1])
            if any(map(_is_message, firsts)):
                yield Store(table, column)


class Store(TableStore):
    runtime = RUNTIME
    can_tell = CAN_TELL
    cannot_tell = CANNOT_TELL

    def __init__(self, table: Table, column: str) -> None:
        super().__init__(table)
        self.names.append(column)
        self.column = column
        self.label = f"{table}.{column}"
        self.decoder = new_decoder()
        self.time = table.first("updated_at created_at timestamp")
        self.order = table.first("id") if "int" in table.columns.get("id", "").lower() else table.first("created_at")
        # With no column for the thread, a row is one if it has a name, and else the whole table is.
        self.key = table.first(_THREAD_COLUMNS) or (table.first("id") if self.order != "id" else None)

    def threads(self) -> Listing:
        return self.table.listing(self.key, self.time, self.order) if self.key else [(self.table.name, None)]

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        if self.key:
            threads: Iterable[Any] = self.table.of_threads(self.key, thread_ids, [self.column], [self.order])
        else:
            order = "ORDER BY t.id" if self.order == "id" else ""
            threads = [(name, self.table.rows([self.column], order)) for name in thread_ids]
        for thread_id, rows in threads:
            session = Session(thread_id, coverage)
            with session.being_read():
                add_lists(session, (loaded(value) for (value,) in rows), self.decoder)
            yield session


def add_lists(session: Session, lists: Iterable[Any], decoder: Decoder) -> None:
    """An application may save the whole history after each run, so a message that was in an earlier list is passed."""
    seen: set[tuple[Any, ...]] = set()
    for stored in lists:
        messages = _as_list(stored)
        if stored is None or not all(map(_is_message, messages)):
            session.skip("values that are no list of messages")
            continue
        marks = [_mark(message) for message in messages]
        for message in decoder([message for message, mark in zip(messages, marks, strict=True) if mark not in seen]):
            session.conversation.run_id = str(message.get("run_id") or "") or None
            add = _add_response if message["kind"] == "response" else _add_request
            add(session, message)
        seen.update(marks)
    if session.ending is None:
        session.ask_for_open_calls()


def _add_response(session: Session, response: Mapping[str, Any]) -> None:
    usage = response.get("usage") or {}
    counts = {"input_tokens": usage.get("request_tokens"), "output_tokens": usage.get("response_tokens")} | usage
    message = Message("assistant", model=response.get("model_name"), stop_reason=response.get("finish_reason"))
    message.usage = usage_of(counts) if counts["input_tokens"] or counts["output_tokens"] else None
    for part in response["parts"]:
        if part["part_kind"] == "text":
            message.say(part.get("content"))
        elif part["part_kind"] in _CALLS:
            message.ask(part.get("tool_call_id"), part.get("tool_name"), part.get("args") or {})
        elif part["part_kind"] in _RESULTS:
            message.answer(part.get("tool_call_id"), part.get("content"), name=part.get("tool_name"))
        elif part["part_kind"] == "compaction":
            message.summary = part.get("content") or "(not readable)"
        elif part["part_kind"] == "file":
            message.attachments += 1
    start = seconds_of(response.get("request_timestamp"))
    end = seconds_of(response.get("timestamp"))
    session.add(message, session.at(start or end, max(0, end - start) if start and end else None))


def _add_request(session: Session, request: Mapping[str, Any]) -> None:
    for part in request["parts"]:
        at = session.at(part.get("timestamp") or request.get("timestamp"))
        content = part.get("content")
        if part["part_kind"] in _RESULTS and part.get("tool_name"):
            _add_result(session, part, at)
            continue
        items = content if isinstance(content, list) else [content]
        texts = [item for item in items if isinstance(item, str)]
        if part["part_kind"] == "user-prompt":
            session.add(Message("user", text="\n".join(texts), attachments=len(items) - len(texts)), at)
        else:  # a system prompt, or the runtime asking the model to try again
            session.add(Message("system", text=as_text(content)), at)
    if request.get("state") == "interrupted":
        session.fail(
            None, "the run raised or was cancelled; what it raised is not stored", session.at(request.get("timestamp"))
        )


def _add_result(session: Session, part: Mapping[str, Any], at: Location) -> None:
    outcome = "failed" if part["part_kind"] == "retry-prompt" else part.get("outcome", "success")
    message = Message("tool")
    message.answer(part.get("tool_call_id"), part.get("content"), outcome != "success" or None, part["tool_name"])
    call = session.ledger.answer(session.conversation, message.results[0], at)
    if call and outcome in ("denied", "skipped"):
        call.outcome = DECLINED
    session.ending = Status.FINISHED if part.get("content") == "Final result processed." else None


def _mark(message: Mapping[str, Any]) -> tuple[Any, ...]:
    parts = [(part.get("timestamp"), part.get("tool_call_id"), part["part_kind"]) for part in message["parts"]]
    return message["kind"], message.get("timestamp"), *parts


def _as_list(stored: Any) -> list[Any]:
    return stored if isinstance(stored, list) else [stored]


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict) or item.get("kind") not in ("request", "response"):
        return False
    parts = item.get("parts")
    return isinstance(parts, list) and all(isinstance(part, dict) and "part_kind" in part for part in parts)
