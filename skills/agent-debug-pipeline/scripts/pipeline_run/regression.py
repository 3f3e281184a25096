"""One step of a thread as a pytest file and its fixture. The test needs nothing of ours."""

import asyncio
import base64
import dataclasses
import json
import os
import re
import string
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.graphs import node_path
from _shared.backend.guard.state import guard
from _shared.backend.modules import import_roots, module_of_file
from _shared.backend_imports import enter_replay, offline, running
from _shared.checkpoints.langgraph import encoding, formats
from _shared.checkpoints.langgraph.entries import SENDS, is_routing
from _shared.checkpoints.langgraph.stored_classes import may_build, method_of
from _shared.display.scrubbing import Scrubber
from _shared.display.text import listed, shell_word
from _shared.display.values import Stored, Undecodable, as_text, fields_of, inert
from _shared.errors import WrongCall, describe
from _shared.events.parser import read_message
from _shared.replay.recording import Result, as_output, command_of
from _shared.replay.runs import Replay, within_timeout
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .comparing import Outcome, is_same_error
from .graph_runs import Launch
from .plan import Plan

FORMAT = 1
_OF_A_REPLY = ("content", "tool_calls", "additional_kwargs")
_TEMPLATE = Path(__file__).with_name("test_template.txt")
_CALL = "__call__"
_NOT_STORED = frozenset({"context", "configurable", "get_config", "get_runtime", "get_store", "store"})
_MOCK_IT = "give the function that does it a fixed result: --mock module:function=VALUE"
_AS_IT_RAN = (
    "give it what the run had with --context, --config or --mock; "
    "if the code has changed since, --at REF writes the test from the code that ran"
)
_RUNTIME = '''

class Runtime:
    """What LangGraph's server gives a graph's factory."""

    user = None

    def __init__(self, recorded, access_context, schema, fields):
        self.store = InMemoryStore()
        self.access_context = access_context
        self.execution_runtime = self if access_context == "threads.create_run" else None
        self.values = recorded["configurable"] | (recorded["context"] or {})
        self.schema, self.fields = schema, fields

    @property
    def context(self):
        if self.schema is None:
            return self.values
        known = {name: self.values[name] for name in self.fields if name in self.values}
        return pkgutil.resolve_name(self.schema)(**known)
'''


@dataclasses.dataclass(frozen=True)
class TestFiles:
    source: bytes
    fixture: bytes
    roots: Sequence[Path]  # of the imports
    recorded_error: str | None
    has_expected: bool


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
    is_the_codes = failure and not lacks and (plan.sets or plan.options.input or not trial.may_lack_input)
    if trial.error and not files.recorded_error and not is_the_codes:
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


def files_of(test: Path, replay: Replay, subject: Subject, launch: Launch, *, show_secrets: bool) -> TestFiles:
    assert launch.stop_after is not None
    scrub = Scrubber(show_secrets)
    parts = _fixture(replay, launch)
    fixture = {"format": FORMAT} | {key: as_json(scrub(part)) for key, part in parts.items()}
    source, roots = _source(test, replay.backend, subject, launch.stop_after)
    return TestFiles(
        source.encode(), json_bytes(fixture), roots, parts["recorded_error"], parts["expected"] is not None
    )


def _fixture(replay: Replay, launch: Launch) -> dict[str, Any]:
    values = launch.start.values
    mocks = replay.options.mocks
    recording = replay.calls.recording
    steps = [step for step in launch.record or () if step.node == launch.stop_after]
    # What follows an error may be a person's update, and the test ends at an interrupt, before what follows that.
    is_comparable = steps and all(step.output is not None and not (step.error or step.interrupt) for step in steps)
    replies = [{"content": "", **reply} if isinstance(reply, dict) else {"content": reply} for reply in mocks.replies]
    replies += [_fields(item, *_OF_A_REPLY) for items in recording.replies.values() for item in items]
    results = [[name, {"content": as_text(mock)}] for name, mock in mocks.tools.items()]
    results += [[call, _result(item, launch.graph)] for call, items in recording.results.items() for item in items]
    return {
        "recorded_error": next((step.error for step in steps if step.error), None),
        "expected": as_output(pair for step in steps for pair in (step.output or {}).items())
        if is_comparable
        else None,
        "state": {key: inert(value) for key, value in values.items() if key != SENDS and not is_routing(key)},
        "due": {key: inert(value) for key, value in values.items() if is_routing(key)},
        "configurable": replay.configurable(launch.start),
        "context": replay.context(launch.graph, launch.start)[0],
        "replies": replies,
        "summaries": [{"content": text} for texts in recording.summaries.values() for text in texts],
        "results": results,
        "real_tools": sorted(set(replay.options.real_tools)),
        "functions": mocks.functions,
    }


