"""From a thread's newest checkpoints, its subgraphs' too, to a verdict."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend.graphs import subgraph_of
from ...backend_imports import running
from ...checkpoints.langgraph.entries import RUN_TASK, SENDS, START, Contents, History, Key, Write, caller_of
from ...checkpoints.langgraph.head_status import joins_left_waiting, runs_at, status_at
from ...checkpoints.langgraph.layout import Layout, graph_path, path_of
from ...checkpoints.langgraph.source import LangGraphSource
from ...checkpoints.langgraph.step_facts import steps_of
from ...checkpoints.langgraph.steps import next_nodes
from ...checkpoints.langgraph.tasks import Standing, due_nodes, has_reducer, standing_of, tasks_of
from ...checkpoints.records import Task, WaitingJoin
from ...checkpoints.sources import open_source
from ...databases.batches import by_bytes, pages_of
from ...display.text import listed
from ...errors import did_you_mean
from ...events.histories import PAIRING_RULES, Rule
from ...events.messages import Message
from ...events.outcomes import name_and_text
from ...events.parser import read_message
from ...events.records import Status
from ...replay.subject import decoding_live
from ...settings import Backend
from . import values
from .graphs import Choice, Graphs
from .heads import Head, heads_of
from .reruns import calls_before_interrupt, runs_tools
from .verdicts import BLOCKED, CAUTION, UNKNOWN, Reason, Verdict

_PAGE = 500  # threads
_JOIN_WAITS = "a run ended while a join waited, and a resume does not run it"


@dataclass(frozen=True)
class _Level:
    """The root graph of a thread, or a subgraph call that is under way in it."""

    head: Head
    tasks: Sequence[Task]
    standing: Standing
    due: Sequence[str]
    graph: Any  # None: not known
    has_inner: bool

    @property
    def graph_path(self) -> str:
        return graph_path(self.head.entry.key.namespace)

    def path(self, node: str) -> str:
        return path_of(self.head.entry.key.namespace, node)


class Judge:
    def __init__(self, backend: Backend, source: LangGraphSource, graphs: Graphs) -> None:
        self.backend = backend
        self.source = source
        self.graphs = graphs

    def verdicts(self, keys: Sequence[Key], *, only_open: bool = True) -> Iterator[Verdict]:
        """`keys` are of the newest checkpoints of a page of threads."""
        heads = (head for head in heads_of(self.source, keys) if head.is_open or not only_open)
        for batch in by_bytes((head, head.entry.size) for head in heads):
            yield from self._of_heads(batch)

    def _of_heads(self, heads: Sequence[Head]) -> Iterator[Verdict]:
        """In a few queries."""
        roots = {head.entry.key.thread_id: head for head in heads}
        histories = {history.thread_id: history for history in self.source.store.histories(list(roots))}
        keys = [key for name, history in histories.items() for key in _under_way(history, roots[name].entry.key)]
        inner = defaultdict(list)
        for head in heads_of(self.source, keys):
            inner[head.entry.key.thread_id].append(head)
        unsettled = [head.entry for head in heads if due_nodes(head.entry) or head.breaches]
        choices = defaultdict(Choice, self.graphs.choices_for(unsettled))
        levels = {
            name: self._levels(history, [roots[name], *inner[name]], choices[name].graph)
            for name, history in histories.items()
        }
        live = self._live([level for own in levels.values() for level in own])
        newest = self.source.store.entries([key for history in histories.values() for key in _newest_inside(history)])
        ended: dict[str, list[WaitingJoin]] = defaultdict(list)
        for entry in [*(head.entry for head in heads), *newest.values()]:
            ended[entry.key.thread_id] += joins_left_waiting(entry)
        for name, own in levels.items():
            root = own[0]
            due = [level.path(node) for level in own for node in level.due if not level.has_inner]
            reasons: list[Reason] = []
            for level in own:
                reasons += self._reasons(level, histories[name], choices[name], live.get(level.head.entry.key))
            reasons += [Reason(CAUTION, _JOIN_WAITS, str(join)) for join in ended[name]]
            status = status_at(root.head.entry, root.standing.status, self.source.store)
            yield Verdict(name, status, root.head.entry.time, due, list(dict.fromkeys(reasons)))

    def _levels(self, history: History, heads: Sequence[Head], root_graph: Any) -> list[_Level]:
        """The first of `heads` is the root's."""
        root_writes = history.writes.get(heads[0].entry.key, ())
        callers = {caller_of(head.entry).namespace for head in heads[1:]}
        levels = []
        for head in heads:
            entry = head.entry
            graph = None if root_graph is None else subgraph_of(root_graph, entry.key.namespace)
            tasks = tasks_of(entry, Contents(head.values, history.writes.get(entry.key, ())), root_writes)
            reducers = functools.partial(has_reducer, graph=graph, messages_key=self.source.messages_key)
            standing = standing_of(runs_at(entry, self.source.store), next_nodes(entry), reducers)
            levels.append(_Level(head, tasks, standing, due_nodes(entry), graph, entry.key.namespace in callers))
        return levels

    def _live(self, levels: Sequence[_Level]) -> dict[Key, list[Reason]]:
        """The backend's classes are built only where there are some."""

        def is_needed(level: _Level) -> bool:
            nodes = [level.graph.nodes[node] for node in level.due if node in level.graph.nodes]
            return any(getattr(node, "mapper", None) for node in nodes) or values.has_own_classes(
                dict(level.head.values)
            )

        wanted = {level.head.entry.key: level for level in levels if level.graph is not None and is_needed(level)}
        if not wanted or self.source.store.lacks:
            return {}
        with decoding_live(self.backend, self.source.store):
            return {key: list(_of_values(wanted[key], live)) for key, live in self.source.store.states(list(wanted))}

    def _reasons(
        self, level: _Level, history: History, root: Choice, of_values: list[Reason] | None
    ) -> Iterator[Reason]:
        yield from (Reason(UNKNOWN, "a stored value cannot be read", problem) for problem in level.head.damage)
        if level.graph is not None:
            yield from _of_nodes(level)
            with running(self.backend, "looking up the stored classes"):
                code = [reason for item in level.head.values.items() for reason in values.named_code(*item)]
            yield from code
        elif level.due and root.graph is None:
            yield Reason(UNKNOWN, "its graph is not known", root.why_none)
        elif level.due and level.graph_path.partition("/")[0] in root.graph.nodes:
            yield Reason(UNKNOWN, f"the subgraph in {level.graph_path} is called where LangGraph cannot see it")
        if next_nodes(level.head.entry) is None and not level.head.damage:
            yield Reason(UNKNOWN, "which node is due is not recorded")
        if level.due and self.source.store.lacks:
            yield Reason(UNKNOWN, "its stored classes cannot be checked", self.source.store.lacks)
        if loss := self.source.store.loss(history.thread_id):
            yield Reason(UNKNOWN, "it is read only in part", loss)
        elif level.standing.node == RUN_TASK and not level.due and self.source.store.lacks:
            why = "the node may have been renamed or removed, or the run failed before its first step"
            yield Reason(UNKNOWN, "it failed, and the server's graph has no node due for it", why)
        yield from of_values or ()
        yield from _of_history(level, history)
        if not level.has_inner:
            yield from _of_tasks(level)


