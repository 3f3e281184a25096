"""From a plan to a run, and from the run to a report."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import LazyGraph
from _shared.backend.guard.account import in_guarded_child
from _shared.display.report import Report
from _shared.errors import WrongCall
from _shared.files.new import new_file, require_new
from _shared.replay.reports import report_of
from _shared.replay.setting_up import Replay
from _shared.replay.subject import Subject, open_subject
from _shared.settings import Backend

from . import comparing, graph_runs, own_stages, regression, render
from .comparing import Result
from .outcome import Shape
from .plan import Mode, Plan

_NEEDS_A_GRAPH = ("--resume and --write-test need a LangGraph graph", "name it with --graph")


@dataclass(frozen=True)
class _Target:
    graph: Any  # None: the user's own stages
    origin: Mapping[str, Any]


def report(backend: Backend, plan: Plan) -> Report:
    replay = Replay(backend, plan.flags, live=plan.live)
    with contextlib.ExitStack() as exits:
        subject = exits.enter_context(open_subject(backend, plan.thread)) if plan.thread else None
        calls = replay.guard(plan.real_tools)
        target = _target(backend, plan, subject, exits)
        if plan.mode is Mode.LIST:
            is_own = target.graph is None
            shape = Shape(list(own_stages.stages_of(backend))) if is_own else graph_runs.shape_of(target.graph)
            return report_of(target.origin, shape, render.shape_parts(shape), 0)
        if target.graph is not None:
            outcome = graph_runs.run(replay, calls, target.graph, subject, plan)
        elif plan.mode is Mode.RESUME:
            raise WrongCall(*_NEEDS_A_GRAPH)
        else:
            outcome = own_stages.run(replay, calls, subject, plan)
        origin = {**target.origin, **subject.origin()} if subject else target.origin
    result = comparing.result_of(outcome, calls, plan)
    return report_of(origin, result, render.parts(result), _check_code(result))


@dataclass(frozen=True)
class _Rehearsal:
    origin: Mapping[str, Any]
    result: Result
    test: regression.TestFiles


def write_test(backend: Backend, plan: Plan, path: str) -> Report:
    """The backend's code runs in a child, since a process that has run it may write no file."""
    test = require_new(path)
    if test.suffix != ".py":
        raise WrongCall(f"--write-test: {test.name} is no Python file", "name one like tests/test_supervisor.py")
    fixture = require_new(test.with_suffix(".json"))
    rehearsal = in_guarded_child(lambda: _rehearse(backend, plan, test.absolute()))
    with new_file(test) as test_file, new_file(fixture) as fixture_file:
        test_file.write(rehearsal.test.source)
        fixture_file.write(rehearsal.test.fixture)
    result = replace(rehearsal.result, written=[str(test), str(fixture)], test_checks=rehearsal.test.checks)
    return report_of(rehearsal.origin, result, render.parts(result), _check_code(result))


def _rehearse(backend: Backend, plan: Plan, test: Path) -> _Rehearsal:
    assert plan.thread is not None
    assert plan.first is not None
    replay = Replay(backend, plan.flags)
    with open_subject(backend, plan.thread) as subject:
        calls = replay.guard(plan.real_tools)
        if _runs_stages(backend, plan):
            raise WrongCall(*_NEEDS_A_GRAPH)
        outcome = graph_runs.run(replay, calls, subject.graph(), subject, plan)
        files = regression.files_of(test, replay, calls, subject, outcome, plan)
        origin = subject.origin()
    return _Rehearsal(origin, comparing.result_of(outcome, calls, plan).without_backend_classes(), files)


def _runs_stages(backend: Backend, plan: Plan) -> bool:
    return "stages" in backend.settings and not plan.names_graph


def _target(backend: Backend, plan: Plan, subject: Subject | None, exits: contextlib.ExitStack) -> _Target:
    origin = {"source": "no thread", "warnings": backend.warnings}
    if _runs_stages(backend, plan):
        return _Target(None, {**origin, "graph": f"stages {backend.get('stages')}"})
    if subject is not None:
        return _Target(subject.graph(), origin)
    lazy = LazyGraph(backend, exits, disabled=plan.no_graph)
    if (graph := lazy.get()) is None:
        raise lazy.failure or WrongCall(f"graph: {lazy.label}", f"set `stages`, or {how_to_name_a_graph(backend)}")
    return _Target(graph, {**origin, "graph": lazy.label})


def _check_code(result: Result) -> int:
    if result.lacks_reply:
        return 3
    if result.ended or any(step.error for step in result.steps):
        return 1
    return 0 if result.steps else 3
