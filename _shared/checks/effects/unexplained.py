"""Rows that no call explains, in a table whose other rows of that time are the agent's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ... import times
from ...databases.log_tables import Timeline
from ...databases.lookups import VERSION, Row, row_as_json, with_json_keys
from ...databases.postgres import identifier
from ...databases.tables import Table
from ...display.text import counted
from ...display.wording import Id, Joined, Line, Listed, Text, pairs
from ...times import Period
from .calls import Call
from .changes import SKEW
from .links import Effect, Link
from .names import is_time_of_last_change
from .states import USUAL_SHARE
from .timing import Clock, has_no_zone, time_columns

_FEWEST_EXPLAINED = 4
_MOST_OTHER_ROWS = 5000
_PAIRS_WIDTH = 200
_A_DAY = 86_400  # more than any zone is off


@dataclass(frozen=True)
class UnexplainedRow:
    """Field names are the JSON names."""

    table: str
    key: Row
    time: datetime | None
    values: Row  # those that the tools give to such a row, and its references
    tools: Sequence[str]  # whose calls explain the other rows
    explained_rows: int
    twin_key: Row | None  # of a row that a call explains, and that has the same values
    twin_thread_id: str | None


def row_line(row: UnexplainedRow) -> Line:
    return Joined(
        Text("{:.130} {}", row.table, pairs(row.key, _PAIRS_WIDTH)),
        Text(" at {}", row.time) if row.time else None,
        Text(": {}", pairs(row.values, _PAIRS_WIDTH)) if row.values else None,
        Text("; calls of {} explain {}", Listed(row.tools, 100), counted(row.explained_rows, "other")),
        Text("; the same values as {}, of {}", pairs(row.twin_key, _PAIRS_WIDTH), Id(row.twin_thread_id))
        if row.twin_key and row.twin_thread_id
        else None,
    )


def unexplained_rows(
    links: Sequence[Link], known: Period, running: Sequence[Call], *, is_all_known: bool
) -> list[UnexplainedRow] | None:
    """The links are those that write one table. Every call of the `known` time was read.

    In a table that others write too, only a row that a call doubled counts. None if nothing can be said of it.
    """
    adding = [link for link in links if link.effect is Effect.ADDS]
    if not adding:
        return None
    table = adding[0].table
    explained = {_identity(table, row): (call, row) for link in links for call, row in _explained_by(link)}
    clock = min((clock for link in adding for clock in link.matches.clocks), key=_is_of_last_change, default=None)
    rows = _rows_to_compare(adding[0], clock, list(explained.values()), known, running, is_all_known=is_all_known)
    if rows is None:
        return None
    others = [row for row in rows if _identity(table, row) not in explained]
    others = [row for row in others if not _may_be_explained(adding, clock, row)]
    count = len(rows) - len(others)
    is_the_agents = count >= max(_FEWEST_EXPLAINED, USUAL_SHARE * len(rows))
    columns = _telling_columns(table, adding)
    alike = _by_values(explained.values(), columns)
    found = []
    for row in others:
        moment = clock.time_of(row) if clock else None
        twins = alike.get(repr(_only(row, columns)), ())
        call, twin = min(twins, key=lambda pair: pair[0].distance(moment), default=(None, None))
        if not is_the_agents and not (call and clock and clock.agrees(call, row)):
            continue
        unexplained = UnexplainedRow(
            table.name,
            _only(row, table.key or [adding[0].place.column]),
            times.from_epoch(moment),
            _only(row, columns),
            _tools_of(adding),
            count,
            _only(twin, table.key) if twin else None,
            call.thread_id if call else None,
        )
        found.append(unexplained)
    return found if found or is_the_agents else None


def _rows_to_compare(
    link: Link,
    clock: Clock | None,
    explained: Sequence[tuple[Call, Row]],
    known: Period,
    running: Sequence[Call],
    *,
    is_all_known: bool,
) -> list[Row] | None:
    """None if those of the calls' time cannot be told, or if others wrote far more of them."""
    most = int(len(explained) / USUAL_SHARE) + _MOST_OTHER_ROWS
    if clock:
        end = min([known.end, *(call.period.start for call in running if call.period)])
        rows = _rows_within(link, clock, Period(known.start, end), most)
    elif is_all_known and not running:
        rows = _rows_since(link, [row for _, row in explained], most)
    else:
        return None
    return rows if len(rows) <= most else None


