"""Which repeats are loops."""

import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..errors import WrongCall
from ..times import from_epoch
from .repeats import GOOD_EDIT, NO_ERROR, NO_TIME, WIDTH, Repeats, Step

LOOP, WARN = "loop", "warn"
_ROUNDS = 3  # of a cycle, for a warning


@dataclass(frozen=True)
class Rule:
    more_than: int = 5
    warn_at: int = 4
    calls: int = 30
    seconds: float = 600
    allowances: Mapping[str, int] = field(default_factory=dict)  # by a tool's name or a pattern: its own `more_than`
    across_turns: bool = False

    def limits(self, tool: str) -> tuple[int, int]:
        """The counts at which a tool gets a warning, and is in a loop."""
        allowed = next((it for name, it in self.allowances.items() if fnmatch.fnmatchcase(tool, name)), None)
        return (
            (min(self.warn_at, self.more_than + 1), self.more_than + 1)
            if allowed is None
            else (allowed + 1, allowed + 1)
        )


@dataclass(frozen=True)
class Loop:
    run: str
    tool: str
    count: int
    level: str
    kind: str  # same call, same error, similar arguments, or of nodes: same steps, same nodes
    arguments: Any  # of the first call
    variants: int  # of the arguments
    result: Any
    result_is_identical: bool | None  # or else the same only with its times and ids masked
    cycle: Sequence[str]  # the tools of one round, if it is part of one
    edits_between: bool
    first_time: datetime | None
    last_time: datetime | None
    seconds: float | None
    tokens: int | None  # input and output of the model calls that asked
    first_where: str | None
    last_where: str | None


@dataclass(frozen=True)
class Diversity:
    run: str
    calls: int
    distinct: int  # tool and arguments
    diversity: float


def allowances_of(given: Mapping[str, Any]) -> dict[str, int]:
    for tool, count in given.items():
        if not str(count).isdecimal():
            raise WrongCall(f"the allowance of {tool!r} is not a whole number", "write it like poll_job=100")
    return {tool: int(count) for tool, count in given.items()}


def diversities(repeats: Repeats) -> Iterator[Diversity]:
    for run, numbers in repeats.runs.items():
        calls, distinct = len(numbers) // WIDTH, len(set(numbers[::WIDTH]))
        yield Diversity(run, calls, distinct, round(distinct / calls, 2))


def find_loops(repeats: Repeats, rule: Rule, by_time: bool) -> list[Loop]:
    """The worst first. `by_time` is for a source whose rows may come in any order."""
    found: list[Loop] = []
    fewest = min(_ROUNDS, rule.warn_at, rule.more_than + 1, *(it + 1 for it in rule.allowances.values()))
    names = list(repeats.names)
    for run, numbers in repeats.runs.items():
        errors = [(error,) for error in numbers[2::WIDTH] if error not in (NO_ERROR, GOOD_EDIT)]
        marks = [*zip(numbers[::WIDTH], numbers[1::WIDTH], strict=True), *errors]
        if len(marks) - len(set(marks)) + 1 < fewest or max(Counter(marks).values()) < fewest:
            continue
        steps = repeats.steps_of(run)
        is_timed = by_time and all(step.time != NO_TIME for step in steps)
        steps.sort(key=lambda step: (step.time if is_timed else 0, step.seq))
        is_whole = rule.across_turns or repeats.similarity
        for _, turn in itertools.groupby(steps, key=lambda step: 0 if is_whole else step.turn):
            found += _Turn(run, list(turn), repeats, rule, names).loops(fewest)
    return sorted(found, key=lambda loop: (loop.level != LOOP, -loop.count))


