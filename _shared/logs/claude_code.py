"""Claude Code's JSONL. A reply takes a line for each block, and resumed sessions and subagents copy lines."""

from collections.abc import Mapping
from typing import Any

from ..events.ledger import Conversation, Ledger, Spot, read_message
from ..events.records import ModelCall
from ..events.usage import Usage
from .dates import Dates

_BOOKKEEPING = {"summary", "system", "progress", "queue-operation", "file-history-snapshot", "attachment"}
_RECENT = 64  # replies that may still get lines


def recognises(line: Mapping[str, Any]) -> bool:
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def is_bookkeeping(line: Mapping[str, Any]) -> bool:
    return isinstance(kind := line.get("type"), str) and (kind in _BOOKKEEPING or "sessionId" in line)


class ClaudeCode:
    def __init__(self, ledger: Ledger, dates: Dates) -> None:
        self.ledger = ledger
        self.dates = dates
        self.conversations: dict[str, Conversation] = {}
        self.recent: dict[int, ModelCall] = {}
        self.outputs: dict[int, int] = {}  # of each reply so far
        self.calls: set[int] = set()
        self.copied: set[str | None] = set()  # calls met again, whose results will be too
        self.file = ""  # the last that had a message

    def is_aside(self, line: Mapping[str, Any], name: str) -> bool:
        """Each release adds kinds of lines, and some repeat a call or a message in a shape that passes for a row."""
        return name == self.file and is_bookkeeping(line) and not recognises(line)

    def add(self, line: Mapping[str, Any], name: str, number: int) -> None:
        self.file = name
        said = read_message({"role": line["type"], **line["message"]})
        if said is None or said.model == "<synthetic>":
            return
        agent = str(line.get("agentId") or "sidechain") if line.get("isSidechain") else "main"
        run = str(line.get("sessionId") or line.get("session_id") or name) + ("" if agent == "main" else f"/{agent}")
        conversation = self.conversations.get(run) or self.conversations.setdefault(run, Conversation(run, agent))
        spot = Spot(self.dates.seconds(line.get("timestamp"), name), f"{name}:", number)
        if said.role != "assistant":
            for call_id, content, failed in said.results:
                if call_id not in self.copied or call_id in conversation.open:
                    self.ledger.answer(conversation, call_id, content, bool(failed), spot)
            conversation.has_new_turn |= not (said.results or line.get("isMeta") or line.get("isCompactSummary"))
            return
        # A gateway may give every reply one id. Anthropic's are long, and a subagent's copy has another request id.
        request = None if len(said.id or "") >= 20 else line.get("requestId")
        key = hash((said.id, str(request)) if said.id else (name, number))
        output = said.usage.output or 0 if said.usage else 0
        reply = self.recent.get(key)
        if key not in self.outputs:
            reply = self.recent[key] = self.ledger.reply(conversation, spot, said.model, said.usage)
            if len(self.recent) > _RECENT:
                del self.recent[next(iter(self.recent))]
        elif reply and reply.place == spot.place:
            reply.usage = said.usage if said.usage and output >= self.outputs[key] else reply.usage
        elif output > self.outputs[key]:
            reply = self.ledger.reply(conversation, spot, said.model, Usage(0, 0, 0, output - self.outputs[key]))
            reply.is_correction = True
        else:
            reply, said = None, said._replace(text="")
        self.outputs[key] = max(output, self.outputs.get(key, 0))
        new = [call for call in said.calls if hash((key, call[0])) not in self.calls]
        self.copied.update(call[0] for call in said.calls if call not in new)
        self.calls.update(hash((key, call[0])) for call in new)
        if new and reply is None:
            reply = self.ledger.reply(conversation, spot, said.model, Usage(0, 0, 0, 0))
            reply.is_correction = True
        if reply:
            self.ledger.extend(conversation, reply, said._replace(calls=new), spot)
