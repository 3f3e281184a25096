"""The answers that a thread recorded for its model and tool calls."""

import inspect
import json
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..backend.graphs import node_path
from ..checkpoints.langgraph.deltas import revive
from ..checkpoints.langgraph.entries import SENDS, START, is_routing
from ..checkpoints.langgraph.steps import route_of
from ..checkpoints.records import Checkpoint, Task
from ..display.values import fields_of, inert
from ..events.messages import Message
from ..events.outcomes import replacement
from ..events.parser import read_message
from .interception import ModelCall, ToolCall
from .subject import Subject

# What LangChain and deepagents put around a model's summary.
_SUMMARY_FRAME = re.compile(r"\A(Here is a summary[^\n]*\n\n|.*?<summary>\n)|\n</summary>\Z", re.DOTALL)


@dataclass(frozen=True)
class Result:
    """A tool's recorded message, and the rest of what its task wrote."""

    message: Any
    rest: Sequence[tuple[str, Any]]  # live rows; for the first result of a task, and else none
    path: str  # of the task's node
    is_from_inside: bool  # the task ran a subgraph, which holds no result: the tool's Command was for its parent


class Recording:
    """Replies and summaries are by the path of their node, and results by their call; all oldest first."""

    def __init__(self) -> None:
        self.replies: dict[str, deque[Any]] = defaultdict(deque)
        self.summaries: dict[str, deque[str]] = defaultdict(deque)
        self.results: dict[str, deque[Result]] = defaultdict(deque)
        self._calls: dict[str | None, str] = {}  # by id
        self._taken: set[object] = set()

    def add(self, subject: Subject, checkpoint: Checkpoint) -> None:
        """What nodes wrote from this checkpoint, and what their subgraphs wrote."""
        depth = len(node_path(subject.graph_thread.namespace))
        self._note_calls(_listed_items(checkpoint))
        called = subject.called_from(checkpoint.id)
        for inner in sorted(called, key=lambda inner: -inner.namespace.count("|")):
            for earlier in map(inner.checkpoint, reversed(inner.ancestry(inner.ids[0]))):
                self._note_calls(_listed_items(earlier))
                for task in earlier.tasks or ():
                    path = "/".join([*node_path(inner.namespace)[depth:], task.node])
                    self._take(replace(subject, thread=inner), earlier, task, path, is_from_inside=False)
        for task in checkpoint.tasks or ():
            is_from_inside = any(inner.namespace.endswith(task.id) for inner in called)
            self._take(subject, checkpoint, task, task.node, is_from_inside=is_from_inside)

    def add_if_reply(self, item: Any, message: Message, path: str) -> None:
        if message.summary is not None:
            self.summaries[path].append(_SUMMARY_FRAME.sub("", message.summary))
        elif message.role == "assistant" and not message.is_hand_made:
            self.replies[path].append(item)

    def reply_to(self, call: ModelCall) -> Any:
        """The next one of the call's node, which is then used up. None if there is none."""
        from langchain_core.messages import AIMessage

        replies = _of_node(self.replies, call.path)
        summaries = _of_node(self.summaries, call.path)
        if summaries and (call.is_summary or not replies):
            return AIMessage(summaries.popleft())
        if replies and not call.is_summary and _fits(replies[0], call.options):
            stored = revive(replies.popleft())
            return stored if isinstance(stored, AIMessage) else AIMessage(stored.get("content") or "")
        return None

    def _take(self, subject: Subject, checkpoint: Checkpoint, task: Task, path: str, *, is_from_inside: bool) -> None:
        is_first_result = True
        for item, message in new_messages(checkpoint, task):
            self._note_calls([item])
            mark = (message.answers or message.id, self._calls.get(next(iter(message.answers), "")))
            if is_from_inside and mark in self._taken:
                continue
            self._taken.add(mark)
            self.add_if_reply(item, message, path)
            if message.results and (key := self._calls.get(message.results[0].id)):
                writes = subject.live(subject.graph_thread, checkpoint.id)[1].writes if is_first_result else []
                rest = [(write.channel, write.value) for write in writes if write.task_id == task.id]
                if edit := replacement(message.results[0].content):  # the middleware adds its note again
                    key = call_key(*edit[:2])
                    item = {**(fields_of(item) or {}), "content": edit[2]}
                self.results[key].append(Result(item, rest, path, is_from_inside))
                is_first_result = False

    def _note_calls(self, items: Iterable[Any]) -> None:
        for message in filter(None, map(read_message, items)):
            self._calls |= {call.id: call_key(call.name, call.arguments) for call in message.requests}


