"""Other processes that answer slices of a store's threads, each with one connection of its own.

They are new interpreters and no forks: by now this one has used libpq, which on macOS does not survive a fork.
"""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from queue import Queue, SimpleQueue
from typing import IO, Any, NamedTuple, NoReturn

from ..backend.guard.account import account, adopt
from ..backend.guard.state import guard
from ..backend.interpreter import Lender
from ..checkpoints.records import ThreadStore
from ..events.coverage import Coverage
from ..events.verdicts import Verdicts
from ..host.forked import end, take_jobs
from ..host.processes import cores
from ..index.file import IndexFile, KeptRecord
from ..settings import Backend
from .answering import Answer, Answerer, Asked, Source, Wanted

MOST_WORKERS = 8
_PROGRAM = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from _shared.activity.workers import serve
serve()"""
_BATCH_BYTES = 4_000_000
_BATCHES_AHEAD = 2
_GC_THRESHOLD = 100_000


class Start(NamedTuple):
    backend: Backend
    lent: list[list[str]]  # the folders of each `Lender`
    kept: tuple[Path, str, str] | None  # an index's path and tie, and the record in it


class Worker:
    """It does its slices in the order in which they were sent, and ends when we do."""

    def __init__(self, start: Start) -> None:
        errors = None if os.environ.get("AGENT_DEBUG_TRACEBACK") else subprocess.DEVNULL
        command = [sys.executable, *("-B",) * sys.dont_write_bytecode, "-P", "-c", _PROGRAM, json.dumps(sys.path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        self.has_failed = False
        self._send(start)

    def begin(self, asked: Asked, wanted: Sequence[Wanted]) -> None:
        self._send((asked, wanted))

    def answers(self) -> Iterator[Answer]:
        """Of its oldest slice. If it fails they end early, and the caller meets the cause in doing the rest."""
        assert self._process.stdout
        is_last = False
        while not (is_last or self.has_failed):
            try:
                batch, is_last, ran = pickle.load(self._process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                self.has_failed = True
            else:
                adopt(ran)
                yield from map(pickle.loads, batch)

    def close(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        self._process.wait()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # `answers` finds that it has ended
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()


def start_workers(backend: Backend, kept: KeptRecord | None, exits: contextlib.ExitStack) -> list[Worker]:
    """None on one core, and none once the guard is on: it would hold them too."""
    count = backend.get("processes") or min(cores(), MOST_WORKERS)
    if count < 2 or guard.is_on:
        return []
    lent = [finder.folders for finder in sys.meta_path if isinstance(finder, Lender)]
    start = Start(backend, lent, (kept.file.path, kept.file.tie, kept.name) if kept else None)
    workers = []
    with contextlib.suppress(OSError):  # no more processes are allowed
        for _ in range(count):
            workers.append(exits.enter_context(contextlib.closing(Worker(start))))
    return workers


def source_of(store: ThreadStore, coverage: Coverage) -> Source:
    return Source(lambda ids: coverage.with_tallies(store.read(ids, coverage)), store.has_read_encrypted)


def serve() -> NoReturn:
    """Threads of its own take the slices and send the answers, so that neither side waits for the other."""
    import gc

    from ..checkpoints.sources import open_source

    gc.set_threshold(_GC_THRESHOLD)
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the backend's code may print
    jobs: SimpleQueue[Any] = SimpleQueue()
    batches: Queue[bytes] = Queue(_BATCHES_AHEAD)
    threading.Thread(target=take_jobs, args=(sys.stdin.buffer, jobs, guard.tidy_up), daemon=True).start()
    threading.Thread(target=_give, args=(batches, to_parent), daemon=True).start()
    try:
        backend, lent, index = jobs.get()
        sys.meta_path += map(Lender, lent)
        kept = IndexFile(*index[:2], may_write=False).record(index[2]) if index else None
        with open_source(backend) as store:
            store.describe(coverage := Coverage())
            while True:
                asked, wanted = jobs.get()
                answers = Answerer(asked, Verdicts(backend)).answers(wanted, source_of(store, coverage), kept)
                for batch in _batches(answers):
                    batches.put(batch)
                store.release()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    end(guard.tidy_up)


def _batches(answers: Iterator[Answer]) -> Iterator[bytes]:
    batch: list[bytes] = []
    size = 0
    for answer in answers:
        batch.append(pickle.dumps(answer if answer.waits else answer._replace(thread=None)))
        size += len(batch[-1])
        if size > _BATCH_BYTES:
            yield pickle.dumps((batch, False, None))
            batch = []
            size = 0
    yield pickle.dumps((batch, True, account()))


def _give(batches: Queue[bytes], to_parent: IO[bytes]) -> None:
    try:
        while True:
            to_parent.write(batches.get())
            to_parent.flush()
    finally:
        end(guard.tidy_up)
