"""Where a LangGraph run stands, worked out from the index alone: next nodes, tasks, status and changes."""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...display.values import Stored, Undecodable, fields_of
from ...events.records import Status
from ..records import Task
from .answers import answers_of, values_of
from .entries import (
    ERROR,
    INPUT_TASK,
    INTERRUPT,
    RESUME,
    SENDS,
    START,
    Contents,
    Entry,
    Write,
    is_routing,
    send_targets,
)

UNNAMED_SEND = "(a Send that cannot be decoded)"
CONTROL = {ERROR, INTERRUPT, RESUME, "__error_source_node__", "__scheduled__"}
_INTERNAL = CONTROL | {START, "__no_writes__"}
_NOT_NODES = {"__input__", INTERRUPT, "__snapshot_bumps__"}
_PULL = re.compile(r"~__pregel_pull, (.*)", re.DOTALL)
_SEND = re.compile(r"~__pregel_push, (\d+)(, \d+)?")
_CALL = re.compile(r"~__pregel_push, .*?~__pregel_pull, (.*?), (\d{10})")
_HANDLER = re.compile(r"(.*), node_error_handler, \d+")
_ORDER_PREFIX = re.compile(r"~~\d+")


def is_state_key(channel: str, entry: Entry) -> bool:
    named_after_node = entry.format < 3 and channel in entry.seen
    return not (channel in _INTERNAL or is_routing(channel) or named_after_node)


def known_nodes(entry: Entry) -> list[str]:
    return [node for node in entry.seen if node not in _NOT_NODES]


def next_nodes(entry: Entry) -> tuple[str, ...] | None:
    """As `get_state_history` gives them: tasks that finished since are still listed. None if it cannot be told."""
    if entry.problem:
        return None
    pulled, known = _started(entry), known_nodes(entry)
    due = []
    for channel in entry.versions:
        if channel in entry.held and _is_ready(channel, entry):
            seen_by = [node for node in known if channel in entry.seen[node]]
            # The functional API starts its entrypoint from __start__, with no node of that name.
            targets = (
                [target] if (target := _target(channel)) else seen_by or (channel == START and (pulled or [START]))
            )
            due += [node for node in targets or () if _is_newer(entry, channel, node)]
    if entry.format < 3 or _is_hand_built(entry):  # an edge is recorded only once its target has run
        due += pulled
    nodes = (*_sent(entry), *dict.fromkeys(due))
    return None if not nodes and _is_hand_built(entry) else nodes


def due_nodes(entry: Entry) -> list[str]:
    """The nodes that a resume would run: those that are next, less those whose task has finished."""
    finished = Counter(task.node for task in tasks_of(entry) if task.finished and not task.is_call)
    due = Counter(next_nodes(entry) or ())
    return [node for node in (due - finished) or due if node != UNNAMED_SEND]


def route_of(rows: Iterable[tuple[str, Any]]) -> tuple[str, ...]:
    """The nodes that a task's writes make due. A Send may be live, or as it is stored."""
    routing = ((channel, value) for channel, value in rows if is_routing(channel))
    return tuple(
        getattr(value, "node", None) or (send_targets([value]) or [UNNAMED_SEND])[0]
        if channel == SENDS
        else channel.rpartition(":")[2]
        for channel, value in routing
    )


def tasks_of(
    entry: Entry, contents: Contents | None = None, root_rows: Sequence[Write] | None = None
) -> tuple[Task, ...]:
    """Each task that left a write row on this checkpoint. Without `contents`, of its values only the error.

    `root_rows` is for a subgraph: those of the root's checkpoint from which it was called.
    """
    names, paths = task_names(entry), task_paths(entry)
    rows: dict[str, list[Write]] = {}
    all_rows = contents.writes if contents else entry.writes
    for write in all_rows:
        if write.task_id in names:
            rows.setdefault(write.task_id, []).append(write)
    sends = contents.values.get(SENDS) if contents else None
    sent = {}
    for task_id, path in paths.items():
        if isinstance(sends, list) and (index := send_index(path)) is not None and index < len(sends):
            sent[task_id] = send_argument(sends[index])
    in_order = sorted(rows, key=lambda task_id: paths[task_id])  # as the runtime applies them; savers differ
    root_rows = all_rows if root_rows is None else root_rows
    return tuple(
        replace(
            _task(entry, task_id, names[task_id], rows[task_id], root_rows),
            sent=sent.get(task_id),
            is_call=bool(_CALL.match(paths[task_id])) or names[task_id].startswith("(task "),
        )
        for task_id in in_order
    )


