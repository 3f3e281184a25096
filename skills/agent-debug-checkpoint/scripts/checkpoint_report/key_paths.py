"""--key: one value of a state, by a path such as `messages[-1].content`, `messages.0` or `files["/notes.md"][:200]`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint, Storage
from _shared.display.masking import mask_text
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.secret_names import is_secret, is_secret_name
from _shared.display.text import VALUE_WIDTH, counted, listed, shell_word
from _shared.display.values import Record, Secret, Stored, Undecodable, fields_of
from _shared.display.wording import Line, Pair, Text, Verbatim
from _shared.errors import WrongCall, did_you_mean
from _shared.events.histories import is_conversation
from _shared.events.previews import Brief, MessageLine

from .phrases import id_and_step, title

Step = str | int | slice

_STEP = re.compile(
    r"""(?:^|\.)([^.\[\]]+) | \[(-?\d+)\] | \[(-?\d+)?(:)(-?\d+)?\] | \[("(?:[^"\\]|\\.)*")\] | \['([^']*)'\]""",
    re.VERBOSE | re.ASCII,
)
_FULL_WIDTH = 4000
_MOST_ITEMS = 3000  # more than the longest report has room for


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


def report(checkpoints: Sequence[Checkpoint], path: str, *, show_secrets: bool) -> Report:
    values = [value_at(checkpoint, path, show_secrets=show_secrets) for checkpoint in checkpoints]
    sections = [
        Section(
            title(checkpoint), [Field("id", id_and_step(checkpoint)), *_parts(path, found, in_full=len(values) == 1)]
        )
        for checkpoint, found in zip(checkpoints, values, strict=True)
    ]
    rows = Rows(sections, noun="more checkpoints")
    return Report({"key": path, "checkpoints": values}, [rows], check_code=0 if values[0]["found"] else 1)


def value_at(checkpoint: Checkpoint, path: str, *, show_secrets: bool) -> Record:
    """A `Lookup`'s fields, and the checkpoint's."""
    found = Record(id=checkpoint.id, step=checkpoint.step, created_at=checkpoint.time)
    found.update(vars(look_up(checkpoint, path, show_secrets=show_secrets)))
    if show_secrets and isinstance(found["value"], Secret):
        found["value"] = found["value"].value
    return found


def _parts(path: str, found: Record, *, in_full: bool) -> Iterator[Part]:
    value = found["value"]
    if not found["found"]:
        yield Field(Verbatim(path), found["storage"])
    elif in_full and isinstance(value, list) and value:
        yield Field(Verbatim(path), counted(len(value), "item"))
        items = map(MessageLine, value[:_MOST_ITEMS]) if is_conversation(value) else value[:_MOST_ITEMS]
        yield _inside(
            [Text("  [{}] {!r}", index, item) for index, item in enumerate(items)], len(value), f"{path}[-20:]"
        )
    elif in_full and (fields := fields_of(value)):
        kind = value.class_name if isinstance(value, Stored) else "dict"
        yield Field(Verbatim(path), Text("{}, {}", kind, counted(len(fields), "key")))
        rows = [Text("  {}", Pair(key, item, VALUE_WIDTH, ": ")) for key, item in fields.items()]
        yield _inside(rows, len(rows), f"{path}.NAME")
    else:
        width = _FULL_WIDTH if in_full else VALUE_WIDTH
        yield Field(Verbatim(path), Brief(value, width))
        if not is_conversation(value) and len(repr(value)) > width:
            yield Text("more: --json has all of it, and --key {} a part", Verbatim(shell_word(f"{path}[3000:6000]")))
    if found["note"]:
        yield Field("note", found["note"])


def _inside(rows: Sequence[Part], total: int, narrower: str) -> Rows:
    """Here --limit counts checkpoints, so it is not the way to more."""

    def gap(places: range, _: str) -> Line:
        key = Verbatim(shell_word(narrower))
        return Text("… {:,} more lines; narrow it, as with --key {}, or use --json", len(places), key)

    return Rows(rows, total, gap=gap)
