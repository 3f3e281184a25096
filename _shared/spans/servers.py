"""Jaeger, Tempo and Phoenix. They do the filtering; each is one small class."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

from .. import times
from ..display.text import listed
from ..errors import Unreadable, WrongCall
from ..files.inputs import Skipped
from ..host.http import Client
from . import json_forms
from .records import TRACE_ID, Span, hex_id

PAGE = 100
Found = dict[str, int]  # trace id -> its start, in microseconds


class TraceServer:
    is_searchable = False
    name = ""
    probe = ""  # a path that only this kind of server answers
    lookback: timedelta | None = None

    def __init__(self, client: Client, group: str | None, keys: Sequence[str], since: datetime | None, most: int):
        self.client = client
        self.group = group  # a service, or Phoenix's project
        self.thread_keys = keys
        self.since = since or (datetime.now(UTC) - self.lookback if self.lookback else None)
        self.most = most
        self.skipped = Skipped()
        self.has_searched = False

    @property
    def label(self) -> str:
        window = f", searched from {times.timestamp(self.since)}" if self.has_searched and self.since else ""
        return f"{self.client.shown} ({self.name}{window})"

    def everything(self, since: datetime | None = None) -> Iterator[Span]:
        self.since = since or self.since
        if not (newest := self._newest(None)):
            raise Unreadable(f"{self.label} has no traces", "check --service, or look further back with --since")
        for trace_id in newest:
            yield from self.fetch(trace_id)

    def of_thread(self, thread_id: str, holds: Callable[[Span], bool]) -> list[Span]:
        traces = (self.fetch(trace_id) for trace_id in self._newest(thread_id))
        return [span for spans in traces if any(map(holds, spans)) for span in spans]

    def of_traces(self, trace_ids: Collection[str]) -> list[Span]:
        return [span for trace_id in trace_ids for span in self.fetch(trace_id) if span.trace_id == trace_id]

    def search(self, thread_id: str | None) -> Found:
        raise NotImplementedError

    def fetch(self, trace_id: str) -> list[Span]:
        raise NotImplementedError

    def _newest(self, thread_id: str | None) -> list[str]:
        self.has_searched = True
        with self.client.understood(self.name):
            found = self.search(thread_id)
        if len(found) > self.most:
            self.skipped.add("older traces, beyond --max-traces; at least", self.client.shown, len(found) - self.most)
        return sorted(found, key=found.__getitem__)[-self.most :]

    def _spans(self, document: Any) -> list[Span]:
        return list(json_forms.spans_in(document, self.client.shown, self.skipped, set())) if document else []

    def _in_windows(self, ask: Callable[[int, int], Found], grain: int) -> Found:
        """Neither Jaeger nor Tempo has a cursor or promises an order, so a full page splits its time window."""
        assert self.since is not None
        found: Found = {}
        windows = [(int(self.since.timestamp() * 1e6), int((time.time() + 60) * 1e6))]
        while windows and len(found) <= self.most:
            start, end = windows.pop()
            page = ask(start, end)
            if len(page) >= PAGE and end - start > 2 * grain:
                middle = sorted(page.values())[len(page) // 2]
                middle = middle if start + grain <= middle <= end - grain else (start + end) // 2
                windows += [(start, middle), (middle, end)]
                continue
            if len(page) >= PAGE:
                self.skipped.add("instants with more traces than a page holds", self.client.shown)
            found |= page
        return found

    def _chosen(self, known: list[str], kind: str) -> list[str]:
        if self.group is not None and self.group not in known:
            raise WrongCall(f"{self.name} has no {kind} {self.group!r}", f"give --service one of: {listed(known)}")
        return known if self.group is None else [self.group]


class Jaeger(TraceServer):
    """The API behind Jaeger's own UI: v3 cannot filter by attribute."""

    name, probe, lookback = "Jaeger", "/api/services", timedelta(days=30)

    def search(self, thread_id: str | None) -> Found:
        services = self._chosen(self.client.get(self.probe)["data"] or [], "service")
        filters = [{"tags": json.dumps({key: thread_id})} for key in self.thread_keys] if thread_id else [{}]
        found: Found = {}
        for service in services:
            for tags in filters if service == self.group or not service.startswith("jaeger") else ():
                found |= self._in_windows(self._asker({"service": service, "limit": PAGE, **tags}), grain=1)
        return found

    def fetch(self, trace_id: str) -> list[Span]:
        return self._spans(self.client.get(f"/api/traces/{quote(trace_id, safe='')}", missing_ok=True))

    def _asker(self, query: dict[str, Any]) -> Callable[[int, int], Found]:
        def ask(start: int, end: int) -> Found:
            traces = self.client.get("/api/traces", {**query, "start": start, "end": end})["data"] or ()
            return {_trace_id(it): min(int(span["startTime"]) for span in it["spans"]) for it in traces}

        return ask


