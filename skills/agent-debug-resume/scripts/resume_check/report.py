"""The verdicts on a store's threads, as a report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from _shared import times
from _shared.checkpoints.langgraph.entries import Key
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.records import ALL_THREADS, ThreadFilter
from _shared.checkpoints.sources import open_langgraph
from _shared.checks.resuming.graphs import Graphs
from _shared.checks.resuming.heads import head_key
from _shared.checks.resuming.judging import Judge
from _shared.checks.resuming.verdicts import BLOCKED, CAUTION, READY, UNKNOWN, Verdict
from _shared.display import output
from _shared.display.report import Form, Part, Report, Rows, Section
from _shared.display.text import counted, shell_word
from _shared.display.wording import Id, Joined, Listed, Text, Verbatim
from _shared.events.records import Status
from _shared.settings import Backend

_VERDICTS = (BLOCKED, UNKNOWN, READY)
_WEIGHTS = (BLOCKED, UNKNOWN, CAUTION)
_THREADS_SHOWN = 10
_KINDS_OF_REASON_SHOWN = 15
_REASONS_SHOWN = 6  # of one thread


@dataclass(frozen=True)
class Question:
    thread_id: str | None
    since: datetime | None
    no_graph: bool


@dataclass(frozen=True)
class ReasonCount:
    weight: str
    reason: str
    threads: int


@dataclass(frozen=True)
class JudgedThread:
    thread_id: str
    verdict: str
    status: Status
    time: datetime | None
    due: Sequence[str]
    reasons: Sequence[str]
    can_repair: bool


@dataclass(frozen=True)
class Result:
    thread_count: int
    counts: Mapping[str, int]  # of the threads that were judged, by verdict
    by_reason: Sequence[ReasonCount]
    threads: Sequence[JudgedThread]


def check_threads(backend: Backend, question: Question, form: Form, command: str) -> Report:
    """`command` is how this skill is called on the same store."""
    verdicts: list[Verdict] = []
    total = 0
    with open_langgraph(backend, "resume", no_graph=question.no_graph) as source:
        judge = Judge(backend, source, Graphs(source))
        with output.progress("reading", lambda: f"{total:,} threads"):
            for keys in _pages(source, question):
                total += len(keys)
                verdicts += judge.verdicts(keys, only_open=not question.thread_id)
        origin = {"source": source.store.label, "graph": judge.graphs.label, "warnings": backend.warnings}
    result = _result(verdicts, total, form.most_rows(_THREADS_SHOWN, in_json=None))
    parts = [] if question.thread_id else _totals(result, max(form.limit or 0, _KINDS_OF_REASON_SHOWN))
    parts.append(Rows([_section(thread, command) for thread in result.threads], len(verdicts), "more threads"))
    is_blocked = bool(result.counts[BLOCKED])
    return Report(result, parts, origin, check_code=int(is_blocked), unknown=_doubt(result, source.store.hidden))


def _pages(source: LangGraphSource, question: Question) -> Iterable[Sequence[Key]]:
    if question.thread_id:
        return [[head_key(source, question.thread_id)]]
    return (keys for keys, _ in source.store.heads(ThreadFilter(ALL_THREADS, since=question.since)))


def _result(verdicts: Sequence[Verdict], total: int, most_threads: int | None) -> Result:
    ranked = sorted(verdicts, key=lambda verdict: (_VERDICTS.index(verdict.verdict), not verdict.reasons))
    counts = Counter(verdict.verdict for verdict in ranked)
    kinds = Counter(kind for verdict in ranked for kind in _kinds_of_reason(verdict))
    by_reason = [ReasonCount(weight, kind, count) for (weight, kind), count in kinds.items()]
    by_reason.sort(key=lambda row: (_WEIGHTS.index(row.weight), -row.threads))
    threads = [
        JudgedThread(
            verdict.thread_id,
            verdict.verdict,
            verdict.status,
            verdict.time,
            verdict.due,
            [str(reason) for reason in verdict.reasons],
            can_repair=any(reason.is_of_history for reason in verdict.reasons),
        )
        for verdict in ranked[:most_threads]
    ]
    return Result(total, {name: counts[name] for name in _VERDICTS}, by_reason, threads)


def _kinds_of_reason(verdict: Verdict) -> Iterable[tuple[str, str]]:
    return dict.fromkeys((reason.weight, reason.kind) for reason in verdict.reasons)


def _doubt(result: Result, hidden: str | None) -> str | None:
    if result.counts[UNKNOWN]:
        return f"{counted(result.counts[UNKNOWN], 'thread')} could not be judged"
    if hidden:
        return hidden
    return None if result.thread_count else "there are no threads"


def _totals(result: Result, most_reasons: int) -> list[Part]:
    judged = sum(result.counts.values())
    tallies = ", ".join(f"{count:,} {name}" for name, count in result.counts.items())
    reasons = [Text("{:>6,} {}: {:.200}", row.threads, row.weight, row.reason) for row in result.by_reason]
    return [
        Text(
            "threads: {:,}; {:,} wait, failed, stopped or hold a broken history: {}",
            result.thread_count,
            judged,
            tallies,
        ),
        Rows(reasons[:most_reasons], len(reasons), "more reasons"),
    ]


def _section(thread: JudgedThread, command: str) -> Section:
    due = Text("; due: {}", Listed([Text("{:.80}", node) for node in thread.due], 200)) if thread.due else None
    facts = Joined(Text("{}, {}", thread.status, times.age(thread.time)), due)
    parts: list[Part] = list(thread.reasons[:_REASONS_SHOWN])
    if len(thread.reasons) > _REASONS_SHOWN:
        parts.append(Text("… {:,} more; --json has them", len(thread.reasons) - _REASONS_SHOWN))
    if thread.can_repair:
        repair = f"{command} --thread-id={shell_word(thread.thread_id)} --repair > repair.py"
        parts.append(Text("a script that mends it: {}", Verbatim(repair)))
    return Section(Text("{}: {} ({})", Id(thread.thread_id), thread.verdict, facts), parts)
