"""What the guard of this process holds, and what it has stopped. Once on, it lasts as long as the process."""

import _thread
import contextlib
import contextvars
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_OUR_PACKAGES = {"__main__", "_shared", "agent_debug_skills", *sys.stdlib_module_names}
# Set only on a thread that the kernel does not hold: whether the work that it does is the skill's own.
_FOR_THE_SKILL: contextvars.ContextVar[bool] = contextvars.ContextVar("for_the_skill")


class Stopped(PermissionError):
    """An OSError, because libraries that merely probe their machine expect and survive one."""


@dataclass
class Guard:
    is_on: bool = False
    scratch: str = ""
    timeout: float = 30.0
    kernel_holds_files: bool = False
    kernel_holds_network: bool = False
    has_reader: bool = False  # code of the backend's whose job may need the network
    expects_saver: bool = False  # the graph is imported for the sake of its checkpointer
    may_connect: bool = False
    was_open: bool = False
    is_importing: bool = False
    is_replay: bool = False
    has_started_programs: bool = False
    calls_into_backend: int = 0
    stopped: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # of those, the ones that did not seem to succeed
    unseen: list[str] = field(default_factory=list)  # code that ran, and whose attempts no hook can name
    pid: int = 0
    _skills_folder: tuple[str, ...] = ()
    _main_thread: int = 0
    _jobs: "SimpleQueue[Callable[[], None]]" = field(default_factory=SimpleQueue)

    def turn_on(self) -> None:
        """Call it before the kernel's rules, which bind the calling thread and all that it starts later."""
        self.is_on = True
        self.pid = os.getpid()
        folder = os.path.dirname(os.path.realpath(getattr(sys.modules["__main__"], "__file__", "")))
        self._skills_folder = (f"{folder}/",) if os.path.basename(folder) == "scripts" else ()
        self._main_thread = _thread.get_ident()
        _thread.start_new_thread(self._start_jobs, ())

    def stop(self, what: str, remedy: str = "") -> Stopped:
        self.stopped.append(what)
        self.refused.append(what)
        return Stopped(f"stopped by the guard: {what}{remedy}")

    @contextlib.contextmanager
    def calling_backend(self) -> Iterator[None]:
        self.calls_into_backend += 1
        try:
            yield
        finally:
            self.calls_into_backend -= 1

    def is_skills_own(self) -> bool:
        """Whether the caller is the skill itself: only its code and the standard library's are on the stack."""
        if self.is_unconfined():
            return _FOR_THE_SKILL.get()
        if self.calls_into_backend or _thread.get_ident() != self._main_thread or os.getpid() != self.pid:
            return False
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            module = str(frame.f_globals.get("__name__"))
            is_beside_script = frame.f_code.co_filename.startswith(self._skills_folder)
            if module.partition(".")[0] not in _OUR_PACKAGES and not is_beside_script:
                return False
            outermost, frame = module, frame.f_back
        return outermost in ("__main__", "runpy")  # else it is an exit handler, which the backend may have registered

    def is_unconfined(self) -> bool:
        return _FOR_THE_SKILL.get(None) is not None

    def unconfined(self, function: Callable[..., T], *args: Any, **options: Any) -> T:
        """Call it on a thread that the kernel does not hold. The audit hooks still judge it as the caller's."""
        if not self.is_on or self.is_unconfined() or os.getpid() != self.pid:
            return function(*args, **options)
        context = contextvars.copy_context()
        context.run(_FOR_THE_SKILL.set, self.is_skills_own())
        outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def job() -> None:
            try:
                outcome.put((context.run(function, *args, **options), None))
            except BaseException as error:
                outcome.put((None, error))

        self._jobs.put(job)
        result: T
        result, error = outcome.get()
        if error is not None:
            raise error
        return result

    def tidy_up(self) -> None:
        """Ends the programs that the backend's code has started, and removes its scratch folder."""
        if not self.is_on or os.getpid() != self.pid:
            return
        import shutil

        from ...host import processes

        if self.has_started_programs and (ourselves := processes.find_process(self.pid)):
            for process in processes.with_descendants(ourselves):
                if process.pid != self.pid:
                    with contextlib.suppress(OSError):
                        self.unconfined(processes.send_signal, process, signal.SIGKILL)
        self.unconfined(shutil.rmtree, self.scratch, ignore_errors=True)

    def _start_jobs(self) -> None:
        while True:
            _thread.start_new_thread(self._jobs.get(), ())


guard = Guard()
