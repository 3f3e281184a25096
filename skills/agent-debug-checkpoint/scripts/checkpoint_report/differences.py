"""What differs between two checkpoints, down to the item."""

from collections.abc import Iterator, Mapping
from typing import Any

from _shared.checkpoints.records import Checkpoint, Storage
from _shared.display.values import Undecodable, fields_of, same

from . import key_paths
from .results import Change

Path = tuple[Any, ...]


def between(before: Checkpoint, after: Checkpoint, path: str, *, show_secrets: bool) -> list[Change]:
    steps = tuple(key_paths.parse(path))
    old, new = (_held(key_paths.look_up(checkpoint, path, show_secrets=show_secrets)) for checkpoint in (before, after))
    return list(_compare_held(old, new, steps))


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
            yield from _compare_held(_under(old, key), _under(new, key), (*path, key))
    else:
        yield _change(path, "changed", before, after)


def _under(fields: Mapping[Any, Any], key: Any) -> list[Any]:
    return [fields[key]] if key in fields else []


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
