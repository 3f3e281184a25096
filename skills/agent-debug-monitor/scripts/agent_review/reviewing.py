"""Reads each source once, runs every detector on it, and makes the findings."""

import contextlib
import dataclasses
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from _shared import times
from _shared.activity.sources import Activity
from _shared.backend.guard.account import in_guarded_child
from _shared.checks.releases import Release
from _shared.display.wording import Line
from _shared.errors import DAMAGE, SkillError, WrongCall, describe
from _shared.events.selection import Selection
from _shared.settings import Backend, Setting
from agent_health.agents import Agent, Question, find_agents
from agent_health.detectors import CHECKS
from agent_health.reading import by_source

from .detectors import DETECTORS, Detector
from .incidents import Incident, incidents_of
from .leads import Lead, NotChecked
from .records import Records


@dataclass(frozen=True)
class Unchecked:
    """Field names are the JSON names."""

    name: str
    reason: Line


@dataclass(frozen=True)
class Reviewed:
    """What one source gave."""

    origin: Mapping[str, Any]
    threads: int = 0
    first_event: datetime | None = None
    last_event: datetime | None = None
    releases: Sequence[Release] = ()
    incidents: Sequence[Incident] = ()
    not_checked: Sequence[Unchecked] = ()
    doubt: str | None = None  # why finding nothing proves nothing


def review(backend: Backend, question: Question, show_secrets: bool) -> list[Reviewed]:
    """Reading may import the backend, after which a process cannot write or run a command, so a child does it."""
    selection = dataclasses.replace(question.selection, with_metadata=True, usual_window=None)  # also with --check
    agents = list(_one_for_each_source(backend, question))
    reviewed = []
    errors = []
    for agent in agents:
        try:
            reviewed.append(in_guarded_child(partial(_review_source, backend, selection, agent, show_secrets)))
        except SkillError as error:
            errors.append(error)
    if not reviewed:
        raise errors[0]
    unread = [Reviewed({}, not_checked=[Unchecked("a source", error.cause)], doubt=error.cause) for error in errors]
    return [*reviewed, *unread]


def _one_for_each_source(backend: Backend, question: Question) -> Iterator[Agent]:
    """Unless one agent is asked for, all threads of a source are read, whoever owns them."""
    agents = find_agents(backend, question, CHECKS)
    if question.agent:
        if not backend.get("agents"):
            raise WrongCall("the settings name no agents", "leave out --agent, or choose threads with --meta KEY=VALUE")
        yield from agents
        return
    for first, *_ in by_source(agents)[: 1 if question.selection.names_one_source else None]:
        yield Agent(None, {"activity": first.options.get("activity")}, first.max_silence)


def _review_source(backend: Backend, selection: Selection, agent: Agent, show_secrets: bool) -> Reviewed:
    own = agent.options.get("activity")
    activity = Activity(backend, selection, Setting(own, "an agent's activity", backend.root) if own else None)
    with contextlib.ExitStack() as exits:
        tables = [table for detector in DETECTORS for table in detector.tables]
        records = Records(activity, agent, tables, exits, show_secrets)
        records.read()
        leads = []
        not_checked = []
        for detector in DETECTORS:
            for found in _found_by(detector, records):
                if isinstance(found, Lead):
                    leads.append(found)
                else:
                    not_checked.append(Unchecked(detector.name, found.reason))
        incidents = incidents_of(leads, records)
        first, last = map(times.from_epoch, records.period or (None, None))
        doubt = activity.doubt() if records.thread_count else "no thread was read"
        return Reviewed(
            activity.about(), records.thread_count, first, last, records.releases, incidents, not_checked, doubt
        )


def _found_by(detector: Detector, records: Records) -> Iterator[Lead | NotChecked]:
    """One that fails does not take the others' findings with it."""
    try:
        yield from detector.find(records)
    except SkillError as error:
        yield NotChecked(error.cause)
    except (*DAMAGE, sqlite3.Error) as error:
        if os.environ.get("AGENT_DEBUG_TRACEBACK"):
            raise
        yield NotChecked(f"unexpected {describe(error)}")
