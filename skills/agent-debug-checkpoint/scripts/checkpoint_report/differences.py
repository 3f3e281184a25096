"""What differs between two checkpoints, down to the item."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from _shared.checkpoints.records import Checkpoint, Storage
from _shared.display.report import Field, Form, Part, Report, Rows
from _shared.display.values import Undecodable, fields_of, same
from _shared.display.wording import Line, Listed, Text
from _shared.errors import WrongCall
from _shared.events.previews import MessageLine

from . import key_paths
from .phrases import id_and_step

Path = tuple[Any, ...]

_WIDTH = 200
_MOST_ROWS = 3000  # more than the longest report has room for


@dataclass(frozen=True)
class Change:
    path: str
    change: str  # added, removed, changed or unknown
    before: Any
    after: Any


def report(before: Checkpoint, after: Checkpoint, only: str | None, form: Form) -> Report:
    keys = sorted({*before.fields, *after.fields})
    if not keys and (before.problem or after.problem):
        keys = ["state"]
    changes: list[Change] = []
    unchanged = []
    for path in [only] if only else [key_paths.spell([key]) for key in keys]:
        old = key_paths.look_up(before, path, show_secrets=form.show_secrets)
        new = key_paths.look_up(after, path, show_secrets=form.show_secrets)
        if found := list(_compare_held(_held(old), _held(new), tuple(key_paths.parse(path)))):
            changes += found
        elif only and not new.found:
            raise WrongCall(f"neither checkpoint has {only}: {new.note}", "correct --key")
        else:
            unchanged.append(path)
    shown = changes[: form.limit]
    parts: list[Part] = [
        Field("from", id_and_step(before)),
        Field("to", id_and_step(after)),
        Field("changes", len(changes)),
        Rows([_row(change) for change in shown[:_MOST_ROWS]], len(changes), "more changes, which --key narrows"),
        Field("unchanged", Listed(unchanged)),
    ]
    ends = {"before_id": before.id, "after_id": after.id, "before_step": before.step, "after_step": after.step}
    data = {**ends, "changes": shown, "change_count": len(changes), "unchanged": unchanged}
    return Report(data, parts, check_code=1 if changes else 0)


def _row(change: Change) -> Line:
    before = MessageLine(change.before, _WIDTH)
    after = MessageLine(change.after, _WIDTH)
    if change.change == "added":
        return Text("  + {}: {}", change.path, after)
    if change.change == "removed":
        return Text("  - {}: {}", change.path, before)
    alike = ""
    if isinstance(change.before, str) and isinstance(change.after, str):
        common = len(os.path.commonprefix([change.before, change.after]))  # noqa: RUF071 (no paths)
        alike = f" (the first {common:,} chars are the same)" if common > 150 else ""
    return Text("  {} {}{}: {} -> {}", "~" if change.change == "changed" else "?", change.path, alike, before, after)


def _held(lookup: key_paths.Lookup) -> list[Any]:
    """The value, or nothing."""
    if lookup.found:
        return [lookup.value]
    if lookup.storage in (Storage.NEVER_WRITTEN, Storage.CLEARED):
        return []
    return [Undecodable(f"{lookup.storage}: {lookup.note}")]


def _compare_held(old: list[Any], new: list[Any], path: Path) -> Iterator[Change]:
    """Each side is a list of one value, or of none."""
    if old and new:
        yield from _compare(old[0], new[0], path)
    elif old:
        yield _change(path, "removed", old[0], None)
    elif new:
        yield _change(path, "added", None, new[0])


def _compare(before: Any, after: Any, path: Path) -> Iterator[Change]:
    is_one_class = getattr(before, "class_name", None) == getattr(after, "class_name", None)
    if isinstance(before, Undecodable) or isinstance(after, Undecodable):
        yield _change(path, "unknown", before, after)
    elif before is after or same(before, after):
        return
    elif isinstance(before, list) and isinstance(after, list):
        yield from _compare_lists(before, after, path)
    elif is_one_class and (old := fields_of(before)) is not None and (new := fields_of(after)) is not None:
        for key in {**old, **new}:
            yield from _compare_held([old[key]] if key in old else [], [new[key]] if key in new else [], (*path, key))
    else:
        yield _change(path, "changed", before, after)


def _compare_lists(before: list[Any], after: list[Any], path: Path) -> Iterator[Change]:
    old = _positions_by_id(before)
    new = _positions_by_id(after)
    if old is None or new is None or [id_ for id_ in old if id_ in new] != [id_ for id_ in new if id_ in old]:
        for index in range(max(len(before), len(after))):
            yield from _compare_held(before[index : index + 1], after[index : index + 1], (*path, index))
        return
    # Messages are trimmed and edited by id, so positions alone would show every one as changed.
    for id_, index in old.items():
        if id_ not in new:
            yield _change((*path, index), "removed", before[index], None)
    for id_, index in new.items():
        if id_ in old:
            yield from _compare(before[old[id_]], after[index], (*path, index))
        else:
            yield _change((*path, index), "added", None, after[index])


def _positions_by_id(items: list[Any]) -> dict[Any, int] | None:
    ids = [(fields_of(item) or {}).get("id") for item in items]
    is_keyed = all(isinstance(id_, str | int) for id_ in ids) and len(set(ids)) == len(ids)
    return {id_: index for index, id_ in enumerate(ids)} if is_keyed else None


def _change(path: Path, kind: str, before: Any, after: Any) -> Change:
    if isinstance(before, Undecodable) or isinstance(after, Undecodable):
        kind = "unknown"
    shown_before, shown_after = (key_paths.hidden_if_secret(path, side) for side in (before, after))
    return Change(key_paths.spell(path), kind, shown_before, shown_after)
