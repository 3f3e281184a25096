"""A program under an adapter: its start, its state as events change it, and its end."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from _shared.errors import SkillError, Unreadable, WrongCall, describe

from . import log_points, warden
from .adapter_process import AdapterProcess
from .adapters import probe
from .adapters.base import Adapter, Ask, Children, Job, Plan
from .breakpoints import Breakpoint
from .messages import OPENS
from .placing import Placing
from .protocol import Connection, Gone, Message, NoReply, Pending, Refused, frame
from .transcript import Transcript

FIRST_FRAMES = 60
_INITIALIZE = {
    "clientID": "agent-debug-dap",
    "pathFormat": "path",
    "linesStartAt1": True,
    "columnsStartAt1": True,
    "supportsVariableType": True,
    "supportsVariablePaging": True,
}
_HELLO_TIMEOUT = 30.0
_GOODBYE_TIMEOUT = 3.0


@dataclass
class Stop:
    thread: int
    reason: str
    detail: str | None
    frames: list[Message]
    total_frames: int | None
    locals: tuple[int | None, Children] | None = None  # with their reference, once they have been read
    is_wedged: bool = False  # they were asked for, and have not come


@dataclass
class _Step:
    """What the program was last told to do. An adapter may stop before that is done."""

    command: str
    frames: list[Message]  # where it began
    columns: set[int | None]  # of that line, that it has been at
    is_interrupted: bool = False

    def goes_on_with(self, adapter: Adapter, reason: str, frames: list[Message]) -> str | None:
        """The next command, if this stop is only on the way."""
        old, new = ([(entry["name"], entry["line"]) for entry in stack] for stack in (self.frames, frames))
        if self.is_interrupted and reason == "step" and old[0] in new:
            self.is_interrupted = new[0] != old[0]
            return "stepOut" if self.is_interrupted else self.command
        if not (adapter.steps_within_lines and self.command == "next" and frames and reason in ("step", "breakpoint")):
            return None
        is_new_part = old == new and frames[0].get("column") not in self.columns  # one seen twice is a loop
        self.columns.add(frames[0].get("column"))
        return "next" if is_new_part else None

    def after_interruption(self, adapter: Adapter) -> str:
        """By a breakpoint that is not wanted. If the adapter has dropped the step, we climb back to where it began."""
        self.is_interrupted = adapter.drops_steps and self.command in ("next", "stepOut")
        return "stepOut" if self.is_interrupted else "continue"


class Session:
    def __init__(self, adapter: Adapter, job: Job, plan: Plan, breakpoints: list[Breakpoint], expires: float) -> None:
        self.adapter = adapter
        self.job = job
        self.plan = plan
        self.expires = expires
        self.opening = OPENS[job.request["operation"]]
        self.is_attached = self.opening == "attach"
        self.changed = threading.Condition()
        self.placing = Placing(adapter, job, plan, self.changed)
        self.placing.want(breakpoints)
        self.logged: deque[tuple[Breakpoint, list[str]]] = deque()  # by the log points of a watch
        self.is_started = False
        self.stop: Stop | None = None
        self.stop_count = 0
        self.last_failure: str | None = None
        self.has_stopped_on_exception = False
        self.ending: str | None = None
        self.ended_by_itself = False
        self.failure: SkillError | None = None
        self.exit_code: int | None = None
        self.transcript = Transcript(hidden=adapter.own_traceback_line)
        self.notes: dict[str, None] = {}
        self.process: AdapterProcess | None = None
        self.connection: Connection | None = None
        self._chatter = Transcript()
        self._is_initialized = False
        self._epoch = 0  # of the latest stop or resume: what was learnt in an earlier one is stale
        self._is_over = False
        self.pid = job.request.get("pid")  # the program's
        self._token = ""
        self._is_pausing = False
        self._step = _Step("continue", [], set())

    def start(self, environment: dict[str, str], on_attach: Callable[[Connection], None]) -> None:
        self._token = environment[warden.MARKER]
        try:
            arguments = self.plan.arguments | (self.plan.build(environment) if self.plan.build else {})
            self.process = AdapterProcess(self.plan, self.job.scratch, environment, self._on_chatter)
            self.connection = Connection(*self.process.descriptors, self._on_event)
            hello = {**_INITIALIZE, "adapterID": self.adapter.name}
            self.placing.capabilities = self.send("initialize", hello).result(time.time() + _HELLO_TIMEOUT)
            if self.is_attached:
                self._leave_farewell()
                on_attach(self.connection)
            # Some adapters answer this only after configurationDone, and some announce `initialized` only after it.
            starting = self.connection.send(self.opening, arguments)
            while not self.wait(lambda: self._is_initialized or self.ending is not None, time.time() + 0.02):
                with contextlib.suppress(NoReply):
                    starting.result(0)
            self._configure()
            starting.result(self.expires)
        except SkillError as error:
            self.failure = error
            self._finish("it did not start")
        except (Refused, Gone, NoReply, OSError) as error:
            if not (self._is_over and self.exit_code is not None):
                self._fail(error)
        with self.changed:
            self.is_started = True
            self.changed.notify_all()

    def asker(self, deadline: float) -> Ask:
        return lambda command, arguments: self.send(command, arguments).result(deadline)

    def send(self, command: str, arguments: Message) -> Pending:
        if self.connection is None:
            raise Gone
        return self.connection.send(command, arguments)

    def wait(self, condition: Callable[[], object], deadline: float) -> bool:
        with self.changed:
            return bool(self.changed.wait_for(condition, max(0, deadline - time.time())))

    def resume(self, command: str, thread: int) -> Pending:
        with self.changed:
            self._epoch += 1
            if self.stop and self.stop.frames:
                self._step = _Step(command, self.stop.frames, {self.stop.frames[0].get("column")})
            self.stop = None
        return self.send(command, {"threadId": thread})

    def pause(self, deadline: float) -> None:
        ask = self.asker(deadline)
        self._is_pausing = True
        threads = ask("threads", {})["threads"]
        ask("pause", {"threadId": threads[0]["id"] if threads else 0})

    def withdraw_pause(self, deadline: float) -> None:
        """Else a blocked program would freeze when it wakes, with nobody looking."""
        self._is_pausing = False
        if self.stop:
            self.resume("continue", self.stop.thread).result(deadline)
        else:  # older releases would answer a `continue`, and all after it, only once a thread has moved
            self.asker(deadline)("evaluate", probe.call("objects.withdraw_pause"))

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return self.placing.breakpoints

    def place(self, breakpoints: list[Breakpoint], deadline: float) -> None:
        self.placing.want(breakpoints)
        self._leave_farewell()
        if self._is_initialized:
            self.placing.send(self.asker(deadline))

    def note(self, text: str) -> None:
        if len(self.notes) < 5:
            self.notes[text] = None

    def end(self, reason: str) -> None:
        """An attached program is let go. A launched one is killed with everything else, by whoever sweeps."""
        with self.changed:
            self._is_over = True
        if self.is_attached and self.ending is None:
            ask = self.asker(time.time() + _GOODBYE_TIMEOUT)
            for request in self._farewell():
                with contextlib.suppress(Refused, Gone, NoReply):
                    ask(*request)
                time.sleep(warden.FAREWELL_PAUSE)
        self._finish(reason)

    def _farewell(self) -> list[tuple[str, Message]]:
        first = (
            self.adapter.before_detaching({each.file for each in self.breakpoints}) if self.plan.command is None else []
        )
        return [*first, ("disconnect", {"terminateDebuggee": False})]

    def _leave_farewell(self) -> None:
        """For the warden to send, should this process be killed."""
        if self.is_attached:
            requests = [
                {"type": "request", "command": command, "arguments": arguments}
                for command, arguments in self._farewell()
            ]
            frames = [frame({"seq": number, **request}) for number, request in enumerate(requests, 1 << 30)]
            (self.job.scratch / warden.FAREWELL).write_bytes(b"\0".join(frames))

    def _on_chatter(self, text: str) -> None:
        with self.changed:
            self._chatter.add(text, "process")

    def _configure(self) -> None:
        plan = self.plan
        offered = {offer["filter"] for offer in self.placing.capabilities.get("exceptionBreakpointFilters", ())}
        filters = {"filters": [name for name in plan.exception_filters if name in offered]}
        optional = [*plan.setup, ("setExceptionBreakpoints", filters)] if offered else plan.setup
        sent = [self.send(*request) for request in optional]
        for pending in sent:
            with contextlib.suppress(Refused):
                pending.result(self.expires)
        if plan.crash_functions:
            self.placing.set_functions([], self.asker(self.expires))
        self.place(self.breakpoints, self.expires)
        for each in self.breakpoints:
            if each.is_watched and each.message:  # the run would tell nothing
                where = each.function or f"{os.path.relpath(each.file, self.job.project)}:{each.requested_line}"
                raise WrongCall(
                    f"it cannot watch {where}: {each.message}",
                    "give --at one function or FILE:LINE, and valid expressions",
                )
        self.asker(self.expires)("configurationDone", {})

    def _fail(self, error: Exception) -> None:
        time.sleep(0.1)  # for the adapter's last words
        with self.changed:
            last = [
                line for said in (self._chatter, self.transcript) for line in said.read(said.total - 8, 8)[1] if line
            ]
        reasons = {Refused: str(error), Gone: "the adapter exited", NoReply: "no debug adapter answered"}
        cause = " | ".join([reasons.get(type(error)) or describe(error), *last])
        remedy = "fix what it reports, and launch again"
        if self.is_attached:
            remedy = "check that a debug server listens on that port, or that you may trace that pid (ptrace_scope)"
        self.failure = Unreadable(f"{self.adapter.tool} could not {self.opening}: {cause}", remedy)
        self._finish("it did not start")

    def _finish(self, reason: str, *, by_itself: bool = False) -> None:
        with self.changed:
            self._epoch += 1
            self.stop = None
            if self.ending is None:
                self.ended_by_itself = by_itself
                self.ending = reason
            self.changed.notify_all()

    def _on_event(self, message: Message | None) -> None:
        event = message["event"] if message else None
        body = (message or {}).get("body") or {}
        with self.changed:
            if event == "initialized":
                self._is_initialized = True
            elif event == "output":
                self._on_output(body.get("output", ""), body.get("category", "console"))
            elif event == "breakpoint":
                self.placing.on_event(body)
            elif event == "stopped" and not self.adapter.resumes_itself(body) and not self._is_over:
                threading.Thread(target=self._on_stop, args=(body, self._epoch), daemon=True).start()
            elif event == "process" and body.get("systemProcessId") and not self.is_attached:
                self.pid = body["systemProcessId"]
                threading.Thread(target=self._outlive, args=(body["systemProcessId"],), daemon=True).start()
            elif event == "exited":
                self.exit_code = body.get("exitCode")
                threading.Timer(1, self._on_end, [True]).start()  # a child may hold up `terminated`
            elif event in ("terminated", None):
                has_exited = event is not None or self.exit_code is not None
                threading.Thread(target=self._on_end, args=(has_exited,), daemon=True).start()
            self.changed.notify_all()

    def _on_output(self, text: str, category: str) -> None:
        if record := log_points.read(text):
            self._on_record(*record)
        elif category == "important" or (self.adapter.warning and text.startswith(self.adapter.warning)):
            self.note(" ".join(line.strip() for line in text.splitlines() if not line.startswith(" ")))
        elif category in ("stdout", "stderr"):
            self.transcript.add(text, category)
        elif failure := self.adapter.failed_log(text):
            self.transcript.add(f"{log_points.MARK}<{failure}>\n", "log")
        elif category != "telemetry":
            self._chatter.add(text, category)
            if (code := self.adapter.exit_code_in(text)) is not None:
                self.exit_code = code

    def _on_record(self, number: int, values: list[str]) -> None:
        breakpoint = self.placing.numbered[number]
        for index, value in enumerate(values):
            if failure := self.adapter.log_failure and re.fullmatch(self.adapter.log_failure, value):
                values[index] = log_points.FAILED + " ".join(self.adapter.evaluation_error(failure[1]).split())
        if breakpoint.is_watched:
            self.logged.append((breakpoint, values))
        elif not self.placing.tests_for_itself(breakpoint) or values[-1] == "true":
            self.transcript.add(log_points.template(breakpoint.log_message or "").filled(values) + "\n", "log")

    def _outlive(self, pid: int) -> None:
        """An adapter reports the exit only when the output ends, and the program's children keep that open."""
        with contextlib.suppress(ProcessLookupError):
            while not self.wait(lambda: self.ending, time.time() + 0.2):
                os.kill(pid, 0)
        if not self.wait(lambda: self.ending, time.time() + 0.5):
            warden.kill_orphans(self._token, group=pid, spared=self.process.pid if self.process else None)

    def _on_end(self, has_exited: bool) -> None:
        # A failure to start says more.
        self.wait(lambda: self.is_started or self.exit_code is not None, time.time() + 2)
        with self.changed:
            if self._is_over:
                return
            self._is_over = True
        if self.exit_code is None:  # dlv gives it only as it disconnects
            with contextlib.suppress(Refused, Gone, NoReply):
                self.asker(time.time() + 1)("disconnect", {"terminateDebuggee": not self.is_attached})
        self._finish("the program exited" if has_exited else "the debug adapter died", by_itself=has_exited)

    def _on_stop(self, stopped: Message, epoch: int) -> None:
        ask = self.asker(self.expires)
        thread = stopped.get("threadId", 0)
        try:
            stack = ask("stackTrace", {"threadId": thread, "levels": FIRST_FRAMES})
        except Refused:
            stack = {}
        except (Gone, NoReply):
            return
        frames = self.adapter.frames(stack.get("stackFrames", []))
        reason, detail = self.adapter.explain(stopped, frames, ask)
        reason = "breakpoint" if reason == "function breakpoint" else reason
        with self.changed:
            if epoch != self._epoch or self.stop is not None:  # each thread may report the same stop
                return
            if reason == "step" and self._is_pausing:
                reason = "pause"
            command = self._step.goes_on_with(self.adapter, reason, frames)
            if command is None and not self._is_worth_a_stop(reason, stopped, frames):
                command = self._step.after_interruption(self.adapter)
            if command is None:
                is_whole = len(stack.get("stackFrames", [])) < FIRST_FRAMES
                total = len(frames) if is_whole else self.adapter.total_frames(stack)
                self.stop = Stop(thread, reason, detail, frames, total)
                self._is_pausing = False
                self.stop_count += 1
                self.last_failure = detail
                self.has_stopped_on_exception |= reason == "exception"
                self.changed.notify_all()
                return
        self.resume(command, thread)

    def _is_worth_a_stop(self, reason: str, stopped: Message, frames: list[Message]) -> bool:
        if self.adapter.is_not_worth_a_stop(stopped, frames):
            return False
        return reason != "breakpoint" or not frames or self.placing.count_hit(stopped, frames)
