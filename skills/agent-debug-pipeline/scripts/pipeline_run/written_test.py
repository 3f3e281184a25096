"""One step of a thread as a pytest file and its fixture. The test needs nothing of ours."""

import base64
import dataclasses
import json
import os
import re
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.graphs import node_path
from _shared.backend.modules import import_roots, module_of_file
from _shared.checkpoints.langgraph import encoding, formats
from _shared.checkpoints.langgraph.entries import SENDS, is_routing
from _shared.checkpoints.langgraph.stored_classes import may_build, method_of
from _shared.display.scrubbing import Scrubber
from _shared.display.values import Stored, Undecodable, as_text, fields_of, inert
from _shared.errors import WrongCall
from _shared.events.parser import read_message
from _shared.replay.recording import Result, as_output, command_of
from _shared.replay.runs import Replay
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .graph_runs import Launch

FORMAT = 1
_OF_A_REPLY = ("content", "tool_calls", "additional_kwargs")
_TEMPLATE = Path(__file__).with_name("test_template.txt")
_CALL = "__call__"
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
