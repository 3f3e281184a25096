"""Which thread of the first record a turn belongs to, where the second record has it under another name."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from ..events.counterparts import (
    by_content,
    by_id,
    by_tokens,
    has_a_long_id,
    may_meet_in_some_zone,
    period_of,
)
from ..events.drafts import Draft, drafts_of
from ..events.records import ASSISTANT, TOOL, USER
from ..events.threads import Thread, ThreadOrigin
from ..times import Period

_RAREST = 2  # marks of a turn: a stock reply is in thousands


class _Turn(NamedTuple):
    thread_id: str
    number: int
    period: Period | None

    def may_be_at(self, period: Period | None) -> bool:
        return period is None or self.period is None or may_meet_in_some_zone(period, self.period)


class UnmatchedTurns:
    """Turns of the second record under a name that the first does not use, as when spans name no thread.

    Only hashes of what they hold are kept. A long id proves where one belongs; the same words need the same time.
    """

    def __init__(
        self,
        threads: Iterator[Thread],
        read: Callable[[str], Thread | None],
        origin: Callable[[str], ThreadOrigin],
        is_stored: Callable[[str], bool],
    ) -> None:
        self._read = read
        self._origin = origin
        self._is_stored = is_stored
        self._taken: set[tuple[str, int]] = set()
        self._threads = threads

    @functools.cached_property
    def _by_mark(self) -> dict[int, list[_Turn]]:
        found: dict[int, list[_Turn]] = {}
        for thread in self._threads:
            for number, events in _turns_of(thread).items():
                turn = _Turn(thread.id, number, period_of(events))
                for mark in _marks(events):
                    found.setdefault(mark, []).append(turn)
        return found

    def take_for(self, thread: Thread, turns: frozenset[int]) -> list[Thread]:
        if not self._by_mark:
            return []
        taken = [turn for number, events in _turns_of(thread).items() if number in turns for turn in self._take(events)]
        return [_only_turn(whole, turn.number) for turn in taken if (whole := self._read(turn.thread_id))]

    def rest_of(self, thread: Thread) -> Thread:
        return thread.part(lambda event: (thread.id, event.turn) not in self._taken)

    def _take(self, events: Sequence[Draft]) -> list[_Turn]:
        marks = _marks(events)
        proven = dict.fromkeys(turn for mark in marks if marks[mark] for turn in self._free(mark))
        found = proven or self._most_alike(list(marks), period_of(events))
        taken = [turn for turn in found if not self._is_of_another_thread(turn)]
        self._taken.update((turn.thread_id, turn.number) for turn in taken)
        return taken

    def _free(self, mark: int) -> Iterator[_Turn]:
        return (turn for turn in self._by_mark.get(mark, ()) if (turn.thread_id, turn.number) not in self._taken)

    def _most_alike(self, marks: Sequence[int], period: Period | None) -> list[_Turn]:
        """By the rarest marks. Under a name of its own, a turn needs more in common than the user's words."""
        known = sorted(filter(self._by_mark.__contains__, marks), key=lambda mark: len(self._by_mark[mark]))
        shared = Counter(turn for mark in known[:_RAREST] for turn in self._free(mark) if turn.may_be_at(period))
        likely = [turn for turn, count in shared.items() if count > 1 or not self._origin(turn.thread_id).is_named]
        likely.sort(key=lambda turn: (-shared[turn], period.distance(turn.period) if period and turn.period else 0))
        return likely[:1]

    def _is_of_another_thread(self, turn: _Turn) -> bool:
        return self._origin(turn.thread_id).is_named and self._is_stored(turn.thread_id)


def _turns_of(thread: Thread) -> dict[int, list[Draft]]:
    turns: dict[int, list[Draft]] = {}
    for event in drafts_of(thread):
        turns.setdefault(event.turn, []).append(event)
    return turns


def _marks(events: Sequence[Draft]) -> dict[int, bool]:
    """With whether each is proof."""
    marks: dict[Hashable, bool] = {}
    for event in events:
        if event.kind in (USER, ASSISTANT, TOOL):
            marks[by_id(event)] = has_a_long_id(event)
            marks[by_content(event)] = marks[by_tokens(event)] = False
    return {hash(mark): is_proof for mark, is_proof in marks.items() if mark is not None}


def _only_turn(thread: Thread, number: int) -> Thread:
    part = thread.part(lambda event: event.turn == number)
    if number == thread.turn:
        return part
    status = next((run.status for run in thread.runs if run.id == part.events[-1].run_id), None)
    return dataclasses.replace(part, status=status or thread.status, reason=None, doubts=())
