"""A thread's task runs as events. They come from the write rows, so a message that was trimmed away still counts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...backend.graphs import node_path
from ...display.values import as_text, fields_of
from ...events.conversations import Location
from ...events.coverage import Coverage
from ...events.drafts import Draft, Recorded
from ...events.records import ASSISTANT, ERROR, OK, STEP, UNANSWERED, UNKNOWN, USER, Note
from ...events.shapes.langchain import spelled_out
from ...events.threads import Thread
from ..thread_messages import Origin, ThreadMessages, read_thread
from .calls import Calls
from .entries import INPUT_TASK, START, History, Key, Link, Write, caller_of
from .head_status import joins_left_waiting
from .histories import has_gap
from .layout import Layout, graph_path, owner_of, path_of
from .rejections import mark_rejected
from .runs import Invocation, Runs
from .step_facts import Step, place_in, steps_of
from .steps import changed_keys, is_state_key
from .stops import Stops, has_recovered
from .tasks import Standing, TaskRun, has_reducer, standing_of

_TASKS = re.compile(r"([^|:]+):([^|]+)(\|\d+(?![^|]))?")  # a task's second subgraph has a number after it
_UNSAVED = (
    "some steps were not saved: their messages have the next checkpoint's time, and those trimmed before it are lost"
)


def thread_in(history: History, named_key: str | None, coverage: Coverage) -> Thread:
    return read_thread(history.thread_id, coverage, lambda messages: _Reader(history, named_key, messages).read())


class _Reader:
    def __init__(self, history: History, named_key: str | None, messages: ThreadMessages) -> None:
        self.history = history
        self.layout = Layout(history)
        self.steps = steps_of(self.layout)
        self.runs = Runs(self.layout, self.steps)
        self.messages = messages
        self.conversation = messages.conversation
        self.events = messages.ledger.held
        self.stops = Stops(messages, self.runs)
        self.calls = Calls(messages, self.stops)
        self.is_key_named = named_key is not None
        self.messages_key = (named_key or "messages").partition(".")[0]
        self.keyed = self._namespaces_with_messages_key()
        self.parallel = {task for step in self.steps.values() if len(step.runs) > 1 for task in _twins(step)}
        self.owners = {owner_of(key.namespace) for key in self.steps if key.namespace}
        self.turns: dict[Key, int] = {}  # of the root's checkpoints
        self.inside: dict[str, list[Draft]] = {}  # a subgraph's outermost events, by the task that it runs in

    def read(self) -> Recorded:
        for key, is_state in self.layout.moments():
            step = self.steps[key]
            root = self.layout.roots.get(key, key)
            self._enter_turn(root, step.link if root is key else self.layout.links.get(root, step.link))
            self.conversation.branch = self.layout.branch_of(key, of_step=not is_state)
            if is_state:
                self._add_state(step)
            else:
                self._add_step(step)
            self.turns[root] = self.conversation.turn
        self.messages.doubt_if_none()
        if self.stops.last_answer:
            mark_rejected(self.events)
        endings = self.runs.endings(self._has_reducer)
        for run_id, last in {event.run_id: event for event in self.events if event.run_id}.items():
            last.ending = endings.get(run_id)
        if self.layout.head is None:
            return Recorded()
        head = self.steps[self.layout.head]
        if head.entry and head.entry.problem:
            self.messages.lose_the_next()
        joins = joins_left_waiting(head.entry) if head.entry else ()
        return Recorded(self._standing(head).status, "; ".join(map(str, joins)) or None)

    def _enter_turn(self, root_key: Key, root: Link) -> None:
        conversation = self.conversation
        if root_key in self.turns:
            conversation.turn = self.turns[root_key]
        elif root.source == "input" and not root_key.namespace:
            conversation.has_reply = conversation.seq > 0
            conversation.start_turn()
        else:
            conversation.turn = self.turns.get(root.parent, conversation.turn)

    def _enter_run(self, run: Invocation) -> None:
        self.conversation.run_id = run.id
        self.conversation.metadata = run.metadata

    def _add_state(self, step: Step) -> None:
        """For a checkpoint whose state shows what no write row does."""
        link = step.link
        namespace = link.key.namespace
        state = self.history.states[link.key]
        at = Location(link.epoch, place_in(namespace), "?" if link.step is None else link.step)
        is_after_gap = has_gap(link, self.history.links, self.history.writes)
        if is_after_gap:
            self.messages.coverage.remark(_UNSAVED)
        self._enter_run(self.runs.of_checkpoint(link))
        self.conversation.path = None if is_after_gap else self._node_that_ran_again(link)
        self.conversation.lane = self._lane(namespace)
        first = len(self.events)

        if link.source == "update":
            self._add_update(step, at)
        if is_after_gap or link.source != "input":
            for key, value in state.items():
                if is_state_key(key, step.entry):
                    self._take(key, value, at, Origin.STATE, namespace, starts_turns=not namespace)
        if link.source == "input" and not namespace:
            self._add_argument(state.get(START), at)
        self._nest(self.events[first:], None, namespace)
        self.calls.ran_before_state(self.messages.take_answered(), at)

    def _node_that_ran_again(self, link: Link) -> str | None:
        """For the result of another run of the step before it, if that step has one node."""
        if link.source != "loop" or link.parent not in self.steps:
            return None
        nodes = {run.node for run in self.steps[link.parent].runs.values()}
        return path_of(link.key.namespace, nodes.pop()) if len(nodes) == 1 else None

    def _add_argument(self, given: Any, at: Location) -> None:
        """What a run was started with, where no node wrote it."""
        if given is not None and not self.messages.take(given, at, Origin.INPUT, starts_turns=False):
            self.messages.event(USER, at).text = _input_text(given)

    def _add_update(self, step: Step, at: Location) -> None:
        """An `update_state`. Where its rows were dropped, the keys that it changed are given with their new values."""
        link = step.link
        namespace = link.key.namespace
        before = self.steps.get(link.parent)
        if before and before.update_writes and self.layout.update_after(link.parent) is link:
            origin = Origin.UPDATE
            written = [(write.channel, write.value) for write in before.update_writes]
        else:
            origin = Origin.STATE
            state = self.history.states[link.key]
            changed = self._changed_keys(link) if before else state
            written = [(key, state[key]) for key in changed if key in state]
        writes = {}
        for key, value in written:
            if not is_state_key(key, step.entry):
                continue
            if edits := self.messages.edits_in(value):
                writes[f"{key} (edited)"] = edits
            if not self._take(key, value, at, origin, namespace, starts_turns=not namespace):
                writes[key] = value
        self.messages.take_answered()  # a result that it gives is no run of the call
        self._add_change("update_state", writes, at)

    def _add_change(self, name: str, writes: Mapping[str, Any], at: Location) -> None:
        """A step that no node made."""
        event = self.calls.last_placed = self.messages.event(STEP, at, name)
        event.writes = writes

    def _add_step(self, step: Step) -> None:
        if step.entry and step.entry.problem:
            where = f"{step.link.key.thread_id!r}, {step.link.key.id}: {step.entry.problem}"
            self.messages.coverage.skipped.add("checkpoints that cannot be decoded", where)
        for task_id, writes in step.writes.items():
            is_of_first_run = step.is_resumed and step.has_ended_at_first_try(task_id)
            self._enter_run(self.runs.of_first_try(step) if is_of_first_run else self.runs.of_step(step))
            run = step.runs.get(task_id)
            if run is None or run.node == START:
                self._add_input(step, task_id, writes)
            else:
                self._add_task(step, run, writes)
        if step.result is None and step.entry:
            self._add_unfinished(step)

    def _add_input(self, step: Step, task_id: str, rows: Sequence[Write]) -> None:
        """The rows of a run's input or of a `Command`, and those whose task is not known."""
        namespace = step.link.key.namespace
        is_input = step.link.source == "input"
        self._enter_task(namespace, graph_path(namespace) or None, task_id)
        at = step.at(task_id)
        first = len(self.events)
        wanted = [row for row in rows if is_state_key(row.channel, step.entry)]
        origin = Origin.INPUT if is_input else Origin.WRITE
        writes = self._add_writes(wanted, at, origin, namespace, starts_turns=not namespace and not is_input)
        said = self.events[first:]
        self.calls.ran_in_task(self.messages.take_answered(), at)

        first = len(self.events)
        if namespace:
            self._nest(said, None, namespace)
        elif is_input and writes and not said:
            self.messages.event(USER, at).text = _input_text(writes)
        elif is_input and writes:
            self._add_change("input", writes, at)
        elif not is_input and (writes or (said and task_id == INPUT_TASK)):
            self._add_change("Command(update)", writes, at)
        if step.result is None:
            self._note_if_unapplied(step, wanted, [*said, *self.events[first:]])

    def _add_task(self, step: Step, run: TaskRun, rows: Sequence[Write]) -> None:
        namespace = step.link.key.namespace
        self._enter_task(namespace, path_of(namespace, run.node), run.id)
        at = step.at(run.id)
        holds_steps = run.id in self.owners or run.node in self.owners
        first = len(self.events)
        blamed = self._add_stops(step, run) if step.tasks or holds_steps else []
        stops = self.events[first:]
        if blamed:
            self.calls.ran_in_task(blamed, at)

        first = len(self.events)
        wanted = [row for row in rows if row.channel in run.keys]
        starts_turns = bool(step.tasks) and not namespace and step.link.source != "input"
        writes = self._add_writes(wanted, at, Origin.WRITE, namespace, starts_turns=starts_turns)
        said = self.events[first:]
        if answered := self.messages.take_answered():
            self.calls.ran_in_task(answered, at, may_have_run_again=run.has_stopped)
        self.conversation.has_reply = True

        event = None
        if run.finished or run.error is not None:
            event = self.messages.event(STEP, at, run.node)
            event.outcome = _outcome_of(step, run)
            event.seconds = at.seconds
            event.writes = writes or None
            if holds_steps:
                event.note(Note.HOLDS_STEPS)
            if run.finished and step.result is None:
                self._note_if_unapplied(step, wanted, [*said, event])
        if holds_steps:
            stops += self._subgraph_events(run, [*blamed, *answered])
        self._nest([*stops, *blamed, *said, *answered], event, namespace)

    def _enter_task(self, namespace: str, path: str | None, task_id: str | None) -> None:
        self.conversation.path = self.conversation.agent = path
        self.conversation.lane = self._lane(namespace)
        if task_id in self.parallel:
            self.conversation.lane += task_id

    def _add_stops(self, step: Step, run: TaskRun) -> list[Draft]:
        """Gives the tool calls that a task ran before it raised."""
        task = step.tasks.get(run.id)
        if task and (task.interrupts or task.answers):
            self.stops.add_questions(step, task, self.layout.followers(step.link.key))
        calls = []
        if task and task.error is not None and not step.is_cancelled(run) and not has_recovered(step, run):
            calls = self.calls.blame(task, graph_path(step.link.key.namespace))
        self.stops.add_error(step, run, calls[0].call_id if len(calls) == 1 else None)
        return calls

    def _add_writes(
        self, rows: list[Write], at: Location, origin: Origin, namespace: str, *, starts_turns: bool
    ) -> dict[str, Any]:
        """Takes the messages, and gives the other keys that were written."""
        if len(rows) > 1:
            rows = sorted(rows, key=lambda row: row.channel != self.messages_key)
        writes = {}
        for _, _, channel, value in rows:
            if not self._take(channel, value, at, origin, namespace, starts_turns=starts_turns):
                writes[channel] = value
        return writes

    def _take(self, key: str, value: Any, at: Location, origin: Origin, namespace: str, *, starts_turns: bool) -> bool:
        is_aside = key != self.messages_key and namespace in self.keyed
        if is_aside and self.is_key_named:
            return False
        if key == self.messages_key:
            value = spelled_out(value)
        return self.messages.take(value, at, origin, starts_turns=starts_turns, is_aside=is_aside)

    def _add_unfinished(self, step: Step) -> None:
        """For a step that made no checkpoint: a conflict between its tasks, and the nodes that left no row."""
        link = step.link
        namespace = link.key.namespace
        if self.layout.followers(link.key) - {"input"}:
            return
        if link.source == "update" and not step.writes and self.conversation.branch:
            return  # a fork that was given up before it was run
        self._enter_run(self.runs.of_step(step))
        standing = self._standing(step)
        if standing.conflicting_key is not None:
            self.conversation.path = path_of(namespace, standing.node or "")
            self.conversation.lane = self._lane(namespace)
            self.stops.add_conflict(step, standing.error or "")
            self._nest(self.events[-1:], None, namespace)
        due = Counter(step.due or ()) - Counter(run.node for run in step.runs.values())
        for node in due.elements():
            self._enter_task(namespace, path_of(namespace, node), None)
            event = self.messages.event(STEP, step.first_try(), node)
            event.outcome = UNANSWERED
            if namespace and self._may_have_handed_over(namespace):
                event.outcome = UNKNOWN
                event.note(Note.HANDED_OVER)
            self._nest(self._events_under(link.key, node), event, namespace)

    def _nest(self, events: list[Draft], step: Draft | None, namespace: str) -> None:
        """A task that waits has no step, so its events are the outermost of their graph."""
        if step:
            for event in events:
                event.parent = step
        if namespace:
            self.inside.setdefault(owner_of(namespace), []).extend([step] if step else events)

    def _subgraph_events(self, run: TaskRun, calls: Sequence[Draft]) -> list[Draft]:
        """Those that are directly inside the task. If it ran one tool call, they are inside that instead."""
        events = self.inside.pop(run.id, None) or self.inside.pop(run.node, [])
        asker = calls[0].asked_by if len(calls) == 1 else None
        if asker is None or (asker.path or "").startswith(f"{self.conversation.path}/"):
            return events
        for event in events:
            event.parent = calls[0]
        return []

    def _events_under(self, caller: Key, node: str) -> list[Draft]:
        """Of one subgraph call by a node that left no row."""
        if not self.inside:
            return []
        for key, link in self.layout.links.items():
            is_open = bool(key.namespace) and owner_of(key.namespace) in self.inside
            if is_open and caller_of(link) == caller and node_path(key.namespace)[-1:] == [node]:
                return self.inside.pop(owner_of(key.namespace))
        return []

    def _may_have_handed_over(self, namespace: str) -> bool:
        """A node that returns a Command for the parent graph leaves no row. Its graph's caller then routes on.

        A tool that calls a graph goes on too when it has caught that graph's recursion limit, so it does not count.
        """
        owner = owner_of(namespace)
        callers = (step.runs[owner] for step in self.steps.values() if owner in step.runs)
        return any(run.finished and run.node != "tools" for run in callers)

    def _note_if_unapplied(self, step: Step, rows: Sequence[Write], events: Iterable[Draft]) -> None:
        if note := self._unapplied(step.link.key, {row.channel for row in rows}):
            for event in events:
                if event.kind in (STEP, ASSISTANT):
                    event.note(note)

    def _unapplied(self, key: Key, written: set[str]) -> Note | None:
        """A new input drops the writes of tasks that had finished. Whether an update does depends on the release."""
        if update := self.layout.update_after(key):
            is_dropped = written and written.isdisjoint(self._changed_keys(update))
            return Note.NEVER_APPLIED if is_dropped else None
        followers = self.layout.followers(key)
        if followers - {"input"}:
            return None
        root = self.layout.roots.get(key, key)
        if not followers and root in self.layout.results:  # a subgraph whose end was not saved
            return None
        return Note.NEVER_APPLIED if followers or root in self.layout.children else Note.NOT_APPLIED_YET

    def _changed_keys(self, update: Link) -> Sequence[str]:
        entries = self.history.entries
        if update.key not in entries:
            return ()
        return changed_keys(entries[update.key], entries.get(update.parent)) or ()

    def _standing(self, step: Step) -> Standing:
        return standing_of(list(step.runs.values()), step.due, self._has_reducer)

    def _has_reducer(self, key: str) -> bool | None:
        """Reading events imports no graph."""
        return has_reducer(key, None, self.messages_key)

    def _namespaces_with_messages_key(self) -> set[str]:
        history = self.history
        name = self.messages_key
        found = {key.namespace for key, entry in history.entries.items() if name in entry.versions}
        found |= {key.namespace for key, state in history.states.items() if name in state}
        for key, writes in history.writes.items():
            if key.namespace not in found and any(write.channel == name for write in writes):
                found.add(key.namespace)
        return found

    def _lane(self, namespace: str) -> str:
        """A worker among several of one node, and an agent that a tool calls, each have a context of their own."""
        if not namespace:
            return ""
        tasks = _TASKS.findall(namespace)
        return "".join(task + number for node, task, number in tasks if task in self.parallel or node == "tools")


def _outcome_of(step: Step, run: TaskRun) -> str:
    if run.finished:
        return OK
    return UNANSWERED if step.is_cancelled(run) else ERROR


def _twins(step: Step) -> list[str]:
    """The tasks of a node that has several in one step."""
    counts = Counter(run.node for run in step.runs.values())
    return [run.id for run in step.runs.values() if counts[run.node] > 1]


def _input_text(value: Any) -> str:
    """Of an input that holds no message."""
    values = list((fields_of(value) or {}).values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else as_text(value)
