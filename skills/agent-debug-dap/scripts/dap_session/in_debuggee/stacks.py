"""Where threads and tasks wait, read on the debugger's own thread while the program stays as it is."""

from __future__ import annotations

import functools
import gc
import json
import linecache
import os
import re
import sys
import threading
import types
from typing import Any

from .objects import adapter_id, debuggers_thread, is_debuggers
from .values import fields_of, in_full, preview, tree, variables_in

_STANDARD_LIBRARY = os.path.join(os.path.dirname(threading.__file__), "")
_FOLDS_FROM = 4  # fewer stacks than this that are alike are each shown, for their locals
_MOST_FRAMES = 200
_MOST_STACKS = 15
_FRAMES_WITH_LOCALS = 3
_MOST_LOCALS = 50
_RUNNABLES = (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType)
# By the file, or the file and function, of the innermost frame.
_WAITS = {
    "queues.py": "a queue",
    "queue.py": "a queue",
    "streams.py": "a socket or pipe",
    "selector_events.py": "a socket",
    "socket.py": "a socket",
    "ssl.py": "a socket",
    "selectors.py": "sockets and timers",
    "subprocess.py": "a child process",
    "base_subprocess.py": "a child process",
    "threads.py": "a thread",
    "tasks.py sleep": "a sleep",
    "threading.py join": "another thread",
    "threading.py _wait_for_tstate_lock": "another thread",
    "threading.py _shutdown": "another thread",
    "threading.py wait": "a condition or event",
}
# By the name of its class, or of a base class.
_WAITED_ON = {
    "Lock": "a lock",
    "StrictFIFOLock": "a lock",
    "Event": "an event",
    "Condition": "a condition",
    "Semaphore": "a semaphore",
    "Barrier": "a barrier",
    "CapacityLimiter": "a capacity limiter",
    "MemoryReceiveChannel": "a channel",
    "MemorySendChannel": "a channel",
}
_UNREAD_TASKS = {
    "gevent.hub": "gevent",
    "eventlet.hubs": "eventlet",
    "curio": "curio",
    "twisted.internet.reactor": "Twisted",
}
_NATIVE_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def threads(start: int, libraries: bool) -> str:
    """The main one first, and those that only repeat another's stack last."""
    groups = _grouped([(thread, chain) for thread, chain in _threads() if chain])
    listed: list[Any] = [(group[0], len(group), None) for group in groups]
    listed += [(member, 1, adapter_id(group[0][0])) for group in groups for member in group[1:]]
    page = [
        {
            "id": adapter_id(thread),
            "name": thread.name,
            "count": count,
            "same_as": same_as,
            "waits_on": _waits_in(chain, "a call") or _native_lock(chain[0]),
            "frames": _frames(chain, libraries, with_locals=0 if same_as else _FRAMES_WITH_LOCALS),
        }
        for (thread, chain), count, same_as in listed[start : start + _MOST_STACKS]
    ]
    return json.dumps({"stacks": page, "total": len(listed)})


def tasks(start: int, libraries: bool, name: str | None) -> str:
    """Those in the user's code first, and among them those that wait for something other than a task."""
    named = [(label, task) for label, task in _tasks().items() if name in (None, label)]
    groups = _grouped([((label, task), _awaits(task)) for label, task in named])
    groups.sort(
        key=lambda group: (not any(map(_is_own, group[0][1])), bool(_awaited_tasks(group[0][0][1], group[0][1])))
    )
    page = []
    for group in groups[start : start + _MOST_STACKS]:
        (label, task), chain = group[0]
        frames = _frames(chain, libraries, with_locals=_FRAMES_WITH_LOCALS)
        page.append({"name": label, "count": len(group), "waits_on": _task_waits(task, chain), "frames": frames})
    unread = [library for module, library in _UNREAD_TASKS.items() if module in sys.modules]
    return json.dumps({"stacks": page, "total": len(groups), "count": len(named), "unread": unread})


