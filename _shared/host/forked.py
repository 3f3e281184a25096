"""Work that changes its process for good (its user, its root, a backend's imports) runs in a child.

Fork before libpq is used: on macOS it loads system libraries that do not survive a fork.
"""

import contextlib
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar

from ..errors import SkillError, Unreadable, describe

Job = TypeVar("Job")
T = TypeVar("T")
_ending = threading.Lock()  # so that neither thread exits while the other tidies up


class Child(Generic[Job, T]):
    """Does one job after another. It ends when it is closed or we end, and either way calls `tidy_up` last."""

    def __init__(self, work: Callable[[Job], T], tidy_up: Callable[[], None]) -> None:
        sys.stdout.flush()
        self._line, theirs = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._line.close()
                _serve(theirs, work, tidy_up)
            finally:
                end(tidy_up)
        theirs.close()
        self._answers = self._line.makefile("rb")

    def send(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # `receive` says that it has ended
            self._line.sendall(pickle.dumps(job))

    def receive(self, timeout: float | None = None) -> T:
        """The result of the oldest job, or its error as ours. After a TimeoutError it can only be closed."""
        result: T
        self._line.settimeout(timeout)
        try:
            result, failure = pickle.load(self._answers)
        except TimeoutError:
            raise
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Unreadable("a child process ended without an answer", "check for a lack of memory") from None
        if failure:
            raise failure
        return result

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)  # children that were forked later hold it open too
        os.waitpid(self._pid, 0)
        self._answers.close()
        self._line.close()


def in_child(work: Callable[[], T], tidy_up: Callable[[], None] = lambda: None) -> T:
    with contextlib.closing(Child[None, T](lambda _: work(), tidy_up)) as child:
        child.send(None)
        return child.receive()


def _serve(line: socket.socket, work: Callable[[Any], object], tidy_up: Callable[[], None]) -> None:
    jobs: SimpleQueue[object] = SimpleQueue()
    threading.Thread(target=take_jobs, args=(line.makefile("rb"), jobs, tidy_up), daemon=True).start()
    while True:
        line.sendall(_answer_of(work, jobs.get()))


def _answer_of(work: Callable[[Any], object], job: object) -> bytes:
    try:
        return pickle.dumps((work(job), None))
    except Exception as error:
        return pickle.dumps((None, as_failure(error)))


def as_failure(error: Exception) -> Exception:
    """In a form that another process can unpickle and raise."""
    if isinstance(error, SkillError):
        return error
    if os.environ.get("AGENT_DEBUG_TRACEBACK"):
        import traceback

        return RuntimeError("".join(traceback.format_exception(error)))
    return Unreadable(f"unexpected {describe(error)}", "report this")


def take_jobs(line: BinaryIO, jobs: SimpleQueue[object], tidy_up: Callable[[], None]) -> None:
    """On a thread of its own, so that the child ends with its parent even in the middle of a job."""
    try:
        while True:
            jobs.put(pickle.load(line))
    finally:
        end(tidy_up)


def end(tidy_up: Callable[[], None]) -> NoReturn:
    try:
        with _ending:
            tidy_up()
    finally:
        os._exit(0)
