"""One step of a thread as a pytest file and its fixture. The test needs nothing of ours."""

import argparse
import dataclasses
import json
import os
import re
import string
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from _shared.backend.guard.account import in_guarded_child
from _shared.backend.modules import import_roots, module_of_file
from _shared.checkpoints.langgraph.entries import SENDS, is_routing
from _shared.display.old_report import Report
from _shared.display.scrubbing import Scrubber
from _shared.display.values import fields_of, inert
from _shared.errors import WrongCall
from _shared.events.parser import read_message
from _shared.files.new import new_file, require_new
from _shared.replay.commands import command_of
from _shared.replay.doors import Doors
from _shared.replay.recording import as_output
from _shared.replay.runs import configurable_of, context_of
from _shared.replay.setting_up import Replay
from _shared.replay.subject import Subject

from .fixture_values import as_json, json_bytes
from .outcome import Outcome

FORMAT = 1
_TEMPLATE = Path(__file__).with_name("test_template.txt")


def write(args: argparse.Namespace, collect: Callable[[], tuple[Report, dict[Path, bytes]]]) -> Report:
    """The backend's code runs in a child, since a process that has run it may write no file."""
    test = require_new(args.write_test)
    if test.suffix != ".py":
        raise WrongCall(f"--write-test: {test.name} is no Python file", "name one like tests/test_supervisor.py")
    fixture = require_new(test.with_suffix(".json"))
    report, files = in_guarded_child(collect)
    with new_file(test) as test_file, new_file(fixture) as fixture_file:
        test_file.write(files[test])
        fixture_file.write(files[fixture])
    lines = [
        f"written: {test}, and its fixture {fixture.name}; read that before you commit it, as only secrets are masked",
        "it needs: pytest and the backend's own packages; no database, no network and nothing of this pack",
        "it loads no .env: export the variables that the node reads, such as a model's name",
        _what_it_checks(json.loads(files[fixture])),
    ]
    data = {**report.data, "written": [str(test), str(fixture)]}
    return dataclasses.replace(report, data=data, lines=[*lines, *report.lines])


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
    test: Path, replay: Replay, doors: Doors, subject: Subject, outcome: Outcome, args: argparse.Namespace
) -> dict[Path, bytes]:
    fixture = _fixture(replay, doors, outcome, args)
    return {
        test: _source(test, replay, subject, args.node).encode(),
        test.with_suffix(".json"): json_bytes(fixture),
    }


def _fixture(replay: Replay, doors: Doors, outcome: Outcome, args: argparse.Namespace) -> dict[str, Any]:
    scrub, start, answers = Scrubber(args.show_secrets), outcome.start, outcome.answers
    tasks = [it for it in outcome.recorded or () if it.node == args.node]
    replies = [
        {"content": reply} if not isinstance(reply, dict) else {"content": "", **reply}
        for reply in answers.mock_replies
    ]
    replies += [_reply(item) for items in answers.replies.values() for item in items]
    results: dict[str, list[Any]] = {name: [{"content": _as_text(it)}] for name, it in answers.mock_results.items()}
    for key, items in answers.results.items():
        results[key] = [_result(item, doors.graph) for item in items]
    fixture = {
        "state": {key: inert(value) for key, value in start.values.items() if key != SENDS and not is_routing(key)},
        "due": {key: inert(value) for key, value in start.values.items() if is_routing(key)},
        "configurable": configurable_of(start, replay.settings),
        "context": context_of(doors.graph, start, replay.settings)[0],
        "replies": replies,
        "summaries": [{"content": text} for texts in answers.summaries.values() for text in texts],
        "results": [[key, result] for key, items in results.items() for result in items],
        "real_tools": sorted(doors.real_tools),
        "functions": replay.mocks["functions"],
    }
    error = next((task.error for task in tasks if task.error), None)
    # What follows an error may be a person's update, and the test ends at an interrupt, before what follows that.
    is_comparable = tasks and all(it.output is not None and not (it.error or it.has_interrupt) for it in tasks)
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

    stored, read = fields_of(result.message) or {}, read_message(result.message)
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
    backend, thread = replay.backend, subject.thread
    assert thread.runtime_name == "LangGraph" and thread.lazy_graph.setting is not None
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
