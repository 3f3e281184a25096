"""LangChain's messages: stored objects, their two serialisations, and the standard content blocks."""

import functools
from typing import Any

from ...display.values import Stored, fields_of
from ..inner_usage import stored_usage
from ..messages import Fields, Message, PartReader, as_id, attachment_part, first, ignored_part, text_part
from ..usage import completed, usage_of
from . import openai_chat

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}
_ROLES |= {"remove": "remove", "chat": "chat", "AIMessageChunk": "assistant"}
_RUN_IDS = ("run-", "lc_run", "chatcmpl", "msg_", "resp_")
_PAIR_ROLES = {"user", "human", "assistant", "ai", "system", "developer"}
_INJECTED = frozenset({"lc_source", "deepagents_notification", "read_file_media_result"})
_SUMMARY_START = ("Here is a summary of the conversation", "Summary of the conversation", "Summary of conversation")


def envelope(value: Any, fields: Fields) -> Message | None:
    kind = fields.get("type")
    if type(value) is Stored and "Message" in value.class_name:
        kind = _kind_of_class(value.name) or kind
    elif "lc" in fields and (inner := fields_of(fields.get("kwargs"))):
        path = fields.get("id")
        kind = inner.get("type") or (_kind_of_class(str(path[-1])) if isinstance(path, list) and path else None)
        fields = inner
    elif (inner := fields_of(fields.get("data"))) and "content" in inner:
        fields = inner
    elif "content" not in fields and "tool_calls" not in fields:
        return None
    if not isinstance(kind, str) or kind not in _ROLES:
        return None
    role = ("role" in fields and openai_chat.role_of(fields["role"])) or _ROLES[kind]
    message = Message(role, as_id(fields.get("id")), fields.get("content"))
    if role == "assistant":
        _read_reply(message, fields)
    elif role == "tool":
        failed = fields.get("status") == "error" or None
        usage = stored_usage(fields.get("additional_kwargs"), fields.get("artifact"), fields.get("response_metadata"))
        message.answer(fields.get("tool_call_id"), message.content, failed, fields.get("name"), usage)
    else:
        extra = fields_of(fields.get("additional_kwargs")) or {}
        if _is_summary(message, extra):
            message.summary = ""
        else:  # by middleware, which has no other role in which to address the model in mid-conversation
            message.is_from_runtime = not _INJECTED.isdisjoint(extra)
    return message


def spelled_out(messages: Any) -> Any:
    """LangChain also takes a text or a `(role, text)` pair for a message, and some channels store them so."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, list):
        return messages
    if _is_pair(messages):
        return [_from_pair(messages)]
    return [_from_pair(item) if _is_pair(item) else item for item in messages]


def _is_pair(item: Any) -> bool:
    return isinstance(item, (list, tuple)) and len(item) == 2 and isinstance(item[0], str) and item[0] in _PAIR_ROLES


def _from_pair(item: Any) -> Any:
    return {"role": _ROLES.get(item[0], item[0]), "content": item[1]}


@functools.lru_cache(maxsize=100)
def _kind_of_class(name: str) -> str | None:
    kind = name.partition("Message")[0].lower()
    return kind if kind in _ROLES else None


def _read_reply(message: Message, fields: Fields) -> None:
    if calls := fields.get("tool_calls"):
        openai_chat.read_calls(message, calls)
    if invalid := fields.get("invalid_tool_calls"):
        openai_chat.read_calls(message, invalid)
        message.is_malformed = True
    message.author = as_id(fields.get("name"))
    message.model = as_id(fields.get("model"))
    message.usage = usage_of(fields.get("usage_metadata"))
    if about := fields_of(fields.get("response_metadata")):
        _read_response(message, about)
    if (extra := fields_of(fields.get("additional_kwargs"))) and (refusal := extra.get("refusal")):
        message.stop_reason = "refusal"
        message.say(refusal)
    is_marked = message.usage or message.model or message.stop_reason or (message.id or "").startswith(_RUN_IDS)
    message.is_hand_made = not is_marked


def _read_response(message: Message, about: Fields) -> None:
    if providers := first(about, "token_usage", "usage"):
        message.usage = completed(message.usage, providers) if message.usage else usage_of(providers)
    message.response_id = as_id(about.get("id"))
    if model := first(about, "model_name", "model", "model_id"):
        message.model = str(model)
    incomplete = fields_of(about.get("incomplete_details")) or {}
    reason = incomplete.get("reason") or first(about, "finish_reason", "stop_reason", "stopReason", "done_reason")
    message.stop_reason = as_id(getattr(reason, "payload", reason))


def _is_summary(message: Message, extra: Fields) -> bool:
    starts_like_one = isinstance(message.content, str) and message.content.startswith(_SUMMARY_START)
    return extra.get("lc_source") == "summarization" or starts_like_one


def _call(message: Message, part: Fields) -> None:
    message.ask(part.get("id"), part.get("name"), first(part, "args", "arguments"))


def _server_result(message: Message, part: Fields) -> None:
    message.answer(part.get("tool_call_id"), part.get("output"), part.get("status") == "error" or None)


PARTS: dict[str, PartReader] = {
    "text": text_part,
    **dict.fromkeys(("tool_call", "server_tool_call", "invalid_tool_call"), _call),
    "server_tool_result": _server_result,
    **dict.fromkeys(("image", "audio", "video", "file", "media", "text-plain"), attachment_part),
    **dict.fromkeys(("reasoning", "reasoning_content", "tool_call_chunk", "non_standard"), ignored_part),
}
