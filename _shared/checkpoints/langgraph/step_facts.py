"""A thread's history as task runs: for each checkpoint, the step that was run from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...events.conversations import Location
from ...events.records import Note
from ..records import Task
from .entries import CONTROL, INPUT_TASK, SENDS, Entry, Key, Link, Write, send_targets
from .histories import was_resumed
from .layout import Layout, graph_path
from .steps import is_one_step, next_nodes
from .task_names import PUSH
from .tasks import TaskRun, by_task, task_runs_in, with_inner_answers, with_values

_ALONE = (Note.STEP_TIME,)
_AMONG_OTHERS = (Note.STEP_TIME, Note.SHARED_STEP)


@dataclass(slots=True)
class Step:
    link: Link  # the checkpoint that it began from
    entry: Entry | None  # the same, where the history has it
    result: Link | None  # the checkpoint that it made
    runs: Mapping[str, TaskRun]  # by task id
    tasks: Mapping[str, Task]  # the same with their values, if one of them stopped or was answered
    writes: Mapping[str, Sequence[Write]]  # by task id, in the order in which they are told; an input's too
    update_writes: Sequence[Write]  # of the `update_state` that followed
    is_resumed: bool

    @property
    def due(self) -> tuple[str, ...] | None:
        """For a step with no result. A history has the entry of each of those at which anything may be due."""
        return next_nodes(self.entry) if self.entry else ()

    def at(self, task_id: str) -> Location:
        """A write row has no time. A step that was resumed ran at some time before its end, for an unknown while."""
        start = self.link.epoch
        end = self.result.epoch if self.result and is_one_step(self.result, self.link) else None
        if not self.is_resumed:
            seconds = None if end is None or start is None else max(0, end - start)
            return self._location(start, seconds, _AMONG_OTHERS if len(self.runs) > 1 else _ALONE)
        if self.has_ended_at_first_try(task_id):
            return self.first_try()
        return self._location(end, None, (Note.END_TIME,))

    def first_try(self) -> Location:
        return self._location(self.link.epoch, None, _ALONE)

    def has_ended_at_first_try(self, task_id: str) -> bool:
        """It had finished when another one stopped."""
        task = self.tasks.get(task_id)
        return task is not None and task.error is None and not task.interrupts and not task.answers

    def is_cancelled(self, run: TaskRun) -> bool:
        """By the failure of another task."""
        return run.has_cancellation and any(other.error and not other.has_cancellation for other in self.runs.values())

    def _location(self, time: float | None, seconds: float | None, notes: tuple[Note, ...]) -> Location:
        number = "?" if self.link.step is None else self.link.step + 1
        return Location(time, place_in(self.link.key.namespace), number, seconds, notes)


def steps_of(layout: Layout) -> dict[Key, Step]:
    steps = {key: _step_from(link, layout) for key, link in layout.links.items()}

    def inner_heads() -> dict[str, Sequence[TaskRun]]:
        return {key.namespace: [*steps[key].runs.values()] for key in sorted(steps) if key.namespace}

    for key, step in steps.items():
        if step.tasks and step.result is None:
            runs = with_inner_answers([*step.runs.values()], inner_heads)
            steps[key] = replace(step, runs={run.id: run for run in runs})
    return steps


def place_in(namespace: str) -> str:
    return f"{graph_path(namespace)} step ".lstrip() if namespace else "step "


def _step_from(link: Link, layout: Layout) -> Step:
    history = layout.history
    entry = history.entries.get(link.key)
    result = layout.results.get(link.key)
    is_resumed = result is not None and was_resumed(link, result)
    writes = history.writes.get(link.key)
    if not writes:
        return Step(link, entry, result, {}, {}, {}, (), is_resumed)

    is_updated = layout.update_after(link.key) is not None
    if is_updated and result is None:
        writes = _with_updates_apart(writes)
    is_pushed = has_control_rows = False
    for write in writes:
        is_pushed = is_pushed or PUSH in write.path
        has_control_rows = has_control_rows or write.channel in CONTROL
    sends: Sequence[Any] = ()
    targets = entry.sends if entry else None
    if targets or is_pushed:
        sends = [write.value for write in history.writes.get(link.parent, ()) if write.channel == SENDS]
        targets = entry.sends if entry else send_targets(list(sends))
    grouped = by_task(writes)
    runs = task_runs_in(grouped, entry, targets)

    update_writes: Sequence[Write] = ()
    if is_updated:
        update_writes = [write for write in writes if _is_of_update(write, runs, result)]
        grouped = by_task(write for write in writes if not _is_of_update(write, runs, result))
    if len(grouped) > 1:
        grouped = {task_id: grouped[task_id] for task_id in sorted(grouped, key=lambda task_id: _rank(task_id, runs))}

    tasks = {}
    if has_control_rows:
        root_writes = history.writes.get(layout.root_of(link).key, ())
        for run in runs.values():
            tasks[run.id] = with_values(run, link.key.namespace, grouped[run.id], root_writes, sends)
        if result is not None and any(run.finished and run.has_stopped for run in runs.values()):
            is_resumed = True
    return Step(link, entry, result, runs, tasks, grouped, update_writes, is_resumed)


def _with_updates_apart(writes: Sequence[Write]) -> list[Write]:
    """`update_state` writes under the id of the task that it stands in for, as if that task had finished.

    Where no task was stopped, its rows are those with no path. Several such tasks cannot be told apart.
    """
    stood_in = {write.task_id for write in writes if write.channel in CONTROL}
    pathless = {write.task_id for write in writes if not write.path}
    if not stood_in and len(pathless) == 1:
        stood_in = pathless
    return [
        write._replace(task_id=INPUT_TASK) if write.task_id in stood_in and write.channel not in CONTROL else write
        for write in writes
    ]


def _is_of_update(write: Write, runs: Mapping[str, TaskRun], result: Link | None) -> bool:
    """Beside a step that ended, rows under the input's id are a `Command(update=...)`."""
    if write.task_id in runs or write.channel in CONTROL:
        return False
    return write.task_id != INPUT_TASK or result is None


def _rank(task_id: str, runs: Mapping[str, TaskRun]) -> int:
    """A Command comes before the tasks that it resumed, and a @task's stop before its caller's."""
    if task_id == INPUT_TASK:
        return 0
    if task_id not in runs:
        return 3
    return 1 if runs[task_id].is_call else 2
