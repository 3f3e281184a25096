"""From the flags to a run, and from the run to a report."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import LazyGraph
from _shared.display import Display
from _shared.display.old_report import Report
from _shared.display.text import cut, listed
from _shared.errors import WrongCall
from _shared.events.previews import brief
from _shared.replay.doors import Doors
from _shared.replay.printing import report_of, tally
from _shared.replay.recording import json_or_text
from _shared.replay.runs import Step
from _shared.replay.setting_up import Replay
from _shared.replay.subject import open_subject
from _shared.settings import Backend

from . import graph_runs, own_stages, regression
from .comparing import Comparison, comparisons, own_up
from .outcome import Outcome, Shape


def collect(backend: Backend, args: argparse.Namespace, display: Display) -> tuple[Report, dict[Path, bytes]]:
    """The report, and the files of --write-test."""
    sets, test_path = _checked(args), Path(args.write_test or "").absolute()
    replay, files = Replay(backend, args, live=args.live), dict[Path, bytes]()
    with contextlib.ExitStack() as exits:
        subject = exits.enter_context(open_subject(backend, args)) if args.thread_id else None
        doors = replay.guard()
        doors.real_tools = set(args.run_tool)
        origin: dict[str, Any] = {"source": "no thread", "warnings": backend.warnings}
        if "stages" in backend.settings and not args.graph:
            graph, origin["graph"] = None, f"stages {backend.get('stages')}"
        elif subject is not None:
            graph = subject.graph()
        else:
            lazy = LazyGraph(backend, exits, disabled=args.no_graph)
            graph, origin["graph"] = lazy.get(), lazy.label
            if graph is None:
                raise lazy.failure or WrongCall(
                    f"graph: {lazy.label}", f"set `stages`, or {how_to_name_a_graph(backend)}"
                )
        if args.list:
            shape = Shape(list(own_stages.stages_of(backend))) if graph is None else graph_runs.shape_of(graph)
            return report_of(origin, display.data(shape), list(_shape_lines(shape)), 0), files
        if graph is None and (args.resume is not None or args.write_test):
            raise WrongCall("--resume and --write-test need a LangGraph graph", "name it with --graph")
        if graph is None:
            outcome = own_stages.run(replay, doors, subject, args, sets)
        elif subject is not None and args.resume is not None:
            outcome = graph_runs.resume(replay, doors, graph, subject, args)
        else:
            outcome = graph_runs.run(replay, doors, graph, subject, args, sets)
        if subject is not None and args.write_test:
            files = regression.files_of(test_path, replay, doors, subject, outcome, args)
        origin |= subject.origin() if subject else {}
    return _report(origin, outcome, doors, args, display), files


def _report(
    origin: dict[str, Any], outcome: Outcome, doors: Doors, args: argparse.Namespace, display: Display
) -> Report:
    run, mocked = outcome.run, doors.recording.mocked
    is_cut_short = own_up(run, doors, has_thread=bool(args.thread_id))
    compared = list(zip(run.steps, comparisons(outcome), strict=True))
    steps = [{**display.data(step), "recorded": display.data(comparison)} for step, comparison in compared]
    facts = {"started_from": outcome.started_from, "ended": run.ended, "notes": run.notes, "live": args.live}
    data = {**display.data({**facts, "mocked": mocked, "stopped": []}), "steps": steps}
    keys = [text.partition("=")[0] for text in args.set]
    lines = [
        *(["guard: off (--live)", "stopped: none"] if args.live else []),
        f"mocked: {tally(mocked, display)}",
        f"started from: {outcome.started_from}{f'; set: {listed(keys)}' if keys else ''}",
        *([f"ended: {display.text(run.ended)}"] if run.ended else []),
        *(f"note: {display.text(note, 600)}" for note in run.notes),
        f"steps: {len(run.steps) or 'none'}",
    ]
    for step, comparison in compared:
        lines += _step_lines(step, comparison, display, 400 if len(run.steps) < 4 else 100)
    has_failed = run.ended or any(step.error for step in run.steps)
    return report_of(origin, data, lines, 3 if is_cut_short else 1 if has_failed else 0 if run.steps else 3)


def _checked(args: argparse.Namespace) -> dict[str, Any]:
    if (args.checkpoint_id or args.subgraph) and not args.thread_id:
        raise WrongCall("--checkpoint-id and --subgraph are of a thread", "add --thread-id")
    if args.resume is not None and (not args.thread_id or args.subgraph or args.input or args.set):
        raise WrongCall(
            "--resume answers a whole thread as it is", "give --thread-id, and no --subgraph, --input or --set"
        )
    if args.write_test and not (args.thread_id and args.node and not args.live):
        raise WrongCall("--write-test is for one step of a thread", "give --thread-id and --node, and no --live")
    if args.last and (args.node or args.route):
        raise WrongCall("--to goes with --from", "use --from A --to B")
    if not (args.list or args.thread_id or args.input or (args.set and (args.node or args.first or args.route))):
        raise WrongCall("there is no state to run on", "give --input or --thread-id; --list shows the nodes")
    if malformed := [text for text in args.set if "=" not in text]:
        raise WrongCall(f"--set {malformed[0]!r} is not KEY=VALUE", "write it like --set retries=0")
    return {text.partition("=")[0]: json_or_text(text.partition("=")[2]) for text in args.set}


def _step_lines(step: Step, comparison: Comparison | None, display: Display, width: int) -> Iterator[str]:
    yield f"--- {cut(step.node)}{'' if step.seconds is None else f' ({step.seconds * 1000:.0f} ms)'} ---"
    yield f"update:{' unfinished' if step.output is None else '' if step.output else ' none'}"
    yield from (f"  {cut(key, 100)}: {brief(value, display, width, key)}" for key, value in (step.output or {}).items())
    yield f"route: {listed(step.route) if step.route or step.output is None or step.error else 'end'}"
    yield f"error: {display.text(step.error or 'none')}"
    if step.interrupt is not None:
        yield f"interrupt: {display.preview(step.interrupt)}"
    if comparison:
        yield f"recorded: {display.text(comparison.verdict, 500)}"
        yield from (
            f"  {cut(key, 100)} was: {brief(it, display, width, key)}" for key, it in comparison.differences.items()
        )


def _shape_lines(shape: Shape) -> Iterator[str]:
    yield f"nodes: {listed(shape.nodes, 3000)}"
    yield f"edges:{'' if shape.edges else ' in that order'}"
    yield from (f"  {it['source']} -> {it['target']}{' (conditional)' * it['conditional']}" for it in shape.edges)
