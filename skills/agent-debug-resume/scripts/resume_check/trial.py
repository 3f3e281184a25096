"""Finding a repair's update, by trying each on an in-memory copy of the thread."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from _shared.checkpoints.langgraph.entries import SENDS, START
from _shared.checkpoints.langgraph.private import without_routers
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.records import Task
from _shared.display.text import listed
from _shared.display.values import inert, same
from _shared.errors import Unreadable, WrongCall, describe
from _shared.events.histories import Breach, breaches
from _shared.replay.runs import copy_of
from _shared.replay.starts import Start

from .heads import messages_key
from .mending import mended
from .pending import Work, pending
from .reruns import runs_tools

# How a key is given a whole new list depends on its reducer.
_REPLACEMENTS = ("[RemoveMessage('__remove_all__'), *new]", "Overwrite(new)", "new")
_MODULES = {
    "langchain_core.messages": ("AIMessage", "RemoveMessage", "ToolMessage"),
    "langgraph.types": ("Command", "Overwrite", "Send"),
}
_READ_SENDS = f"sends = graph.checkpointer.get_tuple(config).checkpoint['channel_values'][{SENDS!r}]"
_CLEAR_WHAT_IS_DUE = "graph.update_state(config, None, as_node='__end__')"


@dataclasses.dataclass(frozen=True)
class Route:
    """What decides the nodes that are due after an update."""

    as_node: str
    goto: Sequence[str] = ()  # as Python expressions
    ends: bool = False  # nothing is to be due, wherever that node leads


@dataclasses.dataclass(frozen=True)
class Update:
    lines: Sequence[str]  # of Python, in which `graph` and `config` are given
    due: Sequence[str]
    dropped: Sequence[str]  # the nodes whose work lay ahead, and does no longer
    added: Sequence[str]


class Trial:
    def __init__(
        self, source: LangGraphSource, graph: Any, start: Start, thread_id: str, tasks: Sequence[Task]
    ) -> None:
        self.graph = graph
        self.start = start
        self.thread_id = thread_id
        self.config = {"configurable": {"thread_id": thread_id}}
        self.waits = any(task.interrupts and not task.finished for task in tasks)
        copy = copy_of(graph, start, thread_id)
        self.sends = copy.checkpointer.get_tuple(self.config).checkpoint["channel_values"].get(SENDS) or []
        state = copy.get_state(self.config)
        self.values = state.values
        # At a breakpoint of the graph's own, the last reply's calls wait for a person too.
        self.is_paused = not tasks and any(node in graph.interrupt_before_nodes for node in state.next)
        key = messages_key(source, inert(self.values)) if isinstance(self.values, dict) else None
        old = inert(self.values.get(key) or []) if key else []
        self.open_calls = [breach.name or "" for breach in breaches(old) if breach.is_trailing]
        self.faults = self._faults(old)
        if key is None or not self.faults:
            raise WrongCall(
                "this thread's history needs no repair", "without --repair, it says what else is in the way"
            )
        self.key = key
        self.parts = mended(old, self.faults)
        ahead = pending(copy, self.config, {task.id for task in tasks if task.finished}, key)
        # An update that answers the last reply's calls stands in for the node that would have run them.
        closes_calls = any(fault.is_trailing for fault in self.faults)
        due = dict.fromkeys(work.node for work, _ in ahead if not work.waits_for)
        self.stood_in_for = [node for node in due if closes_calls and runs_tools(graph, node)]
        self.ahead = [(work, place) for work, place in ahead if work.node not in self.stood_in_for]
        self.problem = "no update gives a history that providers take"

    def best(self) -> Update:
        """The update after which the same work lies ahead, or else the nearest to that."""
        updates = []
        for update in filter(None, map(self._update, self._routes())):
            if not (update.dropped or update.added):
                return update
            updates.append(update)
        if not updates:
            raise Unreadable(
                f"no repair was found that works on a copy: {self.problem}", "mend it by hand, or start a new thread"
            )
        return min(updates, key=lambda update: (len(update.added), len(update.dropped)))

    def _routes(self) -> Iterator[Route]:
        """The script runs no router, so it names the nodes that are due unless plain edges lead to just those."""
        due = [(work, place) for work, place in self.ahead if not work.waits_for and work.node != START]
        goto = [repr(work.node) if place is None else self._send(place) for work, place in due]
        for node in (node for node in self.stood_in_for if node in self.graph.nodes):
            if (targets := self._targets_of(node)) is not None:
                yield Route(node, list(dict.fromkeys([*map(repr, targets), *goto])))
        if not self.stood_in_for:
            nodes = [*reversed([node for node in self.graph.nodes if node != START]), START]
            yield from map(Route, nodes)
            yield from (Route(node, goto, ends=not goto) for node in nodes)

    def _send(self, place: int) -> str:
        """One that hands the history over gets the mended one."""
        given = self.sends[place].arg
        if isinstance(given, dict) and same(inert(given.get(self.key)), inert(self.values[self.key])):
            return f"Send(sends[{place}].node, sends[{place}].arg | {{{self.key!r}: new}})"
        return f"sends[{place}]"

    def _targets_of(self, node: str) -> list[str] | None:
        """Where its edges lead from the mended history. Its routers run here, under the guard."""
        for replacement in _REPLACEMENTS:
            if copy := self._after(self._lines(Route(node), {self.key: replacement}), self.graph):
                ahead = pending(copy, self.config, (), self.key)
                return [work.node for work, place in ahead if place is None and not work.waits_for]
        return None

    def _update(self, route: Route) -> Update | None:
        return next(filter(None, (self._keeping_the_state(route, replacement) for replacement in _REPLACEMENTS)), None)

    def _keeping_the_state(self, route: Route, replacement: str) -> Update | None:
        """An update drops what the step's finished tasks wrote, so it is tried again with those keys.

        Where that is still not the value, the key's reducer adds, and it is overwritten.
        """
        written = {self.key: replacement}
        for _ in range(3):
            lines = self._lines(route, written)
            if (copy := self._after(lines, without_routers(self.graph))) is None:
                return None
            values = copy.get_state(self.config).values
            others = (key for key in self.values if key != self.key)
            changed = [key for key in others if not same(inert(values.get(key)), inert(self.values[key]))]
            if not changed:
                return self._compared(lines, [work for work, _ in pending(copy, self.config, (), self.key)])
            for key in changed:
                value = f"state.values[{key!r}]"
                written[key] = f"Overwrite({value})" if key in written else value
        self.problem = f"each update would change {listed([*map(repr, changed)])}"
        return None

    def _lines(self, route: Route, written: dict[str, str]) -> list[str]:
        update = "{" + ", ".join(f"{key!r}: {value}" for key, value in written.items()) + "}"
        if route.goto:
            update = f"Command(update={update}, goto=[{', '.join(route.goto)}])"
        lines = ["state = graph.get_state(config)", f"old = state.values[{self.key!r}]"]
        lines += ["new = [", *(f"    {part}," for part in self.parts), "]"]
        if any("sends[" in target for target in route.goto):
            lines.append(_READ_SENDS)
        lines.append(f"graph.update_state(config, {update}, as_node={route.as_node!r})")
        if route.ends:
            lines.append(_CLEAR_WHAT_IS_DUE)
        return [*_imports("\n".join(lines)), "", *lines]

    def _after(self, lines: Sequence[str], graph: Any) -> Any:
        """A copy on which the very lines of the script have run, if its history is then sound."""
        copy = copy_of(graph, self.start, self.thread_id)
        names = {"graph": copy, "config": self.config}
        try:
            exec("\n".join(lines), names)
            now = copy.get_state(self.config).values[self.key]
        except Exception as error:
            self.problem = describe(error)
            return None
        return copy if len(now) == len(names["new"]) and not self._faults(inert(now)) else None

    def _compared(self, lines: Sequence[str], now_ahead: Collection[Work]) -> Update:
        before, after = Counter(work for work, _ in self.ahead), Counter(now_ahead)
        # What follows the node that it stands in for is new work, unless that is the node itself.
        added = [work.node for work in after - before if not self.stood_in_for or work.node in self.stood_in_for]
        due = [work.node for work in after if not work.waits_for]
        return Update(lines, due, sorted({work.node for work in before - after}), sorted(set(added)))

    def _faults(self, messages: Sequence[Any]) -> list[Breach]:
        """Calls that wait for an approval are none."""
        return [breach for breach in breaches(messages) if not (breach.is_trailing and (self.waits or self.is_paused))]


def _imports(code: str) -> Iterator[str]:
    for module, names in _MODULES.items():
        if used := [name for name in names if f"{name}(" in code]:
            yield f"from {module} import {', '.join(used)}"
