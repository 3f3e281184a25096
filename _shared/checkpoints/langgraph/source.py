"""A LangGraph store as a checkpoint source."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from ...backend.graphs import LazyGraph
from ...errors import WrongCall
from ...events.coverage import Ability, Coverage
from ...events.drafts import Draft
from ...events.records import Status
from ..records import Subgraph, ThreadFilter, ThreadList, ThreadSummary
from . import steps
from .decoders import Decoder
from .entries import Entry, Store, caller_of
from .events import thread_events
from .graph_names import graph_names
from .stores.by_thread import ByThread
from .thread import LangGraphThread


class LangGraphSource:
    has_graph: Literal[True] = True
    can_tell = frozenset({Ability.STEPS, Ability.DUE_STEPS, Ability.RAISED_ERRORS, Ability.INTERRUPTS})

    def __init__(self, store: Store, decoder: Decoder, graph: LazyGraph, named_key: str | None) -> None:
        self.store = store
        self.decoder = decoder
        self.graph = graph
        self.named_key = named_key
        self.messages_key = named_key or "messages"
        graph.before_import = store.release

    @property
    def is_best_effort(self) -> bool:
        return self.decoder.is_best_effort

    def origin(self) -> dict[str, str]:
        return {
            "source": self.store.label,
            "decoder": self.decoder.label,
            "reader": self.store.reader_label,
            "graph": self.graph.label,
        }

    def thread(self, thread_id: str, namespace: str = "", depth: int | None = None) -> LangGraphThread:
        return LangGraphThread(self.store, self.graph, self.messages_key, thread_id, namespace, depth)

    def threads(self, wanted: ThreadFilter) -> ThreadList:
        found: list[ThreadSummary] = []
        total: int | None = 0
        for keys, total in self.store.heads(wanted):
            entries = self.store.entries(keys, details=True)
            failures = self.store.failures([key.thread_id for key in keys], None)
            if failures is None and wanted.with_errors:
                raise WrongCall("this saver lists too much to search for errors", "filter by --status instead")
            earlier = Counter(key.thread_id for key in failures or () if not key.namespace and key not in entries)
            raised = {key.thread_id for key in failures or ()}
            for summary in (self._summary(entries[key]) for key in keys if key in entries):
                has_errors = summary.thread_id in raised or summary.status is Status.FAILED
                if (not wanted.statuses or summary.status in wanted.statuses) and (
                    has_errors or not wanted.with_errors
                ):
                    count = None if failures is None else earlier[summary.thread_id]
                    found.append(dataclasses.replace(summary, earlier_failures=count))
            if len(found) > wanted.limit:
                return ThreadList(found[: wanted.limit], total, has_more=True)
        if total == 0:  # perhaps the store filtered them all out, and so counted none
            total = next(self.store.heads(ThreadFilter(1, since=wanted.since, until=wanted.until)), ([], 0))[1]
        return ThreadList(found, total, has_more=False)

    def thread_ids(self, since: datetime | None) -> list[str]:
        if isinstance(self.store, ByThread):  # its heads would fetch each thread
            return self.store.thread_ids(since)[::-1]
        pages = self.store.heads(ThreadFilter(10**9, since=since))
        return [key.thread_id for keys, _ in pages for key in keys][::-1]

    def thread_count(self) -> int | None:
        return next(self.store.heads(ThreadFilter(1)), ([], 0))[1]

    def threads_starting(self, prefix: str) -> list[str]:
        return self.store.threads_starting(prefix)

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        return self.store.narrowed(thread_ids, mentions, meta)

    def events(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Draft]:
        coverage.hidden = self.store.hidden
        if self.store.lacks:
            coverage.remark(self.store.lacks)
        for history in self.store.histories(thread_ids):
            coverage.threads_read += 1
            with coverage.skipped.if_damaged("threads", repr(history.thread_id)):
                yield from thread_events(history, self.named_key, coverage)

    def namespaces(self, thread_id: str) -> list[str]:
        return [key.namespace for key, _ in self.store.namespaces(thread_id)]

    def subgraphs(self, thread_id: str, namespaces: Sequence[str]) -> list[Subgraph]:
        if not namespaces:
            return []
        counts = {key: count for key, count in self.store.namespaces(thread_id) if key.namespace in namespaces}
        heads = self.store.entries(list(counts), details=True)
        callers = {key: caller_of(entry) for key, entry in heads.items()}
        parents = self.store.entries([*{key for key in callers.values() if key.id}], details=False)
        return [
            Subgraph(
                key.namespace,
                callers[key].namespace,
                callers[key].id or None,
                parents[callers[key]].step if callers[key] in parents else None,
                count,
                self._summary(heads[key]),
            )
            for key, count in counts.items()
            if key in heads
        ]

    def elsewhere(self, thread_id: str) -> list[str] | None:
        return self.store.elsewhere(thread_id)

    def newest_graph_name(self) -> str | None:
        """Of the graph that wrote the newest thread, if a server has recorded that."""
        keys, _ = next(self.store.heads(ThreadFilter(1)), ([], 0))
        newest = self.store.entries(keys[:1], details=False)
        return next(iter(graph_names(self.store, list(newest.values())).values()), None)

    def _summary(self, entry: Entry) -> ThreadSummary:
        def has_reducer(key: str) -> bool | None:
            return self.thread(entry.key.thread_id, entry.key.namespace, 1).has_reducer(key)

        tasks = steps.tasks_of(entry)
        conflict = steps.write_conflict(entry, tasks, has_reducer)
        status, task = (Status.FAILED, conflict) if conflict else steps.status_of(entry, tasks)
        detail = f"undecodable: {entry.problem}" if entry.problem else None
        if task is not None:
            detail = f"{task.node}: {task.error}" if status is Status.FAILED else f"at {task.node}"
        return ThreadSummary(entry.key.thread_id, status, entry.time, entry.step, steps.next_nodes(entry), detail)
