"""Runs that began and never ended, and the locks that such runs leave behind."""

import itertools
from collections.abc import Iterator, Sequence

from _shared import times
from _shared.analysis.failures import STOPPED
from _shared.checks.locks.gaps import Job, Tick
from _shared.checks.locks.records import Lock
from _shared.checks.locks.sources import MAX_AGE
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, MaskedId, Text
from _shared.events.records import Status
from _shared.times import HOUR, MINUTE, Period

from .gaps import Gaps, Silence
from .leads import FEWEST_STEADY, Lead, Sighting, Weight
from .log_quotes import log_as_it_began, log_within
from .onsets import find_onset
from .records import Records
from .turns import all_turns

_LONGEST_RUN = HOUR  # after which a run with no sign of life will not end


def stuck_lock(records: Records, lock: Lock) -> Lead:
    taken = records.now - lock.age if lock.age is not None and lock.age > 0 else None
    evidence: list[Line] = [lock.evidence] if lock.evidence else []
    if taken:
        evidence += log_as_it_began(records.log, Period(taken, taken + MAX_AGE))
        evidence += log_within(records.log, Period(taken, records.now), [lock.name], None)
    return Lead(
        kind="stuck lock",
        key=f"{lock.place} {lock.name} {lock.holder or ''}",
        weight=Weight.BROKEN,
        summary=lock_in_words(lock),
        count=1,
        usual=f"{counted(lock.skipped_ticks, 'tick')} skipped" if lock.skipped_ticks else None,
        first_seen=taken,
        last_seen=records.now,
        goes_on=True,
        names=[lock.name],
        evidence=evidence,
        skill=["locks", "show"],
    )


def lock_in_words(lock: Lock) -> Line:
    holder = Text(", held by {:.80}", lock.holder) if lock.holder else None
    return Joined(Text("the lock {} in {:.80} is stuck ({})", MaskedId(lock.name), lock.place, str(lock.state)), holder)


def status_of(records: Records, run: str | None) -> str | None:
    """Of the thread that has its name."""
    row = records.facts.row("SELECT status FROM outlines WHERE thread_id = ?", run) if run else None
    return row[0] if row else None


def unended_runs(records: Records, gaps: Gaps, silences: Sequence[Silence]) -> Iterator[Lead]:
    """In the backend's tables. One that began with a silence, or with such a run in another table, is told already."""
    told = [silence.period.start for silence in silences]
    for job in gaps.survey.jobs:
        unended = [
            tick
            for tick in _given_up(job, gaps)
            if all(abs(tick.began.timestamp() - time) > MINUTE for time in told)
            and status_of(records, tick.run) is None  # a thread knows better how it ended
        ]
        told += [tick.began.timestamp() for tick in unended]
        if unended:
            yield _unended_lead(records, job, unended)


def _given_up(job: Job, gaps: Gaps) -> list[Tick]:
    """Without the one whose lock is stuck."""
    longest = max([_LONGEST_RUN, *((tick.last_seen - tick.began).total_seconds() for tick in job.ticks)])
    is_held = any(lock.is_stuck and lock.name == job.name for lock in gaps.survey.locks)
    ticks = job.ticks[:-1] if is_held else job.ticks
    unfinished = [tick for tick in ticks if tick.is_unfinished and tick.began.timestamp() >= gaps.window.start]
    return [tick for tick in unfinished if tick.last_seen.timestamp() < gaps.end - longest]


def _unended_lead(records: Records, job: Job, unended: Sequence[Tick]) -> Lead:
    moments = [tick.began.timestamp() for tick in unended]
    onset = find_onset(moments, [tick.began.timestamp() for tick in job.ticks], records.release_times)
    change = onset.change if onset and not onset.is_loss else None
    usual_weight = Weight.ODD if len(unended) < FEWEST_STEADY else Weight.STEADY
    latest = unended[-1]
    of = Text(" of {}", MaskedId(job.name)) if job.name else None
    which = Text(" (run {})", MaskedId(latest.run)) if latest.run else None
    last_sign = latest.last_seen.timestamp()
    return Lead(
        kind="unended run",
        key=f"{job.source} {job.name or ''}",
        weight=Weight.BROKEN if change else usual_weight,
        summary=Joined("a run", of, Text(" in {:.80} began and never ended", job.source), which),
        count=len(unended),
        usual=f"{len(unended):,} of {counted(len(job.ticks), 'run')}",
        first_seen=moments[0],
        last_seen=moments[-1],
        change=change,
        names=[job.name] if job.name else [],
        evidence=list(log_as_it_began(records.log, Period(last_sign, last_sign + 5 * MINUTE))),
        skill=["locks", "show"],
        subjects=[times.timestamp(tick.began) for tick in unended],
    )


def unended_threads(records: Records, gaps: Gaps, silences: Sequence[Silence]) -> Iterator[Lead]:
    """Where users leave in the middle of a run now and then, some threads end so."""
    facts = records.facts
    query = """SELECT thread_id, max(turn), last_time FROM outlines JOIN turns USING (thread_id)
        WHERE status = ? AND NOT is_end_lost AND NOT ends_at_result AND last_time < ? GROUP BY 1"""
    unended = itertools.starmap(Sighting, facts.rows(query, Status.NO_OUTCOME, gaps.end - MINUTE))
    told = {silence.run for silence in silences}
    hits = [hit for hit in unended if hit.thread_id not in told]
    if not hits:
        return
    tally = all_turns(records).tally(hits)
    turns = {(hit.thread_id, hit.turn) for hit in hits}
    stopped = set(facts.rows("SELECT thread_id, turn FROM failures WHERE kind = ?", STOPPED))
    if tally.onset and not tally.onset.is_loss:
        weight = Weight.BROKEN
    elif len(stopped | turns) < FEWEST_STEADY:
        weight = Weight.ODD
    elif turns <= stopped:
        return  # the failures have them
    else:
        weight = Weight.STEADY
    example = tally.hits[0]
    last_sign = example.time or 0
    reason = facts.value("SELECT reason FROM outlines WHERE thread_id = ?", example.thread_id)
    evidence: list[Line] = [reason] if reason else []
    evidence += log_as_it_began(records.log, Period(last_sign, last_sign + MINUTE))
    yield tally.lead(
        kind="unended run",
        key="threads",
        weight=weight,
        summary="a thread's last run began and has no recorded outcome",
        names=[],
        evidence=evidence,
        skill=records.transcript(example.thread_id, example.turn),
    )
