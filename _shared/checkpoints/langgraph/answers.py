"""The answers that were given to a task's interrupts.

A task's own row of answers is written when it asks its next question, and is not replaced when it finishes. So its
last answer is only in the row that `Command(resume=...)` leaves on the root's checkpoint.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...display.values import Undecodable, fields_of, same
from .entries import ERROR, INPUT_TASK, INTERRUPT, RESUME, Write

NOT_RECORDED = Undecodable("this answer was not stored")


class Answers(NamedTuple):
    given: tuple[Any, ...] = ()
    unapplied: tuple[Any, ...] = ()


def answers_of(namespace: str, rows: Sequence[Write], root_rows: Sequence[Write], went_on: bool) -> Answers:
    """`namespace` is the task's own, and `rows` are its rows."""
    stored = values_of(rows, RESUME)
    asked = _interrupt_ids(rows)
    last = [row.value for row in root_rows if row.task_id == INPUT_TASK and row.channel == RESUME]
    if not any(row.channel == INTERRUPT for row in rows):
        return Answers(stored)
    if not asked <= _interrupt_ids(root_rows):  # the run has since stopped at another question
        last = []
    is_new = bool(last) and not (stored and same(last[0], stored[-1]))
    has_raised_since = stored and any(row.channel == ERROR for row in rows)
    if has_raised_since and _id_of_question(namespace, len(stored)) not in asked:
        return Answers(stored)  # another try takes the answers that it has, and no new one
    if not went_on:
        return Answers(stored, tuple(last) if is_new else ())
    if is_new or not stored or _id_of_question(namespace, len(stored)) in asked:
        return Answers((*stored, last[0] if last else NOT_RECORDED))
    return Answers(stored)


def values_of(rows: Sequence[Write], channel: str) -> tuple[Any, ...]:
    values = [row.value for row in rows if row.channel == channel]
    return tuple(item for value in values for item in (value if isinstance(value, list) and value else [value]))


def _interrupt_ids(rows: Sequence[Write]) -> set[str]:
    return {str((fields_of(item) or {}).get("id")) for item in values_of(rows, INTERRUPT)}


def _id_of_question(namespace: str, answered: int) -> str | None:
    """Newer releases put the number of earlier answers into an interrupt's id."""
    try:
        from xxhash import xxh3_128_hexdigest
    except ImportError:
        return None
    return xxh3_128_hexdigest(f"{namespace}|{answered}".encode())
