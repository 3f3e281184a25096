"""All recorded steps of some threads, run with this process's version of the code."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from _shared.backend.candidates import how_to_name_a_graph
from _shared.backend.graphs import LazyGraph, stored_config, subgraph_of
from _shared.checkpoints.langgraph.entries import START, Key
from _shared.checkpoints.langgraph.source import LangGraphSource
from _shared.checkpoints.langgraph.tasks import has_reducer
from _shared.checkpoints.sources import open_langgraph
from _shared.checks.resuming.graphs import Choice, Graphs
from _shared.errors import DAMAGE, WrongCall, describe
from _shared.replay.runs import Replay
from _shared.replay.subject import decoding_live
from _shared.settings import Backend

from . import marks
from .answering import keep_bound_tools
from .outcomes import Cut, Outcome, Raised, Reason, Seen, StepId
from .plan import Plan, with_file
from .recorded import RecordedCall, RecordedStep, RecordedThread
from .running import Ran, Runner, Scope
from .states import States

Outcomes = Iterator[tuple[StepId, Outcome]]


class ThreadReplay:
    def __init__(self, backend: Backend, plan: Plan) -> None:
        keep_bound_tools()
        self.backend = backend
        self.plan = plan
        self.seen = Seen()
        self._graphs = LazyGraph(backend, contextlib.ExitStack())
        self._graphs.context = plan.options.context
        self._opened = contextlib.ExitStack()
        self._sources: dict[Path | None, LangGraphSource] = {}  # the one that is open
        self._runner: Runner | None = None

    def outcomes(
        self, file: Path | None, thread_ids: Sequence[str], seeds: Sequence[int], only: Collection[Key] | None
    ) -> dict[StepId, list[Outcome]]:
        source = self._source(file)
        found: dict[StepId, list[Outcome]] = defaultdict(list)
        threads = []
        missing = set(thread_ids)
        for history in source.store.histories(thread_ids):
            missing.discard(history.thread_id)
            try:
                threads.append(RecordedThread(history))
            except DAMAGE as error:
                cut = Cut(Reason.DAMAGED, describe(error))
                found[StepId(Key(history.thread_id, "", ""), "", "", None, None)].append(Outcome(cut=cut))
        self.seen.missing |= missing
        for thread in threads:
            for step_id in thread.unsaved():
                found[step_id].append(Outcome(cut=Cut(Reason.UNSAVED)))
        for step_id, outcome in self._of_threads(source, threads, seeds, only):
            found[step_id].append(outcome)
        return dict(found)

    def _source(self, file: Path | None) -> LangGraphSource:
        if file not in self._sources:
            self._opened.close()
            source = self._opened.enter_context(open_langgraph(with_file(self.backend, file), "a replay"))
            self._graphs.before_import = source.release
            source.graph = self._graphs  # built once for all files
            self._sources = {file: source}
        self._runner = self._runner or Runner(Replay(self.backend, self.plan.options), self.seen)
        return self._sources[file]

    def _of_threads(
        self,
        source: LangGraphSource,
        threads: Sequence[RecordedThread],
        seeds: Sequence[int],
        only: Collection[Key] | None,
    ) -> Outcomes:
        choices = self._choices(source, threads)
        by_id = {thread.id: thread for thread in threads}
        steps = (step for thread in threads for step in thread.steps)
        groups = [list(group) for _, group in itertools.groupby(steps, lambda step: step.link.key)]
        self.seen.nodes.update(step.node for group in groups for step in _step_ids(group))
        groups = [group for group in groups if self._is_wanted(group, only)]
        for group, states in zip(groups, self._states(source, groups), strict=True):
            link = group[0].link
            config = {**stored_config(link.metadata, link.key.thread_id), **self.plan.options.configurable}
            choice = choices.get(link.key.thread_id, Choice())
            graph = self._graph(choice.name, config)
            if graph is None:
                yield from self._without_a_graph(group, choice)
                continue
            is_of_another = by_id[link.key.thread_id].seems_of_another(graph)
            for seed in seeds:
                for step_id, outcome in self._of_checkpoint(group, Scope(graph, states, graph.store), seed, only):
                    yield step_id, replace(outcome, is_of_another_graph=True) if is_of_another else outcome

    def _is_wanted(self, steps: Sequence[RecordedStep], only: Collection[Key] | None) -> bool:
        """For themselves, or as the way to a sub-agent's step."""
        node = self.plan.node
        of_node = (step for step in _step_ids(steps) if node is None or step.is_in(node))
        return any(only is None or step.checkpoint in only for step in of_node)

    def _choices(self, source: LangGraphSource, threads: Sequence[RecordedThread]) -> Mapping[str, Choice]:
        """Each thread's graph, if there are several. It also imports them, so that the stored classes are found."""
        if not self._graphs.choices:
            raise WrongCall(f"a replay needs the graph: {self._graphs.label}", how_to_name_a_graph(self.backend))
        choices: Mapping[str, Choice] = {}
        if len(self._graphs.choices) > 1:
            heads = source.store.entries([thread.head for thread in threads if thread.head])
            choices = Graphs(source).choices_for(list(heads.values()))
        elif first := next((step.link for thread in threads for step in thread.steps), None):
            self._graph(None, stored_config(first.metadata, first.key.thread_id))
        if len(self.backend.failures) >= len(self._graphs.choices):
            raise self.backend.failures[0]
        return choices

    def _without_a_graph(self, steps: Sequence[RecordedStep], choice: Choice) -> Outcomes:
        """If it cannot be imported or built, a turn fails as it begins."""
        failure = self._graphs.failure
        why = failure.cause if failure else choice.why_none or self._graphs.label
        has_failed = failure or any(why == other.cause for other in self.backend.failures)
        for step, outcome in _all_cut(steps, Cut(Reason.NO_GRAPH, why)):
            yield step, Outcome(error=Raised(why)) if has_failed and step.node == START else outcome

    def _graph(self, name: str | None, config: Mapping[str, Any]) -> Any:
        graph = self._graphs.for_run(name, config)
        self.seen.marks |= marks.take()
        if graph is not None and self._graphs.setting:
            self.seen.graph_names.add(self._graphs.setting.value.rpartition(":")[2])
        if self._graphs.warning:
            self.seen.lacks["the graph"] = self._graphs.warning
        return graph

    def _states(self, source: LangGraphSource, groups: Sequence[Sequence[RecordedStep]]) -> Iterator[States]:
        """For each group. They are fetched in batches, and decoded as they are needed."""
        needed = [_checkpoints(group) for group in groups]
        stream = source.store.states([key for keys in needed for key in keys])
        upcoming = None
        for keys in needed:
            values: dict[Key, Mapping[str, Any]] = {}
            with decoding_live(self.backend, source.store):
                upcoming = upcoming or next(stream, None)
                while upcoming and upcoming[0] in keys:  # one that was deleted meanwhile is left out
                    key, state = upcoming
                    values[key] = state
                    upcoming = next(stream, None) if len(values) < len(keys) else None
            source.release()
            yield States(self.backend, source, values)

    def _of_checkpoint(
        self, steps: Sequence[RecordedStep], scope: Scope, seed: int, only: Collection[Key] | None
    ) -> Outcomes:
        """The steps that ran side by side from one checkpoint, each followed by those of its sub-agents."""
        assert self._runner is not None
        runs = [self._runner.run(step, scope, seed) for step in steps]
        writers = Counter(key for ran in runs for key in ran.written)
        for step, ran in zip(steps, runs, strict=True):
            if only is None or step.link.key in only:
                yield step.id, _with_conflict(ran, writers, scope.graph)
            for call in step.calls:
                inner = _scope_inside(step, ran, call, scope)
                for _, group in itertools.groupby(call.steps, lambda inner_step: inner_step.link.key):
                    inner_steps = list(group)
                    if inner is None:
                        yield from _all_cut(inner_steps, Cut(Reason.NO_GRAPH, "the step around it did not call one"))
                    elif self._is_wanted(inner_steps, only):
                        yield from self._of_checkpoint(inner_steps, inner, seed, only)


