"""The verdicts as a report."""

from collections.abc import Iterator, Sequence

from _shared.checks.claims.records import Checked, Status
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import Unreadable
from _shared.host import processes

from .collect import Unclaimed, UnclaimedWrite, Verdicts

_MARKS = {Status.CONFIRMED: "✓", Status.CONTRADICTED: "✗", Status.UNVERIFIABLE: "?"}
_NO_CLAIM = {
    "failed_calls": "calls that did not succeed, and so claim nothing (see agent-debug-tool-calls)",
    "calls_without_rule": "calls that no rule makes a claim of, so not checked",
}


def report_of(verdicts: Verdicts, form: Form, warnings: Sequence[str]) -> Report:
    gathered = verdicts.gathered
    counts = verdicts.counts
    listed = verdicts.checked[: form.most_rows(15, in_json=None)]
    data = {
        **gathered.calls_without_claim,
        **{status.value: count for status, count in counts.items()},
        "claims": [
            vars(checked.claim) | {"status": checked.status, "evidence": checked.evidence} for checked in listed
        ],
        "unclaimed": verdicts.unclaimed.writes,
    }
    parts = _parts(verdicts, listed, form)
    origin = {"warnings": warnings, **gathered.origin}
    if counts[Status.CONTRADICTED]:
        return Report(data, parts, origin, check_code=1)
    if counts[Status.CONFIRMED]:
        return Report(data, parts, origin, unknown=next(iter(gathered.doubts), None))
    return Report(data, parts, origin, check_code=Unreadable.exit_code)


def _parts(verdicts: Verdicts, listed: Sequence[Checked], form: Form) -> Iterator[Part]:
    total = len(verdicts.checked)
    tally = ", ".join(f"{count:,} {status}" for status, count in verdicts.counts.items())
    yield Field("checked on", Text("{}, relative paths from {}", processes.host(), str(verdicts.root)))
    yield Field("claims", f"{total or 'none'} ({tally})")
    yield Rows([_claim(checked) for checked in listed], total)
    for reason, tools in verdicts.gathered.calls_without_claim.items():
        yield Field(_NO_CLAIM[reason], Listed((Text("{:.60} x{:,}", *calls) for calls in tools.items()), 250))
    yield _unclaimed_count(verdicts.unclaimed)
    writes = verdicts.unclaimed.writes or ()
    yield Rows([_write(write) for write in writes[: form.most_rows(4)]], len(writes))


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


def _unclaimed_count(unclaimed: Unclaimed) -> Field:
    label = Text("audited writes since {} that no claim explains, by {}", unclaimed.since, unclaimed.role or "any role")
    count = "unknown" if unclaimed.writes is None else str(len(unclaimed.writes) or "none")
    return Field(label, Text("{} ({})", count, unclaimed.problem) if unclaimed.problem else count)


def _write(write: UnclaimedWrite) -> Line:
    what = Text("{} {:.130}, {}", write.operation, write.table, counted(write.unclaimed_rows, "row"))
    return Text("  write {}: {}, by {:.70} at {}", write.write, what, write.role or "an unknown role", write.time)
