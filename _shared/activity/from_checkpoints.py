"""A thread's messages -> records. They come from the write rows, so one that was trimmed away still counts."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from .. import times
from ..checkpoints import steps
from ..checkpoints.entries import ERROR, RESUME, START, Entry, Key, Write
from ..checkpoints.langgraph_source import LangGraphSource
from ..checkpoints.records import Source, ThreadFilter
from ..errors import WrongCall
from ..graphs import node_path
from ..values import Undecodable, fields_of
from . import records
from .conversations import Conversation, Ledger, Said, Spot, read_message
from .records import Notes, Record

_PAGE = 200
_ALL = 10**9


def read_checkpoints(
    source: Source, notes: Notes, messages_key: str, thread_id: str | None, since: datetime | None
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


class _Thread:
    def __init__(self, thread_id: str, notes: Notes) -> None:
        self.conversation = Conversation(thread_id)
        self.ledger = Ledger(notes)
        self.ids: set[str] = set()
        self.counts: Counter[int] = Counter()  # by fingerprint
        self.nameless: Counter[int] = Counter()  # those of them that were written before they had an id

    def read_states(self, source: Source) -> bool:
        """For a runtime that keeps only whole states."""
        thread = source.thread(self.conversation.run)
        for checkpoint in map(thread.checkpoint, reversed(thread.ids)):
            spot = Spot(_seconds(checkpoint.time), "checkpoint ", checkpoint.id)
            for field in checkpoint.fields.values():
                self._take(field.value, spot, is_state=True, starts_turns=True)
        return bool(thread.ids)

    def read_writes(self, source: LangGraphSource, messages_key: str) -> bool:
        store, thread_id = source.store, self.conversation.run
        namespaces = ["", *source.namespaces(thread_id)]
        keys = [Key(thread_id, name, id_) for name in namespaces for id_ in store.links(thread_id, name, None)[0]]
        entries = {key: entry for page in _pages(keys) for key, entry in store.entries(page, details=True).items()}
        after = {key._replace(id=it.parent_id): it for key, it in sorted(entries.items(), reverse=True) if it.parent_id}
        keyed = {key.namespace for key, entry in entries.items() if messages_key in entry.versions}

        def channels(entry: Entry) -> set[str]:
            named = {*entry.versions, *(write.channel for write in entry.writes)}
            return (
                {messages_key}
                if entry.key.namespace in keyed
                else {it for it in named if steps.is_state_key(it, entry)}
            )

        # A write belongs to the end of its step, so a subgraph's own rows come before its result in the parent.
        moments = [
            (after[key].key.id if key in after else "~", -key.namespace.count(":"), key, True) for key in entries
        ]
        # Where steps were not saved, or were pruned, only the state shows what they did.
        moments += [(key.id, 1, key, False) for key, it in entries.items() if _has_gap(it, entries)]
        for page in _pages(sorted(moments)):
            wanted = [key for _, _, key, is_write in page if is_write]
            written = store.written(wanted, {name for key in wanted for name in channels(entries[key])})
            for _, _, key, is_write in page:
                entry, own = entries[key], channels(entries[key])
                if is_write:
                    self._step(entry, after.get(key), [it for it in written.get(key, ()) if it.channel in own])
                    continue
                self.ledger.notes.remarks[
                    "where steps were not saved, a message has the time of the next checkpoint"
                ] = None
                self.conversation.agent = None
                for value in (value for name, value in store.contents(key).values.items() if name in own):
                    self._take(value, _spot(entry, entry), is_state=True, starts_turns=not key.namespace)
        return bool(entries)

    def _step(self, entry: Entry, after: Entry | None, writes: Sequence[Write]) -> None:
        spot, names, is_root = _spot(entry, after), steps.task_names(entry), not entry.key.namespace
        if entry.problem:
            self.ledger.notes.skipped.add("checkpoints that cannot be decoded", f"{entry.key.id}: {entry.problem}")
        self.conversation.has_new_turn |= is_root and entry.source == "input"
        is_resumed = any(write.channel == RESUME for write in entry.writes)
        for write in writes:
            node = names.get(write.task_id, START)
            self.conversation.agent = "/".join([*node_path(entry.key.namespace), node]) if node != START else None
            self._take(write.value, spot, starts_turns=is_root and (is_resumed or node == START))
        waiting = [
            call for calls in self.conversation.open.values() for call in calls if call.turn == self.conversation.turn
        ]
        for write in entry.writes:  # a tool that raises leaves no message, only its node's error
            if write.channel == ERROR and len(waiting) == 1 and "tool" in names.get(write.task_id, ""):
                waiting[0].result, waiting[0].outcome = steps.error_text(write.value), records.ERROR

    def _take(self, value: Any, spot: Spot, *, starts_turns: bool, is_state: bool = False) -> None:
        fields = fields_of(value)
        if fields and len(fields) <= 2 and isinstance(held := fields.get("value", fields.get("__overwrite__")), list):
            value, is_state = held, True  # an Overwrite, or a delta channel's snapshot
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, Undecodable):
                self.ledger.notes.skipped.add(
                    "values that cannot be decoded", f"{spot.place}{spot.position}: {item.reason}"
                )
        messages = [said for said in map(read_message, items) if said and said.role != "remove"]
        for said in self._new(messages, is_state):
            if said.role != "user" or said.results or starts_turns:
                self.ledger.add(self.conversation, said, spot)

    def _new(self, messages: Sequence[Said], is_state: bool) -> Iterator[Said]:
        """A subgraph, or a node without a reducer, writes the history again, and a reducer gives ids only later."""
        if not messages:
            return
        first, here = messages[0], Counter[int]()
        is_known = first.id in self.ids or first.fingerprint in self.counts
        has_history = any(it.role in ("user", "system") for it in messages[:-1])
        is_history = (
            is_state or has_history or (is_known and len(messages) > 2 and any(it.role != "tool" for it in messages))
        )
        for said in messages:
            mark = said.fingerprint
            here[mark] += 1
            if said.id in self.ids:
                continue
            if said.id:
                self.ids.add(said.id)
                if is_history and self.nameless[mark]:
                    self.nameless[mark] -= 1
                    continue
            elif is_history and here[mark] <= self.counts[mark]:
                continue
            self.counts[mark] += 1
            self.nameless[mark] += not said.id
            yield said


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
