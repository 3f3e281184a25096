"""The steps that a thread recorded, each with the steps of the sub-agents that ran in it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from _shared.checkpoints.langgraph.entries import INPUT_TASK, RUN_TASK, START, History, Key, Link, Write, caller_of
from _shared.checkpoints.langgraph.histories import has_gap
from _shared.checkpoints.langgraph.layout import Layout, graph_path, owner_of, path_of
from _shared.checkpoints.langgraph.step_facts import Step, steps_of
from _shared.checkpoints.langgraph.steps import HANDLER_PATH, is_state_key
from _shared.checkpoints.langgraph.task_names import send_index
from _shared.checkpoints.langgraph.thread import BY_HAND

from .outcomes import StepId


@dataclass
class RecordedStep:
    id: StepId
    link: Link
    node: str
    send: int | None  # the place of the Send that started it
    is_finished: bool = False
    writes: Sequence[Write] = ()  # its own, and those of the @tasks that it called
    answers: Sequence[Any] = ()  # to its questions
    given: Sequence[Write] = ()  # by a `Command(update=...)` that resumed it
    calls: list["RecordedCall"] = field(default_factory=list)

    def checkpoints(self) -> Iterator[Key]:
        """All whose states its replay needs."""
        yield self.link.key
        for call in self.calls:
            yield call.last.key
            for step in call.steps:
                yield from step.checkpoints()


@dataclass
class RecordedCall:
    """One run of a subgraph."""

    steps: list[RecordedStep]
    first: Link
    last: Link
    has_ended: bool

    def fits(self, graph: Any) -> bool:
        nodes = {step.node for step in self.steps} - {START}
        return not nodes or not nodes.isdisjoint(graph.nodes)


class RecordedThread:
    def __init__(self, history: History) -> None:
        self.id = history.thread_id
        self._history = history
        self._steps = steps_of(Layout(history))
        for key, step in self._steps.items():  # oldest first
            if step.link.source in BY_HAND and (parent := self._steps.get(step.link.parent)):  # that needs no config
                link = replace(step.link, metadata={**parent.link.metadata, **step.link.metadata})
                self._steps[key] = replace(step, link=link)
        # By the calling checkpoint, then by namespace: a subgraph with a memory keeps one namespace for all its calls.
        self._inside: dict[Key, dict[str, list[Step]]] = defaultdict(lambda: defaultdict(list))
        for key, step in self._steps.items():
            if key.namespace:
                self._inside[caller_of(step.link)][key.namespace].append(step)
        self.head = max((key for key in self._steps if not key.namespace), default=None)
        self.steps = [task for key, step in self._steps.items() if not key.namespace for task in self._tasks(step)]
        self._nodes = dict.fromkeys(step.node for step in self.steps if step.node != START)

    def seems_of_another(self, graph: Any) -> bool:
        """Graphs share names such as `tools`, and an older release may have had a node more."""
        unknown = [node not in graph.nodes for node in self._nodes]
        begins_elsewhere = bool(unknown) and unknown[0]
        return begins_elsewhere and sum(unknown) >= len(unknown) / 2

    def unsaved(self) -> Iterator[StepId]:
        """One for each checkpoint before which steps are missing."""
        history = self._history
        for key, link in history.links.items():
            if link.source == "loop" and has_gap(link, history.links, history.writes):
                yield StepId(key, graph_path(key.namespace), "", None, None)

    def _tasks(self, step: Step) -> list[RecordedStep]:
        key = step.link.key
        result_id = step.result.key.id if step.result else None
        runs = [run for run in step.runs.values() if run.id != RUN_TASK and not HANDLER_PATH.fullmatch(run.path)]
        of_calls = [write for run in runs if run.is_call for write in step.writes[run.id]]
        given = [write for write in step.writes.get(INPUT_TASK, ()) if is_state_key(write.channel, step.entry)]
        tasks = [
            RecordedStep(
                StepId(key, path_of(key.namespace, run.node), run.id, result_id, None if run.finished else run.error),
                step.link,
                run.node,
                send_index(run.path),
                run.finished,
                [*of_calls, *step.writes.get(run.id, ())],
                step.tasks[run.id].answers if run.id in step.tasks else (),
                given,
            )
            for run in runs
            if not run.is_call
        ]
        tasks += _due_without_rows(step, tasks)
        for namespace, inner in self._inside.get(key, {}).items():
            if task := _owner_among(tasks, namespace):
                task.calls.append(self._call(inner))
        return tasks

    def _call(self, inner: Sequence[Step]) -> RecordedCall:
        last = inner[-1]
        steps = [task for step in inner for task in self._tasks(step)]
        return RecordedCall(steps, inner[0].link, last.link, has_ended=not (last.runs or last.due))


def _due_without_rows(step: Step, tasks: Sequence[RecordedStep]) -> Iterator[RecordedStep]:
    """A node that hung or was killed leaves no row, nor does one that handed over to its parent graph."""
    if step.result is not None or step.entry is None:
        return
    key = step.link.key
    sends = step.entry.sends or ()
    started = {task.send for task in tasks}
    due: list[tuple[str, int | None]] = [(node, index) for index, node in enumerate(sends) if index not in started]
    pulled = Counter(step.due or ()) - Counter(sends) - Counter(task.node for task in tasks if task.send is None)
    for node, index in [*due, *((node, None) for node in pulled)]:
        yield RecordedStep(
            StepId(key, path_of(key.namespace, node), f"due {index}", None, None), step.link, node, index
        )


def _owner_among(tasks: Sequence[RecordedStep], namespace: str) -> RecordedStep | None:
    by_id = (task for task in tasks if task.id.task_id == owner_of(namespace))
    by_node = [task for task in tasks if task.id.node == graph_path(namespace)]
    return next(by_id, None) or min(by_node, key=lambda task: len(task.calls), default=None)
