"""What a reply shows of a session. Field names are the JSON names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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

    @classmethod
    def of(cls, command: str, start: int, count: int, total: int | None) -> "Page":
        end = start + count
        return cls(start, total, f"{command} --start {end}" if total is None or end < total else None)

    def after(self, commands: str) -> "Page":
        """For a session that is closed, and must be opened again first."""
        return Page(self.start, self.total, self.next_command and f"{commands}, then {self.next_command}")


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
class FrameLocals:
    frame: int
    variables: Sequence[Variable]
    left_out: int


@dataclass(frozen=True)
class Stack:
    """Of a thread, a task, or a member of an exception group."""

    name: str
    frames: Sequence[Frame]
    source_line: str | None  # of the first of them
    locals: Sequence[FrameLocals] = ()
    waits_on: str | None = None
    count: int = 1  # of those with this very stack
    id: int | None = None  # a thread's
    same_as: int | None = None  # the thread that stands for it


@dataclass(frozen=True)
class WatchedValue:
    value: str
    type: str | None
    start: int  # of the part that is shown
    chars_left_out: int  # after it
    is_masked: bool
    is_error: bool


@dataclass(frozen=True)
class Hits:
    """A row of a watch: one hit, or several in a row with the same values."""

    first: int
    last: int
    count: int
    values: Sequence[WatchedValue]
    returned: WatchedValue | None


@dataclass(frozen=True)
class Watch:
    place: Breakpoint
    hits: int | None  # None: it was never placed
    columns: Sequence[str]
    changes: Sequence[int]  # how often each column's value changed
    rows: Sequence[Hits]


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
class View:
    """A part that is None was not asked for."""

    state: str  # stopped, running, exited; none without a session
    project: str
    reason: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    ended_by_itself: bool = False
    ttl_seconds: float | None = None
    session: str | None = None
    runs_with: str | None = None
    server_pid: int | None = None
    thread: int | None = None
    frame: int | None = None  # the one whose source and locals are shown
    source: Sequence[tuple[int, str]] | None = None
    frames: Sequence[Frame] = ()
    frames_page: Page | None = None
    are_frames_chosen: bool = False  # those that matter at a stop, and no page of the stack
    locals: Sequence[Variable] = ()
    locals_page: Page | None = None
    locals_problem: str | None = None
    changed: Sequence[Change] | None = None
    scopes: Sequence[Scope] | None = None
    result: Variable | None = None
    variables: Sequence[Variable] | None = None
    variables_page: Page | None = None
    threads: Sequence[Stack] | None = None
    threads_page: Page | None = None
    tasks: Sequence[Stack] | None = None
    tasks_page: Page | None = None  # counts stacks
    task_count: int | None = None
    members: Sequence[Stack] | None = None
    returned: Variable | None = None  # named for its function
    watches: Sequence[Watch] | None = None
    is_closed: bool = False  # the session ended with this reply
    breakpoints: Sequence[Breakpoint] | None = None
    output: Sequence[str] | None = None
    output_page: Page | None = None
    adapters: Sequence[AdapterState] | None = None
    notes: list[str] = field(default_factory=list)

    def closed(self) -> "View":
        """Without what only a live session could follow up."""
        variables = [replace(variable, reference=None) for variable in self.locals]
        page = self.locals_page and self.locals_page.after("launch")
        return replace(self, is_closed=True, ttl_seconds=None, locals=variables, locals_page=page)