def _by_values(explained: Iterable[tuple[Call, Row]], columns: Sequence[str]) -> dict[str, list[tuple[Call, Row]]]:
    """One equal value makes no twin."""
    alike = defaultdict(list)
    if len(columns) > 1:
        for call, row in explained:
            alike[repr(_only(row, columns))].append((call, row))
    return alike


def _explained_by(link: Link) -> Iterator[tuple[Call, Row]]:
    """A tool that usually adds one row explains one for each call, so a row that a retry doubled is left."""
    of_its_time = {
        use: [row for row in use.rows if not link.matches.clocks or link.matches.clocks[0].agrees(use.call, row)]
        for use in link.matches.uses
    }
    counts = Counter(len(rows) for rows in of_its_time.values() if rows)
    adds_one = link.effect is Effect.ADDS and bool(link.matches.clocks) and counts[1] >= USUAL_SHARE * counts.total()
    for use, rows in of_its_time.items():
        if not adds_one:
            yield from ((use.call, row) for row in rows)
        if (row := link.matches.row_of(use)) is not None:
            yield use.call, row


def _may_be_explained(links: Sequence[Link], clock: Clock | None, row: Row) -> bool:
    """By a tool that has too few calls for a link, or by a call whose value has more rows than were read."""
    rivals = links[0].matches.evidence.rivals
    holders = [call for column in links[0].table.key for call in rivals.holding(str(row.get(column)))]
    if clock and any(clock.distance(call, row) <= SKEW and call.tool not in _tools_of(links) for call in holders):
        return True
    return any(str(row.get(link.place.column)) in link.matches.crowded_values for link in links)


def _tools_of(links: Sequence[Link]) -> list[str]:
    return list(dict.fromkeys(link.place.tool for link in links))


def _rows_within(link: Link, clock: Clock, period: Period, most: int) -> list[Row]:
    """At most one more than so many."""
    lookups = link.matches.evidence.lookups
    table = link.table
    timeline = Timeline(lookups.database, table, clock.column, may_scan=lookups.may_scan)
    if not timeline.can_seek:
        lookups.leave_out(table, clock.column)
        return []
    moment = identifier(clock.column) if has_no_zone(table, clock.column) else timeline.time
    stored = f"extract(epoch FROM {moment})::float8 - %s"
    bounds = f"{timeline.place} BETWEEN {timeline.place_before()} AND {timeline.place_after()}"
    sql = f"SELECT {row_as_json(table, table.columns)} FROM {table.sql} t WHERE {bounds} AND {stored} BETWEEN %s AND %s"
    margin = _A_DAY if has_no_zone(table, clock.column) else 0
    outer = times.from_epoch(period.start - margin), times.from_epoch(period.end + margin)
    rows = timeline.query(f"{sql} LIMIT %s", [*outer, clock.offset, *period, most + 1])
    return [with_json_keys(row) for (row,) in rows]


def _rows_since(link: Link, explained: Sequence[Row], most: int) -> list[Row]:
    """In a table with no time, those that were written since the first that a call explains."""
    lookups = link.matches.evidence.lookups
    table = link.table
    if not lookups.may_read_all(table):
        lookups.leave_out(table, "*")
        return []
    first = min((row.get(VERSION, 0) for row in explained), default=0)
    rows = f"SELECT {row_as_json(table, [*table.columns, VERSION])} AS found FROM {table.sql} t"
    sql = f"SELECT found FROM ({rows}) all_rows WHERE coalesce((found ->> '{VERSION}')::bigint, 0) >= %s LIMIT %s"
    found = lookups.database.query(sql, [first, most + 1])
    return [with_json_keys(row) for (row,) in found]


def _telling_columns(table: Table, links: Sequence[Link]) -> list[str]:
    columns = [reference.column for reference in table.references]
    columns += [link.place.column for link in links]
    columns += [expectation.column for link in links for expectation in link.expectations]
    issued = {link.place.column for link in links if link.place.is_issued}
    return [column for column in dict.fromkeys(columns) if column not in (*table.key, *time_columns(table), *issued)]


def _is_of_last_change(clock: Clock) -> bool:
    return is_time_of_last_change(clock.column)


def _identity(table: Table, row: Row) -> str:
    return repr(_only(row, table.key or sorted(row.keys() - {VERSION})))


def _only(row: Row, columns: Sequence[str]) -> dict[str, Any]:
    return {column: row.get(column) for column in columns}
