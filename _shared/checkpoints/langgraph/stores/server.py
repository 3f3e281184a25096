"""A LangGraph server's threads, in Python or JavaScript, by the calls of its API that only read."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ....databases.urls import StoreAddress
from ....events.records import Status
from ....settings import Backend
from ....times import aware, stored_time
from ...records import ThreadFilter
from ..decoders import Decoder
from ..entries import Key
from .by_thread import ByThread, Saved, Threads
from .server_states import as_checkpoints, state_in, with_run_error, with_waiting_tasks

if TYPE_CHECKING:
    from ....host.http import Client

_LACKS = (
    "the server's API gives values as JSON, and no answers to interrupts, joins that wait or agents that a tool called"
)
# A thread that waits or failed may have any status there but `idle`: a cancelled run is `interrupted`, a retry `busy`.
_UNSETTLED = frozenset({Status.FAILED, Status.INTERRUPTED})
_NOT_IDLE = ("error", "interrupted", "busy")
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
    return ByThread(_Server(client, address.origin, decoder), decoder, _LACKS)


class _Server(Threads):
    reader_label = "the server's API"

    def __init__(self, client: "Client", origin: str, decoder: Decoder) -> None:
        self.client = client
        self.decoder = decoder
        self.losses: dict[str, str] = {}
        self.pages_by_id = False  # LangGraph.js takes `before` only as an id, and Python only as a config
        self.label = f"{client.shown} ({origin})"

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        is_filtered = wanted.statuses and wanted.statuses <= _UNSETTLED
        filters = [{"status": status} for status in _NOT_IDLE] if is_filtered else [{}]
        with self.client.understood("a LangGraph server"):
            found = {name: time for one in filters for name, time in self._listed(one, wanted.since)}
        return [
            (Key(name, "", ""), time) for name, time in sorted(found.items(), key=lambda pair: pair[1], reverse=True)
        ]

    def saved(self, thread_id: str) -> list[Saved]:
        if not _UUID.fullmatch(thread_id):  # the server refuses any other id
            return []
        with self.client.understood("a LangGraph server"):
            states, refusal = self._history_or_refusal(thread_id, "")
            # Second, so that the row is no older than the states: an earlier run's error is not this one's.
            row = self.client.get(f"/threads/{thread_id}", missing_ok=True)
            if row is None:
                return []
            if refusal:
                self.losses[thread_id] = f"the server gives its latest values, but no history: {refusal}"
            if not states and (refusal or row.get("status") == "error"):
                states = [state_in(row)]
            if not states:
                return []
            states[-1] = with_waiting_tasks(states[-1], row)
            found = [*as_checkpoints(thread_id, "", states), *self._inside(thread_id, states)]
            return with_run_error(found, row, self.decoder)

    def loss(self, thread_id: str) -> str | None:
        return self.losses.get(thread_id)

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any:
        return json.loads(data)

    def _inside(self, thread_id: str, states: list[Any], namespace: str = "") -> Iterator[Saved]:
        """The checkpoints of the subgraphs that these states' tasks called, at any depth."""
        tasks = [task for state in states for task in state["tasks"]]
        named = {task["checkpoint"]["checkpoint_ns"] for task in tasks if task.get("checkpoint")}
        # LangGraph.js, whose errors are JSON, does not say of a task that raised whether it is a subgraph.
        raised = [task for task in tasks if str(task.get("error")).startswith("{") and not task.get("checkpoint")]
        possible = {f"{namespace}|{task['name']}:{task['id']}".lstrip("|") for task in raised}
        for inner in sorted((named | possible) - {namespace}):
            inner_states, refusal = self._history_or_refusal(thread_id, inner)
            if refusal and inner in named:
                self.losses[thread_id] = f"the server gives no history of its subgraph {inner}: {refusal}"
            yield from as_checkpoints(thread_id, inner, inner_states)
            yield from self._inside(thread_id, inner_states, inner)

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

    def _history_or_refusal(self, thread_id: str, namespace: str) -> tuple[list[Any], str | None]:
        """The server builds the thread's graph to answer. That may be gone, or raise, while its other graphs work."""
        from ....host.http import Refused

        try:
            return self._history(thread_id, namespace), None
        except Refused as refusal:
            if refusal.status not in (404, 500):
                raise
            return [], f"{refusal.status} {refusal.said}"

    def _history(self, thread_id: str, namespace: str) -> list[Any]:
        """Oldest first."""
        states: dict[str, Any] = {}
        while True:
            page = self._page(thread_id, namespace, min(states, default=None))
            new = {state["checkpoint"]["checkpoint_id"]: state for state in page}
            is_last = new.keys() <= states.keys() or not new[min(new)].get("parent_checkpoint")
            states |= new
            if is_last:
                return [states[id_] for id_ in sorted(states)]

    def _page(self, thread_id: str, namespace: str, before: str | None) -> Any:
        from ....host.http import Refused

        search: dict[str, Any] = {"limit": _STATES_A_PAGE}
        if namespace:
            search["checkpoint"] = {"checkpoint_ns": namespace}
        if before:
            search["before"] = before if self.pages_by_id else {"configurable": {"checkpoint_id": before}}
        try:
            return self.client.get(f"/threads/{thread_id}/history", search=search)
        except Refused as refusal:
            if not before or self.pages_by_id or refusal.status not in (400, 422):
                raise
        self.pages_by_id = True
        return self._page(thread_id, namespace, before)
