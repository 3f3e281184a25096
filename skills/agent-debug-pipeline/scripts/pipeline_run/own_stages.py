"""Runs of a user's own runtime: its stages in order, each taking the state and giving an update."""

import argparse
import copy
import time
from collections.abc import Mapping
from typing import Any

from _shared.backend_imports import load, running, wait_for
from _shared.display.values import fields_of, inert, same
from _shared.errors import WrongCall, describe
from _shared.replay.doors import Doors
from _shared.replay.runs import Run, Step, within_timeout
from _shared.replay.setting_up import Replay
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .outcome import Outcome, Recorded, check_node


def stages_of(backend: Backend) -> dict[str, Any]:
    """From a mapping, (name, function) pairs, functions, or a function that returns one of those."""
    setting = backend.settings["stages"]
    found = load(backend, setting)
    with running(backend, setting.value):
        found = wait_for(found()) if callable(found) else found
        return dict(
            found if isinstance(found, Mapping) else ((it.__name__, it) if callable(it) else it for it in found)
        )


def run(
    replay: Replay, doors: Doors, subject: Subject | None, args: argparse.Namespace, sets: Mapping[str, Any]
) -> Outcome:
    backend, stages = replay.backend, stages_of(replay.backend)
    if args.route:
        raise WrongCall("stages run in order, and have no routing", "use --node")
    names, first, last = list(stages), args.node or args.first, args.node or args.last
    for name in (first, last):
        check_node(name, names)
    chosen = names[names.index(first) if first else 0 : names.index(last) + 1 if last else None][: args.max_steps]
    if not chosen:
        raise WrongCall(f"{last} comes before {first}", "swap --from and --to")
    state, started_from, recorded = _starting_state(subject, chosen[0])
    _apply(state, {**(replay.input or {}), **sets})
    doors.install()
    steps: list[Step] = []
    for name in chosen:
        before, results, begun = fields_of(inert(state)) or {}, list[Any](), time.perf_counter()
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
    return Outcome(Run(steps, None, []), started_from, recorded)


def _starting_state(subject: Subject | None, first: str) -> tuple[Any, str, list[Recorded] | None]:
    if subject is None:
        return {}, "an empty state", None
    thread = subject.thread
    if thread.runtime_name != "own":
        raise WrongCall("`stages` takes a thread through `reader` and `decoder`", "set those, or give --input")
    history = list(thread.history(thread.ids[:200]))
    last_run = next((line.parent_id for line in history if first in line.nodes), None)
    start = subject.chosen_id or last_run or subject.start_id
    recorded = []
    for line in reversed(history[: thread.ids.index(start)]):
        fields = thread.checkpoint(line.id).fields
        output = {key: fields[key].value for key in line.changed or () if key in fields}
        recorded += [Recorded(node, output) for node in line.nodes]
    return thread.live(start), f"checkpoint {start}", recorded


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
