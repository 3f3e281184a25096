"""One step of a thread as a pytest file and its fixture. The test needs nothing of ours."""

import dataclasses
import json
import os
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from _shared.backend.modules import import_roots, module_of_file
from _shared.checkpoints.langgraph.entries import SENDS, is_routing
from _shared.display.scrubbing import Scrubber
from _shared.display.values import fields_of, inert
from _shared.events.parser import read_message
from _shared.replay.commands import command_of
from _shared.replay.external_calls import ExternalCalls
from _shared.replay.recording import as_output
from _shared.replay.runs import configurable_of, context_of
from _shared.replay.setting_up import Replay
from _shared.replay.subject import Subject

from .fixture_values import as_json, json_bytes
from .outcome import Outcome
from .plan import Plan

FORMAT = 1
_TEMPLATE = Path(__file__).with_name("test_template.txt")


@dataclasses.dataclass(frozen=True)
class TestFiles:
    source: bytes
    fixture: bytes
    checks: str  # in words


def _what_it_checks(fixture: Mapping[str, Any]) -> str:
    if fixture["expected"] is not None:
        return "the step did not raise, so the test holds it to `expected` in the fixture: put the right update there"
    if fixture["recorded_error"]:
        return "it passes when the step no longer raises"
    return (
        "the step paused or left no record, so the test checks only that it does not raise: "
        "put the right update under `expected` in the fixture"
    )


def files_of(
    test: Path, replay: Replay, calls: ExternalCalls, subject: Subject, outcome: Outcome, plan: Plan
) -> TestFiles:
    assert plan.first is not None
    fixture = _fixture(replay, calls, subject, outcome, plan)
    return TestFiles(_source(test, replay, subject, plan.first).encode(), json_bytes(fixture), _what_it_checks(fixture))


def _fixture(replay: Replay, calls: ExternalCalls, subject: Subject, outcome: Outcome, plan: Plan) -> dict[str, Any]:
    scrub = Scrubber(plan.show_secrets)
    settings = replay.settings(subject)
    start = outcome.start
    answers = outcome.answers
    tasks = [task for task in outcome.recorded or () if task.node == plan.first]
    replies = [
        {"content": reply} if not isinstance(reply, dict) else {"content": "", **reply}
        for reply in answers.mock_replies
    ]
    replies += [_reply(item) for items in answers.replies.values() for item in items]
    results: dict[str, list[Any]] = {name: [{"content": _as_text(mock)}] for name, mock in answers.mock_results.items()}
    for key, items in answers.results.items():
        results[key] = [_result(item, calls.graph) for item in items]
    fixture = {
        "state": {key: inert(value) for key, value in start.values.items() if key != SENDS and not is_routing(key)},
        "due": {key: inert(value) for key, value in start.values.items() if is_routing(key)},
        "configurable": configurable_of(start, settings),
        "context": context_of(calls.graph, start, settings)[0],
        "replies": replies,
        "summaries": [{"content": text} for texts in answers.summaries.values() for text in texts],
        "results": [[key, result] for key, items in results.items() for result in items],
        "real_tools": sorted(calls.real_tools),
        "functions": replay.mocks.functions,
    }
    error = next((task.error for task in tasks if task.error), None)
    # What follows an error may be a person's update, and the test ends at an interrupt, before what follows that.
    is_comparable = tasks and all(task.output is not None and not (task.error or task.has_interrupt) for task in tasks)
    expected = as_output(pair for task in tasks for pair in (task.output or {}).items()) if is_comparable else None
    about = {"format": FORMAT, "recorded_error": scrub(error)}
    return about | {"expected": as_json(scrub(expected))} | {key: as_json(scrub(part)) for key, part in fixture.items()}


def _reply(item: Any) -> dict[str, Any]:
    fields = fields_of(item) or {}
    return {
        name: fields[name] for name in ("content", "tool_calls", "additional_kwargs") if fields.get(name) is not None
    }


def _result(result: Any, graph: Any) -> dict[str, Any]:
    from langchain_core.messages import ToolMessage

    stored = fields_of(result.message) or {}
    read = read_message(result.message)
    fields = {name: stored[name] for name in ("content", "artifact", "status") if stored.get(name) is not None}
    message = ToolMessage("", tool_call_id=read.answers[0] if read else "")
    if (command := command_of(result, message, graph, is_inside=False)) is message:
        return fields
    update = {
        key: inert(value) for key, value in command.update.items() if not (isinstance(value, list) and message in value)
    }
    key = next((key for key in command.update if key not in update), "messages")
    return fields | {"command": {"messages_key": key, "update": update, "goto": inert(command.goto)}}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _source(test: Path, replay: Replay, subject: Subject, node: str) -> str:
    backend = replay.backend
    thread = subject.graph_thread
    assert thread.lazy_graph.setting is not None
    setting = thread.lazy_graph.setting
    module, _, attribute = setting.value.rpartition(":")
    roots = import_roots(backend)
    if module.endswith(".py"):
        module, added = module_of_file(backend, dataclasses.replace(setting, value=module))
        roots = list(dict.fromkeys(roots + added))
    steps = list(thread.lazy_graph.steps)
    if thread.namespace:
        path = "|".join(part.partition(":")[0] for part in thread.namespace.split("|") if not part.isdigit())
        steps.append(f"dict({{}}.get_subgraphs(recurse=True))[{path!r}]")
    building = "".join(f"\n        graph = {step.replace('{}', 'graph', 1)}" for step in steps)
    return string.Template(_TEMPLATE.read_text()).substitute(
        name=re.sub(r"\W+", "_", node, flags=re.ASCII),
        node=repr(node),
        graph=repr(f"{module}:{attribute}"),
        building=building,
        more_imports="from types import SimpleNamespace\n" if "SimpleNamespace" in building else "",
        roots=repr([os.path.relpath(root, test.parent) for root in roots]),
        keys=repr(
            sorted(
                name
                for name in backend.environment
                if name.endswith("_API_KEY") and name not in backend.process_environment
            )
        ),
    )