def members(names: Any) -> str:
    """The exceptions in the group that the program stopped on, however deep."""
    pending = [names["__exception__"][1]]
    found = []
    while pending:
        error = pending.pop(0)
        if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
            pending += error.exceptions
            continue
        chain: list[types.FrameType] = []
        lines = {}
        trace = error.__traceback__
        while trace:
            chain.insert(0, trace.tb_frame)
            lines[trace.tb_frame] = trace.tb_lineno
            trace = trace.tb_next
        name = f"{type(error).__name__}: {', '.join(preview(argument) for argument in error.args)}"
        found.append({"name": name, "count": 1, "frames": _frames(chain, False, _FRAMES_WITH_LOCALS, lines)})
    return json.dumps({"stacks": found[:_MOST_STACKS], "total": len(found)})


def stack(thread: int | None, task: str | None, libraries: bool) -> str:
    """One thread's or task's frames; null if it is gone."""
    chain = _chain_of(thread, task)
    if chain is None:
        return "null"
    is_held = any(frame.f_code.co_name == "do_wait_suspend" for frame in chain)
    is_in_library = not any(map(_is_own, _shown(chain, libraries=True)[:1]))
    return json.dumps({"frames": _frames(chain, libraries, None), "is_held": is_held, "is_in_library": is_in_library})


def evaluate(
    thread: int | None, task: str | None, libraries: bool, number: int, text: str, depth: int, seconds: float
) -> str:
    """On a copy of the frame's names, and on a thread of its own, so that a hang stops nothing else."""
    frame = _shown(_chain_of(thread, task) or [], libraries)[number - 1]
    names = {**frame.f_globals, **frame.f_locals}
    answer: dict[str, Any] = {}

    loops = {each._loop for label, each in _tasks().items() if task in (None, label) and not _is_trios(each)}

    def run() -> None:
        try:
            if len(loops) == 1:  # for this thread only, so that `asyncio.all_tasks()` works
                sys.modules["asyncio.events"]._set_running_loop(loops.pop())
            value = eval(compile(text.strip(), "<expression>", "eval"), names)
            answer.update(tree(value, depth))
            answer["value"] = in_full(value)[:1_000_000]
        except BaseException as error:
            answer.setdefault("error", None if "value" in answer else f"{type(error).__name__}: {error}")

    helper = debuggers_thread(run)
    helper.start()
    helper.join(seconds)
    return json.dumps(answer or {"error": "it did not end in time, and goes on in the background"})


def _threads() -> list[tuple[threading.Thread, list[types.FrameType]]]:
    """Each of the program's own, with its frames from the innermost."""
    tops = sys._current_frames()
    found = []
    for thread in threading.enumerate():
        chain = []
        frame = tops.get(thread.ident or 0)
        while frame:
            chain.append(frame)
            frame = frame.f_back
        if not getattr(thread, "is_pydev_daemon_thread", False):
            found.append((thread, chain))
    return found


def _tasks() -> dict[str, Any]:
    """Of every loop, by name. A name that several have gets their addresses."""
    by_name: dict[str, list[Any]] = {}
    for task in (*_asyncio_tasks(), *_trio_tasks()):
        by_name.setdefault(_name(task), []).append(task)
    ordered = sorted(by_name.items(), key=lambda pair: (len(pair[0]), pair[0]))
    return {name if len(alike) == 1 else f"{name}@{id(task):x}": task for name, alike in ordered for task in alike}


def _asyncio_tasks() -> list[Any]:
    module = sys.modules.get("asyncio.tasks")
    if module is None:
        return []
    if sys.version_info < (3, 14):
        registry = module._all_tasks if sys.version_info < (3, 12) else module._scheduled_tasks
        found = [reference() for reference in list(registry.data)]
    else:
        found = [
            task for loop in _instances(sys.modules["asyncio"].AbstractEventLoop) for task in module.all_tasks(loop)
        ]
    return [task for task in found if task is not None and not task.done()]


def _trio_tasks() -> list[Any]:
    """Without those that trio runs for itself."""
    if "trio.lowlevel" not in sys.modules:
        return []
    found = _instances(sys.modules["trio.lowlevel"].Task)
    return [task for task in found if task.coro.cr_frame and not task.name.startswith(("<init>", "<TrioToken"))]


