"""The user's own checks: named queries in the settings, whose rows are findings."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from _shared import times
from _shared.checks.backend_queries import fetch, own_check
from _shared.checks.event_table import Answer, EventTable
from _shared.checks.masked_events import masked_table
from _shared.display.text import counted
from _shared.display.wording import Listed, Text
from _shared.errors import SkillError

from .leads import Lead, NotChecked, Sighting, Weight
from .records import Records

MOST_ROWS = 10_000  # of one check; the others are only counted


def own_checks(records: Records) -> Iterator[Lead | NotChecked]:
    table = records.event_table
    if table is None:
        return
    for name in records.backend.get("checks"):
        try:
            answer = _answer(name, table, records)
        except SkillError as error:
            yield NotChecked(f"{name}: {error.cause}")
            continue
        if answer.total:
            yield _lead(name, answer, table, records)


def _answer(name: str, table: EventTable, records: Records) -> Answer:
    check = own_check(records.backend, name)
    activity = records.activity
    zone = activity.selection.timezone or activity.options.get("timezone")
    table.drop_tables()
    for query in check.backend_queries:
        fetched = fetch(records.backend, query, zone)
        table.add_table(masked_table(fetched, records.show_secrets))
        for note in fetched.notes:
            activity.coverage.remark(f"the check {name}: {note}")
    return table.ask(check.sql, MOST_ROWS, records.backend.timeout)


def _lead(name: str, answer: Answer, table: EventTable, records: Records) -> Lead:
    columns = [column.lower() for column in answer.columns]
    rows = [dict(zip(columns, row, strict=True)) for row in answer.rows]
    sightings = [_sighting(row, table) for row in rows if row.get("thread_id") is not None]
    moments = [*map(_time_of, rows), *(sighting.time for sighting in sightings)]
    known_times = [moment for moment in moments if moment is not None]
    cells = zip(answer.columns, answer.rows[0], strict=True)
    first_row = [Text("{:.60}={:.150}", column, "NULL" if cell is None else str(cell)) for column, cell in cells]
    subjects = [hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16] for row in answer.rows]
    if answer.total > len(rows):
        subjects.append(counted(answer.total, "row"))
    return Lead(
        kind="own check",
        key=name,
        weight=Weight.BROKEN,
        summary=Text("your check {!r:.100} gives {}", name, counted(answer.total, "row")),
        count=answer.total,
        usual="it should give none",
        sightings=sightings,
        first_seen=min(known_times, default=None),
        last_seen=max(known_times, default=None),
        stands_alone=True,  # with its row and its command
        evidence=[Listed(first_row)],
        skill=records.skill("search", f"--own-check={name}"),
        subjects=subjects,
    )


def _sighting(row: Mapping[str, Any], table: EventTable) -> Sighting:
    thread_id = str(row["thread_id"])
    turn, event_time = table.turn_and_time(thread_id, row.get("seq"))
    return Sighting(thread_id, turn, _time_of(row) or times.epoch_seconds(times.stored_time(event_time)))


def _time_of(row: Mapping[str, Any]) -> float | None:
    """A number there is more likely a duration than a time."""
    cell = row.get("time")
    return times.epoch_seconds(times.stored_time(cell)) if isinstance(cell, str) else None
