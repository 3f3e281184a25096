"""Gemini CLI's chats: one document, or lines in which a message is written again each time it grows."""

from dataclasses import dataclass, field
from typing import Any

from ..events.conversations import Conversation, Location
from ..events.coverage import Ability, kind_of
from ..events.messages import Fields, Message, ToolResult, as_id
from ..events.parser import read_message
from ..events.records import DECLINED, SUMMARY, Note
from ..events.runtimes.table import prompt_row
from ..events.usage import Usage, count
from .log import FormatReader, Line, Log, object_in, objects_in

_NOTICES = ("info", "warning")
_ENDED = ("success", "error", "cancelled")
_NOT_ENDED = (None, "validating", "scheduled", "awaiting_approval", "executing")
_GO_ON = "Please continue."  # which a user may type too, but not so soon
_GO_ON_WITHIN = 5  # seconds of the reply
_BINARY_RECEIVED = "Binary content received. Proceeding with analysis."


@dataclass
class _Entry:
    fields: Fields
    rewinds: list[str] = field(default_factory=list)  # to these messages, after this one
    is_restated: bool = False  # it belongs to a history that was written anew

    @property
    def is_of_a_model(self) -> bool:
        """A reply that Gemini CLI makes or copies has parts for its content, and nothing else."""
        has_record = any(self.fields.get(key) for key in ("model", "tokens", "toolCalls"))
        return self.fields.get("type") == "gemini" and (has_record or not isinstance(self.fields.get("content"), list))


