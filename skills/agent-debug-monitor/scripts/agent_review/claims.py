"""What the claims skill finds: calls and words that the world contradicts, and rows that no call explains."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from _shared.checks.claims.records import REASON_WORDS, Checked, Claim, Status
from _shared.checks.effects.names import may_write
from _shared.checks.effects.unexplained import UnexplainedRow, row_line
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text, pairs
from _shared.times import MINUTE, epoch_seconds

from .leads import Lead, NotChecked, Sighting, Weight
from .occasions import Occasions
from .records import Records
from .replies import admits_trouble

_EXAMPLES = 10
_SHORTEST_ID = 5


def claims(records: Records) -> Iterator[Lead | NotChecked]:
    checker = records.checker
    selection = records.activity.selection
    is_whole = not (selection.names_one_source or selection.thread_id or selection.meta or records.agent.name)
    noted = checker.noted(
        selection.since,
        lambda note: (
            (selection.until is None or note.time <= selection.until)
            and (is_whole or records.claims.has_thread_of(note))
        ),
    )
    learned = records.learning.learned(records.claims.left_to_links)
    checked = [*map(checker.check, records.claims.claims(noted.claims)), *learned.checked]
    by_subject: dict[tuple[str | None, str], list[Checked]] = defaultdict(list)
    for one in checked:
        by_subject[one.claim.tool, _kind_of_subject(one.claim)].append(one)
    for alike in by_subject.values():
        if any(one.status is Status.CONTRADICTED for one in alike):
            yield _contradiction(records, alike)
    for table, rows in learned.unexplained.items():
        if odd := [row for row in rows if not _may_be_ordinary(records, row)]:
            yield _unexplained(records, table, odd)
        elif rows:
            yield dataclasses.replace(_unexplained(records, table, rows), weight=Weight.STEADY)
    yield from map(NotChecked, (*noted.doubts, *learned.doubts))
    linked = {one.claim.tool for one in learned.checked if one.status is not Status.UNVERIFIABLE}
    unruled = records.claims.tools_left_to_links().most_common()
    if unlinked := [tool for tool, _count in unruled if tool not in linked and may_write(tool)]:
        tools = Listed((Text("{:.60}", tool) for tool in unlinked), 100)
        yield NotChecked(Text("no table or file shows what these did: {}", tools))


def _kind_of_subject(claim: Claim) -> str:
    """Files of one series differ in their numbers."""
    return re.sub(r"\d+", "#", claim.subject.rpartition("/")[2]) if claim.kind == "file" else claim.subject


def _contradiction(records: Records, alike: Sequence[Checked]) -> Lead:
    wrong = [one for one in alike if one.status is Status.CONTRADICTED]
    wrong.sort(key=lambda one: epoch_seconds(one.claim.time) or 0, reverse=True)
    claim = wrong[0].claim
    occasions = Occasions(records, "call" if claim.tool else "claim", (_sighting(one.claim) for one in alike))
    if claim.tool:
        reason = Counter(one.reason for one in wrong).most_common(1)[0][0]
        summary = Text("{:.60} {} {:.100}", claim.tool, REASON_WORDS[reason], claim.subject)
    else:
        subjects = Listed((Text("{:.80}", one.claim.subject) for one in wrong), 90)
        summary = Text("{} that it claimed, contradicted: {}", counted(len(wrong), claim.kind), subjects)
    return occasions.tally(_sighting(one.claim) for one in wrong).lead(
        kind="contradicted claim",
        key=f"{claim.tool}: {_kind_of_subject(claim)}",
        weight=Weight.UNTRUE,
        summary=summary,
        names=[claim.tool] if claim.tool else [],
        evidence=[_line(wrong[0]), *_other_keys(wrong), *map(_line, wrong[1:_EXAMPLES])],
        skill=records.skill("claims"),
    )


def _sighting(claim: Claim) -> Sighting:
    return Sighting(claim.run or "", None, epoch_seconds(claim.time))


def _line(checked: Checked) -> Line:
    claim = checked.claim
    where = Text("in {}", Id(claim.run)) if claim.run else None
    what = Joined(pairs(claim.key, 80) if claim.key else None, where, separator=" ")
    return Joined(what if what.pieces else None, checked.evidence, separator=": ")


def _other_keys(wrong: Sequence[Checked]) -> Iterator[Line]:
    keys = [Text("{:.40}", value) for one in wrong[1:] for value in one.claim.key.values()]
    if keys:
        yield Text("likewise {}", Listed(keys, 200))


def _may_be_ordinary(records: Records, row: UnexplainedRow) -> bool:
    """It doubles no row, and it records a failed attempt, or another tool's result of that time names it."""
    texts = [value for value in row.values.values() if isinstance(value, str)]
    if row.twin_key or row.time is None:
        return False
    if admits_trouble(text.casefold() for text in texts):
        return True
    time = row.time.timestamp()
    query = "SELECT tool, result FROM calls WHERE time BETWEEN ? AND ? AND result NOT NULL"
    calls = records.facts.rows(query, time - MINUTE, time + MINUTE)
    results = [result for tool, result in calls if tool not in row.tools and may_write(tool)]
    return any(text in result for text in texts if len(text) >= _SHORTEST_ID for result in results)


def _unexplained(records: Records, table: str, rows: Sequence[UnexplainedRow]) -> Lead:
    rows = sorted(rows, key=lambda row: row.twin_thread_id is None)
    moments = [row.time.timestamp() for row in rows if row.time]
    first = rows[0]
    twin = ", like one that a call made" if first.twin_key else ""
    return Lead(
        kind="unexplained row",
        key=table,
        weight=Weight.UNTRUE if first.twin_key else Weight.ODD,
        summary=Text("{:.100} has a row that no call explains{}", table, twin),
        count=len(rows),
        usual=f"{len(rows):,} of {len(rows) + first.explained_rows:,} rows",
        sightings=[Sighting(row.twin_thread_id, None, epoch_seconds(row.time)) for row in rows if row.twin_thread_id],
        first_seen=min(moments, default=None),
        last_seen=max(moments, default=None),
        names=first.tools,
        evidence=list(map(row_line, rows[:_EXAMPLES])),
        skill=records.skill("claims"),
    )
