"""Events are masked before they enter the table or a file, so that no query can find a secret."""

from typing import Any, NamedTuple

from _shared.databases.temporary import storable
from _shared.display import Display
from _shared.events.records import Event
from _shared.events.serial import as_data, flat
from _shared.events.threads import Thread

COLUMNS = list(flat(as_data(Event("", "", 0, 0))))
_STORED_FIELDS = ("text", "arguments", "result", "writes", "name", "path", "agent", "stop_reason", "disagreement")


class MaskedEvent(NamedTuple):
    original: Event
    masked: Event
    row: dict[str, Any]  # by column


def masked_events(thread: Thread, show_secrets: bool) -> list[MaskedEvent]:
    display = Display(show_secrets)
    metadata = None  # the events of a run share one object
    masked_metadata = None
    found = []
    for event in thread.events:
        if event.metadata is not metadata:
            metadata = event.metadata
            masked_metadata = display.data(metadata)
        fields = {name: display.data(value) for name in _STORED_FIELDS if (value := getattr(event, name)) is not None}
        if event.usage and event.usage.inner:
            inner = tuple(part._replace(model=display.data(part.model)) for part in event.usage.inner)
            fields["usage"] = event.usage._replace(inner=inner)
        masked = event._replace(metadata=masked_metadata, unmasked=None, **fields)
        row = {column: storable(value) for column, value in flat(as_data(masked)).items()}
        found.append(MaskedEvent(event, masked, row))
    return found