class _Turn:
    def __init__(self, run: str, steps: list[Step], repeats: Repeats, rule: Rule, names: list[str]) -> None:
        self.run = run
        self.steps = steps
        self.repeats = repeats
        self.rule = rule
        self.names = names
        self.marks = [step[:2] for step in steps]
        seen: set[int] = set()
        self.edits = [0]  # new edits before each step
        for step in steps:
            self.edits.append(self.edits[-1] + (step.error == GOOD_EDIT and step.call not in seen))
            seen.add(step.call)

    def loops(self, fewest: int) -> Iterator[Loop]:
        errors: dict[tuple[int, int], list[int]] = {}
        calls: dict[tuple[int, int], list[int]] = {}
        for at, step in enumerate(self.steps):
            if step.error in (NO_ERROR, GOOD_EDIT):
                calls.setdefault(self.marks[at], []).append(at)
            else:  # the same failing call is a case of the same error
                errors.setdefault((step.error, 0), []).append(at)
        for is_error, groups in ((True, errors), (False, calls)):
            for places in groups.values():
                for episode in self._episodes(places, split_at_edits=not is_error) if len(places) >= fewest else ():
                    if len(episode) >= fewest and (loop := self._judged(episode, is_error)):
                        yield loop

    def _is_near(self, earlier: int, later: int) -> bool:
        start, end = self.steps[earlier].time, self.steps[later].time
        is_timed = NO_TIME not in (start, end)
        if is_timed and end - start <= self.rule.seconds * 1000:
            return True
        return later - earlier < self.rule.calls and not (is_timed and self.repeats.similarity)

    def _episodes(self, places: list[int], split_at_edits: bool) -> Iterator[list[int]]:
        episode = places[:1]
        for earlier, later in itertools.pairwise(places):
            is_edited = split_at_edits and not self.repeats.similarity and self.edits[later] > self.edits[earlier + 1]
            if is_edited or not self._is_near(earlier, later):
                yield episode
                episode = []
            episode.append(later)
        yield episode

    def _most_in_a_window(self, places: list[int]) -> int:
        most = start = 0
        for end, place in enumerate(places):
            while not self._is_near(places[start], place):
                start += 1
            most = max(most, end - start + 1)
        return most

    def _cycle(self, places: list[int]) -> tuple[int, list[str]]:
        """The most whole rounds in a row that these calls take part in, and the tools of a round."""
        marks, best, tools, end = self.marks, 0, [], 0
        for earlier, later in itertools.pairwise(places):
            if later < end or len(set(marks[earlier:later])) < 2:
                continue
            start, end, period = earlier, later, later - earlier
            while start > 0 and marks[start - 1] == marks[start - 1 + period]:
                start -= 1
            while end < len(marks) and marks[end] == marks[end - period]:
                end += 1
            if (rounds := (end - start) // period) > best:
                best, tools = rounds, [self.names[step.tool] for step in self.steps[earlier:later]]
        return (best, tools) if best >= _ROUNDS else (0, [])

    def _judged(self, places: list[int], is_error: bool) -> Loop | None:
        steps = [self.steps[at] for at in places]
        tool, is_similar = self.names[steps[0].tool], bool(self.repeats.similarity)
        warn_at, loop_at = self.rule.limits(tool)
        rounds, cycle = (0, []) if is_similar else self._cycle(places)
        most = max(rounds, self._most_in_a_window(places))
        has_allowance = (warn_at, loop_at) != self.rule.limits("\0")
        if has_allowance and most > self.rule.more_than:  # an allowance may be more than a window holds
            most = len(places)
        if most < warn_at and (not rounds or has_allowance):
            return None
        # A test that fails alike after each new edit is worth a look, but the agent is not repeating itself.
        is_edited = is_error and all(self.edits[b] > self.edits[a + 1] for a, b in itertools.pairwise(places))
        sample = next(filter(None, map(self.repeats.sample_of, steps)), None)
        times = [step.time / 1000 for step in steps if step.time != NO_TIME]
        tokens = [step.tokens for step in steps if step.tokens >= 0]
        return Loop(
            run=self.run,
            tool=tool,
            count=len(places),
            level=LOOP if most >= loop_at and not is_edited else WARN,
            kind="similar arguments" if is_similar else "same error" if is_error else "same call",
            arguments=sample.arguments if sample else None,
            variants=len({step.call for step in steps}),
            result=sample.result if sample else None,
            result_is_identical=len({step.exact_result for step in steps}) == 1 if sample else None,
            cycle=cycle,
            edits_between=is_edited,
            first_time=from_epoch(min(times, default=None)),
            last_time=from_epoch(max(times, default=None)),
            seconds=max(times) - min(times) if times else None,
            tokens=sum(tokens) if tokens else None,
            first_where=self._where(steps[0]),
            last_where=self._where(steps[-1]),
        )

    def _where(self, step: Step) -> str:
        position = step.position if step.position >= 0 else self.repeats.positions[-1 - step.position]
        return f"{self.names[step.place]}{position}"
