"""Which events of two records of one thread are the same event.

What is unique in both is paired first. That says where each turn of the second record belongs, and the rest is paired
within those places, so that a repeated id or text is never taken from another turn.
"""

import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from ..display.values import as_text
from ..times import Period
from .drafts import Draft
from .records import ASSISTANT, ERROR, NO_CALL_OF_ITS_OWN, STEP, TOOL, USER, Event, Note

Key = Callable[[Draft], Hashable | None]

_ZONE = 900  # seconds: a time that was stored without its zone is off by a multiple of this
_FURTHEST_ZONE = 14 * 3600
_SLACK = 2.0  # seconds: a store's clock may have only whole ones
_LONG_ID = 16  # characters: a shorter id may be a counter's
_LATE = 60  # seconds after which a store may write what happened


def may_meet(ours: Period, theirs: Period) -> bool:
    """Also where one of the clocks has only whole seconds."""
    has_whole_seconds = ours.start % 1 == 0 or theirs.start % 1 == 0
    return ours.distance(theirs) <= (_SLACK if has_whole_seconds else 0)


def may_meet_in_some_zone(ours: Period, theirs: Period) -> bool:
    shift = round((ours.start - theirs.start) / _ZONE) * _ZONE
    moved = Period(theirs.start + shift, theirs.end + shift)
    return may_meet(ours, theirs) or (abs(shift) <= _FURTHEST_ZONE and may_meet(ours, moved))


def period_of(events: Iterable[Draft | Event], shift: float = 0) -> Period | None:
    timed = [(event.time, event.time + (event.seconds or 0)) for event in events if event.time is not None]
    if not timed:
        return None
    return Period(min(start for start, _ in timed) + shift, max(end for _, end in timed) + shift)


def is_inner(event: Draft) -> bool:
    """Whether it happened inside a tool call, as the work of an agent that is a tool does."""
    passed = set()
    holder = event.parent
    while holder and holder.kind != TOOL and holder not in passed:
        passed.add(holder)
        holder = holder.parent
    return holder is not None and holder.kind == TOOL


def is_model_call(event: Draft) -> bool:
    return event.kind == ASSISTANT and NO_CALL_OF_ITS_OWN.isdisjoint(event.notes)


def is_work(event: Draft) -> bool:
    return event.kind == TOOL or is_model_call(event)


def has_a_long_id(event: Draft) -> bool:
    return len(event.call_id or event.response_id or "") >= _LONG_ID


def by_id(event: Draft) -> Hashable | None:
    if event.kind == TOOL and event.call_id:
        return event.call_id, event.name
    return event.response_id


def by_content(event: Draft) -> Hashable | None:
    if event.kind == TOOL:
        return None if event.arguments is None else (event.name, as_text(event.arguments))
    return (event.kind, event.text.strip()) if event.text and event.kind != STEP else None


def by_tokens(event: Draft) -> Hashable | None:
    usage = event.usage
    return (usage.input, usage.output) if usage and usage.input and is_model_call(event) else None


def _by_content_and_place(event: Draft) -> Hashable | None:
    """A node or an outer agent may pass on the very words of a model."""
    content = by_content(event)
    return content and (content, is_inner(event), is_model_call(event))


def _by_node(event: Draft) -> Hashable | None:
    return event.path and (_by_kind(event), event.path, event.outcome if event.kind == STEP else _has_answered(event))


def _by_depth(event: Draft) -> Hashable | None:
    return _by_kind(event), is_inner(event), _has_answered(event)


def _by_kind(event: Draft) -> Hashable:
    if event.kind == ASSISTANT:
        return event.kind if is_model_call(event) else event
    if event.kind == ERROR:
        return event.kind, Note.CAUGHT in event.notes or Note.RECOVERED in event.notes
    if Note.PROMPT in event.notes:
        return event
    return event.kind, event.name if event.kind in (TOOL, STEP) else None


def _by_outer_kind(event: Draft) -> Hashable | None:
    return _by_kind(event), is_inner(event)


def _has_answered(event: Draft) -> bool:
    """An attempt that failed has nothing of a reply."""
    return event.kind != ASSISTANT or bool(event.usage or event.requests or event.text is not None)


