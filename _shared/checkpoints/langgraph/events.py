"""A thread's checkpoints as events. They come from the write rows, so a message that was trimmed away still counts."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend.graphs import node_path
from ...display.values import as_text, fields_of
from ...events import records
from ...events.ledger import Location
from ...events.notes import Notes
from ...events.records import OK, STEP, UNANSWERED, USER, Event, Note
from ...times import epoch_seconds
from ..records import Status, Task
from ..thread_messages import Origin, ThreadMessages
from . import steps
from .entries import INPUT_TASK, SENDS, START, Entry, History, Key, Write
from .histories import has_gap
from .layout import Layout, was_resumed
from .stops import Stops

_UNSAVED = (
    "some steps were not saved: their messages have the next checkpoint's time, and those trimmed before it are lost"
)
_OWN_METADATA = ("source", "step", "parents", "writes", "thread_id", "counters_since_delta_snapshot")
_OWN_PREFIXES = ("langgraph_", "checkpoint_", "delta_", "ls_", "__")


def thread_events(history: History, named_key: str | None, notes: Notes) -> list[Event]:
    return _Thread(history, named_key, notes).events()


@dataclass(slots=True)
class _Step:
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
        task = self.stopped.get(task_id)
        if not self.is_resumed:
            seconds = None if self.end is None or self.start is None else max(0, self.end - self.start)
            notes = (Note.STEP_TIME, Note.SHARED_STEP) if len(self.names) > 1 else (Note.STEP_TIME,)
            return Location(self.start, self.place, self.number, seconds, notes)
        if task and task.error is None and not task.interrupts:  # it had finished when another one stopped
            return self.first_try()
        return Location(self.end, self.place, self.number, notes=(Note.END_TIME,))

    def first_try(self) -> Location:
        return Location(self.start, self.place, self.number, notes=(Note.STEP_TIME,))


class _Thread:
    def __init__(self, history: History, named_key: str | None, notes: Notes) -> None:
        self.layout = Layout(history)
        self.states = history.states
        self.notes = notes
        self.messages = ThreadMessages(history.thread_id, notes)
        self.ledger = self.messages.ledger
        self.conversation = self.messages.conversation
        self.stops = Stops(self.messages)
        self.is_key_named = named_key is not None
        self.messages_key = (named_key or "messages").partition(".")[0]
        self.turns: dict[Key, int] = {}  # of the root's checkpoints
        self.names = {key: steps.task_names(entry) for key, entry in self.layout.entries.items() if entry.writes}
        self.parallel = {task for names in self.names.values() if len(names) > 1 for task in _twins(names)}
        self.owners = {_owner(key.namespace) for key in self.layout.entries if key.namespace}
        self.keyed = set[str]()  # the namespaces that have the messages' key
        for key, entry in self.layout.entries.items():
            if key.namespace not in self.keyed and self._has_messages_key(entry):
                self.keyed.add(key.namespace)
        self.has_failed = False
        self.last_placed: Event | None = None  # an update from outside, or the last call that was moved
        self.run_metadata: Mapping[str, Any] | None = None  # as stored; the steps of a run may share one

    def events(self) -> list[Event]:
        for moment in self.layout.moments():
            entry = self.layout.entries[moment.key]
            root = self._enter(entry, of_step=not moment.is_state)
            if moment.is_state:
                self._add_state(entry)
            else:
                self._add_step(entry)
            self.turns[root] = self.conversation.turn
        if not self.messages.has_messages:
            thread = repr(self.conversation.thread_id)
            self.notes.skipped.add("threads whose state holds no messages", thread, loses_data=False)
        events = self.ledger.drain(everything=True)
        if last := next((event for event in reversed(events) if event.branch is None), None):
            last.ending = self._ending()
        return events

    def _has_messages_key(self, entry: Entry) -> bool:
        key = self.messages_key
        is_written = any(write.channel == key for write in entry.writes)
        return is_written or key in entry.versions or key in self.states.get(entry.key, ())

    def _enter(self, entry: Entry, *, of_step: bool) -> Key:
        """Sets the turn, branch and metadata for what comes from a checkpoint. Gives the root's checkpoint."""
        layout, conversation = self.layout, self.conversation
        key = layout.roots.get(entry.key, entry.key) if entry.key.namespace else entry.key
        root = layout.entries.get(key, entry)
        if key in self.turns:
            conversation.turn = self.turns[key]
        elif root.source == "input" and not key.namespace:
            conversation.has_reply = conversation.seq > 0
            conversation.start_turn()
        else:
            conversation.turn = self.turns.get(root.parent, conversation.turn)
        conversation.branch = layout.branch_of(entry, of_step=of_step)
        run = (layout.result_of(key) if of_step else None) or root
        self._take_metadata(run)
        return key

    def _take_metadata(self, run: Entry) -> None:
        if run.metadata is not self.run_metadata:
            self.run_metadata = run.metadata
            metadata = {name: value for name, value in run.metadata.items() if _is_users(name)}
            if metadata != self.conversation.metadata:
                self.conversation.metadata = metadata

    def _add_state(self, entry: Entry) -> None:
        parent, state = self.layout.entries.get(entry.parent), self.states[entry.key]
        namespace, conversation = entry.key.namespace, self.conversation
        graph = _graph_path(namespace)
        at = Location(epoch_seconds(entry.time), f"{graph} step ".lstrip(), "?" if entry.step is None else entry.step)
        nodes: set[str] = set()
        if is_after_gap := has_gap(entry, parent):
            self.notes.remark(_UNSAVED)
        elif parent and entry.source == "loop":  # another run of the step before it
            nodes = set(self.names.get(parent.key, {}).values())
        conversation.path = _join(graph, nodes.pop()) if len(nodes) == 1 else None
        conversation.lane = self._lane(namespace)
        for key, value in state.items() if is_after_gap or entry.source != "input" else ():
            if steps.is_state_key(key, entry):
                self._take(key, value, at, Origin.STATE, namespace, starts_turns=not namespace)
        given = state.get(START) if entry.source == "input" and not namespace else None
        if given is not None and not self.messages.take(given, at, Origin.INPUT, starts_turns=False):
            self.ledger.event(conversation, USER, at).text = _input_text(given)
        self.messages.answered.clear()

    def _add_step(self, entry: Entry) -> None:
        if entry.problem:
            self.notes.skipped.add("checkpoints that cannot be decoded", f"{entry.key.id}: {entry.problem}")
        if not (entry.writes or entry.versions):
            return
        step = self._step_from(entry)
        rows: dict[str, list[Write]] = {}
        for write in entry.writes:
            rows.setdefault(write.task_id, []).append(write)
        for task_id in rows if len(rows) < 2 else sorted(rows, key=lambda task_id: _rank(step, task_id)):
            self._add_task(step, task_id, rows[task_id])
        if step.result is None:
            self._add_unfinished(step)

    def _step_from(self, entry: Entry) -> _Step:
        result = self.layout.result_of(entry.key)
        stopped: dict[str, Task] = {}
        if any(write.channel in steps.CONTROL for write in entry.writes):
            root = self.layout.entries.get(self.layout.roots.get(entry.key, entry.key), entry)
            stopped = {task.id: task for task in steps.tasks_of(entry, root_rows=root.writes)}
        is_retried = any(task.finished and (task.interrupts or task.error) for task in stopped.values())
        return _Step(
            entry,
            result,
            names=self.names.get(entry.key, {}),
            stopped=stopped,
            place=f"{_graph_path(entry.key.namespace)} step ".lstrip(),
            number="?" if entry.step is None else entry.step + 1,
            start=epoch_seconds(entry.time),
            end=epoch_seconds(result.time) if result and steps.is_one_step(result, entry) else None,
            is_resumed=result is not None and (is_retried or was_resumed(entry, result)),
        )

    def _add_task(self, step: _Step, task_id: str, rows: Sequence[Write]) -> None:
        entry, conversation = step.entry, self.conversation
        namespace, node = entry.key.namespace, step.names.get(task_id)
        conversation.path = (
            _join(_graph_path(namespace), node) if node and node != START else _graph_path(namespace) or None
        )
        conversation.agent = conversation.path
        conversation.lane = self._lane(namespace) + (task_id if task_id in self.parallel else "")
        task, at = step.stopped.get(task_id), step.at(task_id)
        if task and task.interrupts:
            is_current = entry.key not in self.layout.children
            self.stops.add_questions(
                task, self._owner(step, task), step.first_try(), at._replace(seconds=None), is_current
            )
        if node is None and (update := self._update_after(entry)):  # by someone else, perhaps, and later
            at = Location(epoch_seconds(update.time), at.place, at.position)
            self._take_metadata(update)
        first = len(self.ledger.held)
        writes = self._add_writes(step, node, rows, at)
        for call in self.messages.answered:
            self._ran_in(call, at)
            if task and (task.interrupts or task.error):
                call.note(Note.MAY_HAVE_RUN_AGAIN)
        self.messages.answered.clear()
        is_finished = task is None or task.finished
        if node is None or node == START:
            self._add_input(step, task_id, writes, at, has_said=len(self.ledger.held) > first)
        else:
            self._add_node(step, task or Task(task_id, node, finished=True), writes, at)
        if is_finished and step.result is None and (note := self._unapplied(entry)):
            for event in self.ledger.held[first:]:
                if event.kind in (STEP, records.ASSISTANT):
                    event.note(note)

    def _add_writes(self, step: _Step, node: str | None, rows: Sequence[Write], at: Location) -> dict[str, Any]:
        """Takes the messages, and gives the other keys that were written."""
        entry, namespace = step.entry, step.entry.key.namespace
        is_input = entry.source == "input"
        origin = Origin.INPUT if is_input and node in (START, None) else Origin.WRITE
        starts_turns = not namespace and not is_input and (node is None or bool(step.stopped))
        wanted = [row for row in rows if steps.is_state_key(row.channel, entry)]
        if entry.format < 3:
            wanted = [row for row in wanted if row.channel != node]
        writes = {}
        for row in wanted if len(wanted) < 2 else sorted(wanted, key=lambda row: row.channel != self.messages_key):
            if not self._take(row.channel, row.value, at, origin, namespace, starts_turns=starts_turns):
                writes[row.channel] = row.value
        return writes

    def _take(self, key: str, value: Any, at: Location, origin: Origin, namespace: str, *, starts_turns: bool) -> bool:
        is_aside = key != self.messages_key and namespace in self.keyed
        if is_aside and self.is_key_named:
            return False
        return self.messages.take(value, at, origin, starts_turns=starts_turns, is_aside=is_aside)

    def _add_input(self, step: _Step, task_id: str, writes: Mapping[str, Any], at: Location, has_said: bool) -> None:
        """The keys that a run's input or an update from outside wrote, beside messages."""
        entry = step.entry
        is_update = self._update_after(entry) is not None
        at = at._replace(seconds=None)
        if entry.key.namespace and not is_update:
            return
        if entry.source == "input" and writes and not has_said:
            self.ledger.event(self.conversation, USER, at).text = _input_text(writes)
        elif writes or (has_said and entry.source != "input" and (is_update or task_id == INPUT_TASK)):
            name = "update_state" if is_update else "input" if entry.source == "input" else "Command(update)"
            self.last_placed = self.ledger.event(self.conversation, STEP, at, name)
            self.last_placed.writes = writes

    def _update_after(self, entry: Entry) -> Entry | None:
        return next((child for child in self.layout.children.get(entry.key, ()) if child.source == "update"), None)

    def _add_node(self, step: _Step, task: Task, writes: Mapping[str, Any], at: Location) -> None:
        holds_steps = task.id in self.owners or task.node in self.owners
        is_cancelled = _is_cancelled(task, step)
        if step.stopped or holds_steps:
            self._add_error(step, task, is_cancelled)
        self.conversation.has_reply = True
        if not task.finished and task.error is None:
            return
        event = self.ledger.event(self.conversation, STEP, at, task.node)
        event.outcome = OK if task.finished else UNANSWERED if is_cancelled else records.ERROR
        event.seconds = at.seconds
        event.writes = writes or None
        if holds_steps:
            event.note(Note.HOLDS_STEPS)

    def _add_error(self, step: _Step, task: Task, is_cancelled: bool) -> None:
        is_asking = bool(task.interrupts) and not task.answers  # so its error is from an earlier attempt
        note = Note.RECOVERED if task.finished or is_asking else Note.CAUGHT if step.result else None
        own = Task(task.id, task.node) if is_cancelled else task
        error = self.stops.add_error(own, self._owner(step, task), step.first_try(), note)
        if error and not task.finished:
            graph = _graph_path(step.entry.key.namespace)
            if call := self.stops.blame_call(task, error, self._sent(step.entry, task.id), graph):
                self._ran_in(call, step.at(task.id))

    def _add_unfinished(self, step: _Step) -> None:
        """For a step that made no checkpoint: a conflict between its tasks, and the nodes that left no row."""
        entry, conversation = step.entry, self.conversation
        if any(child.source != "input" for child in self.layout.children.get(entry.key, ())):
            return
        graph = _graph_path(entry.key.namespace)
        conflict = steps.write_conflict(entry, steps.tasks_of(entry), lambda key: key == self.messages_key or None)
        if conflict:
            conversation.path = _join(graph, conflict.node)
            self.stops.add_error(conflict, _owner(entry.key.namespace), step.first_try(), None)
            self.has_failed |= entry is self.layout.head
        due = Counter(steps.next_nodes(entry) or ()) - Counter(step.names.values())
        for node in due.elements():
            conversation.path = conversation.agent = _join(graph, node)
            self.ledger.event(conversation, STEP, step.first_try(), node).outcome = UNANSWERED

    def _ran_in(self, call: Event, at: Location) -> None:
        """Until now a call had the time and place of the reply that asked for it."""
        call.time = at.time
        call.seconds = at.seconds
        call.path = self.conversation.path
        call.branch = self.conversation.branch
        call.metadata = self.conversation.metadata
        kept = (Note.RAN_AGAIN,) if call.outcome == OK else (Note.RAN_AGAIN, Note.RAISED)
        call.notes = (*at.notes, *(note for note in call.notes if note in kept))
        self._place_after_the_wait(call)
        if len(self.messages.answered) > 1:
            call.note(Note.SHARED_STEP)
        self.stops.tool_nodes.add(call.path)

    def _place_after_the_wait(self, call: Event) -> None:
        """A call that ran after an answer or an update stands after it. One that holds the question stays above it."""
        waits = [it for it in (self.stops.last_answer, self.last_placed) if it and it.seq > call.seq]
        if waits and not any((it.path or "").startswith(f"{call.path}/") for it in waits):
            self.ledger.move_after(call, max(waits, key=lambda it: it.seq))
            self.last_placed = call

    def _unapplied(self, entry: Entry) -> Note | None:
        """An update keeps the writes of tasks that had finished, and a new input drops them."""
        followers = {child.source for child in self.layout.children.get(entry.key, ())}
        if followers - {"input"}:
            return None
        root = self.layout.roots.get(entry.key, entry.key)
        return Note.NEVER_APPLIED if followers or root in self.layout.children else Note.NOT_APPLIED_YET

    def _sent(self, entry: Entry, task_id: str) -> Any:
        index, parent = steps.send_index(steps.task_paths(entry)[task_id]), self.layout.entries.get(entry.parent)
        sends = [write.value for write in parent.writes if write.channel == SENDS] if parent else []
        return steps.send_argument(sends[index]) if index is not None and index < len(sends) else None

    def _owner(self, step: _Step, task: Task) -> str:
        """The task that this one runs in: a @task's caller, or the task that called its graph."""
        callers = (other.id for other in step.stopped.values() if task.is_call and not other.is_call)
        return next(callers, _owner(step.entry.key.namespace))

    def _lane(self, namespace: str) -> str:
        if not namespace:
            return ""
        tasks = [part.partition(":") for part in namespace.split("|")]
        return "".join(task for node, _, task in tasks if task in self.parallel or node == "tools")

    def _ending(self) -> str | None:
        head = self.layout.head
        if head is None or head.problem:
            return None
        if self.has_failed:
            return Status.FAILED.value
        if not head.versions:  # a store leaves the details out only where nothing was due
            return Status.FINISHED.value
        return steps.status_of(head, steps.tasks_of(head))[0].value


