"""Messages -> records: each result is paired with its call, and a record is held until it is complete."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..display.values import fields_of
from ..files.json_stream import parsed
from .messages import as_message
from .outcomes import judge, plain, replacement
from .records import DECLINED, UNANSWERED, ModelCall, Notes, Record, ToolCall
from .usage import Usage, usage_of

_HELD = 512  # records; a log completes a reply over several lines


class Spot(NamedTuple):
    time: float | None
    place: str
    position: int | str


class Said(NamedTuple):
    """One message, in any provider's or framework's shape."""

    role: str
    id: str | None
    text: str
    calls: list[tuple[str | None, str, Any]]  # id, tool, arguments
    results: list[tuple[str | None, Any, bool | None]]  # id, content, whether it is marked as an error
    model: str | None = None
    usage: Usage | None = None
    author: str | None = None

    @property
    def fingerprint(self) -> int:
        """Equal for a reply and for that reply sent back as history."""
        return hash((self.role, self.text, *((it[0], it[1]) for it in self.calls), *(it[0] for it in self.results)))


@dataclass(slots=True)
class Conversation:
    run: str
    agent: str | None = None
    lane: str = ""
    turn: int = 0
    has_new_turn: bool = True
    open: dict[str | None, list[ToolCall]] = field(default_factory=dict)


def read_message(value: Any) -> Said | None:
    fields = fields_of(value)
    if fields is None:
        return None
    if inner := fields_of(fields.get("kwargs" if "lc" in fields else "data")):  # LangChain's two serialisations
        is_js = isinstance(fields.get("id"), list) and "type" not in inner
        kind = str(fields["id"][-1]).partition("Message")[0].lower() if is_js else fields.get("type")
        value = fields = {"type": kind, **inner}
    if item := _response_item(fields):
        return item
    message = as_message(value if "content" in fields or "role" not in fields else {**fields, "content": None})
    if message is None:
        return None
    blocks = [it for it in message.content if isinstance(it, dict)] if isinstance(message.content, list) else []
    calls = [(it.id, it.name, _arguments(it.arguments)) for it in message.requests]
    calls += [_call(it) for it in blocks if it.get("type") in ("toolCall", "server_tool_use", "mcp_tool_use")]
    calls += [_call(it) for it in (fields.get("function_call"),) if isinstance(it, dict)]
    results = [
        (_id(it.get("tool_use_id")), plain(it.get("content", "")), it.get("is_error"))
        for it in blocks
        if str(it.get("type")).endswith("tool_result")  # those of tools that the provider ran are in the reply
    ]
    if message.role in ("tool", "function", "toolResult") and not results:
        failed = fields.get("isError", fields.get("is_error", fields.get("status") == "error" or None))
        results.append((_id(fields.get("tool_call_id", fields.get("toolCallId"))), plain(message.content), failed))
    about = fields_of(fields.get("response_metadata")) or {}
    model = fields.get("model") or about.get("model_name") or about.get("model")
    usages = (fields.get("usage_metadata"), fields.get("usage"), about.get("token_usage"), about.get("usage"))
    usage = next(filter(None, map(usage_of, usages)), None)
    return Said(message.role, message.id, message.text, calls, results, _id(model), usage, _id(fields.get("name")))


class Ledger:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.held: list[Record] = []
        self.waiting: list[Record] = []
        self.order = itertools.count()

    def add(self, conversation: Conversation, said: Said, spot: Spot) -> ModelCall | None:
        """A result comes in a user's message too, and that is no new turn."""
        for result in said.results if said.role != "assistant" else ():
            self.answer(conversation, *result, spot)
        if said.role == "user" and not said.results:
            conversation.has_new_turn = True
        if said.role != "assistant":
            return None
        reply = self.reply(conversation, spot, said.model, said.usage)
        self.extend(conversation, reply, said, spot)
        return reply

    def reply(self, conversation: Conversation, spot: Spot, model: str | None, usage: Usage | None) -> ModelCall:
        conversation.turn += conversation.has_new_turn
        conversation.has_new_turn = False
        self.held.append(reply := ModelCall(*self._common(conversation, spot), model, usage, lane=conversation.lane))
        return reply

    def extend(self, conversation: Conversation, reply: ModelCall, said: Said, spot: Spot) -> None:
        if said.text:
            reply.text = f"{reply.text}\n{said.text}" if reply.text else said.text
        for call_id, tool, arguments in said.calls:
            call = ToolCall(*self._common(conversation, spot), tool, arguments, None, UNANSWERED, None, reply)
            call.lane = reply.lane
            conversation.open.setdefault(call_id, []).append(call)
            self.held.append(call)
            reply.requests += 1
        for result in said.results:
            if result[0] in conversation.open:
                self.answer(conversation, *result, spot)

    def again(self, call: ToolCall, spot: Spot, tool: str, arguments: Any) -> ToolCall:
        """One more execution for a request that has had one."""
        where: dict[str, Any] = {**spot._asdict(), "order": next(self.order), "asked_by": None, "exit_code": None}
        self.held.append(
            made := replace(call, **where, tool=tool, arguments=arguments, result=None, outcome=UNANSWERED)
        )
        return made

    def answer(self, conversation: Conversation, call_id: str | None, content: Any, failed: Any, spot: Spot) -> None:
        """Ids repeat in some logs: a result answers the latest reply's first open call with its id."""
        if not (calls := conversation.open.get(call_id)):
            self.notes.skipped.add("results that answer no call", f"{spot.place}{spot.position}")
            return
        calls.remove(call := next(it for it in calls if it.asked_by is calls[-1].asked_by))
        if not calls:
            del conversation.open[call_id]
        if edited := replacement(content):
            if edited[0] != call.tool:
                call.result, call.outcome = content, DECLINED
                call = self.again(call, spot, *edited[:2])
            _, call.arguments, content = edited
        call.result = "" if content is None else content
        call.outcome, call.exit_code = judge(content, None if failed is None else bool(failed))

    def drain(self, *, everything: bool = False) -> Iterator[Record]:
        if everything:
            ready, self.held, self.waiting = self.waiting + self.held, [], []
        elif len(self.held) > 2 * _HELD:
            old, self.held, ready = self.held[:-_HELD], self.held[-_HELD:], []
            for record in old:
                (self.waiting if isinstance(record, ToolCall) and record.outcome == UNANSWERED else ready).append(
                    record
                )
        else:
            return
        for record in ready:
            self.notes.note_lacks(record)
            yield record

    def _common(self, it: Conversation, spot: Spot) -> tuple[str, int, float | None, str | None, int, str, int | str]:
        return it.run, it.turn, spot.time, it.agent, next(self.order), spot.place, spot.position


