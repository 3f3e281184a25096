"""Two versions at work on the same threads. A difference counts once further runs of each have borne it out."""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from _shared.backend.guard.account import adopt
from _shared.backend.versions import Version
from _shared.errors import SkillError
from _shared.host.forked import Child
from _shared.settings import Backend

from .comparing import Comparison, compare
from .marks import Mark
from .outcomes import Cut, Outcome, Reason, StepId
from .plan import Plan
from .worker import Done, Job, start_worker

# One more run shows an id or a time. A choice between two values passes eight of each once in 32,768 steps.
_FURTHER_SEEDS = ((1,), (2, 3, 4, 5, 6, 7))
_TO_LEARN_FROM = 10  # steps
_NOT_THERE = (Outcome(cut=Cut(Reason.CHANGED)),)


class Runs(NamedTuple):
    """Of one step."""

    olds: list[Outcome]
    news: list[Outcome]


class VersionFailed(SkillError):
    """Its graph cannot be imported, say."""

    version: Version


@dataclass
class Side:
    """A version's workers. The second is another process, so that a value made at import is seen to vary too."""

    version: Version
    first: Child[Job, Done]
    second: Child[Job, Done]
    marks: set[Mark] = field(default_factory=set)
    graph_names: set[str] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)

    def outcomes(self, worker: Child[Job, Done]) -> Mapping[StepId, Sequence[Outcome]]:
        try:
            done = worker.receive()
        except SkillError as error:
            failed = VersionFailed(f"{self.version.label}: {error.cause}", error.remedy)
            failed.version = self.version
            failed.exit_code = error.exit_code
            raise failed from None
        self.marks |= done.marks
        self.graph_names.update(done.graph_names)
        self.notes.update(done.notes)
        adopt(done.guard)
        return done.outcomes


def open_side(backend: Backend, version: Version, plan: Plan, exits: contextlib.ExitStack) -> Side:
    first, second = (exits.enter_context(contextlib.closing(start_worker(backend, version, plan))) for _ in range(2))
    return Side(version, first, second)


class Pair:
    def __init__(self, old: Side, new: Side, node: str | None) -> None:
        self.old = old
        self.new = new
        self.node = node
        self.nodes: set[str] = set()  # of all the steps, whatever `node` is
        self._folders = {str(side.version.folder): str(side.version.top) for side in (old, new)}
        # For differences that were borne out: how many of the further rounds those at the same places need.
        self._rounds: dict[Hashable, int] = {}

    def begin(self, job: Job) -> None:
        """The workers go on with the next job while one is compared."""
        self.old.first.send(job)
        self.new.first.send(job)

    def compare(self, job: Job) -> list[Comparison]:
        """The oldest of those that were begun."""
        olds = self.old.outcomes(self.old.first)
        news = self.new.outcomes(self.new.first)
        self.nodes.update(step.node for step in news)
        steps = [step for step in {**olds, **news} if self.node is None or is_in_node(step, self.node)]
        runs = {step: Runs(list(olds.get(step, _NOT_THERE)), list(news.get(step, _NOT_THERE))) for step in steps}
        found = {step: compare(step, *runs[step], self._folders) for step in steps}
        doubted = {step: _places(comparison) for step, comparison in found.items() if comparison.differences}
        firsts = {step: doubted.pop(step) for step in _first_few(doubted)}
        for some in (firsts, doubted):  # what the first few teach spares the others most of their runs
            found |= self._borne_out(job, some, runs)
        return list(found.values())

    def _borne_out(
        self, job: Job, doubted: Mapping[StepId, Hashable], runs: Mapping[StepId, Runs]
    ) -> dict[StepId, Comparison]:
        """The steps that were run again, compared anew."""
        found = {}
        for done, seeds in enumerate(_FURTHER_SEEDS):
            steps = [step for step, places in doubted.items() if self._rounds.get(places, len(_FURTHER_SEEDS)) > done]
            self._run_again(replace(job, seeds=seeds), {step: runs[step] for step in steps})
            found |= {step: compare(step, *runs[step], self._folders) for step in steps}
            doubted = {step: doubted[step] for step in steps if found[step].differences}
        for step, places in doubted.items():
            rounds = 1 if found[step].unstable else 0
            self._rounds[places] = max(self._rounds.get(places, 0), rounds)
        return found

    def _run_again(self, job: Job, runs: Mapping[StepId, Runs]) -> None:
        if not runs:
            return
        checkpoints = {step.checkpoint for step in runs}
        job = replace(job, thread_ids=sorted({key.thread_id for key in checkpoints}), checkpoints=checkpoints)
        self.old.second.send(job)
        self.new.second.send(job)
        olds = self.old.outcomes(self.old.second)
        news = self.new.outcomes(self.new.second)
        for step, so_far in runs.items():
            so_far.olds.extend(outcome for outcome in olds.get(step, ()) if outcome.has_run)
            so_far.news.extend(outcome for outcome in news.get(step, ()) if outcome.has_run)


def _first_few(doubted: Mapping[StepId, Hashable]) -> list[StepId]:
    """Of the steps that differ at the same places."""
    alike = defaultdict(list)
    for step, places in doubted.items():
        alike[places].append(step)
    return [step for steps in alike.values() for step in steps[:_TO_LEARN_FROM]]


def is_in_node(step: StepId, node: str) -> bool:
    return f"{step.node}/".startswith(f"{node}/")


def _places(comparison: Comparison) -> Hashable:
    """A route or an error has no places in it, so there it is the values that must be the same."""
    changes = ((difference.what, change) for difference in comparison.differences for change in difference.changes)
    return comparison.step.node, frozenset((what, change.path or repr(change)) for what, change in changes)
