"""Sessions of the OpenAI Agents SDK: a Responses API item to a row. Also the RunState that an application saves."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..events.coverage import Ability, Coverage
from ..events.drafts import Draft
from ..events.parser import read_message
from ..events.records import ASSISTANT, Note
from ..events.usage import total, usage_of
from .session import Decoder, Listing, Session, loaded
from .tables import Table, TableStore, beside

RUNTIME = "the OpenAI Agents SDK"
_MAIN = "main"
_COUNTS = ("branch_id", "user_turn_number", "input_tokens", "output_tokens")
_NO_MESSAGES = ("reasoning", "compaction", "mcp_list_tools")


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    return (Store(table, tables) for table in tables if table.has("id", "session_id", "message_data"))


class Store(TableStore):
    runtime = RUNTIME
    can_tell = frozenset({Ability.INTERRUPTS})
    decoder = Decoder()

    def __init__(self, table: Table, tables: Sequence[Table]) -> None:
        super().__init__(table)
        self.branches = beside(table, tables, "session_id", "message_id", "branch_id")
        self.usage = beside(table, tables, "session_id", "branch_id", "user_turn_number", "input_tokens")
        usage = "usage only as a sum for each turn" if self.usage else "no usage"
        self.cannot_tell = f"these sessions hold {usage}, and no model, durations, raised errors or inner agents"

    def threads(self) -> Listing:
        return self.table.listing("session_id", self.table.first("created_at"), "id")

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        usage = {}
        if self.usage:
            counts = [*_COUNTS, self.usage.first("input_tokens_details")]
            usage = dict(self.usage.of_threads("session_id", thread_ids, counts))
        branches = (
            self.branches.of_threads("session_id", thread_ids, ["message_id", "branch_id"]) if self.branches else None
        )
        columns = ["id", "message_data", self.table.first("created_at")]
        for thread_id, rows in self.table.of_threads("session_id", thread_ids, columns, ["id"]):
            placed = next(branches)[1] if branches else ()
            on_main = {id_ for id_, branch in placed if branch == _MAIN}
            aside = {id_: branch for id_, branch in placed if id_ not in on_main}
            session = Session(thread_id, coverage)
            with session.being_read():
                _add_items(session, ((loaded(data), time) for id_, data, time in rows if id_ not in aside))
                session.ask_for_open_calls()
                ending = session.ending
                for branch in dict.fromkeys(aside.values()):
                    session.conversation.branch = branch
                    _add_items(session, ((loaded(data), time) for id_, data, time in rows if aside.get(id_) == branch))
                session.ending = ending
                _add_usage(session, usage.get(thread_id, ()))
            yield session


def is_run_state(head: bytes) -> bool:
    return b'"$schemaVersion"' in head and b'"current_agent"' in head


def read_run_state(session: Session, document: Any) -> None:
    given = document["original_input"]
    inputs = given if isinstance(given, list) else [{"role": "user", "content": given}]
    _add_items(session, ((item, None) for item in inputs))
    items = [item.get("raw_item") or {} for item in document.get("generated_items", ())]
    results = {item.get("call_id"): item for item in items if str(item.get("type")).endswith("_output")}
    session.conversation.agent = (document.get("current_agent") or {}).get("name")
    for response in document["model_responses"]:
        answers = [results[item["call_id"]] for item in response["output"] if item.get("call_id") in results]
        if reply := _add_items(session, ((item, None) for item in (*response["output"], *answers))):
            reply.usage = usage_of({key: _unlisted(value) for key, value in response["usage"].items()})
    if (document.get("current_step") or {}).get("type") == "next_step_interruption":
        session.ask_for_open_calls()


def _unlisted(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _add_items(session: Session, items: Iterable[tuple[Any, Any]]) -> Draft | None:
    """One reply is several items in a row. A run's rows are written together, so their times give no durations."""
    last = None
    open_reply = None
    for item, time in items:
        message = read_message(item)
        at = session.at(None if message and message.role == "tool" else time)
        if message is None and isinstance(item, dict) and item.get("type") in _NO_MESSAGES:
            continue
        if isinstance(item, dict) and "__enc__" in item:
            session.skip("encrypted items")
        elif message and message.role == "assistant" and open_reply:
            session.ledger.extend(session.conversation, open_reply, message, at)
        else:
            open_reply = session.add(message, at, starts_turns=not session.conversation.branch)
            last = open_reply or last
    return last


def _add_usage(session: Session, rows: Iterable[Any]) -> None:
    """A turn's sum stands at its last reply."""
    replies = {(event.branch or _MAIN, event.turn): event for event in session.ledger.held if event.kind == ASSISTANT}
    for branch, turn, given, made, details in rows:
        own = [reply for (name, _), reply in replies.items() if name == branch]
        if reply := replies.get((branch, int(turn))) or (own[-1] if own else None):
            usage = usage_of({"input_tokens": given, "output_tokens": made, "input_tokens_details": loaded(details)})
            reply.usage = total([reply.usage, usage])
            reply.note(Note.TURN_TOKENS)
