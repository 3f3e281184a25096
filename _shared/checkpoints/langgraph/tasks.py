"""What the tasks that ran from a checkpoint did, and so how the thread stands. Every skill's status comes from here."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ...display.values import Stored, Undecodable, fields_of, same
from ...events.records import Status
from ..records import Task
from .entries import (
    CONTROL,
    ERROR,
    INPUT_TASK,
    INTERRUPT,
    RESUME,
    RUN_TASK,
    SENDS,
    START,
    Contents,
    Entry,
    Header,
    ListedWrite,
    Write,
)
from .steps import UNNAMED_SEND, counter_of, is_one_step, is_state_key, known_nodes, next_nodes, route_of, sent_nodes
from .task_names import is_call, names_without_paths, node_in, recomputed_paths, send_index

Row = TypeVar("Row", bound=Write | ListedWrite)

_ONE_VALUE_A_STEP = ("LastValue", "EphemeralValue", "UntrackedValue")
_CONFLICTS = {  # by whether the key has a reducer
    False: "which has no reducer; no checkpoint followed",
    None: "and no checkpoint followed; but if that key has a reducer, the run only stopped before it was saved",
}
_channel_of = operator.attrgetter("channel")
NOT_RECORDED = Undecodable("this answer was not stored")


@dataclass(slots=True)
class TaskRun:
    """What the index says of one task. A `Task` is this with its values."""

    id: str
    node: str
    path: str
    is_call: bool  # a @task, whose caller may catch its error
    finished: bool
    error: str | None
    has_asked: bool
    was_answered: bool
    keys: tuple[str, ...]  # of the state, that it wrote

    @property
    def has_stopped(self) -> bool:
        """At some try; it may have finished since."""
        return self.has_asked or self.error is not None

    @property
    def has_cancellation(self) -> bool:
        """A sibling's failure cancels async tasks, and that is stored like an error of their own."""
        return self.error is not None and self.error.startswith("CancelledError")


class Standing(NamedTuple):
    status: Status
    node: str | None = None  # that failed or waits; of a conflict, those that wrote the key
    error: str | None = None
    conflicting_key: str | None = None


def task_runs(entry: Entry) -> tuple[TaskRun, ...]:
    return tuple(task_runs_in(by_task(entry.writes), entry, entry.sends).values())


def task_runs_in(
    writes: Mapping[str, Sequence[Write | ListedWrite]], entry: Entry | None, sends: Sequence[str] | None
) -> dict[str, TaskRun]:
    """By its id, each task that left a write row, in the order in which the runtime applies them."""
    paths = _paths(writes, entry)
    runs = {}
    for task_id, path in paths.items():
        if node := node_in(path, sends):
            runs[task_id] = _task_run(task_id, node, path, writes[task_id], entry)
    if entry and len(runs) < len(paths):
        rows = [row for own in writes.values() for row in own]
        for task_id, node in names_without_paths(rows, {run.id: run.node for run in runs.values()}, entry).items():
            runs[task_id] = _task_run(task_id, node, paths[task_id], writes[task_id], entry)
    if len(runs) > 1:
        return {task_id: runs[task_id] for task_id in sorted(paths, key=paths.__getitem__) if task_id in runs}
    return runs


def standing_of(
    runs: Sequence[TaskRun], due: Sequence[str] | None, has_reducer: Callable[[str], bool | None]
) -> Standing:
    """At a checkpoint that no step followed. `due` are its next nodes, or None if they are not known."""
    if runs and (stop := _conflict(runs, due, has_reducer) or _stop(runs)):
        return stop
    return Standing(Status.NO_OUTCOME if due is None or due else Status.FINISHED)


def _stop(runs: Sequence[TaskRun]) -> Standing | None:
    # A @task's error is the run's only if its caller failed too, or has not been heard of.
    is_caught = any(not run.is_call and run.error is None for run in runs)
    failed = [run for run in runs if run.error is not None and not (run.is_call and is_caught)]
    failed.sort(key=lambda run: (run.finished, run.has_cancellation))
    for run in failed:
        # Rows keep no order. An error on a task that asked and was never answered is from an earlier attempt.
        if not run.finished and (run.was_answered or not run.has_asked):
            return Standing(Status.FAILED, run.node, run.error)
    for run in runs:
        if run.has_asked and not run.finished:
            return Standing(Status.INTERRUPTED, run.node)
    return Standing(Status.FAILED, failed[0].node, failed[0].error) if failed else None