class GeminiCli(FormatReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.file = ""
        self.session = ""
        self.entries: dict[str, _Entry] = {}  # the messages of this file, by id
        self.seen: set[int] = set()  # messages, texts and results: a resumed chat is copied into a new file
        self.answered: set[str] = set()  # the sessions in which a model has replied

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict):
            return False
        if document.keys() >= {"sessionId", "projectHash"}:
            if str(document["sessionId"]) != self.session:
                self.end_file()
            self.file = line.file
            self.session = str(document["sessionId"])
            self.log.sessions.add(self.session)
            self.log.coverage.can_tell |= {Ability.RAISED_ERRORS}
            self._keep(objects_in(document.get("messages")))
        elif line.file != self.file:
            return False
        elif "type" in document:
            self._keep([document])
        elif "$set" in document:
            self._set_history(objects_in(object_in(document, "$set").get("messages")))
        elif "$rewindTo" in document:
            if last := next(reversed(self.entries.values()), None):
                last.rewinds.append(str(document["$rewindTo"]))
        else:
            self.log.doubt_kind(self.session, "Gemini CLI lines", kind_of(document) or list(document)[:3], str(line))
        return True

    def end_file(self) -> None:
        for number, (key, entry) in enumerate(self.entries.items(), 1):
            conversation = self.log.conversation(self.session)
            tree = self.log.trees[self.session]
            if not self._is_new("message", key):
                continue
            tree.add(key, conversation.seq)
            time = self.log.dates.seconds(entry.fields.get("timestamp"), self.file)
            at = Location(time, f"{self.file} message ", number)
            with self.log.coverage.skipped.if_damaged("messages", at.where):
                self._add(conversation, entry, at)
            for rewound in entry.rewinds:  # what it takes back stays: its calls ran, and were paid for
                tree.go_before(rewound)
        self.entries = {}

    def _keep(self, messages: list[Fields]) -> list[str]:
        keys = []
        for fields in messages:
            keys.append(key := str(fields.get("id") or len(self.entries)))
            entry = self.entries.setdefault(key, _Entry({}))
            entry.fields = {**entry.fields, **fields}
        return keys

    def _set_history(self, messages: list[Fields]) -> None:
        """What the model sees from now on. Its results may be masked, so a message stays as it was first recorded.

        Compression and masking give every message that they keep a new id, so none of a model's own is left.
        """
        listed = {str(fields.get("id")) for fields in messages}
        listed.update(self._keep([fields for fields in messages if str(fields.get("id")) not in self.entries]))
        if any(self.entries[key].is_of_a_model for key in listed & self.entries.keys()):
            return
        for key, entry in reversed(self.entries.items()):
            if entry.is_of_a_model:
                break
            entry.is_restated |= key in listed

    def _is_new(self, what: str, key: Any) -> bool:
        known = len(self.seen)
        self.seen.add(hash((self.session, what, key)))
        return len(self.seen) > known

    def _add(self, conversation: Conversation, entry: _Entry, at: Location) -> None:
        kind = entry.fields.get("type")
        message = _message("assistant" if kind == "gemini" else "user", entry.fields.get("content"))
        if kind == "gemini":
            self._add_reply(conversation, entry, message, at)
        elif kind == "user":
            self._add_input(conversation, entry, message, at)
        elif kind == "error":
            self.ledger.fail(conversation, "error", message.text, at)
        elif kind not in _NOTICES:
            self.log.doubt_kind(self.session, "Gemini CLI messages", kind, at.where)
        elif message.text:
            self.ledger.prompt(conversation, message.text, at)

    def _add_input(self, conversation: Conversation, entry: _Entry, message: Message, at: Location) -> None:
        message.results = [
            result
            for result in message.results
            if result.id in conversation.open or (not entry.is_restated and self._is_new("result", result.id))
        ]
        is_new = self._is_new("text", message.text.strip())
        if entry.is_restated and not is_new:
            message.text = ""
            message.attachments = 0
        typed = _message("user", entry.fields.get("displayContent")).text
        if message.text.rstrip().endswith("</state_snapshot>"):
            self.ledger.event(conversation, SUMMARY, at).text = message.text
        elif _is_told_to_go_on(conversation, message, at):
            self.ledger.prompt(conversation, message.text, at)
        elif message.text and typed and typed.strip() != message.text.strip():  # a command or a file was expanded
            self.ledger.add(conversation, Message("user", text=typed, results=message.results), at)
            self.ledger.prompt(conversation, message.text, at)
        elif message.text or message.results or message.attachments:
            self.ledger.add(conversation, message, at)

    def _add_reply(self, conversation: Conversation, entry: _Entry, message: Message, at: Location) -> None:
        fields = entry.fields
        if entry.is_of_a_model:
            self.answered.add(self.session)
        elif entry.is_restated and self.session in self.answered:
            return
        elif prompt_row(message.text):
            self.ledger.prompt(conversation, message.text, at)
            return
        elif any(part.get("text") == _BINARY_RECEIVED for part in objects_in(fields.get("content"))):
            return
        message.model = as_id(fields.get("model"))
        message.usage = _usage(object_in(fields, "tokens"))
        if calls := objects_in(fields.get("toolCalls")):
            message.requests = []  # its content may hold them too
        for call in calls:
            message.ask(call.get("id"), call.get("name"), call.get("args"))
        reply = self.ledger.add(conversation, message, at)
        if reply and entry.is_restated:  # the chat began with a history from elsewhere
            reply.note(Note.NOT_A_MODEL_CALL)
        for call in calls:
            self._add_result(conversation, call, at)

    def _add_result(self, conversation: Conversation, call: Fields, at: Location) -> None:
        status = call.get("status")
        call_id = as_id(call.get("id"))
        if status not in _ENDED + _NOT_ENDED:
            self.log.doubt_kind(self.session, "Gemini CLI statuses", status, at.where)
        if status not in _ENDED:
            return
        self._is_new("result", call_id)
        parts = _message("user", call.get("result"))
        # After a resume each call holds the results of all that ran beside it.
        own = [result for result in parts.results if result.id == call_id] or parts.results
        content = own[0].content if own else parts.text or call.get("resultDisplay")
        outcome = DECLINED if status == "cancelled" else None
        result = ToolResult(call_id, content, status == "error" or None, as_id(call.get("name")), outcome)
        if call_id in conversation.open:
            self.ledger.answer(
                conversation, result, at._replace(time=self.log.dates.seconds(call.get("timestamp"), at.place))
            )


def _message(role: str, content: Any) -> Message:
    return read_message({"role": role, "content": [content] if isinstance(content, dict) else content}) or Message(role)


def _usage(tokens: Fields) -> Usage | None:
    if not tokens:
        return None
    given, tool, output, thoughts = (count(tokens.get(part)) or 0 for part in ("input", "tool", "output", "thoughts"))
    return Usage.reported(given + tool, count(tokens.get("cached")), None, output + thoughts)


def _is_told_to_go_on(conversation: Conversation, message: Message, at: Location) -> bool:
    replied = conversation.last_reply.time if conversation.last_reply else None
    return message.text == _GO_ON and bool(replied and at.time and at.time - replied < _GO_ON_WITHIN)
