"""`show`: writes, or one row's history."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from _shared import cli, times
from _shared.checks.audit.coverage import Audited, audited_tables
from _shared.checks.audit.log import SETTINGS, AuditLog, Filter, Write, open_log
from _shared.checks.audit.sizes import WIDE_ROWS, add_shares, in_words, is_wide, wide_writes
from _shared.databases import connect_postgres
from _shared.display import Display
from _shared.display.masking import MASK
from _shared.display.secret_names import is_secret
from _shared.display.text import counted, listed
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

_SAMPLE = 1000
_LOOK_BACK = timedelta(hours=24)
_COLUMNS = """
WITH sample AS (SELECT id, old, new, changed_secrets FROM {log} WHERE {where} ORDER BY id LIMIT %s)
SELECT key, count(*), (array_agg(left(old ->> key, 5000) ORDER BY id))[1],
    (array_agg(left(new ->> key, 5000) ORDER BY id))[1],
       count(DISTINCT md5(coalesce((old -> key)::text, ''))), count(DISTINCT md5(coalesce((new -> key)::text, ''))),
           false
FROM sample, jsonb_object_keys(coalesce(new, old)) key WHERE old -> key IS DISTINCT FROM new -> key GROUP BY 1
UNION ALL SELECT key, count(*), NULL, NULL, 0, 0, true FROM sample, unnest(changed_secrets) key GROUP BY 1
    ORDER BY 2 DESC, 1"""
_TOTALS = (
    "SELECT txid, table_name, operation, count(*) FROM {log} WHERE began = ANY(%s::timestamptz[]) GROUP BY 1, 2, 3"
)


@dataclass(frozen=True)
class Change:
    column: str
    rows: int
    old: str | None  # in the first of them
    new: str | None
    old_values: int  # distinct
    new_values: int
    is_left_out: bool


@dataclass(frozen=True)
class Version:
    id: int
    time: datetime
    transaction: int
    role: str | None
    operation: str
    old: Mapping[str, Any] | None
    new: Mapping[str, Any] | None
    changed_secrets: Sequence[str] | None


def show(backend: Backend, args: argparse.Namespace, script: str) -> int:
    display, wide_rows = (
        Display(args.show_secrets),
        args.wide or backend.table("audit", SETTINGS).get("wide_rows", WIDE_ROWS),
    )
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        if (log := open_log(backend, database)) is None:
            raise Unreadable(
                f"no table in {database.label} is audited", "run `install --table NAME`; it records writes from then on"
            )
        names = [log.table_name(name) for name in args.tables or ()]
        wanted = Filter(args.since, args.until, names, args.operation, args.role, args.transaction)
        audited = [it for it in (audited_tables(database) if log.is_own else ()) if not names or it.table in names]
        audited += [
            Audited(it, None, [], ["not audited"], False)
            for it in names
            if log.is_own and it not in {a.table for a in audited}
        ]
        data: dict[str, Any] = {"source": f"{log.name} in {database.label}", "audited": audited}
        lines = [
            *cli.head_lines(display, data["source"], (), backend.warnings),
            *_coverage_lines(audited, log, display),
        ]
        if args.row:
            data["history"] = versions = _history(log, wanted, cli.pairs(args.row, "--row"), args.limit + 1)
            lines += _history_lines(versions, args.limit, display)
            del versions[args.limit :]
        else:
            writes = log.writes(wanted, args.limit + 1, args.min_rows)
            data |= {"has_more": len(writes) > args.limit, "writes": (writes := writes[: args.limit])}
            _add_details(log, writes, args.show_secrets)
            lines += [f"left out: transactions of under {args.min_rows:,} rows"] * (args.min_rows > 1)
            if data["has_more"]:
                data["earlier_wide_writes"] = earlier = _earlier_wide(log, wanted, writes[-1], wide_rows)
                lines += _earlier_lines(earlier, args, script, display)
            lines.append(
                f"writes, newest first: {len(writes) or 'none'}"
                + data["has_more"] * " (there are more; --min-rows finds the large ones)"
            )
            lines += _write_lines(writes, wide_rows, display)
            if log.is_own and (
                worst := max((it for it in writes if it.operation != "TRUNCATE"), key=lambda it: it.rows, default=None)
            ):
                lines.append(
                    "SQL to reverse the largest of these: "
                    f"{cli.command_line(script, args, cli.BACKEND_FLAGS, 'undo-sql')} "
                    f"--write {worst.id}"
                )
        is_alarming = args.check and (wide_writes(log, wanted, wide_rows) or not all(it.is_recording for it in audited))
    cli.print_report(args, data, lines, "--table, --transaction and --limit narrow it; --json has them all")
    return 1 if is_alarming else Unreadable.exit_code if args.check and log.is_own and not audited else 0


def _earlier_wide(log: AuditLog, wanted: Filter, last: Write, wide_rows: int) -> list[Write] | None:
    """A busy table's newest writes hide the one that matters. None if the log is too large to search in time."""
    before = replace(wanted, since=wanted.since or last.began - _LOOK_BACK, began_before=last.began)
    try:
        return wide_writes(log, before, wide_rows)[:5]
    except Unreadable:
        log.database.release()
        return None


