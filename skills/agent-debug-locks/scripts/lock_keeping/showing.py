"""`show`: each lock's holder, age and state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from _shared import times
from _shared.checks.locks.records import Lock, State
from _shared.checks.locks.sources import MAX_AGE, Survey, survey
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import listed, shell_word
from _shared.display.wording import Id, Text, Verbatim
from _shared.errors import did_you_mean
from _shared.settings import Backend


@dataclass(frozen=True)
class Question:
    name: str | None
    files: Sequence[str]
    table: str | None
    max_age: float | None


def report_locks(backend: Backend, question: Question, form: Form, release_command: str) -> Report:
    found = survey(backend, question.max_age, question.files, question.table)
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
    parts.append(Rows([Section(None, list(_lock_parts(lock, release_command))) for lock in shown], len(locks)))
    unread = [f"{error.cause}; {error.remedy}" for error in found.unread]
    return Report(
        {"source": found.read, "total": len(locks), "stuck": stuck, "is_replica": found.is_replica, "locks": shown},
        parts,
        origin={"source": listed(found.read, separator="; "), "skipped": unread, "warnings": backend.warnings},
        check_code=int(stuck > 0),
        unknown=_doubt(found, locks),
    )


def _doubt(found: Survey, locks: Sequence[Lock]) -> str | None:
    if found.unread:
        return found.unread[0].cause
    if not locks:
        return "no lock was found"
    return next((f"cannot tell whether {lock.name!r} is stuck" for lock in locks if lock.is_undecided), None)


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
