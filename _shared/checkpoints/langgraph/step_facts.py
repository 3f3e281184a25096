"""What the tasks of one step have in common, and where in the graph they ran."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...backend.graphs import node_path
from ...events.ledger import Location
from ...events.records import Note
from ...times import epoch_seconds
from ..records import Task
from . import steps
from .entries import INPUT_TASK, Entry, Write
from .layout import Layout, was_resumed


@dataclass(slots=True)
class StepFacts:
    """What the tasks that ran from one checkpoint have in common."""

    entry: Entry
    result: Entry | None  # the checkpoint that they made
    names: Mapping[str, str]  # each task's node
    stopped: Mapping[str, Task]  # every task, if one of them raised or was interrupted
    place: str
    number: int | str
    start: float | None
    end: float | None  # None: not known
    is_resumed: bool

    def at(self, task_id: str) -> Location:
        """A write row has no time. A step that was resumed ran at some time before its end, for an unknown while."""
        if not self.is_resumed:
            seconds = None if self.end is None or self.start is None else max(0, self.end - self.start)
            notes = (Note.STEP_TIME, Note.SHARED_STEP) if len(self.names) > 1 else (Note.STEP_TIME,)
            return Location(self.start, self.place, self.number, seconds, notes)
        if self.has_ended_at_first_try(task_id):
            return self.first_try()
        return Location(self.end, self.place, self.number, notes=(Note.END_TIME,))

    def has_ended_at_first_try(self, task_id: str) -> bool:
        """It had finished when another one stopped."""
        task = self.stopped.get(task_id)
        return task is not None and task.error is None and not task.interrupts and not task.answers

    def first_try(self) -> Location:
        return Location(self.start, self.place, self.number, notes=(Note.STEP_TIME,))


def step_from(entry: Entry, layout: Layout, names: Mapping[str, str]) -> StepFacts:
    result = layout.result_of(entry.key)
    stopped: dict[str, Task] = {}
    if any(write.channel in steps.CONTROL for write in entry.writes):
        stopped = {task.id: task for task in steps.tasks_of(entry, root_rows=layout.root_of(entry).writes)}
    is_retried = any(task.finished and (task.interrupts or task.error) for task in stopped.values())
    return StepFacts(
        entry,
        result,
        names=names,
        stopped=stopped,
        place=f"{graph_path(entry.key.namespace)} step ".lstrip(),
        number="?" if entry.step is None else entry.step + 1,
        start=epoch_seconds(entry.time),
        end=epoch_seconds(result.time) if result and steps.is_one_step(result, entry) else None,
        is_resumed=result is not None and (is_retried or was_resumed(entry, result)),
    )


def is_of_update(write: Write, step: StepFacts) -> bool:
    """Beside a step that ended, rows under the input's id are a `Command(update=...)`."""
    if write.task_id in step.names or write.channel in steps.CONTROL:
        return False
    return write.task_id != INPUT_TASK or step.result is None


def rank(step: StepFacts, task_id: str) -> int:
    """A @task's stop comes before its caller's. A Command comes before the tasks that it resumed."""
    if task_id not in step.names:
        return 0 if task_id == INPUT_TASK else 3
    return 1 if step.names[task_id].startswith(("task ", "(task ")) else 2


def is_cancelled(task: Task, step: StepFacts) -> bool:
    """A sibling's failure cancels async tasks, and that is stored like an error of their own."""
    cancelled = {other.id for other in step.stopped.values() if (other.error or "").startswith("CancelledError")}
    return task.id in cancelled and any(other.error and other.id not in cancelled for other in step.stopped.values())


def owner_of(namespace: str) -> str:
    """The task that a subgraph runs in, or its node if the namespace has no task id."""
    last = next((part for part in reversed(namespace.split("|")) if not part.isdigit()), "")
    return last.partition(":")[2] or last


def graph_path(namespace: str) -> str:
    return "/".join(node_path(namespace)) if namespace else ""


def joined(graph: str, node: str) -> str:
    return f"{graph}/{node}" if graph else node