def _twins(names: Mapping[str, str]) -> list[str]:
    """The tasks of a node that has several in one step."""
    counts = Counter(names.values())
    return [task for task, node in names.items() if counts[node] > 1]


def _rank(step: _Step, task_id: str) -> int:
    """A @task's stop comes before its caller's. A Command comes before the tasks that it resumed; an update, after."""
    if task_id not in step.names:
        return 0 if task_id == INPUT_TASK else 3
    return 1 if step.names[task_id].startswith(("task ", "(task ")) else 2


def _is_cancelled(task: Task, step: _Step) -> bool:
    """A sibling's failure cancels async tasks, and that is stored like an error of their own."""
    cancelled = {other.id for other in step.stopped.values() if (other.error or "").startswith("CancelledError")}
    return task.id in cancelled and any(other.error and other.id not in cancelled for other in step.stopped.values())


def _owner(namespace: str) -> str:
    """The task that a subgraph runs in, or its node if the namespace has no task id."""
    last = next((part for part in reversed(namespace.split("|")) if not part.isdigit()), "")
    return last.partition(":")[2] or last


def _graph_path(namespace: str) -> str:
    return "/".join(node_path(namespace)) if namespace else ""


def _join(graph: str, node: str) -> str:
    return f"{graph}/{node}" if graph else node


@functools.lru_cache(maxsize=1000)
def _is_users(name: str) -> bool:
    return name not in _OWN_METADATA and not name.startswith(_OWN_PREFIXES)


def _input_text(value: Any) -> str:
    """Of an input that holds no message."""
    values = list((fields_of(value) or {}).values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else as_text(value)
