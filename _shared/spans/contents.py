"""What went into a span and came out of it, with each instrumentation's envelope taken off."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..display.values import as_text
from ..events.messages import Message, ToolResult, first, plain
from ..events.offered_tools import Tools, tools_in, tools_of_request
from ..events.parser import read_message, read_part
from ..events.shapes.langchain import spelled_out
from ..events.shapes.openai_chat import read_calls
from ..files.json_stream import parsed
from . import event_messages
from .conventions import Kind, kind_of
from .cut_values import Cut, has_mark, is_cut_json
from .event_messages import HIDDEN, Content, content_of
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
_STOP_REASONS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.response.finish_reason",
    "gen_ai.response.stop_reason",
    "llm.finish_reason",
    "llm.response.finish_reason",
    "gen_ai.completion.0.finish_reason",
    "ai.response.finishReason",
)
_INSTRUCTIONS = ("system_instruction", "instructions", "system")  # in a request of Gemini, OpenAI and Anthropic
_TOOL_LISTS = ("gen_ai.tool.definitions", "ai.prompt.tools", "llm.tools")
_REQUESTS = ("model_request_parameters", "gcp.vertex.agent.llm_request", "llm.invocation_parameters")
_TOOL_FIELDS = ("name", "description", "parameters", "input_schema")
_MOST_INSTRUCTIONS = 5  # messages
_FIRST_WORD = re.compile(r"[A-Za-z][\w.-]*")
_RESPONSE_ID = re.compile(r'"id": ?"((?:chatcmpl|cmpl|resp|msg|gen)[-_][\w-]+)"')


class Prompt(NamedTuple):
    messages: list[Message]
    is_cut: bool = False  # its last messages are missing


def input_of(span: Span) -> Content:
    stored = _stored(span, _INPUTS)
    if stored is None and span.events:
        if kind_of(span) is not Kind.TOOL and (given := event_messages.given_messages(span)).value:
            return given
        stored = event_messages.tool_arguments(span)
    return _flat_content(span, _FLAT_INPUTS) if stored is None else content_of(span, stored)


def output_of(span: Span) -> Content:
    stored = stored_output(span)
    if stored is None and span.events:
        if kind_of(span) is not Kind.TOOL and (chosen := event_messages.chosen_message(span)).value:
            return chosen
        stored = event_messages.tool_result(span)
    if stored == "{}" and "langsmith.span.kind" in span.attributes:  # hidden
        return Content(None)
    return _flat_content(span, _FLAT_OUTPUTS) if stored is None else content_of(span, stored)


def stored_output(span: Span) -> Any:
    return _stored(span, _OUTPUTS)


def has_content(span: Span) -> bool:
    return input_of(span).value is not None or output_of(span).value is not None


def stop_reason_of(span: Span) -> str | None:
    """It is recorded where the content is not. Servers without lists spell one as text, each in its own way."""
    reasons = first(span.attributes, *_STOP_REASONS) or event_messages.chosen_reason(span)
    found = _FIRST_WORD.search(str(reasons)) if reasons else None
    return found[0] if found and found[0] not in ("None", "null") else None


def response_id(span: Span) -> str | None:
    """The provider's id for a reply, which two instrumentors of the same call have in common."""
    if found := span.attributes.get("gen_ai.response.id"):
        return str(found)
    spelled = _RESPONSE_ID.search(str(first(span.attributes, "output.value", "gen_ai.completion") or ""))
    return spelled[1] if spelled else None


