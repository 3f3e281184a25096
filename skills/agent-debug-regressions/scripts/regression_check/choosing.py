"""Which threads are replayed: all that the flags choose, or a sample of them that has every shape of turn."""

import contextlib
import hashlib
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from _shared.activity.sources import Activity, store_of
from _shared.analysis.outlines import shape_of
from _shared.backend.graphs import declared_graphs
from _shared.display import output
from _shared.display.text import counted
from _shared.errors import NoThread, NotThere, SkillError, WrongCall
from _shared.events.records import STEP
from _shared.events.threads import Thread
from _shared.files.inputs import is_sqlite
from _shared.sessions.stores import find_store
from _shared.settings import Backend

from .plan import Plan, with_file

FEW_STEPS = 10_000  # are all replayed; a sample is filled up to as many
_OF_EACH_SHAPE = 3  # threads


class NotOnLangGraph(WrongCall):
    pass


class Chosen(NamedTuple):
    file: Path | None
    thread_id: str


class Outline(NamedTuple):
    chosen: Chosen
    steps: int
    shapes: frozenset[str]


@dataclass(frozen=True)
class Choice:
    threads: Sequence[Chosen]
    among: int  # that the flags choose
    origin: dict[str, Any]
    shapes: int | None = None  # of turns; None unless this is a sample
    doubt: str | None = None


def choose(backend: Backend, plan: Plan) -> Choice:
    outlines: list[Outline] = []
    abouts = []
    doubts = []
    files: Sequence[Path | None] = _exports_in(plan.files) or [None]
    for file in files:
        activity = Activity(with_file(backend, file), plan.selection)
        try:
            with output.progress("choosing threads", lambda: f"{len(outlines):,}"):
                outlines.extend(_outlines(activity, file, plan))
        except NoThread:
            if len(files) < 2:
                raise
            continue
        abouts.append(activity.about())
        doubts.append(activity.coverage.hidden)
    if not abouts:
        raise NoThread(f"none of the files has a thread {plan.selection.thread_id!r}", "--list-threads names them")
    origin = {label: abouts[0][label] for label in ("source", "warnings", "notes")}  # the rest is about events
    if len(files) > 1:
        origin["source"] = f"checkpoints in {counted(len(files), 'file')} (--file)"
    outlines = list({outline.chosen.thread_id: outline for outline in outlines}.values())  # one may be in two files
    whole = Choice(
        [outline.chosen for outline in outlines], len(outlines), origin, doubt=next(filter(None, doubts), None)
    )
    if plan.takes_all or len(sample := sample_of(outlines)) == len(outlines):
        return whole
    shapes = {shape for outline in outlines for shape in outline.shapes}
    return replace(whole, threads=[outline.chosen for outline in outlines if outline in sample], shapes=len(shapes))


def sample_of(outlines: Sequence[Outline]) -> set[Outline]:
    """Threads are tried in the order of their ids' hashes, so the same data gives the same sample."""
    shuffled = sorted(outlines, key=lambda outline: hashlib.sha256(ascii(outline.chosen.thread_id).encode()).digest())
    sample = set()
    covered: Counter[str] = Counter()
    steps = 0

    def take(is_wanted: Callable[[Outline], bool]) -> None:
        nonlocal steps
        for outline in shuffled:
            if outline not in sample and is_wanted(outline):
                sample.add(outline)
                covered.update(outline.shapes)
                steps += outline.steps

    def fewest_like(outline: Outline) -> int:
        return min((covered[shape] for shape in outline.shapes), default=0)

    take(lambda outline: bool(outline.shapes) and fewest_like(outline) == 0)
    take(lambda outline: steps < FEW_STEPS and fewest_like(outline) < _OF_EACH_SHAPE)
    take(lambda _: steps < FEW_STEPS)
    return sample


def _outlines(activity: Activity, file: Path | None, plan: Plan) -> Iterator[Outline]:
    selection = plan.selection
    with contextlib.ExitStack() as exits:
        try:
            source = activity.open(exits, alone=True)
        except SkillError as error:
            if file is None and _has_no_sign_of_langgraph(activity.backend, error):
                raise _not_on_langgraph("none were found, nor a graph (--db and --graph name them)") from None
            raise
        store: Any = store_of(source)
        if not getattr(store, "has_graph", False):
            raise _not_on_langgraph(f"this backend keeps {activity.coverage.label}")
        if lack := store.store.lacks:
            raise WrongCall(f"code cannot be run on these threads: {lack}", "give --db the server's own store")
        if (plan.takes_all or selection.thread_id) and not (selection.until or selection.meta):
            yield from (Outline(Chosen(file, thread_id), 0, frozenset()) for thread_id in source.versions())
            return
        for thread in activity.read(source):
            if selection.part_of(thread).events or not (selection.until or selection.meta):
                yield _outline_of(thread, file)


def _outline_of(thread: Thread, file: Path | None) -> Outline:
    turns = itertools.groupby(thread.events, operator.attrgetter("turn"))
    shapes = [shape_of(events) for _, events in turns]
    steps = sum(event.kind == STEP for event in thread.events) + len(shapes)  # a turn's entry is one too
    return Outline(Chosen(file, thread.id), steps, frozenset(shapes))


def _has_no_sign_of_langgraph(backend: Backend, error: SkillError) -> bool:
    if declared_graphs(backend) or "graph" in backend.settings:
        return False
    return isinstance(error, NotThere) or find_store(backend) is None


def _not_on_langgraph(found: str) -> NotOnLangGraph:
    return NotOnLangGraph(f"regressions needs a backend on LangGraph, whose checkpoints it replays: {found}", "")


def _exports_in(paths: Sequence[Path]) -> list[Path]:
    """In a folder, they are told by their content."""
    files = []
    for path in paths:
        found = [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
        if not path.exists():
            raise WrongCall(f"--file: there is no {path}", "give exported threads, or a folder of them")
        if not (exports := list(filter(is_sqlite, found))):
            raise WrongCall(
                f"--file: {path} holds no exported thread", "checkpoint --thread-id T --export FILE writes one"
            )
        files += exports
    return files
