"""Sessions of Google's ADK: events as JSON (schema 1 and `adk web`), or as columns (schema 0, whose pickle is left)."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ..events.coverage import Ability, Coverage
from .adk_events import add_events
from .adk_stored import Stored, unknown_in
from .runs import Ends
from .session import Decoder, Listing, Session, loaded
from .tables import Table, TableStore, beside, moment_of, newest_first

_JSON_COLUMNS = ("content", "usage_metadata", "custom_metadata", "long_running_tool_ids_json")
_COLUMNS = (*_JSON_COLUMNS, "author", "invocation_id", "error_code", "error_message")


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
        if self.is_json:
            self.cannot_tell += "; under a SequentialAgent, LoopAgent or ParallelAgent, what raises only stops its run"
        else:
            self.cannot_tell += "; schema 0 has no raised errors, and keeps state changes and rewinds in a pickle"
        self.decoder = Decoder("google-adk", "google.adk.events:Event", _decode) if self.is_json else Decoder()

    @cached_property
    def can_tell(self) -> frozenset[Ability]:
        """Raised errors are stored from ADK 2 on, whose events have a `node_info`."""
        newest = [self._sessions[name][2] for name, _ in self.threads()[:5]] if self.is_json else []
        stored = self.table.of_threads("session_id", newest, [self.table.first("event_data")])
        events = [row[0] for _, rows in stored for row in rows]
        has_errors = any('"node_info"' in str(event) for event in events)
        return frozenset({Ability.INTERRUPTS, Ability.DUE_STEPS, *([Ability.RAISED_ERRORS] if has_errors else [])})

    def threads(self) -> Listing:
        return newest_first([(name, moment_of(row[3])) for name, row in self._sessions.items()])

    def versions(self, thread_ids: Sequence[str]) -> dict[str, object]:
        rows = {name: self._sessions[name] for name in thread_ids if name in self._sessions}
        keys = {name: (session_id, app, user) for name, (app, user, session_id, _) in rows.items()}
        session_ids = list({key[0] for key in keys.values()})
        own = self.sessions.versions_by(["id", "app_name", "user_id"], session_ids)
        of_events = self.table.versions_by(["session_id", "app_name", "user_id"], session_ids)
        return {name: [key, own[key], of_events.get(key)] for name, key in keys.items() if key in own}

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        known = [name for name in thread_ids if name in self._sessions]
        groups = [(id_, list(names)) for id_, names in itertools.groupby(known, lambda name: self._sessions[name][2])]
        session_ids = [session_id for session_id, _ in groups]
        stored = ["event_data"] if self.is_json else map(self.table.first, _COLUMNS)
        columns = ["app_name", "user_id", "timestamp", *stored]
        states = self.sessions.of_threads("id", session_ids, ["app_name", "user_id", "state"])
        events = self.table.of_threads("session_id", session_ids, columns, ["timestamp"])
        for (_, names), (_, state_rows), (_, rows) in zip(groups, states, events, strict=True):
            own_states = {(app, user): state for app, user, state in state_rows}
            for name in names:
                app, user = self._sessions[name][:2]
                if (app, user) not in own_states:  # deleted since it was listed
                    continue
                session = Session(name, coverage, Ends.AT_A_REPLY if self.is_json else Ends.AT_A_RESULT_TOO)
                session.conversation.metadata = {"app_name": app, "user_id": user}
                with session.being_read():
                    session.state = {**self._shared_state.get((app,), {}), **self._shared_state.get((app, user), {})}
                    session.state |= loaded(own_states.get((app, user))) or {}
                    add_events(session, [self._event(row[2:], session) for row in rows if row[:2] == (app, user)])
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
                if isinstance(values := loaded(state), dict):
                    found[tuple(owner)] = {f"{scope}:{key}": value for key, value in values.items()}
        return found

    def _event(self, row: Sequence[Any], session: Session) -> Stored | None:
        time, *values = row
        if self.is_json:
            if not isinstance(event := loaded(values[0]), dict):
                return None
            for key in unknown_in(event):  # before the decoder, which drops them
                session.coverage.skipped.add(f"events with the unknown field {key!r:.60}", repr(session.thread_id))
            decoded: Stored = self.decoder(event)
            return decoded
        fields = dict(zip(_COLUMNS, values, strict=True))
        fields |= {name.removesuffix("_json"): loaded(fields[name]) for name in _JSON_COLUMNS}
        return {**fields, "timestamp": time}


def _decode(kind: Any, data: Any) -> Any:
    return kind.model_validate_json(json.dumps(data)).model_dump(mode="json", exclude_none=True)
