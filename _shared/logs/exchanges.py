"""Where a JSON document keeps a conversation, and a model's response to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..display.values import as_text
from ..events.coverage import kind_of
from ..events.messages import Message, as_id, first
from ..events.parser import read_message
from ..events.shapes.openai_responses import BOOKKEEPING
from ..events.usage import Usage, usage_of
from .log import object_in

REQUEST_KEYS = ("request", "body", "kwargs")


class Response(NamedTuple):
    fields: Mapping[str, Any]
    replies: list[Message]
    model: str | None
    usage: Usage | None
    stop_reason: str | None
    unread: list[Any]  # items of no known kind


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value) and read_message(value) is not None


def request_of(document: Mapping[str, Any]) -> Mapping[str, Any]:
    return next((document[key] for key in REQUEST_KEYS if isinstance(document.get(key), dict)), document)


def messages_in(document: Any) -> list[Any] | None:
    """The conversation that a document is, or holds under any key. Empty for a response with no history."""
    if isinstance(document, list):
        return document if any(map(is_message, document[:3])) else None
    if not isinstance(document, dict):
        return None
    holders = (document, document.get("response"))
    outputs = [holder.get("output") for holder in holders if isinstance(holder, dict) and holder.get("object")]
    for value in (document.get("messages"), *document.values(), *request_of(document).values()):
        is_list_of_objects = isinstance(value, list) and value and isinstance(value[0], dict)
        if is_list_of_objects and not any(value is output for output in outputs) and messages_in(value):
            return messages_in(value)
    is_response = "object" in document or "candidates" in document or "stopReason" in document
    if not (_response(document.get("response"), []) or (is_response and _response(document, []))):
        return None
    asked = request_of(document).get("input")
    return [{"role": "user", "content": asked}] if isinstance(asked, str) else []


def response_in(document: Mapping[str, Any], request: list[Any]) -> Response | None:
    return _response(document.get("response"), request) or _response(document, request)


def error_in(document: Mapping[str, Any]) -> tuple[str | None, str] | None:
    """The name and the text of the error that a request got."""
    response = object_in(document, "response")
    error = document.get("error") or response.get("error") or object_in(response, "body").get("error")
    if not error:
        return None
    fields = error if isinstance(error, dict) else {}
    return as_id(first(fields, "type", "code", "status")), as_text(fields.get("message") or error)


def _response(fields: Any, request: list[Any]) -> Response | None:
    if not isinstance(fields, dict):
        return None
    choices = first(fields, "choices", "candidates")
    output = fields.get("output")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if choice:  # OpenAI chat, Gemini
        items = [first(choice, "message", "content") or {"role": "assistant"}]
    elif isinstance(output, list) and output is not request:  # OpenAI Responses
        items = output
    elif isinstance(output, dict):  # Bedrock
        items = [output.get("message")]
    else:  # Anthropic
        items = [fields] if fields.get("role") == "assistant" and "content" in fields else []
    messages = [read_message(item) for item in items]
    replies = [message for message in messages if message and message.role == "assistant"]
    unread = [item for item, read in zip(items, messages, strict=True) if not read and kind_of(item) not in BOOKKEEPING]
    incomplete = fields.get("incomplete_details")
    reason = incomplete.get("reason") if isinstance(incomplete, dict) else None
    is_whole = fields.get("object") == "response" and items
    if (reason or is_whole) and not replies:
        replies = [Message("assistant")]
    reason = reason or first(choice, "finish_reason", "finishReason") or fields.get("stopReason")
    usage = usage_of(first(fields, "usage", "usageMetadata", "usage_metadata"))
    model = as_id(first(fields, "model", "modelVersion", "model_version"))
    return Response(fields, replies, model, usage, as_id(reason), unread) if replies else None
