"""Slices of work on a Dask cluster. Our code travels with them; the backend and its credentials are each worker's own.

Dask places the slices, and runs one again if its worker dies.
"""

import contextlib
import dataclasses
import io
import itertools
import os
import pickle
import socket
import sys
import time
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from ..display.masking import mask_from_now_on, mask_text
from ..errors import SkillError, TimedOut, Unreadable, describe, require
from ..host.forked import Child, as_failure
from ..settings import Backend, Setting, find_backend, project_name
from . import cluster_task
from .guard.account import Account, account, adopt
from .guard.state import guard
from .interpreter import borrowing, restart_under_backend

Job = TypeVar("Job")
T = TypeVar("T")

BACKEND_VARIABLE = "AGENT_DEBUG_BACKEND"
# They say how threads are read. The others say where, or may hold a password, and are each worker's own.
_SENT_SETTINGS = {
    *("graph", "schema", "step_key", "messages_key", "reader", "decoder", "saver", "serializer", "import_may_connect"),
    *("table", "thread_column", "blob_column", "time_column", "merge", "thread_fetcher", "context_builder", "stages"),
    *("trace_service", "thread_attribute", "span_mapper", "span_nodes", "activity", "tools", "unknown_tool_replies"),
    *("failed_results", "expected_fields", "loop_allowances", "prices", "token_budget", "token_ceiling", "token_jump"),
}
_PROJECT_FILES = ("langgraph.json", "aegra.json", "pyproject.toml", "setup.py", "agent-debug.toml")
_SCRIPT = """\
import sys

sys.path.append(sys.path.pop(0))  # as in a skill, the backend's modules come first
from _shared.backend.cluster import do_slice

do_slice()
"""
_SLICES_A_THREAD = 2  # in flight, so that a worker has its next one at hand
_LOOK_AGAIN = 0.5  # seconds


def sent_settings(backend: Backend, folder: Path) -> dict[str, Setting]:
    """Those that travel, with paths that start from `folder`."""
    sent = {}
    for name in _SENT_SETTINGS & backend.settings.keys():
        setting = backend.settings[name]
        if isinstance(setting.value, str) and setting.value.startswith(f"{folder}/"):
            sent[name] = Setting(setting.value.removeprefix(f"{folder}/"), setting.origin, Path())
        else:
            sent[name] = Setting(setting.value, setting.origin, Path(os.path.relpath(setting.base, folder)))
    return sent


def with_sent_settings(backend: Backend, sent: Mapping[str, Setting], folder: Path) -> Backend:
    """They replace the worker's, whose checkout may be at another commit."""
    settings = {name: setting for name, setting in backend.settings.items() if name not in _SENT_SETTINGS}
    settings |= {name: dataclasses.replace(setting, base=folder / setting.base) for name, setting in sent.items()}
    return dataclasses.replace(backend, settings=settings)


class _Request(NamedTuple):
    """What all slices have in common. It holds no `Backend`, which would bring our environment along."""

    root: str
    project_name: str | None
    has_project_files: bool
    settings: Mapping[str, Setting]
    switched_off: frozenset[str]
    timeout: float
    enters_backend: bool
    work: bytes  # pickled, since it may import what only the backend's Python has


class _Answer(NamedTuple):
    result: Any
    failure: Exception | None
    guard: Account | None


class _Progress(NamedTuple):
    threads: int  # of all workers
    answer: bytes | None  # of the oldest slice, if it is done


def on_cluster(
    address: str,
    backend: Backend,
    work: Callable[[Backend, Job], T],
    jobs: Iterable[Job],
    *,
    enters_backend: bool = True,
) -> Iterator[T]:
    """`work(a worker's backend, job)` for each job, in their order. Call it before the guard is on here.

    `work` is a function of `_shared` or of a skill's package, or a `functools.partial` of one, which is sent once.
    Each job gets a new process, so it should be some seconds of work. That process is under the guard, unless
    `enters_backend` is false, for work whose own children enter the backend.
    """
    with contextlib.closing(_Scheduler(address, backend.timeout)) as scheduler:
        threads = scheduler.connect(_parcel(backend, work, enters_backend=enters_backend))
        waiting = map(pickle.dumps, jobs)
        in_flight = 0
        had_workers_at = time.monotonic()
        while True:
            more = list(itertools.islice(waiting, max(0, max(1, threads * _SLICES_A_THREAD) - in_flight)))
            in_flight += len(more)
            if not in_flight:
                return
            threads, answer = scheduler.advance(more)
            if answer is not None:
                in_flight -= 1
                yield _result_in(pickle.loads(answer))
            if threads or answer is not None:
                had_workers_at = time.monotonic()
            elif time.monotonic() - had_workers_at > backend.timeout:
                raise Unreadable(
                    f"the cluster at {address} has had no worker for {backend.timeout:g} s",
                    f"start one in the backend's folder: dask worker {address}; or raise --timeout to wait for one",
                )


