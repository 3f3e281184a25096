"""The comparisons of all steps, summed up by node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from _shared.checkpoints.langgraph.entries import START

from .comparing import ERROR, REQUEST, ROUTE, Comparison, Difference, What
from .marks import Mark
from .outcomes import MODEL, TOOL, Cut, Outcome, Reason, StepId

_MOST_VARIANTS = 200  # of a group that keep an example
# What ran before such an end led to nothing that was compared.
_IN_VAIN = (Reason.STOPPED, Reason.WENT_ON, Reason.RAISES_IN_BOTH, Reason.NO_ANSWER)
_WENT_ON = (Reason.WENT_ON, Reason.NO_STORE)


@dataclass(frozen=True)
class Example:
    step: StepId
    file: Path | None
    difference: Difference
    place: str  # of the error
    is_on_recorded_write: bool
    is_after_changed_request: bool
    lost_classes: Sequence[str]
    done_without: Cut | None  # in the new version, which went on


@dataclass
class Group:
    what: What
    node: str
    threads: set[str] = field(default_factory=set)
    variants: Counter[bytes] = field(default_factory=Counter)  # the steps of each distinct change
    examples: dict[bytes, Example] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return self.variants.total()

    def commonest(self) -> list[tuple[Example, int]]:
        ranked = self.variants.most_common()
        return [(self.examples[variant], count) for variant, count in ranked if variant in self.examples]


@dataclass
class Gap:
    """Steps that were not compared to their end, for one reason."""

    reason: Reason
    node: str
    only_in: str | None  # the version
    detail: str
    steps: int = 0
    threads: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)


@dataclass
class Totals:
    labels: tuple[str, str]  # of the old version and the new
    recorded: int = 0
    replayed: int = 0  # wholly or in part
    whole: int = 0
    has_evidence: bool = False
    threads: set[str] = field(default_factory=set)
    tools: set[str] = field(default_factory=set)
    unstable: Counter[tuple[str, str]] = field(default_factory=Counter)  # by node and place
    old_marks: set[Mark] = field(default_factory=set)
    new_marks: set[Mark] = field(default_factory=set)
    _groups: dict[tuple[What, str], Group] = field(default_factory=dict)
    _gaps: dict[tuple[Reason, str, str | None], Gap] = field(default_factory=dict)

    def add(self, comparison: Comparison, file: Path | None) -> None:
        step = comparison.step
        is_replayed = comparison.is_whole or any(kind != ERROR for kind in comparison.compared)
        self.recorded += 1
        self.replayed += bool(is_replayed or comparison.differences)
        self.whole += comparison.is_whole
        self.threads.add(step.checkpoint.thread_id)
        self.has_evidence |= bool(comparison.differences) or _is_evidence(comparison)
        self.tools.update(request[TOOL] for request in comparison.new.requests if TOOL in request)
        self.unstable.update({(step.node, ".".join(place)) for place in comparison.unstable})
        if comparison.old.has_run and comparison.new.has_run:
            self.old_marks |= _tested(comparison.old, comparison)
            self.new_marks |= _tested(comparison.new, comparison)
        for difference in comparison.differences:
            self._add_difference(comparison, difference, file)
        if not comparison.is_whole:
            self._add_gap(comparison)

    def groups(self) -> list[Group]:
        order = list(What)
        return sorted(self._groups.values(), key=lambda group: (order.index(group.what), -group.steps, group.node))

    def gaps(self) -> list[Gap]:
        """Those of one version first: the change has caused them."""
        return sorted(self._gaps.values(), key=lambda gap: (gap.only_in is None, -gap.steps, gap.node))

    def _add_difference(self, comparison: Comparison, difference: Difference, file: Path | None) -> None:
        step = comparison.step
        group = self._groups.setdefault((difference.what, step.node), Group(difference.what, step.node))
        variant = difference.digest
        group.threads.add(step.checkpoint.thread_id)
        group.variants[variant] += 1
        if variant not in group.examples and len(group.examples) < _MOST_VARIANTS:
            group.examples[variant] = example_of(comparison, difference, file)

    def _add_gap(self, comparison: Comparison) -> None:
        cut = comparison.cut
        assert cut is not None
        is_cut = [bool(side.cut and side.cut.reason is cut.reason) for side in (comparison.old, comparison.new)]
        only_in = self.labels[is_cut.index(True)] if is_cut.count(True) == 1 else None
        node = "" if cut.reason is Reason.OTHER_GRAPH else comparison.step.node
        gap = self._gaps.setdefault((cut.reason, node, only_in), Gap(cut.reason, node, only_in, cut.detail))
        gap.steps += 1
        gap.threads.add(comparison.step.checkpoint.thread_id)
        gap.compared.update(kind for kind in comparison.compared if kind != ERROR)


def example_of(comparison: Comparison, difference: Difference, file: Path | None) -> Example:
    new = comparison.new
    error = new.error or comparison.old.error
    kind = difference.what.kind
    is_error_of_edges = kind == ERROR and error is not None and error.is_of_edges
    is_route_of_edges = kind == ROUTE and not new.has_ended
    has_asked_otherwise = any(other.what is What.ASKS for other in comparison.differences)
    has_had_a_reply = bool(new.has_ended or new.error) and any(MODEL in request for request in new.requests)
    return Example(
        comparison.step,
        file,
        difference,
        error.place if error else "",
        is_on_recorded_write=is_error_of_edges or is_route_of_edges,
        is_after_changed_request=has_asked_otherwise and has_had_a_reply and kind != REQUEST,
        lost_classes=[name for name in new.lost_classes if name not in comparison.old.lost_classes],
        done_without=new.cut if new.cut and new.cut.reason in _WENT_ON else None,
    )


def _is_evidence(comparison: Comparison) -> bool:
    """A graph's entry runs even where each node fails for want of something."""
    cut = comparison.cut
    is_entry = comparison.step.node.rpartition("/")[2] == START
    return comparison.new.has_run and comparison.old.has_run and not is_entry and not (cut and cut.reason in _IN_VAIN)


def _tested(outcome: Outcome, comparison: Comparison) -> frozenset[Mark]:
    cut = comparison.cut
    is_in_vain = cut is not None and cut.reason in _IN_VAIN
    return outcome.marks_of_edges if is_in_vain else outcome.marks | outcome.marks_of_edges
