"""What Bedrock, pi, Cline, the Vercel AI SDK and OpenTelemetry's GenAI conventions add to the chat envelope."""

import re

from ...display.values import fields_of
from ..messages import Fields, Message, PartReader, as_id, attachment_part, first, ignored_part, plain
from ..usage import usage_of

_CLINE_RESULT = re.compile(r"\[([\w.-]+)(?: (?:for|in|to) .{0,2000}?)?\] Result:\s*", re.DOTALL)


def read_cline(message: Message, fields: Fields) -> None:
    """Cline keeps usage under `metrics`, and gives a result as a user's text that names the tool."""
    if metrics := fields_of(fields.get("metrics")):
        message.usage = message.usage or usage_of(metrics.get("tokens"))
        message.model = message.model or as_id((fields_of(fields.get("modelInfo")) or {}).get("modelId"))
    if message.role != "user" or not isinstance(message.content, list):
        return
    texts = [str((fields_of(part) or {}).get("text") or "") for part in message.content]
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        if heading := _CLINE_RESULT.match(text):
            message.answer(None, text[heading.end() :] or following, name=heading[1])
            message.text = ""


def _call(message: Message, part: Fields) -> None:
    name = first(part, "name", "toolName")
    message.ask(first(part, "id", "toolCallId"), name, first(part, "arguments", "input", "args"))


def _result(message: Message, part: Fields) -> None:
    content = first(part, "response", "result", "output")
    failed = part.get("isError")
    if (typed := fields_of(content)) and typed.keys() == {"type", "value"}:
        content = typed["value"]
        failed = str(typed["type"]).startswith("error") or failed
    message.answer(first(part, "id", "toolCallId"), content, failed, first(part, "name", "toolName"))


PARTS: dict[str, PartReader] = {
    **dict.fromkeys(("toolCall", "tool-call"), _call),
    **dict.fromkeys(("tool_call_response", "tool-result"), _result),
    **dict.fromkeys(("blob", "uri"), attachment_part),
    **dict.fromkeys(("step-start", "source", "source-url", "source-document", "redacted-reasoning"), ignored_part),
}


def _converse_call(message: Message, block: Fields) -> None:
    call = fields_of(block["toolUse"]) or {}
    message.ask(call.get("toolUseId"), call.get("name"), call.get("input"))


def _converse_result(message: Message, block: Fields) -> None:
    result = fields_of(block["toolResult"]) or {}
    content = result.get("content")
    if isinstance(content, list) and len(content) == 1:
        content = (fields_of(content[0]) or {}).get("json", content)
    message.answer(result.get("toolUseId"), content, result.get("status") == "error" or None)


def _cited_text(message: Message, block: Fields) -> None:
    message.say(plain((fields_of(block["citationsContent"]) or {}).get("content")))


# The content blocks of Bedrock's Converse API
KEYED_PARTS: dict[str, PartReader] = {
    "toolUse": _converse_call,
    "toolResult": _converse_result,
    "citationsContent": _cited_text,
    **dict.fromkeys(("image", "document", "video", "audio", "searchResult"), attachment_part),
    **dict.fromkeys(("reasoningContent", "cachePoint", "guardContent"), ignored_part),
}
