"""`show`: writes, or one row's history."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from _shared.checks.audit.coverage import Audited, audited_tables
from _shared.checks.audit.discovery import SETTINGS, first_of, open_logs
from _shared.checks.audit.log import AuditLog, Filter, Write
from _shared.checks.audit.sizes import WIDE_ROWS, add_shares, in_words, is_wide, wide_writes
from _shared.checks.audit.users_log import LOOK_BACK, UsersLog
from _shared.databases import connect_postgres
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted, listed, shell_word
from _shared.display.values import Secret
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .definitions import marked

_SAMPLE = 1000
_COLUMNS_SHOWN = 6
_COLUMNS = """
WITH sample AS (SELECT id, old, new, changed_secrets FROM {log} WHERE {where} ORDER BY id LIMIT %s)
SELECT key, count(*), (array_agg(left(old ->> key, 5000) ORDER BY id))[1],
    (array_agg(left(new ->> key, 5000) ORDER BY id))[1],
       count(DISTINCT md5(coalesce((old -> key)::text, ''))), count(DISTINCT md5(coalesce((new -> key)::text, ''))),
           false
FROM sample, jsonb_object_keys(coalesce(new, old)) key WHERE old -> key IS DISTINCT FROM new -> key GROUP BY 1
UNION ALL SELECT key, count(*), NULL, NULL, 0, 0, true FROM sample, unnest(changed_secrets) key GROUP BY 1
    ORDER BY 2 DESC, 1"""
_LACKS_VALUES = """
SELECT FROM {log} WHERE {where} AND (old IS NULL AND operation <> 'INSERT' OR new IS NULL AND operation <> 'DELETE')
LIMIT 1"""
_TOTALS = (
    "SELECT txid, table_name, operation, count(*) FROM {log} WHERE began = ANY(%s::timestamptz[]) GROUP BY 1, 2, 3"
)


@dataclass(frozen=True)
class Question:
    wanted: Filter  # its tables as the user spelt them
    row: Mapping[str, str]  # the key of the one row whose history is asked for
    min_rows: int
    wide_rows: int | None
    command: Callable[[str], str]  # how to run a subcommand on this database
    log: str | None = None  # which of several
    may_scan: bool = False


@dataclass(frozen=True)
class ColumnChange:
    column: str
    rows: int
    old: Secret | str | None  # in the first of them
    new: Secret | str | None
    old_values: int  # distinct
    new_values: int
    is_left_out: bool


@dataclass(frozen=True)
class Version:
    id: int
    time: datetime
    transaction: int | None
    role: str | None
    operation: str
    old: Mapping[str, Any] | None
    new: Mapping[str, Any] | None
    changed_secrets: Sequence[str] | None


def report_writes(backend: Backend, question: Question, form: Form) -> Report:
    wide_rows = question.wide_rows or backend.table("audit", SETTINGS).get("wide_rows", WIDE_ROWS)
    limit = form.limit or 10
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        logs = open_logs(backend, database, may_scan=question.may_scan)
        if not logs:
            cause = f"no table in {database.label} is audited"
            raise Unreadable(cause, "run `install --table NAME`; it records writes from then on")
        log = _chosen(logs, question)
        others = [other for other in logs if other is not log and other.is_in_use]
        asked = replace(question.wanted, tables=[log.table_name(name) for name in question.wanted.tables])
        _require_columns(log, asked)
        wanted = log.bounded(asked)
        audited = _coverage(log, wanted.tables)
        if question.row:
            found = _history(log, wanted, question.row, limit)
        else:
            found = _writes(log, replace(question, wanted=wanted), wide_rows, limit)
        is_recording = all(table.is_recording for table in audited)
        is_alarming = form.check and (not is_recording or bool(wide_writes(log, wanted, wide_rows)))
        parts = list(_coverage_parts(audited, log))
        doubt = log.doubt(question.wanted.tables) if isinstance(log, UsersLog) else None
        is_about_all = not (question.log or asked.tables or asked.transaction)
        for other in others:
            is_wide_there = is_about_all and _has_wide_write(other, asked, wide_rows)
            is_alarming = is_alarming or is_wide_there
            command = _show_command(replace(question, log=other.name), [])
            parts.append(Field(f"another audit log{', with a wide write' if is_wide_there else ''}", Verbatim(command)))
    if wanted != asked:
        parts.append(Text("not read, as the log is large: entries before {}; give --since or --scan", wanted.since))
    if doubt:
        parts.append(Field("cannot tell", doubt))
    return Report(
        {"audited": audited, "other_logs": [other.name for other in others], **found.data},
        [*parts, *found.parts],
        origin={"source": f"{log.name} in {database.label}", "warnings": backend.warnings},
        check_code=int(is_alarming),
        unknown="no table is audited" if log.is_own and not audited else doubt,
    )


def _chosen(logs: Sequence[AuditLog], question: Question) -> AuditLog:
    if question.log:
        for log in logs:
            if question.log in (log.name, log.table.relation):
                return log
        raise WrongCall(f"no audit log is called {question.log!r}", f"there is: {listed([log.name for log in logs])}")
    tables = question.wanted.tables
    covering = [log for log in logs if tables and len(logs) > 1 and all(map(log.covers, tables))]
    return first_of(covering or logs, remedy="give --log NAME, or ")


def _require_columns(log: AuditLog, wanted: Filter) -> None:
    for name, value in (("role", wanted.role), ("transaction", wanted.transaction)):
        if value is not None and not log.has(name):
            raise WrongCall(f"{log.name} has no column for the {name}", f"leave --{name} out, or set {name}_column")


def _has_wide_write(log: AuditLog, wanted: Filter, wide_rows: int) -> bool:
    """In the last day, unless the question names a time. Its own report says why a log cannot be read."""
    try:
        return bool(wide_writes(log, replace(wanted, since=wanted.since or datetime.now(UTC) - LOOK_BACK), wide_rows))
    except Unreadable:
        log.database.release()
        return False


def value_text(value: Any, column: str | None = None) -> Line:
    return "NULL" if value is None else Text("{!r:.80}", marked(column, value) if column else value)


def _coverage(log: AuditLog, names: Sequence[str]) -> list[Audited]:
    if not log.is_own:
        return []
    known = {audited.table: audited for audited in audited_tables(log.database)}
    return [known.get(name) or Audited(name, None, [], ["not audited"], False) for name in names or known]


def _coverage_parts(audited: Sequence[Audited], log: AuditLog) -> Iterator[Part]:
    if isinstance(log, UsersLog):
        enabled = [f"{table} ({', '.join(operations)})" for table, operations in log.triggers.items() if operations]
        yield Field("triggers enabled on", Listed(enabled) if log.triggers else "unknown, as this log is not ours")
        if not log.has("transaction"):
            yield "this log names no transactions: entries that were made together count as one write"
        return
    yield Field("triggers enabled on", Listed(each.table for each in audited if not each.problems))
    unsound = [each for each in audited if each.problems]
    yield Rows([Text("  ✗ {:.80}: {}", each.table, Listed(each.problems, 250, "; ")) for each in unsound])


def _writes(log: AuditLog, question: Question, wide_rows: int, limit: int) -> Report:
    writes = log.writes(question.wanted, limit + 1, question.min_rows)
    has_more = len(writes) > limit
    writes = writes[:limit]
    _add_details(log, writes)
    data: dict[str, Any] = {"has_more": has_more, "writes": writes}
    parts: list[Part] = []
    if question.min_rows > 1:
        parts.append(Text("left out: transactions of under {:,} rows", question.min_rows))
    if has_more:
        data["earlier_wide_writes"] = _earlier_wide(log, question.wanted, writes[-1], wide_rows)
        parts += _earlier_parts(data["earlier_wide_writes"], question)
    more = " (there are more; --min-rows finds the large ones)" if has_more else ""
    parts.append(Text("writes, newest first: {}{}", len(writes) or None, more))
    parts.append(_write_rows(log, writes, wide_rows))
    reversible = [write for write in writes if log.is_own and write.operation != "TRUNCATE"]
    if reversible:
        largest = max(reversible, key=lambda write: write.rows)
        command = Verbatim(f"{question.command('undo-sql')} --write {largest.id}")
        parts.append(Field("SQL to reverse the largest of these", command))
    return Report(data, parts)


def _earlier_wide(log: AuditLog, wanted: Filter, last: Write, wide_rows: int) -> list[Write] | None:
    """A busy table's newest writes hide the one that matters. None if the log is too large to search in time."""
    before = replace(wanted, since=wanted.since or last.began - LOOK_BACK, began_before=last.began)
    try:
        return wide_writes(log, before, wide_rows)[:5]
    except Unreadable:
        log.database.release()
        return None


