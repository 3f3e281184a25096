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
from .outcomes import Cut, Outcome, Reason, Seen, StepId
from .plan import Plan
from .worker import Done, Job, start_worker

# Seeds. One more run shows an id or a time. A choice between two values passes eight of each once in 32,768 steps.
_ONE_MORE_RUN = (1,)
_MANY_MORE_RUNS = (2, 3, 4, 5, 6, 7)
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
    seen: Seen = field(default_factory=Seen)

    def outcomes(self, worker: Child[Job, Done]) -> Mapping[StepId, Sequence[Outcome]]:
        try:
            done = worker.receive()
        except SkillError as error:
            failed = VersionFailed(f"{self.version.label}: {error.cause}", error.remedy)
            failed.version = self.version
            failed.exit_code = error.exit_code
            raise failed from None
        self.seen.add(done.seen)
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
        self._folders = {str(side.version.folder): str(side.version.top) for side in (old, new)}
        self._known_changes: set[Hashable] = set()  # that were borne out, and need no further run
        self._known_places: set[Hashable] = set()  # of those; another change there needs one

    def begin(self, job: Job) -> None:
        """The workers go on with the next job while one is compared."""
        self.old.first.send(job)
        self.new.first.send(job)

    def compare(self, job: Job) -> list[Comparison]:
        """The oldest of those that were begun."""
        olds = self.old.outcomes(self.old.first)
        news = self.new.outcomes(self.new.first)
        steps = [step for step in {**olds, **news} if self.node is None or step.is_in(self.node)]
        runs = {step: Runs(list(olds.get(step, _NOT_THERE)), list(news.get(step, _NOT_THERE))) for step in steps}
        found = {step: compare(step, *runs[step], self._folders) for step in steps}
        doubted = [comparison for comparison in found.values() if comparison.differences]
        for some in _first_few_and_rest(doubted):  # what the first few teach spares the others most of their runs
            found |= self._borne_out(job, some, runs)
        return list(found.values())

    def _borne_out(
        self, job: Job, doubted: Sequence[Comparison], runs: Mapping[StepId, Runs]
    ) -> dict[StepId, Comparison]:
        """The steps that were run again, compared anew."""
        found: dict[StepId, Comparison] = {}
        for known, key_of, seeds in (
            (self._known_changes, _changes, _ONE_MORE_RUN),
            (self._known_places, _places, _MANY_MORE_RUNS),
        ):
            steps = [comparison.step for comparison in doubted if key_of(comparison) not in known]
            self._run_again(replace(job, seeds=seeds), {step: runs[step] for step in steps})
            found |= {step: compare(step, *runs[step], self._folders) for step in steps}
            doubted = [found[step] for step in steps if found[step].differences]
        self._known_changes.update(_changes(comparison) for comparison in found.values() if not comparison.unstable)
        self._known_places.update(map(_places, doubted))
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


def _first_few_and_rest(doubted: Sequence[Comparison]) -> tuple[list[Comparison], list[Comparison]]:
    """Of the steps that differ at the same places."""
    alike = defaultdict(list)
    for comparison in doubted:
        alike[_places(comparison)].append(comparison)
    first = [comparison for group in alike.values() for comparison in group[:_TO_LEARN_FROM]]
    return first, [comparison for group in alike.values() for comparison in group[_TO_LEARN_FROM:]]


def _changes(comparison: Comparison) -> Hashable:
    return comparison.step.node, *(difference.digest for difference in comparison.differences)


def _places(comparison: Comparison) -> Hashable:
    """A route or an error has no places in it, so there it is the values that must be the same."""
    changes = ((difference.what, change) for difference in comparison.differences for change in difference.changes)
    return comparison.step.node, frozenset((what, change.path or repr(change)) for what, change in changes)
