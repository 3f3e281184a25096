"""Finding a repair's update, by trying each on an in-memory copy of the thread."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from _shared.checkpoints.langgraph.entries import SENDS, START
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.display.text import listed
from _shared.display.values import inert, same
from _shared.errors import Unreadable, WrongCall, describe
from _shared.events.histories import Breach, breaches
from _shared.replay.runs import copy_of
from _shared.replay.starts import Start

from .heads import messages_key
from .mending import mended

# How a key is given a whole new list depends on its reducer: what is imported for it, and the update.
_REPLACEMENTS = (
    ("from langchain_core.messages import RemoveMessage", "[RemoveMessage('__remove_all__'), *new]"),
    ("", "Overwrite(new)"),
    ("", "new"),
)
_TYPES = ("Command", "Overwrite")
IMPORTS = "from langchain_core.messages import HumanMessage, ToolMessage"


@dataclasses.dataclass(frozen=True)
class Update:
    imports: str
    expression: str
    as_node: str
    due: Sequence[str]


class Trial:
    def __init__(
        self, source: LangGraphSource, graph: Any, start: Start, thread_id: str, *, keeps_trailing: bool
    ) -> None:
        self.graph = graph
        self.start = start
        self.thread_id = thread_id
        self.config = {"configurable": {"thread_id": thread_id}}
        self.keeps_trailing = keeps_trailing  # calls that wait for an approval
        values = copy_of(graph, start, thread_id).get_state(self.config).values
        self.values = values
        self.key = messages_key(source, inert(values)) if isinstance(values, dict) else None
        self.old = values.get(self.key) if self.key else None
        self.faults = self._faults(self.old or ())
        if not self.faults:
            raise WrongCall(
                "this thread's history needs no repair", "without --repair, it says what else is in the way"
            )
        self.parts = mended(inert(self.old), self.faults)
        self.problem = "no update gives a history that providers take"

    def best(self, due: Sequence[str]) -> Update:
        """The update after which the same nodes are due. Where it answers their calls, it stands in for them."""
        has_closed = any(fault.is_trailing for fault in self.faults)
        nodes = [*(due if has_closed else ()), *reversed([node for node in self.graph.nodes if node != START]), START]
        nodes = [node for node in dict.fromkeys(nodes) if node in self.graph.nodes]
        updates = []
        for update in self._updates(nodes):
            if (has_closed and update.as_node in due) or sorted(update.due) == sorted(due):
                return update
            updates.append(update)
        if due and not self.start.values.get(SENDS):  # no edge leads there, as after a node's Command(goto=...)
            for update in self._updates(nodes, goto=due):
                if sorted(update.due) == sorted(due):
                    return update
        if idle := [update for update in updates if not update.due and not self.keeps_trailing]:
            return idle[0]
        if updates and not due:
            return updates[0]
        problem = f"no update leaves {listed(due)} due" if updates else self.problem
        raise Unreadable(
            f"no repair was found that works on a copy: {problem}", "mend it by hand, or start a new thread"
        )

    def _updates(self, nodes: Sequence[str], goto: Sequence[str] = ()) -> Iterator[Update]:
        for node in nodes:
            for imports, replacement in _REPLACEMENTS:
                if update := self._keeping_the_state(node, goto, imports, replacement):
                    yield update
                    break

    def _keeping_the_state(self, node: str, goto: Sequence[str], imports: str, replacement: str) -> Update | None:
        """An update drops what the step's finished tasks wrote, so it is tried again with those keys.

        Where that is still not the value, the key's reducer adds, and it is overwritten.
        """
        written = {self.key: replacement}
        for _ in range(3):
            expression = "{" + ", ".join(f"{key!r}: {value}" for key, value in written.items()) + "}"
            expression = f"Command(update={expression}, goto={list(goto)!r})" if goto else expression
            needed = [f"from langgraph.types import {name}" for name in _TYPES if f"{name}(" in expression]
            all_imports = "\n".join(filter(None, (imports, *needed)))
            if (state := self._try(all_imports, expression, node)) is None:
                return None
            others = (key for key in self.values if key != self.key)
            changed = [key for key in others if not same(inert(state.values.get(key)), inert(self.values[key]))]
            if not changed:
                return Update(all_imports, expression, node, state.next)
            for key in changed:
                value = f"state.values[{key!r}]"
                written[key] = f"Overwrite({value})" if key in written else value
        self.problem = f"each update would change {listed([*map(repr, changed)])}"
        return None

    def _try(self, imports: str, expression: str, node: str) -> Any:
        """Runs the very lines that the script would have. Gives the state after them, if its history is sound."""
        copy = copy_of(self.graph, self.start, self.thread_id)
        before = copy.get_state(self.config)
        names = {"state": before, "old": before.values[self.key]}
        try:
            exec(f"{IMPORTS}\n{imports}\nnew = [{', '.join(self.parts)}]\nupdate = {expression}", names)
            copy.update_state(self.config, names["update"], as_node=node)
            state = copy.get_state(self.config)
        except Exception as error:
            self.problem = describe(error)
            return None
        now = state.values[self.key]
        return state if len(now) == len(names["new"]) and not self._faults(now) else None

    def _faults(self, messages: Any) -> list[Breach]:
        return [breach for breach in breaches(inert(messages)) if not (breach.is_trailing and self.keeps_trailing)]
