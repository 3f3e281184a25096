"""One pass over the calls, keeping counts and a few examples."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from _shared.analysis.excerpts import KEPT, CallShown, excerpt, shown
from _shared.analysis.unknown_tools import refusal_of
from _shared.events.records import ERROR, OK, UNANSWERED, ModelCall, Record, ToolCall

from .catalogue import Catalogue, nearest_name
from .schemas import Schemas

_FAILURES_KEPT = 5  # of each run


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


@dataclass(frozen=True)
class Ending:
    run: str
    final_message: str | None  # None: the run does not end with one, or it is not recorded
    where: str | None
    failure_count: int
    failures: Sequence[Failure]


@dataclass(slots=True)
class _Name:
    example: ToolCall
    count: int = 0
    refused: int = 0
    succeeded: int = 0
    offered: tuple[str, ...] = ()


@dataclass(slots=True)
class _Run:
    failures: list[ToolCall] = field(default_factory=list)
    forgotten: int = 0
    successes: dict[str, int] = field(default_factory=dict)  # the order of each tool's last
    last_reply: ModelCall | None = None


class Findings:
    def __init__(self, catalogue: Catalogue, wanted: Callable[[ToolCall], bool] | None, limit: int | None) -> None:
        self.catalogue, self.wanted = catalogue, wanted
        self.schemas = Schemas()
        self.counts: dict[tuple[str, str], int] = collections.defaultdict(int)  # by tool and outcome
        self.listed: collections.deque[ToolCall] = collections.deque(maxlen=limit)
        self.matching = 0
        self.unanswered: collections.deque[ToolCall] = collections.deque(maxlen=limit)
        self.misfits: dict[tuple[str, str, str], Misfit] = {}
        self._names: dict[tuple[str, str], _Name] = {}
        self._runs: dict[str, _Run] = {}  # those with a failure
        self._find = functools.cache(catalogue.find)

    def read(self, records: Iterable[Record], by_time: Callable[[], bool]) -> None:
        counts, runs, wanted, has_list = self.counts, self._runs, self.wanted, bool(self.catalogue.tools)
        for call in records:
            if type(call) is not ToolCall:
                if (run := runs.get(call.run)) and isinstance(call, ModelCall) and not call.is_correction:
                    run.last_reply = call
                continue
            counts[call.tool, outcome := call.outcome] += 1
            if wanted is None or wanted(call):
                self.matching += 1
                self.listed.append(call)
            refusal = refusal_of(call)
            tool = self._find(call.tool) if has_list else None
            if refusal or (has_list and tool is None):
                key = (refusal.name, refusal.kind) if refusal else (call.tool, "tool")
                name = self._names.get(key) or self._names.setdefault(key, _Name(excerpt(call)))
                name.count += 1
                name.refused += refusal is not None
                name.succeeded += outcome == OK and refusal is None
                name.offered = (refusal and refusal.offered) or name.offered
            # An agent that is itself a tool has tools that the graph does not show, perhaps of the same name.
            is_hidden = call.lane and outcome == OK and tool and tool.home.startswith("node ")
            for problem in self.schemas.problems(tool, call.arguments) if tool and not is_hidden else ():
                if (call.tool, *problem) not in self.misfits:
                    self.misfits[call.tool, *problem] = Misfit(call.tool, *problem, shown(excerpt(call)))
                self.misfits[call.tool, *problem].count += 1
            if (run := runs.get(call.run)) and run.last_reply and run.last_reply.order < call.order:
                run.last_reply = None
            if outcome == ERROR or refusal:
                run = run or runs.setdefault(call.run, _Run())
                run.forgotten += len(run.failures) >= _FAILURES_KEPT
                run.failures[:] = [*run.failures[1 - _FAILURES_KEPT :], excerpt(call)]
            elif outcome == UNANSWERED:
                self.unanswered.append(call)
            elif run and outcome == OK:
                self._succeeded(run, call, by_time)

    def unknown(self) -> tuple[list[Unknown], list[str]]:
        """The names that do not exist, and the names that a graph lacks although they may be another graph's."""
        is_partial = not self.catalogue.is_named and any(it.succeeded for it in self._names.values())
        is_foreign = not self.catalogue.is_named and not any(self._find(tool) for tool, _ in self.counts)
        worked = [tool for tool, outcome in self.counts if outcome == OK]
        found, unlisted = list[Unknown](), list[str]()
        for (called, kind), name in sorted(self._names.items(), key=lambda pair: -pair[1].count):
            if not name.refused and (is_partial or is_foreign):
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
        """Runs with a failure that no later call made good. First come those whose tool never worked again."""
        runs = [pair for pair in reversed(self._runs.items()) if pair[1].failures]
        runs.sort(key=lambda pair: all(_worked_later(pair[1], call) for call in pair[1].failures))
        return len(runs), [_ending(name, run) for name, run in runs[:limit]]

    def _succeeded(self, run: _Run, call: ToolCall, by_time: Callable[[], bool]) -> None:
        earlier = [it for it in run.failures if it.tool == call.tool]
        if earlier := earlier and [it for it in earlier if not (by_time() and (it.time or 0) > (call.time or 0))]:
            run.successes[call.tool] = call.order
            run.failures[:] = [
                it for it in run.failures if it not in earlier or _core(it.arguments) != _core(call.arguments)
            ]


def _core(arguments: Any) -> Any:
    """Without the caption that coding agents write anew for each command."""
    has_caption = isinstance(arguments, dict) and "description" in arguments
    return {key: it for key, it in arguments.items() if key != "description"} if has_caption else arguments


def _worked_later(run: _Run, call: ToolCall) -> bool:
    return run.successes.get(call.tool, -1) > call.order


def _ending(name: str, run: _Run) -> Ending:
    reply = run.last_reply if run.last_reply and run.last_reply.text and not run.last_reply.requests else None
    failures = [Failure(shown(call), _worked_later(run, call)) for call in run.failures]
    text = reply.text[:KEPT] if reply and reply.text else None
    return Ending(name, text, reply.where if reply else None, len(failures) + run.forgotten, failures)
