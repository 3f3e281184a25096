"""The script of --repair. It is printed only if its update works on a copy of the thread."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import node_path
from _shared.backend_imports import enter_replay, running
from _shared.checkpoints.langgraph import steps
from _shared.checkpoints.records import Checkpoint
from _shared.checkpoints.sources import open_source, require_langgraph
from _shared.databases.discovery import find_database
from _shared.databases.urls import SqliteAddress
from _shared.display import output
from _shared.display.text import listed
from _shared.errors import WrongCall
from _shared.replay.setting_up import exact_start
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .graphs import Graphs
from .report import head_key
from .trial import IMPORTS, Trial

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


def script(backend: Backend, args: argparse.Namespace) -> str:
    if not args.thread_id or args.json or args.raw_json or args.no_graph:
        raise WrongCall("--repair prints a script for one thread", "give --thread-id, and no --json or --no-graph")
    flags = _flags(backend, args)
    with open_source(backend) as opened, contextlib.ExitStack() as exits:
        source = require_langgraph(opened, "--repair")
        key = head_key(source, args.thread_id)
        thread = source.thread(key.thread_id)
        graphs = Graphs(source, exits)
        entry = source.store.entries([key], details=True)[key]
        if (name := graphs.names_for([entry])[key.thread_id]) is None:
            raise WrongCall(
                f"--repair needs the graph that wrote the thread; {graphs.why_none()}",
                how_to_name_a_graph(graphs.lazy.backend),
            )
        if not source.store.can_be_written:
            raise WrongCall(
                f"{source.store.label} is written only by its owner",
                "make the update with its API, by client.threads.update_state",
            )
        if not source.store.keeps_history:
            raise WrongCall("a shallow saver would replace the only checkpoint", "move to PostgresSaver first")
        thread.graph = graph = graphs.loaded[name]
        enter_replay(backend)
        checkpoint = thread.checkpoint(key.id)
        subject = Subject(backend, source, thread, None)
        start = exact_start(subject, checkpoint)
        waits = any(task.interrupts and not task.finished for task in checkpoint.tasks or ())
        was_due = steps.due_nodes(entry)
        begun = _work_under_way(subject, checkpoint, was_due)
        with running(backend, "trying the repair on a copy"):
            trial = Trial(source, graph, start, thread.thread_id, keeps_trailing=waits)
            update = trial.best(was_due)
    if waits and begun:
        raise WrongCall(
            f"a repair now would lose {listed(begun, separator='; ')}",
            "answer the interrupt that waits; repair the thread once that step has ended",
        )
    notes = ["the update clears the question that waits; invoke(None) asks it again"] if waits else []
    notes += [f"the update loses {it}" for it in begun]
    if dropped := [node for node in was_due if node not in update.due]:
        notes.append(f"{listed([*map(repr, dropped)])} was due, and will not run after the update")
    for note in notes:
        output.print_note(f"note: {note}")
    return _SCRIPT.format(
        faults="".join(f"# {str(breach)[:200]!r}\n" for breach in trial.faults[:20]),
        notes="".join(f"# Note: {note}.\n" for note in notes),
        paths=[str(Path(__file__).resolve().parents[up]) for up in (1, 4)],
        flags=", ".join(f"{flag}={value!r}" for flag, value in {**flags, "graph": name}.items()),
        imports="\n    ".join([IMPORTS, *update.imports.splitlines()]),
        thread_id=thread.thread_id,
        checkpoint_id=key.id,
        key=trial.key,
        parts=",\n        ".join(trial.parts),
        update=update.expression,
        as_node=update.as_node,
    )


def _work_under_way(subject: Subject, checkpoint: Checkpoint, due: Sequence[str]) -> list[str]:
    """What only the unfinished step holds, beside the state. An update begins that step afresh."""
    found = []
    for task in checkpoint.tasks or ():
        if task.finished and task.route and task.node not in due:
            found.append(f"that {task.node!r} has finished, which {listed([*map(repr, task.route)])} waits for")
        elif task.answers and not task.finished:
            found.append(f"the answers that {task.node!r} was given")
    finished = [task.id for task in checkpoint.tasks or () if task.finished]
    for inner in subject.called_from(checkpoint.id):
        newest = inner.entry(inner.ids[0])
        if newest and (newest.step or 0) > 0 and not any(id_ in inner.namespace for id_ in finished):
            found.append(f"the steps done in {'/'.join(node_path(inner.namespace))!r}, which would run again")
    return found


def _flags(backend: Backend, args: argparse.Namespace) -> dict[str, str]:
    """What makes the script find the same backend and database. Of a URL on the command line, all but the password."""
    flags = {"backend": str(backend.root)}
    flags |= {"env_file": os.path.abspath(args.env_file)} if args.env_file else {}
    flags |= {"schema": args.schema} if args.schema else {}
    if args.db and (address := find_database(backend)):
        flags["db"] = str(address.path.absolute()) if isinstance(address, SqliteAddress) else address.shown
    return flags
