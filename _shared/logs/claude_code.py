"""Claude Code's JSONL. A reply takes a line for each block, and resumed sessions and subagents copy lines."""

from collections.abc import Mapping
from typing import Any

from ..events.drafts import Draft
from ..events.ledger import Conversation, Location
from ..events.messages import Message, as_id
from ..events.parser import read_message
from ..events.records import Note
from ..events.usage import Usage
from .log import FormatReader, Line, Log

_BOOKKEEPING = {"summary", "system", "progress", "queue-operation", "file-history-snapshot", "attachment"}
_METADATA = ("version", "cwd", "gitBranch")
_RECENT = 64  # replies that may still get lines


def _is_bookkeeping(document: Any) -> bool:
    kind = document.get("type") if isinstance(document, dict) else None
    return isinstance(kind, str) and (kind in _BOOKKEEPING or "sessionId" in document)


class Bookkeeping(FormatReader):
    """Lines before a session's first message, which no other format has taken."""

    def take(self, document: Any, line: Line) -> bool:
        return _is_bookkeeping(document)


class ClaudeCode(FormatReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.recent: dict[int, Draft] = {}
        self.outputs: dict[int, int] = {}  # the output tokens of each reply so far
        self.calls: set[int] = set()
        self.copied: set[str | None] = set()  # calls met again, whose results will be too
        self.prompts: set[int] = set()
        self.file = ""  # the last that had a message

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict):
            return False
        if document.get("type") not in ("user", "assistant") or not isinstance(document.get("message"), dict):
            # Each release adds kinds of lines, and some repeat a call in a shape that passes for a row.
            return line.file == self.file and _is_bookkeeping(document)
        self.file = line.file
        message = read_message({"role": document["type"], **document["message"]})
        if message is None or message.model == "<synthetic>":
            return True
        at = Location(self.log.dates.seconds(document.get("timestamp"), line.file), f"{line.file}:", line.number)
        conversation = self._conversation(document, line)
        if message.role == "assistant":
            # A gateway may give every reply one id. Anthropic's are long, and a subagent's copy has another request id.
            request = None if len(message.id or "") >= 20 else document.get("requestId")
            self._add_reply(conversation, message, at, hash((message.id, str(request)) if message.id else line))
        else:
            self._add_input(conversation, message, at, document)
        return True

    def _conversation(self, document: Mapping[str, Any], line: Line) -> Conversation:
        session = str(document.get("sessionId") or document.get("session_id") or line.file)
        agent = str(document.get("agentId") or "sidechain") if document.get("isSidechain") else "main"
        conversation = self.log.conversation(session if agent == "main" else f"{session}/{agent}", agent)
        self.log.sessions.add(conversation.thread_id)
        conversation.run_id = as_id(document.get("promptId")) or conversation.run_id
        conversation.lane = str(document.get("parent_tool_use_id") or "")  # stream-json has a subagent's lines too
        callers = conversation.open.with_id(conversation.lane) if conversation.lane else None
        conversation.parent = callers[-1] if callers else None
        if self.log.with_metadata:
            conversation.metadata = {key: document[key] for key in _METADATA if document.get(key)}
        return conversation

    def _add_input(self, conversation: Conversation, message: Message, at: Location, line: Mapping[str, Any]) -> None:
        message.results = [
            result._replace(failed=bool(result.failed))
            for result in message.results
            if result.id not in self.copied or result.id in conversation.open
        ]
        if not (message.results or message.text or message.attachments):
            return
        if not message.results and line.get("uuid"):
            prompt = hash((conversation.thread_id, str(line["uuid"]), message.text))
            if prompt in self.prompts:
                return
            self.prompts.add(prompt)
        if line.get("isCompactSummary"):
            message.summary = message.text
        elif line.get("isMeta"):
            message.role = "system"
        self.ledger.add(conversation, message, at, starts_turns=not conversation.lane)

    def _add_reply(self, conversation: Conversation, message: Message, at: Location, key: int) -> None:
        output = (message.usage and message.usage.output) or 0
        reply = self.recent.get(key)
        if key not in self.outputs:
            reply = self.recent[key] = self.ledger.reply(conversation, at, message.model, message.usage)
            if len(self.recent) > _RECENT:
                del self.recent[next(iter(self.recent))]
        elif reply and reply.place == at.place:
            if message.usage and output >= self.outputs[key]:
                reply.usage = message.usage
        elif output > self.outputs[key]:
            reply = self._more_tokens(conversation, message, at, output - self.outputs[key])
        else:
            reply = None
            message.text = ""
        self.outputs[key] = max(output, self.outputs.get(key, 0))
        new = [call for call in message.requests if hash((key, call.id)) not in self.calls]
        self.copied.update(call.id for call in message.requests if call not in new)
        self.calls.update(hash((key, call.id)) for call in new)
        message.requests = new
        if new and reply is None:
            reply = self._more_tokens(conversation, message, at, 0)
        if reply:
            self.ledger.extend(conversation, reply, message, at)

    def _more_tokens(self, conversation: Conversation, message: Message, at: Location, output: int) -> Draft:
        """For a reply that was given already, and of which a later copy is more complete."""
        reply = self.ledger.reply(conversation, at, message.model, Usage(0, 0, 0, output))
        reply.note(Note.MORE_TOKENS)
        return reply
