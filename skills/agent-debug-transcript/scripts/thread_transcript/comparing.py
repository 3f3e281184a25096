"""Two threads side by side: reading them, finding the second where none is named, and the report."""

import contextlib
import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from _shared import times
from _shared.activity.sources import Activity, store_of
from _shared.databases.batches import pages_of
from _shared.display import output
from _shared.display.report import Field, Part, Report, Rows, Section, origin_with
from _shared.display.showing import Display, Wording
from _shared.display.text import counted
from _shared.display.values import Record
from _shared.display.wording import Id, Joined, Line, Listed, Text, worded
from _shared.errors import Unreadable, WrongCall
from _shared.events.likeness import result_size
from _shared.events.records import ASSISTANT, ERROR, OK, STEP, SYSTEM, TOOL, UNANSWERED, UNKNOWN, Event
from _shared.events.releases import release_in
from _shared.events.selection import Selection
from _shared.events.threads import Thread

from .collect import View, chosen_turns
from .differences import Difference, Side, What, extra_turn, form_of_result
from .lines import Described
from .reading import named_thread
from .turns import Move, Turn, aligned, likeness, on_equal_terms, overlap, turns_of
from .walking import Comparer
from .weights import Weight

_MOST_THREADS = 300  # in which a like turn is looked for
_MOST_EVENTS = 40_000
_MOST_READ = 2000  # threads, where flags pass over most
_PAGE = 50
_MOST_TURNS = 100  # of A, the latest
_FEW = 3
_CLOSEST = 10
_ALIKE = 0.3
_NEARLY = 0.7
_HUGE = 20_000  # characters of a result
_ODD = 0.4  # as `_Fork.oddness`
_SAME_WORDS = 6
_SAME_PAST = 3
_BRIEF = 150  # characters of a value that only stands beside a difference
_ANY_PAIR = 0.001
_NOUNS = {
    What.ROUTE: "step",
    What.CALL: "call",
    What.RESULT: "result",
    What.STATE: "state value",
    What.PROMPT: "prompt",
    What.TOOLS: "tool list",
}

Pairs: TypeAlias = Sequence[tuple[Turn | None, Turn | None]]


class _Stage(NamedTuple):
    """A move or a result without its data."""

    kind: str
    words: str
    is_trouble: bool = False


_START = _Stage("start", "a like question")
_END = _Stage("end", "the end")
_RESULT = "result"
_GOOD_RESULT = _Stage(_RESULT, "a result that is no failure")


@dataclass(frozen=True)
class _Fork:
    """A place in one of A's turns, and how other turns went on from there."""

    turn: Turn
    after: _Stage
    own: _Stage
    usual: _Stage
    ways: Mapping[_Stage, Sequence[Turn]]  # the other turns that came here, by their next stage
    oddness: float  # up to 1
    is_trouble: bool  # the first of its turn


@dataclass(frozen=True)
class _Choice:
    a: Turn
    b: Turn
    reason: Line


def compare(activity: Activity, other_id: str | None, view: View) -> Report:
    """--since, --until and --meta choose among the turns of the other thread."""
    selection = activity.selection
    whole = dataclasses.replace(selection, since=None, until=None, meta={})
    with output.progress("reading the threads"):
        of_a = Activity(activity.backend, whole)
        a = named_thread(of_a)
        wanted = chosen_turns(a.events, view)
        turns_a = [turn for turn in turns_of(a) if turn.number in wanted]
        if not turns_a:
            raise WrongCall("that turn is on an abandoned branch, which is not compared", "choose another with --turn")
        choice = None if other_id else _choice_for(activity, turns_a)
        of_b = Activity(
            activity.backend, dataclasses.replace(whole, thread_id=choice.b.thread.id if choice else other_id)
        )
        b = named_thread(of_b)
    if b.id == a.id:
        raise WrongCall("a thread is compared with itself", "name another, or give --compare alone to have one found")
    if choice:
        pairs: Pairs = [(choice.a, _same_turn(choice.b, turns_of(b)))]
    else:
        pairs = _paired(turns_a, b, selection, is_whole=not (view.turn or view.last or _narrows(selection)))
    origin = _of_both(of_a.about(), of_b.about())
    return _report(a, b, pairs, choice, origin, of_a.doubt() or of_b.doubt(), view.limit)


