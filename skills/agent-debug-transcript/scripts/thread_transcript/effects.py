"""The rows that each call changed, or that hold its ids."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from _shared import times
from _shared.activity.sources import Activity
from _shared.checks.effects.calls import Call, CallsRead, calls_in
from _shared.checks.effects.changes import Change
from _shared.checks.effects.linking import LinkedTables
from _shared.checks.effects.links import Effect, Link
from _shared.checks.effects.names import is_a_state
from _shared.databases import connect_postgres
from _shared.databases.lookups import Row
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Listed, Pair, Text, pairs
from _shared.errors import SkillError
from _shared.events.threads import Thread

MOST_IN_JSON = 1000
_PAIRS_WIDTH = 250
_MOST_LINES = 5  # under one call
_MOST_COLUMNS = 8


@dataclass(frozen=True)
class RowChange:
    """As the audit log has it."""

    operation: str
    time: datetime | None
    role: str | None
    old: Row
    new: Row


@dataclass(frozen=True)
class RowEffect:
    """Field names are the JSON names."""

    table: str
    key: Mapping[str, Any]
    change: RowChange | None = None
    now: Row = field(default_factory=dict)  # the columns that the tool sets, and the row's state
    written: datetime | None = None  # the row's own time, if that is the call's
    is_unchanged: bool = False  # the audit log has the tool's other calls, and nothing for this one


@dataclass(frozen=True)
class Effects:
    """By the seq of each call."""

    rows: Mapping[int, Sequence[RowEffect]] = field(default_factory=dict)
    missing: Mapping[int, Sequence[RowEffect]] = field(default_factory=dict)  # where the tool's other calls have one
    sources: Sequence[str] = ()
    notes: Sequence[str] = ()


def effects_of(thread: Thread, others: Iterator[Thread], activity: Activity, exits: contextlib.ExitStack) -> Effects:
    """The other threads show what each tool's fields are linked to."""
    if not thread.tool_calls or activity.selection.names_one_source:
        return Effects()
    try:
        database = connect_postgres(activity.backend, exits)
    except SkillError:
        return Effects()
    linked = LinkedTables(activity.backend, database, may_scan=activity.selection.scan)
    if not linked.tables:
        return Effects(notes=linked.doubts)
    read = CallsRead()
    read.add(calls_in(thread))
    own = set(read.calls)
    read.add_to_learn_from(others)
    tools = {call.tool for call in own}
    linked.link(read.calls, tools)
    rows: dict[int, dict[str, RowEffect]] = defaultdict(dict)
    missing = defaultdict(list)
    for call in own:
        for change in linked.audited.made.get(call, ()):
            rows[call.seq].setdefault(f"{change.table.name} {change.row_id}", _changed(change))
    for link in sorted(linked.links, key=lambda link: link.effect is Effect.READS):
        for use in (use for use in link.matches.all_uses if use.call in own):
            key = dict(zip(link.place.columns, use.key, strict=True))
            if (row := link.matches.row_of(use)) is not None:
                effect = _held(link, use.call, row, key)
                rows[use.call.seq].setdefault(f"{effect.table} {tuple(map(str, effect.key.values()))}", effect)
            elif use.call.succeeded and link.is_strong and link.effect in (Effect.ADDS, Effect.CHANGES):
                missing[use.call.seq].append(RowEffect(link.table.name, key))
    found = {seq: list(effects.values()) for seq, effects in rows.items()}
    sources = linked.sources() if found or missing else []
    return Effects(found, missing, sources, [*linked.doubts, *linked.notes()])


def _changed(change: Change) -> RowEffect:
    """Of an insert or a delete the log has the whole row."""
    columns = [column for column in change.new or change.old if column not in change.key]
    if change.operation != "UPDATE":
        columns = list(filter(is_a_state, columns))
    old, new = (_only(image, columns) for image in (change.old, change.new))
    made = RowChange(change.operation, times.from_epoch(change.time), change.role, old, new)
    return RowEffect(change.table.name, change.key, made)


def _held(link: Link, call: Call, row: Row, looked_up_by: Mapping[str, str]) -> RowEffect:
    key = _only(row, link.table.key) or looked_up_by
    columns = [*looked_up_by, *(expectation.column for expectation in link.expectations), *filter(is_a_state, row)]
    written = next((clock.time_of(row) for clock in link.matches.clocks if clock.agrees(call, row)), None)
    now = _only(row, [column for column in columns if column not in key])
    audited = link.matches.evidence.audited
    is_unchanged = (
        link.matches.is_audited and audited.covers(call, link.table) and not audited.changes(call, link.table)
    )
    return RowEffect(link.table.name, key, None, now, times.from_epoch(written), is_unchanged)


def _only(row: Row, columns: Sequence[str]) -> Row:
    return {column: row[column] for column in columns[:_MOST_COLUMNS] if column in row}


def effect_lines(rows: Sequence[RowEffect], missing: Sequence[RowEffect]) -> Iterator[Line]:
    for effect in missing[:_MOST_LINES]:
        yield Text(
            "      no row in {:.100} has {}, though the tool's other calls have one",
            effect.table,
            pairs(effect.key, _PAIRS_WIDTH),
        )
    for effect in rows[:_MOST_LINES]:
        yield Text("      {}", _line(effect))
    if len(rows) > _MOST_LINES:
        changed = sum(effect.change is not None for effect in rows)
        in_all = f", {changed:,} changed in all" if changed else ""
        shown = "them" if len(rows) <= MOST_IN_JSON else f"the first {MOST_IN_JSON:,}"
        yield f"      … {counted(len(rows) - _MOST_LINES, 'more row')}{in_all}; --json shows {shown}"


def _line(effect: RowEffect) -> Line:
    row = Text("{:.100} {}", effect.table, pairs(effect.key, _PAIRS_WIDTH))
    if change := effect.change:
        values = [_old_and_new(change, column) for column in change.new or change.old]
        return Joined(Text("{} {}", change.operation, row), Text(": {}", Listed(values, 250)) if values else None)
    written = ", written during the call" if effect.written else None
    unchanged = ", with no change in the audit log" if effect.is_unchanged else None
    return Joined(
        "row ", row, written, unchanged, Text(", now has {}", pairs(effect.now, _PAIRS_WIDTH)) if effect.now else None
    )


def _old_and_new(change: RowChange, column: str) -> Line:
    images = [change.new] if change.old.get(column) is None else [change.old, change.new]
    values = [Pair(column, image[column], 60) for image in images if column in image]
    return Joined(*values, separator=" → ")
