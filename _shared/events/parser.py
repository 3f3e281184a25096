"""The one parser of messages."""

from typing import Any

from ..display.values import fields_of
from .messages import Fields, Message
from .shapes import anthropic, gemini, langchain, openai_chat, openai_responses, others

_ENVELOPES = (langchain.envelope, openai_responses.envelope, openai_chat.envelope)
_PARTS = langchain.PARTS | openai_chat.PARTS | openai_responses.PARTS | anthropic.PARTS | others.PARTS
_KEYED_PARTS = gemini.KEYED_PARTS | others.KEYED_PARTS


def read_message(value: Any) -> Message | None:
    fields = fields_of(value)
    if fields is None:
        return None
    for envelope in _ENVELOPES:
        if (message := envelope(value, fields)) is not None:
            break
    else:
        return None
    if isinstance(message.content, str):
        message.text += message.content
    elif isinstance(message.content, list):
        _read_content(message)
    if "ts" in fields:
        others.read_cline(message, fields)
    if message.summary == "":
        message.summary = message.text
    return message


def read_part(message: Message, part: Fields) -> bool:
    """Adds one item of content to a message. False if it is of no known kind."""
    kind = part.get("type")
    if isinstance(kind, str):
        reader = _PARTS.get(kind)
    else:
        reader = next((_KEYED_PARTS[key] for key in part if key in _KEYED_PARTS and part[key] is not None), None)
    if reader:
        reader(message, part)
    return reader is not None


def _read_content(message: Message) -> None:
    declared = list(message.requests)
    is_result = bool(message.results)  # then its content may be any data
    for item in message.content:
        part = fields_of(item)
        if part is None:
            message.say(item)
        elif not read_part(message, part) and not is_result and not gemini.is_empty(part):
            message.unknown_parts += (part,)
    if declared:  # LangChain lists a reply's calls, and keeps the provider's blocks for them too
        known = {None, *(call.id for call in declared)}
        message.requests = declared + [call for call in message.requests[len(declared) :] if call.id not in known]
