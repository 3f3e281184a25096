"""A thread's checkpoints as events. They come from the write rows, so a message that was trimmed away still counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...display.values import as_text, fields_of
from ...events import records
from ...events.coverage import Coverage
from ...events.drafts import Draft
from ...events.ledger import Location
from ...events.records import OK, STEP, UNANSWERED, USER, Note, Status
from ...times import epoch_seconds
from ..records import Task
from ..thread_messages import Origin, ThreadMessages
from . import steps
from .entries import INPUT_TASK, SENDS, START, Entry, History, Key, Write
from .histories import has_gap
from .layout import Layout
from .run_metadata import RunMetadata
from .step_facts import StepFacts, graph_path, is_cancelled, is_of_update, joined, owner_of, rank, step_from
from .stops import Stops

_ROUNDING = 0.001  # seconds
_UNSAVED = (
    "some steps were not saved: their messages have the next checkpoint's time, and those trimmed before it are lost"
)


def thread_events(history: History, named_key: str | None, coverage: Coverage) -> list[Draft]:
    return _Thread(history, named_key, coverage).events()


class _Thread:
    def __init__(self, history: History, named_key: str | None, coverage: Coverage) -> None:
        self.layout = Layout(history)
        self.states = history.states
        self.coverage = coverage
        self.messages = ThreadMessages(history.thread_id, coverage)
        self.ledger = self.messages.ledger
        self.conversation = self.messages.conversation
        self.stops = Stops(self.messages)
        self.is_key_named = named_key is not None
        self.messages_key = (named_key or "messages").partition(".")[0]
        self.turns: dict[Key, int] = {}  # of the root's checkpoints
        self.names = {key: steps.task_names(entry) for key, entry in self.layout.entries.items() if entry.writes}
        self.parallel = {task for names in self.names.values() if len(names) > 1 for task in _twins(names)}
        self.owners = {owner_of(key.namespace) for key in self.layout.entries if key.namespace}
        self.keyed = set[str]()  # the namespaces that have the messages' key
        for key, entry in self.layout.entries.items():
            if key.namespace not in self.keyed and self._has_messages_key(entry):
                self.keyed.add(key.namespace)
        self.has_failed = False
        self.last_placed: Draft | None = None  # an update from outside, or the last call that was moved
        self.metadata = RunMetadata(self.layout)
        self.update_rows: dict[Key, list[Write]] = {}  # by the update that wrote them

    def events(self) -> list[Draft]:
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
            self.coverage.skipped.add("threads whose state holds no messages", thread, loses_data=False)
        events = self.ledger.drain(everything=True)
        if last := next((event for event in reversed(events) if event.branch is None), None):
            last.ending = self._ending()
            if self.layout.head and self.layout.head.problem:
                last.note(Note.NEXT_IS_LOST)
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
        conversation.metadata = self.metadata.of((layout.result_of(entry.key) if of_step else None) or entry)
        return key

    def _add_state(self, entry: Entry) -> None:
        parent, state = self.layout.entries.get(entry.parent), self.states[entry.key]
        namespace, conversation = entry.key.namespace, self.conversation
        graph = graph_path(namespace)
        at = Location(epoch_seconds(entry.time), f"{graph} step ".lstrip(), "?" if entry.step is None else entry.step)
        nodes: set[str] = set()
        if is_after_gap := has_gap(entry, parent):
            self.coverage.remark(_UNSAVED)
        elif parent and entry.source == "loop":  # another run of the step before it
            nodes = set(self.names.get(parent.key, {}).values())
        conversation.path = joined(graph, nodes.pop()) if len(nodes) == 1 else None
        conversation.lane = self._lane(namespace)
        if entry.source == "update":
            self._add_update(entry, parent, at)
        for key, value in state.items() if is_after_gap or entry.source != "input" else ():
            if steps.is_state_key(key, entry):
                self._take(key, value, at, Origin.STATE, namespace, starts_turns=not namespace)
        given = state.get(START) if entry.source == "input" and not namespace else None
        if given is not None and not self.messages.take(given, at, Origin.INPUT, starts_turns=False):
            self.ledger.event(conversation, USER, at).text = _input_text(given)
        for call in self.messages.answered:
            call.time = at.time
            call.metadata = conversation.metadata
            self._place_after_the_wait(call)
        self.messages.answered.clear()

    def _add_update(self, entry: Entry, parent: Entry | None, at: Location) -> None:
        """An `update_state`. Where its rows were dropped, the keys that it changed are given with their new values."""
        namespace = entry.key.namespace
        if rows := self.update_rows.pop(entry.key, None):
            written = [(row.channel, row.value) for row in rows if steps.is_state_key(row.channel, entry)]
        else:
            state = self.states[entry.key]
            changed = (steps.changed_keys(entry, parent) or ()) if parent else state
            written = [(key, state[key]) for key in changed if key in state and steps.is_state_key(key, entry)]
        writes = {}
        for key, value in written:
            if edits := self.messages.edits_in(value):
                writes[f"{key} (edited)"] = edits
            origin = Origin.WRITE if rows else Origin.STATE
            if not self._take(key, value, at, origin, namespace, starts_turns=not namespace):
                writes[key] = value
        self.messages.answered.clear()  # a result that it gives is no run of the call
        self.last_placed = self.ledger.event(self.conversation, STEP, at, "update_state")
        self.last_placed.writes = writes

    def _add_step(self, entry: Entry) -> None:
        if entry.problem:
            self.coverage.skipped.add(
                "checkpoints that cannot be decoded", f"{entry.key.thread_id!r}, {entry.key.id}: {entry.problem}"
            )
        if not (entry.writes or entry.versions):
            return
        step = step_from(entry, self.layout, self.names.get(entry.key, {}))
        rows: dict[str, list[Write]] = {}
        update = self.layout.update_after(entry.key) if self.states else None
        for write in entry.writes:
            if update and is_of_update(write, step):
                self.update_rows.setdefault(update.key, []).append(write)
            else:
                rows.setdefault(write.task_id, []).append(write)
        for task_id in rows if len(rows) < 2 else sorted(rows, key=lambda task_id: rank(step, task_id)):
            if step.is_resumed:
                self._add_resumed_task(step, task_id, rows[task_id])
            else:
                self._add_task(step, task_id, rows[task_id])
        if step.result is None:
            self._add_unfinished(step)

    def _add_resumed_task(self, step: StepFacts, task_id: str, rows: Sequence[Write]) -> None:
        """Its question or error belongs to the run that began the step, and so does all of a task that ended then."""
        conversation, first = self.conversation, len(self.stops.raised)
        last_run = conversation.metadata
        first_run = self.metadata.of(step.entry) if step.entry.source in ("loop", "input") else last_run
        if step.has_ended_at_first_try(task_id):
            conversation.metadata = first_run
        self._add_task(step, task_id, rows)
        for event in self.stops.raised[first:]:
            event.metadata = first_run
        conversation.metadata = last_run

    def _add_task(self, step: StepFacts, task_id: str, rows: Sequence[Write]) -> None:
        entry, conversation = step.entry, self.conversation
        namespace, node = entry.key.namespace, step.names.get(task_id)
        conversation.path = (
            joined(graph_path(namespace), node) if node and node != START else graph_path(namespace) or None
        )
        conversation.agent = conversation.path
        conversation.lane = self._lane(namespace) + (task_id if task_id in self.parallel else "")
        task, at = step.stopped.get(task_id), step.at(task_id)
        if task and (task.interrupts or task.answers):
            followers = self.layout.followers(entry.key)
            self.stops.add_questions(
                task, self._owner(step, task), step.first_try(), at._replace(seconds=None), followers
            )
        if node not in (None, START) and (step.stopped or self._holds_steps(task_id, node)):
            self._add_error(step, task or Task(task_id, node or "", finished=True))
        first = len(self.ledger.held)
        writes = self._add_writes(step, node, rows, at)
        for call in self.messages.answered:
            self._ran_in(call, at)
            if task and (task.interrupts or task.error) and call.outcome != records.DECLINED:
                call.note(Note.MAY_HAVE_RUN_AGAIN)
        self.messages.answered.clear()
        is_finished = task is None or task.finished
        if node is None or node == START:
            self._add_input(step, task_id, writes, at, has_said=len(self.ledger.held) > first)
        else:
            self._add_node(step, task or Task(task_id, node, finished=True), writes, at)
        if is_finished and step.result is None and (note := self._unapplied(entry, rows)):
            for event in self.ledger.held[first:]:
                if event.kind in (STEP, records.ASSISTANT):
                    event.note(note)

    def _add_writes(self, step: StepFacts, node: str | None, rows: Sequence[Write], at: Location) -> dict[str, Any]:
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

    def _add_input(
        self, step: StepFacts, task_id: str, writes: Mapping[str, Any], at: Location, has_said: bool
    ) -> None:
        """The keys that a run's input wrote, beside messages."""
        entry = step.entry
        at = at._replace(seconds=None)
        if entry.key.namespace:
            return
        if entry.source == "input" and writes and not has_said:
            self.ledger.event(self.conversation, USER, at).text = _input_text(writes)
        elif writes or (has_said and entry.source != "input" and task_id == INPUT_TASK):
            name = "input" if entry.source == "input" else "Command(update)"
            self.last_placed = self.ledger.event(self.conversation, STEP, at, name)
            self.last_placed.writes = writes

    def _add_node(self, step: StepFacts, task: Task, writes: Mapping[str, Any], at: Location) -> None:
        self.conversation.has_reply = True
        if not task.finished and task.error is None:
            return
        event = self.ledger.event(self.conversation, STEP, at, task.node)
        event.outcome = OK if task.finished else UNANSWERED if is_cancelled(task, step) else records.ERROR
        event.seconds = at.seconds
        event.writes = writes or None
        if self._holds_steps(task.id, task.node):
            event.note(Note.HOLDS_STEPS)

    def _add_error(self, step: StepFacts, task: Task) -> None:
        is_asking = bool(task.interrupts) and not task.answers  # so its error is from an earlier attempt
        has_ended = task.finished or (step.is_resumed and not task.is_call)  # its rows of that may not be saved
        note = Note.RECOVERED if has_ended or is_asking else Note.CAUGHT if step.result else None
        own = Task(task.id, task.node) if is_cancelled(task, step) else task
        error = self.stops.add_error(own, self._owner(step, task), step.first_try(), note)
        if error and not has_ended:
            graph = graph_path(step.entry.key.namespace)
            if call := self.stops.blame_call(task, error, self._sent(step.entry, task.id), graph):
                self._ran_in(call, step.at(task.id))

    def _add_unfinished(self, step: StepFacts) -> None:
        """For a step that made no checkpoint: a conflict between its tasks, and the nodes that left no row."""
        entry, conversation = step.entry, self.conversation
        if self.layout.followers(entry.key) - {"input"}:
            return
        if entry.source == "update" and not entry.writes and conversation.branch:
            return  # a fork that was given up before it was run
        graph = graph_path(entry.key.namespace)
        conflict = steps.write_conflict(entry, steps.tasks_of(entry), lambda key: key == self.messages_key or None)
        if conflict:
            conversation.path = joined(graph, conflict.node)
            self.stops.add_error(conflict, owner_of(entry.key.namespace), step.first_try(), None)
            self.has_failed |= entry is self.layout.head
        due = Counter(steps.next_nodes(entry) or ()) - Counter(step.names.values())
        for node in due.elements():
            conversation.path = conversation.agent = joined(graph, node)
            event = self.ledger.event(conversation, STEP, step.first_try(), node)
            event.outcome = UNANSWERED
            if entry.key.namespace and self._may_have_handed_over(entry):
                event.outcome = records.UNKNOWN
                event.note(Note.HANDED_OVER)

    def _may_have_handed_over(self, entry: Entry) -> bool:
        """A node that returns a Command for the parent graph leaves no row. Its graph's caller then routes on.

        A tool that calls a graph goes on too when it has caught that graph's recursion limit, so it does not count.
        """
        owner = owner_of(entry.key.namespace)
        callers = [key for key, names in self.names.items() if names.get(owner) not in (None, "tools")]
        rows = [write for key in callers for write in self.layout.entries[key].writes if write.task_id == owner]
        return any(write.channel not in steps.CONTROL for write in rows)

    def _ran_in(self, call: Draft, at: Location) -> None:
        """Until now a call had the time and place of the reply that asked for it."""
        if not (call.time and at.time and at.time < call.time - _ROUNDING):  # as in the step around a subgraph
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

    def _place_after_the_wait(self, call: Draft) -> None:
        """A call that ran after an answer or an update stands after it. One that holds the question stays above it."""
        waits = [it for it in (self.stops.last_answer, self.last_placed) if it and it.seq > call.seq]
        if waits and not any((it.path or "").startswith(f"{call.path}/") for it in waits):
            self.ledger.move_after(call, max(waits, key=lambda it: it.seq))
            self.last_placed = call

    def _unapplied(self, entry: Entry, rows: Sequence[Write]) -> Note | None:
        """A new input drops the writes of tasks that had finished. Whether an update does depends on the release."""
        if update := self.layout.update_after(entry.key):
            keys = {row.channel for row in rows if steps.is_state_key(row.channel, entry)}
            is_dropped = keys and keys.isdisjoint(steps.changed_keys(update, entry) or ())
            return Note.NEVER_APPLIED if is_dropped else None
        followers = self.layout.followers(entry.key)
        if followers - {"input"}:
            return None
        root = self.layout.roots.get(entry.key, entry.key)
        if not followers and self.layout.result_of(root):  # a subgraph whose end was not saved
            return None
        return Note.NEVER_APPLIED if followers or root in self.layout.children else Note.NOT_APPLIED_YET

    def _sent(self, entry: Entry, task_id: str) -> Any:
        index, parent = steps.send_index(steps.task_paths(entry)[task_id]), self.layout.entries.get(entry.parent)
        sends = [write.value for write in parent.writes if write.channel == SENDS] if parent else []
        return steps.send_argument(sends[index]) if index is not None and index < len(sends) else None

    def _holds_steps(self, task_id: str, node: str | None) -> bool:
        """Whether a subgraph saved checkpoints under this task."""
        return task_id in self.owners or node in self.owners

    def _owner(self, step: StepFacts, task: Task) -> str:
        """The task that this one runs in: a @task's caller, or the task that called its graph."""
        callers = (other.id for other in step.stopped.values() if task.is_call and not other.is_call)
        return next(callers, owner_of(step.entry.key.namespace))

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


def _input_text(value: Any) -> str:
    """Of an input that holds no message."""
    values = list((fields_of(value) or {}).values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else as_text(value)
