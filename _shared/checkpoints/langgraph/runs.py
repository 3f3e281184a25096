"""Which invocation of the graph each checkpoint and step belongs to, and how each invocation ended."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...events.records import Status
from .entries import Key, Link
from .layout import Layout, owner_of
from .step_facts import Step
from .steps import is_one_step
from .tasks import standing_of

_OWN_METADATA = ("source", "step", "parents", "writes", "thread_id", "counters_since_delta_snapshot")
_OWN_PREFIXES = ("langgraph_", "checkpoint_", "delta_", "ls_", "__")


@dataclass(slots=True)
class Invocation:
    id: str | None
    metadata: Mapping[str, Any]  # what the backend passed, without LangGraph's own


class Runs:
    """A run's id is the stored one, else that of the first checkpoint that it made."""

    def __init__(self, layout: Layout, steps: Mapping[Key, Step]) -> None:
        self.layout = layout
        self.steps = steps
        self._ids: dict[Key, str | None] = {}
        self._latest: dict[Key, str | None] = {}  # to work on the step from a root's checkpoint, if a subgraph tells
        self._resumed_inside = {root for key, root in layout.roots.items() if steps[key].is_resumed}
        self._stored: Mapping[str, Any] | None = None  # the steps of a run may share one
        self._metadata: Mapping[str, Any] = {}
        for link in sorted(layout.links.values(), key=lambda link: link.key.id):
            self._add(link)

    def of_checkpoint(self, link: Link) -> Invocation:
        """An `update_state` is no run."""
        return Invocation(None if link.source == "update" else self._ids[link.key], self._metadata_of(link))

    def of_step(self, step: Step) -> Invocation:
        """The one in which it ended, or the last that worked on it."""
        if step.result:
            return Invocation(self._ids[step.result.key], self._metadata_of(step.result))
        return Invocation(self._latest_at(step.link.key), self._metadata_of(step.link))

    def of_first_try(self, step: Step) -> Invocation:
        if not step.is_resumed:
            return self.of_step(step)
        is_by_a_run = step.link.source in ("loop", "input")
        metadata = self._metadata_of(step.link) if is_by_a_run else self.of_step(step).metadata
        return Invocation(self._ids[step.link.key], metadata)

    def endings(self, has_reducer: Callable[[str], bool | None]) -> dict[str | None, Status]:
        """By run, where that is known."""
        endings = {}
        for key, step in self.steps.items():
            if step.result is None and not key.namespace:
                endings[self._latest_at(key)] = standing_of(list(step.runs.values()), step.due, has_reducer).status
            elif step.result and step.tasks:
                status = _status_at_first_stop(step)
                if status and self._ids[step.result.key] != self._ids[key]:
                    endings.setdefault(self._ids[key], status)
        return endings

    def _add(self, link: Link) -> None:
        if stored := link.metadata.get("run_id"):
            run_id: str | None = str(stored)
        elif link.key.namespace:
            run_id = self._id_inside(link)
        else:
            run_id = self._id_at_the_root(link)
        self._ids[link.key] = run_id
        if link.key in self.layout.roots:
            self._latest[self.layout.roots[link.key]] = run_id

    def _id_at_the_root(self, link: Link) -> str | None:
        """`durability="exit"` saves one checkpoint a run, so one after a gap is another run's."""
        step = self.steps.get(link.parent)
        is_result = self.layout.first_results.get(link.parent) is link
        if step is None or not is_result or not is_one_step(link, step.link) or link.parent not in self._ids:
            return link.key.id
        latest = self._latest_at(link.parent)
        return link.key.id if step.is_resumed and latest == self._ids[link.parent] else latest

    def _id_inside(self, link: Link) -> str | None:
        """One resume shows at every depth and in every parallel subgraph; the first to show it begins the run."""
        root = self.layout.roots.get(link.key)
        if root is None or root not in self._ids:
            return None
        outer = self.steps[root]
        latest = self._latest_at(root)
        step = self.steps.get(link.parent)
        if step and self.layout.roots.get(link.parent) == root:
            has_ended_a_run = outer.is_resumed or bool(outer.tasks)  # else a retry policy took the subgraph up
            is_new = step.is_resumed and has_ended_a_run and self._ids.get(link.parent) == latest
        else:
            task_id = owner_of(link.key.namespace.partition("|")[0])
            began_later = root not in self._resumed_inside and not outer.has_ended_at_first_try(task_id)
            is_new = outer.is_resumed and began_later and latest == self._ids[root]
        return link.key.id if is_new else latest

    def _latest_at(self, key: Key) -> str | None:
        return self._latest.get(key) or self._ids[key]

    def _metadata_of(self, link: Link) -> Mapping[str, Any]:
        """The events of a run get one and the same mapping."""
        if link.metadata is not self._stored or link.key.namespace:
            self._stored = link.metadata
            found = self._metadata_inside(link) if link.key.namespace else _users_part(link)
            if found != self._metadata:
                self._metadata = found
        return self._metadata

    def _metadata_inside(self, link: Link) -> dict[str, Any]:
        """A subgraph's call may span several runs. It inherits their metadata, and adds keys of its own."""
        root = self.layout.root_of(link)
        first = _users_part(root)
        last = _users_part(self.layout.results.get(root.key, root))
        return {name: value for name, value in link.metadata.items() if name in first or name in last} or last


def _status_at_first_stop(step: Step) -> Status | None:
    """Rows keep no order, so of a task that both raised and asked it is not known which came first."""
    stopped = [replace(run, finished=False) for run in step.runs.values() if run.has_stopped]
    if not stopped or any(run.has_asked and run.error is not None for run in stopped):
        return None
    return standing_of(stopped, None, lambda key: True).status


def _users_part(link: Link) -> dict[str, Any]:
    return {name: value for name, value in link.metadata.items() if _is_users(name)}


@functools.lru_cache(maxsize=1000)
def _is_users(name: str) -> bool:
    return name not in _OWN_METADATA and not name.startswith(_OWN_PREFIXES)
