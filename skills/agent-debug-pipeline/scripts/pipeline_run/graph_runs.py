"""Runs of a LangGraph graph: one function for each mode."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from _shared.backend_imports import running
from _shared.checkpoints.langgraph.entries import INPUT_TASK, INTERRUPT, START, Contents
from _shared.checkpoints.records import Checkpoint, HistoryLine
from _shared.display.text import listed
from _shared.display.values import inert
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.errors import WrongCall, did_you_mean
from _shared.events.previews import Brief
from _shared.replay import channels
from _shared.replay.external_calls import ExternalCalls
from _shared.replay.recording import as_output
from _shared.replay.runs import run_graph
from _shared.replay.setting_up import Replay, exact_start, start_from
from _shared.replay.starts import Start
from _shared.replay.subject import Subject

from .outcome import Edge, Outcome, Recorded, Shape, check_node
from .plan import Mode, Plan


@dataclass(frozen=True)
class _Beginning:
    start: Start
    label: str
    checkpoint: Checkpoint | None = None


def shape_of(graph: Any) -> Shape:
    nodes = [node for node in graph.nodes if not node.startswith("__")]
    for path, subgraph in graph.get_subgraphs(recurse=True):
        nodes += [f"{path.replace('|', '/')}/{node}" for node in subgraph.nodes if not node.startswith("__")]
    return Shape(nodes, [Edge(edge.source, edge.target, edge.conditional) for edge in graph.get_graph().edges])


def run(replay: Replay, calls: ExternalCalls, graph: Any, subject: Subject | None, plan: Plan) -> Outcome:
    if plan.first and "/" in plan.first and plan.first not in graph.nodes:
        check_node(plan.first, shape_of(graph).nodes)
        outer, _, inner = plan.first.rpartition("/")
        if subject is not None:
            raise WrongCall("a subgraph has a state of its own", f"use --subgraph {outer} --node {inner}")
        graph = dict(graph.get_subgraphs(recurse=True))[outer.replace("/", "|")]
        plan = replace(plan, first=inner, last=plan.last and plan.last.removeprefix(f"{outer}/"))
    check_node(plan.first, graph.nodes)
    check_node(plan.last, graph.nodes)
    runner = _Runner(replay, calls, graph, subject, plan)
    modes = {
        Mode.NODE: runner.one_node,
        Mode.RANGE: runner.range_of_nodes,
        Mode.ROUTE: runner.routing,
        Mode.RESUME: runner.resume,
        Mode.NEW_TURN: runner.new_turn,
        Mode.LAST_TURN: runner.last_turn,
    }
    outcome = modes[plan.mode]()
    if plan.last and not any(step.node == plan.last for step in outcome.run.steps):
        outcome.run.notes.append(f"the run never reached {plan.last}")
    return outcome


@dataclass(frozen=True)
class _Runner:
    replay: Replay
    calls: ExternalCalls
    graph: Any
    subject: Subject | None
    plan: Plan

    def one_node(self) -> Outcome:
        return self._from_first(steps=1, stop_after=self.plan.first)

    def range_of_nodes(self) -> Outcome:
        return self._from_first(steps=self.replay.max_steps, stop_after=self.plan.last)

    def routing(self) -> Outcome:
        """The node is replaced by one that does nothing, so that only its edges are at work."""
        from langchain_core.runnables import RunnableLambda

        node = self.plan.first
        assert node is not None
        beginning = self._with_first_due(self._begin(lambda line: node in line.nodes))
        idle = self.graph.nodes[node].copy({"bound": RunnableLambda(lambda _: None)})
        runner = replace(self, graph=self.graph.copy({"nodes": {**self.graph.nodes, node: idle}}))
        outcome = runner._run(beginning, stop_after=node)
        outcome.run.notes.extend(self._routers(node, beginning.start.values))
        outcome.run.notes.append("the node itself did not run, so a route that it gives by Command(goto) is not seen")
        return outcome

    def new_turn(self) -> Outcome:
        beginning = self._changed(self._begin(), {})
        outcome = self._run(beginning, given=self.replay.input, stop_after=self.plan.last)
        if beginning.checkpoint and (due := beginning.checkpoint.next):
            outcome.run.notes.append(f"a new input starts over, and discards the unfinished {listed(due)}")
        return outcome

    def last_turn(self) -> Outcome:
        """From where the thread stopped, or else from its last input."""
        assert self.subject is not None
        newest = self.subject.start_id
        beginning = self._begin(lambda line: bool(line.next) and (line.id == newest or line.source == "input"))
        recorded = self._take_recording(beginning, self.replay.max_steps)
        return self._run(self._changed(beginning, {}), stop_after=self.plan.last, recorded=recorded)

    def resume(self) -> Outcome:
        """What `Command(resume=...)` would do, with the earlier answers and the subgraphs as they stand."""
        from langgraph.types import Command

        assert self.subject is not None
        checkpoint = self.subject.thread.checkpoint(self.subject.start_id)
        if not any(task.interrupts for task in checkpoint.tasks or ()):
            raise WrongCall("no question waits for an answer there", "leave --resume out, or choose a --checkpoint-id")
        start = exact_start(self.subject, checkpoint)
        if checkpoint.superseded:
            start = _unanswered(start)
        beginning = _Beginning(start, f"{_label(checkpoint)}, with the answer", checkpoint)
        return self._run(beginning, given=Command(resume=self.plan.answer), stop_after=self.plan.last)

    def _from_first(self, steps: int, stop_after: str | None) -> Outcome:
        """From where the node last ran."""
        beginning = self._begin(lambda line: self.plan.first in (line.next or ()))
        recorded = None
        if beginning.checkpoint and self.plan.first in (beginning.checkpoint.next or ()):
            recorded = self._take_recording(beginning, steps)
        return self._run(self._with_first_due(beginning), stop_after=stop_after, recorded=recorded)

    def _begin(self, is_apt: Callable[[HistoryLine], bool] | None = None) -> _Beginning:
        """At --checkpoint-id, else at the newest checkpoint that is apt, else at the newest."""
        subject = self.subject
        if subject is None:
            return _Beginning(Start(), "an empty state")
        checkpoint_id = subject.start_id
        if is_apt and not subject.chosen_id:
            history = subject.thread.history(subject.line(checkpoint_id))
            checkpoint_id = next((line.id for line in history if is_apt(line)), checkpoint_id)
        checkpoint = subject.thread.checkpoint(checkpoint_id)
        return _Beginning(start_from(subject, checkpoint), _label(checkpoint), checkpoint)

    def _take_recording(self, beginning: _Beginning, steps: int) -> list[Recorded]:
        """The thread's answers from there on become the replay's. Gives what its nodes did with them."""
        assert self.subject is not None
        assert beginning.checkpoint is not None
        checkpoints = _onward(self.subject, beginning.checkpoint, steps)
        self.calls.recording.add(self.subject, checkpoints)
        return [recorded for checkpoint in checkpoints for recorded in _recorded(self.subject, checkpoint)]

    def _with_first_due(self, beginning: _Beginning) -> _Beginning:
        assert self.plan.first is not None
        channels.builder_of(self.graph)  # refuses any but a StateGraph
        changed = self._changed(beginning, self.replay.input or {})
        return replace(changed, start=changed.start.at(self.plan.first))

    def _changed(self, beginning: _Beginning, incoming: Mapping[str, Any]) -> _Beginning:
        """An input goes through the reducers; --set replaces."""
        values = dict(beginning.start.values)
        with running(self.replay.backend, "putting the input into the state"):
            for key, value in incoming.items():
                values |= channels.updated(self.graph, values, key, [_typed(self.graph, key, value, "--input")])
            for key, value in self.plan.sets.items():
                values |= channels.updated(self.graph, {}, key, [_typed(self.graph, key, value, "--set")])
        return replace(beginning, start=replace(beginning.start, values=values))

    def _run(
        self,
        beginning: _Beginning,
        *,
        stop_after: str | None,
        given: Any = None,
        recorded: list[Recorded] | None = None,
    ) -> Outcome:
        self.calls.install(self.graph)
        answers = self.calls.recording.copy()
        settings = self.replay.settings(self.subject)
        last_nodes = [stop_after] if stop_after else None
        done = run_graph(self.replay.backend, self.graph, beginning.start, given, settings, last_nodes)
        return Outcome(done, beginning.label, recorded, beginning.start, answers)

    def _routers(self, node: str, values: Mapping[str, Any]) -> Iterator[Line]:
        """Where each router is, and the values of the state keys that its code names."""
        builder = channels.builder_of(self.graph)
        for name, branch in builder.branches.get(node, {}).items():
            function = getattr(branch.path, "func", None) or getattr(branch.path, "afunc", None)
            if code := getattr(function, "__code__", None):
                keys = [key for key in builder.channels if key in (*code.co_consts, *code.co_names)]
                read = [
                    Text("{} is {}", key, Brief(inert(values[key]), 100, key) if key in values else "not set")
                    for key in keys
                ]
                file = os.path.relpath(code.co_filename, self.replay.backend.root)
                router = Text("the router is {} ({}:{})", name, file, code.co_firstlineno)
                yield Joined(router, Listed(read, 300, "; ") if read else None, separator="; ")


def _label(checkpoint: Checkpoint) -> str:
    return f"checkpoint {checkpoint.id} (step {checkpoint.step})"


def _unanswered(start: Start) -> Start:
    """A question that was answered since, put back as it stood."""
    entry, contents = start.exact[0]
    asking = {write.task_id for write in contents.writes if write.channel == INTERRUPT} | {INPUT_TASK}
    kept = [write for write in contents.writes if write.task_id not in asking or write.channel == INTERRUPT]
    return replace(start, exact=[(entry, Contents(contents.values, kept))])


def _onward(subject: Subject, checkpoint: Checkpoint, steps: int) -> list[Checkpoint]:
    """The checkpoint and those that followed it in the same turn."""
    found = [checkpoint]
    while len(found) < steps:
        child = next((id_ for id_ in subject.thread.ids if subject.thread.parents.get(id_) == found[-1].id), None)
        if child is None or (following := subject.thread.checkpoint(child)).source != "loop":
            break
        found.append(following)
    return found


def _recorded(subject: Subject, checkpoint: Checkpoint) -> Iterator[Recorded]:
    entry = subject.graph_thread.entry(checkpoint.id)
    records_routes = entry is not None and entry.format >= 3
    for task in checkpoint.tasks or ():
        output = as_output(task.writes) if task.finished else None
        yield Recorded(task.node, output, task.error, bool(task.interrupts), task.route if records_routes else None)


def _typed(graph: Any, key: str, value: Any, flag: str) -> Any:
    """JSON as the key's declared class, as an earlier node would have written it."""
    known = channels.builder_of(graph).channels
    if key not in known or key == START:
        raise WrongCall(f"{flag}: the state has no key {key!r}{did_you_mean(key, known)}", "correct the key")
    with contextlib.suppress(Exception):
        from pydantic import TypeAdapter

        if isinstance(value, dict | list) and "Message" not in str(known[key].ValueType):
            typed = TypeAdapter(known[key].ValueType).validate_python(value)
            return value if isinstance(typed, dict) else typed
    return value
