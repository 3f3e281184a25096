"""Whether a replayed request can be the one that was sent, going by the input tokens that its stored reply records.

No tokenizer is at hand, so a request has only bounds, wide enough for any. What cannot be bounded is let pass.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend.guard.state import guard
from ..display.values import as_text, fields_of, inert
from ..events.messages import Message
from ..events.parser import read_message
from ..events.releases import release_in
from ..events.usage import usage_of
from ..settings import Backend
from .external_calls import ModelRequest
from .runs import Replay, Run
from .starts import Start

CHARS_A_TOKEN = 4  # for an estimate
# A word, or a part of one that is as long as the longest common tokens. A run of one letter may be a single token.
# The ranges are of scripts without spaces, and of those whose vowels and accents are no letters to `re`.
_PIECE = re.compile(r"[\u2e80-\ud7ff]{1,6}|([^\W_])\1{3,}|(?:[^\W_\u2e80-\ud7ff]|[\u0300-\u036f\u0590-\u1cff]){1,16}")
_THOUGHTS = re.compile(r"<think>.*?</think>", re.DOTALL)  # chat templates drop them from the history
# In tokens. A provider adds a frame to each message, and may add a prompt of its own, and one on the use of tools.
_FRAME = 20
_OWN_PROMPT = 800
_TOOL_PROMPT = 400
# Settings with which a provider may drop from a request, and those with which it counts what a request does not hold.
_MAY_DROP = frozenset({"context_management", "truncation", "truncate", "transforms", "extra_body", "num_ctx"})
_MAY_ADD = _MAY_DROP | {
    *("previous_response_id", "use_previous_response_id", "conversation", "cached_content", "prompt", "container"),
    *("mcp_servers", "web_search_options", "search_parameters", "documents", "system", "system_instruction"),
    *("instructions", "response_format", "response_schema", "response_json_schema", "output_config", "output_format"),
    *("text", "toolConfig", "guardrail_config"),
}
_SEARCHES = re.compile("search|sonar|online|compound")  # models that read the web by themselves
_PLAIN_PARTS = (None, "text", "tool_use", "tool_call", "function_call")


@dataclass(frozen=True)
class Misfit:
    node: str
    recorded_tokens: int
    estimated_tokens: int
    least_tokens: int
    most_tokens: int | None  # None: it has no bound
    release: str | None

    def warning(self, backend: Backend) -> str:
        is_longer = self.least_tokens > self.recorded_tokens
        bound = f"at least {self.least_tokens:,}" if is_longer else f"at most {self.most_tokens:,}"
        found = (
            f"the request in {self.node} cannot be the one that was sent: the stored reply records "
            f"{self.recorded_tokens:,} input tokens, and this one has about {self.estimated_tokens:,} ({bound})"
        )
        release = f"; the thread's release is {self.release[:60]!r}" if self.release else ""
        remedy = "" if backend.today else "; if the code has changed, --at REF runs that of a commit"
        return found + remedy + release


class SizeCheck:
    """Of one run. Make it before the run, which uses the recorded replies up."""

    def __init__(self, replay: Replay, start: Start) -> None:
        self._calls = replay.calls
        self._release = release_in(start.metadata)
        self._stops_before = len(guard.stopped)
        # One that the state held already was only passed on by the node that wrote it.
        held = (read_message(inert(value)) for value in start.values.values() if hasattr(value, "usage_metadata"))
        seen = {message.id for message in held if message}
        self._replies: dict[str, list[Any]] = {}
        for path, replies in self._calls.recording.replies.items():
            for reply in replies:
                if (message := read_message(reply)) and not (message.id and message.id in seen):
                    self._replies.setdefault(path, []).append(reply)
                    seen.add(message.id)

    def misfits(self, run: Run) -> Iterator[Misfit]:
        """The first of each node. A node may make several calls and store one reply, so any of them may fit."""
        lacks_something = bool(run.lacks) or len(guard.stopped) > self._stops_before
        has_tool_node = _has_tool_node(self._calls.graph)
        for path, replies in self._replies.items():
            requests = [request for request in self._calls.requests if f"{request.path}/".startswith(f"{path}/")]
            if not _wrote_a_reply(run, path):  # then it may not have come as far as the call that gave this one
                continue
            is_whole = not lacks_something and len(requests) <= len(replies)
            asked = [request for request in requests if not request.is_summary]
            # A node that runs tools itself may have stored only the last reply of many, which a replay gets at once.
            sizes = [size_of(one, is_whole=is_whole and (has_tool_node or not one.tools)) for one in asked]
            for reply in replies[: len(sizes)]:
                counted = counted_for(reply)
                if counted and not any(size.may_be(counted) for size in sizes):
                    nearest = min(sizes, key=lambda size: abs(size.estimate - counted.estimate))
                    yield Misfit(path, counted.estimate, nearest.estimate, nearest.least, nearest.most, self._release)
                    break


@dataclass(frozen=True)
class Size:
    """In tokens."""

    estimate: int
    least: int
    most: int | None

    def may_be(self, other: "Size") -> bool:
        return (other.most is None or self.least <= other.most) and (self.most is None or other.least <= self.most)


def size_of(request: ModelRequest, *, is_whole: bool = True) -> Size:
    """At least half a token to a word of its text, and at most one to a byte of all that it holds.

    Tools add only to the most: a provider may defer them, and a model's template may leave them out.
    """
    messages = [read_message(item) or Message("unknown", unknown_parts=(item,)) for item in request.messages]
    texts = [_text(message) for message in messages]
    calls = [as_text(call.arguments) + call.name for message in messages for call in message.requests]
    tools = [as_text(tool) for tool in request.tools]
    estimate = math.ceil(sum(map(len, [*texts, *calls, *tools])) / CHARS_A_TOKEN)
    least = 0 if request.settings & _MAY_DROP else sum(len(_PIECE.findall(text)) for text in texts) // 2
    if not is_whole or _counts_unseen_things(request, messages):
        return Size(max(estimate, least), least, None)
    extras = [(fields_of(item) or {}).get("additional_kwargs") or "" for item in request.messages]
    held = [*(message.content or "" for message in messages), *extras, *calls, *tools]
    frames = _FRAME * (len(messages) + len(calls) + len(tools))
    return Size(max(estimate, least), least, _bytes(held) + frames + _OWN_PROMPT + (_TOOL_PROMPT if tools else 0))


def counted_for(reply: Any) -> Size | None:
    """The input that a stored reply records. Adapters differ in what they count, so this has bounds too."""
    message = read_message(reply)
    if message is None or message.usage is None or not (usage := message.usage.own).input:
        return None
    about = fields_of((fields_of(reply) or {}).get("response_metadata")) or {}
    providers = usage_of(about.get("usage") or about.get("token_usage"))
    cached = (usage.cache_read or 0) + (usage.cache_write or 0)
    most: int | None = max(usage.input + cached, (providers and providers.input) or 0)
    if "prompt_eval_count" in about:  # Ollama leaves out what it has cached, and what its window cannot hold
        most = None
    # The counts of a stream's chunks may have been added up. Then the output's is too large for the reply as well.
    is_summed = (usage.output or 0) > _bytes([message.content or "", message.requests]) + 5 * _FRAME
    has_searched = message.results or message.unknown_parts or _SEARCHES.search(message.model or "")
    return Size(usage.input, 0 if is_summed or has_searched else usage.input, most)


def _text(message: Message) -> str:
    results = "\n".join(result.content for result in message.results if isinstance(result.content, str))
    text = results if message.results else message.text
    return _THOUGHTS.sub("", text) if message.role == "assistant" else text


def _bytes(values: Sequence[Any]) -> int:
    return sum(len(as_text(value).encode(errors="replace")) for value in values)


def _counts_unseen_things(request: ModelRequest, messages: Sequence[Message]) -> bool:
    """An image, a file or reasoning may be a short link to thousands of tokens."""
    parts = [part for message in messages if isinstance(message.content, list) for part in message.content]
    extras = [fields_of((fields_of(item) or {}).get("additional_kwargs")) or {} for item in request.messages]
    return bool(
        request.settings & _MAY_ADD
        or ("tools" in request.settings and not request.tools)
        or any(map(_is_the_providers, request.tools))
        or any(message.attachments or message.unknown_parts for message in messages)
        or any((fields_of(part) or {}).get("type") not in _PLAIN_PARTS for part in parts)
        or any(extra.get("reasoning") or extra.get("audio") for extra in extras)
    )


def _is_the_providers(tool: Any) -> bool:
    """Such as a web search, whose definition and results are counted as input."""
    fields: Mapping[str, Any] = fields_of(tool) or {}
    return fields.keys().isdisjoint({"function", "parameters", "input_schema", "toolSpec", "function_declarations"})


def _has_tool_node(graph: Any) -> bool:
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
    nodes = (node for each in graphs for node in getattr(each, "nodes", {}).values())
    return any(hasattr(getattr(node, "bound", None), "tools_by_name") for node in nodes)


def _wrote_a_reply(run: Run, path: str) -> bool:
    values = [value for step in run.steps if step.node == path for value in (step.output or {}).values()]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return any(read and read.role == "assistant" and not read.is_hand_made for read in map(read_message, items))
