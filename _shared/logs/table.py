"""The user's own Postgres table or view. The server filters and orders it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..databases.batches import BATCH_BYTES, ROW_BYTES, by_bytes, size_in_postgres
from ..databases.postgres import Postgres, identifier
from ..databases.tables import Table, find_table
from ..display.text import listed
from ..errors import WrongCall
from ..events.drafts import Draft
from ..events.selection import Selection
from .columns import find_columns
from .row_events import CleanRow
from .rows import Rows

# For a view, the tables under it count too.
_ROWS_ARE_FILTERED = """
WITH RECURSIVE under(id) AS (
    SELECT %s::bigint::oid UNION
    SELECT refobjid FROM under JOIN pg_rewrite r ON ev_class = id
    JOIN pg_depend ON objid = r.oid AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
) SELECT bool_or(row_security_active(id)) FROM under"""
_FEWEST_ROWS = 10
_ANY_LENGTH = {"character": "bpchar", "bit": "varbit"}  # a cast to the bare name would keep one character


def read_table(database: Postgres, name: str, rows: Rows, selection: Selection) -> Iterator[Draft | CleanRow]:
    table = find_table(database, name)
    log = rows.log
    timed = [column for column, kind in table.columns.items() if kind.startswith("timestamp")]
    if len(timed) == 1 and "time" not in log.mapping and "time" not in find_columns(table.columns, log.mapping):
        log.mapping = {**log.mapping, "time": timed[0]}
    fields = find_columns(table.columns, log.mapping)
    used = [column if column in table.columns else column.partition(".")[0] for column in fields.values()]
    names = list(table.columns if log.with_metadata else dict.fromkeys(used))
    if (shape := rows.shape(names)) is None:
        raise WrongCall(
            f"no column of {table.name} has a usual name for a tool or for tokens: {listed(list(table.columns))}",
            "name those that it has: --column tool=NAME arguments=NAME "
            "result=NAME run=NAME time=NAME input_tokens=NAME",
        )
    log.coverage.forms.add("Postgres table")
    if database.query(_ROWS_ARE_FILTERED, [table.oid])[0][0]:
        log.coverage.hidden = f"row-level security may hide rows of {table.name} from this role"
    values = {column: identifier(column) for column in names}
    time = fields.get("time", "")
    if table.columns.get(time) == "timestamp without time zone":
        zone = str(log.dates.zone or database.query("SHOW TimeZone")[0][0])
        log.coverage.remark(f"{time} has no zone, and is read as {zone}; --timezone names another")
        database.use_time_zone(zone)
        values[time] += "::timestamptz"
    key = f"concat_ws(',', {', '.join(map(identifier, table.key))})" if table.key else "NULL"
    size = " + ".join(size_in_postgres(identifier(name), table.columns[name]) for name in names)
    columns = f"{', '.join(values.values())}, {key}, NULL"
    pages = _pages(database, table, columns, size, *_wanted(table, fields, selection))
    place = f"{table.name}, row {','.join(table.key)}{'=' if table.key else ''}"
    for number, row in enumerate(itertools.chain.from_iterable(pages), 1):
        rows.add(shape, row, place, row[-2] or number)
        yield from log.drain()
    rows.finish()


def _wanted(table: Table, fields: Mapping[str, str], selection: Selection) -> tuple[str, list[Any]]:
    """The query from its FROM on, and its parameters."""
    conditions = ["true"]
    parameters: list[Any] = []
    order = []
    if table.columns.get(fields.get("time", ""), "").startswith("timestamp"):
        order.append(time := identifier(fields["time"]))
        if selection.since:
            conditions.append(f"({time} >= %s OR {time} IS NULL)")
            parameters.append(selection.since)
    if selection.thread_id is not None and fields.get("run") in table.columns:
        conditions.append(f"starts_with({identifier(fields['run'])}::text, %s)")
        parameters.append(selection.thread_id)
    order += map(identifier, table.key)  # now() is the same for a whole transaction
    ordering = f" ORDER BY {', '.join(order)}" if order else ""
    return f"FROM {table.sql} WHERE {' AND '.join(conditions)}{ordering}", parameters


def _pages(
    database: Postgres, table: Table, columns: str, size: str, selection: str, parameters: list[Any]
) -> Iterator[list[tuple[Any, ...]]]:
    """With a primary key, one quick query puts the keys in order, and each page of rows is a query of its own."""
    if not table.key:
        ((largest,),) = database.query(f"SELECT max(size) FROM (SELECT {size} AS size {selection}) sizes", parameters)
        rows = max(_FEWEST_ROWS, BATCH_BYTES // (ROW_BYTES + (largest or 0)))
        yield from database.stream(f"SELECT {columns} {selection}", parameters, most_rows=rows)
        return
    aliases = [f"agent_debug_key_{number}" for number in range(len(table.key))]
    arrays = ["%s::text[]"] * len(aliases)
    keys = []
    matches = []
    for name, alias in zip(table.key, aliases, strict=True):
        kind = table.columns[name]
        keys.append(f"{identifier(name)}::text AS {alias}")
        matches.append(f"{identifier(name)} = {alias}::{_ANY_LENGTH.get(kind, kind)}")
    sql = f"""
        SELECT found.* FROM unnest({", ".join(arrays)}) WITH ORDINALITY wanted({", ".join(aliases)}, place),
        LATERAL (SELECT {columns} FROM {table.sql} WHERE {" AND ".join(matches)} OFFSET 0) found
        ORDER BY wanted.place"""
    for page in database.stream(f"SELECT {', '.join(keys)}, {size} {selection}", parameters):
        for batch in by_bytes((row[:-1], row[-1]) for row in page):
            yield database.query(sql, [list(column) for column in zip(*batch, strict=True)], binary=False)
