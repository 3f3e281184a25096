"""Each step of a replay beside the thread's record of it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from typing import Any

from _shared.backend.guard.state import guard
from _shared.display.text import listed
from _shared.display.values import Secret, Stored, Undecodable, same
from _shared.display.wording import Line
from _shared.events.parser import read_message
from _shared.events.raised import name_and_text
from _shared.replay.external_calls import ExternalCalls
from _shared.replay.runs import Run, Step

from .outcome import Outcome, Recorded
from .plan import Plan


@dataclass(frozen=True)
class Comparison:
    verdict: str
    differences: dict[str, Any] = field(default_factory=dict)  # each key's recorded value
    route: list[str] | None = None  # the recorded one, if it differs
    reproduced: bool | None = None  # a recorded error


@dataclass(frozen=True)
class ComparedStep(Step):
    recorded: Comparison | None = None


@dataclass(frozen=True)
class Result:
    started_from: str
    set_keys: Sequence[str]
    ended: str | None
    notes: Sequence[Line]
    live: bool
    mocked: Sequence[str]
    lacks_reply: bool  # a step failed for want of a model's reply, which is no fault of the code
    steps: Sequence[ComparedStep]
    stopped: Sequence[str] = ()  # the guard's account replaces it
    written: Sequence[str] = ()  # by --write-test: the test and its fixture
    test_checks: str | None = None

    def without_backend_classes(self) -> "Result":
        """To hand to another process, which must not import the backend in order to unpickle a key or a leaf."""
        steps = []
        for step in self.steps:
            recorded = step.recorded and replace(step.recorded, differences=_plain(step.recorded.differences))
            steps.append(replace(step, output=_plain(step.output), interrupt=_plain(step.interrupt), recorded=recorded))
        return replace(self, steps=steps)


def result_of(outcome: Outcome, calls: ExternalCalls, plan: Plan) -> Result:
    lacks_reply = _name_unrecorded_replies(outcome.run, calls, has_thread=plan.thread is not None)
    steps = _compared_steps(outcome)
    return Result(
        started_from=outcome.started_from,
        set_keys=list(plan.sets),
        ended=outcome.run.ended,
        notes=outcome.run.notes,
        live=plan.live,
        mocked=calls.recording.mocked,
        lacks_reply=lacks_reply,
        steps=steps,
    )


def _compared_steps(outcome: Outcome) -> list[ComparedStep]:
    """Each step takes the first record of its node that no earlier step took."""
    left = list(outcome.recorded or ())
    steps = []
    for step in outcome.run.steps:
        recorded = next((recorded for recorded in left if recorded.node == step.node), None)
        comparison = None
        if recorded is not None:
            left.remove(recorded)
            comparison = _compare(step, recorded)
        elif outcome.recorded is not None and "/" not in step.node:
            comparison = Comparison("nothing recorded")
        steps.append(ComparedStep(**vars(step), recorded=comparison))
    if steps:
        outcome.run.notes += [
            f"not reproduced: {recorded.node} failed with {recorded.error}, and the replay never ran it"
            for recorded in left
            if recorded.error
        ]
    return steps


def _name_unrecorded_replies(run: Run, calls: ExternalCalls, *, has_thread: bool) -> bool:
    """In a note, or as the error of each step that failed for want of one. True if any did."""
    if calls.live:
        return False
    lack = "was not recorded" if has_thread else "was not given"
    first_calls = {call.path: call for call in reversed(calls.unrecorded)}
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


def _compare(step: Step, recorded: Recorded) -> Comparison:
    if recorded.output is None and recorded.error:
        is_same = _is_same_error(step.error, recorded.error)
        instead = "raised another error" if step.error else "did not fail"
        verdict = f"it failed with {recorded.error}" + ("" if is_same else f"; not reproduced: the replay {instead}")
        return Comparison(verdict, reproduced=is_same)
    if recorded.output is None:
        return Comparison("it was interrupted")
    now = step.output or {}
    then = recorded.output
    keys = [
        key for key in {**then, **now} if not (key in now and key in then and same(_gist(now[key]), _gist(then[key])))
    ]
    differences = {key: then.get(key) for key in keys}
    if step.output is None:
        return Comparison("it finished", differences)
    verdict = f"differs in {listed(keys)}" if keys else "the same update"
    if recorded.route is None or step.error or sorted(step.route) == sorted(recorded.route):
        return Comparison(verdict, differences)
    was = listed(recorded.route) if recorded.route else "end"
    return Comparison(f"{verdict}, but the route differs: it was {was}", differences, list(recorded.route))


def _is_same_error(now: str | None, recorded: str) -> bool:
    """The record is the exception's repr, whose arguments need not be its message."""
    name, text = name_and_text(recorded)
    if now is None or not now.startswith((name or "").rpartition(".")[2]):
        return False
    is_plain = recorded.count("', ") == 0 and not recorded.endswith("()") and name is not None
    return now.startswith(" ".join(text.split())) or not is_plain


def _gist(value: Any) -> Any:
    """Messages get new ids and timings in every run."""
    if isinstance(value, list):
        return [_gist(item) for item in value]
    message = read_message(value)
    if message is None:
        return value
    return [message.role, message.content, [[call.name, call.arguments] for call in message.requests]]


def _plain(value: Any) -> Any:
    """An inert value may still hold a subclass of a leaf, a time zone, or any object as a key."""
    match value:
        case dict():
            return {key if type(key) in (str, int) else str(key): _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
        case Stored():
            return Stored(value.class_name, _plain(value.payload))
        case Secret():
            return Secret(_plain(value.value))
        case Undecodable():
            return value
        case datetime() | time():
            return value.isoformat()
    return value if type(value).__module__ in sys.stdlib_module_names else str(value)
