"""What went into a span and came out of it, with each instrumentation's envelope taken off."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..events.messages import ToolRequest
from ..files.json_stream import parsed
from .conventions import first
from .records import Span

_INPUTS = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args", "input.value"),
    *("gen_ai.input.messages", "gen_ai.prompt", "traceloop.entity.input", "gcp.vertex.agent.llm_request"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "gen_ai.output.messages"),
    *("output.value", "gen_ai.completion", "traceloop.entity.output", "gcp.vertex.agent.llm_response", "final_result"),
)
_FLAT_INPUTS = ("llm.input_messages.", "gen_ai.prompt.")
_FLAT_OUTPUTS = ("llm.output_messages.", "gen_ai.completion.")
_FLAT_CALL = re.compile(r"(\d+)\.(?:message\.)?tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)")
_HIDDEN = "__REDACTED__"
_RESPONSE_ID = re.compile(r'"id": ?"((?:chatcmpl|cmpl|resp|msg|gen)[-_][\w-]+)"')


@dataclass(frozen=True, slots=True)
class Reply:
    content: Any
    is_error: bool = False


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


def requests_of(span: Span) -> list[ToolRequest] | None:
    """The tool calls in a model's reply; None if the reply was not recorded."""
    flat: dict[tuple[int, int], dict[str, Any]] = {}
    for key, value in _flattened(span, _FLAT_OUTPUTS).items():
        if part := _FLAT_CALL.fullmatch(key):
            flat.setdefault((int(part[1]), int(part[2])), {})[part[3]] = value
    output = None if flat and all("arguments" in call for call in flat.values()) else output_of(span)
    if not flat and not output:
        return None
    calls = [call for found in _search(output, _calls) for call in found] or [flat[place] for place in sorted(flat)]
    return [_request(call) for call in calls if isinstance(call, dict)]


def text_of(span: Span) -> str | None:
    """What a model said in its reply."""

    def said(item: Mapping[str, Any]) -> str | None:
        is_thought = item.get("type") in ("reasoning", "thinking", "tool_call")
        texts = (value for key, value in item.items() if key.rpartition(".")[2] in ("content", "text"))
        return "" if is_thought else next((it for it in texts if isinstance(it, str)), None)

    return next(filter(None, _search(_flattened(span, _FLAT_OUTPUTS) or output_of(span), said)), None)


def arguments_of(span: Span) -> Any:
    found = input_of(span)
    if isinstance(found, dict) and "input_str" in found:  # OpenLLMetry's envelope differs from call to call
        try:
            return found.get("inputs") or ast.literal_eval(found["input_str"])
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return found["input_str"]
    return found


def result_of(span: Span) -> Reply:
    found = output_of(span)
    messages: list[tuple[str, Reply]] = list(_search(found, _reply))
    if messages:
        return messages[-1][1]
    if isinstance(found, dict) and "output" in found and found.keys() <= {"output", "kwargs"}:
        found = found["output"]
    return Reply(found, isinstance(found, dict) and found.get("isError") is True)


def replies_in(span: Span, *, given: bool) -> dict[str, Reply]:
    """The latest tool result for each call id, among what the span was `given` or else what it returned."""
    found = dict(_search(input_of(span) if given else output_of(span), _reply))
    flat = _flattened(span, _FLAT_INPUTS) if given else {}
    for key, value in flat.items():
        if key.endswith("tool_call_id"):
            found.setdefault(str(value), Reply(flat.get(key.replace("tool_call_id", "content"))))
    return found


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


def _calls(item: Mapping[str, Any]) -> list[Any] | None:
    if listed := [
        it for key in ("tool_calls", "invalid_tool_calls") if isinstance(item.get(key), list) for it in item[key]
    ]:
        return listed
    if item.get("type") in ("tool_call", "tool_use", "function_call") and "name" in item:
        return [item]
    return [item["function_call"]] if isinstance(item.get("function_call"), dict) else None


def _request(call: Mapping[str, Any]) -> ToolRequest:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    called = first(call, "call_id", "id")
    arguments = parsed(first(function, "arguments", "args", "input"))
    return ToolRequest(None if called is None else str(called), str(function.get("name")), arguments)


def _reply(item: Mapping[str, Any]) -> tuple[str, Reply] | None:
    is_part = item.get("type") in ("tool_call_response", "function_call_output")
    answered = first(item, "call_id", "id") if is_part else first(item, "tool_call_id", "tool_use_id")
    keys = [key for key in ("content", "result", "response", "output") if key in item]
    if answered is None or not keys:
        return None
    return str(answered), Reply(item[keys[0]], item.get("status") == "error" or item.get("is_error") is True)
