"""What two versions did in one step, side by side."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from _shared.events.outcomes import has_type_of

from .changes import ABSENT, UNTOUCHED, VARIES, Change, changes_in, gist_of, levelled, steady, varying_places
from .outcomes import CALLED, MODEL, STOPPED, SUB_AGENT, Cut, Outcome, Reason, StepId

ERROR, ROUTE, UPDATE, REQUEST = KINDS = ("error", "route", "update", "request")
NO_ERROR = "no error"
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")


class What(Enum):
    """The worst first."""

    NOW_RAISES = "now raises", ERROR
    RAISES_ANOTHER = "raises something else", ERROR
    ROUTES = "routes elsewhere", ROUTE
    WRITES = "writes something else", UPDATE
    ASKS = "asks the model something else", REQUEST
    CALLS = "calls something else", REQUEST
    NO_LONGER_RAISES = "no longer raises", ERROR

    def __init__(self, words: str, kind: str) -> None:
        self.words = words
        self.kind = kind


@dataclass(frozen=True)
class Difference:
    what: What
    changes: Sequence[Change]

    @functools.cached_property
    def digest(self) -> bytes:
        """The same for the same change in any thread."""
        return hashlib.sha256(ascii([self.what.name, *map(gist_of, self.changes)]).encode()).digest()[:8]


@dataclass(frozen=True)
class Comparison:
    step: StepId
    old: Outcome
    new: Outcome
    compared: Sequence[str] = ()  # kinds
    differences: Sequence[Difference] = ()
    unstable: Sequence[tuple[str, ...]] = ()  # each is a kind, and a path in it

    @property
    def is_whole(self) -> bool:
        return self.cut is None

    @property
    def cut(self) -> Cut | None:
        """Why it was not compared to its end."""
        old, new = self.old, self.new
        if new.error and any(difference.what.kind == ERROR for difference in self.differences):
            return None
        recorded = self.step.recorded_error
        if old.error and new.error and (recorded is None or not has_type_of(old.error.text, recorded)):
            return Cut(Reason.RAISES_IN_BOTH, f"{old.error.text} {old.error.place}".strip())
        return new.cut or old.cut


def compare(step: StepId, olds: Sequence[Outcome], news: Sequence[Outcome], folders: Mapping[str, str]) -> Comparison:
    """`olds` and `news` are runs of each version. `folders` says which of the user's each unpacked one stands for."""
    old, new = olds[0], news[0]
    if old.is_of_another_graph and new.is_of_another_graph:
        old = new = Outcome(cut=Cut(Reason.OTHER_GRAPH))
    if not (old.has_run and new.has_run):
        return Comparison(step, old, new)
    compared = [kind for kind in KINDS if _can_compare(kind, step, old, new)]
    differences: list[Difference] = []
    unstable: list[tuple[str, ...]] = []
    for kind in compared:
        if len(olds) == 1 and _part(kind, old) == _part(kind, new):
            continue
        old_parts = [_without_places(_part(kind, run), folders) for run in olds]
        new_parts = [_without_places(_part(kind, run), folders) for run in news]
        before = functools.reduce(steady, old_parts)
        after = functools.reduce(steady, new_parts)
        unstable += dict.fromkeys(varying_places([before, after], (kind,)))
        if before == after:
            continue
        # What only one version varies in is left out too, unless none of its runs does as the other does.
        is_apart = len(olds) > 1 and (_never_agree(before, new_parts) or _never_agree(after, old_parts))
        level = _as_it_is if is_apart else levelled
        if kind == REQUEST:
            differences += _in_requests(before, after, old, new, level)
        elif level(before, after) != before:
            differences.append(_difference(kind, before, level(before, after), new))
    return Comparison(step, old, new, compared, differences, unstable)


def _can_compare(kind: str, step: StepId, old: Outcome, new: Outcome) -> bool:
    have_ended = (old.has_ended, new.has_ended)
    if kind == ERROR:  # a version that was cut might have raised as the record did
        is_old_unknown = bool(step.recorded_error) and not (old.has_ended or old.error)
        return bool(old.error or new.error or all(have_ended)) and not is_old_unknown
    if kind == ROUTE:  # both on what they wrote themselves, or both on the recorded write
        return old.route is not None and new.route is not None and len(set(have_ended)) == 1
    return all(have_ended) if kind == UPDATE else bool(old.requests or new.requests)


