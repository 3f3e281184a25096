"""From the plan to what was found: choose the threads, replay them in both versions, and see what was left out."""

import contextlib
import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from _shared.backend.versions import Version, changed_files, unpacked, working_tree
from _shared.databases.batches import pages_of
from _shared.display import output
from _shared.display.report import origin_with
from _shared.display.text import listed
from _shared.display.values import as_text
from _shared.errors import WrongCall, did_you_mean
from _shared.settings import Backend

from . import on_workers
from .choosing import Choice, Chosen
from .comparing import Comparison
from .groups import Totals
from .outcomes import Seen
from .pairs import Pair, Side, open_side
from .plan import Plan
from .unreached import Untested, untested
from .worker import Job

_THREADS_A_JOB = 20
_JOBS_A_PAIR = 3  # fewer would not repay its imports


@dataclass(frozen=True)
class Found:
    old: Version
    choice: Choice
    totals: Totals
    has_changes: bool
    untested: Untested
    lacks: Sequence[str]  # what else a replay cannot test
    unused_tools: Sequence[str]  # of --run-tool


def collect(backend: Backend, plan: Plan, choice: Choice, against: str) -> Found:
    new = working_tree(backend)
    jobs = list(_jobs(choice.threads))
    with unpacked(backend, against, "--against") as old:
        files = changed_files(old)
        totals = Totals((old.label, new.label))
        if plan.cluster:
            slices = on_workers.replay(plan.cluster, backend, plan, jobs, old, new)
            before, after, notes = _sum_up(slices, jobs, totals)
            choice = replace(choice, origin=origin_with(choice.origin, notes=notes))
        else:
            before, after = _replay_here(backend, plan, jobs, old, new, totals)
        require_node(plan.node, totals.recorded, after.nodes)
        left_out = untested(
            old.folder,
            new.folder,
            files,
            totals.old_marks | before.marks,
            totals.new_marks | after.marks,
            _text_of_differences(totals),
            before.graph_names | after.graph_names,
        )
    unused_tools = [name for name in plan.options.real_tools if name not in totals.tools]
    lacks = [*after.lacks.values(), *_changed_policies(before, after)]
    return Found(old, choice, totals, bool(files), left_out, lacks, unused_tools)


def _replay_here(
    backend: Backend, plan: Plan, jobs: Sequence[Job], old: Version, new: Version, totals: Totals
) -> tuple[Seen, Seen]:
    count = max(1, min(plan.processes // 2, len(jobs) // _JOBS_A_PAIR))
    with contextlib.ExitStack() as workers:
        pairs = [
            Pair(open_side(backend, old, plan, workers), open_side(backend, new, plan, workers), plan.node)
            for _ in range(count)
        ]
        _replay(jobs, pairs, totals)
    return _seen_by([pair.old for pair in pairs]), _seen_by([pair.new for pair in pairs])


def _sum_up(slices: Iterable[on_workers.Replayed], jobs: Sequence[Job], totals: Totals) -> tuple[Seen, Seen, list[str]]:
    """Gives what each version has met, and notes."""
    before, after = Seen(), Seen()
    databases = set()
    with _progress(jobs, totals):
        for replayed in slices:
            for comparison in replayed.comparisons:
                totals.add(comparison, None)
            before.add(replayed.before)
            after.add(replayed.after)
            databases.add(replayed.other_database)
    return before, after, [f"workers read these threads from {shown}" for shown in sorted(filter(None, databases))]


def _progress(jobs: Sequence[Job], totals: Totals) -> contextlib.AbstractContextManager[None]:
    wanted = sum(len(job.thread_ids) for job in jobs)
    return output.progress("replaying", lambda: f"{len(totals.threads):,} of {wanted:,} threads")


def _seen_by(sides: Sequence[Side]) -> Seen:
    seen = Seen()
    for side in sides:
        seen.add(side.seen)
    return seen


def _changed_policies(before: Seen, after: Seen) -> Iterator[str]:
    for name in sorted(before.policies.keys() | after.policies.keys()):
        if before.policies.get(name) != after.policies.get(name):
            yield f"the {name} has changed, which only a whole run would show"


def require_node(node: str | None, steps: int, nodes: set[str]) -> None:
    if node and nodes and not steps:
        cause = f"--node: these threads have no step of {node!r}{did_you_mean(node, nodes)}"
        raise WrongCall(cause, f"they have: {listed(sorted(filter(None, nodes)), 800)}")


def _jobs(threads: Sequence[Chosen]) -> Iterator[Job]:
    for file, of_file in itertools.groupby(threads, operator.attrgetter("file")):
        ids = [chosen.thread_id for chosen in of_file]
        for page in pages_of(ids, _THREADS_A_JOB):
            yield Job(file, page)


def _replay(jobs: Sequence[Job], pairs: Sequence[Pair], totals: Totals) -> None:
    """The pairs take turns at the jobs, each with a thread here. The results are summed up in the jobs' order."""
    drivers = [ThreadPoolExecutor(1) for _ in pairs]
    results: deque[Future[list[Comparison]]] = deque()
    try:
        for job, (pair, driver) in zip(jobs, itertools.cycle(zip(pairs, drivers, strict=True))):
            pair.begin(job)
            results.append(driver.submit(pair.compare, job))
        with _progress(jobs, totals):
            for job in jobs:
                for comparison in results.popleft().result():
                    totals.add(comparison, job.file)
    finally:
        for driver in drivers:
            driver.shutdown(wait=False, cancel_futures=True)


def _text_of_differences(totals: Totals) -> str:
    examples = (example for group in totals.groups() for example in group.examples.values())
    changes = (change for example in examples for change in example.difference.changes)
    return "\n".join(dict.fromkeys(_words(part) for change in changes for part in change))


def _words(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_words(item)}" for key, item in value.items())
    return "\n".join(map(_words, value)) if isinstance(value, list | tuple) else as_text(value)
