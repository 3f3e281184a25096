"""How a thread's checkpoints hang together: their order in time, their branches, and what followed each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...events.parser import read_message
from .entries import INPUT_TASK, INTERRUPT, Entry, History, Key, Write, parents_of
from .steps import CONTROL

_NO_STEP = ("input", "update", "fork")  # the sources of checkpoints that no step made


class Moment(NamedTuple):
    """A step's write rows belong to its end, so that a subgraph's own rows come before its result in the parent."""

    after: str  # a checkpoint id, which sorts by time
    rank: int  # deeper steps first, and a state after the steps that made it
    key: Key
    is_state: bool


class Layout:
    def __init__(self, history: History) -> None:
        self.entries = entries = dict(sorted(history.entries.items()))
        self.history = history
        self.children: dict[Key, list[Entry]] = defaultdict(list)
        self.roots: dict[Key, Key] = {}  # for a subgraph's checkpoint, the root's from which it was called
        self._last_inside: dict[Key, str] = {}
        self._first_results: dict[Key, Entry] = {}
        for key, entry in entries.items():
            if entry.parent_id:
                self.children[entry.parent].append(entry)
            for namespace, id_ in parents_of(entry).items() if key.namespace else ():
                caller = Key(key.thread_id, namespace, id_)
                self._last_inside[caller] = max(key.id, self._last_inside.get(caller, ""))
                if not namespace:
                    self.roots[key] = caller
            if entry.parent_id and entry.source not in _NO_STEP:
                self._first_results.setdefault(entry.parent, entry)
        self._results = dict(self._first_results)
        for key, children in self.children.items():
            if len(children) > 1 and key in entries:
                written = _message_ids(write.value for write in entries[key].writes)
                children.sort(key=lambda child: written.isdisjoint(self._ids_in_state(child)))
                if key in self._results:
                    self._results[key] = next(child for child in children if child.source not in _NO_STEP)
            if key not in self._results and key in entries and any(child.source == "update" for child in children):
                entries[key].writes = _with_updates_apart(entries[key].writes)
        own = [key for key in entries if not key.namespace]
        self.head = entries[own[-1]] if own else None
        self.abandoned = self._abandoned([key for key in own[:-1] if key not in self.children])

    def moments(self) -> list[Moment]:
        moments = [Moment(key.id, 1, key, is_state=True) for key in self.history.states]
        for key in self.entries:
            result = self._first_results.get(key)
            end = result.key.id if result else max(key.id, self._last_inside.get(key, "")) + "~"
            moments.append(Moment(end, -key.namespace.count("|") - bool(key.namespace), key, is_state=False))
        return sorted(moments)

    def result_of(self, key: Key) -> Entry | None:
        """The checkpoint that the step from this one made; None if the step did not end."""
        return self._results.get(key)

    def root_of(self, entry: Entry) -> Entry:
        """The root graph's checkpoint from which a subgraph was called; without one, the checkpoint itself."""
        return self.entries.get(self.roots.get(entry.key, entry.key), entry)

    def followers(self, key: Key) -> set[str | None]:
        """The sources of the checkpoints that came next."""
        return {child.source for child in self.children.get(key, ())}

    def update_after(self, key: Key) -> Entry | None:
        """The update whose rows hang on this checkpoint. Those of a later one were dropped as copies."""
        return next((child for child in self.children.get(key, ()) if child.source == "update"), None)

    def branch_of(self, entry: Entry, *, of_step: bool) -> str | None:
        """The head of the abandoned branch that a checkpoint is on, or the step from it."""
        if not self.abandoned:
            return None
        key = self.roots.get(entry.key, entry.key)
        result = self.result_of(key) if of_step or key != entry.key else None
        return self.abandoned.get(result.key if result else key)

    def _ids_in_state(self, entry: Entry) -> set[str]:
        """Where two runs raced through a step, its rows are those of the run whose state has their messages."""
        return _message_ids(self.history.states.get(entry.key, {}).values())

    def _abandoned(self, other_heads: list[Key]) -> dict[Key, str]:
        if not other_heads or self.head is None:
            return {}
        current = set(self._line(self.head.key))
        return {key: head.id for head in other_heads for key in self._line(head) if key not in current}

    def _line(self, key: Key) -> Iterator[Key]:
        for _ in self.entries:  # parents may form a cycle
            if key not in self.entries:
                return
            yield key
            key = self.entries[key].parent


def _message_ids(values: Iterable[Any]) -> set[str]:
    messages = (read_message(item) for value in values for item in (value if isinstance(value, list) else [value]))
    return {message.id for message in messages if message and message.id}


def _with_updates_apart(writes: Sequence[Write]) -> list[Write]:
    """`update_state` writes under the id of the task that it stands in for, as if that task had finished.

    Where no task was stopped, its rows are those with no path. Several such tasks cannot be told apart.
    """
    stopped = {write.task_id for write in writes if write.channel in CONTROL}
    pathless = {write.task_id for write in writes if not write.path}
    stood_in = stopped or (pathless if len(pathless) == 1 else set())
    return [
        write._replace(task_id=INPUT_TASK) if write.task_id in stood_in and write.channel not in CONTROL else write
        for write in writes
    ]


def was_resumed(entry: Entry, result: Entry) -> bool:
    """A run that takes up a checkpoint notes the versions that it found, whatever had stopped the run before."""
    return result.seen.get(INTERRUPT, {}) != entry.seen.get(INTERRUPT, {})
