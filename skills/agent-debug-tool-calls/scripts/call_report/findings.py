"""One pass over the calls, keeping counts and a few examples."""

import collections
import fnmatch
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from _shared.analysis.excerpts import KEPT, CallShown, excerpt, shown
from _shared.events.records import ASSISTANT, ERROR, OK, TOOL, UNANSWERED, Event, Note, Refusal

from .catalogue import Catalogue, Tool, nearest_name
from .schemas import Schemas

_FAILURES_KEPT = 5  # of each run


@dataclass(frozen=True)
class Wanted:
    """Who asks for failed calls is also told of those that never got an answer."""

    tool: str | None  # a name or a pattern
    outcome: str | None
    non_zero: bool

    def has_name(self, name: str) -> bool:
        return not self.tool or name == self.tool or fnmatch.fnmatchcase(name, self.tool)


@dataclass(frozen=True)
class Unknown:
    tool: str
    count: int
    kind: str  # tool, or a shell's command
    refused: int  # by the runtime's own reply
    succeeded: int  # and so the list may be incomplete
    nearest: str | None
    server: str | None  # or the file or node that has the nearest
    example: CallShown


@dataclass
class Misfit:
    tool: str
    field: str
    problem: str
    example: CallShown
    count: int = 0


@dataclass(frozen=True)
class Failure:
    call: CallShown
    later_success_with_other_arguments: bool
    reply: str | None  # the last of its own turn; None if the turn does not end with one


@dataclass(frozen=True)
class Ending:
    run: str
    final_message: str | None  # of the turn of the last failure; None: it does not end with one, or it is not recorded
    where: str | None
    failure_count: int
    failures: Sequence[Failure]


@dataclass(slots=True)
class _Name:
    example: Event
    count: int = 0
    refused: int = 0
    succeeded: int = 0
    by_inner_agents: int = 0
    offered: tuple[str, ...] = ()


@dataclass(slots=True)
class _Run:
    failures: list[Event] = field(default_factory=list)
    forgotten: int = 0
    successes: dict[str | None, int] = field(default_factory=dict)  # the seq of each tool's last
    last: dict[int, Event] = field(default_factory=dict)  # the last reply or call of each turn that has a failure


