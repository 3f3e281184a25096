"""Rare shapes of turns. Rarity alone makes no item: a turn must also break a rule that the others keep."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.outlines import ASKED, CALL, RAISED, SEPARATOR, shape_of
from _shared.analysis.rules import Rules
from _shared.checks.effects.names import may_write, only_reads
from _shared.display.wording import Line, Listed, Text
from _shared.events.threads import Thread

from .calls import calls_of
from .leads import Lead, NotChecked, Sighting, Sightings, Weight
from .occasions import Occasions, Tally
from .records import Records
from .turns import all_turns, name_in, turns_where

_FEWEST_TURNS = 50
_FEWEST_FOR_A_RULE = 25  # threads
_RARE_SHARE = 0.05
_RAREST_SHARE = 0.01
_MOST_TURNS = 10
_MOST_RARE = 5  # parts


class Firsts(NamedTuple):
    """The parts of a whole thread, in the order in which each first came."""

    thread_id: str
    parts: str


def _firsts_of(thread: Thread, _rules: Rules) -> Iterator[Firsts]:
    if thread.tool_calls and thread.events[0].seq == 1 and not thread.doubts:
        yield Firsts(thread.id, shape_of(event for event in thread.events if not event.branch))


FIRSTS = Table("firsts", Firsts, _firsts_of)


def rare_shapes(records: Records) -> Iterator[Lead | NotChecked]:
    turn_count = records.facts.value("SELECT count(*) FROM turns")
    if turn_count < _FEWEST_TURNS:
        yield NotChecked(
            f"it takes {_FEWEST_TURNS} turns to tell what is rare, and with fewer only a stark onset shows"
        )
        return
    yield from _without_a_reply(records)
    yield from _done_twice(records)
    yield from _without_what_comes_first(records)
    yield from _with_a_rare_part(records, turn_count)


def _lead(records: Records, tally: Tally, key: str, weight: Weight, summary: Line, names: Sequence[str] = ()) -> Lead:
    thread_id, turn, _time = tally.hits[0]
    shape = records.facts.value("SELECT shape FROM turns WHERE thread_id = ? AND turn = ?", thread_id, turn)
    parts = Listed((Text("{:.60}", part) for part in shape.split(SEPARATOR)), 200)
    return tally.lead(
        kind="rare shape",
        key=key,
        weight=weight,
        summary=summary,
        names=names,
        evidence=[Text("turn {} has {}", turn, parts)] if shape else [],
        skill=tally.comparing(tally.hits[0]),
    )


def _without_a_reply(records: Records) -> Iterator[Lead]:
    """Among those that end as they do: a node that hands over to people may never answer."""
    asked = "FROM turns WHERE is_whole AND is_asked"
    if not records.facts.row(f"SELECT 1 {asked} AND reply IS NULL"):
        return
    answered = Counter[str]()
    for shape, count in records.facts.rows(f"SELECT shape, count(reply) {asked} GROUP BY 1"):
        answered[shape.rpartition(SEPARATOR)[2]] += count
    unanswered = records.facts.rows(f"SELECT shape, thread_id, turn, time {asked} AND reply IS NULL")
    hits = Sightings(row[1:] for row in unanswered if answered[row[0].rpartition(SEPARATOR)[2]] >= _FEWEST_FOR_A_RULE)
    if hits:
        tally = all_turns(records).tally(hits)
        weight = Weight.WORSE if tally.onset else Weight.ODD if tally.share <= _RARE_SHARE else Weight.STEADY
        yield _lead(records, tally, "no reply", weight, "a turn ended with no reply, and nothing was raised")


def _done_twice(records: Records) -> Iterator[Lead]:
    repeats: dict[str, list[Sighting]] = defaultdict(list)
    for tool, *turn in records.facts.rows(
        "SELECT tool, thread_id, turn, min(time) FROM calls WHERE is_repeat GROUP BY 1, 2, 3"
    ):
        repeats[tool].append(Sighting(*turn))
    for tool, hits in repeats.items():
        tally = calls_of(records, tool).tally(hits)
        if tally.onset or tally.share <= 2 * _RARE_SHARE:
            summary = Text("{:.60} ran twice in a turn with the same arguments, and both calls succeeded", tool)
            yield _lead(records, tally, f"twice {tool}", Weight.ODD, summary, [tool])


def _without_what_comes_first(records: Records) -> Iterator[Lead]:
    """A call that may write, in a thread that lacks the check or the approval which nearly all others had by then."""
    threads = dict(records.facts.rows("SELECT parts, count(*) FROM firsts GROUP BY 1 ORDER BY min(rowid)"))
    earlier: dict[str, dict[str, list[str]]] = defaultdict(dict)  # by the call, and by the parts of its threads
    for parts in threads:
        order = parts.split(SEPARATOR)
        for place, part in enumerate(order):
            if part.endswith(CALL) and may_write(name_in(part)):
                earlier[part][parts] = order[:place]
    for call, cases in earlier.items():
        total = sum(threads[parts] for parts in cases)
        had = Counter[str]()
        for parts, before in cases.items():
            had.update({part: threads[parts] for part in before if _is_a_check(part)})
        for needed, count in had.items():
            if count >= _FEWEST_FOR_A_RULE and 0 < total - count <= _RARE_SHARE * total:
                rows = records.facts.rows("SELECT thread_id, parts FROM firsts")
                lacking = {thread_id for thread_id, parts in rows if parts in cases and needed not in cases[parts]}
                yield _lacking_lead(records, call, needed, lacking)


def _is_a_check(part: str) -> bool:
    return part == ASKED or (part.endswith(CALL) and only_reads(name_in(part)))


def _lacking_lead(records: Records, call: str, needed: str, lacking: set[str]) -> Lead:
    tool = call.removesuffix(CALL)
    query = "SELECT thread_id, min(turn), time FROM calls WHERE tool = ? AND outcome IN ('ok', 'unknown') GROUP BY 1"
    threads = Occasions(records, "thread", Sightings(records.facts.rows(query, tool)))
    tally = threads.tally(sighting for sighting in threads.sightings if sighting.thread_id in lacking)
    summary = Text("{:.60} ran without {:.60} before it, which the other threads have", call, needed)
    return _lead(records, tally, f"{call} without {needed}", Weight.ODD, summary, [tool])


def _with_a_rare_part(records: Records, turn_count: int) -> Iterator[Lead]:
    """The shapes of each of the rarest nodes, tools and the like. A failure is told elsewhere."""
    shapes = dict(records.facts.rows("SELECT shape, count(*) FROM turns WHERE shape != '' GROUP BY 1"))
    counts = Counter[str]()
    for shape, count in shapes.items():
        counts.update(dict.fromkeys(shape.split(SEPARATOR), count))
    by_part: dict[str, list[str]] = defaultdict(list)
    for shape in shapes:
        parts = shape.split(SEPARATOR)
        rarest = min(parts, key=counts.__getitem__)
        has_failed = RAISED in parts or f"{CALL} " in shape
        if not has_failed and counts[rarest] <= max(1, min(_MOST_TURNS, _RAREST_SHARE * turn_count)):
            by_part[rarest].append(shape)
    for part in sorted(by_part, key=counts.__getitem__)[:_MOST_RARE]:
        hits = [turn for shape in by_part[part] for turn in turns_where(records, "shape = ?", shape)]
        yield _lead(records, all_turns(records).tally(hits), part, Weight.RARE, Text("a turn with {:.60}", part))
