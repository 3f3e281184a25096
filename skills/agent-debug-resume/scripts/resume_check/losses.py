"""The work that a repair would lose or run again. An update begins the unfinished step afresh."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from _shared.backend.graphs import node_path, subgraph_of
from _shared.checkpoints.langgraph.entries import SENDS
from _shared.checkpoints.records import Checkpoint, Task
from _shared.checks.resuming.reruns import calls_before_interrupt, runs_tools
from _shared.display.text import listed
from _shared.replay.subject import Subject

from .trial import Trial, Update


class Loss(NamedTuple):
    node: str  # the name by which --accept-loss accepts it
    what: str


def of_the_step(subject: Subject, checkpoint: Checkpoint, graph: Any, open_calls: Sequence[str]) -> Iterator[Loss]:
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


def of_the_update(update: Update, trial: Trial, tasks: Sequence[Task]) -> Iterator[Loss]:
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


def of_an_approval(subject: Subject, checkpoint: Checkpoint, trial: Trial) -> Iterator[Loss]:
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
