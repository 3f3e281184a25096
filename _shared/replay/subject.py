"""The thread and checkpoint that a skill works on, and their state as the application's own objects."""

import argparse
import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ..backend.candidates import how_to_name_a_graph
from ..backend_imports import running
from ..checkpoints.custom.runtime import OwnThread
from ..checkpoints.langgraph.deltas import replayed
from ..checkpoints.langgraph.entries import START, Contents, Entry, Key, Store, parents_of
from ..checkpoints.langgraph.source import LangGraphSource
from ..checkpoints.langgraph.thread import LangGraphThread
from ..checkpoints.records import Checkpoint, Source, Storage, ThreadFilter
from ..checkpoints.selection import ambiguity, select_checkpoint, select_namespace, select_thread
from ..checkpoints.sessions import SessionSource
from ..checkpoints.sources import open_source
from ..display.text import listed
from ..display.values import Undecodable
from ..errors import Unreadable, WrongCall
from ..settings import Backend


@dataclass(frozen=True)
class Subject:
    backend: Backend
    source: Source
    thread: LangGraphThread | OwnThread
    chosen_id: str | None  # by --checkpoint-id

    @property
    def start_id(self) -> str:
        return self.chosen_id or self.thread.ids[0]

    def line(self, checkpoint_id: str) -> list[str]:
        """The checkpoint and those that led to it, newest first."""
        return self.thread.ancestry(checkpoint_id)

    def origin(self) -> dict[str, Any]:
        return {**self.source.origin(), "warnings": [*self.backend.warnings, *self.thread.warnings()]}

    def graph(self) -> Any:
        """The graph that wrote this thread."""
        thread = self.thread
        if thread.runtime_name != "LangGraph":
            raise WrongCall("this thread is not LangGraph's", "name your runtime's functions in the settings")
        if thread.graph is None:
            if thread.lazy_graph.failure:
                raise thread.lazy_graph.failure
            cause = thread.graph_problem or f"graph: {thread.lazy_graph.label}"
            raise WrongCall(
                f"this needs the graph that wrote the thread; {cause}", how_to_name_a_graph(thread.lazy_graph.backend)
            )
        return thread.graph

    def called_from(self, checkpoint_id: str) -> list[LangGraphThread]:
        """The subgraph calls that the step from this checkpoint made, at any depth, oldest first."""
        thread, source = self.thread, self.source
        assert thread.runtime_name == "LangGraph" and isinstance(source, LangGraphSource)
        return [
            source.thread(thread.thread_id, entry.key.namespace)
            for entry in reversed(self._subgraph_heads)
            if parents_of(entry).get(thread.namespace) == checkpoint_id
        ]

    @cached_property
    def _subgraph_heads(self) -> list[Entry]:
        assert self.thread.runtime_name == "LangGraph"
        keys = [key for key, _ in self.thread.store.namespaces(self.thread.thread_id)]
        entries = self.thread.store.entries(keys, details=False)
        return [entries[key] for key in keys if key in entries]

    def live(self, thread: LangGraphThread | OwnThread, checkpoint_id: str) -> tuple[Entry, Contents]:
        """A checkpoint and its write rows as they are stored, as the application's own objects."""
        assert thread.runtime_name == "LangGraph"
        key = Key(thread.thread_id, thread.namespace, checkpoint_id)
        entry = thread.store.entries([key], details=True)[key]
        with decoding_live(self.backend, thread.store):
            return entry, thread.store.contents(key)

    def live_values(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Every channel's value, routing included. A damaged state is refused: code run on it would mislead."""
        thread, graph = self.thread, self.graph()
        assert thread.runtime_name == "LangGraph"
        if thread.store.lacks:
            raise WrongCall(
                f"code cannot be run on this thread: {thread.store.lacks}", "give --db the server's own store"
            )
        damage = [f"{key}: {it.storage} ({it.note})" for key, it in checkpoint.fields.items() if _is_damaged(it)]
        entry = thread.entry(checkpoint.id)
        if damage or entry is None or entry.problem:
            cause = listed(damage) if damage else checkpoint.problem
            raise Unreadable(
                f"checkpoint {checkpoint.id} cannot be read whole: {cause}", "choose another --checkpoint-id"
            )
        with decoding_live(self.backend, thread.store):
            values = dict(thread.store.contents(entry.key).values)
            for key, field in checkpoint.fields.items():
                if field.storage is Storage.DELTA and key in graph.channels:
                    values[key] = _delta_value(graph.channels[key], key, values, thread, entry)
        if broken := [f"{key}: {value.reason}" for key, value in values.items() if isinstance(value, Undecodable)]:
            raise Unreadable(f"checkpoint {checkpoint.id} cannot be read whole: {listed(broken)}", "choose another one")
        thread.store.release()
        return {key: value for key, value in values.items() if key in graph.channels or key == START}


class NoSuchThread(WrongCall):
    """Where a report is printed, it stands for one."""

    lines: Sequence[str] = ()
    data: Mapping[str, Any] = MappingProxyType({})


@contextlib.contextmanager
def open_subject(backend: Backend, args: argparse.Namespace) -> Iterator[Subject]:
    with open_source(backend, no_graph=args.no_graph) as source:
        if isinstance(source, SessionSource):
            raise WrongCall(
                f"this needs a graph, and these are sessions of {source.store.runtime}",
                "agent-debug-transcript shows one",
            )
        args.thread_id = select_thread(source, args.thread_id)
        thread = source.thread(args.thread_id, select_namespace(source, args.thread_id, args.subgraph))
        if not thread.ids:
            found = source.threads(ThreadFilter(5))
            newest = listed([repr(it.thread_id) for it in found.threads]) if found else "unknown"
            lines = [f"No checkpoint rows for thread_id={args.thread_id!r}", f"source: {source.origin()['source']}"]
            absent = NoSuchThread(
                f"{source.origin()['source']} has no thread {args.thread_id!r}", f"the newest: {newest}"
            )
            absent.lines = [*lines, *ambiguity(source, args.thread_id), f"newest threads: {newest}"]
            absent.data = {**source.origin(), "found": False}
            raise absent
        yield Subject(
            backend, source, thread, select_checkpoint(thread, args.checkpoint_id) if args.checkpoint_id else None
        )


@contextlib.contextmanager
def decoding_live(backend: Backend, store: Store) -> Iterator[None]:
    logging.getLogger("langgraph.checkpoint.serde.jsonplus").setLevel(logging.ERROR)
    with store.decoder.live(), running(backend, "decoding the checkpoint"):
        yield


def _is_damaged(field: Any) -> bool:
    return field.is_lost or field.storage in (Storage.MISSING, Storage.UNDECODABLE)


def _delta_value(channel: Any, key: str, values: dict[str, Any], thread: LangGraphThread, entry: Any) -> Any:
    if key in values:
        return channel.from_checkpoint(values[key]).get()
    history = thread.delta_history(key, entry)
    seed = history["seed"] if "seed" in history else channel.typ()
    return replayed(channel, seed, [value for _, _, value in history["writes"]])
