"""The verdicts as a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from _shared.checks.claims.records import REASON_WORDS, Checked, Status
from _shared.checks.effects.links import Effect, Support
from _shared.checks.effects.unexplained import row_line
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text, pairs
from _shared.errors import Unreadable
from _shared.host import processes

from .collect import Unclaimed, UnclaimedWrite, Verdicts

_MARKS = {Status.CONFIRMED: "✓", Status.CONTRADICTED: "✗", Status.UNVERIFIABLE: "?"}
_NO_CLAIM = {
    "failed_calls": "calls that did not succeed, and so claim nothing (see agent-debug-tool-calls)",
    "calls_without_rule": "calls that no rule makes a claim of, so not checked",
}
_SIDES = {"arguments": "", "result": "result ", "thread": "run's "}
_PAIRS_WIDTH = 200
_MOST_LISTED = 15  # groups of one verdict
# Where the report is full, links that only read give way first, and what is contradicted last.
_FIRST_RANKS = {Status.CONTRADICTED: 0, Status.UNVERIFIABLE: 60, Status.CONFIRMED: 80}
_FIRST_RANK_OF_WRITING = 40
_FIRST_RANK_OF_READING = 100
_MOST_ALIKE = {Status.CONTRADICTED: 40, Status.UNVERIFIABLE: 3, Status.CONFIRMED: 3}


def report_of(verdicts: Verdicts, form: Form, warnings: Sequence[str]) -> Report:
    gathered = verdicts.gathered
    counts = verdicts.counts
    links = sorted(gathered.learned.links, key=lambda link: (link.effect is Effect.READS, -link.calls))
    data = {
        **gathered.calls_without_claim,
        **{status.value: count for status, count in counts.items()},
        "links": links,
        "claims": [_claim_data(checked) for checked in verdicts.checked[: form.limit]],
        "unclaimed": _unclaimed_data(verdicts),
    }
    parts = _parts(verdicts, links, form)
    origin = {"warnings": warnings, **gathered.origin}
    if counts[Status.CONTRADICTED]:
        return Report(data, parts, origin, check_code=1)
    if counts[Status.CONFIRMED]:
        return Report(data, parts, origin, unknown=next(iter(gathered.doubts), None))
    return Report(data, parts, origin, check_code=Unreadable.exit_code)


def _claim_data(checked: Checked) -> dict[str, Any]:
    return vars(checked.claim) | {"status": checked.status, "evidence": checked.evidence, "reason": checked.reason}


def _unclaimed_data(verdicts: Verdicts) -> list[Any] | None:
    """A row has the fields of a write too."""
    by_table = verdicts.gathered.learned.unexplained
    if verdicts.unclaimed.writes is None and not by_table:
        return None
    as_write = {"write": None, "operation": "INSERT", "unclaimed_rows": 1, "role": None}
    rows = [as_write | vars(row) for rows in by_table.values() for row in rows]
    return [*(verdicts.unclaimed.writes or ()), *rows]


def _parts(verdicts: Verdicts, links: Sequence[Support], form: Form) -> Iterator[Part]:
    counts = verdicts.counts
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    yield Field("checked on", Text("{}, relative paths from {}", processes.host(), str(verdicts.root)))
    yield Field("claims", f"{len(verdicts.checked) or 'none'} ({tally})")
    if not counts[Status.CONFIRMED] and not counts[Status.CONTRADICTED]:
        yield Field("side effects", "unknown, since nothing could be checked")
    yield from (_claims(verdicts.checked, status, form) for status in Status)
    yield from _unexplained(verdicts, form)
    yield _unclaimed_count(verdicts.unclaimed)
    writes = verdicts.unclaimed.writes or ()
    yield Rows([_write(write) for write in writes[: form.most_rows(4)]], len(writes))
    if links:
        yield Field("links from calls to tables, with the calls that match", len(links))
        yield _links(links, form)
    for reason, tools in verdicts.gathered.calls_without_claim.items():
        yield Field(_NO_CLAIM[reason], Listed((Text("{:.60} x{:,}", *calls) for calls in tools.items()), 250))


def _claims(all_checked: Sequence[Checked], status: Status, form: Form) -> Rows:
    """Calls that are alike stand under one heading. Every kind of finding is shown before the last of any."""
    groups = _in_groups(checked for checked in all_checked if checked.status is status)
    is_among_many = status is Status.CONFIRMED and len(all_checked) > _MOST_LISTED
    listed = groups[: form.limit or (0 if is_among_many else _MOST_LISTED)]
    rank = _FIRST_RANKS[status]
    rows: list[Part] = []
    for place, alike in enumerate(listed):
        calls = [_call(checked) for checked in alike[: form.limit or _MOST_ALIKE[status]]]
        ranks = range(rank + place, rank + place + len(calls))
        group = Section(None, [_heading(alike[0], len(alike)), Rows(calls, len(alike), ranks=ranks)])
        rows.append(group if alike[0].claim.tool else _claim(alike[0]))
    left_out = sum(map(len, groups[len(rows) :]))
    return Rows(rows, len(rows) + left_out, f"more {status}" if rows else status, range(rank, rank + len(rows)))


def _in_groups(all_checked: Iterable[Checked]) -> list[list[Checked]]:
    """A claim that no link gave is a group by itself."""
    groups: dict[object, list[Checked]] = defaultdict(list)
    for checked in all_checked:
        claim = checked.claim
        alike = (claim.tool, claim.subject, checked.reason) if claim.tool else object()
        groups[alike].append(checked)
    return list(groups.values())


def _heading(checked: Checked, count: int) -> Line:
    verdict = f"{_MARKS[checked.status]} {checked.status}: {counted(count, 'call')}"
    return Text(
        "{} of {:.60} {} {:.130}", verdict, checked.claim.tool, REASON_WORDS[checked.reason], checked.claim.subject
    )


def _call(checked: Checked) -> Line:
    claim = checked.claim
    key = Joined(pairs(claim.key, _PAIRS_WIDTH), " ") if claim.key else None
    return Joined("    ", key, Text("in {}, event {}: {}", Id(claim.run or ""), claim.seq, checked.evidence))


def _claim(checked: Checked) -> Section:
    claim = checked.claim
    what = Joined(
        Text("{} {}: {} {!r:.200}", _MARKS[checked.status], checked.status, claim.kind, claim.subject),
        Text("{:.100}", claim.key) if claim.key else None,
        Text("{:.100}", claim.values) if claim.values else None,
        Text("({})", claim.operation) if claim.operation != "write" else None,
        separator=" ",
    )
    who = Joined(Id(claim.run) if claim.run else None, Text("{:.200}", claim.origin), separator=", ")
    return Section(None, [what, Field("    evidence", checked.evidence), Field("    claimed by", who)])


def _unexplained(verdicts: Verdicts, form: Form) -> Iterator[Part]:
    by_table = verdicts.gathered.learned.unexplained
    if not by_table:
        return
    rows = [row for of_table in by_table.values() for row in of_table]
    yield Field(Text("rows that no call explains, in {}", Listed(by_table, 150)), len(rows))
    yield Rows([Joined("  ", row_line(row)) for row in rows[: form.most_rows(10)]], len(rows))


def _link(link: Support) -> Line:
    field = Text("{:.60}'s {}{:.60}", link.tool, _SIDES[link.field_in], link.field)
    support = f"{link.matched:,} of {link.calls:,}"
    effect = "" if link.effect is Effect.READS else f", {link.effect} rows" + ("" if link.is_strong else ", weak")
    return Text("  {} → {:.130}.{:.60}: {}{}", field, link.table, link.column, support, effect)


def _links(links: Sequence[Support], form: Form) -> Rows:
    listed = links[: form.most_rows(25)]
    firsts = [_FIRST_RANK_OF_READING if link.effect is Effect.READS else _FIRST_RANK_OF_WRITING for link in listed]
    return Rows(list(map(_link, listed)), len(links), ranks=[first + place for place, first in enumerate(firsts)])


def _unclaimed_count(unclaimed: Unclaimed) -> Field:
    label = Text("audited writes since {} that no claim explains, by {}", unclaimed.since, unclaimed.role or "any role")
    count = "unknown" if unclaimed.writes is None else str(len(unclaimed.writes) or "none")
    return Field(label, Text("{} ({})", count, unclaimed.problem) if unclaimed.problem else count)


def _write(write: UnclaimedWrite) -> Line:
    what = Text("{} {:.130}, {}", write.operation, write.table, counted(write.unclaimed_rows, "row"))
    return Text("  write {}: {}, by {:.70} at {}", write.write, what, write.role or "an unknown role", write.time)
