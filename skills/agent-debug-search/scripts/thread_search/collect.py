"""From the flags to a report."""

import argparse
import collections
import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from _shared import cli, times
from _shared.activity.flags import SOURCE_FLAGS, selection_of
from _shared.activity.sources import Activity
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed, shell_word
from _shared.display.values import Masked
from _shared.errors import WrongCall
from _shared.events.records import TOOL
from _shared.events.serial import FORMAT, FORMAT_KEY
from _shared.files.new import new_file
from _shared.settings import Backend

from .hits import Hit, Hits, ShownMatch
from .table import Answer, EventTable

_CELL = 400


def search(backend: Backend, args: argparse.Namespace, script: str) -> Report:
    texts = args.find or []
    if not all(text.strip() for text in texts):
        raise WrongCall("--find has no text", "give a word or a phrase")
    tools = [args.tool] if args.tool and not set(args.tool) & set("*?[") else []
    activity = Activity(backend, dataclasses.replace(selection_of(args, with_metadata=True), mentions=[*texts, *tools]))
    display = Display(args.show_secrets)
    hits = Hits(activity.selection, texts, args.tool, args.failed, display)
    table = EventTable(display) if args.sql or args.export else None
    with contextlib.ExitStack() as exits, output.progress("searching", activity.coverage.progress):
        file = exits.enter_context(new_file(args.export)) if args.export else None
        events = hits.watch(event for thread in activity.whole_threads() for event in thread.events)
        if table:
            table.fill(events, activity.selection.holds)
        collections.deque(events, maxlen=0)
        found = hits.found()
        data, lines = _coverage(activity, hits, len(found))
        if table:
            data["event_count"] = table.finish(found, activity.coverage.is_unordered)
            lines[0] += f"; in the table: {data['event_count']:,} events of {counted(len(found), 'thread')}"
        if table and file:
            file.writelines(json.dumps({**row, FORMAT_KEY: FORMAT}).encode() + b"\n" for row in table.all_rows())
            lines.append(
                f"written: {args.export}; transcript, failures and the other skills on events read it with --file"
            )
            data["export"] = args.export
    is_found = bool(found)
    if table and args.sql:
        answer = table.ask(args.sql, args.limit or (None if args.json or args.raw_json else 200), backend.timeout)
        data |= {"columns": answer.columns, "rows": Masked(map(_row_data, answer.rows)), "row_count": answer.total}
        lines += _answer_lines(answer, display)
        is_found = answer.total > 0
    elif not table:
        shown = list(found.items())[: args.limit or (None if args.raw_json else 100 if args.json else 10)]
        command = cli.command_line(script, args, SOURCE_FLAGS, topic="transcript")
        data["threads"] = Masked(_thread_data(*pair, command, display) for pair in shown)
        lines.append(f"threads: {len(found) or 'none'}{_statuses(found)}")
        if not found and len(" ".join(texts).split()) > 1:
            lines.append("each --find must be there exactly, so try one word; a name may be only in an email address")
        lines += [
            line
            for (_, hit), thread in zip(shown, data["threads"], strict=True)
            for line in _thread_lines(thread, hit, display)
        ]
        if rest := list(found)[len(shown) :]:
            lines.append(
                f"… {len(rest):,} more; raise --limit: {listed([repr(name[:80]) for name in rest[:100]], 300)}"
            )
    return activity.report(data, lines, "--limit and --since narrow it; --json has them all", is_crossed=is_found)


def _coverage(activity: Activity, hits: Hits, total: int) -> tuple[dict[str, Any], list[str]]:
    """A store leaves out threads that ended before the window, and those that certainly do not match."""
    coverage, selection = activity.coverage, activity.selection
    late_or_early = sum(not hit.is_in_window for hit in hits.threads.values())
    listed_threads = len(hits.threads) if coverage.threads_in_window is None else coverage.threads_in_window
    searched = listed_threads - late_or_early
    outside = late_or_early + (coverage.threads_in_store or listed_threads) - listed_threads
    lines = [f"searched: {counted(searched, 'thread')}; outside the window: {outside or 'none'}"]
    if not total and selection.meta:
        keys = f"the keys seen are {listed(sorted(hits.keys), 200)}" if hits.keys else "--find looks in every key"
        lines.append(f"no run has that metadata and matches; {keys}")
    return {"total": total, "searched": searched, "outside_window": outside}, lines


def _statuses(found: Mapping[str, Hit]) -> str:
    counts = collections.Counter(hit.ending.status for hit in found.values())
    return f" ({', '.join(f'{count:,} {status}' for status, count in counts.most_common())})" if counts else ""


def _thread_data(thread_id: str, hit: Hit, command: str, display: Display) -> dict[str, Any]:
    is_long = hit.ending.turn > 5 and hit.matches
    turn = f" --turn {hit.matches[0].turn}" if is_long else ""
    about = {
        "thread_id": thread_id,
        "status": hit.ending.status,
        "detail": hit.ending.detail,
        "last_time": times.from_epoch(hit.ending.last_time),
        "turns": hit.ending.turn,
        "metadata": hit.metadata,
        "match_count": hit.count,
        "command": f"{command} --thread-id={shell_word(thread_id)}{turn}",
    }
    return display.record(about) | {"matches": [_match_data(match, display) for match in hit.matches]}


def _match_data(match: ShownMatch, display: Display) -> dict[str, Any]:
    about = {"time": times.from_epoch(match.time), "turn": match.turn, "kind": match.kind, "name": match.name}
    return display.record(about) | {"part": match.part, "text": match.text, "reply": match.reply}


def _thread_lines(thread: Mapping[str, Any], hit: Hit, display: Display) -> Iterator[str]:
    detail = f": {display.text(thread['detail'], 150)}" if thread["detail"] else ""
    metadata = [
        f"{display.text(key, 40)}={display.preview(value, 60, key)}"
        for key, value in (hit.metadata or {}).items()
        if key != "run_id"
    ]
    about = listed([counted(thread["turns"], "turn"), *metadata], 200)
    yield f"--- {thread['thread_id'][:200]!r} ({about}) {thread['status']}{detail} ---"
    for match in hit.matches:
        when = f"{times.timestamp(times.from_epoch(match.time))} " if match.time else ""
        who = (
            "metadata: "
            if match.part == "metadata"
            else display.text(match.name or "", 80)
            if match.kind == TOOL
            else f"{match.kind}: "
        )
        yield f"  {when}turn {match.turn} {who}{match.text}"
        if match.reply and match is next(
            other for other in reversed(hit.matches) if other.turn == match.turn and other.reply
        ):
            yield f"    the turn's last reply: {match.reply}"
    if hit.count > len(hit.matches):
        yield f"  … {hit.count - len(hit.matches):,} more in it"
    yield f"  open: {thread['command'][:600]}"


def _row_data(row: list[Any]) -> list[Any]:
    return [cell.hex() if isinstance(cell, bytes) else Display(show_secrets=True).data(cell) for cell in row]


def _answer_lines(answer: Answer, display: Display) -> Iterator[str]:
    yield f"rows: {answer.total or 'none'}"
    yield " | ".join(display.text(column, 60) for column in answer.columns)
    for row in answer.rows:
        yield " | ".join("NULL" if cell is None else display.text(str(cell), _CELL) for cell in row)
    if answer.total > len(answer.rows):
        yield f"… {answer.total - len(answer.rows):,} more rows; raise --limit, or use --json"