class Tempo(TraceServer):
    # A week is the longest search that Tempo allows by default.
    name, probe, lookback = "Tempo", "/api/search/tags", timedelta(days=7) - timedelta(minutes=2)

    def search(self, thread_id: str | None) -> Found:
        def literal(text: str) -> str:
            return json.dumps(text, ensure_ascii=False)

        clauses = [f"resource.service.name = {literal(self.group)}"] if self.group else []
        if thread_id:
            clauses.append("(" + " || ".join(f"span.{key} = {literal(thread_id)}" for key in self.thread_keys) + ")")

        def ask(start: int, end: int) -> Found:
            query = {
                "q": f"{{ {' && '.join(clauses)} }}",
                "limit": PAGE,
                "start": start // 10**6,
                "end": -(-end // 10**6),
            }
            traces = self.client.get("/api/search", query).get("traces") or ()
            return {_trace_id(it): int(it.get("startTimeUnixNano", 0)) // 1000 for it in traces}

        return self._in_windows(ask, grain=10**6)

    def fetch(self, trace_id: str) -> list[Span]:
        paths = (f"/api/{version}traces/{quote(trace_id, safe='')}" for version in ("v2/", ""))
        return self._spans(next(filter(None, (self.client.get(path, missing_ok=True) for path in paths)), None))


class Phoenix(TraceServer):
    name, probe = "Phoenix", "/v1/projects"
    _paths: list[str] | None = None

    def search(self, thread_id: str | None) -> Found:
        # Without the quotes, an id that looks like a number is compared as one and matches nothing.
        filters = [{"attribute": f"{key}:{json.dumps(thread_id)}"} for key in self.thread_keys] if thread_id else [{}]
        window = {"start_time": self.since.isoformat()} if self.since else {}
        found: Found = {}
        for query in filters:
            for path in self._projects():
                here: Found = {}
                for page in self._pages(path, {**query, **window}):  # newest first
                    here |= {span.trace_id: span.start // 1000 for span in self._spans(page)}
                    if len(here) > self.most:
                        break
                found |= here
        return found

    def fetch(self, trace_id: str) -> list[Span]:
        with self.client.understood(self.name):
            pages = (page for path in self._projects() for page in self._pages(path, {"trace_id": trace_id}))
            return [span for page in pages for span in self._spans(page) if span.trace_id == trace_id]

    def _projects(self) -> list[str]:
        if self._paths is None:
            ids = {it["name"]: it["id"] for page in self._pages(self.probe, {}) for it in page}
            self._paths = [f"/v1/projects/{quote(ids[it], safe='')}/spans" for it in self._chosen([*ids], "project")]
        return self._paths

    def _pages(self, path: str, query: dict[str, Any]) -> Iterator[list[Any]]:
        cursors: list[str] = []
        while True:
            cursor = {"cursor": cursors[-1]} if cursors else {}
            reply = self.client.get(path, {**query, "limit": PAGE if path == self.probe else 1000, **cursor})
            yield reply["data"]
            if not reply.get("next_cursor") or reply["next_cursor"] in cursors:
                return
            cursors.append(reply["next_cursor"])


SERVERS = {kind.name.lower(): kind for kind in (Jaeger, Tempo, Phoenix)}


def recognise(client: Client) -> type[TraceServer]:
    for kind in SERVERS.values():
        # A UI answers any path with its page, so only JSON counts.
        if isinstance(client.get(kind.probe, missing_ok=True, json_only=False), dict):
            return kind
    raise Unreadable(
        f"{client.shown} does not answer as Jaeger, Tempo or Phoenix",
        "give the query address without a path (ports 16686, 3200 and 6006 by default), not the OTLP one",
    )


def _trace_id(trace: Any) -> str:
    return hex_id(trace["traceID"], TRACE_ID) or ""
