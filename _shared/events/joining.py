"""One thread from two records of it. The first has the messages; the second adds what it alone knows."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..files.inputs import Doubt
from .completing import RecordKind, complete, disagree, is_sum, less_what_is_counted, raised_behind
from .counterparts import Counterparts, by_id, is_inner, is_model_call, is_work, period_of
from .drafts import Draft, Recorded, drafts_of, thread_of
from .records import ASSISTANT, ERROR, INTERRUPT, OK, RESUME, STEP, TOOL, UNANSWERED, USER, Note, Status, graph_around
from .releases import with_both
from .threads import Thread

_WORK = (USER, ASSISTANT, TOOL, STEP)


@dataclass(frozen=True)
class JoinResult:
    thread: Thread
    turns: frozenset[int]  # of the first record, in which something was asked or called
    unknown_turns: frozenset[int]  # those of them that the second lacks


class _Place(NamedTuple):
    """Of an event in the joined thread."""

    beside: int  # the place of an event of the first record
    side: int  # below 0 before it, above 0 after it
    order: int


def joined(first: Thread, seconds: Sequence[Thread], ours: RecordKind, theirs: RecordKind) -> JoinResult:
    """`seconds` are the parts of the thread that the second record holds under different names."""
    turns = frozenset(event.turn for event in first.events if event.kind in (USER, TOOL) or event.is_model_call)
    other = _in_one_row(first.id, seconds)
    other = _without_failed_attempts(other) if theirs.is_exact else other
    if not other:
        return JoinResult(first, turns, turns)
    first_drafts = drafts_of(first)
    if _has_messages(other) and not _has_messages(first_drafts):
        thread = _Join(other, first_drafts, theirs, ours).thread(dataclasses.replace(seconds[-1], id=first.id), first)
        known = turns
    else:
        join = _Join(first_drafts, other, ours, theirs)
        known = frozenset(join.pairs.stretches[place][0].turn for place in join.pairs.homes.values())
        thread = join.thread(first, seconds[-1])
    doubts = (*first.doubts, *(as_harmless(doubt) for second in seconds for doubt in second.doubts))
    return JoinResult(dataclasses.replace(thread, doubts=doubts), turns, turns - known)


def as_harmless(doubt: Doubt) -> Doubt:
    """Of a second record, which must not make a report less sure than it would be without it."""
    return dataclasses.replace(doubt, loses_data=False)


def has_work(thread: Thread) -> bool:
    """A web request's span may carry a session's id, and may fail, with no agent in it."""
    return any(event.kind in _WORK for event in thread.events)


def _in_one_row(thread_id: str, threads: Sequence[Thread]) -> list[Draft]:
    drafts: list[Draft] = []
    for thread in threads:
        earlier_turns = max((draft.turn for draft in drafts), default=0)
        worked = {event.run_id for event in thread.events if event.kind in _WORK}
        for draft in drafts_of(thread):
            draft.thread_id = thread_id
            draft.turn += earlier_turns
            if draft.run_id is None or draft.run_id in worked:
                drafts.append(draft)
    return drafts


def _without_failed_attempts(events: Sequence[Draft]) -> list[Draft]:
    """Where the replies are hidden, each attempt at a call is an event. No model call stands between two of them."""
    last_calls: dict[str, dict[Hashable, Draft]] = defaultdict(dict)  # by graph
    retries: dict[Draft, Draft] = {}
    for event in events:
        calls = last_calls[graph_around(event.path)]
        if is_model_call(event):
            calls.clear()
        elif event.kind == TOOL and event.asked_by is None:
            earlier = calls.get((event.call_id, event.name))
            if earlier and _is_tried_again(earlier, event):
                retries[earlier] = event
            calls[event.call_id, event.name] = event
    for event in events:
        while event.parent in retries:
            event.parent = retries[event.parent]
    return [event for event in events if event not in retries]


def _is_tried_again(earlier: Draft, later: Draft) -> bool:
    """A call that waits for approval has a span with no result. Without an id, a resumed run begins with its next."""
    is_open = earlier.outcome != OK or earlier.result is None
    return is_open and (later.call_id is not None or earlier.run_id != later.run_id)


def _has_messages(events: Sequence[Draft]) -> bool:
    return any(event.text and event.kind in (USER, ASSISTANT) for event in events)


class _Join:
    def __init__(self, first: list[Draft], second: list[Draft], ours: RecordKind, theirs: RecordKind) -> None:
        self.first = first
        self.second = second
        self.ours = ours
        self.theirs = theirs
        self.pairs = Counterparts(first, second)
        self.endings = {event.run_id: event.ending for event in second if event.ending}
        self.places = {event: _Place(place, 0, 0) for place, event in enumerate(first)}
        self.own_turns: list[list[Draft]] = []  # the pieces that only the second record knows

    def thread(self, first: Thread, second: Thread) -> Thread:
        self._note_what_the_second_lacks()
        self._place_the_seconds_events()
        self._count_sums_once()
        self._use_one_clock()
        last_step_inside = {event.parent: event.outcome for event in self.second if event.kind == STEP}
        for theirs, ours in self.pairs.in_first.items():
            is_explained = last_step_inside.get(theirs) == ERROR  # by the error of an agent that ran inside it
            if not is_explained and (error := raised_behind(ours, theirs)):
                self.places[error] = self.places[ours]._replace(side=1, order=-1)
            complete(ours, theirs, self.ours, self.theirs)
        is_settled = self._settle_open_ends()
        self._share_the_runs()
        events = sorted(self.places, key=self.places.__getitem__)
        self._number(events)
        self._end_runs(events)
        is_theirs = is_settled or (bool(self.own_turns) and events[-1] in self.own_turns[-1])
        standing = second if is_theirs else first
        return thread_of(first.id, events, Recorded(standing.status, standing.reason))

    def _place_the_seconds_events(self) -> None:
        """Each stands after the paired event that it follows. A turn of its own stands between two others."""
        pairs = self.pairs
        order = itertools.count()
        last_stretch = -1
        for piece in pairs.pieces:
            if piece[0] not in pairs.homes and all(event.kind == STEP for event in piece):
                continue  # nothing was said or called in it
            if piece[0] not in pairs.homes:
                last_stretch = self._stretch_before(piece, last_stretch)
                end = self.places[pairs.stretches[last_stretch][-1]].beside if last_stretch >= 0 else -1
                self.places.update({event: _Place(end, 2, next(order)) for event in piece})
                self.own_turns.append(piece)
                continue
            last_stretch = pairs.homes[piece[-1]]
            beside, side = self._start_of(piece)
            for event in piece:
                if ours := pairs.in_first.get(event):
                    beside, side = max((beside, side), (self.places[ours].beside, 1))
                elif not self._is_said_already(event):
                    beside = self._after_a_pause(beside) if side > 0 and is_model_call(event) else beside
                    self.places[event] = _Place(beside, side, next(order))
                    self._adopt(event, self.first[beside])

    def _after_a_pause(self, beside: int) -> int:
        """Where only the first record has a question and its answer, the model was next called after them."""
        for place in range(beside + 1, len(self.first)):
            event = self.first[place]
            if event in self.pairs.in_second or event.kind not in (STEP, INTERRUPT, RESUME):
                break
            beside = place if event.kind == RESUME else beside
        return beside

    def _start_of(self, piece: Sequence[Draft]) -> tuple[int, int]:
        if ours := next(filter(None, map(self.pairs.in_first.get, piece)), None):
            return self.places[ours].beside, -1
        stretch = self.pairs.stretches[self.pairs.homes[piece[0]]]
        start = (piece[0].time or 0) + self.pairs.shift
        earlier = [event for event in stretch if event.kind == USER or (event.time or 0) <= start]
        return (self.places[earlier[-1]].beside, 1) if earlier else (self.places[stretch[0]].beside, -1)

    def _stretch_before(self, piece: Sequence[Draft], at_least: int) -> int:
        """The second record may lack the turns before it too."""
        pairs = self.pairs
        piece_period = period_of(piece, pairs.shift)
        known = set(pairs.homes.values())
        place = at_least
        while place + 1 < len(pairs.stretches) and place + 1 not in known:
            following = period_of(pairs.stretches[place + 1])
            if piece_period and following and following.start > piece_period.start:
                break
            place += 1
        return place

    def _is_said_already(self, event: Draft) -> bool:
        """A span has the run's input in its own form."""
        if Note.PROMPT in event.notes:
            return any(ours.text == event.text for ours in self.first)
        stretch = self.pairs.stretches[self.pairs.homes[event]]
        return event.kind == USER and any(ours.kind == USER for ours in stretch)

    def _same_call(self, event: Draft) -> Draft | None:
        stretch = self.pairs.stretches[self.pairs.homes[event]] if event.call_id and not is_inner(event) else ()
        return next((ours for ours in stretch if ours.kind == TOOL and by_id(ours) == by_id(event)), None)

    def _adopt(self, event: Draft, neighbour: Draft) -> None:
        """An event that only the second record has, in a turn that both know."""
        event.turn = neighbour.turn
        event.branch = neighbour.branch
        if graph_around(event.path) == graph_around(neighbour.path) and not event.lane:
            event.lane = neighbour.lane if not is_inner(neighbour) else ""
        may_be_stored = not self.ours.has_steps or event.asked_by is None or event.asked_by in self.pairs.in_first
        is_the_models = event.asked_by is not None or not self.theirs.is_exact
        if event.kind == ASSISTANT and not is_inner(event):
            event.note(Note.NOT_STORED)
        elif event.kind == TOOL and self._same_call(event):
            if event.outcome == OK:
                event.note(Note.RAN_AGAIN)
                disagree(event, f"this call ran again in {self.theirs.name}, and not in {self.ours.name}")
        elif _has_run(event) and is_the_models and may_be_stored and not is_inner(event):
            disagree(event, f"this call is in {self.theirs.name}, and not in {self.ours.name}")

    def _note_what_the_second_lacks(self) -> None:
        """Only in a run that it has whole, and only calls of a kind that it records."""
        pairs = self.pairs
        whole = {
            (pairs.stretch_of[ours], ours.run_id)
            for theirs, ours in pairs.in_first.items()
            if ours.kind != USER and self.endings.get(theirs.run_id) in (None, Status.FINISHED)
        }
        tools = {event.name for event in self.second if event.kind == TOOL}
        has_models = self.theirs.is_exact and any(map(is_model_call, self.second))
        for event in self.first:
            if event in pairs.in_second or (pairs.stretch_of[event], event.run_id) not in whole:
                continue
            is_recorded_tool = event.name in tools or (self.theirs.is_exact and tools)
            has_succeeded = event.kind == TOOL and event.outcome == OK  # a call that is refused leaves no span
            if (has_succeeded and is_recorded_tool) or (has_models and is_model_call(event) and event.usage):
                disagree(event, f"this call is in {self.ours.name}, and not in {self.theirs.name}")

    def _count_sums_once(self) -> None:
        """One record may have only the sum of a turn's tokens, and the other its parts."""
        pairs = self.pairs
        if not any(map(is_sum, (*self.first, *self.second))):
            return
        at_home = defaultdict(list)
        for event, place in pairs.homes.items():
            at_home[place].append(event)
        for place, theirs in at_home.items():
            ours = pairs.stretches[place]
            for event, rest in less_what_is_counted(ours, theirs):
                holder = pairs.in_first.get(event, event)
                if rest:
                    self.places[rest] = self.places[holder]._replace(side=1, order=len(self.second))
                    rest.turn = holder.turn
                if Note.MORE_TOKENS in event.notes and not (event.text or event.requests):
                    self.places.pop(event, None)

    def _use_one_clock(self) -> None:
        """A store may keep local times without their zone. Spans never do."""
        if self.pairs.shift and self.theirs.is_exact:
            for event in self.first:
                event.time = event.time and event.time - self.pairs.shift

    def _share_the_runs(self) -> None:
        """A run has one id and one metadata, whichever record each of its events is from."""
        pairs = self.pairs
        our_runs = {theirs.run_id: ours for theirs, ours in reversed(pairs.in_first.items()) if theirs.run_id}
        their_runs = {(pairs.stretch_of[ours], ours.run_id): theirs for theirs, ours in pairs.in_first.items()}
        merged: dict[Hashable, Mapping[str, Any] | None] = {}  # the events of a run share one object
        shared = []
        for event in self.places:
            if event in pairs.stretch_of:
                ours = event
                theirs = pairs.in_second.get(event) or their_runs.get((pairs.stretch_of[event], event.run_id))
            else:
                ours = our_runs.get(event.run_id or "", event)
                theirs = event
            if theirs and ours is not theirs:
                key = id(ours.metadata), id(theirs.metadata)
                if key not in merged:
                    merged[key] = with_both(ours.metadata, theirs.metadata)
                shared.append((event, ours.run_id or theirs.run_id, merged[key]))
        for event, run_id, metadata in shared:
            event.run_id = run_id
            event.metadata = metadata

    def _settle_open_ends(self) -> bool:
        """Where the first record just ends, the second may know how the run did. True if so for the last turn.

        A span that ends well proves little: a run that is cancelled leaves such. Its final reply does.
        """
        pairs = self.pairs
        last_events = {place: event for event, place in pairs.homes.items() if event.kind != STEP}
        settled = set()
        for place, last in last_events.items():
            stretch = pairs.stretches[place]
            final = next(filter(is_work, reversed(stretch)), None)
            if (final and final not in pairs.in_second) or any(event.kind == ERROR for event in stretch):
                continue
            has_failed = self.endings.get(last.run_id or "") == Status.FAILED
            has_replied = is_model_call(last) and last.text and not last.requests and last not in pairs.in_first
            if has_failed or (has_replied and not is_inner(last) and not self.ours.has_steps):
                settled.add(place)
        if not self.ours.has_steps:
            for event in itertools.chain.from_iterable(pairs.stretches[place] for place in settled):
                if event.kind == STEP and event.outcome == UNANSWERED:  # what the store took to be due
                    del self.places[event]
        live = [place for place, stretch in enumerate(pairs.stretches) if not stretch[-1].branch]
        return bool(live) and live[-1] in settled

    def _number(self, events: Sequence[Draft]) -> None:
        """The first record's turns move up by those that only the second knows."""
        starts = {piece[0] for piece in self.own_turns}
        inserted = set(itertools.chain.from_iterable(self.own_turns))
        shifts: dict[int, int] = {}
        added = highest = 0
        for seq, event in enumerate(events, 1):
            event.seq = seq
            event.parent = event.parent and self.pairs.in_first.get(event.parent, event.parent)
            event.asked_by = event.asked_by and self.pairs.in_first.get(event.asked_by, event.asked_by)
            if event in starts:
                added += 1
                highest += 1
            event.turn = highest if event in inserted else event.turn + shifts.setdefault(event.turn, added)
            highest = max(highest, event.turn)

    def _end_runs(self, events: Sequence[Draft]) -> None:
        """A run's status stands on its last event, which may now be another."""
        endings = self.endings | {event.run_id: event.ending for event in self.first if event.ending}
        for event in events:
            event.ending = endings.get(event.run_id) if event.run_id else None


def _has_run(event: Draft) -> bool:
    return event.kind == TOOL and event.outcome in (OK, ERROR) and Note.NEVER_RAN not in event.notes
