"""What a reply holds. Field names are the JSON names."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .breakpoints import Breakpoint


@dataclass(frozen=True)
class Frame:
    id: int  # its place in the stack, from 1
    name: str
    file: str | None
    line: int | None
    column: int | None
    in_project: bool


@dataclass(frozen=True)
class Variable:
    name: str
    type: str | None
    value: str
    reference: int | None = None
    chars_left_out: int = 0  # at least: an adapter may have cut it before us
    is_masked: bool = False
    children: Sequence["Variable"] | None = None  # with --depth
    more_children: bool = False


@dataclass(frozen=True)
class Page:
    """Where a list of frames, variables, threads or output lines stands in the whole."""

    start: int
    total: int | None  # None: there are more
    next_command: str | None = None


@dataclass(frozen=True)
class Change:
    name: str
    before: str | None
    after: str
    parts: Sequence["Change"] = ()  # what differs inside it, each named by its path


@dataclass(frozen=True)
class Scope:
    name: str
    reference: int | None


@dataclass(frozen=True)
class Thread:
    id: int
    name: str
    frames: Sequence[Frame]
    source_line: str | None  # of the first of them
    locals: Sequence["FrameLocals"] = ()
    waits_on: str | None = None
    count: int = 1  # of threads with this very stack
    same_as: int | None = None  # the thread that stands for it


@dataclass(frozen=True)
class FrameLocals:
    frame: int
    variables: Sequence[Variable]
    left_out: int


@dataclass(frozen=True)
class Task:
    """An asyncio task, or a member of an exception group."""

    name: str
    frames: Sequence[Frame]
    source_line: str | None
    locals: Sequence[FrameLocals]
    waits_on: str | None
    count: int  # of tasks with this very stack, for which it stands


@dataclass(frozen=True)
class AdapterState:
    name: str
    languages: str
    tool: str
    usable: bool
    marker: str | None
    markers: Sequence[str]
    binary: str | None
    install: str


@dataclass
class Report:
    """A part that is None was not asked for."""

    state: str  # stopped, running, exited; none without a session
    project: str
    reason: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    ttl_seconds: float | None = None
    session: str | None = None
    runs_with: str | None = None
    server_pid: int | None = None
    thread: int | None = None
    frame: int | None = None  # the one whose source and locals are shown
    source: Sequence[tuple[int, str]] | None = None
    frames: Sequence[Frame] = ()
    frames_page: Page | None = None
    locals: Sequence[Variable] = ()
    locals_page: Page | None = None
    locals_problem: str | None = None
    changed: Sequence[Change] | None = None
    scopes: Sequence[Scope] | None = None
    result: Variable | None = None
    variables: Sequence[Variable] | None = None
    variables_page: Page | None = None
    threads: Sequence[Thread] | None = None
    threads_page: Page | None = None
    tasks: Sequence[Task] | None = None
    tasks_page: Page | None = None  # counts stacks
    task_count: int | None = None
    members: Sequence[Task] | None = None
    returned: Variable | None = None  # named for its function
    breakpoints: Sequence[Breakpoint] | None = None
    output: Sequence[str] | None = None
    output_page: Page | None = None
    adapters: Sequence[AdapterState] | None = None
    notes: list[str] = field(default_factory=list)