def judge_threads(backend: Backend, thread_ids: Sequence[str]) -> list[Verdict] | None:
    """Those of them that the store has, and that are open. None if the store is not LangGraph's."""
    with open_source(backend) as source:
        if not isinstance(source, LangGraphSource):
            return None
        judge = Judge(backend, source, Graphs(source))
        verdicts: list[Verdict] = []
        for page in pages_of(thread_ids, _PAGE):
            threads = (source.thread(name, depth=1) for name in page)
            verdicts += judge.verdicts([Key(thread.thread_id, "", thread.ids[0]) for thread in threads if thread.ids])
        return verdicts


def _newest_inside(history: History) -> list[Key]:
    """The newest checkpoint of each subgraph call."""
    return list({key.namespace: key for key in sorted(history.links) if key.namespace}.values())


def _under_way(history: History, root: Key) -> list[Key]:
    """The newest checkpoint of each subgraph call that the root's unfinished tasks have made, at any depth."""
    newest = {key.namespace: key for key in _newest_inside(history)}
    if not newest:
        return []
    steps = steps_of(Layout(history))
    open_keys = {root}
    for namespace in sorted(newest, key=len):
        caller = caller_of(history.links[newest[namespace]])
        if caller in open_keys and caller in steps:
            has_finished = any(run.finished and run.id in namespace for run in steps[caller].runs.values())
            if not has_finished:
                open_keys.add(newest[namespace])
    return sorted(open_keys - {root})


def _of_nodes(level: _Level) -> Iterator[Reason]:
    graph = level.graph
    entry = level.head.entry
    known = [node for node in graph.nodes if node != START]
    for node in level.due:
        if node not in graph.nodes:
            unused = [name for name in known if not entry.seen.get(name)]
            nearest = did_you_mean(node, known)
            detail = "" if nearest else f"nodes that this thread has not run: {listed(unused, 150)}"
            yield Reason(BLOCKED, f"the node that is due, {level.path(node)!r}, no longer exists{nearest}", detail)
    for channel in entry.held:
        if channel.startswith("join:") and channel not in graph.channels and channel.rpartition(":")[2] in level.due:
            yield Reason(BLOCKED, f"the edge that made {level.path(channel.rpartition(':')[2])!r} due no longer exists")
    if level.standing.conflicting_key in graph.channels:  # LangGraph ignores a write to a key that is gone
        yield Reason(BLOCKED, "the finished writes of its last step conflict", level.standing.error or "")