def with_inner_answers(
    runs: Sequence[TaskRun], inner_heads: Callable[[], Mapping[str, Sequence[TaskRun]]]
) -> Sequence[TaskRun]:
    """A subgraph's question is copied to the task around it, and its answer is not. So where such a task also raised,
    only its subgraphs tell whether it still waits. `inner_heads` gives the last tasks of each, by its namespace.
    """
    if not any(map(_may_wait_after_an_error, runs)):
        return runs
    heads = inner_heads()

    def waits(run: TaskRun) -> bool:
        if not _may_wait_after_an_error(run):
            return run.has_asked and not run.finished and run.error is None
        inside = [own for namespace, own in heads.items() if namespace.rpartition(":")[2].startswith(run.id)]
        return not inside or any(waits(inner) for own in inside for inner in own)

    return [replace(run, was_answered=not waits(run)) if _may_wait_after_an_error(run) else run for run in runs]


def _may_wait_after_an_error(run: TaskRun) -> bool:
    return run.has_asked and run.error is not None and not run.was_answered and not run.finished


def has_reducer(key: str, graph: Any, messages_key: str) -> bool | None:
    """Reducers are not stored. Without the graph, only the messages are taken to have one, and the rest is None."""
    channel = None if graph is None else graph.channels.get(key)
    if channel is not None:
        return type(channel).__name__ not in _ONE_VALUE_A_STEP
    return True if key == messages_key.partition(".")[0] else None


def due_nodes(entry: Entry) -> list[str]:
    """The nodes that a resume would run: those that are next, less those whose task has finished."""
    finished = Counter(run.node for run in task_runs(entry) if run.finished and not run.is_call)
    due = Counter(next_nodes(entry) or ())
    return [node for node in (due - finished) or due if node != UNNAMED_SEND]


def tasks_of(entry: Entry, contents: Contents, root_writes: Sequence[Write]) -> tuple[Task, ...]:
    """`root_writes` are those of the root's checkpoint: this one, or the one that its subgraph was called from."""
    writes = by_task(contents.writes)
    sends = contents.values.get(SENDS)
    return tuple(
        with_values(run, entry.key.namespace, writes[run.id], root_writes, sends if isinstance(sends, list) else ())
        for run in task_runs(entry)
        if run.id in writes
    )


def with_values(
    run: TaskRun, namespace: str, writes: Sequence[Write], root_writes: Sequence[Write], sends: Sequence[Any]
) -> Task:
    """`writes` are the task's own."""
    answers = _answers_of(f"{namespace}|{run.node}:{run.id}".lstrip("|"), writes, root_writes, went_on=run.finished)
    index = send_index(run.path)
    return Task(
        run.id,
        run.node,
        finished=run.finished,
        error=run.error,
        interrupts=tuple((fields_of(item) or {}).get("value", item) for item in _values_of(writes, INTERRUPT)),
        answers=answers.given,
        unapplied_answers=answers.unapplied if run.error is None else (),
        writes=tuple((write.channel, write.value) for write in writes if write.channel in run.keys),
        sent=_argument_of(sends[index]) if index is not None and index < len(sends) else None,
        route=route_of((write.channel, write.value) for write in writes),
        is_call=run.is_call,
    )


def by_task(writes: Iterable[Row]) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = {}
    for write in writes:
        grouped.setdefault(write.task_id, []).append(write)
    return grouped


def nodes_that_ran(header: Header, parent: Entry | None) -> tuple[str, ...]:
    if header.source != "loop" or header.problem:
        return ()
    if parent is None or not is_one_step(header, parent) or parent.problem:
        return _last_to_see(header)
    sent = sent_nodes(parent)
    pulled = [node for node in known_nodes(header) if header.seen[node] and header.seen[node] != parent.seen.get(node)]
    ran = (*sent, *(node for node in pulled if node not in sent))
    return ran or tuple(dict.fromkeys(run.node for run in task_runs(parent)))


def authors(key: str, header: Header, parent: Entry | None) -> tuple[str, ...]:
    """Who gave `key` the version that it first has in `header`; nobody if that was not recorded."""
    if header.source == "update":
        return ("update_state",)
    if header.source == "input":
        return ("input",)
    if parent is None or not is_one_step(header, parent):
        return ()
    names = {run.id: "input" if run.node == START else run.node for run in task_runs(parent)}
    names[INPUT_TASK] = "Command(update)"
    writers = (write.task_id for write in parent.writes if write.channel == key)
    return tuple(dict.fromkeys(names[task_id] for task_id in writers if task_id in names))


def _paths(writes: Mapping[str, Sequence[Write | ListedWrite]], entry: Entry | None) -> dict[str, str]:
    """By task id: as stored, else recomputed, else empty."""
    paths = {}
    for task_id, own in writes.items():
        if task_id != INPUT_TASK:
            paths[task_id] = own[-1].path
    if entry and paths and not any(paths.values()):
        paths = recomputed_paths(paths, entry)
    if RUN_TASK in paths:
        paths[RUN_TASK] = RUN_TASK
    return paths


