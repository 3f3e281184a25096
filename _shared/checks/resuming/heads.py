"""The newest checkpoint of many threads, with what it holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...checkpoints.langgraph import steps
from ...checkpoints.langgraph.entries import Entry, Key
from ...checkpoints.langgraph.formats import is_snapshot
from ...checkpoints.langgraph.head_status import waiting_joins
from ...checkpoints.langgraph.source import LangGraphSource
from ...checkpoints.langgraph.tasks import task_runs
from ...checkpoints.records import Storage
from ...checkpoints.selection import select_thread
from ...display.values import Undecodable
from ...errors import DAMAGE, WrongCall, describe
from ...events.histories import Breach, messages_keys, value_at
from ...events.provider_rules import faults_in


@dataclass(frozen=True)
class Head:
    entry: Entry
    values: Mapping[str, Any]
    breaches: Sequence[Breach]  # that its provider refuses
    damage: Sequence[str]  # why some of it cannot be read
    tolerated: Sequence[Breach] = ()

    @property
    def is_open(self) -> bool:
        """Whether the thread is anything but finished, with a history that providers take and no join that waits."""
        entry = self.entry
        return bool(
            self.breaches or self.damage or entry.writes or steps.next_nodes(entry) != () or waiting_joins(entry)
        )


def head_key(source: LangGraphSource, wanted: str) -> Key:
    thread = source.thread(select_thread(source, wanted), depth=1)
    if not thread.ids:
        raise WrongCall(f"{source.store.label} has no thread {wanted!r}", "agent-debug-search finds threads")
    return Key(thread.thread_id, "", thread.ids[0])


def heads_of(source: LangGraphSource, keys: Sequence[Key]) -> Iterator[Head]:
    entries = source.store.entries(keys)
    for key, values in source.store.states(list(entries)):
        try:
            yield _head(source, entries[key], values)
        except DAMAGE as error:
            yield Head(entries[key], {}, (), [describe(error)])


def messages_key(source: LangGraphSource, values: Mapping[str, Any]) -> str | None:
    """Of several lists of messages, none is known to go to a provider."""
    keys = messages_keys(values, source.named_key)
    return keys[0] if len(keys) == 1 else None


def _head(source: LangGraphSource, entry: Entry, values: Mapping[str, Any]) -> Head:
    damage = [entry.problem] if entry.problem else []
    damage += [f"{key}: {value.reason}" for key, value in values.items() if isinstance(value, Undecodable)]
    name = source.messages_key
    if name in entry.versions and (values.get(name, True) is True or is_snapshot(values[name])):
        field = source.thread(entry.key.thread_id, entry.key.namespace).checkpoint(entry.key.id).fields[name]
        values = {**values, name: field.value}
        if not field.known and field.storage is not Storage.CLEARED:
            damage.append(f"{name}: {field.storage}, {field.note}")
    key = messages_key(source, values)
    messages = value_at(values, key) if key else None
    error = " ".join(run.error for run in task_runs(entry) if run.error)
    faults = faults_in(messages if isinstance(messages, list) else (), error)
    return Head(entry, values, faults.refused, damage, faults.tolerated)
