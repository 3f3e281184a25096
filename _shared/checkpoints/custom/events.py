"""The events of a runtime that keeps only whole states."""

from collections.abc import Iterator

from ...events.coverage import Coverage
from ...events.drafts import Draft
from ...events.ledger import Location
from ...events.records import Note
from ...times import epoch_seconds
from ..records import StoredThread
from ..thread_messages import Origin, ThreadMessages


def thread_events(thread_id: str, thread: StoredThread, coverage: Coverage) -> Iterator[Draft]:
    messages = ThreadMessages(thread_id, coverage)
    for checkpoint in map(thread.checkpoint, reversed(thread.ids)):
        if checkpoint.problem:
            coverage.skipped.add(
                "checkpoints that cannot be decoded", f"{thread_id!r}, {checkpoint.id}: {checkpoint.problem}"
            )
            if messages.ledger.held:
                messages.ledger.held[-1].note(Note.NEXT_IS_LOST)
        at = Location(epoch_seconds(checkpoint.time), "checkpoint ", checkpoint.id)
        for field in checkpoint.fields.values():
            messages.take(field.value, at, Origin.STATE, starts_turns=True)
    if thread.ids and not messages.has_messages:
        coverage.skipped.add("threads whose state holds no messages", repr(thread_id), loses_data=False)
    yield from messages.ledger.drain(everything=True)
