"""What is worked out from one checkpoint, and its form in JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from _shared.app_log.files import AppLog, find_log
from _shared.app_log.raised_at import RaisedAt, where_raised
from _shared.checkpoints.records import Checkpoint, Field, Storage, errors_of
from _shared.display.notes import NOTE_WORDS
from _shared.display.showing import json_size
from _shared.display.values import Record
from _shared.display.wording import Text
from _shared.events.histories import Rule, is_conversation, messages_keys, unanswered_calls, value_at
from _shared.events.outcomes import bad_stop_of, name_and_text
from _shared.events.parser import read_message
from _shared.events.previews import Brief
from _shared.events.provider_rules import faults_in
from _shared.events.records import ERROR, Event, Status
from _shared.events.selection import Selection
from _shared.events.threads import Thread
from _shared.settings import Backend
from _shared.times import epoch_seconds

from .key_paths import look_up

PREVIEW_WIDTH = 160


@dataclass(frozen=True)
class ExpectedKey:
    key: str
    present: bool
    storage: Storage


@dataclass(frozen=True)
class NodeInterrupt:
    node: str
    value: Any
    answers: Sequence[Any]


@dataclass(frozen=True)
class BadStop:
    """A stored reply that was cut off, filtered, malformed or empty."""

    position: int
    kind: str
    stop_reason: str | None
    output_tokens: int | None


class Block:
    def __init__(
        self, checkpoint: Checkpoint, backend: Backend, expected: Sequence[str], *, show_secrets: bool
    ) -> None:
        self.checkpoint = checkpoint
        self.keys = [key for key, field in checkpoint.fields.items() if field.present]
        self.sizes = {key: _size(field) for key, field in checkpoint.fields.items()}
        self.step_key = backend.get("step_key")
        self.current_step = (
            look_up(checkpoint, self.step_key, show_secrets=show_secrets).value if self.step_key else None
        )
        stored_as = [(key, look_up(checkpoint, key, show_secrets=show_secrets).storage) for key in expected]
        self.expected = [
            ExpectedKey(key, storage in (Storage.VALUE, Storage.DELTA), storage) for key, storage in stored_as
        ]

        tasks = checkpoint.tasks or ()
        self.errors = errors_of([*tasks, checkpoint.conflict] if checkpoint.conflict else tasks)
        self.raised_at: dict[str, RaisedAt] = {}  # by the node, where the application's log tells
        asked = [(task, NodeInterrupt(task.node, value, task.answers)) for task in tasks for value in task.interrupts]
        self.interrupts = [interrupt for task, interrupt in asked if not task.finished]
        self.answered_interrupts = [interrupt for task, interrupt in asked if task.finished]
        finished = [task for task in tasks if task.finished]
        went_through = checkpoint.superseded and len(finished) >= len(checkpoint.next or ())
        self.pending = [] if went_through else finished

        found = messages_keys(
            {key: field.value for key, field in checkpoint.fields.items()}, backend.get("messages_key")
        )
        self.messages_key = found[0] if len(found) == 1 else None
        self.messages = _messages(checkpoint, self.messages_key)
        self.unanswered = unanswered_calls(self.messages or ())
        refused = faults_in(self.messages or (), " ".join(error.error for error in self.errors)).refused
        self.misplaced = [str(breach) for breach in refused if breach.rule is not Rule.NO_RESULT]
        self.bad_stops = list(_bad_stops(self.messages or ()))

    def data(self, *, raw: bool) -> Record:
        checkpoint = self.checkpoint
        data = Record(
            id=checkpoint.id,
            parent_id=checkpoint.parent_id,
            created_at=checkpoint.time,
            step=checkpoint.step,
            source=checkpoint.source,
            nodes=checkpoint.nodes,
            current_step=self.current_step,
            status=checkpoint.status,
            superseded=checkpoint.superseded,
            keys=self.keys,
            expected=self.expected,
            next=checkpoint.next or (),
            next_is_recorded=checkpoint.next is not None,
            waiting_joins=checkpoint.waiting_joins,
            records_outcomes=checkpoint.tasks is not None,
            errors=[
                error if error.sent is None else replace(error, sent=Text("{!r:.160}", error.sent))
                for error in self.errors
            ],
            raised_at=self.raised_at,
            interrupts=self.interrupts,
            answered_interrupts=self.answered_interrupts,
            messages_key=self.messages_key,
            message_count=None if self.messages is None else len(self.messages),
            unanswered_tool_calls=None if self.messages is None else self.unanswered,
            misplaced_results=self.misplaced,
            bad_stops=self.bad_stops,
            pending_writes=list(self._pending_writes()),
            pending_writes_applied=False,
            input=None if checkpoint.input is None else Text("{!r}", checkpoint.input),
            fields=[self._field(key, field) for key, field in checkpoint.fields.items()],
            problem=checkpoint.problem,
        )
        if raw:
            tasks = checkpoint.tasks or ()
            data["values"] = {key: field.value for key, field in checkpoint.fields.items() if field.known}
            data["metadata"] = checkpoint.metadata
            data["raw_input"] = checkpoint.input
            data["writes"] = [
                {"node": task.node, "values": {key: value}} for task in tasks for key, value in task.writes
            ]
        return data

    def _pending_writes(self) -> Iterator[Record]:
        for task in self.pending:
            if not task.writes:
                yield Record(node=task.node, task_id=task.id, key=None, preview=None)
            for key, value in task.writes:
                yield Record(node=task.node, task_id=task.id, key=key, preview=Brief(value, PREVIEW_WIDTH, key))

    def _field(self, key: str, field: Field) -> Record:
        return Record(
            key=key,
            storage=field.storage,
            preview=Brief(field.value, PREVIEW_WIDTH, key) if field.known else None,
            size=self.sizes[key],
            size_is_stored=field.size is not None,
            written_by=field.written_by,
            written_at_step=field.written_at,
            note=field.note,
        )


def add_frames(blocks: Sequence[Block], thread_id: str, backend: Backend) -> AppLog:
    """Gives the log that was read. A checkpoint's time is when the step that raised began."""
    raised = [(block, error) for block in reversed(blocks) for error in block.errors]
    log = find_log(backend, Selection()) if raised else AppLog()
    events = []
    for seq, (block, error) in enumerate(raised, 1):
        name, text = name_and_text(error.error)
        events.append(Event(ERROR, thread_id, seq, seq, epoch_seconds(block.checkpoint.time), name=name, text=text))
    thread = Thread(thread_id, Status.FAILED, None, tuple(events))
    for (block, error), found in zip(raised, where_raised(log, [(thread, event) for event in events]), strict=True):
        if found:
            block.raised_at[error.node] = found
    return log


def _size(field: Field) -> int | None:
    return json_size(field.value) if field.size is None and field.known else field.size


def _messages(checkpoint: Checkpoint, key: str | None) -> list[Any] | None:
    """None when they cannot be counted."""
    field = checkpoint.fields.get(key or "") or checkpoint.fields.get((key or "").partition(".")[0])
    if field is None:
        is_ambiguous = key is None and any(is_conversation(other.value) for other in checkpoint.fields.values())
        return None if checkpoint.problem or is_ambiguous else []
    if field.storage is Storage.NULL:
        return []
    messages = value_at({name: other.value for name, other in checkpoint.fields.items()}, key or "")
    return messages if field.known and isinstance(messages, list) else None


def _bad_stops(messages: Sequence[Any]) -> Iterator[BadStop]:
    for position, message in enumerate(map(read_message, messages)):
        if message and (note := bad_stop_of(message)):
            tokens = message.usage.output if message.usage else None
            yield BadStop(position, NOTE_WORDS[note], message.stop_reason, tokens)
