"""Work that changes its process for good (its user, its root, a backend's imports) runs in a child.

Fork before libpq is used: on macOS it loads system libraries that do not survive a fork.
"""

import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn, TypeVar

from ..errors import SkillError, Unreadable, describe

T = TypeVar("T")
_ending = threading.Lock()  # so that neither thread exits while the other tidies up


def in_child(work: Callable[[], T], tidy_up: Callable[[], None] = lambda: None) -> T:
    """Its result, or its error as ours. If we end first, so does the child. Either way it calls `tidy_up` last."""
    sys.stdout.flush()
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            ours.close()
            threading.Thread(target=_end_with_parent, args=(theirs.fileno(), tidy_up), daemon=True).start()
            with open(theirs.fileno(), "wb", closefd=False) as line:
                line.write(_answer_of(work))
            theirs.shutdown(socket.SHUT_WR)  # a process that the work has forked may hold it open
        finally:
            _end(tidy_up)
    theirs.close()
    try:
        with ours, ours.makefile("rb") as reading:
            answer = reading.read()
    finally:
        os.waitpid(pid, 0)
    if not answer:
        raise Unreadable("a child process ended without an answer", "check for a lack of memory")
    result: T
    result, failure = pickle.loads(answer)
    if failure:
        raise failure
    return result


def _answer_of(work: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps((work(), None))
    except SkillError as error:
        return pickle.dumps((None, error))
    except Exception as error:
        return pickle.dumps((None, Unreadable(f"unexpected {describe(error)}", "report this")))


def _end_with_parent(line: int, tidy_up: Callable[[], None]) -> None:
    """The parent sends nothing, so this read returns when its end is closed."""
    try:
        os.read(line, 1)
    finally:
        _end(tidy_up)


def _end(tidy_up: Callable[[], None]) -> NoReturn:
    try:
        with _ending:
            tidy_up()
    finally:
        os._exit(0)