def _fields(message: Any, *names: str) -> dict[str, Any]:
    stored = fields_of(message) or {}
    return {name: stored[name] for name in names if stored.get(name) is not None}


def _result(result: Result, graph: Any) -> dict[str, Any]:
    from langchain_core.messages import ToolMessage

    read = read_message(result.message)
    fields = _fields(result.message, "content", "artifact", "status")
    message = ToolMessage("", tool_call_id=read.answers[0] if read else "")
    if (command := command_of(result, message, graph, is_inside=False)) is message:
        return fields
    update = {
        key: inert(value) for key, value in command.update.items() if not (isinstance(value, list) and message in value)
    }
    key = next((key for key in command.update if key not in update), "messages")
    return fields | {"command": {"messages_key": key, "update": update, "goto": inert(command.goto)}}


def _source(test: Path, backend: Backend, subject: Subject, node: str) -> tuple[str, list[Path]]:
    thread = subject.graph_thread
    assert thread.lazy_graph.setting is not None
    setting = thread.lazy_graph.setting
    module, _, attribute = setting.value.rpartition(":")
    roots = import_roots(backend)
    if module.endswith(".py"):
        module, added = module_of_file(backend, dataclasses.replace(setting, value=module))
        roots = list(dict.fromkeys(roots + added))
    in_checkout = [backend.checkout.root / os.path.relpath(root, backend.root) for root in roots]  # also with --at
    steps = list(thread.lazy_graph.steps)
    if thread.namespace:
        path = "|".join(node_path(thread.namespace))
        steps.append(f"dict({{}}.get_subgraphs(recurse=True))[{path!r}]")
    building = "".join(f"\n    graph = {step.replace('{}', 'graph', 1)}" for step in steps)
    from_env_file = backend.environment.keys() - backend.process_environment.keys()
    source = string.Template(_TEMPLATE.read_text()).substitute(
        name=re.sub(r"\W+", "_", node, flags=re.ASCII),
        node=repr(node),
        graph=repr(f"{module}:{attribute}"),
        building=building,
        runtime=_RUNTIME if "=Runtime(" in building else "",
        roots=repr([os.path.relpath(root, test.parent) for root in in_checkout]),
        keys=repr(sorted(name for name in from_env_file if name.endswith("_API_KEY"))),
    )
    return source, roots


def json_bytes(fixture: Any) -> bytes:
    """Half a surrogate pair has no UTF-8, and its escape is the same in Python and in JSON."""
    return json.dumps(fixture, indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def as_json(value: Any) -> Any:
    """An object is the call that makes it: {"__call__": "module:Class", "args": [...]}.

    The test makes those calls, so only a class of data is written as one, and no stored JSON can pass for one.
    """
    if isinstance(value, Mapping) and _CALL not in value and all(isinstance(key, str) for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, Mapping):
        return {_CALL: "builtins:dict", "args": [[[_key(key), as_json(item)] for key, item in value.items()]]}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return {_CALL: "base64:b64decode", "args": [base64.b64encode(value).decode()]}
    if isinstance(value, Undecodable):
        raise WrongCall(f"the state holds a value that cannot be written: {value.reason}", "replace it with --set")
    return value if (stored := encoding.as_stored(value)) is None else _instance(stored)


def _key(key: Any) -> Any:
    return {_CALL: "builtins:tuple", "args": [[*map(_key, key)]]} if isinstance(key, tuple) else as_json(key)


def _instance(stored: Stored) -> Any:
    """What may not be built is left as its fields, as LangGraph leaves a class that is gone."""
    module, _, name = stored.class_name.rpartition(".")
    code = stored.form[0]
    method = method_of(stored)
    if not may_build(module, name, method):
        return as_json(stored.payload)
    target = f"{module}:{name}.{method}" if method else f"{module}:{name}"
    is_root_model = code == formats.MODEL and not isinstance(stored.payload, Mapping)
    if code in (formats.ONE_ARGUMENT, formats.BY_METHOD) or is_root_model:
        return {_CALL: target, "args": [as_json(stored.payload)]}
    if code == formats.POSITIONAL:
        return {_CALL: target, "args": as_json(stored.payload)}
    is_message = read_message(stored) is not None
    fields = {key: item for key, item in stored.payload.items() if not is_message or item or key == "content"}
    return {_CALL: target, "kwargs": as_json(fields)}
