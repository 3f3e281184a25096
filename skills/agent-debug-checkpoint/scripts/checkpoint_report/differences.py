"""What differs between two checkpoints, down to the item."""

from collections.abc import Iterator
from typing import Any

from _shared.checkpoints.records import Checkpoint, Storage
from _shared.display.values import Undecodable, fields_of, same

from . import key_paths
from .reports import Change

_ABSENT: Any = object()


def between(before: Checkpoint, after: Checkpoint, path: str, *, show_secrets: bool) -> list[Change]:
    sides = [key_paths.look_up(checkpoint, path, show_secrets=show_secrets) for checkpoint in (before, after)]
    absent = (Storage.NEVER_WRITTEN, Storage.CLEARED)
    values = [
        side.value if side.found else _ABSENT if side.storage in absent else Undecodable(f"{side.storage}: {side.note}")
        for side in sides
    ]
    return list(_compare(values[0], values[1], tuple(key_paths.parse(path))))


def _compare(before: Any, after: Any, path: tuple[Any, ...]) -> Iterator[Change]:
    is_one_class = getattr(before, "class_name", None) == getattr(after, "class_name", None)
    if isinstance(before, Undecodable) or isinstance(after, Undecodable):
        yield _change(path, "unknown", before, after)
    elif before is after or same(before, after):
        return
    elif before is _ABSENT or after is _ABSENT:
        yield _change(path, "added" if before is _ABSENT else "removed", before, after)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _compare_lists(before, after, path)
    elif is_one_class and (old := fields_of(before)) is not None and (new := fields_of(after)) is not None:
        for key in {**old, **new}:
            yield from _compare(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
    else:
        yield _change(path, "changed", before, after)


def _compare_lists(before: list[Any], after: list[Any], path: tuple[Any, ...]) -> Iterator[Change]:
    old, new = _positions_by_id(before), _positions_by_id(after)
    if old is not None and new is not None and [i for i in old if i in new] == [i for i in new if i in old]:
        # Messages are trimmed and edited by id, so positions alone would show every one as changed.
        for id_, index in old.items():
            if id_ not in new:
                yield _change((*path, index), "removed", before[index], _ABSENT)
        for id_, index in new.items():
            yield from _compare(before[old[id_]] if id_ in old else _ABSENT, after[index], (*path, index))
        return
    for index in range(max(len(before), len(after))):
        left, right = (items[index] if index < len(items) else _ABSENT for items in (before, after))
        yield from _compare(left, right, (*path, index))


def _positions_by_id(items: list[Any]) -> dict[Any, int] | None:
    ids = [(fields_of(item) or {}).get("id") for item in items]
    is_keyed = all(isinstance(id_, str | int) for id_ in ids) and len(set(ids)) == len(ids)
    return {id_: index for index, id_ in enumerate(ids)} if is_keyed else None


def _change(path: tuple[Any, ...], change: str, *sides: Any) -> Change:
    before, after = (None if side is _ABSENT else key_paths.hidden_if_secret(path, side) for side in sides)
    return Change(key_paths.spell(path), change, before, after)