_TELLING_KEYS: tuple[Key, ...] = (by_id, by_content)
_EXACT_KEYS: tuple[Key, ...] = (by_id, _by_content_and_place, by_content, by_tokens)
_LOOSE_KEYS: tuple[Key, ...] = (_by_node, _by_depth, _by_outer_kind)


class Counterparts:
    """A *stretch* is a row of the first record's events in one turn. A *piece* is a turn of the second record."""

    def __init__(self, first: Sequence[Draft], second: Sequence[Draft]) -> None:
        self.stretches = [list(events) for _, events in itertools.groupby(first, key=lambda event: event.turn)]
        self.stretch_of = {event: place for place, events in enumerate(self.stretches) for event in events}
        self.pieces = _pieces(second)
        self.in_first: dict[Draft, Draft] = {}  # by the second's event
        self.in_second: dict[Draft, Draft] = {}
        self.homes: dict[Draft, int] = {}  # the stretch in which an event of the second belongs
        self.shift = 0.0  # what the first's clock is ahead of the second's
        self._first = first
        self._second = second
        self._piece_of = {event: piece for piece in self.pieces for event in piece}
        self._periods = {place: at for place, events in enumerate(self.stretches) if (at := period_of(events))}
        self._their_periods = {piece[0]: period_of(piece) for piece in self.pieces}

        self.shift = self._zone_shift()
        for key in _TELLING_KEYS:
            self._pair_unique(key)
        self.shift = self._zone_shift()  # better, with pairs to go by
        self._place_simultaneous()
        for key in _EXACT_KEYS:
            regions = self._regions()
            self._pair(key, regions.get, regions.get)
        self._place_idle_turns()
        self._place_by_time()
        self._place_resumed_runs()
        for key in _EXACT_KEYS:
            self._pair(key, self.stretch_of.get, self.homes.get)
        self._pair(by_content, lambda _: True, self._is_in_a_long_piece())
        for key in _LOOSE_KEYS:
            self._pair(key, self.stretch_of.get, self.homes.get)

    @functools.cached_property
    def _have_one_clock(self) -> bool:
        theirs = list(filter(None, self._their_periods.values()))
        return any(may_meet(ours, other) for ours in self._periods.values() for other in theirs)

    def _pair_unique(self, key: Key) -> None:
        ours = _grouped(self._first, key)
        for value, theirs in _grouped(self._second, key).items():
            if len(theirs) == 1 and len(ours.get(value, ())) == 1 and self._may_be_one(ours[value][0], theirs[0]):
                self._link(ours[value][0], theirs[0])
        self._find_homes()

    def _may_be_one(self, ours: Draft, theirs: Draft) -> bool:
        """Each record may lack a turn of the other, and the same words may have been said in both."""
        if ours in self.in_second or theirs in self.in_first:
            return False
        if ours.call_id and theirs.call_id and ours.call_id != theirs.call_id:
            return False
        if self._are_two_turns(ours, theirs):
            return False
        return self.homes.get(theirs, self.stretch_of[ours]) == self.stretch_of[ours] or ours.kind == TOOL

    def _are_two_turns(self, ours: Draft, theirs: Draft) -> bool:
        """Ids that are counted, and stock replies, repeat from turn to turn."""
        if theirs in self.homes or has_a_long_id(theirs):
            return False
        return self._is_another_turn(self._piece_of[theirs], self.stretch_of[ours])

    def _is_another_turn(self, piece: Sequence[Draft], place: int) -> bool:
        """Other words at another time, or any words long before or after where the two clocks are known to agree.

        An application may add to what the user said, or store less of it.
        """
        ours = self._periods.get(place)
        theirs = self._their_periods[piece[0]]
        theirs = theirs and Period(theirs.start + self.shift, theirs.end + self.shift)
        if ours is None or theirs is None or may_meet(ours, theirs):
            return False
        if self._have_one_clock and ours.distance(theirs) > _LATE and not may_meet_in_some_zone(ours, theirs):
            return not _is_a_lone_row(piece)
        asked = [_questions_in(self.stretches[place]), _questions_in(piece)]
        return all(asked) and not any(one in other or other in one for one, other in itertools.product(*asked))

    def _regions(self) -> dict[Draft, tuple[int, bool]]:
        """For each event of both records, the last stretch that both know, and whether it is in that one."""
        known = set(self.homes.values())
        regions: dict[Draft, tuple[int, bool]] = {}
        last = -1
        for event, place in self.stretch_of.items():
            last = place if place in known else last
            regions[event] = last, place in known
        last = -1
        for event in self._second:
            last = self.homes.get(event, last)
            regions[event] = last, event in self.homes
        return regions

    def _place_simultaneous(self) -> None:
        """Only by a clock that is finer than seconds."""
        timed = {place: period for place, period in self._periods.items() if period.start % 1}
        for piece in self.pieces:
            if piece[0] not in self.homes and (piece_period := period_of(piece, self.shift)):
                places = [place for place, period in timed.items() if piece_period.distance(period) == 0]
                if len(places) == 1:
                    self.homes.update(dict.fromkeys(piece, places[0]))

    def _place_idle_turns(self) -> None:
        """A run that was refused at once left only its user's message in one record, and its error in the other."""
        regions = self._regions()
        idle = {piece[0]: piece for piece in self.pieces if piece[0] not in self.homes and _is_idle(piece)}
        ours = _grouped((events[0] for events in self.stretches if not any(map(is_work, events))), regions.get)
        for region, theirs in _grouped(idle, regions.get).items():
            for our_start, their_start in self._aligned(ours.get(region, []), theirs):
                self.homes.update(dict.fromkeys(idle[their_start], self.stretch_of[our_start]))

    def _place_resumed_runs(self) -> None:
        """A run that nobody's message began goes on with the turn before it, if that left a call without a result."""
        for earlier, piece in itertools.pairwise(self.pieces):
            is_open = any(event.kind == TOOL and event.arguments and event.result is None for event in earlier)
            is_begun = any(event.kind == USER for event in piece)
            if (
                is_open
                and not is_begun
                and piece[0].run_id
                and piece[0] not in self.homes
                and earlier[-1] in self.homes
            ):
                self.homes.update(dict.fromkeys(piece, self.homes[earlier[-1]]))

    def _is_in_a_long_piece(self) -> Key:
        """One trace may hold a whole conversation."""
        long = [piece for piece in self.pieces if len(set(map(self.homes.get, piece))) > 1]
        return dict.fromkeys(itertools.chain.from_iterable(long), True).get

    def _pair(self, key: Key, our_place: Key, their_place: Key) -> None:
        if len(self.in_second) == len(self._first):
            return
        ours = _grouped((event for event in self._first if event not in self.in_second), key, our_place)
        if not ours:
            return
        unpaired = (event for event in self._second if event not in self.in_first)
        before = len(self.in_first)
        for value, theirs in _grouped(unpaired, key, their_place).items():
            for our_event, their_event in self._aligned(ours.get(value, []), theirs):
                if not self._are_two_turns(our_event, their_event):
                    self._link(our_event, their_event)
        if len(self.in_first) > before:
            self._find_homes()

    def _link(self, ours: Draft, theirs: Draft) -> None:
        self.in_first[theirs] = ours
        self.in_second[ours] = theirs
        asker, their_asker = ours.asked_by, theirs.asked_by
        if asker and their_asker and asker not in self.in_second and their_asker not in self.in_first:
            self._link(asker, their_asker)

    def _aligned(self, ours: Sequence[Draft], theirs: Sequence[Draft]) -> Iterable[tuple[Draft, Draft]]:
        if len(ours) <= len(theirs):
            return zip(ours, _nearest(ours, theirs, -self.shift), strict=True)
        return zip(_nearest(theirs, ours, self.shift), theirs, strict=True)

    def _find_homes(self) -> None:
        """An event belongs where the paired event before it does, or else the first one of its piece."""
        for piece in self.pieces:
            home = next((self.stretch_of[self.in_first[event]] for event in piece if event in self.in_first), None)
            if home is None:
                continue
            for event in piece:
                home = self.stretch_of[self.in_first[event]] if event in self.in_first else home
                self.homes[event] = home

    def _zone_shift(self) -> float:
        pairs = self.in_second.items() or zip(self._first[-1:], self._second[-1:], strict=False)
        gaps = [ours.time - theirs.time for ours, theirs in pairs if ours.time and theirs.time]
        gap = statistics.median(gaps) if gaps else 0
        whole_zones = round(gap / _ZONE) * _ZONE
        if abs(whole_zones) > _FURTHEST_ZONE:
            return 0
        return whole_zones if abs(gap - whole_zones) < (_LATE if self.in_second else _SLACK) else 0

    def _place_by_time(self) -> None:
        """For pieces whose content is hidden, or was changed before it was stored."""
        unplaced = [piece for piece in self.pieces if piece[0] not in self.homes]
        if not unplaced:
            return
        periods = self._periods
        taken = set(self.homes.values())
        if not periods or period_of(self._second) is None:
            self._place_by_order(unplaced, [place for place in range(len(self.stretches)) if place not in taken])
        if not periods:
            return
        for piece in unplaced:
            if (piece_period := period_of(piece, self.shift)) is None:
                continue
            distance, _, place = min(
                (piece_period.distance(at), place in taken, place) for place, at in periods.items()
            )
            if self._belongs(piece, place, distance, is_taken=place in taken):
                self.homes.update(dict.fromkeys(piece, place))
                taken.add(place)

    def _belongs(self, piece: Sequence[Draft], place: int, distance: float, *, is_taken: bool) -> bool:
        """A run that raised before anything was stored may follow the nearest turn at once."""
        if _is_a_lone_row(piece):
            return True
        if is_taken and any(event.kind == USER for event in piece):
            return False
        if self._is_another_turn(piece, place):
            return False
        has_room = any(is_model_call(event) and event not in self.in_second for event in self.stretches[place])
        return distance <= (_SLACK if has_room and _is_answered(piece) else 0)

    def _place_by_order(self, pieces: Sequence[list[Draft]], free: Sequence[int]) -> None:
        """With no clock, the newest belong together: it is the oldest traces that are deleted."""
        answered = [piece for piece in pieces if _is_answered(piece) or _is_a_lone_row(piece)]
        for piece, place in zip(reversed(answered), reversed(free), strict=False):
            self.homes.update(dict.fromkeys(piece, place))