def _instances(kind: type) -> list[Any]:
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]


def _is_trios(task: Any) -> bool:
    return type(task).__module__.startswith("trio.")


def _name(task: Any) -> str:
    if _is_trios(task):
        return str(task.name)
    return str(task.get_name()) if hasattr(task, "get_name") else "Task"


def _awaits(task: Any) -> list[types.FrameType]:
    """From the innermost. What `async for` and `async with` await shows its generator only to the collector."""
    chain = []
    awaited = task.coro if _is_trios(task) else task._coro
    while awaited is not None:
        if type(awaited) not in _RUNNABLES:
            awaited = next((referent for referent in gc.get_referents(awaited) if type(referent) in _RUNNABLES), None)
            continue
        prefix, link = {"coroutine": ("cr", "await"), "generator": ("gi", "yieldfrom")}.get(
            type(awaited).__name__, ("ag", "await")
        )
        chain.append(getattr(awaited, f"{prefix}_frame"))
        awaited = getattr(awaited, f"{prefix}_{link}")
    return [frame for frame in reversed(chain) if frame]


def _chain_of(thread: int | None, task: str | None) -> list[types.FrameType] | None:
    """With neither named, the main thread's."""
    if task is not None:
        found = _tasks().get(task)
        return None if found is None else _awaits(found)
    return next((chain for each, chain in _threads() if thread in (None, adapter_id(each))), None)


def _grouped(stacks: list[tuple[Any, list[types.FrameType]]]) -> list[list[tuple[Any, list[types.FrameType]]]]:
    alike: dict[object, list[tuple[Any, list[types.FrameType]]]] = {}
    for owner, chain in stacks:
        alike.setdefault(tuple((id(frame.f_code), frame.f_lasti) for frame in chain), []).append((owner, chain))
    groups = []
    for group in alike.values():
        groups += [group] if len(group) >= _FOLDS_FROM else [[member] for member in group]
    return groups


@functools.lru_cache(maxsize=None)  # noqa: UP033 - for Python 3.7
def _place_of(path: str) -> str:
    if is_debuggers(path):
        return "debugger"
    is_library = path.startswith((_STANDARD_LIBRARY, "<")) or "/site-packages/" in path or "/dist-packages/" in path
    return "library" if is_library else "own"


def _is_own(frame: types.FrameType) -> bool:
    return _place_of(frame.f_code.co_filename) == "own"


def _shown(chain: list[types.FrameType], libraries: bool) -> list[types.FrameType]:
    """Numbered as debugpy numbers them: without libraries, unless there is nothing else."""
    frames = [frame for frame in chain if _place_of(frame.f_code.co_filename) != "debugger"]
    return (frames if libraries else list(filter(_is_own, frames)) or frames)[:_MOST_FRAMES]


def _frames(
    chain: list[types.FrameType], libraries: bool, with_locals: int | None, lines: Any = None
) -> list[dict[str, Any]]:
    """`with_locals` is for how many of the user's frames; None is for all frames."""
    described = []
    for frame in _shown(chain, libraries):
        line = lines[frame] if lines else frame.f_lineno
        entry = {"name": frame.f_code.co_name, "source": {"path": frame.f_code.co_filename}, "line": line}
        if with_locals is None or (with_locals > 0 and _is_own(frame)):
            with_locals = with_locals and with_locals - 1
            variables = list(variables_in(frame.f_locals).items())
            entry["total"] = len(variables)
            entry["locals"] = [
                {"name": name, "type": type(value).__name__, "value": preview(value)}
                for name, value in variables[:_MOST_LOCALS]
            ]
        described.append(entry)
    return described


def _waits_in(chain: list[types.FrameType], unnamed: str) -> str | None:
    """By the library's frames below the user's line. A wait in native code has none, and the line itself tells."""
    below = []
    for frame in chain:
        if _place_of(frame.f_code.co_filename) != "library":
            break
        below.append(frame)
    if not below:
        return None
    what, subject = _waited_on(below)
    if what and subject is not None and len(below) < len(chain):
        what += _name_for(subject, below, chain[len(below)])
    return (what or unnamed) + _through(below)


