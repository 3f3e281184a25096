"""The script of --repair. It is printed only if its update works on a copy of the thread, and loses nothing."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend_imports import enter_replay, running
from _shared.checkpoints.langgraph.entries import Entry
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_langgraph
from _shared.checks.resuming.graphs import Graphs
from _shared.checks.resuming.heads import head_key
from _shared.display import output
from _shared.display.text import escape, listed, shell_word
from _shared.errors import Unreadable, WrongCall
from _shared.replay.starts import exact_start
from _shared.replay.subject import Subject
from _shared.settings import Backend

from . import losses
from .fingerprints import fingerprint
from .trial import Trial, examine

_SCRIPT = '''\
"""Mends a thread's history with a new checkpoint. The earlier ones stay."""
{comments}
import sys

sys.path += {paths!r}
from resume_check.writing import repairing

settings = {{
{settings}
}}
config = {{"configurable": {{"thread_id": {thread_id!r}}}}}
# It stops, and changes nothing, unless the whole thread still has this fingerprint.
with repairing(config, {fingerprint!r}, settings) as graph:
{update}
    due = graph.get_state(config).next
print("Mended. It takes a new message" + (f", or goes on at {{', '.join(due)}} with invoke(None)." if due else "."))
'''


def script(backend: Backend, wanted: str, accepted: Sequence[str]) -> str:
    """For the thread whose id is `wanted`, or starts so. `accepted` are the nodes whose work may be lost."""
    with open_langgraph(backend, "--repair") as source:
        _require_writable(source)
        settings = _settings(backend, source)
        thread_id = select_thread(source, wanted)
        as_it_was = fingerprint(source.store, thread_id)  # first, so that it is no newer than what the script rests on
        key = head_key(source, thread_id)
        thread = source.thread(thread_id)
        settings["graph"], graph = _graph(source, source.store.entries([key])[key])
        thread.graph = graph
        enter_replay(backend)
        checkpoint = thread.checkpoint(key.id)
        tasks = checkpoint.tasks or ()
        subject = Subject(backend, source, thread, None)
        start = exact_start(subject, checkpoint)
        if withheld := sorted(source.decoder.screen.withheld):
            raise Unreadable(
                f"a repair would lose the stored {listed(withheld)}: each is gone, or is no class of data",
                "bring a class back under its old name; else mend the thread by hand, or start a new one",
            )
        with running(backend, "trying the repair on a copy"):
            broken = examine(source, graph, start, thread_id, tasks)
            trial = Trial(graph, start, thread_id, broken)
            update = trial.best()
        lost = [*losses.of_the_step(subject, checkpoint, graph, broken.open_calls)]
        lost += losses.of_the_update(update, trial, tasks)
        lost += losses.of_an_approval(subject, checkpoint, trial)
    _require_accepted(lost, accepted, broken.waits)
    notes = [f"the update loses {loss.what}" for loss in dict.fromkeys(lost)]
    if broken.waits:
        notes.append("the update clears the question that waits; invoke(None) asks it again")
    if broken.stood_in_for:
        notes.append(
            f"the last reply's calls get an error as their result, and are not run: {listed(broken.open_calls)}"
        )
    for note in notes:
        output.print_note(f"note: {note}")
    comments = [*(str(breach)[:200] for breach in broken.faults[:20]), *(f"Note: {note}." for note in notes)]
    return _SCRIPT.format(
        comments="".join(f"# {escape(comment)}\n" for comment in comments),
        paths=[str(Path(__file__).resolve().parents[up]) for up in (1, 4)],
        settings="\n".join(f"    {name!r}: {value!r}," for name, value in settings.items()),
        thread_id=thread_id,
        fingerprint=as_it_was,
        update=textwrap.indent("\n".join(update.lines), "    "),
    )


def _require_writable(source: LangGraphSource) -> None:
    if source.store.kind is None:
        raise WrongCall(
            f"{source.store.label} is written only by its owner",
            "make the update with its API, by client.threads.update_state",
        )
    if not source.store.keeps_history:
        raise WrongCall("a shallow saver would replace the only checkpoint", "move to PostgresSaver first")


def _graph(source: LangGraphSource, newest: Entry) -> tuple[str, Any]:
    """The one that wrote the thread, and its name."""
    choice = Graphs(source).choices_for([newest])[newest.key.thread_id]
    if choice.name is None:
        raise WrongCall(
            f"--repair needs the graph that wrote the thread; {choice.why_none}",
            how_to_name_a_graph(source.graph.backend),
        )
    return choice.name, choice.graph


def _require_accepted(lost: Sequence[losses.Loss], accepted: Sequence[str], waits: bool) -> None:
    if refused := [loss for loss in dict.fromkeys(lost) if loss.node not in accepted]:
        go_on = "answer the interrupt that waits" if waits else "resume the thread with invoke(None)"
        names = " ".join(map(shell_word, dict.fromkeys(loss.node for loss in lost)))
        raise WrongCall(
            f"a repair now would lose {listed([loss.what for loss in refused], 800, '; ')}",
            f"{go_on}, and repair it once that step has ended; or, if that does no harm, add --accept-loss {names}",
        )


def _settings(backend: Backend, source: LangGraphSource) -> dict[str, Any]:
    """What the script is made with, so that no other folder or variable changes what it does. A URL has no password."""
    settings: dict[str, Any] = {"backend": str(backend.root), "python": sys.executable, "timeout": backend.timeout}
    if env_file := backend.settings.get("env_file"):
        settings["env_file"] = str(env_file.path)
    return settings | source.store.settings()
