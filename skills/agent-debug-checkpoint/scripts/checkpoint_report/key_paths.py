"""Paths into a state, such as `messages[-1].content`, `messages.0` or `files["/notes.md"][:200]`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint, Storage
from _shared.display.masking import mask_text
from _shared.display.secret_names import is_secret, is_secret_name
from _shared.display.text import counted, listed
from _shared.display.values import Secret, Stored, Undecodable, fields_of
from _shared.errors import WrongCall, did_you_mean

Step = str | int | slice

_STEP = re.compile(
    r"""(?:^|\.)([^.\[\]]+) | \[(-?\d+)\] | \[(-?\d+)?(:)(-?\d+)?\] | \[("(?:[^"\\]|\\.)*")\] | \['([^']*)'\]""",
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class Lookup:
    storage: Storage
    found: bool = False
    value: Any = None
    note: str | None = None


def parse(path: str) -> list[Step]:
    steps: list[Step] = []
    position = 0
    while position < len(path) or not steps:
        found = _STEP.match(path, position)
        try:
            if found is None:
                raise ValueError
            name, index, start, colon, stop, quoted, single_quoted = found.groups()
            if colon:
                steps.append(slice(int(start) if start else None, int(stop) if stop else None))
            elif index:
                steps.append(int(index))
            else:
                steps.append(json.loads(quoted) if quoted else name or single_quoted)
        except ValueError:
            raise WrongCall(
                f"{path!r} is not a key path (at character {position + 1})",
                'write it like messages[-1].content, items[0:5] or files["a.txt"]',
            ) from None
        position = found.end()
    return steps


def spell(steps: Sequence[Any]) -> str:
    """The path that `parse` reads back."""
    parts = []
    for step in steps:
        if isinstance(step, slice):
            parts.append(f"[{'' if step.start is None else step.start}:{'' if step.stop is None else step.stop}]")
        elif isinstance(step, str) and step.isidentifier():
            parts.append(f".{step}")
        else:
            parts.append(f"[{step if type(step) is int else json.dumps(str(step), ensure_ascii=False)}]")
    return "".join(parts).removeprefix(".")


def look_up(checkpoint: Checkpoint, path: str, *, show_secrets: bool) -> Lookup:
    """What stands at a path. Anything beneath a secret comes back as a secret."""
    if checkpoint.problem:
        return Lookup(Storage.UNDECODABLE, note=checkpoint.problem)
    steps = [path] if path in checkpoint.fields else parse(path)
    field = checkpoint.fields.get(str(steps[0]))
    if field is None:
        return Lookup(Storage.NEVER_WRITTEN, note=_keys_note("the state", str(steps[0]), list(checkpoint.fields)))
    if not field.known:
        return Lookup(field.storage, note=field.note)
    value = field.value
    is_in_secret = False
    for depth, step in enumerate(steps[1:], 1):
        while isinstance(value, Stored | Secret):
            is_in_secret |= isinstance(value, Secret)
            value = value.payload if isinstance(value, Stored) else value.value
        if isinstance(value, Undecodable):
            break
        if isinstance(value, str) and not show_secrets:  # a slice could cut a secret off from what marks it
            value = mask_text(value)
        try:
            value = _step_into(value, step)
        except (LookupError, TypeError, ValueError):
            return Lookup(Storage.NEVER_WRITTEN, note=_dead_end(value, spell(steps[:depth]), step))
    if isinstance(value, Undecodable):
        return Lookup(Storage.UNDECODABLE, note=value.reason)
    storage = Storage.NULL if value is None else field.storage
    shown = Secret(value) if is_in_secret and value is not None else hidden_if_secret(steps, value)
    return Lookup(storage, True, shown, field.note)


def hidden_if_secret(path: Sequence[Any], value: Any) -> Any:
    """A value that is shown apart from the names above it."""
    is_inside_secret = any(isinstance(step, str) and is_secret_name(step) for step in path[:-1])
    is_hidden = is_inside_secret or (bool(path) and isinstance(path[-1], str) and is_secret(path[-1], value))
    return Secret(value) if is_hidden and value is not None else value


def _step_into(value: Any, step: Step) -> Any:
    if isinstance(value, dict):
        return value[step] if step in value else {str(key): item for key, item in value.items()}[str(step)]
    return value[int(step) if isinstance(step, str) else step]


def _dead_end(value: Any, where: str, step: Step) -> str:
    if (fields := fields_of(value)) is not None:
        return _keys_note(where, str(step), [str(key) for key in fields])
    if isinstance(value, list):
        return f"{where} is a list of {counted(len(value), 'item')}"
    return f"{where} is {'null' if value is None else f'a {type(value).__name__}'}"


def _keys_note(where: str, wanted: str, keys: list[str]) -> str:
    return f"{where} has no key {wanted!r}{did_you_mean(wanted, keys)}; its keys: {listed(keys, 200)}"
