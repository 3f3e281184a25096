"""The states, tasks and errors that a server keeps, put into a checkpoint's form.

The server works the tasks out with today's graph, so a node that was since renamed or removed has none.
The error of a thread's last run is in the thread's own row. No task has it if the graph itself raised, as at the
recursion limit, or if the server no longer knows the node.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ....display.values import same
from ....events.parser import read_message
from ....events.records import Status
from ....files.json_stream import parsed
from ..decoders import Decoder
from ..entries import ERROR, INTERRUPT, RUN_TASK, SENDS, START, Key, StoredWrite
from ..steps import next_nodes
from ..tasks import has_reducer, standing_of, task_runs
from .by_thread import Saved

_UNKNOWN_NODE = "(unknown node)"
_NO_CAUSE = "the server says that the run failed, and keeps no cause; its log has that"
_CONFLICT = "InvalidUpdateError"


def as_checkpoints(thread_id: str, namespace: str, states: list[Any]) -> Iterator[Saved]:
    made: dict[str | None, dict[str, Any]] = {}
    results = {_parent_id(state): state for state in states if state["metadata"].get("source") == "loop"}
    for number, given in enumerate(states, 1):
        id_ = given["checkpoint"]["checkpoint_id"]
        state = _with_unknown_writer(given, results[id_]) if id_ in results else given
        made[id_] = checkpoint = _checkpoint(state, made.get(_parent_id(state)), number)
        writes = [write for task in state["tasks"] for write in _writes(task, has_finished=id_ in results)]
        yield Saved(Key(thread_id, namespace, id_), _parent_id(state), _constant(checkpoint), state["metadata"], writes)


def state_in(row: Mapping[str, Any]) -> dict[str, Any]:
    """The thread's own row has its latest values, though no history."""
    return {
        "checkpoint": {"checkpoint_id": "(latest)"},
        "created_at": row.get("updated_at"),
        "metadata": {"source": "loop", "graph_id": (row.get("metadata") or {}).get("graph_id")},
        "values": row.get("values") or {},
        "tasks": [],
    }


def with_waiting_tasks(newest: Mapping[str, Any], row: Mapping[str, Any]) -> Mapping[str, Any]:
    """The thread's row knows that a node waits, and what it asked, when the graph no longer has that node."""
    if row.get("status") != "interrupted":
        return newest
    known = {task["id"] for task in newest["tasks"]}
    asking = {task_id: asked for task_id, asked in (row.get("interrupts") or {}).items() if asked}
    lacking = [_unknown_task(task_id, interrupts=asking[task_id]) for task_id in asking if task_id not in known]
    return {**newest, "tasks": [*newest["tasks"], *lacking] or [_unknown_task("")]}


def _with_unknown_writer(state: Any, result: Any) -> Any:
    """For the messages that a step added beside those of its tasks. A step with no task at all is read as a gap."""
    if not state["tasks"] or not isinstance(state["values"], dict):
        return state
    unexplained = {}
    for key, after in result["values"].items():
        before = state["values"].get(key) or []
        if not (isinstance(after, list) and isinstance(before, list) and len(after) > len(before)):
            continue
        writes = (write for task in state["tasks"] for write in _writes(task, has_finished=True))
        written = [_gist(item) for write in writes if write.channel == key for item in _items(write.data)]
        added = after[len(before) :]
        if len(added) > len(written) and all(map(read_message, added)):
            unexplained[key] = [item for item in added if _gist(item) not in written]
    if not unexplained:
        return state
    task = _unknown_task(f"after {state['checkpoint']['checkpoint_id']}", result=unexplained)
    return {**state, "tasks": [*state["tasks"], task]}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _gist(item: Any) -> int | None:
    """A message may get its id only from the reducer."""
    message = read_message(item)
    return message.fingerprint if message else None


