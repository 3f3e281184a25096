"""From the flags to a printed report."""

import argparse
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from _shared import cli, times
from _shared.activity.flags import selection_of
from _shared.activity.sources import Activity
from _shared.checks.audit.log import Filter
from _shared.checks.claims.checking import Checker
from _shared.checks.claims.from_activity import Collector
from _shared.checks.claims.from_file import kind_of, read_claims
from _shared.checks.claims.records import Checked, Claim, Status
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed
from _shared.errors import SkillError, Unreadable
from _shared.events.coverage import HIDDEN_CONTENT
from _shared.files.inputs import Skipped, as_text, find_files
from _shared.files.json_stream import parsed
from _shared.host import processes
from _shared.settings import Backend

_MARKS = {Status.CONFIRMED: "✓", Status.CONTRADICTED: "✗", Status.UNVERIFIABLE: "?"}
_UNCLAIMED_SHOWN = 4
_NOT_CLAIMS = {
    "failed_calls": "calls that did not succeed, and so claim nothing (see agent-debug-tool-calls)",
    "calls_without_rule": "calls that no rule makes a claim of, so not checked",
}


def print_claims(backend: Backend, args: argparse.Namespace) -> int:
    display = Display(args.show_secrets)
    with contextlib.ExitStack() as exits, output.progress("checking claims"):
        root = Path(args.root).expanduser().absolute() if args.root else None
        checker = Checker(backend, exits, root, args.within and args.within.total_seconds(), args.since, args.role)
        claims, about, doubts = _gathered(backend, args, checker)
        checked = sorted(map(checker.check, reversed(claims)), key=lambda it: list(Status).index(it.status))
        starts = [start for start in map(checker.start_of, claims) if start]
        since = args.since or min(starts, default=datetime.now(UTC) - timedelta(hours=24))
        unclaimed, problem = _unclaimed(checker, Filter(since, role=args.role))
    counts = {status.value: sum(it.status is status for it in checked) for status in Status}
    shown = checked[: args.limit or (None if args.json or args.raw_json else 15)]
    lines = cli.head_lines(display, about["source"], about["skipped"], about.get("warnings", backend.warnings))
    lines.append(f"checked on: {processes.host()}, relative paths from {checker.root}")
    lines.append(
        f"claims: {len(checked) or 'none'} ({', '.join(f'{count:,} {status}' for status, count in counts.items())})"
    )
    lines += _claim_lines(shown, display)
    lines += [f"… {len(checked) - len(shown):,} more; raise --limit"] * (len(checked) > len(shown))
    for key, label in _NOT_CLAIMS.items():
        tools = [f"{display.text(tool, 60)} x{count:,}" for tool, count in about.get(key, {}).items()]
        lines += [f"{label}: {listed(tools, 250)}"] * (key in about)
    since_text = f"audited writes since {times.timestamp(since)} that no claim explains, by {args.role or 'any role'}"
    lines.append(
        f"{since_text}: {'unknown' if unclaimed is None else len(unclaimed) or 'none'}"
        + (f" ({display.text(problem)})" if problem else "")
    )
    for it in (unclaimed or [])[:_UNCLAIMED_SHOWN]:
        what = f"{it['operation']} {display.text(it['table'], 130)}, {counted(it['unclaimed_rows'], 'row')}"
        lines.append(
            f"  write {it['write']}: {what}, by {display.text(it['role'] or 'an unknown role', 70)} "
            f"at {times.timestamp(it['time'])}"
        )
    lines += ["  … agent-debug-db-writes shows the rest"] * (len(unclaimed or ()) > _UNCLAIMED_SHOWN)
    rows = [{**display.data(it.claim), "status": it.status, "evidence": it.evidence} for it in shown]
    data = {**about, **counts, "claims": rows, "unclaimed": unclaimed}
    code = 1 if counts[Status.CONTRADICTED] else 0 if counts[Status.CONFIRMED] else Unreadable.exit_code
    unknown = doubts[0] if doubts and code == 0 else None
    return cli.show(args, Report(data, lines, check_code=code, unknown=unknown, has_head=False))


def _gathered(
    backend: Backend, args: argparse.Namespace, checker: Checker
) -> tuple[list[Claim], dict[str, Any], list[str]]:
    """The claims, what was read, and why some may have been missed."""
    names = args.claim_files or (args.file if args.file and _holds_claims(args.file[0]) else None)
    if names is None:
        activity = Activity(backend, dataclasses.replace(selection_of(args), prefers_database=False))
        collector = Collector(checker.options.get("tools", {}))
        collector.read(activity.events())
        about: dict[str, Any] = activity.about() | {
            "failed_calls": dict(collector.failed),
            "calls_without_rule": dict(collector.without_rule),
        }
        about["source"] += f": {counted(collector.calls, 'tool call')} and {counted(collector.replies, 'model call')}"
        lacks = activity.coverage.lacks
        about["skipped"] += [f"{what}: {lacks[what]:,}" for what in HIDDEN_CONTENT if lacks[what]]
        return collector.claims(), about, activity.coverage.doubts()
    files, skipped = find_files(names, Path.cwd()), Skipped()
    claims = list(read_claims(files, skipped))
    source = listed([file.name for file in files], 200)
    if not claims:
        raise Unreadable(
            f"no claims in {source}: {listed(skipped.lines()) if skipped.found else 'it is empty'}",
            "--help shows the form",
        )
    claims = [
        it
        for it in claims
        if args.thread_id in (None, it.run) and not (args.since and it.time and it.time < args.since)
    ]
    return claims, {"source": source, "skipped": skipped.lines()}, [f"skipped {skip}" for skip in skipped.lost()]


def _holds_claims(name: str) -> bool:
    if not Path(name).is_file():
        return False
    with find_files([name], Path.cwd())[0].open(Skipped()) as stream:
        return kind_of(parsed(as_text(stream).readline(100_000).decode(errors="replace"))) is not None


def _unclaimed(checker: Checker, wanted: Filter) -> tuple[list[dict[str, Any]] | None, str | None]:
    try:
        if checker.rows.log is None:
            return None, "no audit log can be read; agent-debug-db-writes installs one"
        writes, is_all = checker.rows.unclaimed(wanted)
    except SkillError as error:
        return None, error.cause
    found = [
        {
            "write": it.id,
            "table": it.table,
            "operation": it.operation,
            "unclaimed_rows": rows,
            "role": it.role,
            "time": it.time,
        }
        for it, rows in sorted(writes, key=lambda pair: -pair[1])
    ]
    return found, None if is_all else "among the newest writes only; --since or --role narrows it"


def _claim_lines(checked: Sequence[Checked], display: Display) -> Iterator[str]:
    for it in checked:
        claim = it.claim
        parts = [
            claim.kind,
            display.preview(claim.subject, 200),
            *(display.preview(part, 100) for part in (claim.key, claim.values) if part),
        ]
        yield (
            f"{_MARKS[it.status]} {it.status}: {' '.join(parts)}"
            f"{f' ({claim.operation})' * (claim.operation != 'write')}"
        )
        yield f"    evidence: {display.text(it.evidence)}"
        yield f"    claimed by: {f'{claim.run[:100]!r}, ' if claim.run else ''}{display.text(claim.origin, 200)}"