def reply_of(span: Span) -> tuple[Message | None, bool]:
    """A model's reply, or None if it was not recorded; and whether it is cut short."""
    flat = _flat_messages(span, _FLAT_OUTPUTS) or _vercel_reply(span)
    flat_calls = [call for message in flat for call in message.requests]
    is_whole = bool(flat_calls) and all(call.arguments is not None for call in flat_calls)
    output = Content(None) if is_whole else output_of(span)
    if not flat and not output.value and output.cut_text is None:
        return None, False
    if isinstance(output.value, dict) and output.value.get("object") == "response":  # it repeats every tool's schema
        output = output._replace(value={**output.value, "tools": None})
    nested = [message for message in messages_in(output.value) if message.role == "assistant"]
    calls = [call for message in nested for call in message.requests]
    is_cut = output.cut_text is not None and not flat_calls and bool(calls or not flat)
    reply = Message("assistant")
    if is_cut:  # the last call may lack its name, or some of its arguments
        calls[-1:] = [call._replace(arguments=None) for call in calls[-1:] if call.name != str(None)]
    reply.requests = calls if calls and (is_cut or output.cut_text is None) else flat_calls
    reply.text = next((message.text for message in (*flat, *nested) if message.text), "")
    reply.is_malformed = any(message.is_malformed for message in nested)
    reason = next(search(output.value, _stop_reason), None)
    reply.stop_reason = str(reason) if reason else None
    if not (flat or nested):
        reply.text = output.value if isinstance(output.value, str) else ""
        reply.unknown_parts = (output.value,)
    for place, call in enumerate(reply.requests):
        if isinstance(call.arguments, str) and call.arguments in span.cut:
            reply.requests[place] = call._replace(arguments=None)
            is_cut = True
    return reply, is_cut or reply.text in span.cut


def prompt_of(span: Span) -> Prompt:
    """The messages that a model or a graph was given."""
    flat = _flat_messages(span, _FLAT_INPUTS)
    if flat and flat[-1].role != "user":
        return Prompt(flat)
    given = input_of(span)
    is_cut = given.cut_text is not None
    if flat and (is_cut or not _says_more(last_message_in(given.value), flat[-1])):
        return Prompt(flat, is_cut and flat[-1].content is None)
    held = given.value.get("messages") if isinstance(given.value, dict) else None
    return Prompt(list(messages_in(given.value)) or list(messages_in(spelled_out(held))), is_cut)


def instructions_of(span: Span) -> str | None:
    """The system messages with which a model's prompt begins."""
    attributes = span.attributes
    if recorded := first(attributes, "gen_ai.system_instructions"):
        parts = parsed(recorded)
        texts = search(parts, lambda part: first(part, "content", "text")) if isinstance(parts, list) else [recorded]
        return "\n".join(map(as_text, texts))
    messages = _flat_messages(span, _FLAT_INPUTS)
    if not messages or messages[0].role != "system":
        given = input_of(span).value
        request = given.get("config") or given if isinstance(given, dict) else None
        if isinstance(request, dict) and isinstance(named := first(request, *_INSTRUCTIONS), str):
            return named
        messages = messages or list(itertools.islice(messages_in(given), _MOST_INSTRUCTIONS))
    leading = itertools.takewhile(lambda message: message.role == "system", messages)
    return "\n".join(message.text for message in leading if message.text not in HIDDEN) or None


def tools_of(span: Span) -> Tools | None:
    """Those that a model was offered. Of a list with an attribute for each, the SDK may have dropped a part."""
    attributes = span.attributes
    if listed := first(attributes, *_TOOL_LISTS) or (not span.dropped and list(_flat_tools(attributes))):
        return tools_in(listed)
    requests = (attributes[key] for key in _REQUESTS if "tools" in str(attributes.get(key)))
    return next(filter(None, map(tools_of_request, map(parsed, requests))), None)


def _flat_tools(attributes: Mapping[str, Any]) -> Iterator[Any]:
    """OpenInference's, or OpenLLMetry's."""
    for place in itertools.count():
        if schema := attributes.get(f"llm.tools.{place}.tool.json_schema"):
            yield schema
        elif f"llm.request.functions.{place}.name" in attributes:
            yield {field: attributes.get(f"llm.request.functions.{place}.{field}") for field in _TOOL_FIELDS}
        else:
            return


def last_given(span: Span) -> Message | None:
    """The end of the prompt, without the cost of reading all of it."""
    flat = next(iter(_flat_messages(span, _FLAT_INPUTS, only_last=True)), None)
    if flat and flat.role != "user":
        return flat
    given = input_of(span)
    last = None if given.cut_text else last_message_in(given.value)
    return last if flat is None or _says_more(last, flat) else flat


def _says_more(whole: Message | None, flat: Message) -> bool:
    """Flat attributes have no flags, and OpenInference gives a graph's input only its role there."""
    return whole is not None and (whole.is_from_runtime or flat.content is None)


def last_message_in(value: Any) -> Message | None:
    return next(search(value, _as_message, from_the_end=True), None)