def _earlier_lines(
    writes: Sequence[Write] | None, args: argparse.Namespace, script: str, display: Display
) -> Iterator[str]:
    found = "unknown; narrow it with --since" if writes is None else "" if writes else "none"
    yield f"widest writes {'' if args.since else 'in the 24h '}before those below: {found}".rstrip()
    for it in writes or ():
        yield f"  {times.timestamp(it.time)} {display.text(in_words(it), 250)}"
        yield f"    {cli.command_line(script, args, cli.BACKEND_FLAGS, 'show')} --transaction {it.transaction}"


def _add_details(log: AuditLog, writes: Sequence[Write], show_secrets: bool) -> None:
    add_shares(log, writes)
    totals = {row[:3]: row[3] for row in log.query(_TOTALS, [list({write.began for write in writes})])}
    for write in (write for write in writes if write.operation != "TRUNCATE"):
        where, values = write.where()
        write.transaction_rows = totals[write.transaction, write.table, write.operation]
        write.rows_sampled = min(write.rows, _SAMPLE)
        for column, rows, old, new, *rest in log.query(_COLUMNS.replace("{where}", where), [*values, _SAMPLE]):
            if not show_secrets:
                old, new = (MASK if is_secret(column, value) else value for value in (old, new))
            write.columns.append(Change(column, rows, old, new, *rest))


def _history(log: AuditLog, wanted: Filter, key: Mapping[str, str], limit: int) -> list[Version]:
    if len(wanted.tables) != 1:
        raise WrongCall("--row needs one --table", "give --table NAME --row id=42")
    where, values = wanted.sql()
    sample = log.query(
        "SELECT coalesce(new, old) FROM {log} WHERE table_name = %s AND coalesce(new, "
        "old) IS NOT NULL ORDER BY began DESC LIMIT 1",
        wanted.tables,
    )
    for column in key.keys() - sample[0][0].keys() if sample else ():
        raise WrongCall(
            f"the log has no column {column!r} for {wanted.tables[0]}", f"it has: {listed(list(sample[0][0]))}"
        )
    matches = " OR ".join(" AND ".join([f"{image} ->> %s = %s"] * len(key)) for image in ("old", "new"))
    sql = f"SELECT id, at, txid, role, operation, old, new, changed_secrets FROM {{log}} WHERE {where}"
    sql += f" AND ({matches} OR operation = 'TRUNCATE') ORDER BY id DESC LIMIT %s"
    return [
        Version(*row) for row in log.query(sql, [*values, *[part for pair in key.items() for part in pair] * 2, limit])
    ]


