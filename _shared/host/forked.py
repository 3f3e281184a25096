"""Work that changes its process for good (its user, its root, a backend's imports) runs in a child.

Fork before libpq is used: on macOS it loads system libraries that do not survive a fork.
"""

import os
import pickle
import sys
from collections.abc import Callable
from typing import TypeVar

from ..errors import SkillError, Unreadable, describe

T = TypeVar("T")


def in_child(work: Callable[[], T]) -> T:
    """Its result, or its error as ours."""
    sys.stdout.flush()
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            try:
                answer = pickle.dumps((work(), None))
            except SkillError as error:
                answer = pickle.dumps((None, error))
            except Exception as error:
                answer = pickle.dumps((None, Unreadable(f"unexpected {describe(error)}", "report this")))
            with open(writing, "wb") as pipe:
                pipe.write(answer)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(pid, 0)
    if not answer:
        raise Unreadable("a child process ended without an answer", "check for a lack of memory")
    result: T
    result, failure = pickle.loads(answer)
    if failure:
        raise failure
    return result
