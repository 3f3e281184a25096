"""Answers for model and tool calls: what the thread recorded, beside what the user mocks."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend.graphs import node_path
from ..checkpoints.langgraph.entries import START
from ..checkpoints.records import Checkpoint, Task
from ..display.values import fields_of
from ..events.messages import Message
from ..events.outcomes import replacement
from ..events.parser import read_message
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


@dataclass
class Recording:
    """Replies and summaries are by the path of their node, oldest first."""

    replies: dict[str, deque[Any]] = field(default_factory=lambda: defaultdict(deque))
    summaries: dict[str, deque[str]] = field(default_factory=lambda: defaultdict(deque))
    results: dict[str, deque[Result]] = field(default_factory=lambda: defaultdict(deque))  # by call
    mock_replies: deque[Any] = field(default_factory=deque)
    mock_results: dict[str, Any] = field(default_factory=dict)
    mocked: list[str] = field(default_factory=list)  # the calls that were answered from here

    def add(self, subject: Subject, checkpoints: Iterable[Checkpoint]) -> None:
        """What nodes wrote from these checkpoints, given oldest first, and what their subgraphs wrote."""
        taking = _Taking(self, subject)
        own = len(node_path(subject.graph_thread.namespace))
        for checkpoint in checkpoints:
            taking.note_calls(checkpoint)
            called = subject.called_from(checkpoint.id)
            for inner in sorted(called, key=lambda inner: -inner.namespace.count("|")):
                for id_ in reversed(inner.ancestry(inner.ids[0])):
                    taking.take(inner, inner.checkpoint(id_), node_path(inner.namespace)[own:], ())
            taking.take(subject.thread, checkpoint, [], [inner.namespace for inner in called])

    def copy(self) -> "Recording":
        """A replay uses its answers up."""
        copied = Recording(mock_replies=deque(self.mock_replies), mock_results=self.mock_results)
        for name in ("replies", "summaries", "results"):
            getattr(copied, name).update({key: deque(items) for key, items in getattr(self, name).items()})
        return copied

    def of_node(self, kind: dict[str, deque[Any]], path: str) -> deque[Any]:
        """A subgraph that keeps no checkpoints leaves its replies with the node around it."""
        while path and not kind.get(path):
            path = path.rpartition("/")[0]
        return kind.get(path, deque())


class _Taking:
    def __init__(self, recording: Recording, subject: Subject) -> None:
        self.recording = recording
        self.subject = subject
        self.calls: dict[str | None, str] = {}  # by id
        self.taken: set[object] = set()

    def note_calls(self, checkpoint: Checkpoint) -> None:
        for item in _listed_items(checkpoint):
            self._note(read_message(item))

    def take(self, thread: Any, checkpoint: Checkpoint, graph: Sequence[str], called: Sequence[str]) -> None:
        self.note_calls(checkpoint)
        for task in checkpoint.tasks or ():
            if task.node != START:
                is_from_inside = any(namespace.endswith(task.id) for namespace in called)
                self._take_task(thread, checkpoint, task, "/".join([*graph, task.node]), is_from_inside)

    def _take_task(self, thread: Any, checkpoint: Checkpoint, task: Task, path: str, is_from_inside: bool) -> None:
        is_first_result = True
        for item in _written(checkpoint, task):
            message = read_message(item)
            assert message is not None
            self._note(message)
            mark = (message.answers or message.id, self.calls.get(next(iter(message.answers), "")))
            if is_from_inside and mark in self.taken:
                continue
            self.taken.add(mark)
            if message.summary is not None:
                self.recording.summaries[path].append(_SUMMARY_FRAME.sub("", message.summary))
            elif message.role == "assistant" and not message.is_hand_made:
                self.recording.replies[path].append(item)
            elif message.results and (key := self.calls.get(message.results[0].id)):
                rest = self._live_rows(thread, checkpoint.id, task.id) if is_first_result else []
                if edit := replacement(message.results[0].content):  # the middleware adds its note again
                    key = call_key(*edit[:2])
                    item = {**(fields_of(item) or {}), "content": edit[2]}
                self.recording.results[key].append(Result(item, rest, path, is_from_inside))
                is_first_result = False

    def _note(self, message: Message | None) -> None:
        if message is not None:
            self.calls |= {call.id: call_key(call.name, call.arguments) for call in message.requests}

    def _live_rows(self, thread: Any, checkpoint_id: str, task_id: str) -> list[tuple[str, Any]]:
        writes = self.subject.live(thread, checkpoint_id)[1].writes
        return [(write.channel, write.value) for write in writes if write.task_id == task_id]


def call_key(name: str, arguments: Any) -> str:
    return f"{name}({json.dumps(arguments, sort_keys=True, default=str)})"


def as_output(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A task may write a list to one key several times."""
    output: dict[str, Any] = {}
    for key, value in writes:
        output[key] = output[key] + value if isinstance(output.get(key), list) and isinstance(value, list) else value
    return output


def new_messages(checkpoint: Checkpoint) -> list[tuple[str, Any]]:
    """Each message written from a checkpoint, with its node."""
    return [(task.node, item) for task in checkpoint.tasks or () for item in _written(checkpoint, task)]


def _written(checkpoint: Checkpoint, task: Task) -> list[Any]:
    """A subgraph writes back the old messages too. A summary may stand in a key of its own."""
    known = {message.id for message in map(read_message, _listed_items(checkpoint)) if message and message.id}
    values = [(fields_of(value) or {}).get("summary_message", value) for _, value in task.writes]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if (message := read_message(item)) and message.id not in known]


def _listed_items(checkpoint: Checkpoint) -> list[Any]:
    lists = [stored.value for stored in checkpoint.fields.values() if isinstance(stored.value, list)]
    return [item for items in lists for item in items]
