"""The tool calls that a thread repeats, and which of those repeats are loops."""

import difflib
import functools
import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..events.likeness import arguments_key, exact_text, intent_key, result_key, steady_result_key
from ..events.records import ERROR, OK, Event
from ..events.threads import Thread
from .excerpts import shortened
from .loop_records import Kind, Level, Loop, period_of
from .rules import LoopRule

_EDIT = re.compile(r"(?i)^(?!.*todo).*(edit|patch|replace|write|create_?file)")
_ROUNDS = 3  # of a cycle, for a warning
_SPELLINGS_COMPARED = 31
_CHARACTERS_COMPARED = 1000


class Call(NamedTuple):
    event: Event
    request: int  # the `seq` of the first call that asked the same in the same context
    intent: int  # the same, where a count of attempts or the like makes no difference
    result: str | None  # without its times and ids; only where there is something to compare it with
    kind: Kind  # of the loop that repeating it would make


class _Spelling(NamedTuple):
    seq: int
    key: str
    text: str


def calls_of(thread: Thread, similarity: float | None = None) -> list[Call]:
    events = thread.tool_calls
    if similarity:
        return list(_calls_by_likeness(events, similarity))
    requests = list(_requests(events))
    intents = list(_intents(events, requests))
    counts = Counter(intents)
    calls = []
    for event, request, intent in zip(events, requests, intents, strict=True):
        if event.outcome == ERROR and event.result is not None:
            calls.append(Call(event, request, intent, steady_result_key(event), Kind.SAME_ERROR))
        else:
            result = steady_result_key(event) if counts[intent] > 1 else None
            calls.append(Call(event, request, intent, result, Kind.SAME_CALL))
    return calls


def call_loops(calls: Sequence[Call], rule: LoopRule) -> Iterator[Loop]:
    if rule.across_turns or rule.similarity:
        yield from _Turn(calls, rule).loops()
        return
    for _, turn in itertools.groupby(calls, key=lambda call: call.event.turn):
        yield from _Turn(list(turn), rule).loops()


def _requests(events: Sequence[Event]) -> Iterator[int]:
    firsts: dict[tuple[str, str | None, str], int] = {}
    for event in events:
        if event.arguments is None:  # hidden, so like no other
            yield event.seq
        else:
            yield firsts.setdefault((event.lane, event.name, arguments_key(event)), event.seq)


def _intents(events: Sequence[Event], requests: Sequence[int]) -> Iterator[int]:
    """Only an unchanged result tells such repeats from progress, so a call with no result keeps its request."""
    uses = Counter(event.name for event in events)
    firsts: dict[tuple[str, str | None, str], int] = {}
    for event, request in zip(events, requests, strict=True):
        if uses[event.name] < _ROUNDS or event.arguments is None or event.result is None:
            yield request
        else:
            yield firsts.setdefault((event.lane, event.name, intent_key(event)), request)


def _calls_by_likeness(events: Sequence[Event], similarity: float) -> Iterator[Call]:
    known: dict[tuple[str, str | None], deque[_Spelling]] = defaultdict(lambda: deque(maxlen=_SPELLINGS_COMPARED))
    for event in events:
        request = event.seq
        if event.arguments is not None:
            spelling = _Spelling(event.seq, arguments_key(event), exact_text(event.arguments))
            earlier = known[event.lane, event.name]
            if alike := _latest_alike(spelling, earlier, similarity):
                request = alike.seq
            else:
                earlier.append(spelling)
        yield Call(event, request, request, None, Kind.SIMILAR_ARGUMENTS)


def _latest_alike(spelling: _Spelling, earlier: Sequence[_Spelling], similarity: float) -> _Spelling | None:
    matcher = difflib.SequenceMatcher(None, "", spelling.text[:_CHARACTERS_COMPARED], autojunk=False)
    for other in reversed(earlier):
        if other.key == spelling.key:
            return other
        if other.text == spelling.text:  # only since an export masked all that differed
            continue
        matcher.set_seq1(other.text[:_CHARACTERS_COMPARED])
        if matcher.quick_ratio() >= similarity and matcher.ratio() >= similarity:
            return other
    return None


