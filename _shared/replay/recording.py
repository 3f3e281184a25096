"""Answers for model and tool calls: what the thread recorded, and what the user mocks."""

import dataclasses
import functools
import inspect
import itertools
import json
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend_imports import load
from ..checkpoints.records import Checkpoint
from ..errors import WrongCall, did_you_mean
from ..events.messages import Message
from ..events.pairing import OpenCalls
from ..events.parser import read_message
from ..files.small import read_json_object
from ..settings import Backend, Setting

_SECTIONS = ("model", "tools", "functions")


@dataclass
class Recording:
    replies: dict[str, deque[Any]] = field(default_factory=lambda: defaultdict(deque))  # by node, oldest first
    results: dict[str, deque[Any]] = field(default_factory=lambda: defaultdict(deque))  # by call
    mock_replies: deque[Any] = field(default_factory=deque)
    mock_results: dict[str, Any] = field(default_factory=dict)
    mocked: list[str] = field(default_factory=list)  # the calls that were answered from here

    def add(self, checkpoints: Iterable[Checkpoint]) -> None:
        """The messages that nodes wrote from these checkpoints, given oldest first."""
        waiting: OpenCalls[str] = OpenCalls()
        numbers = itertools.count()

        def ask(message: Message | None) -> None:
            number = next(numbers)
            for call in message.requests if message else ():
                waiting.ask(call.id, call.name, call_key(call.name, call.arguments), number)

        for checkpoint in checkpoints:
            for item in (item for it in checkpoint.fields.values() if isinstance(it.value, list) for item in it.value):
                ask(read_message(item))
            for node, item in new_messages(checkpoint):
                ask(message := read_message(item))
                if message and message.role == "assistant":
                    self.replies[node].append(item)
                elif message and message.results and (key := waiting.answer(message.results[0].id)):
                    self.results[key].append(item)


def call_key(name: str, arguments: Any) -> str:
    return f"{name}({json.dumps(arguments, sort_keys=True, default=str)})"


def new_messages(checkpoint: Checkpoint) -> list[tuple[str, Any]]:
    """Each message written from a checkpoint, with its node. A subgraph writes back the old ones too."""
    lists = [it.value for it in checkpoint.fields.values() if isinstance(it.value, list)]
    known = {message.id for items in lists for item in items if (message := read_message(item)) and message.id}
    return [
        (task.node, item)
        for task in checkpoint.tasks or ()
        for _, value in task.writes
        for item in (value if isinstance(value, list) else [value])
        if (message := read_message(item)) and message.id not in known
    ]


def read_mocks(given: Sequence[str]) -> dict[str, Any]:
    """Before the backend's folder becomes the working directory."""
    mocks: dict[str, Any] = {"model": [], "tools": {}, "functions": {}}
    for text in given:
        name, is_inline, value = text.partition("=")
        if is_inline and ":" in name:
            mocks["functions"][name] = json_or_text(value)
            continue
        for section, entries in (read_json_object(f"@{text.removeprefix('@')}", f"--mock {text}") or {}).items():
            if ":" in section:
                mocks["functions"][section] = entries
            elif section == "model":
                mocks["model"] += entries if isinstance(entries, list) else [entries]
            elif section in _SECTIONS and isinstance(entries, dict):
                mocks[section] |= entries
            else:
                cause = f"--mock {text}: cannot use {section!r}{did_you_mean(section, _SECTIONS)}"
                raise WrongCall(
                    cause, 'write {"model": [replies], "tools": {name: result}, "functions": {name: result}}'
                )
    return mocks


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def apply_mocks(backend: Backend, mocks: Mapping[str, Any]) -> Recording:
    recording = Recording(mock_replies=deque(mocks["model"]), mock_results=mocks["tools"])
    for name, result in mocks["functions"].items():
        _replace(backend, Setting(name, "--mock", backend.root), result, recording)
    return recording


def _replace(backend: Backend, setting: Setting, result: Any, recording: Recording) -> None:
    where, _, attribute = setting.value.rpartition(":")
    owner, _, name = attribute.rpartition(".")
    holder = load(backend, dataclasses.replace(setting, value=f"{where}:{owner}")) if owner else None
    original = getattr(holder, name, None) if owner else load(backend, setting)
    if not callable(original):
        raise WrongCall(f"--mock: {setting.value} is not a function", "name one as module:function=VALUE")

    @functools.wraps(original)
    def mock(*_: Any, **__: Any) -> Any:
        recording.mocked.append(f"{setting.value} (--mock)")
        return result

    @functools.wraps(original)
    async def async_mock(*_: Any, **__: Any) -> Any:
        return mock()

    replacement = async_mock if inspect.iscoroutinefunction(original) else mock
    if owner:
        setattr(holder, name, replacement)
    for module in list(sys.modules.values()):  # `from module import function` made copies of the name
        if isinstance(names := getattr(module, "__dict__", None), dict):
            names.update({alias: replacement for alias, value in list(names.items()) if value is original})
