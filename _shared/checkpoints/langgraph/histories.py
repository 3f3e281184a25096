"""Which checkpoints a thread's history needs in full, and reading it from a store that has no quicker way."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from .entries import ERROR, INTERRUPT, START, Entry, History, Key, Store, Write
from .layout import was_resumed
from .steps import CONTROL


def has_gap(entry: Entry, parent: Entry | None) -> bool:
    """Whether steps before this checkpoint were not saved, or were pruned."""
    if parent is None:
        return entry.source != "input" or entry.parent_id is not None
    step = entry.step
    if step is None or parent.step != step - 1 or (not parent.writes and entry.source != "input"):
        return True
    return entry.source == "loop" and was_resumed(parent, entry) and _has_only_its_stop(parent)


def _has_only_its_stop(entry: Entry) -> bool:
    """With `durability="exit"`, a task that was resumed or retried leaves no rows of its end."""
    stopped = {write.task_id for write in entry.writes if write.channel in (INTERRUPT, ERROR)}
    return not stopped <= {write.task_id for write in entry.writes if write.channel not in CONTROL}


def states_needed(entries: Mapping[Key, Entry]) -> list[Key]:
    """Write rows tell what happened, but for these checkpoints.

    After a gap only the state shows what was done. An update's rows are dropped as copies when it forks. A step that
    two runs raced through has the rows of one. An @entrypoint's input is no write at all.
    """
    runs = Counter(entry.parent for entry in entries.values() if entry.source == "loop")
    needed = []
    for key, entry in entries.items():
        parent, source = entry.parent, entry.source
        is_raced = source == "loop" and runs[parent] > 1
        is_argument = source == "input" and not any(map(_is_by_start, entry.writes))
        if has_gap(entry, entries.get(parent)) or source == "update" or is_raced or is_argument:
            needed.append(key)
    return needed


def one_by_one(store: Store, thread_ids: Sequence[str], writes_of: Callable[[Key], list[Write]]) -> Iterator[History]:
    for thread_id in thread_ids:
        namespaces = ["", *(key.namespace for key, _ in store.namespaces(thread_id))]
        keys = [Key(thread_id, name, id_) for name in namespaces for id_ in store.links(thread_id, name, None)[0]]
        entries = store.entries(keys, details=True)
        for key, entry in entries.items():
            entry.writes = writes_of(key) if entry.writes else ()
        if entries:
            yield History(thread_id, entries, {key: store.contents(key).values for key in states_needed(entries)})


def _is_by_start(write: Write) -> bool:
    """Without a path, by the edge that only the `__start__` node of a StateGraph can have taken."""
    return write.path.endswith(START) if write.path else write.channel.startswith(("branch:", "start:"))
