"""A claim for each call that writes: by its links, and by how many rows the audit log shows it to have changed."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ... import times
from ...display.text import counted
from ...display.wording import Joined, Listed, Text
from ..claims.records import Checked, Claim, Reason, Status
from .audited import Audited
from .calls import Call
from .changes import Change
from .links import Effect, Link
from .names import acts_on
from .verdicts import Judge, Verdict, confirmed, logged, unverifiable

_OPERATIONS = {Effect.ADDS: "insert", Effect.CHANGES: "update", Effect.DELETES: "delete"}
_FEWEST_CALLS = 5
_FAR_MORE = 4  # times as many


class Judged(NamedTuple):
    operation: str
    key: Mapping[str, str]
    verdict: Verdict
    is_essential: bool = False  # the tool gave that key, or is named after that table


ByTable = dict[tuple[Call, str], Judged]


def judged_by(link: Link) -> ByTable:
    """Of a call with several keys, the worst."""
    found: dict[Call, list[Judged]] = defaultdict(list)
    is_essential = link.place.is_issued or acts_on(link.place.tool, link.table)
    for use, verdict in Judge(link).verdicts():
        key = dict(zip(link.place.columns, use.key, strict=True))
        found[use.call].append(Judged(_OPERATIONS[link.effect], key, verdict, is_essential))
    return {(call, link.table.name): _worst(judged) for call, judged in found.items()}


def claims_of_calls(by_links: Sequence[ByTable], audited: Audited, calls: Sequence[Call]) -> dict[Call, list[Checked]]:
    alike: dict[tuple[Call, str], list[Judged]] = defaultdict(list)
    for of_link in by_links:
        for place, judged in of_link.items():
            alike[place].append(judged)
    merged = {place: _worst(judged) for place, judged in alike.items()}
    for place, judged in _by_their_size(audited, calls):
        if place not in merged:
            merged[place] = judged
        elif _is_graver(judged, merged[place]):
            merged[place] = judged._replace(key=merged[place].key)
    has_a_row = {call for (call, _), judged in merged.items() if judged.verdict.status is Status.CONFIRMED}
    checked: dict[Call, list[Checked]] = defaultdict(list)
    for (call, table), judged in merged.items():
        checked[call].append(_checked(call, table, judged, is_confirmed_elsewhere=call in has_a_row))
    return checked


def _is_graver(by_size: Judged, by_link: Judged) -> bool:
    if by_size.verdict.reason is not Reason.TOO_MANY:
        return False
    return by_size.verdict.status is Status.CONTRADICTED or by_link.verdict.status is not Status.CONTRADICTED


def _worst(judged: Sequence[Judged]) -> Judged:
    worst = min(judged, key=lambda one: list(Status).index(one.verdict.status))
    status, reason, evidence = worst.verdict
    alike = [one for one in judged if one is not worst and one.verdict.status is status]
    if status is Status.CONFIRMED or not alike:
        return worst
    keys = Listed([Text("{:.80}", one.key) for one in alike], 150)
    return worst._replace(verdict=Verdict(status, reason, Text("{}; likewise {}", evidence, keys)))


def _checked(call: Call, table: str, judged: Judged, *, is_confirmed_elsewhere: bool) -> Checked:
    status, reason, evidence = judged.verdict
    may_be_optional = is_confirmed_elsewhere and reason is Reason.NO_ROW and not judged.is_essential
    if status is Status.CONTRADICTED and may_be_optional:
        status = Status.UNVERIFIABLE
        evidence = Text("{}, but it has its row in another table, and may write this one only at times", evidence)
    claim = Claim(
        "row",
        table,
        judged.operation,
        judged.key,
        time=times.from_epoch(call.time),
        run=call.thread_id,
        origin=f"{call.tool} at {call.where}",
        tool=call.tool,
        seq=call.seq,
        told_in="call",
    )
    return Checked(claim, status, evidence, reason)


def _by_their_size(audited: Audited, calls: Sequence[Call]) -> Iterator[tuple[tuple[Call, str], Judged]]:
    """The calls of the tools that usually change a table."""
    made: dict[tuple[str, str], dict[Call, list[Change]]] = defaultdict(lambda: defaultdict(list))
    by_tool = defaultdict(list)
    for call in (call for call in calls if call.succeeded):
        by_tool[call.tool].append(call)
        for change in audited.made.get(call, ()):
            made[call.tool, change.table.name][call].append(change)
    for (tool, name), changes in made.items():
        first = next(iter(changes.values()))[0]
        covered = [call for call in by_tool[tool] if audited.covers(call, first.table)]
        if 2 * len(changes) < len(covered):
            continue
        unnamed = {call: _unnamed_rows(call, own) for call, own in changes.items()}
        usual = statistics.quantiles(unnamed.values())[-1] if len(changes) >= _FEWEST_CALLS else None
        for call in covered:
            operation = changes[call][0].operation if call in changes else first.operation
            yield (call, name), Judged(operation.lower(), {}, _by_size(call, changes, unnamed.get(call, 0), usual))


def _unnamed_rows(call: Call, changes: Sequence[Change]) -> int:
    """In its largest statement. A call that is given thirty ids may change thirty rows."""
    rows = {(change.statement, change.row_id) for change in changes if not change.is_named_by(call)}
    return max(Counter(statement for statement, _ in rows).values(), default=0)


def _by_size(call: Call, changes: Mapping[Call, Sequence[Change]], unnamed: int, usual: float | None) -> Verdict:
    own = changes.get(call)
    if not own:
        return unverifiable(Reason.MAY_BE_IDLE, "the audit log has no change by it; it may have had nothing to do")
    rows = list(dict.fromkeys(",".join(change.row_id) for change in own))
    if unnamed < max(_FAR_MORE * (usual or 0), _FAR_MORE - 1):
        return confirmed(Text("the audit log has its {}, of {}", logged(own[0]), counted(len(rows), "row")))
    if usual is None:
        why = f"of which it names {len(rows) - unnamed:,}; the tool has too few calls to tell what is usual"
        return unverifiable(
            Reason.TOO_MANY, Text("its {} changed {}, {}", logged(own[0]), counted(len(rows), "row"), why)
        )
    median = statistics.median_low(len({change.row_id for change in other}) for other in changes.values())
    evidence = Joined(
        Text("its {} changed {}, where {:,} is usual: ", logged(own[0]), counted(len(rows), "row"), median),
        Listed([Text("{:.60}", row) for row in rows], 200),
    )
    works_on_batches = usual > 1 or (usual > 0 and str(len(rows)) in call.all_values)
    status = Status.UNVERIFIABLE if works_on_batches else Status.CONTRADICTED
    return Verdict(status, Reason.TOO_MANY, evidence)
