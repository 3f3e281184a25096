"""Each step of a replay beside the thread's record of it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, time
from typing import Any

from _shared.backend.guard.state import guard
from _shared.checkpoints.records import WaitingJoin
from _shared.display.text import listed
from _shared.display.values import Secret, Stored, Undecodable, same
from _shared.display.wording import Line
from _shared.events.outcomes import has_type_of, name_and_text
from _shared.events.parser import read_message
from _shared.replay.request_sizes import Misfit
from _shared.replay.runs import Replay, Run, Step

from .plan import Plan


@dataclass(frozen=True)
class Comparison:
    verdict: str
    differences: dict[str, Any] = field(default_factory=dict)  # each key's recorded value
    route: list[str] | None = None  # the recorded one, if it differs
    reproduced: bool | None = None  # a recorded error
    differs: bool | None = None  # None: the two cannot be compared
    is_same_update: bool = False


@dataclass(frozen=True)
class ComparedStep(Step):
    recorded: Comparison | None = None


@dataclass(frozen=True)
class Outcome:
    started_from: str
    ended: str | None
    notes: Sequence[Line]
    steps: Sequence[ComparedStep]
    lacks_reply: bool  # a step failed for want of a model's reply, which is no fault of the code
    waiting_joins: Sequence[WaitingJoin]
    lacks: Sequence[str] = ()
    request_misfits: Sequence[Misfit] = ()


def outcome_of(run: Run, started_from: str, record: Sequence[Step] | None, replay: Replay, plan: Plan) -> Outcome:
    """Each step is compared with the first record of its node that no earlier step took."""
    lacks_reply = not plan.options.live and _name_unrecorded_replies(run, replay, has_thread=plan.thread is not None)
    left = list(record or ())
    steps = []
    for step in run.steps:
        comparison = None
        if recorded := next((recorded for recorded in left if recorded.node == step.node), None):
            left.remove(recorded)
            comparison = _compare(step, recorded)
        elif record is not None and "/" not in step.node:
            comparison = Comparison("nothing recorded")
        steps.append(ComparedStep(**vars(step), recorded=comparison))
    for missed in left:
        if missed.error and steps:
            run.notes.append(f"not reproduced: {missed.node} failed with {missed.error}, and the replay never ran it")
    return Outcome(started_from, run.ended, run.notes, steps, lacks_reply, run.waiting_joins, run.lacks)


def _name_unrecorded_replies(run: Run, replay: Replay, *, has_thread: bool) -> bool:
    """In a note, or as the error of each step that failed for want of one. True if any did."""
    lack = "was not recorded" if has_thread else "was not given"
    first_calls = {call.path: call for call in reversed(replay.calls.unrecorded)}
    is_cut_short = False
    for path, call in first_calls.items():
        why = f"the reply of the model {call.model} in {path} {lack}"
        around = [at for at, step in enumerate(run.steps) if step.error and f"{path}/".startswith(f"{step.node}/")]
        if around and len(guard.stopped) > call.stops_before:
            is_cut_short = True
            error = f"{why}, and a replay cannot ask for it; give one with --mock"
            for at in around:
                run.steps[at] = replace(run.steps[at], error=error)
        else:
            run.notes.append(f"{why}, so the model was asked again; --mock gives a reply")
    return is_cut_short


def _compare(step: Step, recorded: Step) -> Comparison:
    if recorded.output is None and recorded.error:
        is_same = is_same_error(step.error, recorded.error)
        instead = "raised another error" if step.error else "did not fail"
        verdict = f"it failed with {recorded.error}" + ("" if is_same else f"; not reproduced: the replay {instead}")
        return Comparison(verdict, reproduced=is_same, differs=not is_same)
    if recorded.output is None:
        has_asked = step.interrupt is not None
        return Comparison("it was interrupted", differs=not has_asked if recorded.interrupt else None)
    now = step.output or {}
    then = recorded.output
    alike = {key for key in now.keys() & then.keys() if same(_gist(now[key]), _gist(then[key]))}
    keys = [key for key in {**then, **now} if key not in alike]
    differences = {key: then.get(key) for key in keys}
    if step.output is None:
        asks_again = step.interrupt is not None and recorded.interrupt is not None
        return Comparison("it finished", differences, differs=None if asks_again else True)
    verdict = f"differs in {listed(keys)}" if keys else "the same update"
    if recorded.route is None or step.error or sorted(step.route or ()) == sorted(recorded.route):
        return Comparison(verdict, differences, differs=bool(keys or step.error), is_same_update=not keys)
    was = listed(recorded.route) if recorded.route else "end"
    verdict = f"{verdict}, but the route differs: it was {was}"
    return Comparison(verdict, differences, list(recorded.route), differs=True, is_same_update=not keys)


def is_same_error(now: str | None, recorded: str) -> bool:
    """The record is the exception's repr, whose arguments need not be its message."""
    name, text = name_and_text(recorded)
    if now is None or not has_type_of(now, recorded):
        return False
    is_plain = recorded.count("', ") == 0 and not recorded.endswith("()") and name is not None
    return now.startswith(" ".join(text.split())) or not is_plain


def _gist(value: Any) -> Any:
    """Messages get new ids and timings in every run."""
    if isinstance(value, list):
        return [_gist(item) for item in value]
    message = read_message(value)
    if message is None and isinstance(value, dict):
        return {key: _gist(item) for key, item in value.items()}
    if message is None:
        return replace(value, payload=_gist(value.payload)) if isinstance(value, Stored) else value
    return [message.role, message.content, [[call.name, call.arguments] for call in message.requests]]


def without_backend_classes(value: Any) -> Any:
    """For a process that must not import the backend: a leaf's class, a time zone or a key may still be of its."""
    match value:
        case dict():
            keys = [key if type(key) in (str, int) else str(key) for key in value]
            return dict(zip(keys, map(without_backend_classes, value.values()), strict=True))
        case list():
            return [without_backend_classes(item) for item in value]
        case Outcome() | ComparedStep() | Comparison() | Stored() | Secret() | Undecodable():
            held = {part.name: getattr(value, part.name) for part in fields(value)}
            return replace(value, **without_backend_classes(held))
        case WaitingJoin() | Misfit():
            return value
        case datetime() | time():
            return value.isoformat()
    return value if type(value).__module__ in sys.stdlib_module_names else str(value)
