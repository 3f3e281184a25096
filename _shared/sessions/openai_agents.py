"""Sessions of the OpenAI Agents SDK: a Responses API item to a row. Also the RunState that an application saves."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..events.coverage import Ability, Coverage
from ..events.records import ASSISTANT, Note
from ..events.usage import Usage, usage_of
from .openai_items import Items
from .runs import Ends
from .session import Decoder, Listing, Session, loaded, seconds_of
from .tables import Table, TableStore, beside

RUNTIME = "the OpenAI Agents SDK"
_MAIN = "main"
_COUNTS = ("branch_id", "user_turn_number", "input_tokens", "output_tokens")


class _Row(NamedTuple):
    item: Any
    time: Any
    turn: str | None  # by the SDK's count, which is of the user's messages


class _Spent(NamedTuple):
    """What an application stores of a turn once a run has returned."""

    usage: Usage | None
    time: float | None


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    return (Store(table, tables) for table in tables if table.has("id", "session_id", "message_data"))


class Store(TableStore):
    runtime = RUNTIME
    can_tell = frozenset({Ability.INTERRUPTS, Ability.DUE_STEPS})
    decoder = Decoder()

    def __init__(self, table: Table, tables: Sequence[Table]) -> None:
        super().__init__(table)
        self.branches = beside(table, tables, "session_id", "message_id", "branch_id")
        self.usage = beside(table, tables, "session_id", "branch_id", "user_turn_number", "input_tokens")
        usage = "usage only as a sum for each turn that did not raise" if self.usage else "no usage"
        self.cannot_tell = (
            f"these sessions hold {usage}, and no model, durations, raised errors or inner agents; "
            "what a tool guardrail answered reads as the tool's result"
        )

    def threads(self) -> Listing:
        return self.table.listing("session_id", self.table.first("created_at"), "id")

    def versions(self, thread_ids: Sequence[str]) -> dict[str, object]:
        others = [table.versions("session_id", thread_ids) for table in (self.branches, self.usage) if table]
        of_items = self.table.versions("session_id", thread_ids)
        return {name: [token, *(other.get(name) for other in others)] for name, token in of_items.items()}

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        usage = {}
        if self.usage:
            counts = [*_COUNTS, self.usage.first("input_tokens_details"), self.usage.first("created_at")]
            usage = dict(self.usage.of_threads("session_id", thread_ids, counts))
        places = None
        if self.branches:
            place = ["message_id", "branch_id", self.branches.first("user_turn_number")]
            places = self.branches.of_threads("session_id", thread_ids, place)
        columns = ["id", "message_data", self.table.first("created_at")]
        for thread_id, rows in self.table.of_threads("session_id", thread_ids, columns, ["id"]):
            placed = next(places)[1] if places else ()
            if not rows:
                continue
            session = Session(thread_id, coverage)
            with session.being_read():
                spent = _spent_by_turn(usage.get(thread_id, ()))
                for branch, own_rows in _by_branch(rows, placed).items():
                    session.enter_branch(None if branch == _MAIN else branch)
                    _add_turns(session, own_rows, spent.get(branch, {}))
            yield session


def is_run_state(head: bytes) -> bool:
    return b'"$schemaVersion"' in head and b'"current_agent"' in head


def read_run_state(session: Session, document: Any) -> None:
    given = document["original_input"]
    inputs = given if isinstance(given, list) else [{"role": "user", "content": given}]
    reader = Items(session)
    for item in inputs:
        reader.add(item)
    items = [item.get("raw_item") or {} for item in document.get("generated_items", ())]
    results = {item.get("call_id"): item for item in items if str(item.get("type")).endswith("_output")}
    session.conversation.agent = (document.get("current_agent") or {}).get("name")
    for response in document["model_responses"]:
        answers = [results[item["call_id"]] for item in response["output"] if item.get("call_id") in results]
        reader.last_reply = None
        for item in (*response["output"], *answers):
            reader.add(item)
        if reply := reader.last_reply:
            reply.usage = usage_of({key: _unlisted(value) for key, value in response["usage"].items()})
    if (document.get("current_step") or {}).get("type") == "next_step_interruption":
        session.ask_for_open_calls()


def _unlisted(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _by_branch(rows: Iterable[Any], placed: Iterable[Any]) -> dict[str, list[_Row]]:
    """A row that several branches share is read once, as the first one's. `main` comes first."""
    places: dict[str, tuple[str, str | None]] = {}
    for id_, branch, turn in placed:
        if branch == _MAIN or id_ not in places:
            places[id_] = branch, turn
    branches: dict[str, list[_Row]] = {_MAIN: []}
    for id_, data, time in rows:
        branch, turn = places.get(id_, (_MAIN, None))
        branches.setdefault(branch, []).append(_Row(loaded(data), time, turn))
    return branches


def _spent_by_turn(rows: Iterable[Any]) -> dict[str, dict[str | None, _Spent]]:
    found: dict[str, dict[str | None, _Spent]] = {}
    for branch, turn, given, made, details, time in rows:
        usage = usage_of({"input_tokens": given, "output_tokens": made, "input_tokens_details": loaded(details)})
        found.setdefault(branch, {})[turn] = _Spent(usage, seconds_of(time))
    return found


def _add_turns(session: Session, rows: Sequence[_Row], spent: dict[str | None, _Spent]) -> None:
    """Where the application stores usage, a turn without it has raised, and one with it has not."""
    items = Items(session)
    if spent:
        session.ends = Ends.AT_A_REPLY
    for turn, grouped in itertools.groupby(rows, key=lambda row: row.turn):
        own = list(grouped)
        for row in own:
            items.add(row.item, row.time)
        if of_turn := spent.pop(turn, None):
            _add_usage(items, of_turn.usage)
            # A run that was resumed after a pause wrote its items later than the usage of the part before.
            if of_turn.time is None or (seconds_of(own[-1].time) or 0) <= of_turn.time:
                items.return_to_caller()
    items.end_run()
    for of_turn in spent.values():  # its items were removed
        _add_usage(items, of_turn.usage)


def _add_usage(items: Items, usage: Usage | None) -> None:
    """A turn's sum stands at its last reply."""
    session = items.session
    reply = items.last_reply
    if reply is None or reply.usage or reply.turn != session.conversation.turn:
        reply = session.ledger.event(session.conversation, ASSISTANT, session.at())
        reply.note(Note.MORE_TOKENS)
    reply.usage = usage
    reply.note(Note.TURN_TOKENS)