class Findings:
    """Only the calls that are `wanted` are counted. The others still show that a tool exists, or worked later."""

    def __init__(self, catalogue: Catalogue, wanted: Wanted, limit: int | None) -> None:
        self.catalogue = catalogue
        self.wanted = wanted
        self.schemas = Schemas()
        self.counts: dict[tuple[str, str], int] = collections.defaultdict(int)  # by tool and outcome
        self.all_calls = 0
        self.listed: collections.deque[Event] = collections.deque(maxlen=limit)
        self.unanswered: collections.deque[Event] = collections.deque(maxlen=limit)
        self.unanswered_count = 0
        self.run_again: collections.Counter[str] = collections.Counter()  # by tool
        self.misfits: dict[tuple[str, str, str], Misfit] = {}
        self._called: set[str] = set()
        self._worked: set[str] = set()
        self._names: dict[tuple[str, str], _Name] = {}
        self._runs: dict[str, _Run] = {}  # those with a failure
        self._find = functools.cache(catalogue.find)

    def read(self, events: Iterable[Event], by_time: Callable[[], bool]) -> None:
        for event in events:
            if event.kind == TOOL:
                self._add(event, by_time)
            if event.kind in (TOOL, ASSISTANT) and (run := self._runs.get(event.thread_id)):
                last = run.last.get(event.turn)
                if (
                    last
                    and last.seq < event.seq
                    and last.branch == event.branch
                    and Note.MORE_TOKENS not in event.notes
                ):
                    run.last[event.turn] = event

    def _add(self, call: Event, by_time: Callable[[], bool]) -> None:
        name, outcome = call.name or "", call.outcome or ""
        self.all_calls += 1
        self._called.add(name)
        refusal = call.refusal
        if outcome == OK and refusal is None:
            self._worked.add(name)
            if run := self._runs.get(call.thread_id):
                self._succeeded(run, call, by_time)
        if not self.wanted.has_name(name):
            return
        if outcome == UNANSWERED and self.wanted.outcome in (None, ERROR, UNANSWERED):
            self.unanswered.append(call)
            self.unanswered_count += 1
        if self.wanted.outcome not in (None, outcome) or (self.wanted.non_zero and not call.exit_code):
            return
        self.counts[name, outcome] += 1
        self.listed.append(call)
        if Note.MAY_HAVE_RUN_AGAIN in call.notes:
            self.run_again[name] += 1
        tool = self._find(name) if self.catalogue.tools else None
        if refusal or (self.catalogue.tools and tool is None):
            self._add_unknown(call, refusal)
        if tool:
            self._check_arguments(call, tool)
        if outcome == ERROR or refusal:
            self._add_failure(call)

    def _add_unknown(self, call: Event, refusal: Refusal | None) -> None:
        key = (refusal.name, refusal.kind) if refusal else (call.name or "", "tool")
        name = self._names.get(key) or self._names.setdefault(key, _Name(excerpt(call)))
        name.count += 1
        name.refused += refusal is not None
        name.succeeded += call.outcome == OK and refusal is None
        name.by_inner_agents += bool(call.lane)
        name.offered = (refusal and refusal.offered) or name.offered

    def _check_arguments(self, call: Event, tool: Tool) -> None:
        # An agent that is itself a tool has tools that the graph does not show, perhaps of the same name.
        if call.lane and call.outcome == OK and tool.is_in_graph:
            return
        for problem in self.schemas.problems(tool, call.arguments):
            key = call.name or "", *problem
            if key not in self.misfits:
                self.misfits[key] = Misfit(*key, shown(excerpt(call)))
            self.misfits[key].count += 1

    def _add_failure(self, call: Event) -> None:
        run = self._runs.setdefault(call.thread_id, _Run())
        run.forgotten += len(run.failures) >= _FAILURES_KEPT
        run.failures[:] = [*run.failures[1 - _FAILURES_KEPT :], excerpt(call)]
        run.last = {failure.turn: run.last.get(failure.turn, failure) for failure in run.failures}

    def unproven(self) -> list[str]:
        """With no tool list: the names that never worked, and that no runtime's reply explains."""
        failed = {tool for tool, outcome in self.counts if outcome in (ERROR, UNANSWERED)}
        refused = {tool for tool, kind in self._names if kind == "tool"}
        exist = {name.example.name for (_, kind), name in self._names.items() if kind == "command"}
        return [] if self.catalogue.tools else sorted(failed - self._worked - refused - exist)

    def unknown(self) -> tuple[list[Unknown], list[str]]:
        """The names that do not exist, and the names that a graph lacks although they may be another graph's."""
        is_partial = not self.catalogue.is_named and any(self._find(tool) is None for tool in self._worked)
        is_foreign = not self.catalogue.is_named and not any(self._find(tool) for tool in self._called)
        has_graph = any(tool.is_in_graph for tools in self.catalogue.tools.values() for tool in tools)
        worked = sorted(self._worked)
        found, unlisted = list[Unknown](), list[str]()
        for (called, kind), name in sorted(self._names.items(), key=lambda pair: -pair[1].count):
            is_hidden = has_graph and name.by_inner_agents == name.count  # a graph does not show a tool's own tools
            if not name.refused and (is_partial or is_foreign or is_hidden or self.catalogue.may_lack(called)):
                unlisted.append(called)
                continue
            nearest = server = None
            if kind == "tool" and len(found) < 200:
                tool = None if (is_partial or is_foreign) else self.catalogue.nearest(called)
                others = [it for it in name.offered or worked if it != called]
                nearest, server = (tool.name, tool.home) if tool else (nearest_name(called, others), None)
            found.append(
                Unknown(called, name.count, kind, name.refused, name.succeeded, nearest, server, shown(name.example))
            )
        return found, unlisted

    def endings(self, limit: int | None) -> tuple[int, list[Ending]]:
        """Threads that ended with a failed call. First come those whose tool never worked again."""
        runs = [pair for pair in reversed(self._runs.items()) if pair[1].failures]
        runs.sort(key=lambda pair: all(_worked_later(pair[1], call) for call in pair[1].failures))
        return len(runs), [_ending(name, run) for name, run in runs[:limit]]

    def _succeeded(self, run: _Run, call: Event, by_time: Callable[[], bool]) -> None:
        earlier = [failure for failure in run.failures if failure.name == call.name]
        if earlier and by_time():
            earlier = [failure for failure in earlier if (failure.time or 0) <= (call.time or 0)]
        if earlier:
            run.successes[call.name] = call.seq
            repeated = [failure for failure in earlier if _core(failure.arguments) == _core(call.arguments)]
            run.failures[:] = [failure for failure in run.failures if failure not in repeated]


def _core(arguments: Any) -> Any:
    """Without the caption that coding agents write anew for each command."""
    has_caption = isinstance(arguments, dict) and "description" in arguments
    return {key: it for key, it in arguments.items() if key != "description"} if has_caption else arguments


def _worked_later(run: _Run, call: Event) -> bool:
    return run.successes.get(call.name, -1) > call.seq


def _reply_after(run: _Run, call: Event) -> Event | None:
    last = run.last[call.turn]
    return last if last.kind == ASSISTANT and last.text and not last.requests else None


def _ending(name: str, run: _Run) -> Ending:
    replies = [_reply_after(run, call) for call in run.failures]
    texts = [reply.text[:KEPT] if reply and reply.text else None for reply in replies]
    failures = [
        Failure(shown(call), _worked_later(run, call), text) for call, text in zip(run.failures, texts, strict=True)
    ]
    return Ending(name, texts[-1], replies[-1].where if replies[-1] else None, len(failures) + run.forgotten, failures)
