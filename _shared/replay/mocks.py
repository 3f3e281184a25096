"""The fixed results that the user gives with --mock."""

import dataclasses
import functools
import inspect
import json
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend_imports import load
from ..errors import WrongCall, did_you_mean
from ..files.small import read_json_object
from ..settings import Backend, Setting
from .recording import Recording

_SECTIONS = ("model", "tools", "functions")


@dataclass
class Mocks:
    replies: list[Any] = field(default_factory=list)
    tools: dict[str, Any] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)  # by module:function


def read_mocks(given: Sequence[str]) -> Mocks:
    """Before the backend's folder becomes the working directory."""
    mocks = Mocks()
    for text in given:
        name, is_inline, value = text.partition("=")
        if is_inline and ":" in name:
            mocks.functions[name] = json_or_text(value)
            continue
        sections = read_json_object(f"@{text.removeprefix('@')}", f"--mock {text}") or {}
        for section, entries in sections.items():
            if ":" in section:
                mocks.functions[section] = entries
            elif section == "model":
                mocks.replies += entries if isinstance(entries, list) else [entries]
            elif section == "tools" and isinstance(entries, dict):
                mocks.tools |= entries
            elif section == "functions" and isinstance(entries, dict):
                mocks.functions |= entries
            else:
                raise WrongCall(
                    f"--mock {text}: cannot use {section!r}{did_you_mean(section, _SECTIONS)}",
                    'write {"model": [replies], "tools": {name: result}, "functions": {name: result}}',
                )
    return mocks


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def apply_mocks(backend: Backend, mocks: Mocks) -> Recording:
    recording = Recording(mock_replies=deque(mocks.replies), mock_results=mocks.tools)
    for name, result in mocks.functions.items():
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

    stand_in = async_mock if inspect.iscoroutinefunction(original) else mock
    if owner:
        setattr(holder, name, stand_in)
    for module in list(sys.modules.values()):  # `from module import function` made copies of the name
        if isinstance(names := getattr(module, "__dict__", None), dict):
            names.update({alias: stand_in for alias, value in list(names.items()) if value is original})