def _earlier_parts(writes: Sequence[Write] | None, question: Question) -> Iterator[Part]:
    label = (
        "widest writes before those below" if question.wanted.since else "widest writes in the 24h before those below"
    )
    if not writes:
        yield Field(label, "unknown; narrow it with --since" if writes is None else None)
        return
    yield f"{label}:"
    for write in writes:
        yield Text("  {} {:.250}", write.time, in_words(write))
        yield Verbatim(f"    {_show_command(question, write.flags())}")


def _show_command(question: Question, flags: Sequence[str]) -> str:
    chosen = ["--log", question.log] if question.log else []
    return " ".join([question.command("show"), *map(shell_word, [*chosen, *flags])])


def _add_details(log: AuditLog, writes: Sequence[Write]) -> None:
    add_shares(log, writes)
    starts = list({write.began for write in writes})
    totals = {row[:3]: row[3] for row in log.query(_TOTALS, [starts])} if log.is_own else {}
    for write in (write for write in writes if write.operation != "TRUNCATE"):
        where, values = log.entries_of(write)
        write.transaction_rows = totals.get((write.transaction, write.table, write.operation), write.rows)
        if not log.is_own:
            write.lacks_values = bool(log.query(_LACKS_VALUES.replace("{where}", where), values))
            if write.lacks_values:
                continue
        write.rows_sampled = min(write.rows, _SAMPLE)
        for column, rows, old, new, *rest in log.query(_COLUMNS.replace("{where}", where), [*values, _SAMPLE]):
            write.columns.append(ColumnChange(column, rows, marked(column, old), marked(column, new), *rest))


