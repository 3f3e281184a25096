"""A written test is tried before it is kept: one that no fix could make pass is refused."""

import asyncio
import dataclasses
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.guard.state import guard
from _shared.backend_imports import enter_replay, offline, running
from _shared.display.text import listed, shell_word
from _shared.errors import WrongCall, describe
from _shared.replay.runs import within_timeout
from _shared.settings import Backend

from .comparing import Outcome, is_same_error
from .plan import Plan
from .written_test import TestFiles

_NOT_STORED = frozenset({"context", "configurable", "get_config", "get_runtime", "get_store", "store"})
_MOCK_IT = "give the function that does it a fixed result: --mock module:function=VALUE"
_AS_IT_RAN = (
    "give it what the run had with --context, --config or --mock; "
    "if the code has changed since, --at REF writes the test from the code that ran"
)


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """What the replay of the step met, which tells why a test of it does not work."""

    outcome: Outcome
    stopped_tools: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Trial:
    """How the test itself ran, under the guard."""

    needed: Sequence[str]  # and does not have
    stopped: Sequence[str]  # by the guard, which the test will not have
    error: str | None
    may_lack_input: bool  # the code that raised reads what a thread does not store
    unexpected: Mapping[str, str]  # the keys of its update that are not as expected, and what they are


def tried(backend: Backend, files: TestFiles) -> Trial:
    """In a process that has not imported the backend, as pytest's has not."""
    enter_replay(backend)
    path = Path(guard.scratch, "written.py")
    path.with_suffix(".json").write_bytes(files.fixture)
    test: dict[str, Any] = {"__file__": str(path), "__name__": path.stem}
    recorded: dict[str, Any] = {}
    unexpected: dict[str, str] = {}
    stops_before = 0

    async def build_graph(*arguments: Any) -> Any:
        nonlocal stops_before
        with offline(backend):
            graph = await as_written(*arguments)
        stops_before = len(guard.stopped)
        return graph

    def run() -> None:
        nonlocal recorded
        with test["answers"]() as recorded:
            update = test["gist"](asyncio.run(test["run_step"](recorded)))
        expected = test["gist"](recorded["expected"]) if files.has_expected else update
        keys = [key for key in {**expected, **update} if update.get(key, ...) != expected.get(key, ...)]
        unexpected.update({str(key): repr(update.get(key)) for key in keys})

    with running(backend, "loading the test"):
        exec(compile(files.source, path, "exec"), test)
    as_written = test["build_graph"]
    test |= {"build_graph": build_graph, "ROOTS": files.roots}
    error = within_timeout(backend, run)
    stopped = guard.stopped[stops_before:]
    described = describe(error, backend.root) if error else None
    return Trial(recorded.get("needed", ()), stopped, described, _may_lack_input(backend, error), unexpected)


def _may_lack_input(backend: Backend, error: BaseException | None) -> bool:
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
    paths = {code: Path(code.co_filename) for code in codes}
    own = [
        code for code, path in paths.items() if path.is_relative_to(backend.root) and "site-packages" not in path.parts
    ]
    return not own or any(_NOT_STORED.intersection((*code.co_names, *code.co_consts)) for code in own)


def refusal(files: TestFiles, rehearsal: Rehearsal, trial: Trial, plan: Plan) -> WrongCall | None:
    """Why no fix of the code would make the test pass, or why it would show nothing."""
    steps = [step for step in rehearsal.outcome.steps if step.node == plan.first]
    failure = next((step.error for step in steps if step.error), None) or rehearsal.outcome.ended
    if tools := rehearsal.stopped_tools:
        flags = " ".join(f"--run-tool {shell_word(name)}" for name in dict.fromkeys([*plan.options.real_tools, *tools]))
        return _refused(
            f"the thread has no result for the tool {listed(list(dict.fromkeys(tools)))}, so the test would not run it",
            f"add {flags}: the test then really runs it, and has no guard",
        )
    if rehearsal.outcome.lacks_reply:
        return _refused("the step needs a model's reply that the thread did not record", "give one with --mock FILE")
    if trial.needed:
        return _refused(f"the step needs {trial.needed[0]}, which a test does not have", _MOCK_IT)
    if trial.stopped:
        return _refused(
            f"the guard stopped what the test would really do: {listed(trial.stopped, 400, '; ')}", _MOCK_IT
        )
    lacks = "".join(f"; {lack}" for lack in rehearsal.outcome.lacks)
    if files.recorded_error and not is_same_error(trial.error, files.recorded_error):
        instead = f"raises {trial.error}" if trial.error else "does not raise"
        return _refused(f"the thread failed with {files.recorded_error}, and the test {instead}{lacks}", _AS_IT_RAN)
    has_its_input = not lacks and (plan.sets or plan.options.input or not trial.may_lack_input)
    is_fault_of_the_code = failure and has_its_input
    if trial.error and not files.recorded_error and not is_fault_of_the_code:
        return _refused(f"the test raises {trial.error}, which the thread did not{lacks}", _AS_IT_RAN)
    if trial.unexpected and (lacks or not any(step.recorded and step.recorded.differences for step in steps)):
        return _refused(
            f"the test's update differs from the thread's in {listed(list(trial.unexpected))}{lacks}",
            "a test has an empty store and masked secrets; give what it lacks with --context, --set or --mock",
        )
    return None


def unsteady(first: Trial, second: Trial) -> WrongCall | None:
    if keys := [key for key, value in first.unexpected.items() if second.unexpected.get(key) != value]:
        return _refused(f"the step writes another {listed(keys)} in every run", _MOCK_IT)
    return None


def _refused(cause: str, remedy: str) -> WrongCall:
    return WrongCall(f"no test was written: {cause}", remedy)


def what_it_checks(files: TestFiles, trial: Trial) -> str:
    if files.recorded_error or trial.error:
        return "it fails now, and it passes when the step no longer raises"
    if trial.unexpected:
        return (
            f"it fails now, as today's update differs in {listed(list(trial.unexpected), 200)} from `expected` "
            "in the fixture, which is the thread's: mend the code, or put the right update there"
        )
    if files.has_expected:
        return "the step did not raise, so the test holds it to `expected` in the fixture: put the right update there"
    return (
        "the step paused or left no record, so the test checks only that it does not raise: "
        "put the right update under `expected` in the fixture"
    )
