"""What went into a span and came out of it, with each instrumentation's envelope taken off."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..events.messages import Message, ToolResult, first
from ..events.parser import read_message, read_part
from ..events.shapes.openai_chat import read_calls
from ..files.json_stream import parsed
from .records import Span

_INPUTS = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args", "input.value"),
    *("gen_ai.input.messages", "gen_ai.prompt", "traceloop.entity.input", "gcp.vertex.agent.llm_request"),
    *("langfuse.observation.input", "ai.toolCall.args", "ai.prompt.messages", "ai.prompt", "gen_ai.tool.args"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "gen_ai.output.messages"),
    *("output.value", "gen_ai.completion", "traceloop.entity.output", "gcp.vertex.agent.llm_response", "final_result"),
    *("langfuse.observation.output", "ai.toolCall.result", "ai.response.text", "gen_ai.output"),
)
_FLAT_INPUTS = ("llm.input_messages.", "gen_ai.prompt.")
_FLAT_OUTPUTS = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_CALL = re.compile(r"(\d+)\.(?:message\.)?tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)")
_FLAT_TEXT = re.compile(r"(\d+)\.message\.contents\.\d+\.message_content\.text")
_FLAT_FIELD = re.compile(r"(\d+)\.(?:message\.)?(role|content|name|tool_call_id)")
_STOP_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "gen_ai.completion.0.finish_reason")
_HIDDEN = "__REDACTED__"
_RESPONSE_ID = re.compile(r'"id": ?"((?:chatcmpl|cmpl|resp|msg|gen)[-_][\w-]+)"')


def input_of(span: Span) -> Any:
    """None when it was not recorded or is hidden."""
    return _content(span, _INPUTS, _FLAT_INPUTS)


def output_of(span: Span) -> Any:
    return _content(span, _OUTPUTS, _FLAT_OUTPUTS)


def response_id(span: Span) -> str | None:
    """The provider's id for a reply, which two instrumentors of the same call have in common."""
    if found := span.attributes.get("gen_ai.response.id"):
        return str(found)
    spelled = _RESPONSE_ID.search(str(first(span.attributes, "output.value", "gen_ai.completion") or ""))
    return spelled[1] if spelled else None


def reply_of(span: Span) -> Message | None:
    """A model's reply; None if it was not recorded."""
    flat = _flat_messages(span, _FLAT_OUTPUTS) or _vercel_reply(span)
    is_whole = flat and all(call.arguments is not None for message in flat for call in message.requests)
    output = None if is_whole and any(message.requests for message in flat) else output_of(span)
    if not flat and not output:
        return None
    nested = [message for message in messages_in(output) if message.role == "assistant"]
    reply = Message("assistant")
    reply.requests = [call for message in nested for call in message.requests]
    reply.requests = reply.requests or [call for message in flat for call in message.requests]
    reply.text = next((message.text for message in (*flat, *nested) if message.text), "")
    reply.is_malformed = any(message.is_malformed for message in nested)
    reasons = first(span.attributes, *_STOP_REASONS) or next(_search(output, _stop_reason), None)
    reason = reasons[0] if isinstance(reasons, list | tuple) and reasons else reasons
    reply.stop_reason = str(reason) if reason else None
    if not (flat or nested):
        reply.text = output if isinstance(output, str) else ""
        reply.unknown_parts = (output,)
    return reply


def prompt_of(span: Span) -> list[Message]:
    """The messages that a model or a graph was given."""
    return _flat_messages(span, _FLAT_INPUTS) or list(messages_in(input_of(span)))


def messages_in(value: Any) -> Iterator[Message]:
    """However deep an instrumentation has wrapped them. A call or a result may stand without its message."""
    return _search(value, _as_message)


def arguments_of(span: Span) -> Any:
    found = input_of(span)
    if isinstance(found, dict) and "input_str" in found:  # OpenLLMetry's envelope differs from call to call
        try:
            return found.get("inputs") or ast.literal_eval(found["input_str"])
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return found["input_str"]
    return found


