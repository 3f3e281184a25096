"""A Python program's threads and tasks, seen by the probe: they need not be stopped, and are not woken."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from _shared.errors import WrongCall

from .adapters import probe
from .inspection import Inspector, failed
from .messages import Request
from .protocol import Message
from .views import Frame, FrameLocals, Page, Stack, Variable, View

ROOM = 6500  # characters
_THREAD_FRAMES = 3
_TASK_FRAMES = 8
_LOCALS = 12
_VALUE_WIDTH = 100


class Waiting:
    def __init__(self, look: Inspector) -> None:
        self.look = look
        self.libraries = look.session.job.request["libraries"]

    def add_threads(self, view: View, start: int, room: int) -> None:
        answer = probe.answer(self.look.ask, "stacks.threads", start, self.libraries)
        threads = [
            replace(self._stack(stack, _THREAD_FRAMES), id=stack["id"], same_as=stack["same_as"])
            for stack in answer["stacks"]
        ]
        view.threads = threads[: _fitting([thread for thread in threads if thread.same_as is None], room)]
        view.threads_page = Page.of("threads", start, len(view.threads), answer["total"])

    def add_tasks(self, view: View, start: int, room: int, name: str | None = None) -> None:
        answer = probe.answer(self.look.ask, "stacks.tasks", start, self.libraries, name)
        if name is not None and not answer["count"]:
            raise WrongCall(f"there is no task {name!r}", "tasks lists them")
        tasks = [self._stack(stack, _TASK_FRAMES) for stack in answer["stacks"]]
        view.tasks = tasks[: _fitting(tasks, room)]
        view.task_count = answer["count"]
        view.tasks_page = Page.of("tasks", start, len(view.tasks), answer["total"])

    def has_tasks(self) -> bool:
        return bool(probe.answer(self.look.ask, "stacks.tasks", 0, False, None)["count"])

    def add_members(self, view: View, frame_id: int) -> None:
        answer = probe.answer(self.look.ask, "stacks.members", frame_id=frame_id, with_locals=True)
        members = [self._stack(stack, _THREAD_FRAMES) for stack in answer["stacks"]]
        view.members = members[: _fitting(members, ROOM // 2)]
        if left := answer["total"] - len(view.members):
            view.notes.append(f"the group has {left:,} more: evaluate --expression '__exception__[1].exceptions'")

    def stack(self, request: Request) -> Any:
        found = probe.answer(self.look.ask, "stacks.stack", request.get("thread"), request.get("task"), self.libraries)
        if found is None:
            kind = "task" if request.get("task") else "thread"
            raise WrongCall(f"there is no {kind} {request.get(kind)!r}", f"{kind}s lists them")
        return found

    def add_frame(self, view: View, request: Request, stack: Sequence[Message]) -> None:
        """As `scopes` or `evaluate` would for a stopped thread."""
        frames = self.look.frames(stack)
        number = request["frame_id"] or next((frame.id for frame in frames if frame.in_project), 1)
        if number > len(frames):
            raise WrongCall(f"there is no frame #{number}: the stack has {len(frames)}", "stack lists the frames")
        frame = frames[number - 1]
        view.frame = number
        if request["operation"] == "evaluate":
            view.result = self._evaluate(request, frame)
            return
        view.frames = [frame]
        view.source = self.look.source(frame)
        view.scopes = []
        view.locals = [self.look.variable(item, None) for item in stack[number - 1]["locals"]]
        view.locals_page = Page(0, stack[number - 1]["total"])

    def _evaluate(self, request: Request, frame: Frame) -> Variable:
        expression = request["expression"]
        place = (request["thread"], request["task"], self.libraries, frame.id)
        answer = probe.answer(self.look.ask, "stacks.evaluate", *place, expression, min(5, request["wait"] / 3))
        if answer.get("error"):
            raise failed(expression, frame.name, answer["error"])
        return self.look.result(expression, {"name": "result", **answer}, None, request["start"])

    def _stack(self, stack: Message, most: int) -> Stack:
        frames = self.look.frames(stack["frames"])
        shown = [frame for frame in frames if frame.in_project][:most] or frames[:1]
        described = [(frame.id, stack["frames"][frame.id - 1]) for frame in shown]
        variables = [self._locals(number, frame) for number, frame in described if frame.get("locals")]
        return Stack(
            stack["name"], shown, self.look.source_line(shown), variables, stack.get("waits_on"), stack["count"]
        )

    def _locals(self, number: int, frame: Message) -> FrameLocals:
        variables = [self.look.variable(item, None) for item in frame["locals"][:_LOCALS]]
        short = [
            replace(
                variable,
                value=variable.value[:_VALUE_WIDTH],
                chars_left_out=variable.chars_left_out + len(variable.value[_VALUE_WIDTH:]),
            )
            for variable in variables
        ]
        return FrameLocals(number, short, frame["total"] - len(short))


def _fitting(stacks: Sequence[Stack], room: int) -> int | None:
    """How many have room, and at least one. None if all have."""
    for count, stack in enumerate(stacks):
        room -= 200 + sum(len(frame.name) + 40 for frame in stack.frames)
        room -= sum(
            len(variable.name) + len(variable.value) + 5 for frame in stack.locals for variable in frame.variables
        )
        if room < 0 and count:
            return count
    return None
