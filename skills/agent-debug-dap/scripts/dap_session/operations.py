"""What each command does to a live session, and the report that it gives."""

import builtins
import contextlib
import copy
import os
import time

from _shared.display.text import VALUE_WIDTH
from _shared.errors import Unreadable, WrongCall, did_you_mean

from . import breakpoints, child_processes
from .adapters.base import Children
from .inspection import MAX_FRAMES, Inspector, References, focus
from .messages import STOP_ON, Request
from .protocol import Gone, Message, NoReply, Refused
from .session import FIRST_FRAMES, Session, Stop
from .stops import WEDGED, Stops
from .transcript import output_page
from .views import Frame, Page, View
from .waiting import ROOM, Waiting, add_stopped_threads
from .watching import run_to_end

_OUTPUT_AT_STOP = 5
_OUTPUT_AT_EXIT = 15
_PAUSE_PATIENCE = 1.5
_DUMP_PATIENCE = 5.0
_DETACHED = "detached; the program keeps running"
_ATTACHES_BY = ("pid", "port", "vm_service")
_STEPS = {"continue": "continue", "step_over": "next", "step_in": "stepIn", "step_out": "stepOut"}


class Operations:
    def __init__(self, session: Session, what: str) -> None:
        self.session = session
        self.what = what
        self.references = References(session)
        self._output_shown = 0
        self._notes_shown: set[str] = set()
        self.stops = Stops()
        self._blocked_at: int | None = None  # the count of stops when a pause found it blocked
        self._displaced: list[breakpoints.Breakpoint] = []  # by `continue --to`

    def perform(self, request: Request) -> View:
        look = Inspector(self.session, self.references, request["deadline"], show_secrets=request["show_secrets"])
        operation = request["operation"]
        name = {**dict.fromkeys(_STEPS, "resume"), "launch": "start", "attach": "start"}.get(operation, operation)
        try:
            view: View = getattr(self, f"_{name}")(request, look)
        except Gone:
            self.session.wait(lambda: self.session.ending, request["deadline"])
            view = self.summary(look)
        except NoReply:
            raise Unreadable(
                f"no answer within --wait: {WEDGED}", "try again with a longer --wait, or terminate"
            ) from None
        except Refused as refusal:
            raise Unreadable(
                f"{self.session.adapter.tool} refused: {refusal}", "see where the program is: status"
            ) from None
        fresh = [note for note in list(self.session.notes) if note not in self._notes_shown]
        self._notes_shown.update(fresh)
        view.notes += fresh
        return view

    def summary(self, look: Inspector | None) -> View:
        """Where the program is, with all that a stop or an exit shows."""
        session = self.session
        if session.failure:
            raise session.failure
        stop = session.stop
        view = self._bare()
        name = session.job.request["stop_on"]
        if stop and look:
            self.stops.describe(view, stop, look)
            with contextlib.suppress(NoReply):
                self._drop_temporary(look)
        elif warning := child_processes.warning(session):
            view.notes.append(warning)
        if session.ending:
            view.breakpoints = copy.deepcopy(session.breakpoints)
            view.notes += filter(None, [session.adapter.note_on_exit(session.exit_code or 0)])
        if session.ended_by_itself and not session.has_stopped_on_exception and name not in STOP_ON:
            view.notes.append(_never_raised(name))
        with session.changed:
            total = session.transcript.total
            start = total - _OUTPUT_AT_EXIT if session.ending else max(self._output_shown, total - _OUTPUT_AT_STOP)
            start, lines = session.transcript.read(
                start, _OUTPUT_AT_EXIT, show_secrets=bool(look and look.show_secrets)
            )
        if lines or session.ending:
            view.output = lines
            view.output_page = Page(start, total)
        self._output_shown = total
        return view

    def _bare(self) -> View:
        session = self.session
        stop = session.stop
        view = View("running", str(session.job.project))
        if session.ending:
            view.state = "exited"
            view.reason = session.ending
            view.exit_code = session.exit_code
            view.ended_by_itself = session.ended_by_itself
            if session.exit_code is not None:  # lldb gives a fatal signal's number as if it were an exit code
                after = session.last_failure and f"after {session.last_failure}"
                view.detail = after if session.stop_count else "it never stopped"
            return view
        view.ttl_seconds = round(max(0, session.expires - time.time()), 1)
        if stop:
            view.state = "stopped"
            view.reason = stop.reason
            view.detail = stop.detail
            view.thread = stop.thread
        elif not session.is_started:
            view.reason = "still starting or building"
        return view

    def _start(self, request: Request, look: Inspector) -> View:
        session = self.session
        expects_a_stop = not session.is_attached or any(each.stops for each in session.breakpoints)
        session.wait(lambda: session.is_started, look.deadline)
        if expects_a_stop:
            self._await_stop(look)
        view = self._introduced(self.summary(look))
        view.breakpoints = copy.deepcopy(session.breakpoints) if session.breakpoints or session.ending else None
        if request.get("has_piped_input"):
            view.notes.append("what was piped in does not reach the program; give --stdin FILE")
        return view

    def _watch(self, request: Request, look: Inspector) -> View:
        return self._introduced(run_to_end(request, look, self.summary))

    def _dump(self, request: Request, look: Inspector) -> View:
        """A Python program is read as it runs. Any other is paused for as long as its stacks take."""
        session = self.session
        session.wait(lambda: session.is_started, session.expires)
        if session.failure or session.ending:
            return self.summary(None)
        view = self._introduced(View("running", str(session.job.project), _DETACHED))
        if session.adapter.can_be_probed:
            Waiting(look).add_threads(view, 0, ROOM // 2)
            Waiting(look).add_tasks(view, 0, ROOM // 2)
            view.notes += filter(None, [child_processes.left_out(session)])
        else:
            pausing = look.within(_DUMP_PATIENCE)
            while not (session.stop or session.ending) and time.time() < pausing.deadline:
                session.pause(look.deadline)  # lldb loses one that comes as it lets the program go on
                self._await_stop(pausing.within(0.5))
            self._list_threads(view, look.within(_DUMP_PATIENCE), 0)
        target = next(f"--{flag.replace('_', '-')} {request.get(flag)}" for flag in _ATTACHES_BY if request.get(flag))
        view.threads_page = view.threads_page and view.threads_page.after(f"attach {target}, pause")
        view.tasks_page = view.tasks_page and view.tasks_page.after(f"attach {target}")
        return view

    def _status(self, request: Request, look: Inspector) -> View:
        if request["waits"]:
            self._await_stop(look)
        view = self._introduced(self.summary(look))
        view.session = self.what
        view.server_pid = os.getpid()
        view.breakpoints = copy.deepcopy(self.session.breakpoints)
        return view

    def _introduced(self, view: View) -> View:
        view.runs_with = self.session.plan.runs_with or None
        return view

    def _resume(self, request: Request, look: Inspector) -> View:
        if target := request.get("to"):
            self._break_once(breakpoints.at_place(target, request, "--to"), look)
        if request["operation"] != "continue" or self.session.stop:
            stop = self._stopped()
            if stop.is_wedged and not self._answers(stop, look):
                raise Unreadable(f"cannot go on: {WEDGED}", "terminate, and launch with a breakpoint elsewhere")
            self.stops.forget_step()
            if request["operation"] != "continue":
                self.stops.before_step(stop, look, is_out=request["operation"] == "step_out")
            resumed = self.session.resume(_STEPS[request["operation"]], _thread(request, stop))
            try:
                resumed.result(min(look.deadline, time.time() + 1))
            except NoReply:
                pass
            except Refused:
                self.session.stop = self.session.stop or stop
                raise
        self._await_stop(look)
        return self.summary(look)

    def _break_once(self, target: breakpoints.Breakpoint, look: Inspector) -> None:
        self._drop_temporary(look)
        session = self.session
        before = self.session.breakpoints
        target.is_temporary = True
        session.place(breakpoints.merged(before, [target]), look.deadline)
        self._displaced = [each for each in before if each not in session.breakpoints]
        if target.message:
            self._drop_temporary(look)
            raise WrongCall(f"it cannot stop there: {target.message}", "give --to a line with a statement")

    def _drop_temporary(self, look: Inspector) -> None:
        kept = [each for each in self.session.breakpoints if not each.is_temporary]
        if len(kept) < len(self.session.breakpoints):
            self.session.place([*kept, *self._displaced], look.deadline)

    def _pause(self, request: Request, look: Inspector) -> View:
        session = self.session
        can_be_probed = self.session.adapter.can_be_probed
        if session.is_started and not session.stop and not session.ending:
            self.stops.forget_step()
            with contextlib.suppress(NoReply):
                session.pause(look.within(_PAUSE_PATIENCE).deadline if can_be_probed else look.deadline)
            self._await_stop(look.within(min(_PAUSE_PATIENCE, request["wait"] / 3)) if can_be_probed else look)
            if can_be_probed and not session.ending and self._has_only_been_waiting(look):
                session.withdraw_pause(look.deadline)
                self._blocked_at = session.stop_count
        view = self.summary(look)
        if view.state == "running" and session.is_started and can_be_probed:
            view.reason = "blocked, or in a one-line loop: it did not pause"
            Waiting(look).add_threads(view, 0, ROOM // 2)
            view.frames = view.threads[0].frames if view.threads else ()
            self._add_any_tasks(view, look, ROOM // 2)
            view.notes.append("evaluate and scopes work in these frames: --thread ID or --task NAME, --frame-id N")
        elif view.state == "stopped":
            with contextlib.suppress(NoReply, Refused):
                self._list_threads(view, look.within(2), 0, unless_alone=True)
                if can_be_probed:
                    self._add_any_tasks(view, look.within(2), ROOM // 3)
        return view

    def _has_only_been_waiting(self, look: Inspector) -> bool:
        """From Python 3.12 a pause catches an idle event loop at its next timer. A server should go on serving."""
        stop = self.session.stop
        if stop is None or not self.session.is_attached or stop.reason != "pause":
            return stop is None
        return bool(Waiting(look).stack({"thread": stop.thread})["is_in_library"] and Waiting(look).has_tasks())

    def _add_any_tasks(self, view: View, look: Inspector, room: int) -> None:
        Waiting(look).add_tasks(view, 0, room)
        if not view.task_count:
            view.tasks = view.tasks_page = view.task_count = None

    def _tasks(self, request: Request, look: Inspector) -> View:
        self._check_for_tasks()
        view = self._bare()
        Waiting(look).add_tasks(view, request["start"] or 0, ROOM, request["task"])
        return view

    def _check_for_tasks(self) -> None:
        if not self.session.adapter.can_be_probed:
            raise WrongCall("only Python programs have tasks", "use threads, which lists goroutines too")
        if not self.session.is_started:
            raise WrongCall("the program is still starting", "wait for it: status --wait 10s")

    def _probed_stack(self, request: Request, look: Inspector) -> list[Message] | None:
        """The frames of a task, or of a thread that the debugger does not hold. None for one that it does."""
        session = self.session
        thread = request.get("thread")
        if request.get("task"):
            self._check_for_tasks()
            return list(Waiting(look).stack(request)["frames"])
        if not (session.adapter.can_be_probed and session.is_started) or session.ending:
            return None
        if session.stop:
            is_wanted = thread not in (None, session.stop.thread)
        else:  # the frames of a program that runs are gone before they are shown
            is_wanted = thread is not None or request["operation"] == "stack" or self._blocked_at == session.stop_count
        found = Waiting(look).stack(request) if is_wanted else None
        return None if found is None or (found["is_held"] and session.stop) else list(found["frames"])

    def _stack(self, request: Request, look: Inspector) -> View:
        view = self._bare()
        start = request["start"] or 0
        total: int | None
        if (probed := self._probed_stack(request, look)) is not None:
            view.thread = request["thread"] or look.ask("threads", {})["threads"][0]["id"]
            frames = probed[start : start + MAX_FRAMES]
            total = len(probed)
        else:
            view.thread = _thread(request, self._stopped())
            frames, total = look.stack(view.thread, start, MAX_FRAMES)
        view.frames = look.frames(frames, start)
        command = "stack" if request["thread"] is None else f"stack --thread {request['thread']}"
        view.frames_page = Page.of(command, start, len(frames), total)
        return view

    def _threads(self, request: Request, look: Inspector) -> View:
        view = self._bare()
        self._list_threads(view, look, request["start"] or 0)
        return view

    def _scopes(self, request: Request, look: Inspector) -> View:
        view = self._bare()
        if (probed := self._probed_stack(request, look)) is not None:
            Waiting(look).add_frame(view, request, probed)
            return view
        frame, shown = self._frame(request, look)
        scopes = look.scopes(frame)
        view.frames = [shown]
        view.frame = shown.id
        view.source = look.source(shown)
        view.scopes = [look.scope(scope, frame) for scope in scopes]
        children = look.children(scopes[0], frame["id"], 0) if scopes else Children([], 0)
        reference = view.scopes[0].reference if scopes else None
        view.locals, view.locals_page = look.page(children, reference, frame["id"], 0)
        view.notes += filter(None, [children.note])
        return view

    def _variables(self, request: Request, look: Inspector) -> View:
        self._stopped()
        view = self._bare()
        behind = self.references.get(request["reference"])
        start = request["start"] or 0
        children = look.children(behind.variable, behind.frame_id, start)
        variables, view.variables_page = look.page(children, request["reference"], behind.frame_id, start)
        view.variables = look.expanded(variables, request["depth"])
        view.notes += filter(None, [children.note])
        return view

    def _evaluate(self, request: Request, look: Inspector) -> View:
        view = self._bare()
        if (probed := self._probed_stack(request, look)) is not None:
            Waiting(look).add_frame(view, request, probed)
        else:
            frame, shown = self._frame(request, look)
            self._stopped().locals = None  # it may change them
            view.frame = shown.id
            result = look.evaluate(request["expression"], frame, request["start"])
            (view.result,) = look.expanded([result], request["depth"] + 1)
        assert view.result is not None
        if request["start"] and not view.result.value:
            view.notes.append("the adapter gives no more of this value; evaluate a slice of it")
        if view.result.chars_left_out:
            is_ours = len(view.result.value) == VALUE_WIDTH
            next_start = (request["start"] or 0) + VALUE_WIDTH * is_ours
            view.notes.append(f"for the next part, add --start {next_start}; it evaluates the expression again")
        return view

    def _breakpoints(self, request: Request, look: Inspector) -> View:
        session = self.session
        session.place(breakpoints.edited(session.breakpoints, request), look.deadline)
        # Dart confirms a breakpoint in a later event.
        session.wait(
            lambda: all(each.placed or each.message for each in session.breakpoints), look.within(0.5).deadline
        )
        view = self._bare()
        view.breakpoints = copy.deepcopy(session.breakpoints)
        return view

    def _output(self, request: Request, look: Inspector) -> View:
        view = self._bare()
        with self.session.changed:
            view.output, view.output_page = output_page(
                self.session.transcript, request["start"], show_secrets=look.show_secrets
            )
        return view

    def _terminate(self, request: Request, look: Inspector) -> View:
        self.session.end(_DETACHED if self.session.is_attached else "terminated")
        return self._bare()

    def _await_stop(self, look: Inspector) -> None:
        self.session.wait(lambda: self.session.stop or self.session.ending, look.deadline)

    def _stopped(self) -> Stop:
        if stop := self.session.stop:
            return stop
        if self.session.ending:
            raise Gone
        raise WrongCall("the program is running, and this needs it stopped", "pause it first")

    def _answers(self, stop: Stop, look: Inspector) -> bool:
        try:
            return bool(look.within(1).ask("evaluate", {"expression": "1", "frameId": stop.frames[0]["id"]}))
        except NoReply:
            return False

    def _frame(self, request: Request, look: Inspector) -> tuple[Message, Frame]:
        stop = self._stopped()
        wanted = request["frame_id"]
        thread = _thread(request, stop)
        frames, total = look.stack(thread, wanted - 1 if wanted else 0, 1 if wanted else FIRST_FRAMES)
        shown = look.frames(frames, wanted - 1 if wanted else 0)
        chosen = focus(shown, stop.reason if thread == stop.thread else "pause")
        if chosen is None:
            raise WrongCall(f"there is no frame #{wanted or 1}: the stack has {total}", "stack lists the frames")
        return frames[shown.index(chosen)], chosen

    def _list_threads(self, view: View, look: Inspector, start: int, *, unless_alone: bool = False) -> None:
        everyone = look.ask("threads", {})["threads"]
        if unless_alone and len(everyone) < 2:
            return
        stop = self.session.stop
        if look.adapter.can_be_probed and not (stop and stop.reason == "exception"):  # whose frames have unwound
            Waiting(look).add_threads(view, start, ROOM // 3 if unless_alone else ROOM)
            return
        add_stopped_threads(view, look, everyone, start)


def _never_raised(name: str) -> str:
    known = [*STOP_ON, *(each for each in vars(builtins) if each.endswith("Error"))]
    hint = "" if name in known else did_you_mean(name, known)
    return f"no {name}{hint} reached the project's code; --libraries also sees those that a library catches"


def _thread(request: Request, stop: Stop) -> int:
    thread = request.get("thread")
    return stop.thread if thread is None else thread
