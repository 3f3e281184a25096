"""Threads and tasks, with what they wait on. The probe sees a Python program's, which need not be stopped or woken."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from _shared.display.masking import MASK
from _shared.errors import WrongCall

from .adapters import probe
from .inspection import MAX_FRAMES, Inspector, failed
from .messages import Request
from .protocol import Message, NoReply, Refused
from .views import Frame, FrameLocals, Page, Stack, Variable, View

ROOM = 6500  # characters
THREADS_PAGE = 15
_FOLDS_FROM = 4
_THREAD_FRAMES = 3
_TASK_FRAMES = 8
_LOCALS = 12
_VALUE_WIDTH = 100
# By a function of Go's runtime or of the C library, anywhere below the user's line.
_NATIVE_WAITS = {
    r"runtime\.chanrecv": "a channel, to receive",
    r"runtime\.chansend": "a channel, to send",
    r"runtime\.selectgo": "a select",
    r"Cond\)\.Wait|pthread_cond_": "a condition",
    r"Mutex\)\.R?Lock|pthread_(mutex|rwlock)_|Mutex::lock": "a lock",
    r"WaitGroup\)\.Wait|pthread_\w*join": "other threads",
    r"time\.Sleep|nanosleep": "a sleep",
    r"runtime\.netpollblock": "a socket or pipe",
}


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
        view.notes += [f"the program uses {library}, whose tasks are not read" for library in answer["unread"]]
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
        patience = min(5, request["wait"] / 3)
        answer = probe.answer(self.look.ask, "stacks.evaluate", *place, expression, request["depth"], patience)
        if answer.get("error"):
            raise failed(expression, frame.name, answer["error"])
        result = self.look.result(expression, {"name": "result", **answer}, None, request["start"])
        return self._with_children(result, answer)

    def _with_children(self, variable: Variable, item: Message) -> Variable:
        if not item["children"] or variable.value == MASK:
            return variable
        children = [self._with_children(self.look.variable(child, None), child) for child in item["children"]]
        return replace(variable, children=children, more_children=item["is_cut"])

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


def add_stopped_threads(view: View, look: Inspector, everyone: list[Message], start: int) -> None:
    """By the adapter's account, and in the probe's order: those that only repeat another's stack come last."""
    session = look.session
    asked = [
        session.send("stackTrace", {"threadId": each["id"], "levels": MAX_FRAMES}) for each in everyone if session.stop
    ]
    stacks: list[list[Frame]] = [[] for _ in everyone]
    for index, pending in enumerate(asked):
        with contextlib.suppress(NoReply, Refused):
            stacks[index] = look.frames(look.adapter.frames(pending.result(look.deadline)["stackFrames"]))
    alike: dict[tuple[Frame, ...], list[Message]] = {}
    for thread, frames in zip(everyone, stacks, strict=True):
        alike.setdefault(tuple(frames), []).append(thread)
    firsts = []
    repeats = []
    for stack, threads in sorted(alike.items(), key=lambda pair: not any(frame.in_project for frame in pair[0])):
        shown = [frame for frame in stack if frame.in_project][:_THREAD_FRAMES] or stack[:1]
        like = Stack("", shown, look.source_line(shown), waits_on=_call_below(stack))
        group = [replace(like, name=thread["name"], id=thread["id"]) for thread in threads]
        if len(group) < _FOLDS_FROM or not stack:
            firsts += group
        else:
            firsts.append(replace(group[0], count=len(group)))
            repeats += [replace(thread, same_as=group[0].id) for thread in group[1:]]
    view.threads = [*firsts, *repeats][start : start + THREADS_PAGE]
    view.threads_page = Page.of("threads", start, len(view.threads), len(everyone))


def _call_below(frames: Sequence[Frame]) -> str | None:
    """What the user's line called in a library, and whatever that is doing now."""
    below = next((frames[:index] for index, frame in enumerate(frames) if frame.in_project), ())
    if not below:
        return None
    names = " ".join(frame.name for frame in below)
    kind = next((kind for pattern, kind in _NATIVE_WAITS.items() if re.search(pattern, names)), "a call")
    return f"{kind}, in {below[-1].name}"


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
