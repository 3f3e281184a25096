"""The user's own Postgres table or view. The server filters and orders it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ..errors import WrongCall
from ..postgres import Postgres, identifier
from ..tables import find_table
from ..text import listed
from .columns import find_columns
from .records import Record
from .rows import Rows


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
        database.query("SELECT set_config('TimeZone', %s, true)", [zone])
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
    sql = f"SELECT {', '.join(values.values())}, {key}, NULL FROM {table.sql} WHERE {' AND '.join(conditions)}"
    place = f"{table.name}, row {','.join(table.key)}{'=' if table.key else ''}"
    for number, row in enumerate(
        database.stream(sql + (f" ORDER BY {', '.join(order)}" if order else ""), parameters), 1
    ):
        yield from rows.records(shape, row, place, row[-2] or number)
