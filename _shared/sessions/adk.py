"""Sessions of Google's ADK: events as JSON (schema 1 and `adk web`), or as columns (schema 0, whose pickle is left)."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..events.coverage import Ability, Coverage
from ..events.drafts import Draft
from ..events.ledger import Location
from ..events.messages import Message
from ..events.parser import read_message
from ..events.records import STEP, SUMMARY
from ..events.usage import usage_of
from .session import Decoder, Listing, Session, loaded
from .tables import Table, TableStore, beside, moment_of, newest_first

_JSON_COLUMNS = ("content", "usage_metadata", "custom_metadata")
_COLUMNS = (*_JSON_COLUMNS, "author", "invocation_id", "error_code", "error_message")
_QUESTIONS = ("adk_request_confirmation", "adk_request_credential", "adk_request_input")
_PAUSED = "This tool call requires confirmation"


def find(tables: Sequence[Table]) -> Iterator["Store"]:
    for table in tables:
        sessions = beside(table, tables, "app_name", "user_id", "id", "state", "update_time")
        if sessions and table.has("app_name", "user_id", "session_id", "invocation_id", "timestamp"):
            yield Store(table, sessions, tables)


class Store(TableStore):
    runtime = "Google ADK"

    def __init__(self, table: Table, sessions: Table, tables: Sequence[Table]) -> None:
        super().__init__(table)
        self.sessions = sessions
        self.shared = {other.name: other for other in tables if other.schema == table.schema}
        self.is_json = table.has("event_data")
        self.label = f"{table}, schema {int(self.is_json)}"
        self.cannot_tell = (
            "an AgentTool's own calls are not stored, and a call's duration is the gap between two events"
        )
        if not self.is_json:
            self.cannot_tell += "; schema 0 has no raised errors, and keeps state changes and rewinds in a pickle"
        self.decoder = Decoder("google-adk", "google.adk.events:Event", _decode) if self.is_json else Decoder()

    @cached_property
    def can_tell(self) -> frozenset[Ability]:
        """Raised errors are stored from ADK 2 on, whose events have a `node_info`."""
        newest = [self._sessions[name][2] for name, _ in self.threads()[:5]] if self.is_json else []
        events = [row[0] for _, rows in self.table.of_threads("session_id", newest, ["event_data"]) for row in rows]
        has_errors = any('"node_info"' in str(event) for event in events)
        return frozenset({Ability.INTERRUPTS, *([Ability.RAISED_ERRORS] if has_errors else [])})

    def threads(self) -> Listing:
        return newest_first([(name, moment_of(row[3])) for name, row in self._sessions.items()])

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        names = defaultdict(list)
        for name in thread_ids:
            names[self._sessions[name][2]].append(name)
        stored = ["event_data"] if self.is_json else map(self.table.first, _COLUMNS)
        columns = ["app_name", "user_id", "timestamp", *stored]
        states = self.sessions.of_threads("id", list(names), ["app_name", "user_id", "state"])
        for session_id, rows in self.table.of_threads("session_id", list(names), columns, ["timestamp"]):
            own_states = {(app, user): state for app, user, state in next(states)[1]}
            for name in names[session_id]:
                app, user = self._sessions[name][:2]
                session = Session(name, coverage)
                session.conversation.metadata = {"app_name": app, "user_id": user}
                with session.being_read():
                    session.state = {**self._shared_state.get((app,), {}), **self._shared_state.get((app, user), {})}
                    session.state |= loaded(own_states.get((app, user))) or {}
                    _add_events(session, [self._event(row[2:]) for row in rows if row[:2] == (app, user)])
                yield session

    @cached_property
    def _sessions(self) -> dict[str, Any]:
        """An id is unique only for one application and user."""
        rows = self.sessions.rows(["app_name", "user_id", "id", "update_time"])
        counts = Counter(row[2] for row in rows)
        return {row[2] if counts[row[2]] == 1 else f"{row[2]}@{row[0]}:{row[1]}": row for row in rows}

    @cached_property
    def _shared_state(self) -> dict[tuple[str, ...], dict[str, Any]]:
        """As it is today, which is all that is stored."""
        found = {}
        for scope, columns in (("app", ["app_name"]), ("user", ["app_name", "user_id"])):
            table = self.shared.get(f"{scope}_states")
            for *owner, state in table.rows([*columns, "state"]) if table else ():
                found[tuple(owner)] = {f"{scope}:{key}": value for key, value in (loaded(state) or {}).items()}
        return found

    def _event(self, row: Sequence[Any]) -> Any:
        time, *values = row
        if self.is_json:
            return self.decoder(event) if isinstance(event := loaded(values[0]), dict) else None
        fields = dict(zip(_COLUMNS, values, strict=True))
        return {**fields, **{name: loaded(fields[name]) for name in _JSON_COLUMNS}, "timestamp": time}


def _decode(kind: Any, data: Any) -> Any:
    return kind.model_validate_json(json.dumps(data)).model_dump(mode="json", exclude_none=True)


def _add_events(session: Session, events: Sequence[Any]) -> None:
    undone = _rewound(events)
    questions: dict[Any, Draft] = {}  # those that are open, by their call's id
    for number, event in enumerate(events):
        if event is None:
            session.skip("events that are not JSON")
            continue
        session.conversation.branch = "rewound" if number in undone else None
        session.conversation.agent = None if event.get("author") == "user" else event.get("author")
        session.conversation.path = session.conversation.agent
        session.conversation.run_id = str(event.get("invocation_id") or "") or None
        at = session.at(event.get("timestamp"))
        _add_content(session, event, questions, at)
        _add_actions(session, event, at)
    session.conversation.branch = None
    long_running = {id_ for event in events if event for id_ in event.get("long_running_tool_ids") or ()}
    if session.ending is None and any(call.call_id in long_running for call in session.open_calls()):
        session.ask_for_open_calls()


def _add_content(session: Session, event: Mapping[str, Any], questions: dict[Any, Draft], at: Location) -> None:
    content = event.get("content") or {}
    message = read_message({"role": "model", **content}) if content.get("parts") else None
    message = message or Message("assistant")
    asked = [call for call in message.requests if call.name in _QUESTIONS]
    for result in message.results:
        if result.id in questions:
            session.answer(questions.pop(result.id), result.content, at)
    is_empty_reply = not content.get("parts") and event.get("usage_metadata")  # as when thinking used up the limit
    if _without_questions(message) or is_empty_reply:
        _describe(message, event)
        session.add(message, at, starts_turns=event.get("author") == "user")
    elif event.get("error_code") or event.get("error_message"):
        session.fail(event.get("error_code"), event.get("error_message") or "", at, blames_call=True)
    for call in asked:
        original = call.arguments.get("originalFunctionCall") or call.arguments
        questions[call.id] = session.ask(original.get("name"), original, at)


def _add_actions(session: Session, event: Mapping[str, Any], at: Location) -> None:
    actions = event.get("actions") or {}
    if summary := read_message((actions.get("compaction") or {}).get("compacted_content")):
        session.ledger.event(session.conversation, SUMMARY, at).text = summary.text
    if actions.get("state_delta"):
        session.ledger.event(session.conversation, STEP, at, event.get("author")).writes = actions["state_delta"]


def _without_questions(message: Message) -> bool:
    """A pause is stored as an error result and a made-up call. Takes both out; False if nothing else is there."""
    message.requests = [call for call in message.requests if call.name not in _QUESTIONS]
    message.results = [
        result
        for result in message.results
        if result.name not in _QUESTIONS
        and not (isinstance(result.content, dict) and _PAUSED in str(result.content.get("error")))
    ]
    return bool(message.text or message.requests or message.results or message.attachments)


def _describe(message: Message, event: Mapping[str, Any]) -> None:
    message.usage = usage_of(event.get("usage_metadata"))
    message.model = event.get("model_version")
    message.stop_reason = event.get("finish_reason") or event.get("error_code")


def _rewound(events: Sequence[Any]) -> set[int]:
    """A rewind leaves the undone events where they are."""
    undone: set[int] = set()
    invocations = [event and event.get("invocation_id") for event in events]
    for number, event in enumerate(events):
        target = ((event or {}).get("actions") or {}).get("rewind_before_invocation_id")
        if target and target in invocations:
            undone.update(range(invocations.index(target), number))
    return undone