def _of_values(level: _Level, live: Mapping[str, Any]) -> Iterator[Reason]:
    stored = level.head.values
    graph = level.graph
    for key in stored:
        if key in live and (key in graph.channels or key == SENDS):
            yield from values.lost_classes(key, stored[key], live[key])
    if level.head.damage or level.head.entry.metadata.get("counters_since_delta_snapshot"):
        return  # the state is not whole
    for node in level.due:
        if node in graph.nodes and node != START and node not in (level.head.entry.sends or ()):
            yield from values.refused_input(graph, node, live)


def _of_history(level: _Level, history: History) -> Iterator[Reason]:
    """The calls of the last reply may yet be answered, unless the model itself is next."""
    trailing = [breach for breach in level.head.breaches if breach.is_trailing]
    will_answer = bool(trailing and set(level.due) - _model_nodes(history, level.head.entry.key.namespace))
    is_patched = (
        not level.due and level.graph is not None and any("PatchToolCalls" in node for node in level.graph.nodes)
    )
    where = f"in {level.graph_path}, " if level.head.entry.key.namespace else ""
    for breach in level.head.breaches:
        if breach.rule not in PAIRING_RULES:
            yield Reason(BLOCKED, f"its provider refuses its history: {breach.rule}", f"{where}{breach}")
        elif is_patched and breach.rule is Rule.NO_RESULT:
            yield Reason(CAUTION, "a call has no result, and the graph's middleware will add one", str(breach))
        elif not (breach.is_trailing and will_answer):
            call = breach.name if breach.rule is Rule.NO_RESULT else None
            kind = f"providers refuse its history: {breach.rule}"
            yield Reason(BLOCKED, kind, f"{where}{breach}", is_of_history=not where, unanswered_call=call)
    for breach in level.head.tolerated:
        yield Reason(CAUTION, f"some providers refuse its history: {breach.rule}", f"{where}{breach}")
    names = listed([breach.name or "" for breach in trailing], 150)
    if will_answer and not where and not any(task.interrupts and not task.finished for task in level.tasks):
        yield Reason(
            CAUTION, "a new message instead of a resume would leave a call with no result", names, is_of_history=True
        )
    if will_answer and len(trailing) > 1 and not level.head.entry.sends and not level.has_inner:
        for node in (node for node in level.due if runs_tools(level.graph, node)):
            yield Reason(CAUTION, f"all calls of {level.path(node)} run again, those that had finished too", names)


def _of_tasks(level: _Level) -> Iterator[Reason]:
    for task in (task for task in level.tasks if not task.finished):
        node = level.path(task.node)
        if task.unapplied_answers:
            how = "the run ended before it was used, so whoever answered may think that it went on"
            yield Reason(BLOCKED, f"an answer for {node} was stored and never applied", how)
        spec = level.graph.nodes.get(task.node) if level.graph is not None else None
        if task.interrupts and spec and (calls := calls_before_interrupt(spec)):
            yield Reason(
                CAUTION, f"{node} starts over, so what it calls before it asks will run again", listed(calls, 150)
            )
        elif task.answers:
            yield Reason(CAUTION, f"{node} starts over, so what it did after its earlier answers will run again")
    standing = level.standing
    if standing.conflicting_key is not None:
        if level.graph is None:
            yield Reason(CAUTION, "the finished writes of its last step may conflict", standing.error or "")
    elif standing.status is Status.FAILED:
        name, text = name_and_text(standing.error or "")
        yield Reason(CAUTION, f"{level.path(standing.node or '')} raised {name or 'an error'}, and may again", text)
    elif standing.status is Status.NO_OUTCOME and level.due:
        yield Reason(
            CAUTION,
            f"{listed([*map(level.path, level.due)])} left no outcome: it may be running, or be half done",
        )


def _model_nodes(history: History, namespace: str) -> set[str]:
    """Those that have been the first to write a reply, and have never written a tool's result."""
    asking = set()
    answering = set()
    seen: set[object] = set()
    for key, step in steps_of(Layout(history)).items():
        if key.namespace != namespace:
            continue
        for task_id, writes in step.writes.items():
            node = step.runs[task_id].node if task_id in step.runs else None
            for message in _messages_in(writes):
                identity = message.id or message.fingerprint
                if message.results:
                    answering.add(node)
                elif message.role == "assistant" and identity not in seen:
                    seen.add(identity)
                    asking.add(node)
    return {node for node in asking - answering if node}


def _messages_in(writes: Sequence[Write]) -> Iterator[Message]:
    for write in writes:
        items = write.value if isinstance(write.value, list) else [write.value]
        yield from filter(None, map(read_message, items))
