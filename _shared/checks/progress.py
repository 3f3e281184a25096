"""The progress log: ours, or the table in which the backend notes what each run got done."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from ..databases.log_tables import (
    TEXTS,
    TIMES,
    Timeline,
    Usual,
    as_text,
    as_time,
    has_named_columns,
    in_snake_case,
    table_with_indexes,
    usual_columns,
)
from ..databases.own_schema import is_set_up
from ..databases.postgres import Postgres
from ..databases.tables import Table, find_table, readable_tables, table_names
from ..errors import WrongCall
from ..settings import Backend

OWN = "agent_debug.progress_log"
IN_SETTINGS = "under [tool.agent-debug.progress]"
_USUAL = {
    "agent": Usual("agent agent_name agent_id worker worker_name job_name job name"),
    "time": Usual("at created_at logged_at timestamp ts time recorded_at occurred_at started_at"),
    "ended": Usual("finished_at ended_at completed_at", TIMES),
    "run": Usual("run_id run tick_id tick round_id cycle_id execution_id"),
    "thread": Usual("thread_id session_id conversation_id"),
    "step": Usual("step step_name action stage phase event event_type kind status"),
    "message": Usual("message description note notes summary detail details msg text", f"{TEXTS}|jsonb?"),
}
SETTINGS: dict[str, Any] = {"table": str, **{f"{name}_column": str for name in _USUAL}}
MOST_NOTES = 20_000
_LONGEST_TEXT = 5000
_NAMED_FOR_PROGRESS = re.compile(r"(^|_)progress(_|$)")
_NAMED_FOR_RUNS = re.compile(
    r"(^|_)(agent|worker|bot|cron|scheduler|tick|run|job)_?(log|journal|note|step|event|run|tick|history)s?$|^ticks$"
)
# Such a column makes it a table of calls, of messages, of locks or of changed rows.
_OF_ANOTHER_RECORD = re.compile(r"tool(_name)?|.*tokens|role|lock(_name|_key)?|table_name|checkpoint.*")
_OF_THE_BUSINESS = re.compile(
    r"(?!(run|tick|round|cycle|execution|thread|session|conversation|agent|worker|job|task|step|trace|span|parent|log"
    r"|event|tenant|org|workspace|request|correlation)_id).*_id"
    r"|(user|student|learner|customer|patient|player|member|course|lesson|email)(_?name)?"
)


class Note(NamedTuple):
    time: datetime
    agent: str | None
    run: str | None
    thread: str | None
    step: str | None
    message: str | None
    ended: datetime | None  # in a table that has a row for each run


@dataclass(frozen=True)
class ProgressLog:
    timeline: Timeline
    columns: Mapping[str, str]
    is_discovered: bool = False

    @property
    def table(self) -> Table:
        return self.timeline.table

    @property
    def name(self) -> str:
        return self.table.name

    def notes(self, since: datetime | None, most: int = MOST_NOTES, longest: int = _LONGEST_TEXT) -> list[Note]:
        """The newest `most` from that time on, the oldest first. Raises NotScanned if only a scan would find them."""
        fields = ("agent", "run", "thread", "step", "message")
        texts = ", ".join(f"left({as_text(self.columns.get(field))}, {longest})" for field in fields)
        columns = f"{self.timeline.time}, {texts}, {as_time(self.table, self.columns.get('ended'))}"
        rows = self.timeline.newest(columns, most, since)
        return sorted((Note(*row) for row in reversed(rows)), key=lambda note: note.time)


def progress_logs(backend: Backend, database: Postgres, *, may_scan: bool = False) -> list[ProgressLog]:
    """The one that the settings name; or else ours, and then those that the backend keeps."""
    options = backend.table("progress", SETTINGS)
    if "table" in options:
        return [_named(database, options["table"], options, may_scan)]
    logs = [_ours(database)] if is_set_up(database, "progress") else []
    if "progress.table" in backend.switched_off:
        return logs
    tables = readable_tables(database)
    for table in _likeliest(tables, options):
        columns = _columns(table, options)
        logs.append(
            ProgressLog(Timeline(database, table, columns["time"], may_scan=may_scan), columns, is_discovered=True)
        )
    if not logs:  # a view, or a table that this role may not read
        known = {table.oid for table in tables}
        names = [
            name for name in table_names(database, "^progress_log$") if find_table(database, name).oid not in known
        ]
        logs = [_named(database, name, options, may_scan) for name in names]
    return logs


def _ours(database: Postgres) -> ProgressLog:
    table = replace(find_table(database, OWN), indexed=frozenset({"id", "agent"}))
    return ProgressLog(Timeline(database, table, "at"), _columns(table, {}))


def _named(database: Postgres, name: str, options: Mapping[str, Any], may_scan: bool) -> ProgressLog:
    table = table_with_indexes(database, name)
    columns = _columns(table, options)
    if "time" not in columns:
        raise WrongCall(f"{table.name} has no usual column for the time", f"set time_column {IN_SETTINGS}")
    return ProgressLog(Timeline(database, table, columns["time"], may_scan=may_scan), columns)


def _columns(table: Table, options: Mapping[str, Any]) -> dict[str, str]:
    columns = usual_columns(table, _USUAL, options)
    times = [column for column, kind in table.columns.items() if re.fullmatch(TIMES, kind)]
    if len(times) == 1 and "ended" not in columns:
        columns.setdefault("time", times[0])
    return columns


def _likeliest(tables: Sequence[Table], options: Mapping[str, Any]) -> list[Table]:
    """A table that is named for progress leaves no doubt about the others."""
    fitting = [table for table in tables if has_named_columns(table, options) and _is_progress(table, options)]
    return [table for table in fitting if _NAMED_FOR_PROGRESS.search(in_snake_case(table.relation))] or fitting


def _is_progress(table: Table, options: Mapping[str, Any]) -> bool:
    found = _columns(table, options)
    relation = in_snake_case(table.relation)
    names = [in_snake_case(column) for column in table.columns]
    if "time" not in found:
        return False
    # An `agent_id` or a `name` may be an estate agent's.
    has_agent = in_snake_case(found.get("agent", "name")) not in ("agent_id", "name")
    is_of_runs = has_agent or "run" in found
    is_of_business = any(map(_OF_THE_BUSINESS.fullmatch, names))
    if relation == "progress_log":
        return is_of_runs or not is_of_business
    if not found.keys() & {"step", "message", "ended"} or any(map(_OF_ANOTHER_RECORD.fullmatch, names)):
        return False
    if _NAMED_FOR_PROGRESS.search(relation):
        return is_of_runs or ("thread" in found and not is_of_business)
    if is_of_business or {"lock", "locks"} & set(relation.split("_")):
        return False
    if _NAMED_FOR_RUNS.search(relation):
        return is_of_runs or "ended" in found
    has_steps = in_snake_case(found.get("step", "")) in ("step", "step_name")
    return "run" in found and (has_agent or "message" in found) and (has_steps or found.keys() >= {"step", "message"})
