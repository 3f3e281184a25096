"""A form of result, or of what a node writes, that begins, rises or stops."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared.display.secret_names import is_secret_name
from _shared.display.wording import Line, Text
from _shared.events.forms import adds_to, set_against
from _shared.events.records import OK

from .calls import call_at, tools_in
from .leads import Lead, Sightings, Weight
from .occasions import LARGE_SHARE, SURE_IF_HARMLESS, Occasions, Tally
from .older_keys import OTHER_VALUE, Value
from .onsets import Course, Onset
from .records import Records
from .turns import name_in

_MOST_FORMS = 12  # of a tool or a key
_EMPTY = "an empty value"


class _Change(NamedTuple):
    form: str
    other: str  # the commonest at other times
    tally: Tally
    onset: Onset


def result_forms(records: Records) -> Iterator[Lead]:
    """Of results that were taken as good. Those that failed are failures."""
    good = "FROM calls WHERE tool = ? AND outcome = ? AND form NOT NULL"
    for tool in tools_in(records):
        if records.facts.value(f"SELECT count(DISTINCT form) {good}", tool, OK) < 2:
            continue
        by_form: dict[str, array[int]] = defaultdict(_no_places)
        for place, (form,) in enumerate(records.facts.rows(f"SELECT form {good} ORDER BY rowid", tool, OK)):
            by_form[form].append(place)
        calls = Sightings(records.facts.rows(f"SELECT thread_id, turn, time {good} ORDER BY rowid", tool, OK))
        for change in _changes(records, "call", calls, by_form):
            yield _result_lead(records, tool, change)


def write_forms(records: Records) -> Iterator[Lead]:
    """Of what a node writes to a key of the state: the value, if it has only a few, or else whether it is empty."""
    by_key: dict[tuple[str, str], dict[Value, array[int]]] = defaultdict(lambda: defaultdict(_no_places))
    writes = records.facts.rows("SELECT path, wrote, inner_fields FROM routings ORDER BY rowid")
    for place, (path, wrote, inner_fields) in enumerate(writes):
        for key, value in (wrote | inner_fields).items():
            by_key[path, key][value].append(place)
    steps = Sightings(records.facts.rows("SELECT thread_id, turn, time FROM routings ORDER BY rowid"))
    for (path, key), by_value in by_key.items():
        is_data = any(isinstance(value, str) and re.search(r"\d", value) for value in by_value)  # as today's date is
        is_a_choice = len(by_value) <= _MOST_FORMS and not (is_data or is_secret_name(key))
        by_form: dict[str, array[int]] = defaultdict(_no_places)
        for value, places in by_value.items():
            is_named = is_a_choice and isinstance(value, str | bool) and value not in ("", OTHER_VALUE)
            by_form[repr(value) if is_named else "a value" if value else _EMPTY] += places
        for change in _changes(records, "step", steps, by_form):
            yield _write_lead(records, path, key, change)


def _no_places() -> "array[int]":
    return array("I")


def _changes(records: Records, noun: str, seen: Sightings, places: Mapping[str, Sequence[int]]) -> Iterator[_Change]:
    """`places` says which of those that were seen have each form."""
    if len(places) < 2:
        return
    occasions = Occasions(records, noun, seen.at(array("I", itertools.chain.from_iterable(places.values()))))
    forms = sorted(places, key=lambda form: -len(places[form]))[:_MOST_FORMS]
    tallies = {form: occasions.tally(seen.at(places[form]), SURE_IF_HARMLESS) for form in forms}
    onsets = {form: tally.onset for form, tally in tallies.items() if tally.onset}
    for form in _worth_telling(onsets, forms[0]):
        onset = onsets[form]
        outside = {
            other: sum(not onset.first <= (time or 0) <= onset.last for time in tallies[other].all_hits.times())
            for other in forms
            if other != form
        }
        yield _Change(form, max(outside, key=outside.__getitem__), tallies[form], onset)


def _worth_telling(onsets: Mapping[str, Onset], commonest: str) -> list[str]:
    """As one form gains, another loses. It is one change, told of the form that is new or the rarer."""
    told = [form for form, onset in onsets.items() if form != commonest or onset.course is Course.BEGINS]
    gains = [onsets[form].change for form in told if not onsets[form].is_loss]
    replaced = {form for form in told if onsets[form].is_loss and any(map(onsets[form].change.meets, gains))}
    return [form for form in told or onsets if form not in replaced]


def _result_lead(records: Records, tool: str, change: _Change) -> Lead:
    form, other, tally, onset = change
    call = call_at(records, tool, tally.hits[0], form)
    evidence: list[Line] = [Text("event {} got {!r:.160}", call.seq, call.result)]
    if call.reply:
        evidence.append(Text("then it said {!r:.140}", call.reply))
    is_richer = adds_to(other, form) if onset.is_loss else adds_to(form, other)
    is_bad = call.is_empty or call.changed_nothing
    weight = Weight.WORSE if is_bad else Weight.ODD
    template = "{:.60}: the result {:.100} {}; otherwise {:.80}"
    lead = tally.lead(
        kind="form of result",
        key=f"{tool}: {form}",
        weight=Weight.RARE if is_richer else weight,
        summary=Text(template, tool, _shown(form, other), onset.course, _shown(other, form)),
        names=[tool],
        evidence=evidence,
        skill=records.transcript(call.thread_id, call.turn),
    )
    return tally.as_absence(lead) if onset.is_loss and not is_bad else lead


def _shown(form: str, other: str) -> str:
    """That of a text is its first words."""
    return set_against(form, other) if form.startswith(("{", "[", "(")) or form == "null" else f"'{form}…'"


def _write_lead(records: Records, path: str, key: str, change: _Change) -> Lead:
    form, other, tally, onset = change
    thread_id, turn, _time = tally.hits[0]
    reply = records.facts.value("SELECT reply FROM turns WHERE thread_id = ? AND turn = ?", thread_id, turn)
    weight = Weight.RARE if onset.course is Course.BEGINS and tally.share < LARGE_SHARE else Weight.ODD
    lead = tally.lead(
        kind="form of write",
        key=f"{path} {key}: {form}",
        weight=Weight.WORSE if form == _EMPTY else weight,
        summary=Text("{:.60} writes {:.60}: {:.80} {}; otherwise {:.80}", path, key, form, onset.course, other),
        names=[name_in(path)],
        evidence=[Text("that turn ended with {!r:.140}", reply)] if reply else [],
        skill=records.transcript(thread_id, turn),
    )
    return tally.as_absence(lead) if onset.is_loss and form != _EMPTY else lead