class _Turn:
    """Calls that are counted together. A place is an index of them."""

    def __init__(self, calls: Sequence[Call], rule: LoopRule) -> None:
        self.calls = calls
        self.rule = rule

    def loops(self) -> Iterator[Loop]:
        rule = self.rule
        fewest = min(_ROUNDS, rule.warn_at, rule.more_than + 1, *(count + 1 for count in rule.allowances.values()))
        repeats = [places for places in self._places_of_equal_calls() if len(places) >= fewest]
        for places in repeats:
            for episode in self._episodes(places):
                if len(episode) >= fewest and (loop := self._judged(episode)):
                    yield loop

    def _places_of_equal_calls(self) -> list[list[int]]:
        by_error = defaultdict(list)
        by_request = defaultdict(list)
        for place, call in enumerate(self.calls):
            if call.kind is Kind.SAME_ERROR:
                by_error[call.event.lane, call.event.name, call.result].append(place)
            else:
                by_request[call.intent, call.result].append(place)
        return [*by_error.values(), *by_request.values()]

    def _episodes(self, places: list[int]) -> Iterator[list[int]]:
        """The count starts again after a long gap, and for a call that did not fail, after an edit."""
        edits_count = self.calls[places[0]].kind is Kind.SAME_CALL
        episode = places[:1]
        for earlier, later in itertools.pairwise(places):
            if not self._is_near(earlier, later) or (edits_count and self._has_edit_between(earlier, later)):
                yield episode
                episode = []
            episode.append(later)
        yield episode

    def _judged(self, places: list[int]) -> Loop | None:
        first = self.calls[places[0]]
        tool = first.event.name or ""
        rounds, cycle = self._longest_cycle(places)
        most = max(rounds, self._most_in_a_window(places))
        has_allowance = self.rule.allowance(tool) is not None
        if has_allowance and most > self.rule.more_than:  # an allowance may be more than a window holds
            most = len(places)
        if most < self.rule.warning_from(tool) and (has_allowance or not cycle):
            return None
        # A test that fails alike after each new edit is worth a look, but the agent is not repeating itself.
        is_edited = first.kind is Kind.SAME_ERROR and all(
            self._has_edit_between(earlier, later) for earlier, later in itertools.pairwise(places)
        )
        events = [self.calls[place].event for place in places]
        period = period_of(events)
        variants = len({self.calls[place].request for place in places})
        return Loop(
            run=first.event.thread_id,
            tool=tool,
            count=len(places),
            level=Level.LOOP if most >= self.rule.loop_from(tool) and not is_edited else Level.WARN,
            kind=Kind.SIMILAR_ARGUMENTS if first.kind is Kind.SAME_CALL and variants > 1 else first.kind,
            arguments=first.event.arguments,
            variants=variants,
            result=shortened(first.event.result),
            result_is_identical=len({result_key(event) for event in events}) == 1,
            cycle=cycle,
            edits_between=is_edited,
            first_time=period.first,
            last_time=period.last,
            seconds=period.seconds,
            tokens=_tokens_of_asking(events),
            first_where=first.event.where,
            last_where=events[-1].where,
        )

    def _is_near(self, earlier: int, later: int) -> bool:
        is_within_calls = later - earlier < self.rule.calls
        start = self.calls[earlier].event.time
        end = self.calls[later].event.time
        if start is None or end is None:
            return is_within_calls
        return end - start <= self.rule.seconds or (is_within_calls and not self.rule.similarity)

    def _most_in_a_window(self, places: list[int]) -> int:
        most = 0
        start = 0
        for end, place in enumerate(places):
            while not self._is_near(places[start], place):
                start += 1
            most = max(most, end - start + 1)
        return most

    def _longest_cycle(self, places: list[int]) -> tuple[int, list[str]]:
        """The most whole rounds in a row that these calls take part in, and the tools of a round."""
        if self.rule.similarity:
            return 0, []
        most_rounds = 0
        tools = []
        seen = range(0)
        for earlier, later in itertools.pairwise(places):
            if later in seen or len(set(self._exchanges[earlier:later])) < 2:
                continue
            seen = self._recurring(earlier, later)
            rounds = len(seen) // (later - earlier)
            if rounds >= _ROUNDS and rounds > most_rounds:
                most_rounds = rounds
                tools = [call.event.name or "" for call in self.calls[earlier:later]]
        return most_rounds, tools

    def _recurring(self, start: int, end: int) -> range:
        """The places around one round in which it goes on without a break."""
        exchanges = self._exchanges
        length = end - start
        while start > 0 and exchanges[start - 1] == exchanges[start - 1 + length]:
            start -= 1
        while end < len(exchanges) and exchanges[end] == exchanges[end - length]:
            end += 1
        return range(start, end)

    def _has_edit_between(self, earlier: int, later: int) -> bool:
        return self._edits_before[later] > self._edits_before[earlier + 1]

    @functools.cached_property
    def _exchanges(self) -> list[tuple[int, str | None]]:
        return [(call.intent, call.result) for call in self.calls]

    @functools.cached_property
    def _edits_before(self) -> list[int]:
        """For each place, how many edits that worked and were new came before it."""
        counts = [0]
        requests = set()
        for call in self.calls:
            is_edit = call.event.outcome == OK and _is_editor(call.event.name or "")
            counts.append(counts[-1] + (is_edit and call.intent not in requests))
            requests.add(call.intent)
        return counts


def _tokens_of_asking(calls: Sequence[Event]) -> int | None:
    """Each call has its share of the reply that asked for it."""
    shares = [
        ((reply.usage.input or 0) + (reply.usage.output or 0)) // (reply.requests or 1)
        for call in calls
        if (reply := call.asked_by) and reply.usage
    ]
    return sum(shares) if shares else None


@functools.lru_cache(maxsize=1000)
def _is_editor(tool: str) -> bool:
    return bool(_EDIT.match(tool[:200]))
