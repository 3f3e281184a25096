"""How a thread's checkpoints hang together: their order in time, their branches, and what followed each."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...backend.graphs import node_path
from ...events.parser import read_message
from .entries import History, Key, Link, parents_of

_NO_STEP = ("input", "update", "fork")  # the sources of checkpoints that no step made


class Layout:
    def __init__(self, history: History) -> None:
        self.history = history
        self.links = dict(sorted(history.links.items()))
        self.children: dict[Key, list[Link]] = {}
        self.roots: dict[Key, Key] = {}  # for a subgraph's checkpoint, the root's from which it was called
        self.first_results: dict[Key, Link] = {}  # a step that ran twice has two results
        self._last_inside: dict[Key, str] = {}
        for link in self.links.values():
            self._add(link)
        self.results = dict(self.first_results)  # the one whose run left the step's rows; none if it did not end
        for key, children in self.children.items():
            if len(children) > 1 and key in self.links:
                self._choose_result(key, children)
        own = [key for key in self.links if not key.namespace]
        self.head = own[-1] if own else None
        self._abandoned = self._branches([key for key in own[:-1] if key not in self.children])

    def moments(self) -> list[tuple[Key, bool]]:
        """In their order, each step by the checkpoint that it began from, and each state, which has True beside it.

        A step's write rows belong to its end, so that a subgraph's own rows come before its result in the parent.
        Checkpoint ids sort by time. At one id, deeper steps come first, and a state after the steps that made it.
        """
        ranked = [(key.id, 1, key, True) for key in self.history.states]
        for key in self.links:
            result = self.first_results.get(key)
            end = result.key.id if result else max(key.id, self._last_inside.get(key, "")) + "~"
            depth = key.namespace.count("|") + 1 if key.namespace else 0
            ranked.append((end, -depth, key, False))
        return [(key, is_state) for _, _, key, is_state in sorted(ranked)]

    def root_of(self, link: Link) -> Link:
        """The root graph's checkpoint from which a subgraph was called; without one, the checkpoint itself."""
        return self.links.get(self.roots.get(link.key, link.key), link)

    def followers(self, key: Key) -> set[str | None]:
        """The sources of the checkpoints that came next."""
        return {child.source for child in self.children.get(key, ())}

    def update_after(self, key: Key) -> Link | None:
        """The update whose rows hang on this checkpoint. Those of a later one were dropped as copies."""
        for child in self.children.get(key, ()):
            if child.source == "update":
                return child
        return None

    def branch_of(self, key: Key, *, of_step: bool) -> str | None:
        """The head of the abandoned branch that a checkpoint is on, or the step from it."""
        if not self._abandoned:
            return None
        root = self.roots.get(key, key)
        result = self.results.get(root) if of_step or root != key else None
        return self._abandoned.get(result.key if result else root)

    def _add(self, link: Link) -> None:
        if link.parent.id:
            self.children.setdefault(link.parent, []).append(link)
            if link.source not in _NO_STEP:
                self.first_results.setdefault(link.parent, link)
        if link.key.namespace:
            for namespace, id_ in parents_of(link).items():
                caller = Key(link.key.thread_id, namespace, id_)
                self._last_inside[caller] = max(link.key.id, self._last_inside.get(caller, ""))
                if not namespace:
                    self.roots[link.key] = caller

    def _choose_result(self, key: Key, children: list[Link]) -> None:
        """Where two runs raced through a step, its rows are those of the run whose state has their messages."""
        written = _message_ids(write.value for write in self.history.writes.get(key, ()))
        children.sort(
            key=lambda child: written.isdisjoint(_message_ids(self.history.states.get(child.key, {}).values()))
        )
        if key in self.results:
            self.results[key] = next(child for child in children if child.source not in _NO_STEP)

    def _branches(self, other_heads: list[Key]) -> dict[Key, str]:
        if not other_heads or self.head is None:
            return {}
        current = set(self._line(self.head))
        return {key: head.id for head in other_heads for key in self._line(head) if key not in current}

    def _line(self, key: Key) -> Iterator[Key]:
        for _ in self.links:  # parents may form a cycle
            if key not in self.links:
                return
            yield key
            key = self.links[key].parent


def owner_of(namespace: str) -> str:
    """The task that a subgraph runs in, or its node if the namespace has no task id."""
    last = next((part for part in reversed(namespace.split("|")) if not part.isdigit()), "")
    return last.partition(":")[2] or last


def graph_path(namespace: str) -> str:
    return "/".join(node_path(namespace)) if namespace else ""


def path_of(namespace: str, node: str) -> str:
    graph = namespace and graph_path(namespace)
    return f"{graph}/{node}" if graph else node


def _message_ids(values: Iterable[Any]) -> set[str]:
    messages = (read_message(item) for value in values for item in (value if isinstance(value, list) else [value]))
    return {message.id for message in messages if message and message.id}
