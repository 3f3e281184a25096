"""The errors and interrupts of a thread's tasks as events. Nothing else makes or changes those.

One that is raised in a subgraph is stored there, and again with each task around it. It is one event, the innermost.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ...display.values import as_text
from ...events.conversations import Location
from ...events.drafts import Draft
from ...events.outcomes import name_and_text
from ...events.records import ERROR, INTERRUPT, OK, RESUME, UNANSWERED, UNKNOWN, Note
from ..records import Task
from ..thread_messages import ThreadMessages
from .layout import owner_of
from .runs import Runs
from .step_facts import Step
from .tasks import NOT_RECORDED, TaskRun


class Stops:
    def __init__(self, messages: ThreadMessages, runs: Runs) -> None:
        self.messages = messages
        self.runs = runs
        self.last_answer: Draft | None = None
        self._inside: dict[str, list[Draft]] = {}  # by the task that a subgraph ran in

    def add_questions(self, step: Step, task: Task, followers: Collection[str | None]) -> None:
        """Of several questions only the last is stored. `followers` are the sources of the next checkpoints."""
        answered_at = step.at(task.id)._replace(seconds=None)
        has_gone_on = "loop" in followers
        if inner := self._inner(task, INTERRUPT):
            self._inside.setdefault(_owner(step, task), []).extend(inner)
            for question in inner:
                if has_gone_on and question.outcome == UNANSWERED:  # durability="exit" saves no subgraph's end
                    question.outcome = OK
                    self._answer(NOT_RECORDED, answered_at)
            return
        if has_gone_on and not task.finished:  # with durability="exit", only the pause left rows
            answers = task.answers + (task.unapplied_answers or (NOT_RECORDED,))
            task = dataclasses.replace(task, finished=True, answers=answers, unapplied_answers=())
        has_used_the_last = task.finished or (task.error is not None and bool(task.answers))
        at_no_time = step.first_try()._replace(time=None)
        earlier_answers = task.answers[:-1] if has_used_the_last else task.answers
        for answer in earlier_answers:
            self._question(step, task, OK).note(Note.NOT_RECORDED)
            self._answer(answer, at_no_time)
        outcome = OK if has_used_the_last else _outcome_without_an_answer(followers)
        for value in task.interrupts:
            question = self._question(step, task, outcome)
            question.text = as_text(value)
            if outcome == UNKNOWN and "update" in followers:
                question.note(Note.CLEARED)
        if has_used_the_last and task.answers:
            self._answer(task.answers[-1], answered_at)
        for answer in task.unapplied_answers:
            self._answer(answer, at_no_time).note(Note.NEVER_APPLIED)

    def add_error(self, step: Step, run: TaskRun, call_id: str | None) -> None:
        """For every task that ran a subgraph or raised. `call_id` is of the tool call that raised, if one did."""
        name = text = None
        if run.error is not None and not step.is_cancelled(run):
            name, text = name_and_text(run.error)
        inner = self._inner(run, ERROR)
        self._inside.pop(run.id, None)
        self._inside.pop(run.node, None)
        # The latest, since an earlier try may have had it too.
        error = next((event for event in reversed(inner) if event.text == text), None)
        for other in inner:
            if other is not error and Note.RECOVERED not in other.notes:
                other.note(Note.CAUGHT)
        if text is None:
            return
        if error is None:
            error = self._stop(step, ERROR, name)
            error.text = text
        error.call_id = error.call_id or call_id
        if has_recovered(step, run) or (run.has_asked and not run.was_answered):  # it is from an earlier attempt
            error.note(Note.RECOVERED)
        elif step.result and Note.RECOVERED not in error.notes:
            error.note(Note.CAUGHT)
        self._inside.setdefault(_owner(step, run), []).append(error)

    def add_conflict(self, step: Step, error_text: str) -> None:
        name, text = name_and_text(error_text)
        error = self._stop(step, ERROR, name)
        error.text = text
        self._inside.setdefault(owner_of(step.link.key.namespace), []).append(error)

    def _inner(self, task: Task | TaskRun, kind: str) -> Sequence[Draft]:
        """A subgraph that keeps its own memory has no task id in its namespace."""
        inside = self._inside.get(task.id) or self._inside.get(task.node) or ()
        return [event for event in inside if event.kind == kind]

    def _stop(self, step: Step, kind: str, name: str | None) -> Draft:
        """It belongs to the run that began the step."""
        event = self.messages.event(kind, step.first_try(), name)
        run = self.runs.of_first_try(step)
        event.run_id = run.id
        event.metadata = run.metadata
        return event

    def _question(self, step: Step, task: Task, outcome: str) -> Draft:
        question = self._stop(step, INTERRUPT, task.node)
        question.outcome = outcome
        self._inside.setdefault(_owner(step, task), []).append(question)
        return question

    def _answer(self, value: Any, at: Location) -> Draft:
        answer = self.last_answer = self.messages.event(RESUME, at)
        if value is NOT_RECORDED:
            answer.note(Note.NOT_RECORDED)
        else:
            answer.text = as_text(value)
        return answer


def has_recovered(step: Step, run: TaskRun) -> bool:
    """A task that was tried again may have left no rows of its end."""
    return run.finished or (step.is_resumed and not run.is_call)


def _outcome_without_an_answer(followers: Collection[str | None]) -> str:
    return UNKNOWN if followers else UNANSWERED


def _owner(step: Step, task: Task | TaskRun) -> str:
    """The task that this one runs in: a @task's caller, or the task that called its graph."""
    if task.is_call:
        for other in step.runs.values():
            if not other.is_call:
                return other.id
    return owner_of(step.link.key.namespace)
