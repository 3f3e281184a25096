"""One recorded step, run with this process's version of the code."""

import random
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langgraph.channels import UntrackedValue
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command, Send

from _shared.backend.graphs import stored_config
from _shared.backend.guard.postgres_drivers import is_refused_write
from _shared.backend.guard.state import Stopped, guard
from _shared.backend_imports import running
from _shared.checkpoints.langgraph.entries import INPUT_TASK, INTERRUPT, RESUME, SENDS
from _shared.checkpoints.langgraph.steps import is_state_key, route_of
from _shared.checkpoints.langgraph.tasks import NOT_RECORDED
from _shared.display.text import listed
from _shared.errors import TimedOut, describe
from _shared.replay.interception import Answer, before, intercept_http, intercept_langchain
from _shared.replay.memory import ReplayStore
from _shared.replay.recording import edges_from
from _shared.replay.runs import Replay, needs_async
from _shared.replay.starts import Start

from . import marks
from .answering import Invocation, OutgoingCalls
from .clock import set_clock
from .one_step import FAILURES, LoopOutput, OneStep, PendingWrite, policies_of
from .outcomes import STOPPED, Cut, Outcome, Raised, Reason, Seen
from .plain import changes_to, plain
from .recorded import RecordedStep
from .states import Damaged, States, copied, revived

PAUSE = "(a pause)"
_SLOW = 1.0  # seconds
_QUESTIONS = "(asks a person)"


@dataclass(frozen=True)
class Scope:
    """The graph that a step belongs to, and what that was run with."""

    graph: Any
    states: States
    store: Any
    around: RecordedStep | None = None
    configurable: Mapping[str, Any] | None = None
    context: Any = None


@dataclass(frozen=True)
class Ran:
    outcome: Outcome
    written: frozenset[str] = frozenset()  # keys of the state
    invocations: Sequence[Invocation] = ()
    context: Any = None


class Runner:
    """There is one in a process, since it takes over every call of a model, a tool or a graph."""

    def __init__(self, replay: Replay, seen: Seen) -> None:
        self._replay = replay
        self._seen = seen
        self._prepared: weakref.WeakKeyDictionary[Any, OneStep] = weakref.WeakKeyDictionary()
        self._wasted: Counter[str] = Counter()  # by node, the seconds of slow steps that failed
        self._attempt: _Attempt | None = None
        intercept_langchain(
            lambda call: self._attempt and self._attempt.calls.reply_to(call),
            lambda call: self._attempt.calls.result_of(call) if self._attempt else None,
        )
        intercept_http(self._on_http)
        replay.calls.on_mocked_function = self._on_mocked_function
        for name in ("invoke", "ainvoke", "stream", "astream"):
            before(Pregel, name, self._at_graph(is_stream="stream" in name))

    def run(self, step: RecordedStep, scope: Scope, seed: int) -> Ran:
        if step.node not in scope.graph.nodes:
            return Ran(Outcome(cut=Cut(Reason.NO_NODE)))
        if self._wasted[step.id.node] >= 2 * self._replay.backend.timeout:
            return Ran(Outcome(cut=Cut(Reason.TOO_SLOW)))
        began = time.monotonic()
        try:
            ran = self._through_its_questions(step, scope, seed)
        except Damaged as damage:
            return Ran(Outcome(cut=Cut(Reason.DAMAGED, str(damage))))
        has_failed = ran.outcome.error or (ran.outcome.cut and ran.outcome.cut.reason is Reason.STOPPED)
        if has_failed and (seconds := time.monotonic() - began) >= _SLOW:
            self._wasted[step.id.node] += round(seconds)
        return ran

    def _through_its_questions(self, step: RecordedStep, scope: Scope, seed: int) -> Ran:
        """As in production, a node begins again with each answer."""
        given = [(INPUT_TASK, write.channel, revived(write.value).value) for write in step.given]
        answers = [revived(answer).value for answer in step.answers if answer is not NOT_RECORDED]
        questions: list[Any] = []
        attempt = self._once(step, scope, given, seed)
        while asked := attempt.question():
            task_id, question = asked
            questions.append(question)
            if len(questions) > len(answers):
                break
            attempt = self._once(step, scope, [*given, (task_id, RESUME, copied(answers[: len(questions)]))], seed)
        if asked and len(questions) <= len(step.answers):
            attempt.calls.cut = Cut(Reason.NO_ANSWER)
        outcome = attempt.outcome()
        if questions and outcome.update is not None:
            outcome = replace(outcome, update={_QUESTIONS: questions, **outcome.update})
        return Ran(outcome, attempt.written(), attempt.calls.invocations, attempt.context)

    def _once(self, step: RecordedStep, scope: Scope, pending: Sequence[PendingWrite], seed: int) -> "_Attempt":
        if scope.graph not in self._prepared:
            self._prepared[scope.graph] = OneStep(scope.graph)
            self._seen.lacks.update((lack, lack) for lack in _never_stored(scope.graph))
            self._seen.policies.update(policies_of(scope.graph))
        prepared = self._prepared[scope.graph]
        attempt = self._attempt = _Attempt(self._replay, step, scope)
        random.seed(f"{step.id.checkpoint.id} {step.id.task_id} {seed}")
        try:
            attempt.make(prepared, pending)
        finally:
            self._attempt = None
        for note in attempt.notes:
            self._seen.lacks.setdefault(str(scope.graph.context_schema), note)  # it differs a little from run to run
        if needs_async(attempt.error) and not prepared.is_async:
            prepared.is_async = True
            return self._once(step, scope, pending, seed)
        return attempt

    def _on_http(self, body: dict[str, Any], messages: list[Any]) -> None:
        if self._attempt:
            self._attempt.calls.on_http(body, messages)

    def _on_mocked_function(self, function: str, arguments: Mapping[str, Any]) -> None:
        if self._attempt:
            self._attempt.calls.on_mocked_function(function, arguments)

    def _at_graph(self, *, is_stream: bool) -> Callable[..., Answer | None]:
        def answer(graph: Any, input: Any, config: Any = None, **options: Any) -> Answer | None:
            attempt = self._attempt
            if attempt is None or graph is attempt.running_graph:
                return None
            return attempt.calls.output_of(graph, input, config, options, is_stream=is_stream)

        return answer


