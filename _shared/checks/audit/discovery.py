"""Which audit logs there are: the one that the settings name, ours, and those that their columns show."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...databases.log_tables import Timeline, has_named_columns, table_with_indexes, usual_columns
from ...databases.lookups import Lookups, Row
from ...databases.own_schema import is_set_up
from ...databases.postgres import Postgres
from ...databases.tables import Table, readable_tables
from ...errors import Unreadable, WrongCall
from ...settings import Backend
from . import layouts
from .log import AuditLog
from .users_log import UsersLog

SETTINGS: dict[str, Any] = {"table": str, "wide_rows": int, **{f"{name}_column": str for name in layouts.USUAL}}
IN_SETTINGS = "under [tool.agent-debug.audit]"


def open_logs(backend: Backend, database: Postgres, *, may_scan: bool = False) -> list[AuditLog]:
    """The one that the settings name, then ours, then those that are discovered where none is named."""
    options = backend.table("audit", SETTINGS)
    ours = [AuditLog(database)] if is_set_up(database, "audit") else []
    if "table" in options:
        return [_named(database, options, may_scan), *ours]
    if "audit.table" in backend.switched_off:
        return ours
    return [*ours, *_discovered(database, options, may_scan)]


def open_log(backend: Backend, database: Postgres) -> AuditLog | None:
    """The first of `open_logs`, for a caller that reads one."""
    logs = open_logs(backend, database)
    return first_of(logs) if logs else None


def first_of(logs: Sequence[AuditLog], remedy: str = "") -> AuditLog:
    """Ours gives way once it audits no table. Between two that were discovered there is no choosing."""
    if len(logs) > 1 and logs[0].is_own and not logs[0].is_in_use:
        logs = logs[1:]
    if len(logs) > 1 and isinstance(logs[0], UsersLog) and logs[0].is_discovered:
        names = " or ".join(log.name for log in logs)
        raise WrongCall(f"the audit log may be {names}", f"{remedy}set table {IN_SETTINGS}")
    return logs[0]


def _columns(table: Table, options: Mapping[str, Any]) -> dict[str, str]:
    return layouts.with_the_rest(table, usual_columns(table, layouts.USUAL, options))


def _named(database: Postgres, options: Mapping[str, Any], may_scan: bool) -> UsersLog:
    table = table_with_indexes(database, options["table"])
    columns = _columns(table, options)
    needed = ["time", "table"]
    if "changes" not in columns and not columns.keys() >= {"old", "new"}:
        needed.append("operation")
    for name in needed:
        if name not in columns:
            raise WrongCall(f"{table.name} has no usual column for the {name}", f"set {name}_column {IN_SETTINGS}")
    timeline = Timeline(database, table, columns["time"], may_scan=may_scan)
    return UsersLog(database, timeline, columns, is_discovered=False)


def _discovered(database: Postgres, options: Mapping[str, Any], may_scan: bool) -> list[UsersLog]:
    logs = []
    tables = readable_tables(database, with_extensions=True)
    for table in (table for table in tables if has_named_columns(table, options)):
        columns = _columns(table, options)
        if layouts.may_have_other_names(table, columns):
            columns = layouts.by_their_values(table, columns, _first_entries(database, table), tables)
        if layouts.is_audit_table(columns):
            timeline = Timeline(database, table, columns["time"], may_scan=may_scan)
            logs.append(UsersLog(database, timeline, columns, is_discovered=True))
    return [log for log in logs if _is_about_tables(log)]


def _first_entries(database: Postgres, table: Table) -> list[Row]:
    try:
        return Lookups(database).sample(table)
    except Unreadable:
        database.release()
        return []


def _is_about_tables(log: UsersLog) -> bool:
    """A restaurant's `table_name` and a document's `entity_type` name no table of the database."""
    try:
        if log.logged_names:
            return bool(log.logged_tables)
    except Unreadable:  # whoever reads it meets the same error, and reports it
        log.database.release()
    return layouts.names_tables_outright(log.columns)
