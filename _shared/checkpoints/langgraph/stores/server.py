"""A LangGraph server's threads, by the calls of its API that only read.

The API gives states and tasks, and not checkpoints. They are put into a checkpoint's form here.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ....databases.urls import StoreAddress
from ....display.values import same
from ....events.records import Status
from ....settings import Backend
from ....times import aware, stored_time
from ...records import ThreadFilter
from ..decoders import Decoder
from ..entries import ERROR, INTERRUPT, SENDS, START, Key, StoredWrite
from .by_thread import ByThread, Saved, Threads

if TYPE_CHECKING:
    from ....host.http import Client

_LACKS = "the server's API gives values as JSON, and neither the answers to interrupts nor agents that a tool called"
_STATUSES = {Status.FAILED: "error", Status.INTERRUPTED: "interrupted"}
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_THREADS_A_PAGE = 1000
_STATES_A_PAGE = 100
_LARGEST_ANSWER = 512_000_000


def open_store(backend: Backend, address: StoreAddress, decoder: Decoder, exits: contextlib.ExitStack) -> ByThread:
    from ....host.http import Client  # here, since its imports would slow every other store's start

    environment = backend.environment
    client = Client(
        address.location, environment, backend.timeout, _LARGEST_ANSWER, variable="AGENT_DEBUG_SERVER_HEADERS"
    )
    client.hint = "check that --db is the address of a LangGraph server, and LANGGRAPH_API_KEY"
    # A LangSmith key opens more than this server, so it is never sent in clear.
    others = ("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY") if urlsplit(address.location).scheme == "https" else ()
    if key := next(filter(None, map(environment.get, ("LANGGRAPH_API_KEY", *others))), None):
        client.headers.setdefault("x-api-key", key.strip())
    decoder.label = "the server's own"
    return ByThread(_Server(client, address.origin), decoder, _LACKS)


class _Server(Threads):
    reader_label = "the server's API"

    def __init__(self, client: "Client", origin: str) -> None:
        self.client = client
        self.label = f"{client.shown} ({origin})"

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        is_filtered = wanted.statuses and wanted.statuses <= _STATUSES.keys()
        filters = [{"status": _STATUSES[status]} for status in wanted.statuses] if is_filtered else [{}]
        with self.client.understood("a LangGraph server"):
            found = {name: time for one in filters for name, time in self._listed(one, wanted.since)}
        return [
            (Key(name, "", ""), time) for name, time in sorted(found.items(), key=lambda pair: pair[1], reverse=True)
        ]

    def saved(self, thread_id: str) -> list[Saved]:
        if not _UUID.fullmatch(thread_id):  # the server refuses any other id
            return []
        found: list[Saved] = []
        namespaces = [""]
        with self.client.understood("a LangGraph server"):
            for namespace in namespaces:
                states = self._history(thread_id, namespace)
                found += _as_checkpoints(thread_id, namespace, states)
                inner = (task.get("checkpoint") for state in states for task in state["tasks"])
                namespaces += sorted({where["checkpoint_ns"] for where in inner if where} - set(namespaces))
        return found

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any:
        return data

    def _listed(self, filters: Mapping[str, str], since: datetime | None) -> Iterator[tuple[str, datetime]]:
        search = {**filters, "sort_by": "updated_at", "sort_order": "desc", "select": ["thread_id", "updated_at"]}
        offset = 0
        while page := self.client.get("/threads/search", search={**search, "limit": _THREADS_A_PAGE, "offset": offset}):
            for thread in page:
                time = aware(stored_time(thread["updated_at"]) or datetime.min)
                if since and time < since:
                    return
                yield str(thread["thread_id"]), time
            offset += len(page)

    def _history(self, thread_id: str, namespace: str) -> list[Any]:
        """Oldest first."""
        states: dict[str, Any] = {}
        search: dict[str, Any] = {
            "limit": _STATES_A_PAGE,
            **({"checkpoint": {"checkpoint_ns": namespace}} if namespace else {}),
        }
        while True:
            page = self.client.get(f"/threads/{thread_id}/history", search=search, missing_ok=True) or []
            new = {state["checkpoint"]["checkpoint_id"]: state for state in page}
            if new.keys() <= states.keys():
                return [states[id_] for id_ in sorted(states)]
            states |= new
            search["before"] = {"configurable": {"checkpoint_id": min(new)}}


def _as_checkpoints(thread_id: str, namespace: str, states: list[Any]) -> Iterator[Saved]:
    made: dict[str | None, dict[str, Any]] = {}
    went_on = {_parent_id(state) for state in states if state["metadata"].get("source") == "loop"}
    for number, state in enumerate(states, 1):
        id_ = state["checkpoint"]["checkpoint_id"]
        made[id_] = checkpoint = _checkpoint(state, made.get(_parent_id(state)), number)
        writes = [write for task in state["tasks"] for write in _writes(task, has_finished=id_ in went_on)]
        yield Saved(Key(thread_id, namespace, id_), _parent_id(state), _constant(checkpoint), state["metadata"], writes)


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
        rows.append((ERROR, task["error"]))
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