def _pieces(events: Sequence[Draft]) -> list[list[Draft]]:
    """A table of calls may know no turns. Each of its rows then finds its own place."""
    if not any(event.run_id or event.kind == USER for event in events):
        return [[event] for event in events]
    has_turns = any(event.kind == USER for event in events)
    pieces: dict[Hashable, list[Draft]] = defaultdict(list)
    for event in events:
        pieces[event.turn if has_turns else (event.turn, event.run_id)].append(event)
    return list(pieces.values())


def _questions_in(events: Sequence[Draft]) -> list[str]:
    return [event.text for event in events if event.kind == USER and event.text]


def _is_idle(piece: Sequence[Draft]) -> bool:
    return not any(event.kind in (USER, TOOL) for event in piece) and not _is_answered(piece)


def _is_a_lone_row(piece: Sequence[Draft]) -> bool:
    return len(piece) == 1 and piece[0].run_id is None and piece[0].kind != USER


def _is_answered(piece: Sequence[Draft]) -> bool:
    return any(event.kind == ASSISTANT and _has_answered(event) for event in piece)


def _grouped(events: Iterable[Draft], key: Key, place: Key = lambda _: 0) -> dict[Hashable, list[Draft]]:
    groups: dict[Hashable, list[Draft]] = {}
    for event in events:
        if (where := place(event)) is not None and (value := key(event)) is not None:
            groups.setdefault((where, value), []).append(event)
    return groups


def _nearest(few: Sequence[Draft], many: Sequence[Draft], shift: float) -> list[Draft]:
    """For each of `few` one of `many`, in order: the nearest in time, and without times the latest."""
    chosen = []
    place = 0
    for number, event in enumerate(few):
        last = len(many) - len(few) + number
        while place < last and _gap(event, many[place + 1], shift) <= _gap(event, many[place], shift):
            if _gap(event, many[place], shift) == 0:
                break
            place += 1
        chosen.append(many[place])
        place += 1
    return chosen


def _gap(one: Draft, other: Draft, shift: float) -> float:
    if one.time is None or other.time is None:
        return math.inf
    start = one.time + shift
    return Period(start, start + (one.seconds or 0)).distance(Period(other.time, other.time + (other.seconds or 0)))