def _coverage_lines(audited: Sequence[Audited], log: AuditLog, display: Display) -> Iterator[str]:
    sound = [display.text(it.table, 80) for it in audited if not it.problems]
    yield f"triggers enabled on: {listed(sound) if log.is_own else 'unknown, as this log is not ours'}"
    for it in [it for it in audited if it.problems][:10]:
        yield f"  ✗ {display.text(it.table, 80)}: {display.text(listed(it.problems, 250, '; '))}"


def _write_lines(writes: Sequence[Write], wide_rows: int, display: Display) -> Iterator[str]:
    for _, group in itertools.groupby(writes, key=lambda write: (write.began, write.transaction)):
        first, *_ = statements = list(group)[::-1]
        who = f"{first.role or 'an unknown role'}{f' as {first.set_role}' if first.set_role else ''}"
        who += f" ({first.application})" if first.application else " (its client set no application name)"
        yield f"--- transaction {first.transaction} at {times.timestamp(first.time)} by {display.text(who, 150)} ---"
        for write in statements:
            size = "share unknown"
            if write.share is not None:
                digits = 0 if 0.01 <= write.share <= 0.99 or write.share == 1 else 3
                size = f"{'about ' * write.is_estimate}{write.share:.{digits}%} of {write.table_rows:,}"
            more = (
                f"; {write.transaction_rows:,} in the transaction" if (write.transaction_rows or 0) > write.rows else ""
            )
            rows = f"{counted(write.rows, 'row')} ({size}{more}){', wide' if is_wide(write, wide_rows) else ''}"
            yield f"write {write.id}: {write.operation} {display.text(write.table, 130)}: {rows}"
            yield from _change_lines(write, display)


def _change_lines(write: Write, display: Display) -> Iterator[str]:
    if write.lacks_values and write.operation != "TRUNCATE":
        yield "    the values of some rows could not be recorded"
    if write.operation == "TRUNCATE":
        yield (
            "    its rows are not in the log"
            + "; they could not be counted, so that is an estimate" * write.lacks_values
        )
    elif write.operation != "UPDATE":
        values = {it.column: it.old if write.operation == "DELETE" else it.new for it in write.columns}
        yield f"    first row: {display.preview(values, 250)}"
    elif not write.columns:
        yield "    no value changed"
    for it in write.columns[:6] if write.operation == "UPDATE" else ():
        old, new = (
            _value(value, display) + (f" (one of {kinds:,})" if kinds > 1 else "")
            for value, kinds in ((it.old, it.old_values), (it.new, it.new_values))
        )
        among = f" of the first {write.rows_sampled:,}" if write.rows_sampled < write.rows else ""
        change = "changed; its values are left out" if it.is_left_out else f"{old} -> {new}"
        yield f"    {display.text(it.column, 70)}: {change}, in {counted(it.rows, 'row')}{among}"
    if write.operation == "UPDATE" and len(write.columns) > 6:
        yield f"    also: {listed([display.text(it.column, 70) for it in write.columns[6:]], 200)}"


def _history_lines(versions: Sequence[Version], limit: int, display: Display) -> Iterator[str]:
    yield (
        f"history, newest first: {len(versions[:limit]) or 'none'}"
        f"{' (there is more; raise --limit)' * (len(versions) > limit)}"
    )
    for it in versions[:limit]:
        yield (
            f"{times.timestamp(it.time)} {it.operation} by {display.text(it.role or 'an unknown role', 70)} "
            f"(transaction {it.transaction})"
        )
        if it.old and it.new:
            pairs = {name: (it.old.get(name), new) for name, new in it.new.items() if new != it.old.get(name)}
            changes = [
                f"{display.text(name, 70)}: {' -> '.join(_value(it, display, name) for it in pair)}"
                for name, pair in pairs.items()
            ]
            changes += [f"{display.text(name, 70)} changed" for name in it.changed_secrets or ()]
            yield f"    {listed(changes, separator='; ') if changes else 'no value changed'}"
        elif it.old or it.new:
            yield f"    {display.preview(it.old or it.new)}"


def _value(value: Any, display: Display, name: str | None = None) -> str:
    return "NULL" if value is None else display.preview(value, 80, name)