def task_paths(entry: Entry) -> dict[str, str]:
    """By task id: as stored, else recomputed, else empty."""
    paths = {write.task_id: write.path for write in entry.writes if write.task_id != INPUT_TASK}
    if paths and not any(paths.values()):
        recomputed = _paths_by_hash(entry, next_nodes(entry) or ())
        return {task_id: recomputed.get(task_id, "") for task_id in paths}
    return paths


def task_names(entry: Entry) -> dict[str, str]:
    """Node by task id. Rows of `update_state` and of input belong to no node, and are left out."""
    paths = task_paths(entry)
    names = {task_id: name for task_id, path in paths.items() if (name := _pulled(path) or _node_in_path(path, entry))}
    if not paths or all(write.path for write in entry.writes):
        return names
    stopped = {write.task_id for write in entry.writes if write.channel in (ERROR, INTERRUPT)} - {INPUT_TASK}
    if any(write.path for write in entry.writes):  # an older release, which stored no paths, may have stopped here
        older = _paths_by_hash(entry, next_nodes(entry) or ()) if stopped - names.keys() else {}
        return names | {it: _pulled(older.get(it, "")) or f"(task {it[:8]})" for it in stopped - names.keys()}
    due = next_nodes(entry) or ()
    unnamed = [task_id for task_id in paths if task_id not in names]
    unclaimed = Counter(due) - Counter(names.values())
    if len(unclaimed) == 1 and len(unnamed) <= unclaimed.total():
        return names | dict.fromkeys(unnamed, next(iter(unclaimed)))
    return names | {task_id: f"(task {task_id[:8]})" for task_id in unnamed if unclaimed or task_id in stopped}


def status_of(entry: Entry, tasks: Sequence[Task]) -> tuple[Status, Task | None]:
    """The outcome of a checkpoint that nothing follows, and the task that decides it."""
    # A @task's error is the run's only if its caller failed too, or has not been heard of.
    is_caught = any(not task.is_call and task.error is None for task in tasks)
    failed = [task for task in tasks if task.error is not None and not (task.is_call and is_caught)]
    # A sibling's failure cancels async tasks, and a cancellation is recorded like an error.
    failed.sort(key=lambda task: (task.finished, str(task.error).startswith("CancelledError")))
    waiting = [task for task in tasks if task.interrupts and not task.finished]
    # Rows keep no order. An error on a task that asked and was never answered is from an earlier attempt.
    current = [task for task in failed if not task.finished and (task.answers or not task.interrupts)]
    for status, found in ((Status.FAILED, current), (Status.INTERRUPTED, waiting), (Status.FAILED, failed)):
        if found:
            return status, found[0]
    return (Status.FINISHED if next_nodes(entry) == () else Status.NO_OUTCOME), None


def write_conflict(entry: Entry, tasks: Sequence[Task], has_reducer: Callable[[str], bool | None]) -> Task | None:
    """For a checkpoint that no step followed: two of its tasks wrote a key that takes one value a step.

    LangGraph raises InvalidUpdateError after the tasks have finished, so no row holds the error.
    """
    if len(tasks) < max(2, len(next_nodes(entry) or ())) or not all(task.finished for task in tasks):
        return None
    writers: dict[str, list[str]] = {}
    for task in tasks:
        for key in dict.fromkeys(key for key, _ in task.writes if not task.is_call):
            writers.setdefault(key, []).append(task.node)
    for key, nodes in writers.items():
        if len(nodes) > 1 and not (reduces := has_reducer(key)):
            why = "which has no reducer" if reduces is False else "which LangGraph refuses for a key with no reducer"
            error = f"InvalidUpdateError: parallel nodes wrote {key!r}, {why}; no checkpoint followed"
            return Task("", " and ".join(nodes[:5]), error=error)
    return None


