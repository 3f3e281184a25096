"""Runs of a user's own runtime: its stages in order, each taking the state and giving an update."""

import copy
import time
from collections.abc import Mapping
from typing import Any

from _shared.backend_imports import load, running, wait_for
from _shared.display.values import fields_of, inert, same
from _shared.errors import WrongCall, describe
from _shared.replay.runs import Replay, Run, Step, within_timeout
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .comparing import Outcome, outcome_of
from .plan import Mode, Plan, check_node


def stages_of(backend: Backend) -> dict[str, Any]:
    """From a mapping, (name, function) pairs, functions, or a function that returns one of those."""
    setting = backend.settings["stages"]
    found = load(backend, setting)
    with running(backend, setting.value):
        found = wait_for(found()) if callable(found) else found
        if isinstance(found, Mapping):
            return dict(found)
        return dict((stage.__name__, stage) if callable(stage) else stage for stage in found)


def run(replay: Replay, subject: Subject | None, plan: Plan) -> Outcome:
    stages = stages_of(replay.backend)
    chosen = _chosen(list(stages), plan)[: plan.options.max_steps]
    if subject is None:
        return outcome_of(_run(replay, stages, chosen, {}, plan), "an empty state", None, replay, plan)
    thread = subject.thread
    if thread.has_graph:
        raise WrongCall("`stages` takes a thread through `reader` and `decoder`", "set those, or give --input")
    history = list(thread.history(thread.ids[:200]))
    last_run = next((line.parent_id for line in history if chosen[0] in line.nodes), None)
    start = subject.chosen_id or last_run or subject.start_id
    record = []
    for line in reversed(history[: thread.ids.index(start)]):
        fields = thread.checkpoint(line.id).fields
        output = {key: fields[key].value for key in line.changed or () if key in fields}
        record += [Step(node, output, None) for node in line.nodes]
    return outcome_of(
        _run(replay, stages, chosen, thread.live(start), plan), f"checkpoint {start}", record, replay, plan
    )


def _run(replay: Replay, stages: Mapping[str, Any], chosen: list[str], state: Any, plan: Plan) -> Run:
    backend = replay.backend
    names = list(stages)
    _apply(state, {**(plan.options.input or {}), **plan.sets})
    replay.calls.install()
    steps: list[Step] = []
    for name in chosen:
        before = fields_of(inert(state)) or {}
        results: list[Any] = []
        begun = time.perf_counter()
        error = within_timeout(backend, lambda: results.append(wait_for(stages[name](state))))  # noqa: B023
        seconds = round(time.perf_counter() - begun, 4)
        if error is not None:
            steps.append(Step(name, None, (), seconds, describe(error, backend.root)))
            break
        if isinstance(results[0], Mapping):
            state = _merge(backend, state, results[0])
        elif results[0] is not None:
            state = results[0]
        after = fields_of(inert(state)) or {}
        changed = {key: value for key, value in after.items() if key not in before or not same(before[key], value)}
        steps.append(Step(name, changed, names[names.index(name) + 1 :][:1], seconds))
    return Run(steps, None, [])


def _chosen(names: list[str], plan: Plan) -> list[str]:
    if plan.mode is Mode.RESUME:
        raise WrongCall("--resume needs a LangGraph graph", "name it with --graph")
    if plan.mode is Mode.ROUTE:
        raise WrongCall("stages run in order, and have no routing", "use --node")
    last = plan.first if plan.mode is Mode.NODE else plan.last
    check_node(plan.first, names)
    check_node(last, names)
    start = names.index(plan.first) if plan.first else 0
    end = names.index(last) + 1 if last else len(names)
    if end <= start:
        raise WrongCall(f"{last} comes before {plan.first}", "swap --from and --to")
    return names[start:end]


def _merge(backend: Backend, state: Any, update: Mapping[str, Any]) -> Any:
    setting = backend.settings.get("merge")
    if setting is None or update is state:
        return _apply(state, update)
    with running(backend, setting.value):
        merged = wait_for(load(backend, setting)(state, copy.copy(update)))
    return state if merged is None else merged


def _apply(state: Any, update: Mapping[str, Any]) -> Any:
    (state if isinstance(state, dict) else vars(state)).update(update)
    return state
