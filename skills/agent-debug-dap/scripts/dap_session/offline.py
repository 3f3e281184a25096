"""Replies that need no live session: adapters, breakpoints for the next one, and how the last one ended."""

import os
import signal
import subprocess
import time

from _shared.errors import SkillError, Unreadable, WrongCall
from _shared.host import processes

from . import breakpoints, warden
from .adapters.base import Adapter
from .adapters.choosing import ADAPTERS, marker_of
from .messages import ONE_SHOT, OPENS, Reply, Request, SessionRecord
from .places import MARKERS, Place
from .render import reply_for
from .transcript import Transcript, output_page
from .views import AdapterState, View


def answer(place: Place, request: Request) -> Reply:
    operation = request["operation"]
    view = View("none", str(place.project))
    if operation == "adapters":
        view.adapters = [_adapter_state(adapter, place, request) for adapter in ADAPTERS.values()]
        return reply_for(view, request)
    was_cut_short = _settle(place, request)
    ended: Reply = place.read("ended") or {}
    if operation == "breakpoints":
        saved = breakpoints.saved_in(place)
        view.breakpoints = breakpoints.edited(saved, request)
        if view.breakpoints != saved:
            place.create()
            place.write("breakpoints", [vars(breakpoint) for breakpoint in view.breakpoints] or None)
    elif operation == "terminate":
        view.state = "exited" if was_cut_short else "none"
        view.reason = "terminated by force" if was_cut_short else "nothing to end"
    elif operation == "output" and "output" in ended:
        view.state = "exited"
        view.output, view.output_page = output_page(Transcript(*ended["output"]), request["start"])
    elif operation in OPENS or (operation == "status" and "lines" in ended):
        if operation in ONE_SHOT and "data" in ended:
            raise Unreadable(f"the session ended with no answer: {ended['data']['reason']}", "run this again")
        if not ended:
            raise Unreadable("the session's process died as it started", f"see {place.folder / 'log'}")
        return ended
    elif operation != "status":
        last = f"; the last one ended: {ended['data']['reason']}" if "data" in ended else ""
        raise WrongCall(f"{place.name} has no session{last}", "start one with launch or attach")
    elif "error" in ended:
        view.notes.append(f"the last one did not start: {ended['error'][0]}")
    return reply_for(view, request)


def still_starting(place: Place, request: Request) -> Reply:
    return reply_for(View("running", str(place.project), "still starting", ttl_seconds=request["ttl"]), request)


def _settle(place: Place, request: Request) -> bool:
    """Wait for a session that is ending, and end one that cannot. Returns whether there was one."""
    live = place.read("session")
    if live is None:
        if place.folder.is_dir():
            place.becomes_free(min(1.0, (request["deadline"] - time.time()) / 2))
        return False
    if request["operation"] == "terminate" and not place.becomes_free(0.05):
        _wake_warden(place, live)
    lock = place.take_lock((request["deadline"] - time.time()) * 0.8)
    if lock is None:
        raise Unreadable(f"the session of {place.name} is still ending", "run this again in a moment")
    try:
        if abandoned := place.read("session"):  # both of its processes were killed
            warden.sweep(abandoned["token"], str(place.folder))
    finally:
        os.close(lock)
    return True


def _wake_warden(place: Place, live: SessionRecord) -> None:
    """The lock may be held by the server alone, and the warden's pid be another's by now."""
    process = processes.find_process(live["warden"])
    command = " ".join(processes.command_of(process.pid)) if process else ""
    if process and "warden.py " in command and command.endswith(f" {live['token']} {place.folder}"):
        for number in (signal.SIGTERM, signal.SIGCONT):
            processes.send_signal(process, number)


def _adapter_state(adapter: Adapter, place: Place, request: Request) -> AdapterState:
    marker = marker_of(adapter, place.project)
    try:
        binary = adapter.locate(place.project, request)
    except (SkillError, OSError, subprocess.TimeoutExpired):
        binary = None
    usable = bool(marker and binary)
    name = marker.name if marker else None
    return AdapterState(
        adapter.name, adapter.languages, adapter.tool, usable, name, MARKERS[adapter.name], binary, adapter.install
    )
