"""A Python program's threads and tasks, seen by the probe: they need not be stopped, and are not woken."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from _shared.errors import WrongCall

from .adapters import probe
from .inspection import Inspector, failed
from .messages import Request
from .protocol import Message
from .reports import Frame, FrameLocals, Page, Report, Task, Thread, Variable

ROOM = 6500  # characters
_THREAD_FRAMES = 3
_TASK_FRAMES = 8
_LOCALS = 12
_VALUE_WIDTH = 100


class Waiting:
    def __init__(self, look: Inspector) -> None:
        self.look = look
        self.libraries = look.session.job.request["libraries"]

    def add_threads(self, report: Report, start: int, room: int) -> None:
        answer = probe.answer(self.look.ask, "stacks.threads", start, self.libraries)
        threads = []
        for stack in answer["stacks"]:
            task = self._task(stack, _THREAD_FRAMES)
            thread = Thread(stack["id"], task.name, task.frames, task.source_line, task.locals, task.waits_on)
            threads.append(replace(thread, count=task.count, same_as=stack["same_as"]))
        report.threads = threads[: _fitting([it for it in threads if it.same_as is None], room)]
        report.threads_page = _page("threads", start, len(report.threads), answer["total"])

    def add_tasks(self, report: Report, start: int, room: int, name: str | None = None) -> None:
        answer = probe.answer(self.look.ask, "stacks.tasks", start, self.libraries, name)
        if name is not None and not answer["count"]:
            raise WrongCall(f"there is no task {name!r}", "tasks lists them")
        tasks = [self._task(stack, _TASK_FRAMES) for stack in answer["stacks"]]
        report.tasks, report.task_count = tasks[: _fitting(tasks, room)], answer["count"]
        report.tasks_page = _page("tasks", start, len(report.tasks), answer["total"])

    def has_tasks(self) -> bool:
        return bool(probe.answer(self.look.ask, "stacks.tasks", 0, False, None)["count"])

    def add_members(self, report: Report, frame_id: int) -> None:
        answer = probe.answer(self.look.ask, "stacks.members", frame_id=frame_id, with_locals=True)
        members = [self._task(stack, _THREAD_FRAMES) for stack in answer["stacks"]]
        report.members = members[: _fitting(members, ROOM // 2)]
        if left := answer["total"] - len(report.members):
            report.notes.append(f"the group has {left:,} more: evaluate --expression '__exception__[1].exceptions'")

    def stack(self, request: Request) -> Any:
        found = probe.answer(self.look.ask, "stacks.stack", request.get("thread"), request.get("task"), self.libraries)
        if found is None:
            kind = "task" if request.get("task") else "thread"
            raise WrongCall(f"there is no {kind} {request.get(kind)!r}", f"{kind}s lists them")
        return found

    def add_frame(self, report: Report, request: Request, stack: Sequence[Message]) -> None:
        """As `scopes` or `evaluate` would for a stopped thread."""
        frames = self.look.frames(stack)
        number = request["frame_id"] or next((frame.id for frame in frames if frame.in_project), 1)
        if number > len(frames):
            raise WrongCall(f"there is no frame #{number}: the stack has {len(frames)}", "stack lists the frames")
        frame, report.frame = frames[number - 1], number
        if request["operation"] == "evaluate":
            report.result = self._evaluate(request, frame)
            return
        report.frames, report.source, report.scopes = [frame], self.look.source(frame), []
        report.locals = [self.look.variable(item, None) for item in stack[number - 1]["locals"]]
        report.locals_page = Page(0, stack[number - 1]["total"])

    def _evaluate(self, request: Request, frame: Frame) -> Variable:
        expression, place = request["expression"], (request["thread"], request["task"], self.libraries, frame.id)
        answer = probe.answer(self.look.ask, "stacks.evaluate", *place, expression, min(5, request["wait"] / 3))
        if answer.get("error"):
            raise failed(expression, frame.name, answer["error"])
        return self.look.result(expression, {"name": "result", **answer}, None, request["start"])

    def _task(self, stack: Message, most: int) -> Task:
        frames = self.look.frames(stack["frames"])
        shown = [frame for frame in frames if frame.in_project][:most] or frames[:1]
        described = [(frame.id, stack["frames"][frame.id - 1]) for frame in shown]
        variables = [self._locals(number, frame) for number, frame in described if frame.get("locals")]
        return Task(
            stack["name"], shown, self.look.source_line(shown), variables, stack.get("waits_on"), stack["count"]
        )

    def _locals(self, number: int, frame: Message) -> FrameLocals:
        variables = [self.look.variable(item, None) for item in frame["locals"][:_LOCALS]]
        short = [
            replace(it, value=it.value[:_VALUE_WIDTH], chars_left_out=it.chars_left_out + len(it.value[_VALUE_WIDTH:]))
            for it in variables
        ]
        return FrameLocals(number, short, frame["total"] - len(short))


def _fitting(stacks: Sequence[Task | Thread], room: int) -> int | None:
    """How many have room, and at least one. None if all have."""
    for count, stack in enumerate(stacks):
        room -= 200 + sum(len(frame.name) + 40 for frame in stack.frames)
        room -= sum(len(it.name) + len(it.value) + 5 for frame in stack.locals for it in frame.variables)
        if room < 0 and count:
            return count
    return None


def _page(operation: str, start: int, count: int, total: int) -> Page:
    return Page(start, total, f"{operation} --start {start + count}" if start + count < total else None)
