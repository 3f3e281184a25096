"""Which findings of a review are news, for --on-alert."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_health.alerts import Alerter, mark_of

from .incidents import Incident
from .leads import Lead, Weight

_SECTION = "findings"  # of the state file
_A_LITTLE = 3600  # seconds, by which a start may move
_MOST_GONE = 20_000  # marks


@dataclass(frozen=True)
class _Known:
    """What is remembered of a lead, or of one of its subjects. Field names are those in the state file."""

    reviewed: float  # when the last review began that told of it
    until: float | None  # the latest time of it that was seen
    is_over: bool
    unchecked: Sequence[str]  # marks of what that review could not check
    is_gone: bool = False  # a later review could have found it, and did not


@dataclass(frozen=True)
class Outcome:
    """Of one review."""

    began: float
    incidents: Sequence[Incident]
    data: Mapping[str, Any]  # its masked JSON report, whose findings are the items among `incidents`
    has_doubts: bool


def notify(alerter: Alerter, outcome: Outcome) -> str:
    """If the command fails, nothing is remembered of this review."""
    items = [incident for incident in outcome.incidents if incident.is_an_item]
    with alerter.state("review", _SECTION) as state:
        known = _read(state)
        findings = zip(items, outcome.data["findings"], strict=True)
        new = [finding for incident, finding in findings if _is_news(incident, known, outcome.began)]
        if new:
            about = {name: value for name, value in outcome.data.items() if name not in ("rare", "background")}
            alerter.send({**about, "findings": new})
        state.clear()
        state.update({mark: dataclasses.asdict(each) for mark, each in _updated(known, items, outcome).items()})
    return f"on-alert: run for {len(new)} new" if new else "on-alert: nothing new"


def _read(state: Mapping[str, Any]) -> dict[str, _Known]:
    try:
        return {mark: _Known(**fields) for mark, fields in state.items()}
    except TypeError:
        return {}


def _leads_by_mark(incident: Incident) -> dict[str, Lead]:
    """Background that has joined it may join another incident tomorrow, so it does not stand for this one."""
    leads = (lead for lead in incident.leads if lead.weight > Weight.RARE)
    return {mark_of(repr((lead.kind, lead.key, subject))): lead for lead in leads for subject in lead.subjects or [""]}


def _is_news(incident: Incident, known: Mapping[str, _Known], began: float) -> bool:
    leads = _leads_by_mark(incident)
    new = [lead for mark, lead in leads.items() if _is_new(lead, known.get(mark), began)]
    return len(new) == len(leads) or any(lead.subjects for lead in new)


def _is_new(lead: Lead, known: _Known | None, began: float) -> bool:
    """One that comes and goes with the same start, as at the edge of a threshold, is not."""
    if known is None:
        return True
    if known.reviewed > began:  # a review that began later has ended first
        return False
    start = lead.change.start if lead.change else lead.first_seen
    if lead.subjects or start is None or known.until is None:
        return known.is_gone
    if known.is_over and lead.goes_on is not False and (lead.last_seen or start) > known.until + _A_LITTLE:
        return True
    return start > known.until + (0 if known.is_gone else _A_LITTLE)


def _updated(known: Mapping[str, _Known], items: Sequence[Incident], outcome: Outcome) -> dict[str, _Known]:
    unchecked = [mark_of(repr(each)) for each in outcome.data["not_checked"]]
    found = {mark: lead for incident in items for mark, lead in _leads_by_mark(incident).items()}
    updated = dict(known)
    for mark, before in known.items():
        if mark not in found and not before.is_gone and _would_have_found(before, outcome, unchecked):
            updated[mark] = dataclasses.replace(before, reviewed=outcome.began, is_gone=True)
    for mark, lead in found.items():
        if mark not in known or known[mark].reviewed <= outcome.began:
            seen = lead.first_seen, lead.last_seen, lead.change and lead.change.end, mark in known and known[mark].until
            until = max(filter(None, seen), default=None)
            updated[mark] = _Known(outcome.began, until, lead.goes_on is False, unchecked)
    oldest_first = sorted(updated.keys() - found.keys(), key=lambda mark: updated[mark].reviewed)
    for mark in oldest_first[:-_MOST_GONE]:
        del updated[mark]
    return updated


def _would_have_found(known: _Known, outcome: Outcome, unchecked: Collection[str]) -> bool:
    """It could check all that the review could that did find it."""
    return known.reviewed <= outcome.began and not outcome.has_doubts and set(unchecked) <= set(known.unchecked)