def messages_in(value: Any) -> Iterator[Message]:
    """However deep an instrumentation has wrapped them. A call or a result may stand without its message."""
    return search(value, _as_message)


def arguments_of(span: Span) -> Any:
    found = input_of(span).as_stored
    if isinstance(found, dict) and "input_str" in found:  # OpenLLMetry's envelope differs from call to call
        try:
            return found.get("inputs") or ast.literal_eval(found["input_str"])
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return found["input_str"]
    return found


def result_of(span: Span) -> ToolResult:
    """Its content is a `Cut` if it is not whole."""
    output = output_of(span)
    is_cut = output.cut_text is not None
    results = [result for result in _results_in(output.value) if result.id is not None or is_cut]
    if results:
        result = results[-1]._replace(content=_lone_json(results[-1].content))
        return _as_cut(result) if is_cut else _checked(span, result)
    value = _lone_json(output.value)
    if isinstance(value, dict) and "output" in value and value.keys() <= {"output", "kwargs"}:
        value = value["output"]
    failed = (isinstance(value, dict) and value.get("isError") is True) or None
    result = ToolResult(None, plain(value), failed)
    if not is_cut:
        return _checked(span, result)
    return _as_cut(result._replace(content=output.cut_text) if result.content is output.value else result)


def replies_in(span: Span, *, given: bool) -> dict[str | None, ToolResult]:
    """The latest tool result for each call id, among what the span was `given` or else what it returned."""
    content = input_of(span) if given else output_of(span)
    results = [_checked(span, result) for result in _results_in(content.value)]
    if content.cut_text is not None:
        results[-1:] = map(_as_cut, results[-1:])
    flat = [result for message in _flat_messages(span, _FLAT_INPUTS) for result in message.results] if given else []
    flat = [_checked(span, result) for result in flat]
    return {result.id: result for result in ((*results, *flat) if content.cut_text else (*flat, *results))}


def _results_in(value: Any) -> list[ToolResult]:
    return [result for message in messages_in(value) for result in message.results]


def _lone_json(content: Any) -> Any:
    """Bedrock's and Strands' block for a result that is not text."""
    is_one = isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict)
    return content[0]["json"] if is_one and content[0].keys() == {"json"} else content


def _checked(span: Span, result: ToolResult) -> ToolResult:
    """JSON that breaks off inside a whole value, with no mark, is what the tool gave."""
    text = result.content
    is_cut = isinstance(text, str) and (text in span.cut or (is_cut_json(text) and has_mark(text)))
    return _as_cut(result) if is_cut else result


def _as_cut(result: ToolResult) -> ToolResult:
    return result._replace(content=Cut("" if result.content is None else as_text(result.content)))


def _stored(span: Span, keys: tuple[str, ...]) -> Any:
    found = first(span.attributes, *keys)
    return event_messages.in_events(span, keys) if found is None and span.events else found


def _flat_content(span: Span, prefixes: tuple[str, ...]) -> Content:
    return Content(_flattened(span, prefixes) or None)


def _flattened(span: Span, prefixes: tuple[str, ...]) -> dict[str, Any]:
    items = [(key, value) for key, value in span.attributes.items() if key.startswith(prefixes) and value not in HIDDEN]
    return {key.split(".", 2)[2]: value for key, value in items}


def search(value: Any, recognise: Callable[[Mapping[str, Any]], Any], *, from_the_end: bool = False) -> Iterator[Any]:
    """What `recognise` makes of the outermost objects that it knows, in order."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict) and (found := recognise(item)) is not None:
            yield found
        elif isinstance(item, dict | list):
            inside = item.values() if isinstance(item, dict) else item
            pending.extend(inside if from_the_end else reversed(inside))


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


def _flat_messages(span: Span, prefixes: tuple[str, ...], *, only_last: bool = False) -> list[Message]:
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
    for place in sorted({*fields, *calls})[-1 if only_last else 0 :]:
        listed = [call for _, call in sorted(calls.get(place, {}).items())]
        own = {"role": role, **fields.get(place, {}), "tool_calls": listed}
        messages.append(read_message(own | {"role": role} if role == "assistant" else own))
    return [message for message in messages if message]
