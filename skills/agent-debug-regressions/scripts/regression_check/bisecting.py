"""The first commit at which a step of one thread raises, or goes another way, than it does at a good one."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from _shared.backend.git import CommitHeader
from _shared.backend.versions import commits_between, merged_branches, unpacked
from _shared.display import output
from _shared.display.report import Field, Part, Report, Rows, origin_with
from _shared.display.text import counted, listed
from _shared.display.values import Record
from _shared.display.wording import Listed, Text, Verbatim
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .choosing import Choice
from .collect import require_node
from .comparing import ERROR, ROUTE, Comparison, Difference, What
from .groups import Example, example_of
from .outcomes import StepId
from .pairs import Pair, Side, VersionFailed, open_side
from .plan import Plan
from .report import CommandOf, example_data, example_parts
from .worker import Job

_MOST_ONE_BY_ONE = 100  # commits


@dataclass(frozen=True)
class Culprit:
    commit: CommitHeader
    comparison: Comparison
    rivals: Sequence[CommitHeader]  # skipped commits just before it, any of which may be the one


class _Search:
    def __init__(self, backend: Backend, plan: Plan, good: Side, job: Job) -> None:
        self.backend = backend
        self.plan = plan
        self.good = good
        self.job = job
        self.step: StepId | None = None  # that is followed; the first commit that differs decides
        self.by_now: Difference | None = None  # how it differs there
        self.other_nodes: list[str] = []  # that differ there too
        self.verdicts: dict[str, Comparison | None] = {}  # by commit; None where it goes as at the good one
        self.errors_at_good: dict[str, str] = {}  # by node
        self.skipped: dict[str, str] = {}  # why, by commit

    def first_among(self, commits: Sequence[CommitHeader]) -> Culprit | None:
        """If the newest goes well, the step may have been broken and mended since, which halving cannot find."""
        newest = next((at for at in reversed(range(len(commits))) if self._can_tell(commits[at].hash)), None)
        if newest is None:
            return None
        if self.verdicts[commits[newest].hash]:
            return self._by_halving(commits[: newest + 1])
        for at, commit in enumerate(commits[:_MOST_ONE_BY_ONE]):
            if self._can_tell(commit.hash) and self.verdicts[commit.hash]:
                return self._by_halving(commits[: at + 1])
        return None

    def _by_halving(self, commits: Sequence[CommitHeader]) -> Culprit:
        """The last of them differs."""
        low = 0
        high = len(commits) - 1
        while untried := [at for at in range(low, high) if commits[at].hash not in self.skipped]:
            middle = untried[len(untried) // 2]
            if not self._can_tell(commits[middle].hash):
                continue
            if self.verdicts[commits[middle].hash]:
                high = middle
            else:
                low = middle + 1
        comparison = self.verdicts[commits[high].hash]
        assert comparison is not None
        found = Culprit(commits[high], comparison, commits[low:high])
        return found if found.rivals else self._in_merged_branch(found.commit) or found

    def _in_merged_branch(self, merge: CommitHeader) -> Culprit | None:
        for base, tip in merged_branches(self.backend, merge.hash):
            began_well = self._can_tell(base) and not self.verdicts[base]
            if began_well and self._can_tell(tip) and self.verdicts[tip]:
                return self._by_halving(commits_between(self.backend, base, tip))
        return None

    def _can_tell(self, commit: str) -> bool:
        if commit not in self.verdicts and commit not in self.skipped:
            try:
                self._judge(commit, self._compare(commit))
            except VersionFailed as failure:
                if failure.version is self.good.version:
                    raise
                self.skipped[commit] = failure.cause.removeprefix(f"{failure.version.label}: ")
        return commit in self.verdicts

    def _compare(self, commit: str) -> list[Comparison]:
        with unpacked(self.backend, commit, "--bisect") as version, contextlib.ExitStack() as workers:
            pair = Pair(self.good, open_side(self.backend, version, self.plan, workers), self.plan.node)
            pair.begin(self.job)
            with output.progress(f"replaying with {version.label}"):
                comparisons = pair.compare(self.job)
        require_node(self.plan.node, len(comparisons), pair.new.seen.nodes)
        return comparisons

    def _judge(self, commit: str, comparisons: Sequence[Comparison]) -> None:
        followed = [comparison for comparison in comparisons if self.step in (None, comparison.step)]
        told = [comparison for comparison in followed if {ERROR, ROUTE} & set(comparison.compared)]
        if not told:
            cut = next((comparison.cut for comparison in followed if comparison.cut), None)
            self.skipped[commit] = f"the step cannot be replayed: {cut.reason}" if cut else "it has no step to replay"
            return
        self.errors_at_good |= {each.step.node: each.old.error.text for each in told if each.old.error}
        differing = sorted(filter(_worst_of, told), key=_rank)
        if differing and self.step is None:
            self.step = differing[0].step
            self.by_now = _worst_of(differing[0])
            self.other_nodes = sorted({comparison.step.node for comparison in differing} - {self.step.node})
        self.verdicts[commit] = differing[0] if differing else None


def report(backend: Backend, plan: Plan, choice: Choice, good_ref: str, command_of: CommandOf) -> Report:
    commits = commits_between(backend, good_ref, "HEAD")
    if len(choice.threads) != 1:
        ids = listed([repr(thread.thread_id) for thread in choice.threads])
        raise WrongCall(f"--bisect follows one thread, and the flags choose {ids}", "give the whole --thread-id alone")
    (thread,) = choice.threads
    with unpacked(backend, good_ref, "--bisect") as good, contextlib.ExitStack() as workers:
        search = _Search(backend, plan, open_side(backend, good, plan, workers), Job(thread.file, [thread.thread_id]))
        culprit = search.first_among(commits)
    skipped = [Record(commit=commit, reason=reason) for commit, reason in search.skipped.items()]
    if commits and not search.verdicts:
        cause = f"none of the {counted(len(commits), 'commit')} can be tried; the newest: {skipped[0]['reason']}"
        raise Unreadable(cause, "without --bisect, the report says what keeps each step from being replayed")
    data: dict[str, object] = {
        "commit": None,
        "good": good.commit,
        "commits": len(commits),
        "tried": len(search.verdicts),
    }
    parts: list[Part] = [
        Text("tried {:,} of {} after {}", len(search.verdicts), counted(len(commits), "commit"), good.label)
    ]
    if culprit is None:
        parts.append("first commit: none of those; only errors and routes count, and uncommitted changes are not tried")
        for node, error in search.errors_at_good.items():
            parts.append(Text("{:.120} raises at {} already, so try an older commit: {}", node, good.label, error))
    else:
        difference = _worst_of(culprit.comparison)
        assert difference is not None
        example = example_of(culprit.comparison, difference, thread.file)
        commit = culprit.commit
        command = f"{command_of(example, 'pipeline')} --at {commit.hash[:12]}"
        data |= example_data(example, command)
        data |= {"commit": commit.hash, "subject": commit.subject, "or_one_of": [each.hash for each in culprit.rivals]}
        parts += _blame(culprit, example, command, search)
    rows = [Text("skipped {}: {:.200}", Verbatim(commit[:12]), reason) for commit, reason in search.skipped.items()]
    parts.append(Rows(rows, noun="more skipped commits"))
    origin = origin_with(choice.origin, warnings=good.warnings)
    unknown = None if commits else f"there is no commit after {good.label}"
    data |= {"skipped_commits": skipped, "errors_at_good": search.errors_at_good}
    return Report(data, parts, origin, check_code=int(bool(culprit)), unknown=unknown)


def _blame(culprit: Culprit, example: Example, command: str, search: _Search) -> Iterator[Part]:
    commit = culprit.commit
    yield Field("first commit", Text("{} {:.100} ({})", Verbatim(commit.hash), commit.subject, commit.time))
    if culprit.rivals:
        yield Field("or one of the skipped before it", Listed(each.hash[:12] for each in culprit.rivals))
    yield Text("there {:.120} {}", example.step.node, example.difference.what.words)
    yield from example_parts(example, command)
    if search.by_now and search.by_now.digest != example.difference.digest:
        (change,) = search.by_now.changes
        how = Text("since then it {}: {}", search.by_now.what.words, change.after)
        yield Text("{}; --bisect {} finds since when", how, Verbatim(commit.hash[:12]))
    if search.other_nodes:
        yield Field("other nodes that differ by now (--node follows one)", Listed(search.other_nodes))


def _worst_of(comparison: Comparison) -> Difference | None:
    breaks = (What.NOW_RAISES, What.RAISES_ANOTHER, What.ROUTES)
    return next((difference for difference in comparison.differences if difference.what in breaks), None)


def _rank(comparison: Comparison) -> tuple[int, str]:
    """The worst difference, and of those the earliest."""
    difference = _worst_of(comparison)
    assert difference is not None
    return list(What).index(difference.what), comparison.step.checkpoint.id
