"""The user's own Postgres table or view. The server filters and orders it."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ..databases.postgres import Postgres, identifier
from ..databases.tables import Table, find_table
from ..display.text import listed
from ..errors import WrongCall
from ..events.records import Record
from .columns import find_columns
from .rows import Rows

_ANY_LENGTH = {"character": "bpchar", "bit": "varbit"}  # a cast to the bare name would keep one character


def read_table(database: Postgres, name: str, rows: Rows, run: str | None, since: datetime | None) -> Iterator[Record]:
    table = find_table(database, name)
    timed = [name for name, kind in table.columns.items() if kind.startswith("timestamp")]
    if len(timed) == 1 and "time" not in rows.mapping:
        rows.mapping = {**rows.mapping, "time": timed[0]}
    found = find_columns(table.columns, rows.mapping)
    names = list(dict.fromkeys(it if it in table.columns else it.partition(".")[0] for it in found.values()))
    if (shape := rows.shape(names)) is None:
        raise WrongCall(
            f"no column of {table.name} has a usual name for a tool or for tokens: {listed(list(table.columns))}",
            "name those that it has: --column tool=NAME arguments=NAME "
            "result=NAME run=NAME time=NAME input_tokens=NAME",
        )
    rows.notes.forms.add("Postgres table")
    values = {name: identifier(name) for name in names}
    conditions, parameters, order = ["true"], list[Any](), []
    kind = table.columns.get(time := found.get("time", ""), "")
    if kind == "timestamp without time zone":
        zone = str(rows.dates.zone or database.query("SHOW TimeZone")[0][0])
        rows.notes.remarks[f"{time} has no zone, and is read as {zone}; --timezone names another"] = None
        database.use_time_zone(zone)
        values[time] += "::timestamptz"
    if kind.startswith("timestamp"):
        order.append(identifier(time))
        if since:
            conditions.append(f"({identifier(time)} >= %s OR {identifier(time)} IS NULL)")
            parameters.append(since)
    if run is not None and found.get("run") in table.columns:
        conditions.append(f"{identifier(found['run'])}::text = %s")
        parameters.append(run)
    order += map(identifier, table.key)  # now() is the same for a whole transaction
    key = f"concat_ws(',', {', '.join(map(identifier, table.key))})" if table.key else "NULL"
    selection = f"FROM {table.sql} WHERE {' AND '.join(conditions)}"
    selection += f" ORDER BY {', '.join(order)}" if order else ""
    pages = _pages(database, table, f"{', '.join(values.values())}, {key}, NULL", selection, parameters)
    place = f"{table.name}, row {','.join(table.key)}{'=' if table.key else ''}"
    for number, row in enumerate(itertools.chain.from_iterable(pages), 1):
        yield from rows.records(shape, row, place, row[-2] or number)


def _pages(
    database: Postgres, table: Table, columns: str, selection: str, parameters: list[Any]
) -> Iterator[list[tuple[Any, ...]]]:
    """With a primary key, one quick query puts the keys in order, and each page of rows is a query of its own."""
    if not table.key:
        yield from database.stream(f"SELECT {columns} {selection}", parameters)
        return
    keys, arrays, aliases, matches = [], [], [], []
    for number, name in enumerate(table.key):
        alias, kind = f"agent_debug_key_{number}", table.columns[name]
        keys.append(f"{identifier(name)}::text AS {alias}")
        arrays.append("%s::text[]")
        aliases.append(alias)
        matches.append(f"{identifier(name)} = {alias}::{_ANY_LENGTH.get(kind, kind)}")
    sql = f"""
        SELECT found.* FROM unnest({", ".join(arrays)}) WITH ORDINALITY wanted({", ".join(aliases)}, place),
        LATERAL (SELECT {columns} FROM {table.sql} WHERE {" AND ".join(matches)} OFFSET 0) found
        ORDER BY wanted.place"""
    for page in database.stream(f"SELECT {', '.join(keys)} {selection}", parameters):
        yield database.query(sql, [list(column) for column in zip(*page, strict=True)], binary=False)
