"""When and where each tool call ran. Until that is known, it has the time and place of the reply that asked for it."""

import re
from collections.abc import Sequence
from typing import Any

from ...display.values import fields_of
from ...events.conversations import Location
from ...events.drafts import Draft
from ...events.outcomes import name_and_text
from ...events.records import DECLINED, ERROR, OK, UNANSWERED, Note, graph_around
from ..records import Task
from ..thread_messages import ThreadMessages
from .stops import Stops

_ROUNDING = 0.001  # seconds
_RUNS_TOOLS = re.compile(r"(?i)tool|^act(ion)?s?$|exec|^environment$")
_STILL_TRUE: dict[str | None, tuple[Note, ...]] = {  # of a call's earlier notes, by its outcome
    OK: (Note.RAN_AGAIN,),
    UNANSWERED: (Note.RAN_AGAIN, Note.STEP_RAISED),
}


class Calls:
    def __init__(self, messages: ThreadMessages, stops: Stops) -> None:
        self.ledger = messages.ledger
        self.conversation = messages.conversation
        self.stops = stops
        self.last_placed: Draft | None = None  # an update from outside, or the last call that was moved
        self._tool_nodes: set[str | None] = set()  # that have answered a call

    def ran_in_task(self, calls: Sequence[Draft], at: Location, *, may_have_run_again: bool = False) -> None:
        for call in calls:
            if not (call.time and at.time and at.time < call.time - _ROUNDING):  # as in the step around a subgraph
                call.time = at.time
                call.seconds = at.seconds
            call.path = self.conversation.path
            call.branch = self.conversation.branch
            kept = _STILL_TRUE.get(call.outcome) or (Note.RAN_AGAIN, Note.RAISED)
            call.notes = (*at.notes, *filter(kept.__contains__, call.notes))
            if len(calls) > 1:
                call.note(Note.SHARED_STEP)
            if may_have_run_again and call.outcome != DECLINED:
                call.note(Note.MAY_HAVE_RUN_AGAIN)
            self._place(call)
            self._tool_nodes.add(call.path)

    def ran_before_state(self, calls: Sequence[Draft], at: Location) -> None:
        for call in calls:
            call.time = at.time
            self._place(call)

    def blame(self, task: Task, graph: str) -> list[Draft]:
        """A tool that raises leaves no message. Gives the calls that the task ran; a lone one has raised.

        `graph` is a path.
        """
        suspects = self._suspects(task, graph)
        if len(suspects) == 1:
            (call,) = suspects
            call.result = task.error
            call.outcome = ERROR
            call.note(Note.RAISED)
        else:
            for call in suspects:
                call.note(Note.STEP_RAISED)
        return suspects

    def _suspects(self, task: Task, graph: str) -> list[Draft]:
        conversation = self.conversation
        waiting = [call for call in conversation.open if call.turn == conversation.turn and call.outcome == UNANSWERED]
        if named := _call_ids_in(task.sent):
            return [call for call in waiting if call.call_id in named]
        _, text = name_and_text(task.error or "")
        if looked_up := [call for call in waiting if text == f"KeyError: {call.name!r}"]:
            return looked_up[:1]
        if _RUNS_TOOLS.search(task.node) or conversation.path in self._tool_nodes:
            own = [call for call in waiting if graph_around(call.path) == graph]
            return [call for call in own if call.asked_by is own[-1].asked_by]
        return []

    def _place(self, call: Draft) -> None:
        """A call that ran after an answer or an update stands after it. One that holds the question stays above it."""
        call.run_id = self.conversation.run_id
        call.metadata = self.conversation.metadata
        waits = [event for event in (self.stops.last_answer, self.last_placed) if event and event.seq > call.seq]
        if waits and not any((event.path or "").startswith(f"{call.path}/") for event in waits):
            self.ledger.move_after(call, max(waits, key=lambda event: event.seq))
            self.last_placed = call


def _call_ids_in(sent: Any) -> list[Any]:
    """LangChain's agents send a task one call with its context, or a list of calls."""
    calls = [fields_of(item) or {} for item in (sent if isinstance(sent, list) else [sent])]
    calls = [fields_of(call.get("tool_call")) or call for call in calls]
    return [call["id"] for call in calls if "id" in call and "name" in call]
