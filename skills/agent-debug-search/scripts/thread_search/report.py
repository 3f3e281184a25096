"""The text of a search."""

from collections.abc import Iterator, Sequence
from typing import Any

from _shared.display.report import Part, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Pair, Text, Verbatim
from _shared.events.records import TOOL

from .collect import Listing, Searched, Table
from .hits import Hit, ShownMatch
from .identifiers import Followed, FollowedKey, FollowedRow
from .matches import METADATA


def listing_parts(listing: Listing, texts: Sequence[str]) -> Iterator[Part]:
    yield from _searched(listing)
    statuses = ", ".join(f"{count:,} {status}" for status, count in listing.statuses.items())
    yield f"threads: {listing.total} ({statuses})" if listing.total else "threads: none"
    if not listing.total and not listing.followed and len(" ".join(texts).split()) > 1:
        yield "each --find must be there exactly, so try one word; for a name, try its email address or --with"
    ids = [*(hit.thread_id for hit in listing.threads), *listing.more_threads]

    def gap(places: range, way_to_more: str) -> Line:
        return Text("… {:,} more; {}: {}", len(places), way_to_more, Listed(map(Id, ids[places.start :]), 300))

    yield Rows([_thread(hit) for hit in listing.threads], listing.total, gap=gap)


def table_parts(table: Table) -> Iterator[Part]:
    yield from _searched(table, f"; in the table: {table.event_count:,} events of {counted(table.total, 'thread')}")
    for brought in table.tables:
        masked = Text("; masked in {}", Listed(brought.masked_columns, 200)) if brought.masked_columns else None
        yield Joined(
            Text("table {}: {} from {}", brought.name, counted(brought.row_count, "row"), brought.source), masked
        )
    if table.export:
        yield Text("written: {}; transcript, failures and the other skills on events read it with --file", table.export)
    if table.columns is not None and table.rows is not None:
        yield f"rows: {table.row_count or 'none'}"
        yield Joined(*(Text("{:.60}", column) for column in table.columns), separator=" | ")
        yield Rows([_row(row) for row in table.rows], table.row_count, "more rows")


def _searched(result: Searched, more: str = "") -> Iterator[Part]:
    yield f"searched: {counted(result.searched, 'thread')}; outside the window: {result.outside_window or 'none'}{more}"
    if result.metadata_keys:
        yield Text("no run has that metadata and matches; the keys seen are {}", Listed(result.metadata_keys, 200))
    elif result.metadata_keys is not None:
        yield "no run has that metadata and matches; --find looks in every key"
    yield from map(_followed, result.followed)


def _followed(followed: Followed) -> Part:
    if not followed.rows:
        tables = counted(followed.tables_searched, "table")
        return Text("followed {!r:.100}: no row has it as a whole value, in {}", followed.text, tables)
    rows = [_followed_row(followed.text, row) for row in followed.rows]
    return Rows(rows, noun="more rows")


def _followed_row(text: str, row: FollowedRow) -> Section:
    of_row = [key for key in row.keys if key.foreign_key is None]
    steps = [key for key in row.keys if key.foreign_key]
    stored = Text(" as {!r:.100}", row.value) if str(row.value) != text else None
    lines: list[Part] = [Joined(Text("followed {!r:.100}: it is in {}.{}", text, row.table, row.column), stored)]
    lines += [Text("  that row's key {} {}", Pair(key.column, key.value, 100), _holders(key)) for key in of_row]
    if not of_row:
        lines.append("  that row has no key of its own")
    if steps:
        lines.append(Rows([_step(key) for key in steps], noun="more keys"))
    elif row.foreign_keys:
        lines.append(Text("  none was found one step away either, by {}", Listed(row.foreign_keys, 200)))
    return Section(None, lines)


def _step(key: FollowedKey) -> Line:
    named = Pair(f"{key.table}.{key.column}", key.value, 100)
    return Text("  one step away, by {}: {} {}", key.foreign_key, named, _holders(key))


def _holders(key: FollowedKey) -> Line:
    if key.threads:
        return f"is in {counted(key.threads, 'thread')}"
    fields = Text(", under the names {}", Listed(key.fields, 150)) if key.fields else None
    return Joined("is in none of the threads searched", fields)


def _thread(hit: Hit) -> Section:
    metadata = [Pair(key, value, 60) for key, value in (hit.metadata or {}).items() if key != "run_id"]
    about = Listed([counted(hit.turns, "turn"), *metadata], 200)
    detail = Text(": {:.150}", hit.detail) if hit.detail else None
    last_of_turn = {match.turn: match for match in hit.matches if match.reply}
    lines: list[Part] = []
    for match in hit.matches:
        lines.append(_match(match))
        if match is last_of_turn.get(match.turn):
            lines.append(Text("    the turn's last reply: {}", match.reply))
    if hit.match_count > len(hit.matches):
        lines.append(f"  … {hit.match_count - len(hit.matches):,} more in it")
    lines.append(Text("  open: {}", Verbatim(hit.command)))
    return Section(Joined(Text("{} ({}) {}", Id(hit.thread_id), about, hit.status), detail), lines)


def _match(match: ShownMatch) -> Line:
    if match.part == METADATA:
        who = Text("metadata: ")
    elif match.kind == TOOL:
        who = Text("{:.80}", match.name or "")
    else:
        who = Text("{}: ", match.kind)
    line = Text("  {}turn {} {}{}", Text("{} ", match.time) if match.time else "", match.turn, who, match.text)
    if key := match.key:
        place = f"{match.part}.{key.field}" if key.field else match.part
        return Text("{} [{}.{} in {:.100}]", line, key.table, key.column, place)
    return line


def _row(cells: Sequence[Any]) -> Line:
    return Joined(*(Text("{}", "NULL" if cell is None else str(cell)) for cell in cells), separator=" | ")
