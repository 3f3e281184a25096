"""Failures that end a command. Each carries its cause, its remedy and its exit code."""

import importlib
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

STARTED_BY = "AGENT_DEBUG_STARTED_BY"

# What reading a stored item raises if it has another shape than its writer gives it.
DAMAGE = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)


class SkillError(Exception):
    exit_code = 3

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy

    def __reduce__(self) -> tuple[type["SkillError"], tuple[str, str]]:
        return type(self), (self.cause, self.remedy)


class WrongCall(SkillError):
    """The flags or settings do not say what to read."""

    exit_code = 2


class NoThread(WrongCall):
    """No thread has the id, or an id that starts so. One may yet begin."""


class NoFile(WrongCall):
    """What is named is not there, or no longer."""


class Unreadable(SkillError):
    """The source could not be read."""


class TimedOut(Unreadable):
    """The backend's code took too long."""


class NotThere(Unreadable):
    """The database was read, and holds no tables of the kind that was looked for."""


class NoEvents(Unreadable):
    """A log or a thread was read whole, and nothing has happened in it so far."""


def describe(error: BaseException, inside: Path | None = None) -> str:
    """An exception on one line, with the last place under `inside` that it passed through."""
    import traceback  # here and below: every start imports this module, and few need these

    text = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    if inside is not None:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            path = Path(frame.filename)
            if path.is_relative_to(inside) and not {"site-packages", "_shared"} & set(path.parts):
                return f"{text} (at {path.relative_to(inside)}:{frame.lineno})"
    return text


def did_you_mean(name: str, known: Iterable[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""


def _is_lent(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def require(module: str, package: str) -> ModuleType:
    """Import an optional package, or fail with the command that installs it."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # protobuf raises its own when its version does not fit
        # After a restart the Python that started us lends its packages, so the backend's stays as it is.
        python = os.environ.get(STARTED_BY, sys.executable)
        if python != sys.executable and _is_lent(module):
            python = sys.executable  # it is there, but its compiled part is for another version of Python
        raise Unreadable(
            f"{module} cannot be imported by {sys.executable}: {describe(error)}",
            f"{shlex.quote(python)} -m pip install {shlex.quote(package)}",
        ) from None
