"""From the flags to a report."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from _shared import cli, times
from _shared.checkpoints.langgraph.entries import Key
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.records import ThreadFilter
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_source, require_langgraph
from _shared.databases.batches import by_bytes
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed, shell_word
from _shared.display.values import Masked
from _shared.errors import WrongCall
from _shared.settings import Backend

from .graphs import Graphs
from .heads import heads_of
from .judging import Judge
from .verdicts import BLOCKED, CAUTION, READY, UNKNOWN, Verdict

_ORDER = (BLOCKED, UNKNOWN, READY)


def verdicts(backend: Backend, args: argparse.Namespace, script: str) -> Report:
    display, found, total = Display(args.show_secrets), list[Verdict](), 0
    with open_source(backend, no_graph=args.no_graph) as opened, contextlib.ExitStack() as exits:
        source = require_langgraph(opened, "resume")
        judge = Judge(backend, source, Graphs(source, exits))
        with output.progress("reading", lambda: f"{total:,} threads"):
            for keys in [[head_key(source, args.thread_id)]] if args.thread_id else _pages(source, args):
                total += len(keys)
                heads = (head for head in heads_of(source, keys) if head.is_open or args.thread_id)
                for batch in by_bytes((head, head.entry.size) for head in heads):
                    found += judge.verdicts(batch)
        origin = {"source": source.store.label, "graph": judge.graphs.label, "warnings": backend.warnings}
    found.sort(key=lambda verdict: (_ORDER.index(verdict.verdict), not verdict.reasons))
    counts = Counter(verdict.verdict for verdict in found)
    reasons = Counter(kind for verdict in found for kind in {(it.weight, it.kind) for it in verdict.reasons})
    by_reason = sorted(reasons.items(), key=lambda pair: ((BLOCKED, UNKNOWN, CAUTION).index(pair[0][0]), -pair[1]))
    data = {
        "thread_count": total,
        "counts": {name: counts[name] for name in _ORDER},
        "by_reason": [{"weight": weight, "reason": kind, "threads": count} for (weight, kind), count in by_reason],
        "threads": Masked(display.record(_as_data(verdict)) for verdict in found[: args.limit]),
    }
    lines = []
    if not args.thread_id:
        tallies = ", ".join(f"{counts[name]:,} {name}" for name in _ORDER)
        lines.append(f"threads: {total:,}; {len(found):,} wait, failed, stopped or hold a broken history: {tallies}")
        lines += [f"{count:>6,} {weight}: {display.text(kind, 200)}" for (weight, kind), count in by_reason[:15]]
    shown = found[: args.limit or 10]
    for verdict in shown:
        lines += _lines(verdict, display, cli.command_line(script, args, cli.BACKEND_FLAGS))
    if len(found) > len(shown):
        lines.append(f"… {counted(len(found) - len(shown), 'more thread')}; see --limit and --json")
    doubt = source.store.hidden or ("there are no threads" if not total else None)
    doubt = f"{counted(counts[UNKNOWN], 'thread')} could not be judged" if counts[UNKNOWN] else doubt
    return Report(
        data, lines, origin, check_code=1 if counts[BLOCKED] else 0, unknown=None if counts[BLOCKED] else doubt
    )


def head_key(source: LangGraphSource, wanted: str) -> Key:
    thread = source.thread(select_thread(source, wanted), depth=1)
    if not thread.ids:
        raise WrongCall(f"{source.store.label} has no thread {wanted!r}", "agent-debug-search finds threads")
    return Key(thread.thread_id, "", thread.ids[0])


def _pages(source: LangGraphSource, args: argparse.Namespace) -> Iterator[Sequence[Key]]:
    return (keys for keys, _ in source.store.heads(ThreadFilter(10**9, since=args.since)))


def _as_data(verdict: Verdict) -> dict[str, Any]:
    return {
        "thread_id": verdict.thread_id,
        "verdict": verdict.verdict,
        "status": verdict.status.value,
        "time": verdict.time,
        "due": verdict.due,
        "reasons": [str(reason) for reason in verdict.reasons],
        "can_repair": any(reason.is_of_history for reason in verdict.reasons),
    }


def _lines(verdict: Verdict, display: Display, command: str) -> Iterator[str]:
    due = f"; due: {listed([display.text(node, 80) for node in verdict.due], 200)}" if verdict.due else ""
    yield f"--- {verdict.thread_id[:200]!r}: {verdict.verdict} ({verdict.status}, {times.age(verdict.time)}{due}) ---"
    yield from (display.text(str(reason)) for reason in verdict.reasons[:6])
    if len(verdict.reasons) > 6:
        yield f"… {len(verdict.reasons) - 6:,} more; --json has them"
    if any(reason.is_of_history for reason in verdict.reasons):
        yield f"a script that mends it: {command} --thread-id={shell_word(verdict.thread_id)} --repair > repair.py"
