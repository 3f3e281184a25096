"""The script of --repair. Its update is tried on an in-memory copy of the thread before it is printed."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend_imports import enter_replay, running
from _shared.checkpoints.langgraph import steps
from _shared.checkpoints.langgraph.entries import SENDS, START
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.sources import open_source, require_langgraph
from _shared.databases.discovery import find_database
from _shared.databases.urls import SqliteAddress
from _shared.display import output
from _shared.display.text import listed
from _shared.display.values import inert
from _shared.errors import Unreadable, WrongCall, describe
from _shared.events.histories import Breach, breaches
from _shared.replay.runs import copy_of
from _shared.replay.setting_up import exact_start
from _shared.replay.starts import Start
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .graphs import Graphs
from .heads import messages_key
from .mending import mended
from .report import head_key

# How a key is given a whole new list depends on its reducer: what is imported for it, and the update.
_REPLACEMENTS = (
    ("from langchain_core.messages import RemoveMessage", "[RemoveMessage('__remove_all__'), *new]"),
    ("from langgraph.types import Overwrite", "Overwrite(new)"),
    ("", "new"),
)
_IMPORTS = "from langchain_core.messages import HumanMessage, ToolMessage"
_SCRIPT = '''\
"""Mends a thread's history with one new checkpoint. The earlier ones stay. Run it with the backend's Python."""
{faults}{notes}
import sys

sys.path += {paths!r}
from resume_check.writing import graph_on_its_database

with graph_on_its_database({flags}) as graph:
    {imports}

    config = {{"configurable": {{"thread_id": {thread_id!r}}}}}
    state = graph.get_state(config)
    if (state.config or {{}}).get("configurable", {{}}).get("checkpoint_id") != {checkpoint_id!r}:
        sys.exit("Nothing was changed: the thread has moved on since this script was made. Make it again.")
    old = state.values[{key!r}]
    new = [
        {parts},
    ]
    graph.update_state(config, {update}, as_node={as_node!r})
    due = graph.get_state(config).next
print("Mended. It takes a new message" + (f", or goes on at {{', '.join(due)}} with invoke(None)." if due else "."))
'''


@dataclasses.dataclass(frozen=True)
class _Update:
    imports: str
    expression: str
    as_node: str
    due: Sequence[str]


def script(backend: Backend, args: argparse.Namespace) -> str:
    if not args.thread_id or args.json or args.raw_json or args.no_graph:
        raise WrongCall("--repair prints a script for one thread", "give --thread-id, and no --json or --no-graph")
    flags = _flags(backend, args)
    with open_source(backend) as opened, contextlib.ExitStack() as exits:
        source = require_langgraph(opened, "--repair")
        thread = source.thread(head_key(source, args.thread_id).thread_id)
        graphs, entry = (
            Graphs(source.graph, exits),
            source.store.entries([key := head_key(source, thread.thread_id)], details=True)[key],
        )
        if (name := graphs.name_for(entry)) is None:
            raise WrongCall(
                f"--repair needs the graph that wrote the thread; {graphs.why_none()}",
                how_to_name_a_graph(graphs.lazy.backend),
            )
        if not source.store.can_be_written:
            raise WrongCall(f"{source.store.label} is written only by its owner", "make the update through that")
        if not source.store.keeps_history:
            raise WrongCall("a shallow saver would replace the only checkpoint", "move to PostgresSaver first")
        thread.graph = graph = graphs.loaded[name]
        enter_replay(backend)
        checkpoint = thread.checkpoint(key.id)
        start = exact_start(Subject(backend, source, thread, None), checkpoint)
        waits = any(task.interrupts and not task.finished for task in checkpoint.tasks or ())
        with running(backend, "trying the repair on a copy"):
            trial = _Trial(source, graph, start, thread.thread_id, keeps_trailing=waits)
            update = trial.best(steps.due_nodes(entry))
    notes = ["the update clears the question that waits; invoke(None) asks it again"] if waits else []
    if dropped := [node for node in steps.due_nodes(entry) if node not in update.due]:
        notes.append(f"{listed([*map(repr, dropped)])} was due, and will not run after the update")
    for note in notes:
        output.print_note(f"note: {note}")
    return _SCRIPT.format(
        faults="".join(f"# {str(breach)[:200]!r}\n" for breach in trial.faults[:20]),
        notes="".join(f"# Note: {note}.\n" for note in notes),
        paths=[str(Path(__file__).resolve().parents[up]) for up in (1, 4)],
        flags=", ".join(f"{flag}={value!r}" for flag, value in {**flags, "graph": name}.items()),
        imports="\n    ".join([_IMPORTS, *update.imports.splitlines()]),
        thread_id=thread.thread_id,
        checkpoint_id=key.id,
        key=trial.key,
        parts=",\n        ".join(trial.parts),
        update=update.expression,
        as_node=update.as_node,
    )


def _flags(backend: Backend, args: argparse.Namespace) -> dict[str, str]:
    """What makes the script find the same backend and database. Of a URL on the command line, all but the password."""
    flags = {"backend": str(backend.root)}
    flags |= {"env_file": os.path.abspath(args.env_file)} if args.env_file else {}
    flags |= {"schema": args.schema} if args.schema else {}
    if args.db and (address := find_database(backend)):
        flags["db"] = str(address.path.absolute()) if isinstance(address, SqliteAddress) else address.shown
    return flags


class _Trial:
    def __init__(
        self, source: LangGraphSource, graph: Any, start: Start, thread_id: str, *, keeps_trailing: bool
    ) -> None:
        self.graph = graph
        self.start = start
        self.thread_id = thread_id
        self.config = {"configurable": {"thread_id": thread_id}}
        self.keeps_trailing = keeps_trailing  # calls that wait for an approval
        values = copy_of(graph, start, thread_id).get_state(self.config).values
        self.key = messages_key(source, inert(values)) if isinstance(values, dict) else None
        self.old = values.get(self.key) if self.key else None
        self.faults = self._faults(self.old or ())
        if not self.faults:
            raise WrongCall(
                "this thread's history needs no repair", "without --repair, it says what else is in the way"
            )
        self.parts = mended(inert(self.old), self.faults)
        self.problem = "no update gives a history that providers take"

    def best(self, due: Sequence[str]) -> _Update:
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

    def _updates(self, nodes: Sequence[str], goto: Sequence[str] = ()) -> Iterator[_Update]:
        for node in nodes:
            for imports, replacement in _REPLACEMENTS:
                expression = f"{{{self.key!r}: {replacement}}}"
                if goto:
                    imports = f"{imports}\nfrom langgraph.types import Command".strip()
                    expression = f"Command(update={expression}, goto={list(goto)!r})"
                if (due := self._try(imports, expression, node)) is not None:
                    yield _Update(imports, expression, node, due)
                    break

    def _try(self, imports: str, expression: str, node: str) -> Sequence[str] | None:
        """Runs the very lines that the script would have."""
        copy = copy_of(self.graph, self.start, self.thread_id)
        names = {"old": copy.get_state(self.config).values[self.key]}
        try:
            exec(f"{_IMPORTS}\n{imports}\nnew = [{', '.join(self.parts)}]\nupdate = {expression}", names)
            copy.update_state(self.config, names["update"], as_node=node)
            state = copy.get_state(self.config)
        except Exception as error:
            self.problem = describe(error)
            return None
        now = state.values[self.key]
        return state.next if len(now) == len(names["new"]) and not self._faults(now) else None

    def _faults(self, messages: Any) -> list[Breach]:
        return [breach for breach in breaches(inert(messages)) if not (breach.is_trailing and self.keeps_trailing)]