def _part(kind: str, outcome: Outcome) -> Any:
    if kind == ERROR:
        return outcome.error.text if outcome.error else None
    if kind == ROUTE:
        return None if outcome.route is None else tuple(outcome.route)  # no list: a route varies as a whole
    return outcome.update if kind == UPDATE else list(outcome.requests)


def _never_agree(agreed: Any, runs_of_other: Sequence[Any]) -> bool:
    """Whether one version is steady at a place where the other varies, and none of the other's runs has that value."""
    of_other = functools.reduce(steady, runs_of_other)
    if levelled(agreed, of_other) != agreed:  # they differ anyway
        return False
    places = [{change.path for change in changes_in(agreed, levelled(agreed, run))} for run in runs_of_other]
    return bool(set.intersection(*places))


def _as_it_is(_before: Any, after: Any) -> Any:
    return after


def _without_places(value: Any, folders: Mapping[str, str]) -> Any:
    """Each version lies in a folder of its own, and each object at an address."""
    if isinstance(value, str):
        for unpacked, real in folders.items():
            value = value.replace(unpacked, real)
        return _ADDRESS.sub("0x…", value)
    if isinstance(value, dict):
        return {_without_places(key, folders): _without_places(item, folders) for key, item in value.items()}
    return [_without_places(item, folders) for item in value] if isinstance(value, list) else value


def _difference(kind: str, before: Any, after: Any, new: Outcome) -> Difference:
    if kind == UPDATE:
        untouched = dict.fromkeys({**before, **after}, UNTOUCHED)
        return Difference(What.WRITES, list(changes_in(untouched | before, untouched | after)))
    if kind == ROUTE:
        return Difference(What.ROUTES, [Change((), _route(before), _route(after))])
    if after is None:
        as_far_as = f", as far as it can be replayed: {new.cut.reason}" if new.cut and not new.has_ended else ""
        return Difference(What.NO_LONGER_RAISES, [Change((), before, NO_ERROR + as_far_as)])
    return Difference(What.RAISES_ANOTHER if before else What.NOW_RAISES, [Change((), before or NO_ERROR, after)])


def _route(nodes: Sequence[str]) -> str:
    if nodes == VARIES:
        return VARIES
    counts = {node: nodes.count(node) for node in nodes}
    return ", ".join(node if count == 1 else f"{node} x{count}" for node, count in counts.items()) or "the end"


def _in_requests(
    before: Any, after: Any, old: Outcome, new: Outcome, level: Callable[[Any, Any], Any]
) -> Iterator[Difference]:
    """In any order, as parallel calls have none. One that a version lacks counts only if that came to its end."""
    if VARIES in (before, after):
        return
    gone = list(before)
    come = []
    for request in after:
        same = next((at for at, other in enumerate(gone) if level(other, request) == other), None)
        if same is None:
            come.append(request)
        else:
            del gone[same]
    for what, is_of_model in ((What.ASKS, True), (What.CALLS, False)):
        left = [request for request in gone if (MODEL in request) == is_of_model]
        right = [request for request in come if (MODEL in request) == is_of_model]
        changes = [
            change
            for old_request, new_request in zip(left, right, strict=False)
            for change in changes_in(old_request, level(old_request, new_request))
        ]
        if new.has_ended:
            changes += [Change(("calls",), _named(request), ABSENT) for request in left[len(right) :]]
        if old.has_ended:
            changes += [Change(("calls",), ABSENT, _named(request)) for request in right[len(left) :]]
        if changes:
            yield Difference(what, changes)


def _named(request: Mapping[str, Any]) -> str:
    kind = next(kind for kind in CALLED if kind in request)
    if kind == STOPPED:
        return str(request[kind])
    return f"a {kind}" if kind == SUB_AGENT else f"the {kind} {request[kind]}"