def _narrows(selection: Selection) -> bool:
    return bool(selection.since or selection.until or selection.meta)


def _selected_turns(thread: Thread, selection: Selection) -> list[Turn]:
    return [turn for turn in turns_of(thread) if any(map(selection.holds, turn.events))]


def _paired(turns_a: Sequence[Turn], b: Thread, selection: Selection, *, is_whole: bool) -> Pairs:
    def fit(one: Turn, other: Turn) -> float:
        """One close pair outweighs two loose ones."""
        return likeness(one, other) ** 2 + _ANY_PAIR * (2 if one.number == other.number and not is_whole else 1)

    if not (turns_b := _selected_turns(b, selection)):
        raise WrongCall(f"no turn of {b.id!r} is within --since, --until and --meta", "leave them out")
    return [(one, other) for one, other in aligned(turns_a, turns_b, fit) if is_whole or (one and other)]


def _same_turn(turn: Turn, turns: Sequence[Turn]) -> Turn:
    """In another reading of its thread. A second record may add turns."""
    return max(turns, key=lambda other: (other.words == turn.words, -abs(other.number - turn.number)))


def _of_both(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    lists = {key: [*dict.fromkeys([*lines, *second[key]])] for key, lines in first.items() if isinstance(lines, list)}
    return {**lists, "source": max(first["source"], second["source"], key=len)}


def _choice_for(activity: Activity, turns_a: Sequence[Turn]) -> _Choice:
    """From the first record alone, which is far quicker, unless --meta asks for what only another may have."""
    a = turns_a[0].thread
    selection = activity.selection
    everything = Activity(activity.backend, dataclasses.replace(selection, thread_id=None))
    found: list[list[Turn]] = []
    events = 0
    with contextlib.ExitStack() as exits:
        source = everything.open(exits, alone=not selection.meta)
        store = store_of(source)
        ids = store.neighbours(a.id, _MOST_THREADS) if store and not _narrows(selection) else None
        listed = source.versions() if ids is None else ()
        ids = [name for name in ids or _spread(list(listed)) if name != a.id and not name.startswith(f"{a.id}/")]
        pages = (everything.read_some(source, page) for page in pages_of(ids, _PAGE))
        for thread in itertools.chain.from_iterable(pages):
            found += filter(None, [_selected_turns(thread, selection)])
            events += len(thread.events)
            if len(found) >= _MOST_THREADS or events > _MOST_EVENTS:
                break
        is_there = not listed or a.id in listed
        as_the_others = [
            turn for thread in everything.read_some(source, [a.id] * is_there) for turn in turns_of(thread)
        ]
    if not found:
        narrowed = " within --since, --until and --meta" if _narrows(selection) else ""
        raise Unreadable(f"no other thread was found{narrowed}", "name one after --compare, or a source that has more")
    twins = {
        _same_turn(turn, as_the_others) if as_the_others else turn.outline: turn for turn in turns_a[-_MOST_TURNS:]
    }
    choice = _choose(list(twins), found)
    return dataclasses.replace(choice, a=twins[choice.a])


def _spread(ids: Sequence[str]) -> list[str]:
    """Any start of these is a sample of the whole period. The newest threads may all have A's fault."""
    stride = -(-len(ids) // _PAGE)
    starts = sorted(range(stride), key=lambda start: f"{start:032b}"[::-1])  # each halves the gaps
    return [name for start in starts for name in ids[start::stride]][:_MOST_READ]


def _choose(turns_a: Sequence[Turn], threads: Sequence[Sequence[Turn]]) -> _Choice:
    """The place where A is oddest, and of the turns that went on from there as usual, the one most like A's."""
    others = [turn for turns in threads for turn in turns]
    ways = _Ways(others)
    forks = [fork for turn in turns_a for fork in ways.forks_of(turn)]
    troubles = [fork for fork in forks if fork.is_trouble]  # later ones often follow from the first
    fork = troubles[0] if troubles else max(forks, key=lambda fork: fork.oddness, default=None)
    read = f"in {counted(len(threads), 'other thread')} read"
    if fork is None or not (troubles or fork.oddness >= _ODD):
        a = max(turns_a[::-1], key=lambda turn: len(turn.moves))
        b = min(ways.likest(a, others), key=lambda turn: turn.began or 0)
        why = "none that began alike went a more usual way" if likeness(a, b) >= _ALIKE else "none began alike"
        return _Choice(a, b, f"{read}, {why}; B is the earliest of the few that are most like A's longest turn")
    # The nearest in time has the fewest other changes.
    b = min(
        ways.likest(fork.turn, fork.ways[fork.usual]), key=lambda turn: abs((turn.began or 0) - (fork.turn.began or 0))
    )
    reason = Text(
        "{}, {} came to {:.150}; {:,} went on to {:.150}, as B does, and {:,} to {:.150}, as A does",
        read,
        counted(sum(map(len, fork.ways.values())), "turn"),
        fork.after.words,
        len(fork.ways[fork.usual]),
        fork.usual.words,
        len(fork.ways.get(fork.own, ())),
        fork.own.words,
    )
    return _Choice(fork.turn, b, reason)


class _Ways:
    """Which stage followed which, in the turns of other threads."""

    def __init__(self, others: Sequence[Turn]) -> None:
        choices = Counter(pair for turn in others for event in turn.events for pair in turn.choices_of(event))
        self._known_choices = {pair for pair, count in choices.items() if count >= _FEW}
        self._stages = {turn: self._stages_of(turn) for turn in others}
        self._next: dict[_Stage, dict[_Stage, list[Turn]]] = defaultdict(dict)
        for turn, stages in self._stages.items():
            for stage, following in itertools.pairwise(stages):
                self._next[stage].setdefault(following, []).append(turn)

    def forks_of(self, turn: Turn) -> Iterator[_Fork]:
        stages = self._stages_of(turn)
        first_trouble = next((stage for stage in stages if stage.is_trouble), None)
        for after, own in itertools.pairwise(stages):
            ways = self._next.get(after, {})
            if after == _START:  # all turns come here, also those of other agents
                ways = {stage: alike for stage, others in ways.items() if (alike := _asking_alike(turn, others))}
            if own.kind == _RESULT and own.is_trouble:
                ways = _with_one_good_result(ways)
            # What the user asked decides which way is right, but not what a tool answers.
            weights = {
                stage: len(others) if own.kind == _RESULT else sum(_weight(turn, other) for other in others)
                for stage, others in ways.items()
            }
            if good := [stage for stage in weights if stage != own and not stage.is_trouble]:
                usual = max(good, key=lambda stage: (own.is_trouble and stage in stages, weights[stage]))
                like_a = weights.get(own, 0) * (1 if own.kind == _RESULT else _FEW)  # a choice must be far rarer
                lead = max(0, weights[usual] - like_a) / (sum(weights.values()) + 1)
                yield _Fork(turn, after, own, usual, ways, lead, own == first_trouble)

    def likest(self, turn: Turn, others: Sequence[Turn]) -> list[Turn]:
        """A few, that had no trouble and went A's way the longest. The more is the same, the more the rest tells."""
        own = self._stages_of(turn)

        def nearness(other: Turn) -> tuple[Any, ...]:
            stages = self._stages[other]
            same_start = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(own, stages, strict=False))
            is_sound = not any(stage.is_trouble for stage in stages)
            return is_sound, len(list(same_start)), -len(turn.older_keys ^ other.older_keys)

        best = max(map(nearness, others))
        fits = {
            other: _weight(turn, other) * (1 + likeness(turn, other)) for other in others if nearness(other) == best
        }
        closest = sorted(fits, key=fits.__getitem__, reverse=True)[:_CLOSEST]
        return [other for other in closest if fits[other] >= _NEARLY * fits[closest[0]]]

    def _stages_of(self, turn: Turn) -> list[_Stage]:
        """Each once, so that a longer list or another round is the same way."""
        stages = [_START]
        calls: Counter[tuple[str, str]] = Counter()
        for move in turn.moves:
            if not move.only_runs_calls:
                stages.append(self._stage_of(move, turn))
            if move.key.kind == TOOL:
                calls[move.key.name, move.arguments] += 1
                if calls[move.key.name, move.arguments] == _FEW:
                    stages.append(_Stage(TOOL, f"repeating {move.key}"))
            stages += [_stage_of_result(event) for event in move.ends if event.kind == TOOL]
        return [*dict.fromkeys(stages), _END]

    def _stage_of(self, move: Move, turn: Turn) -> _Stage:
        event = move.event
        if event.kind != STEP:
            is_handover = move.key.kind == STEP  # it shares its event with the next move, which has the trouble
            is_trouble = not is_handover and (event.kind == ERROR or event.bad_stop is not None)
            return _Stage(move.key.kind, str(move.key), is_trouble)
        if event.outcome == UNANSWERED:
            return _Stage(STEP, f"{move.key}, unfinished", is_trouble=True)
        choices = [f"{key}={value!r}" for key, value in turn.choices_of(event) if (key, value) in self._known_choices]
        return _Stage(STEP, " ".join([str(move.key), *sorted(choices)]))


def _asking_alike(turn: Turn, others: Sequence[Turn]) -> list[Turn]:
    return [other for other in others if overlap(turn.words, other.words) >= _ALIKE or turn.words == other.words]


def _with_one_good_result(ways: Mapping[_Stage, list[Turn]]) -> dict[_Stage, list[Turn]]:
    """Beside a failure, all forms of success are one way."""
    merged: dict[_Stage, list[Turn]] = {}
    for stage, turns in ways.items():
        merged.setdefault(_GOOD_RESULT if stage.kind == _RESULT and not stage.is_trouble else stage, []).extend(turns)
    return merged


def _weight(turn: Turn, other: Turn) -> float:
    """How many turns `other` counts for, by how alike the two began."""
    return (1 + _SAME_WORDS * overlap(turn.words, other.words)) ** 2 + _SAME_PAST * overlap(turn.follows, other.follows)


def _stage_of_result(call: Event) -> _Stage:
    if call.outcome not in (OK, UNKNOWN):
        return _Stage(_RESULT, f"{call.name} -> {call.outcome}", is_trouble=call.outcome in (ERROR, UNANSWERED))
    return _Stage(_RESULT, f"{call.name} -> {'a huge result' if result_size(call) > _HUGE else form_of_result(call)}")


class _Placed(NamedTuple):
    difference: Difference
    a: Turn | None
    b: Turn | None


def _report(
    a: Thread,
    b: Thread,
    pairs: Pairs,
    choice: _Choice | None,
    origin: Mapping[str, Any],
    doubt: str | None,
    limit: int | None,
) -> Report:
    comparer = Comparer(a, b)
    found = [
        _Placed(difference, one, other)
        for one, other in pairs
        for difference in (comparer.between(one, other) if one and other else [extra_turn(one, other)])
    ]
    found.sort(key=lambda placed: -placed.difference.weight)
    both = [(one, other) for one, other in pairs if one and other]
    if any(on_equal_terms(*pair)[0].is_outline for pair in both):
        origin = origin_with(origin, notes=["only one thread has its steps recorded, so inner events are left out"])
    compared = {what: count for what in What if (count := comparer.compared[what])}
    not_recorded = [what for what in What if not all(_records(thread, what) for thread in (a, b))]
    not_recorded = [what for what in not_recorded if what not in compared]
    data = Record(
        thread_id=a.id,
        other_thread_id=b.id,
        chosen_because=choice.reason if choice else None,
        turns=[{"a": one and one.number, "b": other and other.number} for one, other in pairs],
        differences=[_as_data(placed) for placed in found],
        compared=compared,
        not_recorded=not_recorded,
    )
    matters = any(placed.difference.weight > Weight.DATA for placed in found)
    parts: list[Part] = [
        Field("first difference", _verdict(found)),
        _about("A", a, [one for one, _ in pairs if one]),
        _about("B", b, [other for _, other in pairs if other]),
        *([Field("why B", choice.reason)] if choice else []),
        Field(
            "compared", ", ".join([counted(len(both), "turn"), *(counted(n, _NOUNS[w]) for w, n in compared.items())])
        ),
        *([Field("not recorded, so not compared", ", ".join(not_recorded))] if not_recorded else []),
        _rows(found, limit),
        "more: --turn N for another turn of A; without --compare, --event N shows one in full",
    ]
    return Report(data, parts, origin, check_code=int(matters), unknown=doubt)


def _records(thread: Thread, what: What) -> bool:
    """A thread with no call lacks no record of one."""
    calls = thread.tool_calls
    match what:
        case What.ROUTE:
            return any(event.kind == STEP or event.path or event.agent for event in thread.events)
        case What.CALL:
            return not calls or any(call.arguments is not None for call in calls)
        case What.RESULT:
            return not calls or any(call.outcome != UNKNOWN for call in calls)
        case What.STATE:
            return any(event.writes or (event.kind == STEP and "step" in event.place) for event in thread.events)
        case What.PROMPT:
            return any(event.kind == SYSTEM for event in thread.events)
        case What.TOOLS:
            return any(event.tools for event in thread.events)


def _as_data(placed: _Placed) -> Record:
    found = placed.difference
    return Record(
        what=found.what,
        seq_a=found.a and found.a.event.seq,
        seq_b=found.b and found.b.event.seq,
        a=found.a and found.a.value,
        b=found.b and found.b.value,
        turn_a=placed.a and placed.a.number,
        turn_b=placed.b and placed.b.number,
        summary=found.summary,
        count=found.count,
        is_data=found.weight is Weight.DATA,
    )


def _verdict(found: Sequence[_Placed]) -> Line:
    if not found:
        return "none in what was compared, ids, times and the wording of replies aside"
    first = found[0].difference
    return Text("{}{}: {}", "only in data; " if first.weight is Weight.DATA else "", first.what, first.summary)


def _about(side: str, thread: Thread, turns: Sequence[Turn]) -> Line:
    total = thread.turn_count
    which = f"turn {turns[0].number} of {total}" if len(turns) == 1 else f"{len(turns):,} of {total:,} turns"
    events = [event for turn in turns for event in turn.events]
    began = turns[0].began
    releases = dict.fromkeys(filter(None, (release_in(event.metadata) for event in events)))
    models = dict.fromkeys(event.name for event in events if event.is_model_call and event.name)
    facts = Joined(
        which,
        Text("{}", times.from_epoch(began)) if began else None,
        Text("release {}", Listed(releases, 80)) if releases else None,
        Listed(models, 80) if models else None,
        f"the thread's status is {thread.status}",
        separator=", ",
    )
    return Text("{}: {} ({})", side, Id(thread.id), facts)


def _rows(found: Sequence[_Placed], limit: int | None) -> Rows:
    """What was asked stands before a turn's first difference, and what was answered after its last."""
    most = limit or sum(placed.difference.weight > Weight.DATA for placed in found) + _FEW
    rows: list[Part] = []
    headings: list[Line] = []
    for (weight, a, b), group in itertools.groupby(
        found[:most], key=lambda placed: (placed.difference.weight, *placed[1:])
    ):
        parts = [list(_lines(placed.difference, is_brief=weight is Weight.DATA)) for placed in group]
        heading = "--- turns that only one has ---"
        if a and b:
            heading = (
                f"--- turn {a.number} of A, turn {b.number} of B{': only data' if weight is Weight.DATA else ''} ---"
            )
        if a and b and weight is Weight.BEHAVIOUR:
            parts[0][:0] = _context([a.question, b.question])
            parts[-1] += _context([_last_reply(a), _last_reply(b)], "then ")
        rows += [Section(None, lines) for lines in parts]
        headings += [heading] * len(parts)
    return Rows(rows, len(found), "more differences", headings=headings)


def _context(events: Iterable[Event | None], lead: str = "") -> list[Line]:
    said = zip("AB", events, strict=True)
    return [Text("{}{} #{} {}", lead, side, event.seq, _Brief(Described(event))) for side, event in said if event]


def _last_reply(turn: Turn) -> Event | None:
    return next((event for event in reversed(turn.events) if event.kind == ASSISTANT and event.text), None)


def _lines(found: Difference, *, is_brief: bool) -> Iterator[Line]:
    def side(name: str, shown: Side | None) -> Line:
        if shown:
            return Text("  {} #{} {}", name, shown.event.seq, _Brief(shown.line) if is_brief else shown.line)
        if found.instead:
            following = found.instead
            line = str(following.key) if following.key.kind == STEP else _Brief(Described(following.event))
            return Text("  {} none; next is #{} {}", name, following.event.seq, line)
        return f"  {name} none"

    yield Text("{}: {}{}", found.what, found.summary, f" [x{found.count:,}]" if found.count > 1 else "")
    for name, shown in (("A", found.a), ("B", found.b)):
        if shown or found.weight is not Weight.TURN:
            yield side(name, shown)


@dataclass(frozen=True, eq=False)
class _Brief(Wording):
    line: Line

    def worded(self, display: Display) -> str:
        return worded(self.line, dataclasses.replace(display, width=min(display.width, _BRIEF)))
