"""TEMPORARY"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ..display import Display
from ..display.masking import MASK
from ..display.secret_names import is_secret
from ..display.text import counted, listed
from ..display.values import as_text
from ..errors import WrongCall, did_you_mean
from ..events.records import TOOL, Event
from ..times import from_epoch, timestamp
from .traits import Traits


@dataclass(frozen=True)
class Value:
    value: str | None
    threads: int
    first_seen: datetime | None
    last_seen: datetime | None


class Splits:
    """Every event is shown to it, so that it knows how many threads had each value."""

    def __init__(self, key: str | None, *, show_secrets: bool = False) -> None:
        self.key = key
        self.show_secrets = show_secrets
        self._threads: dict[str | None, set[str]] = defaultdict(set)
        self._first: dict[str | None, float] = {}
        self._last: dict[str | None, float] = {}
        self._models: dict[str, str | None] = {}  # each thread's latest
        self._metadata: object = None
        self.runs = Traits()  # their metadata

    def value_of(self, event: Event) -> str | None:
        if event.metadata is not self._metadata:
            self._metadata = event.metadata
            self.runs.add(event.metadata)
        if self.key is None:
            return None
        value = self._look_up(self.key, event)
        if value is not None or self.key not in ("tool", "model"):
            self._threads[value].add(event.thread_id)
            if event.time is not None:
                self._first[value] = min(event.time, self._first.get(value, event.time))
                self._last[value] = max(event.time, self._last.get(value, event.time))
        return value

    def values(self, besides: Sequence[str] = ("tool", "model")) -> list[Value]:
        """In the order in which they first appeared. `besides` are the keys to offer that are no metadata."""
        if self.key and self._threads and self._threads.keys() == {None}:
            known = [*sorted(self.runs.counts), *besides]
            cause = f"no run has the metadata {self.key!r}{did_you_mean(self.key, known)}"
            raise WrongCall(cause, f"give --by one of: {listed(known)}")
        return [
            Value(
                value, len(self._threads[value]), from_epoch(self._first.get(value)), from_epoch(self._last.get(value))
            )
            for value in sorted(self._threads, key=lambda value: self._first.get(value, 0))
        ]

    def _look_up(self, key: str, event: Event) -> str | None:
        if event.metadata and key in event.metadata:
            value = event.metadata[key]
            return MASK if not self.show_secrets and is_secret(key, value) else as_text(value)
        if key == "model":
            if event.is_model_call:
                self._models[event.thread_id] = event.name
            return self._models.get(event.thread_id)
        return event.name if key == "tool" and event.kind == TOOL else None


def values_line(splits: Splits, display: Display) -> list[str]:
    """When each value first appeared; or, with no key chosen, the keys that there are."""
    if splits.key is None:
        keys = [display.text(key, 40) for key in sorted(splits.runs.counts)]
        return [f"--by can split by: {listed([*keys, 'tool', 'model'], 200)}"]
    values = [
        f"{display.text(value.value or 'not set', 60)} "
        f"({counted(value.threads, 'thread')}, first seen {timestamp(value.first_seen)})"
        for value in splits.values()[:50]
    ]
    return [f"{display.text(splits.key, 40)}: {listed(values, 600, '; ')}"]
