"""The metadata of the run that made a checkpoint: what the backend passed, without LangGraph's own."""

import functools
from collections.abc import Mapping
from typing import Any

from .entries import Entry
from .layout import Layout

_OWN_METADATA = ("source", "step", "parents", "writes", "thread_id", "counters_since_delta_snapshot")
_OWN_PREFIXES = ("langgraph_", "checkpoint_", "delta_", "ls_", "__")


class RunMetadata:
    """The events of a run get one and the same mapping."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._stored: Mapping[str, Any] | None = None  # the steps of a run may share one
        self._last: Mapping[str, Any] = {}

    def of(self, entry: Entry) -> Mapping[str, Any]:
        if entry.metadata is not self._stored or entry.key.namespace:
            self._stored = entry.metadata
            found = self._inside(entry) if entry.key.namespace else _users_part(entry)
            if found != self._last:
                self._last = found
        return self._last

    def _inside(self, entry: Entry) -> dict[str, Any]:
        """A subgraph's call may span several runs. It inherits their metadata, and adds keys of its own."""
        root = self.layout.root_of(entry)
        runs = _users_part(root), _users_part(self.layout.result_of(root.key) or root)
        inherited = {name: value for name, value in entry.metadata.items() if any(name in run for run in runs)}
        return inherited or runs[-1]


def _users_part(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in entry.metadata.items() if _is_users(name)}


@functools.lru_cache(maxsize=1000)
def _is_users(name: str) -> bool:
    return name not in _OWN_METADATA and not name.startswith(_OWN_PREFIXES)