def _response_item(fields: Mapping[str, Any]) -> Said | None:
    """An item of OpenAI's Responses API, which Codex logs as they are."""
    kind = fields.get("type")
    if not isinstance(kind, str) or "role" in fields:
        return None
    if kind.endswith(("_call_output", "_search_output")):
        return Said(
            "tool", None, "", [], [(_id(fields.get("call_id")), plain(fields.get("output", fields.get("tools"))), None)]
        )
    if kind in ("mcp_call", "web_search_call", "file_search_call", "code_interpreter_call"):  # the provider ran it
        call = _call({"name": kind.removesuffix("_call"), "input": fields.get("queries", fields.get("code")), **fields})
        failed = bool(fields.get("error")) or fields.get("status") == "failed"
        result = fields.get("error") or fields.get("output") or fields.get("results") or fields.get("outputs")
        return Said("assistant", None, "", [call], [(call[0], result, failed)])
    if kind in ("function_call", "custom_tool_call", "tool_search_call", "local_shell_call"):
        return Said("assistant", None, "", [_call({"name": kind.removesuffix("_call"), **fields})], [])
    return None


def _call(item: Mapping[str, Any]) -> tuple[str | None, str, Any]:
    arguments = _arguments(item["arguments"]) if "arguments" in item else item.get("action", item.get("input"))
    return _id(item.get("call_id", item.get("id"))), str(item.get("name")), arguments


def _arguments(given: Any) -> Any:
    return {} if given == "" else parsed(given)


def _id(value: Any) -> str | None:
    return None if value is None else str(value)