def is_one_step(entry: Entry, parent: Entry | None) -> bool:
    """False across a gap: rows were deleted, or `durability="exit"` saved only the end of the run."""
    return parent is not None and parent.step is not None and entry.step == parent.step + 1


def nodes_that_ran(entry: Entry, parent: Entry | None) -> tuple[str, ...]:
    if entry.source != "loop" or entry.problem:
        return ()
    if parent is None or not is_one_step(entry, parent) or parent.problem:
        newest = max(map(counter_of, entry.versions.values()), default=0)
        seen = {node: max(map(counter_of, entry.seen[node].values()), default=-9) for node in known_nodes(entry)}
        # A Send leaves no trace in versions_seen, so the last nodes seen there may not be the last to have run.
        return tuple(node for node, counter in seen.items() if counter == newest - 1)
    sent = _sent(parent)
    pulled = [node for node in known_nodes(entry) if entry.seen[node] and entry.seen[node] != parent.seen.get(node)]
    ran = (*sent, *(node for node in pulled if node not in sent))
    return ran or tuple(dict.fromkeys(task_names(parent).values()))


def changed_keys(entry: Entry, parent: Entry | None) -> tuple[str, ...] | None:
    """Keys that were written or cleared. A key written with the value that it had counts too."""
    is_first = entry.parent_id is None and (entry.step is None or entry.step < 0)
    if entry.problem or (parent.problem if parent else not is_first):
        return None
    before = parent.versions if parent else {}
    return tuple(
        sorted(key for key, now in entry.versions.items() if now != before.get(key) and is_state_key(key, entry))
    )


def authors(key: str, entry: Entry, parent: Entry | None) -> tuple[str, ...]:
    """Who gave `key` the version that it first has in `entry`; nobody if that was not recorded."""
    if entry.source in ("update", "input"):
        return ("update_state" if entry.source == "update" else "input",)
    if parent is None or not is_one_step(entry, parent):
        return ()
    names = {**task_names(parent), INPUT_TASK: "Command(update)"}
    found = (names.get(write.task_id) for write in parent.writes if write.channel == key)
    return tuple(dict.fromkeys("input" if name == START else name for name in found if name))


def error_text(error: Any) -> str:
    """Python stores the exception's repr; JavaScript its name and message."""
    fields = fields_of(error)
    if fields is not None and "message" in fields:
        return f"{fields.get('name', 'Error')}: {fields['message']}"
    if isinstance(error, Undecodable):
        return f"<undecodable: {error.reason}>"
    return f"{error.name}({error.payload!r})" if isinstance(error, Stored) else str(error)


def _task(entry: Entry, task_id: str, node: str, rows: Sequence[Write], root_rows: Sequence[Write]) -> Task:
    errors = [error_text(row.value) for row in rows if row.channel == ERROR]
    finished = any(row.channel not in CONTROL for row in rows)
    namespace = f"{entry.key.namespace}|{node}:{task_id}".lstrip("|")
    answers = answers_of(namespace, rows, root_rows, went_on=finished)
    return Task(
        task_id,
        node,
        finished=finished,
        error=errors[0] if errors else None,
        interrupts=tuple((fields_of(item) or {}).get("value", item) for item in values_of(rows, INTERRUPT)),
        answers=answers.given,
        route=route_of((row.channel, row.value) for row in rows),
        unapplied_answers=() if errors else answers.unapplied,
        writes=tuple(
            (row.channel, row.value) for row in rows if is_state_key(row.channel, entry) and row.channel != node
        ),
    )


def send_index(path: str) -> int | None:
    """The place of a task's Send among those of its checkpoint."""
    send = _SEND.fullmatch(path)
    return int(send[1]) if send else None


def send_argument(send: Any) -> Any:
    payload = getattr(send, "payload", None)
    return payload[1] if isinstance(payload, list) else (fields_of(payload) or {}).get("arg")


