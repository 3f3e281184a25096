"""A lock, and the one place that decides its state."""

from dataclasses import dataclass
from enum import StrEnum

from ... import times
from ...host import processes

_CLOCK_SLACK = 60  # seconds by which a time may lie ahead
_START_SLACK = 2  # by which a process may seem younger than the lock that it took


class State(StrEnum):
    FREE = "free"
    HELD = "held"
    OVERDUE = "overdue"
    DEAD = "holder dead"
    REUSED = "pid reused"
    OTHER_HOST = "other host"
    FUTURE = "future-dated"
    UNKNOWN = "cannot tell"


@dataclass(frozen=True)
class Lock:
    name: str
    state: State
    kind: str  # row, file, flock, advisory or session
    place: str
    holder: str | None = None
    age: float | None = None  # seconds
    is_stuck: bool = False
    evidence: str | None = None
    owner_id: str | None = None  # for `release`
    skipped_ticks: int | None = None

    @property
    def is_undecided(self) -> bool:
        return self.state is State.UNKNOWN or (self.state is not State.FREE and self.age is None and not self.is_stuck)


@dataclass(frozen=True)
class Claimant:
    """What a lock says of its holder."""

    pid: int | None = None
    host: str | None = None
    start: str | None = None
    pid_space: str | None = None
    child_pid: int | None = None
    child_start: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, (f"pid {self.pid}" if self.pid else "", self.host and f"on {self.host}")))

    @property
    def is_here(self) -> bool:
        """A name counts with or without its domain, but two domains are two hosts."""
        ours = processes.host().lower()
        theirs = (self.host or ours).lower()
        is_named = ours == theirs or ours.partition(".")[0] == theirs or theirs.partition(".")[0] == ours
        return is_named and self.pid_space in (None, processes.pid_space())

    def running(self) -> list[processes.Process]:
        """Of the holder and its command, those that are certainly still there."""
        starts = [(self.pid, self.start), (self.child_pid, self.child_start)] if self.is_here else []
        found = [(processes.find_process(pid), start) for pid, start in starts if pid and start]
        return [process for process, start in found if process and process.start == start]


def judge(claimant: Claimant, age: float | None, max_age: float) -> tuple[State, bool, str | None]:
    """The state, whether the lock is stuck, and why."""
    is_overdue = age is not None and age > max_age
    note = None
    if age is not None and age < -_CLOCK_SLACK:
        return State.FUTURE, True, f"its time is {times.span(-age)} ahead, so it would not age out"
    if not claimant.is_here:
        note = "its process cannot be seen from here"
        if claimant.host == processes.host():
            note = "it was taken in another container or before a restart, so its pid says nothing"
        return State.OTHER_HOST, is_overdue, note + ("; it is overdue" if is_overdue else "")
    if claimant.pid is not None:
        running = claimant.running()
        process = processes.find_process(claimant.pid)
        if running:
            note = "alive" if running[0].pid == claimant.pid else f"its command, pid {running[0].pid}, is still running"
        elif process is None:
            return State.DEAD, True, f"no process {claimant.pid} is running"
        elif process.age is not None and (claimant.start or (age is not None and process.age < age - _START_SLACK)):
            began = f"began {times.span(process.age)} ago"
            return State.REUSED, True, f"pid {process.pid} is now another process ({process.name}), which {began}"
        else:
            note = f"alive ({process.name})"
    if age is None and claimant.pid is None:
        return State.UNKNOWN, False, "it has neither a time nor a pid"
    return held_state(is_overdue), is_overdue, note


def held_state(is_overdue: bool) -> State:
    return State.OVERDUE if is_overdue else State.HELD
