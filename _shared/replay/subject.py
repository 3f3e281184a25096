"""The thread and checkpoint that a skill works on, and their state as the application's own objects."""

import argparse
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..backend_imports import running
from ..checkpoints.custom.runtime import OwnThread
from ..checkpoints.langgraph.deltas import replayed
from ..checkpoints.langgraph.entries import START
from ..checkpoints.langgraph.thread import LangGraphThread
from ..checkpoints.records import Checkpoint, Source, Storage, ThreadFilter
from ..checkpoints.selection import select_checkpoint, select_namespace, select_thread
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
            raise WrongCall(f"this needs the graph that wrote the thread; {cause}", "name it with --graph")
        return thread.graph

    def live_values(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Every channel's value, routing included. A damaged state is refused: code run on it would mislead."""
        thread, graph = self.thread, self.graph()
        assert thread.runtime_name == "LangGraph"
        damage = [f"{key}: {it.storage} ({it.note})" for key, it in checkpoint.fields.items() if _is_damaged(it)]
        entry = thread.entry(checkpoint.id)
        if damage or entry is None or entry.problem:
            cause = listed(damage) if damage else checkpoint.problem
            raise Unreadable(
                f"checkpoint {checkpoint.id} cannot be read whole: {cause}", "choose another --checkpoint-id"
            )
        logging.getLogger("langgraph.checkpoint.serde.jsonplus").setLevel(logging.ERROR)
        with thread.store.decoder.live(), running(self.backend, "decoding the checkpoint"):
            values = dict(thread.store.contents(entry.key).values)
            for key, field in checkpoint.fields.items():
                if field.storage is Storage.DELTA and key in graph.channels:
                    values[key] = _delta_value(graph.channels[key], key, values, thread, entry)
        if broken := [f"{key}: {value.reason}" for key, value in values.items() if isinstance(value, Undecodable)]:
            raise Unreadable(f"checkpoint {checkpoint.id} cannot be read whole: {listed(broken)}", "choose another one")
        thread.store.release()
        return {key: value for key, value in values.items() if key in graph.channels or key == START}


class NoSuchThread(Exception):
    def __init__(self, lines: list[str], data: dict[str, Any]) -> None:
        self.lines, self.data = lines, data


@contextlib.contextmanager
def open_subject(backend: Backend, args: argparse.Namespace) -> Iterator[Subject]:
    with open_source(backend, no_graph=args.no_graph) as source:
        args.thread_id = select_thread(source, args.thread_id)
        thread = source.thread(args.thread_id, select_namespace(source, args.thread_id, args.subgraph))
        if not thread.ids:
            found = source.threads(ThreadFilter(5))
            newest = listed([repr(it.thread_id) for it in found.threads]) if found else "unknown"
            lines = [f"No checkpoint rows for thread_id={args.thread_id!r}", f"source: {source.origin()['source']}"]
            raise NoSuchThread([*lines, f"newest threads: {newest}"], {**source.origin(), "found": False})
        yield Subject(
            backend, source, thread, select_checkpoint(thread, args.checkpoint_id) if args.checkpoint_id else None
        )


def _is_damaged(field: Any) -> bool:
    return field.is_lost or field.storage in (Storage.MISSING, Storage.UNDECODABLE)


def _delta_value(channel: Any, key: str, values: dict[str, Any], thread: LangGraphThread, entry: Any) -> Any:
    if key in values:
        return channel.from_checkpoint(values[key]).get()
    history = thread.delta_history(key, entry)
    seed = history["seed"] if "seed" in history else channel.typ()
    return replayed(channel, seed, [value for _, _, value in history["writes"]])