def _waited_on(below: list[types.FrameType]) -> tuple[str | None, Any]:
    """Its kind, and the object itself."""
    for frame in below:
        subject = frame.f_locals.get("self")
        classes = (base for base in type(subject).__mro__ if base.__module__.startswith(("asyncio.", "trio", "anyio")))
        kind = next((_WAITED_ON[base.__name__] for base in classes if base.__name__ in _WAITED_ON), None)
        if kind:
            return kind, subject
    code = below[0].f_code
    if not code.co_filename.startswith(_STANDARD_LIBRARY) or "-packages/" in code.co_filename:
        return None, None
    file = os.path.basename(code.co_filename)
    kind = _WAITS.get(f"{file} {code.co_name}") or _WAITS.get(file) or f"{code.co_name} in {file}"
    return kind, below[0].f_locals.get("self")


def _native_lock(frame: types.FrameType) -> str | None:
    """Taking one leaves no frame. So this is a lock that is held, and that the line takes."""
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    header = re.fullmatch(r"with ([^#]*):\s*(#.*)?", text)
    taken = re.findall(r"[\w.]+", header[1]) if header else re.findall(r"([\w.]+)\.acquire\(", text)
    names = {**frame.f_globals, **frame.f_locals}
    held = []
    for dotted in taken:
        first, *fields = dotted.split(".")
        value = names.get(first)
        for field in fields:
            value = fields_of(value).get(field)
        if type(value) in _NATIVE_LOCKS and repr(value).startswith("<locked"):
            owners = [thread.name for thread in threading.enumerate() if f"owner={thread.ident} " in repr(value)]
            held.append(f"{dotted}, held by {owners[0]}" if owners else dotted)
    return f"a lock ({' or '.join(held)})" if held else None


def _name_for(subject: Any, below: list[types.FrameType], frame: types.FrameType) -> str:
    """What the user's code calls it, or else the object whose method it called."""
    called = below[-1].f_locals.get("self")
    names = {**variables_in(frame.f_globals), **variables_in(frame.f_locals)}
    inside = (
        (f"{name}.{field}", member) for name, value in names.items() for field, member in fields_of(value).items()
    )
    for pairs in (names.items(), inside):
        for name, value in pairs:
            if value is subject or (value is called and called is not None):
                return f" ({name})"
    return ""


def _through(below: list[types.FrameType]) -> str:
    """The package's function that the user's line called."""
    for frame in reversed(below):
        if "-packages/" in frame.f_code.co_filename:
            name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
            return f", in {frame.f_globals.get('__name__')}.{name}"
    return ""


def _awaited_tasks(task: Any, chain: list[types.FrameType]) -> list[Any]:
    if _is_trios(task):
        is_joining = any(frame.f_code.co_name == "_nested_child_finished" for frame in chain)
        return list(task.child_nurseries[-1].child_tasks) if is_joining and task.child_nurseries else []
    waiter = task._fut_waiter
    held = [waiter, *getattr(waiter, "_children", ())]
    if chain and chain[0].f_code.co_filename.startswith(_STANDARD_LIBRARY):
        names = chain[0].f_locals  # of wait, wait_for or a TaskGroup
        held += [names.get("fut"), *names.get("fs", ()), *fields_of(names.get("self")).get("_tasks", ())]
    return [task for task in held if hasattr(task, "_coro") and not task.done()]


def _task_waits(task: Any, chain: list[types.FrameType]) -> str:
    others = sorted(map(_name, _awaited_tasks(task, chain)))
    if others:
        rest = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        return f"task{'s' if len(others) > 1 else ''} {', '.join(others[:3])}{rest}"
    if (task._abort_func if _is_trios(task) else task._fut_waiter) is None:
        return "nothing: it is running, or ready to"
    unnamed = "a call" if _is_trios(task) else "a future"
    return _waits_in(chain, unnamed) or unnamed
