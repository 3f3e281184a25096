"""A form of result that begins, rises or stops."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from _shared.analysis.onsets import Course, Onset
from _shared.display.wording import Line, Text
from _shared.events.forms import adds_to, set_against
from _shared.events.records import OK

from .calls import call_at, tools_in
from .leads import Lead, Sighting, Weight
from .occasions import SURE_IF_HARMLESS, Occasions, Tally
from .records import Records

_MOST_FORMS = 12  # of a tool


def result_forms(records: Records) -> Iterator[Lead]:
    """Of results that were taken as good. Those that failed are failures."""
    query = "SELECT form, thread_id, turn, time FROM calls WHERE tool = ? AND outcome = ? AND form NOT NULL"
    for tool in tools_in(records):
        by_form: dict[str, list[Sighting]] = defaultdict(list)
        for form, *sighting in records.facts.rows(query, tool, OK):
            by_form[form].append(Sighting(*sighting))
        if len(by_form) < 2:
            continue
        calls = Occasions(records, "call", (call for calls in by_form.values() for call in calls))
        forms = sorted(by_form, key=lambda form: -len(by_form[form]))[:_MOST_FORMS]
        tallies = {form: calls.tally(by_form[form], SURE_IF_HARMLESS) for form in forms}
        for form in _worth_telling({form: tally.onset for form, tally in tallies.items() if tally.onset}, forms[0]):
            yield _lead(records, tool, form, _form_before(by_form, form, tallies[form]), tallies[form])


def _worth_telling(onsets: Mapping[str, Onset], commonest: str) -> list[str]:
    """As one form gains, another loses. It is one change, told of the form that is new or the rarer."""
    told = [form for form, onset in onsets.items() if form != commonest or onset.course is Course.BEGINS]
    gains = [onsets[form].change for form in told if not onsets[form].is_loss]
    replaced = {form for form in told if onsets[form].is_loss and any(map(onsets[form].change.meets, gains))}
    return [form for form in told or onsets if form not in replaced]


def _form_before(by_form: dict[str, list[Sighting]], form: str, tally: Tally) -> str:
    """The commonest other one, outside the time of the change."""
    start, end = tally.hits[-1].time or 0, tally.hits[0].time or 0
    counts = Counter(
        {other: sum(not start <= (call.time or 0) <= end for call in calls) for other, calls in by_form.items()}
    )
    del counts[form]
    return counts.most_common(1)[0][0]


def _lead(records: Records, tool: str, form: str, other: str, tally: Tally) -> Lead:
    assert tally.onset
    call = call_at(records, tool, tally.hits[0], "form = ?", form)
    evidence: list[Line] = [Text("#{} got {!r:.160}", call.seq, call.result)]
    if call.reply:
        evidence.append(Text("then it said {!r:.140}", call.reply))
    is_richer = adds_to(other, form) if tally.onset.is_loss else adds_to(form, other)
    is_bad = call.is_empty or call.changed_nothing
    weight = Weight.WORSE if is_bad else Weight.ODD
    lead = tally.lead(
        kind="form of result",
        key=f"{tool}: {form}",
        weight=Weight.RARE if is_richer else weight,
        summary=Text(
            "{:.60}: the result {:.100} {}; otherwise {:.80}",
            tool,
            set_against(form, other),
            tally.onset.course,
            set_against(other, form),
        ),
        names=[tool],
        evidence=evidence,
        skill=records.transcript(call.thread_id, call.turn),
    )
    return tally.as_absence(lead) if tally.onset.is_loss and not is_bad else lead
