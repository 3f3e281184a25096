"""One checkpoint, summarised."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from _shared.checkpoints.records import Checkpoint, Field, NodeError, Storage, Task, errors_of
from _shared.display.notes import NOTE_WORDS
from _shared.display.showing import json_size
from _shared.events.histories import breaches, is_conversation, messages_keys, unanswered_calls, value_at
from _shared.events.parser import read_message
from _shared.events.previews import Brief, Preview
from _shared.events.stops import bad_stop_of

from . import key_paths
from .results import BadStop, Block, ExpectedKey, KeySummary, NodeInterrupt, PendingWrite, RawBlock

PREVIEW_WIDTH = 160


@dataclass(frozen=True)
class Summariser:
    expected: Sequence[str]
    step_key: str | None
    messages_key: str | None
    show_secrets: bool

    def block(self, checkpoint: Checkpoint, *, raw: bool) -> Block:
        tasks = checkpoint.tasks or ()
        asked = [(task, NodeInterrupt(task.node, value, task.answers)) for task in tasks for value in task.interrupts]
        went_through = checkpoint.superseded and sum(task.finished for task in tasks) >= len(checkpoint.next or ())
        failed = [*tasks, checkpoint.conflict] if checkpoint.conflict else tasks
        messages_key = self._messages_key(checkpoint)
        messages = _messages(checkpoint, messages_key)
        block = Block(
            id=checkpoint.id,
            parent_id=checkpoint.parent_id,
            created_at=checkpoint.time,
            step=checkpoint.step,
            source=checkpoint.source,
            nodes=checkpoint.nodes,
            current_step=self._look_up(checkpoint, self.step_key).value if self.step_key else None,
            status=checkpoint.status,
            superseded=checkpoint.superseded,
            keys=[key for key, field in checkpoint.fields.items() if field.present],
            expected=[self._expected(checkpoint, key) for key in self.expected],
            next=checkpoint.next or (),
            next_is_recorded=checkpoint.next is not None,
            records_outcomes=checkpoint.tasks is not None,
            errors=[_with_brief_send(error) for error in errors_of(failed)],
            interrupts=[interrupt for task, interrupt in asked if not task.finished],
            answered_interrupts=[interrupt for task, interrupt in asked if task.finished],
            messages_key=messages_key,
            message_count=None if messages is None else len(messages),
            unanswered_tool_calls=None if messages is None else unanswered_calls(messages),
            misplaced_results=[str(breach) for breach in breaches(messages or ()) if breach.result_at is not None],
            bad_stops=list(_bad_stops(messages or ())),
            pending_writes=[] if went_through else list(_pending_writes(tasks)),
            pending_writes_applied=False,
            input=None if checkpoint.input is None else Preview(checkpoint.input),
            fields=[_summary(key, field) for key, field in checkpoint.fields.items()],
            problem=checkpoint.problem,
        )
        if not raw:
            return block
        return RawBlock(
            **vars(block),
            values={key: field.value for key, field in checkpoint.fields.items() if field.known},
            metadata=checkpoint.metadata,
            raw_input=checkpoint.input,
            writes=[{"node": task.node, "values": {key: value}} for task in tasks for key, value in task.writes],
        )

    def _expected(self, checkpoint: Checkpoint, key: str) -> ExpectedKey:
        storage = self._look_up(checkpoint, key).storage
        return ExpectedKey(key, storage in (Storage.VALUE, Storage.DELTA), storage)

    def _look_up(self, checkpoint: Checkpoint, path: str) -> key_paths.Lookup:
        return key_paths.look_up(checkpoint, path, show_secrets=self.show_secrets)

    def _messages_key(self, checkpoint: Checkpoint) -> str | None:
        found = messages_keys({key: field.value for key, field in checkpoint.fields.items()}, self.messages_key)
        return found[0] if len(found) == 1 else None


def _with_brief_send(error: NodeError) -> NodeError:
    return error if error.sent is None else replace(error, sent=Preview(error.sent, PREVIEW_WIDTH))


def _pending_writes(tasks: Sequence[Task]) -> Iterator[PendingWrite]:
    for task in tasks:
        if not task.finished:
            continue
        if not task.writes:
            yield PendingWrite(task.node, task.id, None, None)
        for key, value in task.writes:
            yield PendingWrite(task.node, task.id, key, Brief(value, PREVIEW_WIDTH, key))


def _summary(key: str, field: Field) -> KeySummary:
    return KeySummary(
        key=key,
        storage=field.storage,
        preview=Brief(field.value, PREVIEW_WIDTH, key) if field.known else None,
        size=json_size(field.value) if field.size is None and field.known else field.size,
        size_is_stored=field.size is not None,
        written_by=field.written_by,
        written_at_step=field.written_at,
        note=field.note,
    )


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
            yield BadStop(
                position, NOTE_WORDS[note], message.stop_reason, message.usage.output if message.usage else None
            )
