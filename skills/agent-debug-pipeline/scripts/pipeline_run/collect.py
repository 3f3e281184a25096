"""From a plan to a run, and from the run to a report."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import LazyGraph
from _shared.backend.guard.account import in_guarded_child
from _shared.backend_imports import enter_backend
from _shared.display import output
from _shared.display.report import Report
from _shared.errors import WrongCall
from _shared.files.new import new_file, require_new
from _shared.replay.reports import with_origin
from _shared.replay.runs import Replay
from _shared.replay.starts import Start
from _shared.replay.subject import Subject, open_subject
from _shared.settings import Backend

from . import comparing, graph_runs, own_stages, render, trying, written_test
from .plan import Mode, Plan


def report(backend: Backend, plan: Plan) -> Report:
    if plan.options.live:
        enter_backend(backend, may_write=True)
    with contextlib.ExitStack() as exits:
        subject = exits.enter_context(open_subject(backend, plan.thread, plan.options)) if plan.thread else None
        replay = Replay(backend, plan.options)
        origin: dict[str, Any] = {"source": "no thread", "warnings": backend.warnings}
        if _runs_stages(backend):
            origin["graph"] = f"stages {backend.get('stages')}"
            found = _of_stages(replay, subject, plan)
        elif subject is not None:
            found = _of_graph(replay, subject.graph(), subject, plan)
        else:
            lazy = LazyGraph(backend, exits, disabled=plan.no_graph)
            lazy.context = plan.options.context
            if (graph := lazy.for_run(None, replay.configurable(Start()))) is None:
                remedy = f"set `stages`, or {how_to_name_a_graph(backend)}"
                raise lazy.failure or WrongCall(f"graph: {lazy.label}", remedy)
            origin["graph"] = lazy.label
            origin["warnings"] = [*backend.warnings, *filter(None, [lazy.warning])]
            found = _of_graph(replay, graph, None, plan)
        return with_origin(found, origin | subject.origin() if subject else origin)


def write_test(backend: Backend, plan: Plan, path: str, *, show_secrets: bool) -> Report:
    """The backend's code runs in a child, since a process that has run it may write no file.

    The test is tried before it is written.
    """
    test = require_new(path)
    if test.suffix != ".py":
        raise WrongCall(f"--write-test: {test.name} is no Python file", "name one like tests/test_supervisor.py")
    fixture = require_new(test.with_suffix(".json"))
    with output.progress("running the backend's code"):
        found, files, rehearsal = in_guarded_child(lambda: _rehearse(backend, plan, test, show_secrets=show_secrets))
        trial = in_guarded_child(lambda: trying.tried(backend, files))
        refusal = trying.refusal(files, rehearsal, trial, plan)
        if trial.unexpected and not refusal:
            refusal = trying.unsteady(trial, in_guarded_child(lambda: trying.tried(backend, files)))
    if refusal:
        raise refusal
    with new_file(test) as test_file, new_file(fixture) as fixture_file:
        test_file.write(files.source)
        fixture_file.write(files.fixture)
    parts = [*render.written(test, fixture, trying.what_it_checks(files, trial)), *found.parts]
    return replace(found, data={**found.data, "written": [str(test), str(fixture)]}, parts=parts)


def _rehearse(
    backend: Backend, plan: Plan, test: Path, *, show_secrets: bool
) -> tuple[Report, written_test.TestFiles, trying.Rehearsal]:
    assert plan.thread is not None
    if _runs_stages(backend):
        raise WrongCall("--write-test needs a LangGraph graph", "name it with --graph")
    with open_subject(backend, plan.thread, plan.options) as subject:
        replay = Replay(backend, plan.options)
        launch = graph_runs.prepare(replay, subject.graph(), subject, plan)
        files = written_test.files_of(test, replay, subject, launch, show_secrets=show_secrets)  # a run uses answers up
        outcome = comparing.without_backend_classes(graph_runs.run(replay, launch, plan))
        rehearsal = trying.Rehearsal(outcome, replay.calls.stopped_tools)
        return with_origin(render.report(outcome, replay, plan), subject.origin()), files, rehearsal


def _runs_stages(backend: Backend) -> bool:
    """--graph wins over the setting `stages`."""
    graph = backend.settings.get("graph")
    return "stages" in backend.settings and not (graph and graph.from_flag)


def _of_stages(replay: Replay, subject: Subject | None, plan: Plan) -> Report:
    if plan.mode is Mode.LIST:
        return render.shape(list(own_stages.stages_of(replay.backend)), [])
    return render.report(own_stages.run(replay, subject, plan), replay, plan)


def _of_graph(replay: Replay, graph: Any, subject: Subject | None, plan: Plan) -> Report:
    if plan.mode is Mode.LIST:
        return render.shape(graph_runs.nodes_of(graph), graph.get_graph().edges)
    launch = graph_runs.prepare(replay, graph, subject, plan)
    return render.report(graph_runs.run(replay, launch, plan), replay, plan)