def _unknown_task(task_id: str, **outcome: Any) -> dict[str, Any]:
    return {"id": task_id, "name": _UNKNOWN_NODE, "path": ["__pregel_pull", _UNKNOWN_NODE], **outcome}


def _checkpoint(state: Any, parent: Mapping[str, Any] | None, version: int) -> dict[str, Any]:
    """A key gets a new version when its value changes, and a node has seen the trigger that it ran on."""
    values = dict(state["values"]) if isinstance(state["values"], dict) else {"__root__": state["values"]}
    parent = parent or {"channel_values": {}, "channel_versions": {START: 0}, "versions_seen": {}, "due": {}}
    before = parent["channel_values"]
    versions = dict(parent["channel_versions"])
    seen = dict(parent["versions_seen"])
    if state["metadata"].get("source") == "loop":
        seen |= {node: {trigger: versions[trigger]} for node, trigger in parent["due"].items()}
    versions |= {key: version for key, value in values.items() if key not in before or not same(before[key], value)}
    sent = [task for task in state["tasks"] if task["path"][0] == "__pregel_push"]
    pulled = [task for task in state["tasks"] if task["path"][0] == "__pregel_pull"]
    due = {task["name"]: START if task["name"] == START else f"branch:to:{task['name']}" for task in pulled}
    values |= {due[task["name"]]: task.get("result") if task["name"] == START else None for task in pulled}
    values |= {SENDS: [{"node": task["name"]} for task in sent]} if sent else {}
    versions |= dict.fromkeys(due.values(), version)
    return {
        "v": 4,
        "ts": state["created_at"],
        "channel_values": values,
        "channel_versions": versions,
        "versions_seen": seen,
        "due": due,
    }


def _writes(task: Any, *, has_finished: bool) -> Iterator[StoredWrite]:
    kind, place, *_ = task["path"]
    path = f"~{kind}, {place:010}" if isinstance(place, int) else f"~{kind}, {place}"
    result = task.get("result")
    rows = list(result.items()) if isinstance(result, dict) else []
    if not rows and (has_finished or result is not None):
        rows.append(("__no_writes__", None))
    if task.get("error"):
        rows.append((ERROR, parsed(task["error"])))  # LangGraph.js gives an object, as JSON text
    if task.get("interrupts"):
        rows.append((INTERRUPT, task["interrupts"]))
    for channel, value in rows:
        is_several = isinstance(value, dict) and value.keys() == {"$writes"}
        yield from (
            StoredWrite(task["id"], path, channel, "", one) for one in (value["$writes"] if is_several else [value])
        )


def _parent_id(state: Any) -> str | None:
    parent_id: str | None = (state.get("parent_checkpoint") or {}).get("checkpoint_id")
    return parent_id


def _constant(value: Any) -> Any:
    return lambda _: value


def with_run_error(found: list[Saved], row: Mapping[str, Any], decoder: Decoder) -> list[Saved]:
    """As a write row of the newest checkpoint, so that it is read wherever a task's error is."""
    own = [saved for saved in found if not saved.key.namespace]
    if row.get("status") != "error" or not own:
        return found
    newest = max(own, key=lambda saved: saved.key.id)
    entry = newest.entry(decoder)
    standing = standing_of(task_runs(entry), next_nodes(entry), lambda key: has_reducer(key, None, "messages"))
    error = _text_of(row.get("error"))
    may_be_conflict = error is None or error.startswith(_CONFLICT)
    if standing.status is Status.FAILED and (standing.conflicting_key is None or may_be_conflict):
        return found
    write = StoredWrite(RUN_TASK, "", ERROR, "json", json.dumps(error or _NO_CAUSE).encode())
    failed = dataclasses.replace(newest, writes=[*newest.writes, write])
    return [failed if saved is newest else saved for saved in found]


def _text_of(error: Any) -> str | None:
    if isinstance(error, dict) and "error" in error:
        return f"{error['error']}: {error.get('message') or ''}".removesuffix(": ")
    return str(error) if error else None
