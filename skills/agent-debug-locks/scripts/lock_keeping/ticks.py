"""One tick under a lock. No connection is kept while it runs, so a pooler or a restart of Postgres does no harm."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from _shared import times
from _shared.backend.interpreter import own_environment
from _shared.checks.locks.proof import MARK_VARIABLE, mark_of
from _shared.checks.locks.sources import MAX_AGE, configured_max_age
from _shared.databases import connect_postgres
from _shared.display import output
from _shared.errors import SkillError
from _shared.host import processes
from _shared.host.children import exit_code_of
from _shared.settings import Backend

from . import rows

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1
_RELEASE_PAUSES = (0, 1, 4)


@dataclass(frozen=True)
class Tick:
    name: str  # of its lock
    program: Sequence[str]
    max_age: float | None
    skip_exit_code: int


class _Signals:
    """Kept until there is a command to pass them to."""

    def __init__(self) -> None:
        self.child: processes.Process | None = None
        self.early: list[int] = []
        self.told: list[processes.Process] = []
        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, self.pass_on)

    def pass_on(self, number: int, _: object = None) -> None:
        if self.child is None:
            self.early.append(number)
        elif not (number in (signal.SIGINT, signal.SIGQUIT) and _is_in_foreground()):  # a terminal tells them itself
            self.send(number)

    def send(self, number: int) -> None:
        if self.child is None:  # it has ended already
            return
        if number in (signal.SIGUSR1, signal.SIGUSR2):
            processes.send_signal(self.child, number)
        else:
            # A shell does not pass a signal on, and its command would outlive the lock.
            family = processes.with_descendants(self.child)
            self.told += family
            for process in family:
                with contextlib.suppress(PermissionError):
                    processes.send_signal(process, number)


def run_tick(backend: Backend, tick: Tick) -> int:
    max_age = configured_max_age(backend) if tick.max_age is None else tick.max_age
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        signals = _Signals()
        began = time.monotonic()
        attempt = rows.acquire(database, tick.name, max_age)
        if attempt.detail:
            output.print_note(f"{tick.name}: {'taken over' if attempt.owner else 'skipped:'} {attempt.detail}")
        if attempt.owner is None:
            return tick.skip_exit_code
        environment = own_environment(backend) | {"AGENT_DEBUG_LOCK_FENCE": str(attempt.fence)}
        environment[MARK_VARIABLE] = mark_of(tick.name, attempt.owner)
        try:
            child = subprocess.Popen(tick.program, env=environment, preexec_fn=_dying_with_us())
        except OSError as error:
            rows.release(database, tick.name, attempt.owner, f"the command could not be started: {error.strerror}")
            output.print_error(
                SkillError(f"cannot run {tick.program[0]}: {error.strerror}", "check the command after --")
            )
            return 127 if isinstance(error, FileNotFoundError) else 126
        if process := processes.find_process(child.pid):
            signals.child = process
            with contextlib.suppress(SkillError):
                rows.note_child(database, tick.name, attempt.owner, process)
    for number in signals.early[:]:
        signals.send(number)
    code = exit_code_of(child)
    limit = MAX_AGE if max_age is None else max_age
    while any(map(processes.is_running, signals.told)) and time.monotonic() - began < limit:
        time.sleep(0.05)
    ending = f"exit {code}" if code >= 0 else f"signal {-code}"
    _release(backend, tick.name, attempt.owner, f"{ending} after {times.elapsed(time.monotonic() - began)}")
    return code if code >= 0 else 128 - code


def _release(backend: Backend, name: str, owner: str, detail: str) -> None:
    for pause in _RELEASE_PAUSES:
        time.sleep(pause)
        try:
            with contextlib.ExitStack() as exits:
                if not rows.release(connect_postgres(backend, exits, may_write=True), name, owner, detail):
                    output.print_note(f"{name}: the lock was taken over or released meanwhile, and is left as it is")
                return
        except SkillError as error:
            failure = error
    remedy = "the next tick on this host will find its holder dead, and take it over"
    output.print_error(SkillError(f"the lock was not released: {failure.cause}", remedy), "warning")


def _dying_with_us() -> Callable[[], object] | None:
    """On Linux the command is told to end if we are killed."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
