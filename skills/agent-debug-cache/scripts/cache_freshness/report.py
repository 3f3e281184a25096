"""The caches' summaries as a report."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from _shared import times
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.wording import Text
from _shared.errors import SkillError, Unreadable

from .freshness import Entry, Summary

_WRONG = ("stale", "source gone", "expired")


def report_of(results: Mapping[str, Summary | SkillError], warnings: Sequence[str]) -> Report:
    summaries = {name: result for name, result in results.items() if isinstance(result, Summary)}
    caches = [
        {"name": name, **(vars(result) if isinstance(result, Summary) else {"error": result.cause})}
        for name, result in results.items()
    ]
    return Report(
        {"caches": caches},
        [Section(Text("cache {}", name), _parts(result)) for name, result in results.items()],
        {"warnings": warnings},
        exit_code=0 if summaries else Unreadable.exit_code,
        check_code=_check_code(list(summaries.values()), are_all_read=len(summaries) == len(results)),
    )


def _check_code(summaries: Sequence[Summary], *, are_all_read: bool) -> int:
    if any(summary.counts[state] for summary in summaries for state in _WRONG):
        return 1
    are_all_dated = all(summary.counts["fresh"] and not summary.counts["unknown"] for summary in summaries)
    return 0 if are_all_read and are_all_dated else Unreadable.exit_code


def _parts(result: Summary | SkillError) -> list[Part]:
    if isinstance(result, SkillError):
        return [Field("unreadable", Text("{}; {}", result.cause, result.remedy))]
    total = sum(result.counts.values())
    tally = ", ".join(f"{count:,} {state}" for state, count in result.counts.items())
    return [
        Field("source", result.read),
        Field("now", Text("{} ({} clock)", result.now, result.clock)),
        Field("entries", f"{total:,} ({tally})"),
        *(Field("note", note) for note in result.notes),
        Rows([_entry(entry, result.now) for entry in result.entries], total, noun="more, none of them worse"),
    ]


def _entry(entry: Entry, now: datetime) -> Section:
    moments = (moment or "unknown" for moment in (entry.computed_at, entry.source_changed_at, entry.expires_at))
    lines: list[Part] = [
        Text("{!r:.100}: {}{}", entry.key, entry.state, _lag(entry, now)),
        Field("  value", None if entry.state == "missing" else Text("{!r:.200}", entry.value)),
        Text("  computed: {}; source changed: {}; expires: {}", *moments),
    ]
    return Section(None, lines)


def _lag(entry: Entry, now: datetime) -> str:
    if entry.state != "stale" or entry.lag_seconds is None or entry.source_changed_at is None:
        return ""
    lag = times.span(entry.lag_seconds) if entry.lag_seconds >= 1 else f"{entry.lag_seconds * 1000:.3g} ms"
    since = (now - entry.source_changed_at).total_seconds()
    when = f"{times.span(since)} ago" if since >= 0 else "in the future"
    return f", {lag} behind its source, which last changed {when}"
