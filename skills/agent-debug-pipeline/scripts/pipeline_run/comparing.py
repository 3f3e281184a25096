"""Each step of a replay beside the thread's record of it."""

from dataclasses import dataclass, field, replace
from typing import Any

from _shared.backend.guard.state import guard
from _shared.display.text import listed
from _shared.display.values import same
from _shared.events.parser import read_message
from _shared.events.raised import name_and_text
from _shared.replay.doors import Doors
from _shared.replay.runs import Run, Step

from .outcome import Outcome, Recorded


@dataclass(frozen=True)
class Comparison:
    verdict: str
    differences: dict[str, Any] = field(default_factory=dict)  # each key's recorded value
    route: list[str] | None = None  # the recorded one, if it differs
    reproduced: bool | None = None  # a recorded error


def comparisons(outcome: Outcome) -> list[Comparison | None]:
    """Each step takes the first record of its node that no earlier step took."""
    left, found = list(outcome.recorded or ()), list[Comparison | None]()
    for step in outcome.run.steps:
        recorded = next((it for it in left if it.node == step.node), None)
        if recorded is None:
            is_comparable = outcome.recorded is not None and "/" not in step.node
            found.append(Comparison("nothing recorded") if is_comparable else None)
        else:
            left.remove(recorded)
            found.append(_compare(step, recorded))
    if outcome.run.steps:
        outcome.run.notes += [
            f"not reproduced: {it.node} failed with {it.error}, and the replay never ran it" for it in left if it.error
        ]
    return found


def own_up(run: Run, doors: Doors, *, has_thread: bool) -> bool:
    """Says which replies were not recorded. True if a step failed for that, which is no fault of the code."""
    lack = "was not recorded" if has_thread else "was not given"
    calls = {call.path: call for call in reversed(doors.unrecorded)} if not doors.live else {}
    is_cut_short = False
    for path, call in calls.items():
        why = f"the reply of the model {call.model} in {path} {lack}"
        around = [at for at, step in enumerate(run.steps) if step.error and f"{path}/".startswith(f"{step.node}/")]
        if around and len(guard.stopped) > call.stops_before:
            is_cut_short = True
            for at in around:
                run.steps[at] = replace(
                    run.steps[at], error=f"{why}, and a replay cannot ask for it; give one with --mock"
                )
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
    now, then = step.output or {}, recorded.output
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
    return [message.role, message.content, [[it.name, it.arguments] for it in message.requests]] if message else value
