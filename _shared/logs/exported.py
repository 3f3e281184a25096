"""The events that `search --export` wrote."""

from typing import Any

from ..errors import Unreadable
from ..events.coverage import Ability
from ..events.drafts import Draft
from ..events.records import ASSISTANT, STEP
from ..events.serial import FORMAT, FORMAT_KEY, from_flat
from .log import Line, Log


class Exported:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.thread_id = ""
        self.replies: dict[int, Draft] = {}  # of that thread, by seq

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict) or FORMAT_KEY not in document:
            return False
        if document[FORMAT_KEY] != FORMAT:
            cause = f"{line} has events of format {document[FORMAT_KEY]!r}, and this release reads {FORMAT}"
            raise Unreadable(cause, "update agent-debug-skills")
        try:
            event = from_flat(document)
            reply_seq = int(document.get("reply_seq") or 0)
        except (ValueError, LookupError, TypeError):
            self.log.coverage.skipped.add("exported events that are damaged", str(line))
            return True
        if event.thread_id != self.thread_id:
            self.thread_id = event.thread_id
            self.replies = {}
        if event.kind == ASSISTANT:
            self.replies[event.seq] = event
        elif event.kind == STEP:
            self.log.coverage.can_tell |= {Ability.STEPS, Ability.DUE_STEPS, Ability.RAISED_ERRORS, Ability.INTERRUPTS}
        event.asked_by = self.replies.get(reply_seq)
        self.log.ledger.complete.append(event)
        return True

    def finish(self) -> None:
        """Nothing is held back."""