def _task_run(
    task_id: str, node: str, path: str, writes: Sequence[Write | ListedWrite], entry: Entry | None
) -> TaskRun:
    channels = tuple(map(_channel_of, writes))
    finished = not CONTROL.issuperset(channels)
    error = None
    if ERROR in channels:
        error = _error_text(writes[channels.index(ERROR)].error)
    keys = _state_keys(channels)
    if entry and entry.format < 3:
        keys = tuple(key for key in keys if key != node and is_state_key(key, entry))
    has_asked = INTERRUPT in channels
    was_answered = RESUME in channels
    return TaskRun(task_id, node, path, is_call(task_id, path, node), finished, error, has_asked, was_answered, keys)


@functools.lru_cache(maxsize=1000)
def _state_keys(channels: tuple[str, ...]) -> tuple[str, ...]:
    """A node writes much the same channels each time."""
    return tuple(channel for channel in dict.fromkeys(channels) if is_state_key(channel, None))


def _conflict(
    runs: Sequence[TaskRun], due: Sequence[str] | None, has_reducer: Callable[[str], bool | None]
) -> Standing | None:
    """Two tasks wrote a key that takes one value a step.

    LangGraph raises InvalidUpdateError after the tasks have finished, so no row holds the error.
    """
    if len(runs) < max(2, len(due or ())) or not all(run.finished for run in runs):
        return None
    writers: dict[str, list[str]] = {}
    for run in runs:
        if not run.is_call:
            for key in run.keys:
                writers.setdefault(key, []).append(run.node)
    reduces = {key: has_reducer(key) for key, nodes in writers.items() if len(nodes) > 1}
    for answer, why in _CONFLICTS.items():
        for key in reduces:
            if reduces[key] is answer:
                error = f"InvalidUpdateError: parallel nodes wrote {key!r}, {why}"
                return Standing(Status.FAILED, " and ".join(writers[key][:5]), error, key)
    return None


def _last_to_see(header: Header) -> tuple[str, ...]:
    """A Send leaves no trace in versions_seen, so the last nodes seen there may not be the last to have run."""
    newest = max(map(counter_of, header.versions.values()), default=0)
    seen = {node: max(map(counter_of, header.seen[node].values())) for node in known_nodes(header) if header.seen[node]}
    return tuple(node for node, counter in seen.items() if counter == newest - 1)


def _error_text(error: Any) -> str:
    """Python stores the exception's repr; JavaScript its name and message."""
    fields = fields_of(error)
    if fields is not None and "message" in fields:
        return f"{fields.get('name', 'Error')}: {fields['message']}"
    if isinstance(error, Undecodable):
        return f"<undecodable: {error.reason}>"
    return f"{error.name}({error.payload!r})" if isinstance(error, Stored) else str(error)


def _argument_of(send: Any) -> Any:
    payload = getattr(send, "payload", None)
    return payload[1] if isinstance(payload, list) else (fields_of(payload) or {}).get("arg")


class _Answers(NamedTuple):
    given: tuple[Any, ...] = ()
    unapplied: tuple[Any, ...] = ()


def _answers_of(namespace: str, rows: Sequence[Write], root_rows: Sequence[Write], went_on: bool) -> _Answers:
    """The answers that were given to a task's interrupts.

    A task's own row of answers is written when it asks its next question, and is not replaced when it finishes. So its
    last answer is only in the row that `Command(resume=...)` leaves on the root's checkpoint.

    `namespace` is the task's own, and `rows` are its rows.
    """
    stored = _values_of(rows, RESUME)
    asked = _interrupt_ids(rows)
    last = [row.value for row in root_rows if row.task_id == INPUT_TASK and row.channel == RESUME]
    if not any(row.channel == INTERRUPT for row in rows):
        return _Answers(stored)
    if not asked <= _interrupt_ids(root_rows):  # the run has since stopped at another question
        last = []
    is_new = bool(last) and not (stored and same(last[0], stored[-1]))
    has_raised_since = stored and any(row.channel == ERROR for row in rows)
    if has_raised_since and _id_of_question(namespace, len(stored)) not in asked:
        return _Answers(stored)  # another try takes the answers that it has, and no new one
    if not went_on:
        return _Answers(stored, tuple(last) if is_new else ())
    if is_new or not stored or _id_of_question(namespace, len(stored)) in asked:
        return _Answers((*stored, last[0] if last else NOT_RECORDED))
    return _Answers(stored)


def _values_of(rows: Sequence[Write], channel: str) -> tuple[Any, ...]:
    values = [row.value for row in rows if row.channel == channel]
    return tuple(item for value in values for item in (value if isinstance(value, list) and value else [value]))


def _interrupt_ids(rows: Sequence[Write]) -> set[str]:
    return {str((fields_of(item) or {}).get("id")) for item in _values_of(rows, INTERRUPT)}


def _id_of_question(namespace: str, answered: int) -> str | None:
    """Newer releases put the number of earlier answers into an interrupt's id."""
    try:
        from xxhash import xxh3_128_hexdigest
    except ImportError:
        return None
    return xxh3_128_hexdigest(f"{namespace}|{answered}".encode())