class _Attempt:
    def __init__(self, replay: Replay, step: RecordedStep, scope: Scope) -> None:
        self.replay = replay
        self.step = step
        self.scope = scope
        self.calls = OutgoingCalls(step, scope.around, scope.graph, scope.states, replay.options.real_tools)
        self.run = LoopOutput(self._with_recorded_write)
        self.running_graph: Any = None
        self.context = scope.context
        self.error: BaseException | None = None
        self.is_error_of_edges = False
        self.handover: Command[Any] | None = None
        self.is_on_recorded_write = False
        self.has_loop_ended = False
        self.marks: frozenset[marks.Mark] = frozenset()
        self.marks_of_edges: frozenset[marks.Mark] = frozenset()  # on the recorded write
        self.refused: list[str] = []  # by the guard
        self.store = ReplayStore(scope.store)
        self.notes: list[str] = []

    def make(self, prepared: OneStep, pending: Sequence[PendingWrite]) -> None:
        link = self.step.link
        values = self.scope.states.whole(link, self.scope.graph)
        state, send = copied(({key: value for key, value in values.items() if key != SENDS}, self._send(values)))
        self.run.checkpoint = prepared.checkpoint(link, state, self.step.node, send, pending)
        self.running_graph = prepared.graph
        start = Start(metadata=link.metadata, thread_id=link.key.thread_id)
        configurable = {**(self.scope.configurable or {}), **self.replay.configurable(start)}
        config = {"configurable": configurable, "metadata": stored_config(link.metadata, link.key.thread_id)}
        if self.context is None:
            self.context, self.notes = self.replay.context(self.scope.graph, start)
        if link.time:
            set_clock(link.time)
        refused_before = len(guard.refused)
        try:
            with running(self.replay.backend, "the step"):
                self._run(prepared, config)
        except TimedOut as slow:
            self.error = TimeoutError(slow.cause)
        if self.is_on_recorded_write:
            self.marks_of_edges = marks.take()
        else:
            self.marks = marks.take()
        self.refused = list(dict.fromkeys(guard.refused[refused_before:]))

    def question(self) -> tuple[str, Any] | None:
        """With the task that asked it."""
        asked = ((task_id, value) for task_id, channel, value in self.run.writes if channel == INTERRUPT)
        return next(((task_id, plain(value[0].value)) for task_id, value in asked), None)

    def written(self) -> frozenset[str]:
        return frozenset(channel for _, channel, _ in self.run.writes if is_state_key(channel, None))

    def outcome(self) -> Outcome:
        cut = self.calls.cut
        error = None
        if self.error is not None and _is_by_guard(self.error):
            cut = cut or Cut(Reason.STOPPED, guard.stopped[-1])
        elif self.error is not None:
            text = describe(self.error)
            place = describe(self.error, self.replay.backend.root).removeprefix(text).strip()
            error = Raised(text, place, self.is_error_of_edges)
        has_ended = not (cut or error)
        has_route = self.has_loop_ended and (has_ended or self.is_on_recorded_write)
        return Outcome(
            requests=[*self.calls.requests, *({STOPPED: what} for what in self.refused)],
            update=self._update() if has_ended else None,
            route=self._route() if has_route else None,
            error=error,
            cut=cut or self._what_it_did_without(),
            lost_classes=self.scope.states.lost_classes,
            marks=self.marks,
            marks_of_edges=self.marks_of_edges,
        )

    def _what_it_did_without(self) -> Cut | None:
        if self.refused:
            return Cut(Reason.WENT_ON, self.refused[0])
        if self.calls.failed_tool:
            return Cut(Reason.TOOL_FAILED, self.calls.failed_tool)
        return Cut(Reason.NO_STORE) if any(self.store.lacks()) else None

    def _run(self, prepared: OneStep, config: Mapping[str, Any]) -> None:
        try:
            prepared.run(self.run, self.step.node, config, self.context, self.store)
        except ParentCommand as handover:
            self.handover = handover.args[0]
        except FAILURES as error:
            self._note(error)
            return
        self.has_loop_ended = True

    def _with_recorded_write(self, error: BaseException) -> Any:
        self._note(error)
        builder = getattr(self.scope.graph, "builder", None)
        if not (self.step.is_finished and builder and edges_from(builder, self.step.node)):
            raise error
        written = [(write.channel, write.value) for write in self.step.writes if write.channel in builder.channels]
        update, lost_classes = revived(written)
        if lost_classes:  # today's node would write another class
            raise error
        self.is_on_recorded_write = True
        self.marks = marks.take()
        return Command(update=[(key, value) for key, value in update])

    def _note(self, error: BaseException) -> None:
        """What a node makes of a call that was cut is no error of its own. Its edges may still raise one."""
        is_of_cut_node = self.calls.cut and not self.is_on_recorded_write
        if self.error is None and isinstance(error, Exception | SystemExit) and not is_of_cut_node:
            self.error = error
            self.is_error_of_edges = self.is_on_recorded_write

    def _send(self, values: Mapping[str, Any]) -> Any:
        if self.step.send is None:
            return None
        sends = values.get(SENDS) or ()
        if self.step.send >= len(sends) or not isinstance(sends[self.step.send], Send):
            raise Damaged("the Send that began it is not in its checkpoint")
        return sends[self.step.send]

    def _update(self) -> dict[str, Any]:
        """As the reducers leave the state, with what it sends on and puts in the store."""
        if self.handover:
            return {"(the parent graph's state)": plain(self.handover.update)}
        states = self.run.states
        stored = {**(states[0] if states else {}), **self.scope.states.stored(self.step.link)}
        update = changes_to(stored, states[-1] if states else {})  # every key, as a node may change one in place
        if self.store.written:
            items = self.store.written.items()
            update["(the store)"] = {"/".join((*namespace, key)): plain(value) for (namespace, key), value in items}
        for _, channel, send in self.run.writes:
            if channel == SENDS:
                update.setdefault(f"(sent to {send.node})", []).append(plain(send.arg))
        return update

    def _route(self) -> list[str]:
        if self.question():
            return [PAUSE]
        if self.handover:
            goto = self.handover.goto
            targets = goto if isinstance(goto, list | tuple) else [goto]
            return sorted(f"{getattr(target, 'node', target)} (of the parent graph)" for target in targets)
        graph = self.scope.graph
        nodes = sorted(route_of((channel, value) for _, channel, value in self.run.writes))
        pauses = any(_is_among(node, graph.interrupt_before_nodes) for node in nodes)
        return [PAUSE, *nodes] if pauses or _is_among(self.step.node, graph.interrupt_after_nodes) else nodes


def _never_stored(graph: Any) -> Iterator[str]:
    if keys := sorted(key for key, channel in graph.channels.items() if isinstance(channel, UntrackedValue)):
        yield f"LangGraph never stores {listed(keys)}, so what depends on that cannot be replayed"


def _is_among(node: str, nodes: Sequence[str]) -> bool:
    return nodes == "*" or node in nodes


def _is_by_guard(error: BaseException) -> bool:
    return bool(guard.stopped) and any(isinstance(each, Stopped) or is_refused_write(each) for each in _causes(error))


def _causes(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += filter(None, (each.__cause__, each.__context__, *getattr(each, "exceptions", ())))
