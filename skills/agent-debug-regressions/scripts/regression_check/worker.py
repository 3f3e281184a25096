"""A process that holds one version of the code, reads threads, and replays their steps."""

import ast
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from _shared.backend.guard.account import Account, account
from _shared.backend.guard.state import guard
from _shared.backend.versions import Version, enter_version
from _shared.backend_imports import enter_backend
from _shared.checkpoints.langgraph.entries import Key
from _shared.host.forked import Child
from _shared.replay.runs import require_a_release_that_replays
from _shared.settings import Backend

from . import marks
from .clock import set_clock, with_clock
from .outcomes import Outcome, Seen, StepId
from .plan import Plan

if TYPE_CHECKING:
    from .threads import ThreadReplay


@dataclass(frozen=True)
class Job:
    file: Path | None  # of exported threads
    thread_ids: Sequence[str]
    seeds: Sequence[int] = (0,)  # each step is run once for each
    checkpoints: Collection[Key] | None = None  # only the steps from these


@dataclass(frozen=True)
class Done:
    outcomes: Mapping[StepId, Sequence[Outcome]]
    seen: Seen
    guard: Account | None


def start_worker(backend: Backend, version: Version, plan: Plan) -> Child[Job, Done]:
    """It imports nothing before its first job."""
    return Child(_Worker(backend, version, plan).do, guard.tidy_up)


class _Worker:
    def __init__(self, backend: Backend, version: Version, plan: Plan) -> None:
        self.backend = backend
        self.version = version
        self.plan = plan
        self.replay: ThreadReplay | None = None

    def do(self, job: Job) -> Done:
        replay = self.replay = self.replay or self._enter()
        outcomes = replay.outcomes(job.file, job.thread_ids, job.seeds, job.checkpoints)
        return Done(outcomes, replay.seen, account())

    def _enter(self) -> "ThreadReplay":
        with open(os.devnull, "wb") as nowhere:  # what thousands of steps print would bury the report
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        set_clock(self.plan.began)
        backend = enter_version(self.backend, self.version, _rewritten)
        marks.watch_files(self.version.folder)
        enter_backend(backend)  # before LangGraph is imported, which reads the environment
        require_a_release_that_replays()

        from .threads import ThreadReplay

        return ThreadReplay(backend, self.plan)


def _rewritten(tree: ast.Module, file: str) -> ast.Module:
    return with_clock(marks.marked(tree, file))
