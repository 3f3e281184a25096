"""The errors and interrupts of a thread's tasks as events.

One that is raised in a subgraph is stored there, and again with each task around it. It is one event, the innermost.
"""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any

from ...display.values import as_text, fields_of
from ...events import records
from ...events.drafts import Draft
from ...events.ledger import Location
from ...events.raised import name_and_text
from ...events.records import INTERRUPT, OK, RESUME, UNANSWERED, UNKNOWN, Note
from ..records import Task
from ..thread_messages import ThreadMessages
from .answers import NOT_RECORDED

_RUNS_TOOLS = re.compile(r"(?i)tool|^act(ion)?s?$|exec|^environment$")


class Stops:
    def __init__(self, messages: ThreadMessages) -> None:
        self.ledger = messages.ledger
        self.conversation = messages.conversation
        self.tool_nodes: set[str | None] = set()  # that have answered a call
        self.last_answer: Draft | None = None
        self.raised: list[Draft] = []  # every question and error so far
        self._inside: dict[str, list[Draft]] = {}  # by the task that a subgraph ran in

    def add_questions(
        self, task: Task, owner: str, asked: Location, answered: Location, followers: Collection[str | None]
    ) -> None:
        """`owner` is the task that this one's graph runs in. Of several questions only the last is stored.

        `followers` are the sources of the checkpoints that came next.
        """
        inner = [event for event in self._inner(task) if event.kind == INTERRUPT]
        if inner:
            self._inside.setdefault(owner, []).extend(inner)
            for question in inner if "loop" in followers else ():
                if question.outcome == UNANSWERED:  # with durability="exit", a subgraph's end is not saved
                    question.outcome = OK
                    self._answer(NOT_RECORDED, answered)
            return
        if "loop" in followers and not task.finished:  # with durability="exit", only the pause left rows
            answers = task.answers + (task.unapplied_answers or (NOT_RECORDED,))
            task = dataclasses.replace(task, finished=True, answers=answers, unapplied_answers=())
        went_on = task.finished or (task.error is not None and bool(task.answers))
        for answer in task.answers[:-1] if went_on else task.answers:
            self._question(task, owner, asked, OK).note(Note.NOT_RECORDED)
            self._answer(answer, asked._replace(time=None))
        for question in task.interrupts:
            outcome = OK if went_on else UNKNOWN if followers else UNANSWERED
            event = self._question(task, owner, asked, outcome)
            event.text = as_text(question)
            if outcome == UNKNOWN and "update" in followers:
                event.note(Note.CLEARED)
        for answer in task.answers[-1:] if went_on else ():
            self._answer(answer, answered)
        for answer in task.unapplied_answers:
            self._answer(answer, asked._replace(time=None)).note(Note.NEVER_APPLIED)

    def add_error(self, task: Task, owner: str, at: Location, note: Note | None) -> Draft | None:
        """For every task that ran a subgraph or raised. `note` says why its error did not end the run."""
        inner = [event for event in self._inner(task) if event.kind == records.ERROR]
        self._inside.pop(task.id, None)
        self._inside.pop(task.node, None)
        name, text = name_and_text(task.error) if task.error is not None else (None, None)
        error = next((event for event in inner if event.text == text), None)
        for other in inner:
            if other is not error and Note.RECOVERED not in other.notes:
                other.note(Note.CAUGHT)
        if text is None:
            return None
        if error is None:
            error = self.ledger.event(self.conversation, records.ERROR, at, name)
            error.text = text
            self.raised.append(error)
        if note and not (note is Note.CAUGHT and Note.RECOVERED in error.notes):
            error.note(note)
        self._inside.setdefault(owner, []).append(error)
        return error

    def blame_call(self, task: Task, error: Draft, sent: Any, graph: str) -> Draft | None:
        """A tool that raises leaves no message. Gives its call, if that can be told.

        `sent` is the argument of the task's Send, and `graph` the path of the graph that the task is in.
        """
        conversation = self.conversation
        waiting = [call for call in conversation.open if call.turn == conversation.turn and call.outcome == UNANSWERED]
        if named := _call_ids_in(sent):
            suspects = [call for call in waiting if call.call_id in named]
        elif looked_up := [call for call in waiting if error.text == f"KeyError: {call.name!r}"]:
            suspects = looked_up[:1]
        elif _RUNS_TOOLS.search(task.node) or conversation.path in self.tool_nodes:
            own = [call for call in waiting if (call.path or "").rpartition("/")[0] == graph]
            suspects = [call for call in own if call.asked_by is own[-1].asked_by]
        else:
            return None
        if len(suspects) != 1:
            for call in suspects:
                call.note(Note.STEP_RAISED)
            return None
        (call,) = suspects
        call.result = task.error
        call.outcome = records.ERROR
        call.note(Note.RAISED)
        error.call_id = error.call_id or call.call_id
        return call

    def _inner(self, task: Task) -> Sequence[Draft]:
        """A subgraph that keeps its own memory has no task id in its namespace."""
        return self._inside.get(task.id) or self._inside.get(task.node) or ()

    def _question(self, task: Task, owner: str, at: Location, outcome: str) -> Draft:
        question = self.ledger.event(self.conversation, INTERRUPT, at, task.node)
        question.outcome = outcome
        self.raised.append(question)
        self._inside.setdefault(owner, []).append(question)
        return question

    def _answer(self, value: Any, at: Location) -> Draft:
        answer = self.last_answer = self.ledger.event(self.conversation, RESUME, at)
        if value is NOT_RECORDED:
            answer.note(Note.NOT_RECORDED)
        else:
            answer.text = as_text(value)
        return answer


def _call_ids_in(sent: Any) -> list[Any]:
    """LangChain's agents send a task one call with its context, or a list of calls."""
    calls = [fields_of(item) or {} for item in (sent if isinstance(sent, list) else [sent])]
    calls = [fields_of(call.get("tool_call")) or call for call in calls]
    return [call["id"] for call in calls if "id" in call and "name" in call]
