"""The thread and checkpoint that a skill works on, and their state as the application's own objects."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..backend.candidates import how_to_name_a_graph
from ..backend_imports import running
from ..checkpoints.custom.runtime import OwnRuntime, OwnThread
from ..checkpoints.langgraph.deltas import replayed
from ..checkpoints.langgraph.entries import START, Contents, Entry, Key, Store, parents_of
from ..checkpoints.langgraph.source import LangGraphSource
from ..checkpoints.langgraph.thread import LangGraphThread
from ..checkpoints.records import Checkpoint, Field, HistoryLine, Storage, ThreadFilter
from ..checkpoints.selection import ambiguity, select_checkpoint, select_namespace, select_thread
from ..checkpoints.sources import open_states
from ..display.report import Report
from ..display.text import listed
from ..display.values import Undecodable
from ..display.wording import Id, Text, Verbatim
from ..errors import Unreadable, WrongCall
from ..settings import Backend
from .flags import RunOptions, ThreadChoice


@dataclass(frozen=True)
class Subject:
    backend: Backend
    source: LangGraphSource | OwnRuntime
    thread: LangGraphThread | OwnThread
    chosen_id: str | None  # by --checkpoint-id

    @property
    def start_id(self) -> str:
        return self.chosen_id or self.thread.ids[0]

    @property
    def graph_thread(self) -> LangGraphThread:
        if not self.thread.has_graph:
            raise WrongCall("this thread is not LangGraph's", "name your runtime's functions in the settings")
        return self.thread

    def history(self) -> Iterator[HistoryLine]:
        """Of the starting checkpoint and those that led to it, newest first."""
        return self.thread.history(self.thread.ancestry(self.start_id))

    def origin(self) -> dict[str, Any]:
        return {**self.source.origin(), "warnings": [*self.backend.warnings, *self.thread.warnings()]}

    def graph(self, checkpoint_id: str | None = None) -> Any:
        """The graph that wrote this thread. Its runs may differ in config: naming a checkpoint turns to its graph."""
        thread = self.graph_thread
        lazy = thread.lazy_graph
        if checkpoint_id or "graph" not in vars(thread):
            thread.graph = thread.graph_at(checkpoint_id or self.start_id)
        if thread.graph is None:
            cause = f"this needs the graph that wrote the thread; {thread.graph_problem or f'graph: {lazy.label}'}"
            raise lazy.failure or WrongCall(cause, how_to_name_a_graph(lazy.backend))
        return thread.graph

    def called_from(self, checkpoint_id: str) -> list[LangGraphThread]:
        """The subgraph calls that the step from this checkpoint made, at any depth, oldest first."""
        thread = self.graph_thread
        assert self.source.has_graph
        return [
            self.source.thread(thread.thread_id, entry.key.namespace)
            for entry in reversed(self._subgraph_heads)
            if parents_of(entry).get(thread.namespace) == checkpoint_id
        ]

    @cached_property
    def _subgraph_heads(self) -> list[Entry]:
        thread = self.graph_thread
        keys = [key for key, _ in thread.store.namespaces(thread.thread_id)]
        entries = thread.store.entries(keys)
        return [entries[key] for key in keys if key in entries]

    def live(self, thread: LangGraphThread, checkpoint_id: str) -> tuple[Entry, Contents]:
        """A checkpoint and its write rows as they are stored, as the application's own objects."""
        key = Key(thread.thread_id, thread.namespace, checkpoint_id)
        entry = thread.store.entries([key])[key]
        with decoding_live(self.backend, thread.store):
            return entry, thread.store.contents(key)

    def live_values(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Every channel's value, routing included. A damaged state is refused: code run on it would mislead."""
        thread = self.graph_thread
        graph = self.graph()
        if lack := thread.store.lacks:
            raise WrongCall(f"code cannot be run on this thread: {lack}", "give --db the server's own store")
        fields = checkpoint.fields.items()
        damage = [f"{key}: {field.storage} ({field.note})" for key, field in fields if _is_damaged(field)]
        entry = thread.entry(checkpoint.id)
        if damage or entry is None or entry.problem:
            raise _not_whole(checkpoint, listed(damage) if damage else checkpoint.problem)
        with decoding_live(self.backend, thread.store):
            values = dict(thread.store.contents(entry.key).values)
            for key, field in checkpoint.fields.items():
                if field.storage is Storage.DELTA and key in graph.channels:
                    values[key] = delta_value(graph.channels[key], key, values, thread, entry)
        if broken := [f"{key}: {value.reason}" for key, value in values.items() if isinstance(value, Undecodable)]:
            raise _not_whole(checkpoint, listed(broken))
        thread.store.release()
        return {key: value for key, value in values.items() if key in graph.channels or key == START}


class NoSuchThread(WrongCall):
    report: Report  # stands for the error, unless a file was to be written


@contextlib.contextmanager
def open_subject(backend: Backend, choice: ThreadChoice, options: RunOptions | None = None) -> Iterator[Subject]:
    """With `options`, its graph is going to be run."""
    with open_states(backend, no_graph=choice.no_graph) as source:
        thread_id = select_thread(source, choice.thread_id)
        thread = source.thread(thread_id, select_namespace(source, thread_id, choice.subgraph))
        if not thread.ids:
            raise _no_such_thread(source, thread_id)
        chosen_id = select_checkpoint(thread, choice.checkpoint_id) if choice.checkpoint_id else None
        if thread.has_graph and options:
            thread.replay_config = options.configurable
            thread.lazy_graph.context = options.context
        yield Subject(backend, source, thread, chosen_id)


def _no_such_thread(source: LangGraphSource | OwnRuntime, thread_id: str) -> NoSuchThread:
    found = source.threads(ThreadFilter(5))
    newest = listed([repr(thread.thread_id) for thread in found.threads]) if found else "unknown"
    origin = source.origin()
    error = NoSuchThread(f"{origin['source']} has no thread {thread_id!r}", f"the newest: {newest}")
    parts = [Verbatim(line) for line in (*ambiguity(source, thread_id), f"newest threads: {newest}")]
    headline = Text("No checkpoint rows for thread_id={}", Id(thread_id))
    error.report = Report({**origin, "found": False}, parts, {"source": origin["source"]}, headline, check_code=3)
    return error


@contextlib.contextmanager
def decoding_live(backend: Backend, store: Store) -> Iterator[None]:
    logging.getLogger("langgraph.checkpoint.serde.jsonplus").setLevel(logging.ERROR)
    with store.decoder.live(), running(backend, "decoding the checkpoint"):
        yield


def _not_whole(checkpoint: Checkpoint, cause: str | None) -> Unreadable:
    return Unreadable(f"checkpoint {checkpoint.id} cannot be read whole: {cause}", "choose another --checkpoint-id")


def _is_damaged(field: Field) -> bool:
    return field.is_lost or field.storage in (Storage.MISSING, Storage.UNDECODABLE)


def delta_value(channel: Any, key: str, values: dict[str, Any], thread: LangGraphThread, entry: Any) -> Any:
    if key in values:
        return channel.from_checkpoint(values[key]).get()
    history = thread.delta_history(key, entry)
    seed = history["seed"] if "seed" in history else channel.typ()
    return replayed(channel, seed, [value for _, _, value in history["writes"]])
