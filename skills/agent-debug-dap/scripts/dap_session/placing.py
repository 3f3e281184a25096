"""A session's breakpoints: getting each onto the adapter, and telling which of them a stop is at."""

import contextlib
import os
import threading
from dataclasses import replace

from _shared.display.text import listed

from . import log_points
from .adapters.base import Adapter, Ask, Job, Plan
from .breakpoints import Breakpoint
from .protocol import Message, Refused

_MOST_NAMESAKES = 8


class Placing:
    def __init__(self, adapter: Adapter, job: Job, plan: Plan, changed: threading.Condition) -> None:
        self.adapter = adapter
        self.job = job
        self.plan = plan
        self.changed = changed
        self.breakpoints: list[Breakpoint] = []
        self.capabilities: Message = {}
        self.numbered: dict[int, Breakpoint] = {}  # all that the session has had
        self._stale_files: set[str] = set()  # "" stands for the functions that the adapter finds
        self._early_answers: dict[int, Message] = {}

    def want(self, breakpoints: list[Breakpoint]) -> None:
        """Make these the session's breakpoints."""
        breakpoints = [located for each in breakpoints for located in self._located(each)]
        with self.changed:
            for breakpoint in (each for each in breakpoints if not each.number):
                breakpoint.number = len(self.numbered) + 1
                self.numbered[breakpoint.number] = breakpoint
            self._stale_files |= {each.file for each in breakpoints if each.placed is None}
            self._stale_files |= {each.file for each in self.breakpoints if each not in breakpoints}
            self.breakpoints = breakpoints

    def send(self, ask: Ask) -> None:
        """The protocol sets a whole file's at a time."""
        while self._stale_files:
            file = self._stale_files.pop()
            own = [each for each in self.breakpoints if each.file == file and not each.is_unknown]
            if file:
                self._set_lines(file, [each for each in own if not _is_past_the_end(each)], ask)
            else:
                self.set_functions(own, ask)

    def set_functions(self, breakpoints: list[Breakpoint], ask: Ask) -> None:
        """Each is first tried alone, since lldb answers a list in another order."""
        wanted = [self._for_adapter(each) for each in breakpoints]
        wanted += [{"name": name} for name in self.plan.crash_functions]
        with contextlib.suppress(Refused):
            for breakpoint, alone in zip(breakpoints, wanted, strict=False):
                answer = ask("setFunctionBreakpoints", {"breakpoints": [alone]})["breakpoints"][0]
                breakpoint.update(answer | {"id": None})
                self._move_past_prologue(breakpoint, answer, ask)
            if wanted or self.capabilities.get("supportsFunctionBreakpoints"):
                ask("setFunctionBreakpoints", {"breakpoints": wanted})

    def on_event(self, body: Message) -> None:
        answer = body["breakpoint"]
        known = [each for each in self.breakpoints if each.id == answer.get("id") and each.placed is not None]
        if not known:  # it overtook the reply that gives the id
            self._early_answers[answer.get("id")] = answer
        elif body.get("reason") != "removed":
            for breakpoint in known:
                breakpoint.update(answer)

    def at(self, frame: Message) -> list[Breakpoint]:
        """Those on the frame's line, or else those that name its function."""
        where = _place_of(frame)
        on_line = [each for each in self.breakpoints if (each.file, each.line or each.requested_line) == where]
        named = [each for each in self.breakpoints if not each.file and each.is_at_function(frame["name"])]
        return on_line + [each for each in named if not on_line or each.line == frame.get("line")]

    def count_hit(self, stopped: Message, frames: list[Message]) -> bool:
        """Whether to stay stopped: not every adapter can count hits, and lldb stops at all from the Nth on."""
        by_id = [each for each in self.breakpoints if each.id in (stopped.get("hitBreakpointIds") or ())]
        hit = by_id if by_id and not self.adapter.can_be_probed else self.at(frames[0])
        is_plain = hit and not any(each.condition or each.is_watched for each in hit)
        if is_plain and _is_called_by_its_own_line(frames) and not self.adapter.can_be_probed:
            return False
        stays = []
        for breakpoint in hit:
            breakpoint.hits = max(breakpoint.hits + 1, (breakpoint.hit_count or 0) * self._counts_hits)
            breakpoint.placed = True
            breakpoint.line = breakpoint.line or frames[0].get("line")
            breakpoint.message = None
            stays.append(breakpoint.hit_count in (None, breakpoint.hits))
        return any(stays) or not stays

    def is_watched_by_log(self, breakpoint: Breakpoint) -> bool:
        return breakpoint.is_watched and not breakpoint.function and self.adapter.log_failure is not None

    def tests_for_itself(self, breakpoint: Breakpoint) -> bool:
        """Whether the condition's value is logged too. One that fails is true for lldb, and a crash for dlv."""
        is_ignored = breakpoint.log_message and self.adapter.logs_unconditionally
        return bool(breakpoint.condition and (breakpoint.is_watched or is_ignored))

    @property
    def _counts_hits(self) -> bool:
        return bool(self.capabilities.get("supportsHitConditionalBreakpoints"))

    def _set_lines(self, file: str, breakpoints: list[Breakpoint], ask: Ask) -> None:
        try:
            wanted = self.adapter.take_breakpoints(file, [self._for_probe(each) for each in breakpoints], ask)
            wanted = wanted or [self._for_adapter(each) for each in breakpoints]
            sent = [each for each in wanted if "message" not in each]
            replies = iter(ask("setBreakpoints", {"source": {"path": file}, "breakpoints": sent})["breakpoints"])
            answers = [each if "message" in each else next(replies, {}) for each in wanted]
        except Refused as refusal:
            answers = [{"message": str(refusal)}] * len(breakpoints)
        for breakpoint, answer in zip(breakpoints, answers, strict=True):
            with self.changed:
                breakpoint.update(answer | self._early_answers.pop(answer.get("id", -1), {}))
            self._move_past_prologue(breakpoint, answer, ask)

    def _move_past_prologue(self, breakpoint: Breakpoint, answer: Message, ask: Ask) -> None:
        if breakpoint.placed and not breakpoint.column and (column := self.adapter.column_after_prologue(answer, ask)):
            file = os.path.realpath(answer["source"]["path"])
            ask("setBreakpoints", {"source": {"path": file}, "breakpoints": []})  # lldb would keep the old column
            self._stale_files |= {breakpoint.file, file}
            breakpoint.file = file
            breakpoint.requested_line = breakpoint.requested_line or answer["line"]
            breakpoint.column = column

    def _for_adapter(self, breakpoint: Breakpoint) -> Message:
        wanted: Message = {"name": breakpoint.function}
        if breakpoint.column:
            wanted = {"line": breakpoint.line, "column": breakpoint.column}
        elif breakpoint.file:
            wanted = {"line": breakpoint.requested_line}
        if breakpoint.log_message or self.is_watched_by_log(breakpoint):
            fields = breakpoint.expressions or log_points.template(breakpoint.log_message or "").fields
            test = [breakpoint.test] if self.tests_for_itself(breakpoint) else []
            wanted["logMessage"] = log_points.record(breakpoint.number, [*fields, *test])
        if breakpoint.condition and not self.tests_for_itself(breakpoint):
            wanted["condition"] = breakpoint.condition
        if breakpoint.hit_count and self._counts_hits:
            wanted["hitCondition"] = str(breakpoint.hit_count)
        return wanted

    def _for_probe(self, breakpoint: Breakpoint) -> Message:
        fields = log_points.template(breakpoint.log_message or "").fields
        return {
            "number": breakpoint.number,
            "line": breakpoint.requested_line,
            "condition": breakpoint.condition,
            "hit_count": breakpoint.hit_count,
            "expressions": breakpoint.expressions,
            "log": breakpoint.log_message and log_points.record(breakpoint.number, [""] * len(fields)),
            "fields": fields,
        }

    def _located(self, breakpoint: Breakpoint) -> list[Breakpoint]:
        """With its function's place. A watch stops nothing, so it takes each function of that name."""
        if not breakpoint.function or breakpoint.file or breakpoint.placed is not None:
            return [breakpoint]
        project = self.job.project
        found = self.adapter.find_function(breakpoint.function, project)
        if found is None:
            return [breakpoint]
        if len(found) == 1:
            breakpoint.file = os.path.realpath(found[0][0])
            breakpoint.requested_line = found[0][1]
            return [breakpoint]
        if breakpoint.is_watched and 1 < len(found) <= _MOST_NAMESAKES:
            return [replace(breakpoint, file=os.path.realpath(file), requested_line=line) for file, line in found]
        breakpoint.is_unknown = True
        if found:
            message = f"it may be {listed([f'{os.path.relpath(file, project)}:{line}' for file, line in found], 160)}"
        elif others := self.adapter.similar_functions(breakpoint.function, project):
            message = f"the project has no such function; it has {listed(others, 140)}"
        else:
            message = "the project has no such function"
        breakpoint.update({"message": message})
        return [breakpoint]


def _place_of(frame: Message) -> tuple[str, int | None]:
    return os.path.realpath((frame.get("source") or {}).get("path") or ""), frame.get("line")


def _is_called_by_its_own_line(frames: list[Message]) -> bool:
    """A closure that its line hands to a sort or a map would stop once for each element."""
    top, *callers = frames
    return any(caller["name"] != top["name"] and _place_of(caller) == _place_of(top) for caller in callers)


def _is_past_the_end(breakpoint: Breakpoint) -> bool:
    with contextlib.suppress(OSError), open(breakpoint.file, "rb") as file:
        if breakpoint.requested_line > (length := sum(1 for _ in file)):
            breakpoint.update({"message": f"the file has only {length} lines"})
            return True
    return False
