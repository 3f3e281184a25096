"""When nothing happened. Gaps that began together, and the stuck lock that explains them, are one lead."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from _shared import times
from _shared.checks.locks.records import Lock
from _shared.checks.locks.sources import Survey, survey
from _shared.display.wording import Joined, Listed, MaskedId, Text
from _shared.errors import SkillError, WrongCall
from _shared.events.records import Status
from _shared.times import DAY, MINUTE, Period
from agent_health.agents import Agent

from .gaps import SHORTEST_GAP, Gaps, Silence
from .leads import Lead, NotChecked, Sighting, Weight
from .log_quotes import last_line_before, log_as_it_began, log_within
from .records import Records
from .unended import lock_in_words, status_of, stuck_lock, unended_runs, unended_threads

_LONGEST_OUTAGE = 8 * DAY  # records that end earlier are those of a copy, or of a backend that was retired


def silences(records: Records) -> Iterator[Lead | NotChecked]:
    found = Survey(None, are_files_named=False)
    try:
        if not records.activity.selection.names_one_source:
            found = survey(records.backend, None, with_ticks=True)
    except SkillError as error:
        if not (isinstance(error, WrongCall) and "locks" not in records.backend.settings):  # it has no Postgres
            yield NotChecked(error.cause)
    yield from (NotChecked(error.cause) for error in (*found.unread, *found.unread_for_ticks))
    yield from _leads(records, Gaps(records, _of_agent(found, records.agent) if records.agent.name else found))


def _of_agent(found: Survey, agent: Agent) -> Survey:
    names = (None, agent.name, agent.lock)
    return dataclasses.replace(
        found,
        locks=[lock for lock in found.locks if lock.name in names or lock.kind == "session"],
        jobs=[job for job in found.jobs if job.name in names],
        schedules=[schedule for schedule in found.schedules if schedule.name in names],
    )


def _leads(records: Records, gaps: Gaps) -> Iterator[Lead | NotChecked]:
    found = list(gaps.silences())
    stuck = [] if records.activity.selection.until else [lock for lock in gaps.survey.locks if lock.is_stuck]
    for group in _grouped(found):
        locks = [lock for lock in stuck if _explains(lock, group[0], records.now)]
        stuck = [lock for lock in stuck if lock not in locks]
        yield _lead(records, group, locks)
    yield from (stuck_lock(records, lock) for lock in stuck)
    yield from unended_runs(records, gaps, found)
    yield from unended_threads(records, gaps, found)
    if records.thread_count and records.period is None:
        yield NotChecked("the threads have no times")
    elif due := gaps.due_since_the_end():
        yield _outage(records, gaps, due)


def _grouped(found: Iterable[Silence]) -> list[list[Silence]]:
    groups: list[list[Silence]] = []
    for silence in found:
        if group := next((group for group in groups if _began_together(group[0], silence)), None):
            group.append(silence)
        else:
            groups.append([silence])
    return groups


def _began_together(one: Silence, other: Silence) -> bool:
    return one.beginning.distance(other.beginning) <= SHORTEST_GAP and one.period.meets(other.period)


def _explains(lock: Lock, silence: Silence, now: float) -> bool:
    taken = now - (lock.age or 0)
    was_taken_then = silence.beginning.distance(Period(taken, taken)) <= MINUTE
    return silence.goes_on and (lock.name == silence.name or was_taken_then)


def _lead(records: Records, group: Sequence[Silence], locks: Sequence[Lock]) -> Lead:
    first, *others = group
    run = next((silence.run for silence in group if silence.run), None)
    status = status_of(records, run)
    summary = first.summary
    if status == Status.NO_OUTCOME or any(silence.run_never_ended for silence in group):
        which = Text("run {}", MaskedId(run)) if run else "the run"
        summary = Text("{}; {} before it never ended", summary, which)
    names = [run, *(silence.name for silence in group), *(lock.name for lock in locks)]
    evidence = [
        *log_as_it_began(records.log, first.beginning),
        *log_within(records.log, first.period, filter(None, names), first.interval),
    ]
    if others:
        evidence.append(Text("at the same time: {}", Listed((other.summary for other in others), separator="; ")))
    return Lead(
        kind="silence",
        key=first.key,
        weight=Weight.BROKEN,
        summary=summary,
        count=first.count,
        usual=Joined(first.usual, *map(lock_in_words, locks), separator="; "),
        sightings=[Sighting(run, None, first.period.start)] if run and status and status != Status.FINISHED else [],
        first_seen=first.period.start,
        last_seen=first.period.end,
        goes_on=first.goes_on,
        change=first.beginning,
        names=[first.name] if first.name else [],
        evidence=evidence,
        skill=first.skill,
        subjects=[lock.name for lock in locks],
    )


def _outage(records: Records, gaps: Gaps, usual: str) -> Lead | NotChecked:
    selection = records.activity.selection
    length = records.now - gaps.end
    summary = f"every record ends {times.span(length)} ago: the backend is down, or this is a copy"
    if selection.file or selection.until or not gaps.has_all_threads or length >= _LONGEST_OUTAGE:
        return NotChecked(summary)
    return Lead(
        kind="silence",
        key="every record",
        weight=Weight.ODD,
        summary=summary,
        count=1,
        usual=usual,
        first_seen=gaps.end,
        last_seen=records.now,
        goes_on=True,
        evidence=list(last_line_before(records.log, gaps.end)),
        skill=records.search_up_to(gaps.end),
    )
