"""Finding a repair's update, by trying each on an in-memory copy of the thread."""

import dataclasses
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from _shared.checkpoints.langgraph.entries import SENDS, START
from _shared.checkpoints.langgraph.private import without_routers
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.langgraph.steps import target_of
from _shared.checkpoints.records import Task
from _shared.checks.resuming.heads import messages_key
from _shared.checks.resuming.reruns import runs_tools
from _shared.display import Display
from _shared.display.text import listed
from _shared.display.values import inert, same
from _shared.errors import Unreadable, WrongCall, describe
from _shared.events.histories import PAIRING_RULES, Breach, breaches
from _shared.events.provider_rules import faults_in
from _shared.replay.runs import copy_of
from _shared.replay.starts import Start

from .mending import mended

# How a key is given a whole new list depends on its reducer.
_REPLACEMENTS = ("[RemoveMessage('__remove_all__'), *new]", "Overwrite(new)", "new")
_MODULES = {
    "langchain_core.messages": ("AIMessage", "RemoveMessage", "ToolMessage"),
    "langgraph.types": ("Command", "Overwrite", "Send"),
}
_READ_SENDS = f"sends = graph.checkpointer.get_tuple(config).checkpoint['channel_values'][{SENDS!r}]"
_CLEAR_WHAT_IS_DUE = "graph.update_state(config, None, as_node='__end__')"


@dataclasses.dataclass(frozen=True)
class Work:
    """Lies ahead of a thread. It is compared before and after an update."""

    node: str
    sent: str | None = None  # the input that a Send gives it
    waits_for: str | None = None  # of a join or a deferred node that is not due yet: who has arrived
    send_index: int | None = dataclasses.field(default=None, compare=False)  # an update may move its Send


def _pending(graph: Any, config: Mapping[str, Any], finished: Collection[str], messages_key: str) -> list[Work]:
    """`finished` are the ids of tasks. The history in a Send's input is left out, since a repair changes it."""
    channels = graph.checkpointer.get_tuple(config).checkpoint["channel_values"]
    tasks = graph.get_state(config).tasks
    managed = [name for name, channel in graph.channels.items() if isinstance(channel, type)]
    found = []
    for task in tasks:
        if task.id in finished:
            continue
        match task.path[1]:
            case int(index):
                sent = _comparable(channels[SENDS][index].arg, {messages_key, *managed})
                found.append(Work(task.name, sent=sent, send_index=index))
            case str():  # anything else is a @task, which its caller starts
                found.append(Work(task.name))
    return [*found, *_not_due_yet(channels, {task.name for task in tasks})]


def _not_due_yet(channels: Mapping[str, Any], due: Collection[str]) -> Iterator[Work]:
    for channel, value in channels.items():
        node = target_of(channel)
        if node is None or node in due:
            continue
        arrived = value[0] if isinstance(value, list | tuple) else value  # with defer=True, a flag comes second
        sources = sorted(arrived) if isinstance(arrived, set) else [channel]
        yield from (Work(node, waits_for=source) for source in sources)


def _comparable(value: Any, left_out: Collection[str]) -> str:
    data = Display(show_secrets=True).data(inert(value))
    return json.dumps(_without(data, left_out), sort_keys=True)


