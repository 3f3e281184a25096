"""The values of a `--by` key: a key of the runs' metadata, or `tool` or `model`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ..databases.temporary import storable
from ..display.masking import MASK
from ..display.report import Field
from ..display.secret_names import is_secret
from ..display.text import counted, listed
from ..display.values import as_text
from ..display.wording import Listed, Text
from ..errors import WrongCall, did_you_mean
from ..events.records import TOOL
from ..events.releases import RELEASE, names_for
from ..events.threads import Thread
from ..times import from_epoch, timestamp
from .common_values import metadata_of_runs
from .facts import Facts, Table
from .rules import Rules

_OF_EVENTS = ("tool", "model")  # the keys that are no metadata


class ValueInThread(NamedTuple):
    value: str | None
    first_time: float | None
    last_time: float | None


class MetadataKeys(NamedTuple):
    keys: Sequence[str]  # most threads have the same


@dataclass(frozen=True)
class Value:
    value: str | None
    threads: int
    first_seen: datetime | None
    last_seen: datetime | None


def values_of(thread: Thread, rules: Rules) -> dict[int, str]:
    """By seq, for the events that have one. An event's `model` is the latest that was called."""
    key = rules.by
    if key is None:
        return {}
    values = {}
    model = None
    for event in thread.events:
        if key == "model" and event.is_billed:
            model = event.name
        if event.metadata and (names := names_for(key, event.metadata)):
            value = event.metadata[names[0]]
            values[event.seq] = MASK if not rules.show_secrets and is_secret(key, value) else as_text(value)
        elif model is not None:
            values[event.seq] = model
        elif key == "tool" and event.kind == TOOL and event.name is not None:
            values[event.seq] = event.name
    return values


def _values_in(thread: Thread, rules: Rules) -> Iterator[ValueInThread]:
    if rules.by is None:
        return
    values = values_of(thread, rules)
    times: dict[str | None, list[float | None]] = defaultdict(list)
    for event in thread.events:
        if event.seq in values or rules.by not in _OF_EVENTS:
            times[values.get(event.seq)].append(event.time)
    for value, moments in times.items():
        known = [moment for moment in moments if moment is not None]
        yield ValueInThread(value, min(known, default=None), max(known, default=None))


def _keys_in(thread: Thread, _rules: Rules) -> list[MetadataKeys]:
    runs = list(metadata_of_runs(thread))
    keys = {str(key) for metadata in runs for key in metadata}
    if any(names_for(RELEASE, metadata) for metadata in runs):
        keys.add(RELEASE)
    return [MetadataKeys(sorted(map(storable, keys)))] if keys else []


SPLIT_TABLES = (Table("split_values", ValueInThread, _values_in), Table("metadata_keys", MetadataKeys, _keys_in))


def split_values(facts: Facts, besides: Sequence[str] = _OF_EVENTS) -> list[Value]:
    """In the order in which they first appeared. `besides` are the keys to offer that are no metadata."""
    rows = facts.rows(
        "SELECT value, count(*), min(first_time), max(last_time) FROM split_values GROUP BY 1 ORDER BY 3, min(rowid)"
    )
    values = [Value(value, threads, from_epoch(first), from_epoch(last)) for value, threads, first, last in rows]
    key = facts.rules.by
    if key and [value.value for value in values] == [None]:
        known = [*_metadata_keys(facts), *besides]
        cause = f"no run has the metadata {key!r}{did_you_mean(key, known)}"
        raise WrongCall(cause, f"give --by one of: {listed(known)}")
    return values


def values_field(facts: Facts) -> Field:
    """When each value first appeared; or, with no key chosen, the keys that there are."""
    if facts.rules.by is None:
        keys = [Text("{:.40}", key) for key in (*_metadata_keys(facts), *_OF_EVENTS)]
        return Field("--by can split by", Listed(keys, 200))
    values = [
        Text(
            "{:.60} ({}, first seen {})",
            value.value or "not set",
            counted(value.threads, "thread"),
            timestamp(value.first_seen),
        )
        for value in split_values(facts)
    ]
    return Field(Text("{:.40}", facts.rules.by), Listed(values, 600, "; "))


def _metadata_keys(facts: Facts) -> list[str]:
    return sorted({key for (keys,) in facts.rows("SELECT DISTINCT keys FROM metadata_keys") for key in keys})
