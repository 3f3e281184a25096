"""The background process: it holds the session, answers commands, and ends with it."""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import NoReturn

from _shared.errors import SkillError, WrongCall, describe

from . import breakpoints, warden
from .adapters.choosing import prepare
from .messages import ONE_SHOT, Recipe, Reply, Request, SessionRecord
from .places import Place
from .protocol import Connection
from .session import Session
from .transcript import KEPT_LINES


def serve(
    place: Place, request: Request, live: SessionRecord, listener: socket.socket, to_warden: socket.socket
) -> NoReturn:
    try:
        _Server(place, live, listener, to_warden).run(request)
    finally:
        warden.sweep(live["token"], str(place.folder), os.getpid())
    os._exit(0)


class _Server:
    def __init__(self, place: Place, live: SessionRecord, listener: socket.socket, to_warden: socket.socket) -> None:
        self.place = place
        self.live = live
        self.listener = listener
        self.to_warden = to_warden
        self.handlers: list[threading.Thread] = []
        self.stop_reason: str | None = None
        self.limit = time.monotonic() + live["expires"] - time.time()

    def run(self, request: Request) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._stop_for(f"its process got {signal.Signals(number).name}"))
        try:
            self.session = session = self._start(request)
        except Exception as error:
            self.place.write("ended", _failure(error))
            return
        # While the adapter starts, on another core.
        from .operations import Operations

        warden.adopt_orphans()  # in case the warden is the one that is killed
        self.operations = Operations(session, self.live["what"])
        for job in (self._accept, self._watch_warden):
            threading.Thread(target=job, daemon=True).start()
        while not session.wait(lambda: session.ending, min(self.live["expires"], time.time() + 0.1)):
            if time.time() >= self.live["expires"] or time.monotonic() >= self.limit:
                self._stop_for("its TTL ran out")
            if session.plan.holds_back_sigterm and session.process and session.process.has_sigterm_pending():
                self._stop_for("its adapter got SIGTERM")
            if self.stop_reason:
                detached = "; the program was detached and keeps running" if session.is_attached else ""
                session.end(self.stop_reason + detached)
        (self.place.scratch / warden.FAREWELL).unlink(missing_ok=True)
        self._leave_record()
        give_up = max(time.time() + 1, request["deadline"] if request["operation"] in ONE_SHOT else 0)
        while (not self.handlers or any(handler.is_alive() for handler in self.handlers)) and time.time() < give_up:
            time.sleep(0.005)

    def _start(self, request: Request) -> Session:
        wanted = breakpoints.at_start(self.place, request)
        session = Session(*prepare(self.place, request), wanted, self.live["expires"])
        environment = {**os.environ, warden.MARKER: self.live["token"]}

        def start() -> None:
            session.start(environment, self._brief_warden)
            if session.failure is None and request["operation"] not in ONE_SHOT:  # they are the session's now
                self.place.write("breakpoints", None)

        threading.Thread(target=start, daemon=True).start()
        return session

    def _brief_warden(self, connection: Connection) -> None:
        socket.send_fds(self.to_warden, [b"."], list(connection.descriptors))

    def _stop_for(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def _watch_warden(self) -> None:
        with contextlib.suppress(OSError):
            self.to_warden.recv(1)
        self._stop_for("its warden process was killed")

    def _accept(self) -> None:
        while True:
            handler = threading.Thread(target=self._answer, args=(self.listener.accept()[0],), daemon=True)
            handler.start()
            self.handlers = [*(other for other in self.handlers if other.is_alive()), handler]

    def _answer(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError, ValueError):
            request = json.loads(connection.makefile("rb").readline())
            is_one_shot = request["operation"] in ONE_SHOT
            if is_one_shot:
                threading.Thread(target=self._end_with_client, args=(connection,), daemon=True).start()
            try:
                reply = self._end_for_restart() if request["operation"] == "restart" else self._perform(request)
            except Exception as error:
                reply = _failure(error)
            if is_one_shot:
                self._close(f"{request['operation']} had its answer")
            connection.sendall(json.dumps({**reply, "is_last": self.session.ending is not None}).encode() + b"\n")

    def _perform(self, request: Request) -> Reply:
        from .render import reply_for

        view = self.operations.perform(request)
        return reply_for(view.closed() if request["operation"] in ONE_SHOT else view, request)

    def _end_with_client(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection.recv(1)
        self._close("its command was ended")

    def _close(self, reason: str) -> None:
        """A debugger that is killed while it enters a process can leave that broken."""
        session = self.session
        session.wait(lambda: session.is_started or not session.is_attached, self.live["expires"])
        session.end(reason)

    def _end_for_restart(self) -> Reply:
        if self.session.job.request["operation"] == "watch":
            raise WrongCall("this session is a watch, which ends by itself", "wait for it, or terminate")
        if self.session.is_attached:
            raise WrongCall("an attached program is not ours to restart", "terminate, start it yourself, and attach")
        self.session.end("restarted")
        return {"recipe": self._recipe()}

    def _recipe(self) -> Recipe:
        wanted = [vars(each.as_requested()) for each in self.session.breakpoints if not each.is_temporary]
        return Recipe(request=self.session.job.request, breakpoints=wanted, expires=self.live["expires"])

    def _leave_record(self) -> None:
        """For `status` and `output` after the end. It is on disk, so it is always masked."""
        from _shared.display import Display
        from _shared.display.masking import mask_text

        from .render import reply_for

        session = self.session
        try:
            view = self.operations.summary(None)
            view.session = self.live["what"]
            record = reply_for(view, {"json": True}) | reply_for(view, {"json": False})
        except SkillError as error:
            record = _failure(error)
        with session.changed:
            output = Display().data(session.transcript.read(0, KEPT_LINES + 3))
        launch = session.job.request
        typed = (
            " ".join([launch["args"], *launch["arguments"], *launch["env"]])
            if launch["operation"] == "launch"
            else None
        )
        if typed is not None and mask_text(typed) == typed:
            record["recipe"] = self._recipe()
        self.place.write("ended", {**record, "output": output})


def _failure(error: Exception) -> Reply:
    if not isinstance(error, SkillError):
        error = SkillError(f"unexpected {describe(error, Path(__file__).parent)}", "terminate, and report this line")
    return {"error": [error.cause, error.remedy], "code": error.exit_code}
