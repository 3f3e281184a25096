"""Reaching the backend's own code: its interpreter, its import path, and things named as `module:attribute`."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from .backend.guard.state import guard
from .backend.interpreter import restart_under_backend
from .backend.modules import import_roots, module_of_file
from .display import output
from .display.text import listed
from .errors import SkillError, TimedOut, Unreadable, WrongCall, describe, did_you_mean
from .settings import Backend, Setting, find_backend

if TYPE_CHECKING:
    import asyncio

    from .backend.factories import Given

_has_entered = False


def setup_backend_path(
    flags: argparse.Namespace | None = None, command: Sequence[str] | None = None, *, lazily: bool = False
) -> Backend:
    """Find the backend and make its code importable; with `lazily`, that waits for the first `load`.

    If another Python started the skill, this does not return: `command` (a script and its arguments, by default
    the running one) starts again under the backend's interpreter. So call it before printing or reading stdin.
    """
    backend = find_backend(vars(flags) if flags else None)
    if too_old := restart_under_backend(backend, command or sys.argv):
        backend = dataclasses.replace(backend, warnings=(*backend.warnings, too_old))
    if not lazily:
        open_for_reader(backend)
    return backend


def enter_backend(backend: Backend, *, may_write: bool = False) -> None:
    """Give the backend's code its path, folder and environment, under the guard. Harmless to repeat."""
    global _has_entered
    if not _has_entered:
        from .backend.guard import phases  # here and below: most commands run no code of the backend's

        _has_entered = sys.dont_write_bytecode = True
        sys.path[:0] = map(str, import_roots(backend))
        os.environ.update(backend.environment)
        os.chdir(backend.root)
        phases.start(backend, live=may_write)


def enter_replay(backend: Backend) -> None:
    """From here on nothing reaches the network but read-only Postgres, and no program is started."""
    from .backend.guard import kernel, phases

    enter_backend(backend)
    phases.close_for_replay()
    if _event_loop.cache_info().currsize:  # an async reader has started it, before the kernel's rule
        _event_loop().call_soon_threadsafe(kernel.hold_network)


@contextlib.contextmanager
def offline(backend: Backend) -> Iterator[None]:
    """For loading code that is no reader, and so has no need of the network."""
    from .backend.guard import phases

    enter_backend(backend)
    with phases.importing(backend):
        yield


def open_for_reader(backend: Backend) -> None:
    from .backend.guard import phases

    enter_backend(backend)
    phases.open_for_reader()


def load(backend: Backend, setting: Setting) -> Any:
    """The object that `package.module:attribute` or `path/to/file.py:attribute` names.

    It is taken for a reader, to which the network is open, unless it is loaded `offline` or in a replay.
    """
    where, _, attribute = setting.value.rpartition(":")
    if not where or not attribute:
        raise WrongCall(f"{setting.origin}: {setting.value!r} is not module:attribute", "write it like app.graph:graph")
    open_for_reader(backend)
    name = module_of_file(backend, dataclasses.replace(setting, value=where))[0] if where.endswith(".py") else where
    with running(backend, f"importing {name} ({setting.origin})"):
        found: Any = importlib.import_module(name)
        for part in attribute.split("."):
            if not hasattr(found, part):
                raise WrongCall(
                    f"{setting.origin}: {name} has no attribute {attribute!r}{did_you_mean(part, dir(found))}",
                    "correct the name after the colon",
                )
            is_method = isinstance(found, type) and inspect.isfunction(inspect.getattr_static(found, part, None))
            found = getattr(found() if is_method else found, part)
    return found


def build(
    found: Any,
    is_ready: Callable[[Any], bool],
    exits: contextlib.ExitStack,
    steps: list[str] | None = None,
    given: "Given | None" = None,
) -> Any:
    """Call, await and enter `found` until it is what the caller wants. `exits` closes what was entered.

    `steps` gets each of those as a Python expression, with `{}` for the value so far. A factory gets `given`.
    """
    steps = [] if steps is None else steps
    for _ in range(5):
        if not isinstance(found, type) and is_ready(found):
            break
        if inspect.isawaitable(found):
            steps.append("await {}")
            found = wait_for(found)
        elif not isinstance(found, type) and (hasattr(found, "__enter__") or hasattr(found, "__aenter__")):
            steps.append(
                "exits.enter_context({})" if hasattr(found, "__enter__") else "await exits.enter_async_context({})"
            )
            found = enter(found, exits)
        elif callable(found):
            from .backend.factories import Given, arguments_for, spelled

            arguments = arguments_for(found, given or Given({}))
            steps.append(f"{{}}({spelled(arguments)})")
            found = found(**arguments)
    return found


def enter(manager: Any, exits: contextlib.ExitStack) -> Any:
    """`with` or `async with`, whichever the object takes."""
    if hasattr(manager, "__enter__"):
        return exits.enter_context(manager)
    entered = wait_for(manager.__aenter__())
    exits.push(lambda *error: wait_for(manager.__aexit__(*error)))
    return entered


def wait_for(result: Any) -> Any:
    """The value of a call that may have been async. All awaits share a loop, since pools belong to theirs."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    async def awaited(awaitable: Awaitable[Any]) -> tuple[Any, SystemExit | None]:
        try:
            return await awaitable, None
        except SystemExit as stop:  # would end the loop's thread and leave us waiting
            return None, stop

    value, stop = asyncio.run_coroutine_threadsafe(awaited(result), _event_loop()).result()
    if stop:
        raise stop
    return value


class _TooSlow(BaseException):
    """Not an Exception, so that the backend's retry loops do not swallow it."""


@contextlib.contextmanager
def running(backend: Backend, activity: str) -> Iterator[None]:
    """Run the backend's code within the timeout, and turn whatever it raises into a cause and a remedy."""
    stopped_before = len(guard.stopped)
    try:
        with output.progress(activity), _alarm(backend.timeout), guard.calling_backend():
            yield
    except SkillError:
        raise
    except _TooSlow:
        raise TimedOut(f"{activity} took over {backend.timeout:g} s", "raise --timeout") from None
    except ModuleNotFoundError as error:
        raise Unreadable(
            f"{activity} failed under {sys.executable}: {describe(error, backend.root)}",
            f"if that is not the backend's interpreter, name it with --python; else check the name and {backend.root}",
        ) from None
    except (Exception, SystemExit) as error:
        cause = f"{activity} raised {describe(error, backend.root)}"
        remedy = "fix that error; if a variable is missing, export it or put it in .env"
        if stopped := list(dict.fromkeys(guard.stopped[stopped_before:])):
            cause += f"; the guard stopped: {listed(stopped, separator='; ')}"
            remedy = (
                "if that is why, name code that only reads, since a skill allows no change; "
                "for an import that must reach a service, set import_may_connect = true"
            )
        raise Unreadable(cause, remedy) from None


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    has_rung = False

    def too_slow(*_: object) -> None:
        nonlocal has_rung
        has_rung = True
        raise _TooSlow

    is_debugged = "pydevd" in sys.modules  # time at a breakpoint is not the backend's
    if (
        is_debugged
        or threading.current_thread() is not threading.main_thread()
        or signal.getitimer(signal.ITIMER_REAL)[0]
    ):
        yield
        return
    before = signal.signal(signal.SIGALRM, too_slow)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)  # again and again, for a bare `except:` or a slow `finally:`
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    if has_rung:  # the code caught it and went on, so what it built may be incomplete
        raise _TooSlow


@cache
def _event_loop() -> "asyncio.AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
