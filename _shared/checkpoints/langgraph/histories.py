"""Which checkpoints a thread's history needs in full, and reading it from a store that has no quicker way."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from .entries import CONTROL, ERROR, INTERRUPT, START, History, Key, Link, Store, StoredWrite, Write, link_of

Writes = Mapping[Key, Sequence[Write | StoredWrite]]


def was_resumed(link: Link, result: Link) -> bool:
    """A run that takes up a checkpoint notes the versions that it found, whatever had stopped the run before."""
    return bool(result.resumed_at != link.resumed_at)


def has_gap(link: Link, links: Mapping[Key, Link], writes: Writes) -> bool:
    """Whether steps before this checkpoint were not saved, or were pruned."""
    parent = links.get(link.parent)
    if parent is None:
        return link.source != "input" or bool(link.parent.id)
    if link.step is None or parent.step != link.step - 1:
        return True
    if parent.key not in writes:
        return link.source != "input"
    return link.source == "loop" and was_resumed(parent, link) and _has_only_its_stop(writes[parent.key])


def states_needed(links: Mapping[Key, Link], writes: Writes) -> list[Key]:
    """Write rows tell what happened, but for these checkpoints.

    After a gap only the state shows what was done. An update's rows are dropped as copies when it forks. A step that
    two runs raced through has the rows of one. An @entrypoint's input is no write at all.
    """
    results = Counter([link.parent for link in links.values() if link.source == "loop"])
    raced = {parent for parent, count in results.items() if count > 1}
    needed = []
    for key, link in links.items():
        if link.source == "loop":
            is_untold = link.parent in raced
        elif link.source == "input":
            is_untold = not any(map(_is_by_start, writes.get(key, ())))
        else:
            is_untold = link.source == "update"
        if is_untold or has_gap(link, links, writes):
            needed.append(key)
    return needed


def keys_of(store: Store, thread_id: str) -> list[Key]:
    """Of all of a thread's checkpoints, its subgraphs' too."""
    namespaces = ["", *(key.namespace for key, _ in store.namespaces(thread_id))]
    return [Key(thread_id, name, id_) for name in namespaces for id_ in store.links(thread_id, name, None)[0]]


def one_by_one(
    store: Store, thread_ids: Sequence[str], writes_of: Callable[[Key], Sequence[Write]]
) -> Iterator[History]:
    for thread_id in thread_ids:
        if entries := store.entries(keys_of(store, thread_id)):
            links = {key: link_of(entry) for key, entry in entries.items()}
            writes = {key: writes_of(key) for key, entry in entries.items() if entry.writes}
            yield History(thread_id, links, writes, entries, dict(store.states(states_needed(links, writes))))


def _has_only_its_stop(writes: Sequence[Write | StoredWrite]) -> bool:
    """With `durability="exit"`, a task that was resumed or retried leaves no rows of its end."""
    stopped = {write.task_id for write in writes if write.channel in (INTERRUPT, ERROR)}
    return not stopped <= {write.task_id for write in writes if write.channel not in CONTROL}


def _is_by_start(write: Write | StoredWrite) -> bool:
    """Without a path, by the edge that only the `__start__` node of a StateGraph can have taken."""
    return write.path.endswith(START) if write.path else write.channel.startswith(("branch:", "start:"))