def _result_in(answer: _Answer) -> Any:
    adopt(answer.guard)
    if answer.failure:
        raise answer.failure
    return answer.result


def _parcel(backend: Backend, work: Callable[..., object], *, enters_backend: bool) -> bytes:
    """Our own source and the request, so that a worker needs no installation of the pack."""
    request = _Request(
        str(backend.root),
        project_name(backend.root),
        _has_project_files(backend),
        sent_settings(backend, backend.root),
        backend.switched_off,
        backend.timeout,
        enters_backend,
        pickle.dumps(work),
    )
    packages = {"_shared", getattr(work, "func", work).__module__.partition(".")[0]}
    parcel = io.BytesIO()
    with zipfile.ZipFile(parcel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(cluster_task.SCRIPT, _SCRIPT)
        archive.writestr(cluster_task.WORK, pickle.dumps(request))
        for package in packages:
            folder = Path(sys.modules[package].__path__[0])
            for file in folder.rglob("*.py"):
                archive.writestr(f"{cluster_task.SCRIPTS}/{package}/{file.relative_to(folder)}", file.read_bytes())
    return parcel.getvalue()


def _has_project_files(backend: Backend) -> bool:
    return any((folder / name).is_file() for folder in backend.folders for name in _PROJECT_FILES)


class _Scheduler:
    """Dask's client is in a child, which keeps its threads, imports and logging from us, and can be given up on."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address = address
        self._timeout = timeout
        client = _Client(address)
        self._child = Child[methodcaller, Any](lambda call: call(client), lambda: None)

    def connect(self, parcel: bytes) -> int:
        self._child.send(methodcaller("import_dask"))
        self._child.receive()
        threads: int = self._ask(methodcaller("connect", parcel, self._timeout))
        return threads

    def advance(self, jobs: Sequence[bytes]) -> _Progress:
        progress: _Progress = self._ask(methodcaller("advance", jobs))
        return progress

    def close(self) -> None:
        """The scheduler forgets the slices of a client that has gone."""
        self._child.close()

    def _ask(self, call: methodcaller) -> Any:
        self._child.send(call)
        try:
            return self._child.receive(self._timeout + 2 * _LOOK_AGAIN)
        except TimeoutError:
            cause = f"the Dask scheduler at {self._address} has not answered for {self._timeout:g} s"
            raise TimedOut(cause, "check the address, and that the scheduler runs; or raise --timeout") from None


class _Client:
    def __init__(self, address: str) -> None:
        self._address = address
        self._in_flight: deque[Any] = deque()
        self._fetcher = ThreadPoolExecutor(1)
        self._fetching: Future[bytes] | None = None
        self._borrowed = contextlib.ExitStack()

    def import_dask(self) -> None:
        with open(os.devnull, "wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        self._borrowed.enter_context(borrowing())  # to the end, since Dask imports more as it goes
        self._dask = require("distributed", "distributed")

    def connect(self, parcel: bytes, timeout: float) -> int:
        with self._reaching("cannot be reached"):
            self._client = self._dask.Client(self._address, timeout=timeout, set_as_default=False)
            # Scattered data would be lost with the workers that hold it. A task's result is made again.
            self._parcel = self._client.submit(bytes, parcel, pure=False)
        return self._threads()

    def advance(self, jobs: Sequence[bytes]) -> _Progress:
        """Submits these, and waits a moment for the oldest."""
        source = Path(cluster_task.__file__).read_text(encoding="utf-8")
        with self._reaching("was lost"):
            for job in jobs:
                # A function would be sent as bytecode, which only the same release of Python can run.
                names = {"source": source, "parcel": self._parcel, "job": job}
                task = self._client.submit(eval, "exec(source) or run(parcel, job)", names, pure=False, retries=1)
                self._in_flight.append(task)
        answer = self._oldest_answer()
        return _Progress(self._threads(), answer)

    def _oldest_answer(self) -> bytes | None:
        oldest = self._in_flight[0]
        # On a thread, since fetching a result waits for as long as it takes to make it again, if its worker has died.
        self._fetching = self._fetching or self._fetcher.submit(oldest.result)
        if not wait([self._fetching], _LOOK_AGAIN).done:
            return None
        fetched, self._fetching = self._fetching, None
        if oldest.status == "error":
            raise Unreadable(
                f"a slice failed each time that it was tried: {describe(oldest.exception())}",
                "see the workers' logs; they may lack memory, or room in their temporary folder",
            )
        self._in_flight.popleft()
        with self._reaching("was lost, or has cancelled a slice"):
            return fetched.result()

    def _threads(self) -> int:
        with self._reaching("was lost"):
            return sum(self._client.nthreads().values())

    @contextlib.contextmanager
    def _reaching(self, otherwise: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise Unreadable(
                f"the Dask scheduler at {self._address} {otherwise}: {describe(error)}",
                "check the address, that the scheduler runs, and that its release of Dask is the one here",
            ) from None


def do_slice() -> NoReturn:
    """The whole life of a slice's process, on a worker."""
    folder = Path(sys.argv[1])
    place = f"the worker on {socket.gethostname()}"
    with open(folder / cluster_task.ANSWER, "wb") as file:  # the guard would not let it be opened later
        try:
            request: _Request = pickle.loads((folder / cluster_task.WORK).read_bytes())
            backend = _workers_backend(request)
            place += f", in {backend.root}"
            result = _work_on(backend, request, (folder / cluster_task.JOB).read_bytes())
            answer = pickle.dumps(_Answer(result, None, account()))
        except Exception as error:
            answer = pickle.dumps(_Answer(None, _failure_at(place, as_failure(error)), account()))
        file.write(answer)
    guard.tidy_up()
    os._exit(0)


def _failure_at(place: str, failure: Exception) -> Exception:
    if not isinstance(failure, SkillError):
        return failure
    remedy = failure.remedy
    if any(flag in remedy for flag in ("--db", "--env-file", "--python", "--backend")):
        remedy = (
            "a worker takes its database and its Python from its own environment, .env and settings, not from flags: "
            f"correct those, install what is missing there, or set {BACKEND_VARIABLE} to the backend's folder"
        )
    return type(failure)(f"{place}: {mask_text(failure.cause)}", remedy)


def _workers_backend(request: _Request) -> Backend:
    remedy = f"start the worker in the backend's folder, or set {BACKEND_VARIABLE} to that in the worker's environment"
    named = os.environ.get(BACKEND_VARIABLE)
    if named and not Path(named).expanduser().is_dir():
        raise Unreadable(f"{BACKEND_VARIABLE} is {named}, which is not a folder", remedy)
    backend = find_backend({"backend": named or (request.root if os.path.isdir(request.root) else None)})
    if request.has_project_files and not _has_project_files(backend):
        raise Unreadable(f"there is no backend in {backend.root}", remedy)
    name = project_name(backend.root)
    if name and request.project_name and name != request.project_name:
        raise Unreadable(f"the project in {backend.root} is {name}, not {request.project_name}", remedy)
    backend = dataclasses.replace(backend, timeout=request.timeout, switched_off=request.switched_off)
    return with_sent_settings(backend, request.settings, backend.root)


def _work_on(backend: Backend, request: _Request, job: bytes) -> object:
    from ..backend_imports import enter_backend

    restart_under_backend(backend, sys.argv)
    if request.enters_backend:
        enter_backend(backend)
    try:
        return pickle.loads(request.work)(backend, pickle.loads(job))
    except Exception:
        mask_from_now_on(backend.environment)  # for the error's text: only we know this worker's secrets
        raise