def result_of(span: Span) -> ToolResult:
    output = output_of(span)
    if results := [result for result in _results_in(output) if result.id is not None]:
        return results[-1]
    if isinstance(output, dict) and "output" in output and output.keys() <= {"output", "kwargs"}:
        output = output["output"]
    return ToolResult(None, output, (isinstance(output, dict) and output.get("isError") is True) or None)


def replies_in(span: Span, *, given: bool) -> dict[str | None, ToolResult]:
    """The latest tool result for each call id, among what the span was `given` or else what it returned."""
    flat = [result for message in _flat_messages(span, _FLAT_INPUTS) for result in message.results] if given else []
    return {result.id: result for result in (*flat, *_results_in(input_of(span) if given else output_of(span)))}


def _results_in(value: Any) -> list[ToolResult]:
    return [result for message in messages_in(value) for result in message.results]


def _content(span: Span, keys: tuple[str, ...], prefixes: tuple[str, ...]) -> Any:
    found = first(span.attributes, *keys)
    if found is None:
        return _flattened(span, prefixes) or None
    is_hidden = found == _HIDDEN or (found == "{}" and "langsmith.span.kind" in span.attributes and keys is _OUTPUTS)
    return None if is_hidden else parsed(found)


def _flattened(span: Span, prefixes: tuple[str, ...]) -> dict[str, Any]:
    items = [(key, value) for key, value in span.attributes.items() if key.startswith(prefixes) and value != _HIDDEN]
    return {key.split(".", 2)[2]: value for key, value in items}


def _search(value: Any, recognise: Callable[[Mapping[str, Any]], Any]) -> Iterator[Any]:
    """What `recognise` makes of the outermost objects that it knows, in order."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and (found := recognise(item)) is not None:
            yield found
        elif isinstance(item, dict | list):
            pending.extend(reversed(item.values() if isinstance(item, dict) else item))


def _as_message(item: Mapping[str, Any]) -> Message | None:
    if message := read_message(item):
        return message
    message = Message("assistant")
    read_calls(message, item.get("tool_calls"))
    if not message.requests and "text" not in item:
        read_part(message, item)
    if "tool_call_id" in item and "content" in item:
        message.answer(item["tool_call_id"], item["content"], item.get("status") == "error" or None)
    return message if message.requests or message.results else None


def _stop_reason(item: Mapping[str, Any]) -> Any:
    return first(item, "finish_reason", "stop_reason", "finishReason", "stopReason")


def _vercel_reply(span: Span) -> list[Message]:
    """The AI SDK's own attributes, from before it followed OpenTelemetry's conventions."""
    text, calls = span.attributes.get("ai.response.text"), parsed(span.attributes.get("ai.response.toolCalls"))
    if text is None and calls is None:
        return []
    reply = Message("assistant", text=str(text or ""))
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict):
            read_part(reply, {**call, "type": "tool-call"})
    return [reply]


def _flat_messages(span: Span, prefixes: tuple[str, ...]) -> list[Message]:
    """From attributes such as `llm.output_messages.0.message.tool_calls.0.tool_call.function.name`."""
    fields: dict[int, dict[str, Any]] = {}
    calls: dict[int, dict[int, dict[str, Any]]] = {}
    for key, value in _flattened(span, prefixes).items():
        if call := _FLAT_CALL.fullmatch(key):
            calls.setdefault(int(call[1]), {}).setdefault(int(call[2]), {})[call[3]] = value
        elif part := _FLAT_TEXT.fullmatch(key):
            message = fields.setdefault(int(part[1]), {})
            message["content"] = f"{message.get('content', '')}{value}"
        elif field := _FLAT_FIELD.fullmatch(key):
            fields.setdefault(int(field[1]), {})[field[2]] = value
    role = "assistant" if prefixes is _FLAT_OUTPUTS else "user"
    messages = []
    for place in sorted({*fields, *calls}):
        listed = [call for _, call in sorted(calls.get(place, {}).items())]
        own = {"role": role, **fields.get(place, {}), "tool_calls": listed}
        messages.append(read_message(own | {"role": role} if role == "assistant" else own))
    return [message for message in messages if message]