def _history(log: AuditLog, wanted: Filter, key: Mapping[str, str], limit: int) -> Report:
    if len(wanted.tables) != 1:
        raise WrongCall("--row needs one --table", "give --table NAME --row id=42")
    where, values = wanted.sql()
    sql = f"SELECT old, new FROM {{log}} WHERE {where} AND coalesce(new, old) IS NOT NULL"
    sample = log.query(f"{sql} ORDER BY place DESC LIMIT 1", values) if not log.has("row") else []
    columns = list(sample[0][1] or sample[0][0]) if sample else list(key)
    for column in key.keys() - columns:
        raise WrongCall(f"the log has no column {column!r} for {wanted.tables[0]}", f"it has: {listed(columns)}")
    matches = " OR ".join(" AND ".join([f"{image} ->> %s = %s"] * len(key)) for image in ("old", "new"))
    key_values = [part for pair in key.items() for part in pair]
    sql = f"SELECT id, at, txid, role, operation, old, new, changed_secrets FROM {{log}} WHERE {where}"
    sql += f" AND ({matches} OR row_id = %s OR operation = 'TRUNCATE') ORDER BY id DESC LIMIT %s"
    rows = log.query(sql, [*values, *key_values, *key_values, log.row_id(wanted.tables[0], key), limit + 1])
    versions = [Version(*row) for row in rows[:limit]]
    more = " (there is more; raise --limit)" if len(rows) > limit else ""
    sections = [Section(None, list(_version_parts(version))) for version in versions]
    return Report(
        {"history": versions}, [Text("history, newest first: {}{}", len(versions) or None, more), Rows(sections)]
    )


