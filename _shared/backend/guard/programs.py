"""The audit hooks for child processes, signals and foreign functions: what runs where no hook can follow."""

import os
import signal
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ...host import processes
from .state import guard

# The standard library and psycopg run these to learn about the machine.
_ONLY_ASK = ("/sbin/ldconfig -p", "uname -p", "pg_config --libdir")


def hooks() -> dict[str, Callable[..., None]]:
    return {
        "subprocess.Popen": lambda _, command, *rest: _on_child(command),
        "os.posix_spawn": lambda _, command, *rest: _on_child(command),
        "os.system": _on_child,
        "os.fork": lambda: _on_child("fork"),
        "os.forkpty": lambda: _on_child("fork"),
        "os.exec": _on_exec,
        "os.kill": _on_signal,
        "os.killpg": _on_signal,
        "ctypes.dlsym": _on_foreign_function,
    }


def watch_spawning(util: ModuleType) -> None:
    """multiprocessing starts its children without an audit event."""
    real = util.spawnv_passfds

    def spawn(path: Any, command: Any, descriptors: Any) -> Any:
        _on_child(command)
        return real(path, command, descriptors)

    vars(util)["spawnv_passfds"] = spawn


def allow_locks(synchronize: ModuleType) -> None:
    """A multiprocessing lock is a file in /dev/shm for a moment. Logging libraries make one on import."""
    real = synchronize.SemLock.__init__
    synchronize.SemLock.__init__ = lambda *args, **options: guard.unconfined(real, *args, **options)


def _on_child(command: Any) -> None:
    """An import may ask git for its version. That is safe only where the kernel holds the child as it holds us."""
    words = [command] if isinstance(command, str | bytes | os.PathLike) else command
    line = " ".join(map(os.fsdecode, words))
    if line in _ONLY_ASK or guard.is_skills_own():
        return
    what = f"subprocess {line}"
    is_held = guard.kernel_holds_files and (guard.kernel_holds_network or guard.may_connect)
    if guard.is_replay or not is_held:
        raise guard.stop(what)
    guard.unseen.append(what)
    guard.has_started_programs = True
    _tidy_up_on_signals()


def _tidy_up_on_signals() -> None:
    """Not done from the start: a handler runs only after native code returns, so it can delay the skill's end."""
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _tidy_up_and_end)


def _tidy_up_and_end(number: int, _: object) -> None:
    try:
        guard.tidy_up()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _on_exec(path: Any, *_: object) -> None:
    if os.getpid() == guard.pid:  # a forked child was judged as it was forked
        raise guard.stop(f"exec {os.fsdecode(path)}")


def _on_signal(pid: int, number: int) -> None:
    if number == 0 or pid == os.getpid() or guard.is_skills_own():
        return
    target = processes.find_process(pid) if guard.unseen else None
    if target is None or target.parent != os.getpid():
        raise guard.stop(f"signal {number} to pid {pid}")


def _on_foreign_function(_: object, name: object) -> None:
    if not guard.is_skills_own():
        guard.unseen.append("ctypes")