def _without(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value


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


@dataclasses.dataclass(frozen=True)
class BrokenThread:
    """How the thread stands before its repair."""

    values: Mapping[str, Any]
    messages_key: str
    faults: Sequence[Breach]
    open_calls: Sequence[str]  # the last reply's tools that have no result
    waits: bool  # for an answer
    calls_may_wait: bool  # for a person, and so are no fault
    sends: Sequence[Any]
    stood_in_for: Sequence[str]  # the nodes that would have run the calls that the update answers
    ahead: Sequence[Work]  # beside those


def examine(source: LangGraphSource, graph: Any, start: Start, thread_id: str, tasks: Sequence[Task]) -> BrokenThread:
    """On a copy. A thread whose history is sound is refused."""
    config = {"configurable": {"thread_id": thread_id}}
    copy = copy_of(graph, start, thread_id)
    state = copy.get_state(config)
    waits = any(task.interrupts and not task.finished for task in tasks)
    is_at_breakpoint = not tasks and any(node in graph.interrupt_before_nodes for node in state.next)

    key = messages_key(source, inert(state.values)) if isinstance(state.values, dict) else None
    messages = inert(state.values.get(key) or []) if key else []
    faults = _faults_in(messages, waits or is_at_breakpoint)
    refused = faults_in(messages, " ".join(task.error for task in tasks if task.error)).refused
    if others := [str(breach) for breach in refused if breach.rule not in PAIRING_RULES]:
        raise WrongCall(
            f"a repair only pairs calls with results, and here {listed(others, 300, '; ')}",
            "mend the code that writes such messages; then remove them with update_state, or start a new thread",
        )
    if key is None or not faults:
        raise WrongCall("this thread's history needs no repair", "without --repair, it says what else is in the way")

    ahead = _pending(copy, config, {task.id for task in tasks if task.finished}, key)
    stood_in_for = []
    if any(fault.is_trailing for fault in faults):
        due = dict.fromkeys(work.node for work in ahead if not work.waits_for)
        stood_in_for = [node for node in due if runs_tools(graph, node)]
    return BrokenThread(
        state.values,
        key,
        faults,
        open_calls=[breach.name or "" for breach in breaches(messages) if breach.is_trailing],
        waits=waits,
        calls_may_wait=waits or is_at_breakpoint,
        sends=copy.checkpointer.get_tuple(config).checkpoint["channel_values"].get(SENDS) or [],
        stood_in_for=stood_in_for,
        ahead=[work for work in ahead if work.node not in stood_in_for],
    )


class Trial:
    def __init__(self, graph: Any, start: Start, thread_id: str, broken: BrokenThread) -> None:
        self.graph = graph
        self.start = start
        self.thread_id = thread_id
        self.config = {"configurable": {"thread_id": thread_id}}
        self.broken = broken
        self.key = broken.messages_key
        self.parts = mended(inert(broken.values[self.key]), broken.faults)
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
        due = [work for work in self.broken.ahead if not work.waits_for and work.node != START]
        goto = [repr(work.node) if work.send_index is None else self._send(work.send_index) for work in due]
        for node in (node for node in self.broken.stood_in_for if node in self.graph.nodes):
            if (targets := self._targets_of(node)) is not None:
                yield Route(node, list(dict.fromkeys([*map(repr, targets), *goto])))
        if not self.broken.stood_in_for:
            nodes = [*reversed([node for node in self.graph.nodes if node != START]), START]
            yield from map(Route, nodes)
            yield from (Route(node, goto, ends=not goto) for node in nodes)

    def _send(self, place: int) -> str:
        """One that hands the history over gets the mended one."""
        given = self.broken.sends[place].arg
        if isinstance(given, dict) and same(inert(given.get(self.key)), inert(self.broken.values[self.key])):
            return f"Send(sends[{place}].node, sends[{place}].arg | {{{self.key!r}: new}})"
        return f"sends[{place}]"

    def _targets_of(self, node: str) -> list[str] | None:
        """Where its edges lead from the mended history. Its routers run here, under the guard."""
        for replacement in _REPLACEMENTS:
            if copy := self._after(self._lines(Route(node), {self.key: replacement}), self.graph):
                ahead = _pending(copy, self.config, (), self.key)
                return [work.node for work in ahead if work.send_index is None and not work.waits_for]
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
            others = (key for key in self.broken.values if key != self.key)
            changed = [key for key in others if not same(inert(values.get(key)), inert(self.broken.values[key]))]
            if not changed:
                return self._compared(lines, _pending(copy, self.config, (), self.key))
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
        if len(now) != len(names["new"]) or _faults_in(inert(now), self.broken.calls_may_wait):
            return None
        return copy

    def _compared(self, lines: Sequence[str], now_ahead: Collection[Work]) -> Update:
        before = Counter(self.broken.ahead)
        after = Counter(now_ahead)
        stood_in_for = self.broken.stood_in_for
        # What follows the node that it stands in for is new work, unless that is the node itself.
        added = [work.node for work in after - before if not stood_in_for or work.node in stood_in_for]
        due = [work.node for work in after if not work.waits_for]
        return Update(lines, due, sorted({work.node for work in before - after}), sorted(set(added)))


def _faults_in(messages: Sequence[Any], calls_may_wait: bool) -> list[Breach]:
    return [breach for breach in breaches(messages) if not (breach.is_trailing and calls_may_wait)]


def _imports(code: str) -> Iterator[str]:
    for module, names in _MODULES.items():
        if used := [name for name in names if f"{name}(" in code]:
            yield f"from {module} import {', '.join(used)}"
