"""`show`: each lock's holder, age and state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from _shared import times
from _shared.checks.locks import gaps
from _shared.checks.locks.records import Lock, State
from _shared.checks.locks.sources import MAX_AGE, Survey, survey
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import counted, listed, shell_word
from _shared.display.wording import Id, Listed, Text, Verbatim
from _shared.errors import did_you_mean
from _shared.settings import Backend


@dataclass(frozen=True)
class Question:
    name: str | None
    files: Sequence[str]
    table: str | None
    max_age: float | None


def report_locks(backend: Backend, question: Question, form: Form, release_command: str) -> Report:
    found = survey(backend, question.max_age, question.files, question.table, with_ticks=True)
    schedules = [
        schedule for schedule in found.schedules if question.name is None or schedule.name in (None, question.name)
    ]
    locks = [lock for lock in found.locks if question.name in (None, lock.name)]
    shown = locks[: form.most_rows(20, 20)]
    stuck = sum(lock.is_stuck for lock in locks)
    held = sum(lock.state not in (State.FREE, State.UNKNOWN) for lock in locks)
    usual_age = f"{times.span(MAX_AGE)}, or what a tick was started with"
    parts: list[Part] = [
        Field("max age", usual_age if found.max_age is None else times.span(found.max_age)),
        Text("locks: {} (held: {}, stuck: {})", len(locks) or None, held or None, stuck or None),
    ]
    if not found.are_files_named:
        parts.append("not looked at: lock and pid files elsewhere, such as in /tmp or /run; --file names them")
    if found.is_replica:
        parts.append("not looked at: advisory locks and blocking sessions, which only the primary knows")
    if question.name and not locks:
        hint = did_you_mean(question.name, [lock.name for lock in found.locks])
        parts.append(Text("no lock is called {}{}", Id(question.name), hint))
    if empty := [name for name in found.held_only if all(lock.place != name for lock in found.locks)]:
        parts.append(Text("no row, so no lock is held, in: {}", Listed(empty, 300)))
    parts.append(Rows([Section(None, list(_lock_parts(lock, release_command))) for lock in shown], len(locks)))
    most_gaps = form.most_rows(5, 20)
    parts.append(Rows([_schedule_section(schedule, most_gaps) for schedule in schedules], noun="more schedules"))
    errors = [*found.unread, *found.unread_for_ticks]
    unread = list(dict.fromkeys(f"{error.cause}; {error.remedy}" for error in errors))
    data = {"source": found.read, "total": len(locks), "stuck": stuck, "is_replica": found.is_replica, "locks": shown}
    data["schedules"] = [replace(schedule, gaps=schedule.gaps[:most_gaps]) for schedule in schedules]
    return Report(
        data,
        parts,
        origin={"source": listed(found.read, separator="; "), "skipped": unread, "warnings": backend.warnings},
        check_code=int(stuck > 0 or any(schedule.has_stopped for schedule in schedules)),
        unknown=_doubt(found, locks),
    )


def _doubt(found: Survey, locks: Sequence[Lock]) -> str | None:
    if found.unread:
        return found.unread[0].cause
    if not locks and not found.held_only:
        return "no lock was found"
    return next((f"cannot tell whether {lock.name!r} is stuck" for lock in locks if lock.is_undecided), None)


def _schedule_section(schedule: gaps.Schedule, most_gaps: int | None) -> Section:
    title = Text("ticks of {}", Id(schedule.name)) if schedule.name else "ticks"
    seen = f"{counted(schedule.ticks, 'tick')} since {times.timestamp(schedule.since)}"
    pace = f"every {times.span(round(schedule.interval))}; {seen}, the last {times.age(schedule.last_tick)}"
    lines = [Text("{} {}", "-" if gap.until else "✗", gaps.in_words(gap)) for gap in schedule.gaps[:most_gaps]]
    heading = Field(f"gaps in the last {gaps.SHOWN.days} days, largest first", len(schedule.gaps))
    return Section(Text("{} in {:.130}", title, schedule.source), [pace, heading, Rows(lines, len(schedule.gaps))])


def _lock_parts(lock: Lock, release_command: str) -> Iterator[Part]:
    yield Text(
        "{} {}: {} ({} in {:.200})", "✗" if lock.is_stuck else "-", Id(lock.name), lock.state, lock.kind, lock.place
    )
    if lock.state is not State.FREE:
        yield Text("    holder: {:.250}", lock.holder or "not recorded")
        yield Field("    age", _age(lock))
        yield Field("    evidence", lock.evidence)
    if lock.skipped_ticks is not None:
        yield Text("    ticks skipped since it was taken: {:,}", lock.skipped_ticks)
    if lock.is_stuck and lock.owner_id:
        flags = f"--name={shell_word(lock.name[:200])} --owner={shell_word(lock.owner_id[:64])}"
        yield Text("    the next `run` takes it over; by hand: {} {}", Verbatim(release_command), Verbatim(flags))


def _age(lock: Lock) -> str:
    if lock.age is None:
        return "unknown"
    return "in the future" if lock.state is State.FUTURE else times.span(max(0, lock.age))