def _of_node(by_path: Mapping[str, deque[Any]], path: str) -> deque[Any]:
    """A subgraph that keeps no checkpoints leaves its replies with the node around it."""
    while path and not by_path.get(path):
        path = path.rpartition("/")[0]
    return by_path.get(path, deque())


def _fits(reply: Any, options: Mapping[str, Any]) -> bool:
    """A call for structured output cannot have given a reply in prose. That one is of a later call in the node."""
    message = read_message(reply)
    is_structured = options.get("response_format") or options.get("tool_choice") not in (None, "auto", "none")
    if message is None or not is_structured:
        return True
    offered = str(options.get("tools") or "")
    return any(call.name in offered for call in message.requests) or message.text.lstrip().startswith(("{", "["))


def tool_message(recorded: Any, call: ToolCall) -> Any:
    """A stored result, as the answer to this call."""
    from langchain_core.messages import ToolMessage

    stored = fields_of(recorded) or {}
    fields = {name: revive(stored[name]) for name in ("content", "artifact", "status") if name in stored}
    return ToolMessage(**{"content": "", **fields}, name=call.tool.name, tool_call_id=call.id or "")


def call_key(name: str, arguments: Any) -> str:
    return f"{name}({json.dumps(arguments, sort_keys=True, default=str)})"


def as_output(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A task may write a list to one key several times."""
    output: dict[str, Any] = {}
    for key, value in writes:
        output[key] = output[key] + value if isinstance(output.get(key), list) and isinstance(value, list) else value
    return output


def new_messages(checkpoint: Checkpoint, task: Task) -> list[tuple[Any, Message]]:
    if task.node == START:
        return []
    known = {message.id for message in map(read_message, _listed_items(checkpoint)) if message and message.id}
    return written_messages(task.writes, known)


def written_messages(writes: Iterable[tuple[str, Any]], known: Container[str | None]) -> list[tuple[Any, Message]]:
    """As stored and as read. A subgraph writes back the old messages too. A summary may stand in a key of its own."""
    values = [(fields_of(value) or {}).get("summary_message", value) for _, value in writes]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [(item, message) for item in items if (message := read_message(item)) and message.id not in known]


def _listed_items(checkpoint: Checkpoint) -> list[Any]:
    lists = [stored.value for stored in checkpoint.fields.values() if isinstance(stored.value, list)]
    return [item for items in lists for item in items]


def may_give_command(tool: Any) -> bool:
    """Otherwise what else its task wrote is the work of the node around it."""
    function = inspect.unwrap(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run)
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return "Command" in names or "Command" in str(getattr(function, "__annotations__", {}).get("return"))


def command_of(result: Result, message: Any, graph: Any, is_inside: bool) -> Any:
    """The `Command` that a tool gave, from what its task wrote. Only its effects are stored.

    The message alone, if nothing else was written. `is_inside`: the tool runs in a subgraph of the task's node.
    """
    from langgraph.types import Command

    is_for_parent = result.is_from_inside and is_inside
    by_edges = _targets_of_edges(graph, result.path)
    update = []
    goto = []
    for channel, value in result.rest:
        if is_routing(channel):
            (target,) = route_of([(channel, value)])
            if target not in by_edges:
                goto.append(value if channel == SENDS else target)
        elif not channel.startswith("__"):
            update.append((channel, value if is_for_parent else _without_other_results(value, message)))
    if not (goto or is_for_parent) and [value for _, value in update if value != []] in ([], [[message]]):
        return message
    return Command(graph=Command.PARENT if is_for_parent else None, update=as_output(update), goto=goto)


def _without_other_results(value: Any, message: Any) -> Any:
    """Those come from their own calls."""
    if not isinstance(value, list):
        return value
    kept = []
    for item in value:
        read = read_message(inert(item))
        if read is None or not read.answers:
            kept.append(item)
        elif read.answers == (message.tool_call_id,):
            kept.append(message)
    return kept


def _targets_of_edges(graph: Any, path: str) -> set[str]:
    """The nodes to which today's graph may lead from this one by itself."""
    outer, _, node = path.rpartition("/")
    inner = dict(graph.get_subgraphs(recurse=True)).get(outer.replace("/", "|")) if outer else graph
    builder = getattr(inner, "builder", None)
    return set() if builder is None else edges_from(builder, node)


def edges_from(builder: Any, node: str) -> set[str]:
    """Where they may lead. A node with none routes by `Command`."""
    targets = {end for start, end in builder.edges if start == node}
    targets |= {end for starts, end in builder.waiting_edges if node in starts}
    for branch in builder.branches.get(node, {}).values():
        targets |= set(branch.ends.values() if branch.ends else builder.nodes)
    return targets
