"""A LangGraph store as a checkpoint source."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from ...backend.graphs import LazyGraph
from ...errors import WrongCall
from ...events.coverage import Ability, Coverage
from ...events.records import Status
from ...events.threads import Thread
from ...files.inputs import Doubt
from ..records import Subgraph, ThreadFilter, ThreadList, ThreadStore, ThreadSummary
from .decoders import Decoder
from .entries import Entry, Key, Store, caller_of
from .events import thread_in
from .head_status import joins_left_waiting, runs_at, status_at
from .steps import next_nodes
from .tasks import standing_of
from .thread import LangGraphThread


class LangGraphSource(ThreadStore):
    has_graph: Literal[True] = True

    def __init__(self, store: Store, decoder: Decoder, graph: LazyGraph, named_key: str | None) -> None:
        self.store = store
        self.part = store.part
        self.decoder = decoder
        self.graph = graph
        self.named_key = named_key
        self.messages_key = named_key or "messages"
        self.can_be_read_in_slices = store.kind in ("postgres", "sqlite")
        self.can_be_asked_meanwhile = store.kind == "postgres"
        self.narrows = store.kind == "postgres" and decoder.own is None
        graph.before_import = store.release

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
            found += self._summaries(keys, wanted)
            if len(found) > wanted.limit:
                return ThreadList(found[: wanted.limit], total, has_more=True)
        if total == 0:  # perhaps the store filtered them all out, and so counted none
            total = self._count(ThreadFilter(1, since=wanted.since, until=wanted.until))
        return ThreadList(found, total, has_more=False)

    def thread_ids(self, since: datetime | None) -> list[str]:
        return self.store.thread_ids(since)[::-1]

    def thread_count(self) -> int | None:
        return self._count(ThreadFilter(1))

    def threads_starting(self, prefix: str) -> list[str]:
        return self.store.threads_starting(prefix)

    def neighbours(self, thread_id: str, count: int) -> list[str] | None:
        return self.store.neighbours(thread_id, count)

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        return self.store.narrowed(thread_ids, mentions, meta)

    def describe(self, coverage: Coverage) -> None:
        coverage.label = f"checkpoints in {self.store.label}"
        coverage.can_tell |= {Ability.STEPS, Ability.DUE_STEPS, Ability.RAISED_ERRORS, Ability.INTERRUPTS}
        coverage.hidden = self.store.hidden
        if self.store.lacks:
            coverage.remark(self.store.lacks)

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        return self.store.versions(thread_ids)

    def has_read_encrypted(self) -> bool:
        return self.decoder.has_met_encrypted

    def version_now(self, thread_id: str) -> str | None:
        """The stores with no kind keep what they have fetched."""
        return self.versions([thread_id]).get(thread_id, "") if self.store.kind else None

    def release(self) -> None:
        self.store.release()

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Thread]:
        for history in self.store.histories(thread_ids):
            thread = thread_in(history, self.named_key, coverage)
            if loss := self.store.loss(thread.id):
                doubt = Doubt("threads that are read only in part", True, f"{thread.id!r}: {loss}")
                thread = dataclasses.replace(thread, doubts=(*thread.doubts, doubt))
            if self.decoder.is_best_effort:  # known only once a value was decoded
                coverage.remark(f"decoder: {self.decoder.label}")
            yield thread

    def namespaces(self, thread_id: str) -> list[str]:
        return [key.namespace for key, _ in self.store.namespaces(thread_id)]

    def subgraphs(self, thread_id: str, namespaces: Sequence[str]) -> list[Subgraph]:
        if not namespaces:
            return []
        counts = {key: count for key, count in self.store.namespaces(thread_id) if key.namespace in namespaces}
        heads = self.store.entries(list(counts))
        callers = {key: caller_of(entry) for key, entry in heads.items()}
        parents = self.store.headers([*{key for key in callers.values() if key.id}])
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

    def elsewhere(self, thread_id: str) -> Mapping[str, bool] | None:
        return self.store.elsewhere(thread_id)

    def newest_graph_name(self) -> str | None:
        """Of the graph that wrote the newest thread, if a server has recorded that."""
        keys, _ = next(self.store.heads(ThreadFilter(1)), ([], 0))
        newest = self.store.headers(keys[:1])
        return next(iter(self.store.graph_names(list(newest.values())).values()), None)

    def _count(self, wanted: ThreadFilter) -> int | None:
        _, total = next(self.store.heads(wanted), ([], 0))
        return total

    def _summaries(self, heads: Sequence[Key], wanted: ThreadFilter) -> Iterator[ThreadSummary]:
        entries = self.store.entries(heads)
        failures = self.store.failures([key.thread_id for key in heads], None)
        if failures is None and wanted.with_errors:
            raise WrongCall("this saver lists too much to search for errors", "filter by --status instead")
        earlier = Counter(key.thread_id for key in failures or () if not key.namespace and key not in entries)
        raised = {key.thread_id for key in failures or ()}
        for summary in (self._summary(entries[key]) for key in heads if key in entries):
            if wanted.statuses and summary.status not in wanted.statuses:
                continue
            if wanted.with_errors and summary.thread_id not in raised and summary.status is not Status.FAILED:
                continue
            count = None if failures is None else earlier[summary.thread_id]
            yield dataclasses.replace(summary, earlier_failures=count)

    def _summary(self, entry: Entry) -> ThreadSummary:
        def has_reducer(key: str) -> bool | None:
            return self.thread(entry.key.thread_id, entry.key.namespace, 1).has_reducer(key)

        due = next_nodes(entry)
        standing = standing_of(runs_at(entry, self.store), due, has_reducer)
        detail = None
        if standing.status is Status.FAILED:
            detail = f"{standing.node}: {standing.error}"
        elif standing.status is Status.INTERRUPTED:
            detail = f"at {standing.node}"
        elif entry.problem:
            detail = f"undecodable: {entry.problem}"
        status = status_at(entry, standing.status, self.store)
        joins = joins_left_waiting(entry)
        return ThreadSummary(entry.key.thread_id, status, entry.time, entry.step, due, detail, waiting_joins=joins)
