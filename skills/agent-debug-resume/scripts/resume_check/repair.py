"""The script of --repair. It is printed only if its update works on a copy of the thread, and loses nothing.

An update begins the unfinished step afresh, so it may lose that step's work or run it again.
"""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import node_path, subgraph_of
from _shared.backend_imports import enter_replay, running
from _shared.checkpoints.langgraph.entries import SENDS, Entry
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.records import Checkpoint, Task
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_langgraph
from _shared.checks.resuming.graphs import Graphs
from _shared.checks.resuming.heads import head_key
from _shared.checks.resuming.reruns import calls_before_interrupt, runs_tools
from _shared.display import output
from _shared.display.text import escape, listed, shell_word
from _shared.errors import Unreadable, WrongCall
from _shared.replay.starts import exact_start
from _shared.replay.subject import Subject
from _shared.settings import Backend

from .fingerprints import fingerprint
from .trial import Trial, Update, examine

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


class Loss(NamedTuple):
    node: str  # the name by which --accept-loss accepts it
    what: str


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
        lost = [*losses_of_the_step(subject, checkpoint, graph, broken.open_calls)]
        lost += losses_of_the_update(update, trial, tasks)
        lost += losses_of_an_approval(subject, checkpoint, trial)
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


def _require_accepted(lost: Sequence[Loss], accepted: Sequence[str], waits: bool) -> None:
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


def losses_of_the_step(
    subject: Subject, checkpoint: Checkpoint, graph: Any, open_calls: Sequence[str]
) -> Iterator[Loss]:
    """What only the unfinished step holds, beside the state. `open_calls` names the last reply's tools."""
    tasks = checkpoint.tasks or ()
    yield from _inside_tasks(tasks, graph, "", open_calls)
    finished = [task.id for task in tasks if task.finished]
    for inner in subject.called_from(checkpoint.id):
        if any(task_id in inner.namespace for task_id in finished):
            continue
        path = "/".join(node_path(inner.namespace))
        newest = inner.checkpoint(inner.ids[0])
        has_ended_a_node = any(task.finished and not task.node.startswith("__") for task in newest.tasks or ())
        if (newest.step or 0) > 0 or has_ended_a_node:
            yield Loss(path, f"the steps done in {path!r}, which would run again")
        yield from _inside_tasks(newest.tasks or (), subgraph_of(graph, inner.namespace), f"{path}/", ())


def losses_of_the_update(update: Update, trial: Trial, tasks: Sequence[Task]) -> Iterator[Loss]:
    for node in update.dropped:
        yield Loss(node, f"the run of {node!r} that is due")
    for node in update.added:
        yield Loss(node, f"its place: {node!r} is not due, and would run")
    edges = getattr(getattr(trial.graph, "builder", None), "edges", ())
    leads_to = {end for start, end in edges if start in update.due}
    leads_to.update(update.due if trial.broken.stood_in_for else ())
    _, contents = trial.start.exact[0]
    # A join counts who has arrived, and a Send has an input of its own, so no other task makes up for those.
    unique = {write.task_id for write in contents.writes if write.channel == SENDS or write.channel.startswith("join:")}
    for task in (task for task in tasks if task.finished and not task.is_call):
        # A tool node's router takes no notice of which of its calls came last.
        is_routed_again = task.node in update.due and runs_tools(trial.graph, task.node)
        lost = [target for target in task.route if task.id in unique or not (is_routed_again or target in leads_to)]
        if lost:
            yield Loss(
                task.node, f"that {task.node!r} has finished, so that {listed([*map(repr, lost)])} would not run"
            )


def losses_of_an_approval(subject: Subject, checkpoint: Checkpoint, trial: Trial) -> Iterator[Loss]:
    """Calls that get an error as their result, although a person's answer has just let them go ahead."""
    if trial.broken.stood_in_for and checkpoint.parent_id in subject.thread.ids:
        before = subject.thread.checkpoint(checkpoint.parent_id)
        if any(task.answers for task in before.tasks or ()):
            for node in trial.broken.stood_in_for:
                yield Loss(node, f"the approved calls of {node!r}, which would not run")


def _inside_tasks(tasks: Sequence[Task], graph: Any, above: str, open_calls: Sequence[str]) -> Iterator[Loss]:
    for task in tasks:
        node = above + task.node
        if task.is_call and task.finished:
            caller = above + task.node.rpartition(" of ")[2]
            yield Loss(caller, f"the results of the tasks that {caller!r} has called, which would run again")
        elif task.finished:
            continue
        elif task.answers or task.unapplied_answers:
            yield Loss(node, f"the answers that {node!r} was given")
        elif task.interrupts and (calls := _run_before_asking(graph, task, open_calls)):
            yield Loss(node, f"the question of {node!r}, and to ask it again runs {listed(calls, 150)} once more")


def _run_before_asking(graph: Any, task: Task, open_calls: Sequence[str]) -> Sequence[str]:
    if graph is None or task.node not in graph.nodes:
        return ()
    if runs_tools(graph, task.node) and task.sent is None and len(open_calls) > 1:
        return open_calls
    return calls_before_interrupt(graph.nodes[task.node], open_calls)
