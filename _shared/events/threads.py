"""A thread as a value, which never changes once a reader has made it; and what a source of threads gives."""

import dataclasses
import hashlib
import io
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ..files.inputs import Doubt
from ..times import Period
from .records import ASSISTANT, TOOL, Event, Status

_PLAIN = (str, bytes, int, float, type(None))


@dataclass(frozen=True, slots=True)
class Run:
    """One invocation of the agent."""

    id: str
    status: Status | None  # where the source records it
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True)
class Thread:
    id: str
    status: Status
    reason: str | None  # for that status: the error, the question, or what is missing
    events: tuple[Event, ...]
    runs: tuple[Run, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @cached_property
    def tool_calls(self) -> Sequence[Event]:
        return tuple([event for event in self.events if event.kind == TOOL])

    @cached_property
    def model_calls(self) -> Sequence[Event]:
        return tuple([event for event in self.billed if event.is_model_call])

    @cached_property
    def billed(self) -> Sequence[Event]:
        return tuple([event for event in self.events if event.kind == ASSISTANT and event.is_billed])

    @property
    def turn_count(self) -> int:
        return len({event.turn for event in self.events})

    @property
    def turn(self) -> int:
        """The one in which it stands."""
        return next((event.turn for event in reversed(self.events) if not event.branch), 0)

    @property
    def last_time(self) -> float | None:
        return max([event.time for event in self.events if event.time is not None], default=None)

    @property
    def period(self) -> Period | None:
        """From the start of its first event to the start of its last."""
        moments = [event.time for event in self.events if event.time is not None]
        return Period(min(moments), max(moments)) if moments else None

    def part(self, holds: Callable[[Event], bool]) -> "Thread":
        """With only some of its events. They keep their numbers, and the status is still that of the whole."""
        events = tuple(filter(holds, self.events))
        return self if len(events) == len(self.events) else dataclasses.replace(self, events=events)


@dataclass(frozen=True, slots=True)
class ThreadOrigin:
    """What a source can tell of a thread before it reads it."""

    service: str = ""  # that recorded it
    is_named: bool = True  # or else its id is made up, as from a trace's
    last_time: float | None = None


class LazyVersions(Mapping[str, str]):
    """Most callers want only the ids, and a token may cost a query, so none is looked up unasked."""

    def __init__(self, thread_ids: Sequence[str], token_of: Callable[[str], str]) -> None:
        self._thread_ids = dict.fromkeys(thread_ids)
        self._token_of = token_of

    def __iter__(self) -> Iterator[str]:
        return iter(self._thread_ids)

    def __len__(self) -> int:
        return len(self._thread_ids)

    def __contains__(self, thread_id: object) -> bool:
        return thread_id in self._thread_ids

    def __getitem__(self, thread_id: str) -> str:
        if thread_id not in self._thread_ids:
            raise KeyError(thread_id)
        return self._token_of(thread_id)


def digest_of(value: Any) -> str:
    """The same in every process. A value that is nested too deeply gets one that equals no other."""
    pickled = io.BytesIO()
    pickler = pickle.Pickler(pickled, protocol=4)
    pickler.fast = True  # or else the bytes would depend on which equal parts are one object
    try:
        pickler.dump(value)
    except (RecursionError, ValueError):
        return os.urandom(16).hex()
    return hashlib.sha256(pickled.getbuffer()).hexdigest()[:32]


class Memory(Protocol):
    """Where an index lets a source keep what spares it work next time. Never a text of the threads, nor a secret."""

    def recall(self, name: str) -> Any:
        """None if nothing is kept under that name."""

    def remember(self, name: str, value: Any) -> None: ...


class ThreadSource(Protocol):
    def versions(self) -> Mapping[str, str]:
        """By the id of each thread, oldest first, a cheap token that changes when the thread does.

        An index trusts it: equal tokens mean equal threads, in any process and on any day.
        """

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        """Only a page of them is in memory at a time."""


def digest_of_stored(value: object) -> str:
    """Of stored or decoded values, but no live objects."""
    return hashlib.sha256(repr(_spelled_out(value)).encode(errors="backslashreplace")).hexdigest()[:32]


def _spelled_out(value: object) -> object:
    """A `repr` leaves out what a secret holds, and a set's order differs from process to process."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        return {repr(key): _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_spelled_out, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [_spelled_out(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return value
