"""Which node each task is. A write row holds a task's id and, with most savers, its path."""

import hashlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from .entries import ERROR, INPUT_TASK, INTERRUPT, RUN_TASK, START, Entry, ListedWrite, Write
from .steps import HANDLER_PATH, next_nodes, pulled_node, target_of

PUSH = "__pregel_push"  # in the path of a Send or a @task
_SEND = re.compile(r"~__pregel_push, (\d+)(, \d+)?")
_CALL = re.compile(r"~__pregel_push, .*?~__pregel_pull, (.*?), (\d{10})")
_ORDER_PREFIX = re.compile(r"~~\d+")


def recomputed_paths(task_ids: Iterable[str], entry: Entry) -> dict[str, str]:
    """For a saver that stores none. Empty where it cannot be told."""
    found = _paths_by_hash(entry)
    return {task_id: found.get(task_id, "") for task_id in task_ids}


def node_in(path: str, sends: Sequence[str] | None) -> str | None:
    if node := pulled_node(path):
        return node
    if _ORDER_PREFIX.match(path):  # a later step of a `durability="exit"` run, kept for a delta channel
        return None
    if handler := HANDLER_PATH.fullmatch(path):
        return f"error handler of {node_in(handler[1], sends)}"
    if (index := send_index(path)) is not None:
        return sends[index] if sends and index < len(sends) else f"Send {index}"
    if call := _CALL.match(path):  # a @task; its own name is not stored
        return f"task {int(call[2])} of {call[1]}"
    return path if path.startswith("~__pregel_push") or path == RUN_TASK else None


def names_without_paths(
    writes: Sequence[Write | ListedWrite], named: Mapping[str, str], entry: Entry
) -> dict[str, str]:
    """For the tasks that are not `named`. Rows of `update_state` and of input belong to no node, and get none."""
    if all(write.path for write in writes):
        return {}
    others = [write for write in writes if write.task_id != INPUT_TASK and write.task_id not in named]
    if not others:
        return {}
    stopped = dict.fromkeys(write.task_id for write in others if write.channel in (ERROR, INTERRUPT))
    if any(write.path for write in writes):  # an older release, which stored no paths, may have stopped here
        paths = _paths_by_hash(entry) if stopped else {}
        return {task_id: pulled_node(paths.get(task_id, "")) or _unnamed(task_id) for task_id in stopped}
    task_ids = dict.fromkeys(write.task_id for write in others)
    unclaimed = Counter(next_nodes(entry) or ()) - Counter(named.values())
    if len(unclaimed) == 1 and len(task_ids) <= unclaimed.total():
        return dict.fromkeys(task_ids, next(iter(unclaimed)))
    return {task_id: _unnamed(task_id) for task_id in task_ids if unclaimed or task_id in stopped}


def is_call(task_id: str, path: str, node: str) -> bool:
    """Whether it is a @task. A task that fits no due node is taken for one."""
    return pulled_node(path) is None and (bool(_CALL.match(path)) or node == _unnamed(task_id))


def send_index(path: str) -> int | None:
    """The place of a task's Send among those of its checkpoint."""
    send = _SEND.fullmatch(path)
    return int(send[1]) if send else None


def _unnamed(task_id: str) -> str:
    return f"(task {task_id[:8]})"


def _sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _paths_by_hash(entry: Entry) -> Mapping[str, str]:
    """Where no task path is stored: a task id is a hash of its checkpoint, node, step and triggers."""
    found = _paths_in_python(entry)
    if any(write.task_id in found for write in entry.writes):
        return found
    return {**found, **dict(_paths_in_javascript(entry))}


def _paths_in_javascript(entry: Entry) -> Iterator[tuple[str, str]]:
    try:
        seed = uuid.UUID(entry.key.id)
    except ValueError:
        return

    def task_id(node: str, *how: str | list[str]) -> str:
        namespace = f"{entry.key.namespace}|{node}" if entry.key.namespace else node
        parts = [namespace, str((entry.step or 0) + 1), node, *how]
        return str(uuid.uuid5(seed, json.dumps(parts, ensure_ascii=False, separators=(",", ":"))))

    for index, node in enumerate(entry.sends or ()):
        yield task_id(node, "__pregel_push", str(index)), f"~__pregel_push, {index:010}"
    for node in set(next_nodes(entry) or ()):
        for trigger in (START, *(channel for channel in entry.versions if target_of(channel) == node)):
            yield task_id(node, "__pregel_pull", [trigger]), f"~__pregel_pull, {node}"


def _paths_in_python(entry: Entry) -> Mapping[str, str]:
    digest: Callable[[bytes], str] = _sha1
    try:
        seed = bytes.fromhex(entry.key.id.replace("-", ""))
        if entry.format > 1:
            from xxhash import xxh3_128_hexdigest as digest
    except (ValueError, ImportError):
        return {}
    candidates = [
        (node, f"__pregel_push{index}", f"~__pregel_push, {index:010}") for index, node in enumerate(entry.sends or ())
    ]
    for node in set(next_nodes(entry) or ()):
        channels = {channel for channel in entry.versions if target_of(channel) == node}
        for triggers in ({START}, {f"branch:to:{node}"}, {f"branch:to:{node}", *channels}, channels & entry.held):
            candidates.append((node, "__pregel_pull" + "".join(sorted(triggers)), f"~__pregel_pull, {node}"))
    found = {}
    for node, trigger, path in candidates:
        namespace = f"{entry.key.namespace}|{node}" if entry.key.namespace else node
        text = digest(seed + f"{namespace}{(entry.step or 0) + 1}{node}{trigger}".encode())
        found[f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:32]}"] = path
    return found
