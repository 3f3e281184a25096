"""Starting the background processes: the warden, and beneath it the server."""

import os
import socket
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from _shared.errors import Unreadable, WrongCall
from _shared.times import span

from . import warden
from .messages import Recipe, Request, SessionRecord
from .places import HOME_VARIABLE, Place


def start_again(place: Place, restart: Request, recipe: Recipe | None) -> Request:
    """Returns the launch that it made. Without a live session's `recipe`, the last one's is used."""
    recipe = recipe or (place.read("ended") or {}).get("recipe")
    if recipe is None:
        cause = f"{place.name} has no launch to repeat; one whose arguments hold a secret is forgotten when it ends"
        raise WrongCall(cause, "start one with launch")
    if recipe["expires"] <= time.time():
        raise WrongCall("the session's TTL has run out, and restart does not renew it", "start another with launch")
    request: Request = {**recipe["request"], "breaks": [], "condition": None, "hit_count": None, "log_message": None}
    request |= {"json": restart["json"], "show_secrets": restart["show_secrets"], "has_piped_input": False}
    request |= {"wait": restart["wait"], "deadline": restart["deadline"], "ttl": recipe["expires"] - time.time()}
    os.chdir(request["here"])
    start_session(place, request, recipe["expires"], recipe["breakpoints"])
    return request


def start_session(place: Place, request: Request, expires: float, breakpoints: Sequence[object] = ()) -> None:
    """Returns with the control socket listening. The lock decides a race."""
    place.create()
    lock = place.take_lock(patience=min(0.3, request["wait"] / 4))
    if lock is None:
        raise _refusal(place)
    try:
        if abandoned := place.read("session"):  # its warden was killed too
            warden.sweep(abandoned["token"], str(place.folder))
        live = SessionRecord(what=_what(request), token=os.urandom(12).hex(), expires=expires)
        if breakpoints:
            place.write("breakpoints", [*breakpoints, *(place.read("breakpoints") or ())])
        place.write("ended", None)
        with socket.socket(socket.AF_UNIX) as listener:
            place.socket.unlink(missing_ok=True)
            try:
                listener.bind(str(place.socket))
            except OSError as error:
                raise Unreadable(
                    f"cannot listen on {place.socket}: {error}", f"set {HOME_VARIABLE} to a short path"
                ) from None
            listener.listen(32)
            place.scratch.mkdir(exist_ok=True)
            if child := os.fork():
                os.waitpid(child, 0)
            else:
                _become_warden(place, request, live, lock, listener)
    finally:
        os.close(lock)


def _become_warden(place: Place, request: Request, live: SessionRecord, lock: int, listener: socket.socket) -> NoReturn:
    try:
        os.setsid()
        if pid := os.fork():
            place.write("session", {**live, "warden": pid})
            os._exit(0)
        # Holding the caller's pipes would make it wait for the whole session.
        null = os.open(os.devnull, os.O_RDWR)
        log = os.open(place.folder / "log", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)
        for source, target in ((null, 0), (null, 1), (log, 2)):
            os.dup2(source, target)
        for descriptor in {*map(int, os.listdir("/dev/fd"))} - {0, 1, 2, lock, listener.fileno()}:
            os.closerange(descriptor, descriptor + 1)
        wardens_end, servers_end = socket.socketpair()
        if (server := os.fork()) == 0:
            wardens_end.close()
            os.setsid()
            from .server import serve

            serve(place, request, live, listener, servers_end)
        # A program of its own, so that a `pkill -9 -f debug_dap` leaves it to clean up.
        for descriptor in (lock, wardens_end.fileno()):
            os.set_inheritable(descriptor, True)
        arguments = (server, wardens_end.fileno(), live["expires"], live["token"], place.folder)
        warden.adopt_orphans()
        os.execv(sys.executable, [sys.executable, "-I", "-S", warden.__file__, *map(str, arguments)])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
    os._exit(1)


def _what(request: Request) -> str:
    names = ("pytest", "go_test", "cargo_test", "module", "program", "port", "pid")
    target = " ".join(f"--{name.replace('_', '-')} {request.get(name)}" for name in names if request.get(name))
    return f"{request['operation']} {target}".strip()


def _refusal(place: Place) -> WrongCall:
    first = place.read("session")
    which = (
        f"`{first['what']}`, with {span(max(0, first['expires'] - time.time()))} left" if first else "one is starting"
    )
    return WrongCall(
        f"{place.name} already has a session: {which}",
        "use it (status), end it (terminate), or start another under --conversation NAME",
    )