def _version_parts(version: Version) -> Iterator[Part]:
    yield Joined(
        Text("{} {}", version.time, version.operation),
        Text(" by {:.70}", version.role) if version.role else None,
        Text(" (transaction {})", version.transaction) if version.transaction is not None else None,
    )
    if version.old and version.new:
        changes = [
            Text("{:.70}: {} -> {}", name, value_text(version.old.get(name), name), value_text(new, name))
            for name, new in version.new.items()
            if new != version.old.get(name)
        ]
        changes += [Text("{:.70} changed", name) for name in version.changed_secrets or ()]
        yield Text("    {}", Listed(changes, separator="; ") if changes else "no value changed")
    elif version.old or version.new:
        yield Text("    {!r}", version.old or version.new)


def _write_rows(log: AuditLog, writes: Sequence[Write], wide_rows: int) -> Rows:
    """The newest transaction first, and its statements in their order."""
    sections = []
    headings = []
    for _, group in itertools.groupby(writes, key=lambda write: (write.began, write.transaction)):
        statements = list(group)[::-1]
        sections += [Section(None, [_write_line(write, wide_rows), *_change_parts(write)]) for write in statements]
        headings += [_transaction_line(log, statements[0])] * len(statements)
    return Rows(sections, noun="more writes", headings=headings)


def _transaction_line(log: AuditLog, first: Write) -> Text:
    who = f" by {first.role}" if first.role else ""
    who += f" as {first.set_role}" if first.set_role else ""
    if log.has("application"):
        who += f" ({first.application or 'its client set no application name'})"
    transaction = "" if first.transaction is None else f"transaction {first.transaction} "
    return Text("--- {}at {}{:.150} ---", transaction, first.time, who)


def _write_line(write: Write, wide_rows: int) -> Text:
    size = "share unknown"
    if write.share is not None:
        digits = 0 if 0.01 <= write.share <= 0.99 or write.share == 1 else 3
        size = f"{'about ' if write.is_estimate else ''}{write.share:.{digits}%} of {write.table_rows:,}"
    if (write.transaction_rows or 0) > write.rows:
        size += f"; {write.transaction_rows:,} in the transaction"
    rows = f"{counted(write.rows, 'row')} ({size}){', wide' if is_wide(write, wide_rows) else ''}"
    return Text("write {}: {} {:.130}: {}", write.id, write.operation, write.table, rows)


def _change_parts(write: Write) -> Iterator[Part]:
    if write.operation == "TRUNCATE":
        estimate = "; they could not be counted, so that is an estimate" if write.lacks_values else ""
        yield f"    its rows are not in the log{estimate}"
        return
    if write.lacks_values:
        yield "    the values of some rows could not be recorded"
        if not write.rows_sampled:
            return
    if write.operation != "UPDATE":
        values = {change.column: change.old if write.operation == "DELETE" else change.new for change in write.columns}
        yield Text("    first row: {!r:.250}", values)
        return
    if not write.columns:
        yield "    no value changed"
    among = f" of the first {write.rows_sampled:,}" if write.rows_sampled < write.rows else ""
    for change in write.columns[:_COLUMNS_SHOWN]:
        values_text = Text("{} -> {}", _one_of(change.old, change.old_values), _one_of(change.new, change.new_values))
        what = "changed; its values are left out" if change.is_left_out else values_text
        yield Text("    {:.70}: {}, in {}{}", change.column, what, counted(change.rows, "row"), among)
    if others := write.columns[_COLUMNS_SHOWN:]:
        yield Field("    also", Listed((change.column for change in others), 200))


def _one_of(value: Any, distinct: int) -> Joined:
    return Joined(value_text(value), f" (one of {distinct:,})" if distinct > 1 else None)