def _checkpoints(steps: Sequence[RecordedStep]) -> dict[Key, None]:
    return dict.fromkeys(key for step in steps for key in step.checkpoints())


def _scope_inside(step: RecordedStep, ran: Ran, call: RecordedCall, scope: Scope) -> Scope | None:
    inside = replace(scope, around=step, context=ran.context)
    invocation = next((invocation for invocation in ran.invocations if invocation.call is call), None)
    if invocation is None:
        graph = subgraph_of(scope.graph, step.node)
        return replace(inside, graph=graph) if graph is not None and call.fits(graph) else None
    context = ran.context if invocation.context is None else invocation.context
    return replace(inside, graph=invocation.graph, configurable=invocation.configurable, context=context)


def _with_conflict(ran: Ran, writers: Mapping[str, int], graph: Any) -> Outcome:
    """LangGraph raises this when the parallel steps have all ended, so none of them shows it alone."""
    for key in sorted(ran.written):
        if writers[key] > 1 and has_reducer(key, graph, "") is False and not ran.outcome.error:
            error = Raised(f"InvalidUpdateError: parallel nodes write {key!r}, which has no reducer")
            return replace(ran.outcome, update=None, route=None, error=error)
    return ran.outcome


def _all_cut(steps: Sequence[RecordedStep], cut: Cut) -> Outcomes:
    return ((step, Outcome(cut=cut)) for step in _step_ids(steps))


def _step_ids(steps: Sequence[RecordedStep]) -> Iterator[StepId]:
    """With those of their sub-agents."""
    for step in steps:
        yield step.id
        for call in step.calls:
            yield from _step_ids(call.steps)
