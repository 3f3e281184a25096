"""A thread's messages -> records. They come from the write rows, so one that was trimmed away still counts."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from ... import times
from ...backend.graphs import node_path
from ...errors import WrongCall
from ...events import records
from ...events.ledger import Spot
from ...events.records import Notes, Record
from ..records import Source, ThreadFilter
from ..thread_messages import ThreadMessages
from . import steps
from .entries import ERROR, RESUME, START, Entry, Key, Write
from .source import LangGraphSource

_PAGE = 200
_ALL = 10**9
_UNSAVED = (
    "some steps were not saved: their messages have the next checkpoint's time, and those trimmed before it are lost"
)


def read_checkpoints(
    source: Source, notes: Notes, messages_key: str | None, thread_id: str | None, since: datetime | None
) -> Iterator[Record]:
    for name in [thread_id] if thread_id is not None else _active(source, since):
        thread = _Thread(name, notes)
        is_found = (
            thread.read_writes(source, messages_key)
            if isinstance(source, LangGraphSource)
            else thread.read_states(source)
        )
        if not is_found and thread_id is not None:
            raise WrongCall(
                f"{source.origin()['source']} has no thread {thread_id!r}",
                "agent-debug-checkpoint --threads lists them",
            )
        if is_found and not thread.counts:
            notes.skipped.add("threads whose state holds no messages", repr(name))
        yield from thread.ledger.drain(everything=True)


def _active(source: Source, since: datetime | None) -> list[str]:
    wanted = ThreadFilter(_ALL, since=since)
    if isinstance(source, LangGraphSource):
        return [key.thread_id for keys, _ in source.store.heads(wanted) for key in keys][::-1]
    if (found := source.threads(wanted)) is None:
        raise WrongCall("this reader cannot list its threads", "give --thread-id")
    return [thread.thread_id for thread in reversed(found.threads)]


class _Thread(ThreadMessages):
    def __init__(self, thread_id: str, notes: Notes) -> None:
        super().__init__(thread_id, notes)
        self.parallel: set[str] = set()  # tasks of a node that has several in their step

    def read_states(self, source: Source) -> bool:
        """For a runtime that keeps only whole states."""
        thread = source.thread(self.conversation.run)
        for checkpoint in map(thread.checkpoint, reversed(thread.ids)):
            spot = Spot(_seconds(checkpoint.time), "checkpoint ", checkpoint.id)
            for field in checkpoint.fields.values():
                self.take(field.value, spot, is_state=True, starts_turns=True)
        return bool(thread.ids)

    def read_writes(self, source: LangGraphSource, named_key: str | None) -> bool:
        store, thread_id = source.store, self.conversation.run
        namespaces = ["", *source.namespaces(thread_id)]
        keys = [Key(thread_id, name, id_) for name in namespaces for id_ in store.links(thread_id, name, None)[0]]
        entries = {key: entry for page in _pages(keys) for key, entry in store.entries(page, details=True).items()}
        after = {key._replace(id=it.parent_id): it for key, it in sorted(entries.items(), reverse=True) if it.parent_id}
        messages_key = named_key or "messages"
        keyed = {key.namespace for key, entry in entries.items() if messages_key in entry.versions}
        for names in map(steps.task_names, entries.values()):
            counts = Counter(names.values())
            self.parallel.update(task for task, name in names.items() if counts[name] > 1)

        def channels(entry: Entry) -> set[str]:
            if named_key and entry.key.namespace in keyed:
                return {named_key}
            named = {*entry.versions, *(write.channel for write in entry.writes)}
            return {it for it in named if steps.is_state_key(it, entry)}

        # A write belongs to the end of its step, so a subgraph's own rows come before its result in the parent.
        moments = [
            (after[key].key.id if key in after else "~", -key.namespace.count(":"), key, True) for key in entries
        ]
        # Where steps were not saved, or were pruned, only the state shows what they did.
        # So too for an update that forks, whose write rows are dropped as copies.
        gaps = {key for key, it in entries.items() if _has_gap(it, entries)}
        moments += [(key.id, 1, key, False) for key, it in entries.items() if key in gaps or it.source == "update"]
        for page in _pages(sorted(moments)):
            wanted = [key for _, _, key, is_write in page if is_write]
            written = store.written(wanted, {name for key in wanted for name in channels(entries[key])})
            for _, _, key, is_write in page:
                entry, own = entries[key], channels(entries[key])
                aside = own - {messages_key} if key.namespace in keyed else set()
                if is_write:
                    self._step(entry, after.get(key), [it for it in written.get(key, ()) if it.channel in own], aside)
                    continue
                if key in gaps:
                    self.ledger.notes.remarks[_UNSAVED] = None
                self.node, self.is_input, self.conversation.lane = None, False, self._lane(key.namespace)
                for name, value in (pair for pair in store.contents(key).values.items() if pair[0] in own):
                    spot = _spot(entry, entry)
                    self.take(value, spot, is_state=True, starts_turns=not key.namespace, is_aside=name in aside)
        return bool(entries)

    def _step(self, entry: Entry, after: Entry | None, writes: Sequence[Write], aside: set[str]) -> None:
        spot, names, is_root = _spot(entry, after), steps.task_names(entry), not entry.key.namespace
        if entry.problem:
            self.ledger.notes.skipped.add("checkpoints that cannot be decoded", f"{entry.key.id}: {entry.problem}")
        self.conversation.has_new_turn |= is_root and entry.source == "input"
        self.is_input = entry.source == "input"
        is_resumed = any(write.channel == RESUME for write in entry.writes)
        for write in sorted(writes, key=lambda it: it.channel in aside):
            node = names.get(write.task_id, START)
            self.node = "/".join([*node_path(entry.key.namespace), node]) if node != START else None
            self.conversation.lane = self._lane(entry.key.namespace) + write.task_id * (write.task_id in self.parallel)
            starts_turns = is_root and (is_resumed or node == START)
            self.take(write.value, spot, starts_turns=starts_turns, is_aside=write.channel in aside)
        waiting = [
            call for calls in self.conversation.open.values() for call in calls if call.turn == self.conversation.turn
        ]
        # A tool that raises leaves no message, only its task's error.
        errors = [
            steps.error_text(it.value)
            for it in entry.writes
            if it.channel == ERROR and "tool" in names.get(it.task_id, "")
        ]
        for call in waiting if len(errors) == len(waiting) else ():
            call.result, call.outcome = " or ".join(dict.fromkeys(errors)), records.ERROR

    def _lane(self, namespace: str) -> str:
        tasks = [part.partition(":") for part in namespace.split("|")]
        return "".join(task for node, _, task in tasks if task in self.parallel or node == "tools")


def _has_gap(entry: Entry, entries: dict[Key, Entry]) -> bool:
    parent = entries.get(entry.key._replace(id=entry.parent_id or ""))
    if parent is None:
        return entry.source != "input" or entry.parent_id is not None
    is_next = entry.step is not None and parent.step == entry.step - 1
    return not is_next or (entry.source != "input" and not parent.writes)


def _spot(entry: Entry, after: Entry | None) -> Spot:
    path = "/".join(node_path(entry.key.namespace))
    step = after.step if after else None if entry.step is None else entry.step + 1
    return Spot(_seconds((after or entry).time), f"{path} step ".lstrip(), "?" if step is None else step)


def _seconds(moment: datetime | None) -> float | None:
    return times.aware(moment).timestamp() if moment else None


def _pages(items: Sequence[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, _PAGE)), [])