def _node_in_path(path: str, entry: Entry) -> str | None:
    if _ORDER_PREFIX.match(path):  # a later step of a `durability="exit"` run, kept for a delta channel
        return None
    if handler := _HANDLER.fullmatch(path):
        return f"error handler of {_node_in_path(handler[1], entry)}"
    if pull := _PULL.fullmatch(path):
        return pull[1]
    if send := _SEND.fullmatch(path):
        return entry.sends[int(send[1])] if entry.sends and int(send[1]) < len(entry.sends) else f"Send {int(send[1])}"
    if call := _CALL.match(path):  # a @task; its own name is not stored
        return f"task {int(call[2])} of {call[1]}"
    return path if path.startswith("~__pregel_push") else None


@functools.lru_cache(maxsize=1000)
def _pulled(path: str) -> str | None:
    """The node of a task that an edge started."""
    pull = _PULL.fullmatch(path)
    return pull[1] if pull and not _HANDLER.fullmatch(path) else None


def _sent(entry: Entry) -> Sequence[str]:
    if entry.sends is not None:
        return entry.sends
    return [UNNAMED_SEND] if entry.updated is None or SENDS in entry.updated else []


def _started(entry: Entry) -> list[str]:
    return list(dict.fromkeys(filter(None, (_pulled(write.path) for write in entry.writes))))


def _target(channel: str) -> str | None:
    return channel.rpartition(":")[2] if channel.startswith(("branch:", "join:", "start:")) else None


def _is_ready(channel: str, entry: Entry) -> bool:
    value = entry.routing.get(channel)
    if isinstance(value, Undecodable):
        return channel in entry.updated if entry.updated is not None else not channel.startswith("join:")
    if isinstance(value, list) and len(value) == 2 and isinstance(value[1], bool):  # defer=True
        value, may_run = value
        if not may_run:
            return False
    if not channel.startswith("join:"):
        return True
    arrived = value.payload if isinstance(value, Stored) else value
    sources = channel.removeprefix("join:").rpartition(":")[0]
    return isinstance(arrived, list) and set(sources.split("+")) == {p for a in arrived for p in str(a).split("+")}


def _is_newer(entry: Entry, channel: str, node: str) -> bool:
    seen = entry.seen.get(node, {}).get(channel)
    return seen is None or counter_of(entry.versions[channel]) > counter_of(seen)


def _is_hand_built(entry: Entry) -> bool:
    return bool(entry.versions) and START not in entry.versions and not any(map(is_routing, entry.versions))


def counter_of(version: Any) -> int:
    digits = str(version).partition(".")[0]
    return int(digits) if digits.isdecimal() else 0


def _paths_by_hash(entry: Entry, due: Sequence[str]) -> Mapping[str, str]:
    """Where no task path is stored: a task id is a hash of its checkpoint, node, step and triggers."""
    digest: Callable[[bytes], str] = lambda data: hashlib.sha1(data, usedforsecurity=False).hexdigest()  # noqa: E731
    try:
        seed = bytes.fromhex(entry.key.id.replace("-", ""))
        if entry.format > 1:
            from xxhash import xxh3_128_hexdigest as digest
    except (ValueError, ImportError):
        return {}
    candidates = [
        (node, f"__pregel_push{index}", f"~__pregel_push, {index:010}") for index, node in enumerate(entry.sends or ())
    ]
    for node in set(due):
        channels = {channel for channel in entry.versions if _target(channel) == node}
        for triggers in ({START}, {f"branch:to:{node}"}, {f"branch:to:{node}", *channels}, channels & entry.held):
            candidates.append((node, "__pregel_pull" + "".join(sorted(triggers)), f"~__pregel_pull, {node}"))
    found = {}
    for node, trigger, path in candidates:
        namespace = f"{entry.key.namespace}|{node}" if entry.key.namespace else node
        text = digest(seed + f"{namespace}{(entry.step or 0) + 1}{node}{trigger}".encode())
        found[f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:32]}"] = path
    return found
