"""Runs of a LangGraph graph: one function for each mode."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from _shared.backend_imports import running
from _shared.checkpoints.langgraph.entries import INPUT_TASK, INTERRUPT, RUN_TASK, START, Contents
from _shared.checkpoints.records import Checkpoint, HistoryLine
from _shared.display.text import listed
from _shared.display.values import inert
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.errors import WrongCall, did_you_mean
from _shared.events.previews import Brief
from _shared.replay import channels
from _shared.replay.recording import as_output
from _shared.replay.request_sizes import SizeCheck
from _shared.replay.runs import Replay, Step
from _shared.replay.starts import Start, exact_start, start_from
from _shared.replay.subject import Subject

from .comparing import Outcome, outcome_of
from .plan import Mode, Plan, check_node

_PROMPT_IS_UNTESTED = (
    "a recorded reply was used, so 'the same update' tells nothing of the prompt; "
    "agent-debug-regressions compares the requests of two versions"
)


@dataclass(frozen=True)
class Launch:
    """All that is settled before the graph runs."""

    graph: Any
    start: Start
    started_from: str
    stop_after: str | None
    given: Any = None  # an input or an answer
    record: Sequence[Step] | None = None  # what the thread did from there
    notes: Sequence[Line] = ()


def nodes_of(graph: Any) -> list[str]:
    nodes = [node for node in graph.nodes if not node.startswith("__")]
    for path, subgraph in graph.get_subgraphs(recurse=True):
        nodes += [f"{path.replace('|', '/')}/{node}" for node in subgraph.nodes if not node.startswith("__")]
    return nodes


def prepare(replay: Replay, graph: Any, subject: Subject | None, plan: Plan) -> Launch:
    """With a thread, the graph is that of the run whose step is replayed."""
    checkpoint = _first_checkpoint(subject, plan) if subject else None
    if subject and checkpoint:
        graph = subject.graph(checkpoint.id)
    if plan.first and "/" in plan.first and plan.first not in graph.nodes:
        check_node(plan.first, nodes_of(graph))
        outer, _, inner = plan.first.rpartition("/")
        if subject is not None:
            raise WrongCall("a subgraph has a state of its own", f"use --subgraph {outer} --node {inner}")
        graph = dict(graph.get_subgraphs(recurse=True))[outer.replace("/", "|")]
        plan = replace(plan, first=inner, last=plan.last and plan.last.removeprefix(f"{outer}/"))
    check_node(plan.first, graph.nodes)
    check_node(plan.last, graph.nodes)
    modes = _Modes(replay, graph, subject, checkpoint, plan)
    return {
        Mode.NODE: modes.one_node,
        Mode.RANGE: modes.range_of_nodes,
        Mode.ROUTE: modes.routing,
        Mode.RESUME: modes.resume,
        Mode.NEW_TURN: modes.new_turn,
        Mode.LAST_TURN: modes.last_turn,
    }[plan.mode]()


def _first_checkpoint(subject: Subject, plan: Plan) -> Checkpoint:
    """That of --checkpoint-id, else the newest that is apt, else the newest."""

    def is_apt(line: HistoryLine) -> bool:
        if plan.mode is Mode.ROUTE:
            return plan.first in line.nodes
        if plan.mode in (Mode.NODE, Mode.RANGE):  # where the node last ran
            return plan.first in (line.next or ())
        if plan.mode is Mode.LAST_TURN:  # where the thread stopped, or else its last input
            return bool(line.next) and (line.id == subject.start_id or line.source == "input")
        return True

    apt = (line.id for line in subject.history() if is_apt(line))
    return subject.thread.checkpoint(subject.chosen_id or next(apt, subject.start_id))


def run(replay: Replay, launch: Launch, plan: Plan) -> Outcome:
    replay.calls.install(launch.graph)
    sizes = SizeCheck(replay, launch.start)
    replies_before = _replies_left(replay)
    done = replay.run(launch.graph, launch.start, launch.given, [launch.stop_after] if launch.stop_after else None)
    misfits = list(sizes.misfits(done))
    done.notes += launch.notes
    if plan.mode in (Mode.NODE, Mode.ROUTE):  # the others that a join of this graph waits for were not asked to run
        done.waiting_joins = [join for join in done.waiting_joins if "/" in join.node]
    if plan.last and not any(step.node == launch.stop_after for step in done.steps):
        done.notes.append(f"the run never reached {launch.stop_after}")
    outcome = replace(outcome_of(done, launch.started_from, launch.record, replay, plan), request_misfits=misfits)
    is_same = any(step.recorded and step.recorded.is_same_update for step in outcome.steps)
    notes = [_PROMPT_IS_UNTESTED] if is_same and _replies_left(replay) < replies_before else []
    return replace(outcome, notes=[*outcome.notes, *notes])


def _replies_left(replay: Replay) -> int:
    recording = replay.calls.recording
    return sum(map(len, [*recording.replies.values(), *recording.summaries.values()]))


@dataclass(frozen=True)
class _Modes:
    replay: Replay
    graph: Any
    subject: Subject | None
    checkpoint: Checkpoint | None
    plan: Plan

    def one_node(self) -> Launch:
        return self._from_first(steps=1, stop_after=self.plan.first)

    def range_of_nodes(self) -> Launch:
        return self._from_first(steps=self.plan.options.max_steps, stop_after=self.plan.last)

    def routing(self) -> Launch:
        """The node is replaced by one that does nothing, so that only its edges are at work."""
        from langchain_core.runnables import RunnableLambda

        node = self.plan.first
        assert node is not None
        checkpoint = self.checkpoint
        start = self._with_first_due(checkpoint)
        idle = self.graph.nodes[node].copy({"bound": RunnableLambda(lambda _: None)})
        graph = self.graph.copy({"nodes": {**self.graph.nodes, node: idle}})
        caveat = "the node itself did not run, so a route that it gives by Command(goto) is not seen"
        return Launch(graph, start, _label(checkpoint), node, notes=[*self._routers(node, start.values), caveat])

    def new_turn(self) -> Launch:
        checkpoint = self.checkpoint
        due = checkpoint.next if checkpoint else None
        notes = [f"a new input starts over, and discards the unfinished {listed(due)}"] if due else []
        start = self._start(checkpoint, {})
        return Launch(self.graph, start, _label(checkpoint), self.plan.last, self.plan.options.input, notes=notes)

    def last_turn(self) -> Launch:
        checkpoint = self.checkpoint
        start = self._start(checkpoint, {})
        record = self._take_recording(checkpoint, self.plan.options.max_steps)
        return Launch(self.graph, start, _label(checkpoint), self.plan.last, record=record)

    def resume(self) -> Launch:
        """What `Command(resume=...)` would do, with the earlier answers and the subgraphs as they stand."""
        from langgraph.types import Command

        assert self.subject is not None
        checkpoint = self.checkpoint
        assert checkpoint is not None
        if not any(task.interrupts for task in checkpoint.tasks or ()):
            raise WrongCall("no question waits for an answer there", "leave --resume out, or choose a --checkpoint-id")
        start = exact_start(self.subject, checkpoint)
        if checkpoint.superseded:
            start = _unanswered(start)
        label = f"{_label(checkpoint)}, with the answer"
        return Launch(self.graph, start, label, self.plan.last, Command(resume=self.plan.answer))

    def _from_first(self, steps: int, stop_after: str | None) -> Launch:
        checkpoint = self.checkpoint
        start = self._with_first_due(checkpoint)
        was_due = checkpoint and self.plan.first in (checkpoint.next or ())
        record = self._take_recording(checkpoint, steps) if was_due else None
        return Launch(self.graph, start, _label(checkpoint), stop_after, record=record)

    def _take_recording(self, checkpoint: Checkpoint | None, steps: int) -> list[Step]:
        """The thread's answers from there on become the replay's. Gives what its nodes did with them."""
        assert self.subject is not None
        assert checkpoint is not None
        record: list[Step] = []
        for each in _onward(self.subject, checkpoint, steps):
            self.replay.calls.recording.add(self.subject, each)
            record += _recorded(self.subject, each)
        return record

    def _with_first_due(self, checkpoint: Checkpoint | None) -> Start:
        assert self.plan.first is not None
        channels.builder_of(self.graph)  # refuses any but a StateGraph
        return self._start(checkpoint, self.plan.options.input or {}).at(self.plan.first)

    def _start(self, checkpoint: Checkpoint | None, incoming: Mapping[str, Any]) -> Start:
        """An input goes through the reducers; --set replaces."""
        start = start_from(self.subject, checkpoint) if self.subject and checkpoint else Start()
        values = dict(start.values)
        with running(self.replay.backend, "putting the input into the state"):
            for key, value in incoming.items():
                values |= channels.updated(self.graph, values, key, [_typed(self.graph, key, value, "--input")])
            for key, value in self.plan.sets.items():
                values |= channels.updated(self.graph, {}, key, [_typed(self.graph, key, value, "--set")])
        return replace(start, values=values)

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


def _label(checkpoint: Checkpoint | None) -> str:
    return f"checkpoint {checkpoint.id} (step {checkpoint.step})" if checkpoint else "an empty state"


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


def _recorded(subject: Subject, checkpoint: Checkpoint) -> Iterator[Step]:
    entry = subject.graph_thread.entry(checkpoint.id)
    records_routes = entry is not None and entry.format >= 3
    for task in checkpoint.tasks or ():
        if task.id == RUN_TASK:
            continue
        output = as_output(task.writes) if task.finished else None
        route = task.route if records_routes else None
        yield Step(task.node, output, route, error=task.error, interrupt=task.interrupts or None)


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
