"""The sessions of pi, and of OpenClaw, which is built on it: a header, then an entry to a line."""

from typing import Any

from ..events.coverage import Ability
from ..events.ledger import Conversation, Location
from ..events.messages import Fields, as_id
from ..events.parser import read_message
from ..events.records import ERROR, SUMMARY, SYSTEM, Note
from ..events.usage import usage_of
from .log import FormatReader, Line, Log

_NO_MODELS = ("delivery-mirror", "gateway-injected")  # OpenClaw's copies of what it sent


class Pi(FormatReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.file: str | None = None
        self.session = ""
        self.seen: set[int] = set()  # a fork's file begins with its parent's entries

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict) or "type" not in document:
            return False
        if document["type"] == "session" and document.keys() >= {"id", "cwd"}:
            self.file = line.file
            self.session = str(document["id"])
            self.log.sessions.add(self.session)
            self.log.coverage.can_tell |= {Ability.RAISED_ERRORS}
            return True
        if line.file != self.file:
            return False
        mark = hash((str(document.get("id") or line), str(document.get("timestamp"))))
        if mark in self.seen:
            return True
        self.seen.add(mark)
        conversation = self.log.conversation(self.session)
        at = Location(self.log.dates.seconds(document.get("timestamp"), line.file), f"{line.file}:", line.number)
        if document["type"] in ("compaction", "branch_summary"):
            if usage := usage_of(document.get("usage")):
                self.ledger.reply(conversation, at, None, usage)
            self.ledger.event(conversation, SUMMARY, at).text = str(document.get("summary") or "")
        elif isinstance(document.get("message"), dict):
            self._add(conversation, document["message"], at)
        return True

    def _add(self, conversation: Conversation, fields: Fields, at: Location) -> None:
        if fields.get("role") == "bashExecution":
            self.ledger.event(conversation, SYSTEM, at).text = f"the user ran: {fields.get('command')}"
            return
        message = read_message(fields)
        reply = self.ledger.add(conversation, message, at) if message else None
        if reply and reply.name in _NO_MODELS:
            reply.note(Note.NOT_A_MODEL_CALL)
        if fields.get("stopReason") == "error":
            if reply:
                reply.text = reply.text or None  # the error is the failure, and not an empty reply as well
            self.ledger.event(conversation, ERROR, at, "model error").text = as_id(fields.get("errorMessage"))
