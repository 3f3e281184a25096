"""Runs of a LangGraph graph."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from _shared.backend_imports import running
from _shared.checkpoints.langgraph.entries import INPUT_TASK, INTERRUPT, START, Contents
from _shared.checkpoints.records import Checkpoint
from _shared.display import Display
from _shared.display.text import listed
from _shared.display.values import inert
from _shared.errors import WrongCall, did_you_mean
from _shared.events.previews import brief
from _shared.replay import channels
from _shared.replay.doors import Doors
from _shared.replay.recording import as_output, json_or_text
from _shared.replay.runs import run_graph
from _shared.replay.setting_up import Replay, exact_start, start_from
from _shared.replay.starts import Start
from _shared.replay.subject import Subject

from .outcome import Outcome, Recorded, Shape, check_node


def shape_of(graph: Any) -> Shape:
    nodes = [node for node in graph.nodes if not node.startswith("__")]
    for path, subgraph in graph.get_subgraphs(recurse=True):
        nodes += [f"{path.replace('|', '/')}/{node}" for node in subgraph.nodes if not node.startswith("__")]
    edges = [
        {"source": it.source, "target": it.target, "conditional": it.conditional} for it in graph.get_graph().edges
    ]
    return Shape(nodes, edges)


def run(
    replay: Replay, doors: Doors, graph: Any, subject: Subject | None, args: argparse.Namespace, sets: Mapping[str, Any]
) -> Outcome:
    first, last = args.node or args.first or args.route, args.last
    if first and "/" in first and first not in graph.nodes:
        graph, first, last = _into_subgraph(graph, first, last, subject)
    for name in (first, last):
        check_node(name, graph.nodes)
    start, recorded, started_from = Start(), None, "an empty state"
    if subject is not None:
        checkpoint = subject.thread.checkpoint(subject.chosen_id or _default_checkpoint(subject, first, args, replay))
        start, started_from = start_from(subject, checkpoint), f"checkpoint {checkpoint.id} (step {checkpoint.step})"
        if not args.route and (first in (checkpoint.next or ()) if first else replay.input is None):
            later = _onward(subject, checkpoint, 1 if args.node else args.max_steps)
            doors.recording.add(subject, later)
            recorded = [
                Recorded(
                    task.node,
                    as_output(task.writes) if task.finished else None,
                    task.error,
                    bool(task.interrupts),
                    route=task.route if _records_routes(subject, each) else None,
                )
                for each in later
                for task in each.tasks or ()
            ]
    with running(replay.backend, "putting the input into the state"):
        start = _changed(graph, start, replay.input if first else None, sets)
    if first:
        channels.builder_of(graph)
        start = start.at(first)
    if args.route:
        from langchain_core.runnables import RunnableLambda

        graph = graph.copy(
            {"nodes": {**graph.nodes, first: graph.nodes[first].copy({"bound": RunnableLambda(lambda _: None)})}}
        )
    doors.graph = graph
    doors.install()
    answers = doors.recording.copy()
    stop_after = [first] if args.node or args.route else [last] if last else None
    done = run_graph(replay.backend, graph, start, None if first else replay.input, replay.settings, stop_after)
    if args.route:
        done.notes.extend(_routers(replay, graph, args.route, start.values, Display(args.show_secrets)))
        done.notes.append("the node itself did not run, so a route that it gives by Command(goto) is not seen")
    if subject is not None and not first and replay.input is not None and checkpoint.next:
        done.notes.append(f"a new input starts over, and discards the unfinished {listed(checkpoint.next)}")
    if last and not any(step.node == last for step in done.steps):
        done.notes.append(f"the run never reached {last}")
    return Outcome(done, started_from, recorded, start, answers)


def resume(replay: Replay, doors: Doors, graph: Any, subject: Subject, args: argparse.Namespace) -> Outcome:
    """What `Command(resume=...)` would do, with the earlier answers and the subgraphs as they stand."""
    from langgraph.types import Command

    checkpoint = subject.thread.checkpoint(subject.start_id)
    if not any(task.interrupts for task in checkpoint.tasks or ()):
        raise WrongCall("no question waits for an answer there", "leave --resume out, or choose a --checkpoint-id")
    start = exact_start(subject, checkpoint)
    if checkpoint.superseded:  # it was answered since, so the question is put back as it stood
        (entry, contents), *_ = start.exact
        asking = {write.task_id for write in contents.writes if write.channel == INTERRUPT} | {INPUT_TASK}
        kept = [write for write in contents.writes if write.task_id not in asking or write.channel == INTERRUPT]
        start = dataclasses.replace(start, exact=[(entry, Contents(contents.values, kept))])
    doors.graph = graph
    doors.install()
    answer: Command[str] = Command(resume=json_or_text(args.resume))
    done = run_graph(replay.backend, graph, start, answer, replay.settings, [args.last] if args.last else None)
    return Outcome(done, f"checkpoint {checkpoint.id} (step {checkpoint.step}), with the answer")


def _records_routes(subject: Subject, checkpoint: Checkpoint) -> bool:
    entry = subject.thread.entry(checkpoint.id) if subject.thread.runtime_name == "LangGraph" else None
    return entry is not None and entry.format >= 3


def _routers(replay: Replay, graph: Any, node: str, values: Mapping[str, Any], display: Display) -> Iterator[str]:
    """Where each router is, and the values of the state keys that its code names."""
    builder = channels.builder_of(graph)
    for name, branch in builder.branches.get(node.rpartition("/")[2], {}).items():
        function = getattr(branch.path, "func", None) or getattr(branch.path, "afunc", None)
        if code := getattr(function, "__code__", None):
            keys = [key for key in builder.channels if key in (*code.co_consts, *code.co_names)]
            read = [
                f"{key} is {brief(inert(values[key]), display, 100, key) if key in values else 'not set'}"
                for key in keys
            ]
            place = f"{os.path.relpath(code.co_filename, replay.backend.root)}:{code.co_firstlineno}"
            yield f"the router is {name} ({place})" + (f"; {listed(read, 300, '; ')}" if read else "")


def _into_subgraph(graph: Any, path: str, last: str | None, subject: Subject | None) -> tuple[Any, str, str | None]:
    check_node(path, shape_of(graph).nodes)
    outer, _, inner = path.rpartition("/")
    if subject is not None:
        raise WrongCall("a subgraph has a state of its own", f"use --subgraph {outer} --node {inner}")
    return (
        dict(graph.get_subgraphs(recurse=True))[outer.replace("/", "|")],
        inner,
        last and last.removeprefix(f"{outer}/"),
    )


def _default_checkpoint(subject: Subject, first: str | None, args: argparse.Namespace, replay: Replay) -> str:
    """Where the node last ran; for a whole run, where it stopped, or else the start of its last turn."""
    if not first and replay.input is not None:
        return subject.start_id
    for line in subject.thread.history(subject.line(subject.start_id)):
        if (
            first in (line.nodes if args.route else line.next or ())
            if first
            else line.next and (line.id == subject.start_id or line.source == "input")
        ):
            return line.id
    return subject.start_id


def _onward(subject: Subject, checkpoint: Checkpoint, steps: int) -> list[Checkpoint]:
    """The checkpoint and those that followed it in the same turn."""
    found = [checkpoint]
    while len(found) < steps:
        child = next((id_ for id_ in subject.thread.ids if subject.thread.parents.get(id_) == found[-1].id), None)
        if child is None or (following := subject.thread.checkpoint(child)).source != "loop":
            break
        found.append(following)
    return found


def _changed(graph: Any, start: Start, incoming: Mapping[str, Any] | None, sets: Mapping[str, Any]) -> Start:
    """An input goes through the reducers; --set replaces."""
    values = dict(start.values)
    for flag, given in (("--input", incoming or {}), ("--set", sets)):
        for key, value in given.items():
            known = channels.builder_of(graph).channels
            if key not in known or key == START:
                raise WrongCall(f"{flag}: the state has no key {key!r}{did_you_mean(key, known)}", "correct the key")
            values[key] = channels.updated(graph, values if flag == "--input" else {}, key, [_typed(known[key], value)])
    return dataclasses.replace(start, values=values)


def _typed(channel: Any, value: Any) -> Any:
    """JSON as the key's declared class, as an earlier node would have written it."""
    with contextlib.suppress(Exception):
        from pydantic import TypeAdapter

        if isinstance(value, dict | list) and "Message" not in str(channel.ValueType):
            typed = TypeAdapter(channel.ValueType).validate_python(value)
            return value if isinstance(typed, dict) else typed
    return value
