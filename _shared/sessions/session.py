"""One conversation of any runtime, while it is read and after."""

import contextlib
import importlib
import importlib.metadata
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol

from ..display.values import as_text
from ..errors import DAMAGE
from ..events.conversations import Conversation, Location
from ..events.coverage import Ability, Coverage
from ..events.drafts import Draft
from ..events.ledger import Ledger
from ..events.messages import Message
from ..events.records import ERROR, INTERRUPT, OK, RESUME, STEP, TOOL, UNANSWERED, UNKNOWN, Note, Status
from ..events.runtimes.table import prompt_row
from ..events.usage import Usage
from ..times import epoch_seconds, stored_time
from .runs import Ends, acts_in, is_more_due, is_over_by

Listing = list[tuple[str, datetime | None]]  # thread ids with their last activity, newest first
SOME_AGENT = "the agent"
_MAY_HAVE_STOPPED = (
    "some runs end at a tool's result, and are not counted as stopped: "
    "the store does not say whether the agent was set to end there, or raised"
)
_ROLES = ("user", "system", "assistant", "tool")


class Session:
    def __init__(self, thread_id: str, coverage: Coverage, ends: Ends = Ends.AT_A_RESULT_TOO) -> None:
        self.thread_id = thread_id
        self.coverage = coverage
        self.conversation = Conversation(thread_id)
        self.ledger = Ledger(coverage)
        self.state: dict[str, Any] = {}
        self.ending: str | None = None  # where the store records it
        self.position = 0
        self.ends = ends
        self._run_ids: tuple[str | None, str | None] = None, None  # of the record before, and of this one
        self._endings: dict[str | None, str | None] = {}  # of the branches that were left
        self._questions: list[Draft] = []
        self._left_open: set[Draft | None] = set()

    def at(self, time: Any = None, seconds: float | None = None) -> Location:
        """The next place in the session. A time without a zone is UTC."""
        self.position += 1
        self._run_ids = self._run_ids[1], self.conversation.run_id
        return Location(seconds_of(time), "message ", self.position, seconds)

    def add(self, message: Message | None, at: Location, *, starts_turns: bool = True) -> Draft | None:
        if message is None:
            self.skip("stored messages in no known form")
            return None
        if starts_turns and self._begins_a_run(message, at):
            self.end_run()
            self._leave_questions()
        self.ending = None
        reply = self.ledger.add(self.conversation, message, at, starts_turns=starts_turns)
        if reply and message.results:
            self.finish_if_whole(reply)
        return reply

    def finish(self) -> None:
        """The run has come to a proper end, though not with a reply. A later message takes that back."""
        self.ending = Status.FINISHED

    def finish_if_whole(self, reply: Draft) -> None:
        """A reply that holds the results of its calls, which the provider ran, needs no other after it."""
        is_waiting = any(call.asked_by is reply for call in self.conversation.open)
        self.ending = Status.FINISHED if reply.text and reply.requests and not is_waiting else None

    def leave_open(self) -> None:
        """The run did not just stop, but how it ended is not stored."""
        self._left_open.add(self._last_act())

    def stop(self, due: str | None = None) -> None:
        """The run went no further, and left no error. `due` is the agent that should have gone on."""
        last = self._last_act()
        if last is None or last.kind == STEP or self._is_end_lost():
            return
        timed = next((event for event in reversed(self.ledger.held) if event.time is not None), last)
        time = None if timed.time is None else timed.time + (timed.seconds or 0)
        name = due or last.path or last.agent or SOME_AGENT
        step = self.ledger.event(self.conversation, STEP, Location(time, last.place, last.position), name)
        step.outcome = UNANSWERED
        step.path = name
        step.agent = due or last.agent
        step.run_id = last.run_id
        step.lane = last.lane
        step.metadata = last.metadata
        self.conversation.has_reply = True
        self.ending = Status.NO_OUTCOME

    def end_run(self) -> None:
        """Nothing more of the run follows. It is called for the last run, and where a user's message begins another."""
        last = self._last_act()
        if last is None or last in self._left_open or self.ends is Ends.ANYWHERE:
            return
        if self.ending == Status.NO_OUTCOME or (self.ending is None and is_more_due(self.ledger.held, last, self.ends)):
            self.stop()
        elif self.ending is None and last.kind == TOOL and not self._is_end_lost():
            self.coverage.limit(_MAY_HAVE_STOPPED)

    def enter_branch(self, branch: str | None) -> None:
        """None is the conversation itself, whose ending no branch changes."""
        if branch == self.conversation.branch:
            return
        self.end_run()
        self._endings[self.conversation.branch] = self.ending
        self.ending = self._endings.get(branch)
        self.conversation.branch = branch

    def _begins_a_run(self, message: Message, at: Location) -> bool:
        """One run may be given several messages of the user's."""
        last = self._last_act() if message.role == "user" and not message.results else None
        if last is None or prompt_row(message.text):
            return False
        before, now = self._run_ids
        if before and now:
            return before != now
        return is_over_by(last, at.time)

    def _last_act(self) -> Draft | None:
        return next(acts_in(self.ledger.held, self.conversation.branch), None)

    def _is_end_lost(self) -> bool:
        return bool(self.ledger.held) and Note.NEXT_IS_LOST in self.ledger.held[-1].notes

    def _leave_questions(self) -> None:
        """The user went on to something else."""
        for asked in self._questions:
            if asked.outcome == UNANSWERED:
                asked.outcome = UNKNOWN
        self._questions.clear()

    def skip(self, reason: str) -> None:
        self.coverage.skipped.add(reason, f"{self.thread_id!r}, message {self.position}")
        self._lose_a_record()

    @contextlib.contextmanager
    def being_read(self) -> Iterator[None]:
        """If a row has a shape that its runtime never writes, the session ends there and is named as damaged."""
        try:
            yield
        except DAMAGE as error:
            self.coverage.skipped.add_damaged("sessions", repr(self.thread_id), error)
            self._lose_a_record()

    def _lose_a_record(self) -> None:
        self.ending = None
        if self.ledger.held:
            self.ledger.held[-1].note(Note.NEXT_IS_LOST)

    def fail(self, name: str | None, text: str, at: Location, *, suspects: Sequence[Draft] = ()) -> Draft:
        """`suspects` are the calls that were running."""
        error = self.ledger.event(self.conversation, ERROR, at, name)
        error.text = f"{name}: {text}" if name else text
        self.conversation.has_reply = True
        self.ending = Status.FAILED
        for call in suspects:
            call.note(Note.STEP_RAISED if len(suspects) > 1 else Note.RAISED)
        if len(suspects) == 1:
            suspects[0].result = error.text
            suspects[0].outcome = ERROR
            error.call_id = suspects[0].call_id
        return error

    def ask(self, tool: str | None, question: Any, at: Location) -> Draft:
        asked = self.ledger.event(self.conversation, INTERRUPT, at, tool)
        asked.path = asked.path or tool
        asked.text = as_text(question)
        asked.outcome = UNANSWERED
        self._questions.append(asked)
        self.ending = Status.INTERRUPTED
        return asked

    def answer(self, asked: Draft, answer: Any, at: Location) -> None:
        asked.outcome = OK
        self.ledger.event(self.conversation, RESUME, at).text = as_text(answer)
        self.ending = None
        for call in self.open_calls():  # its time so far was a person's
            call.time = at.time

    def ask_for_open_calls(self) -> None:
        """For a runtime that stores a call without its result only when it pauses."""
        if self._is_end_lost():  # that may have been the result
            return
        for call in self.open_calls():
            self.ask_for(call)

    def ask_for(self, call: Draft) -> None:
        at = Location(call.time, call.place, call.position)
        self.ask(call.name, {"tool": call.name, "arguments": call.arguments}, at)

    def open_calls(self) -> list[Draft]:
        turn = self.conversation.turn
        return [call for call in self.conversation.open if call.turn == turn and call.outcome == UNANSWERED]

    @cached_property
    def events(self) -> list[Draft]:
        """Once all of it is read."""
        self.enter_branch(None)
        self.end_run()
        events = self.ledger.drain(everything=True)
        if last := next((event for event in reversed(events) if event.branch is None), None):
            last.ending = self.ending
        return events


def doubt(session: Session, what: str, kind: Any) -> None:
    """Of what a reader meets and does not know: a later release may keep a failure there."""
    where = f"{session.thread_id!r}, message {session.position}: {str(kind)[:60]}"
    session.coverage.skipped.add(f"{what} that are not known", where)


def add_known(session: Session, message: Message | None, at: Location) -> Draft | None:
    """A message of another role is left out, since it would read as the user's."""
    if message and message.role not in _ROLES:
        doubt(session, "roles", message.role)
        return None
    if message is None or not message.unknown_parts:
        return session.add(message, at)
    for part in message.unknown_parts:
        doubt(session, "kinds of part", part.get("part_kind") or part.get("type") or ", ".join(map(str, part)))
    message.unknown_parts = ()
    reply = session.add(message, at)
    if reply:
        reply.text = reply.text or None  # not known to be empty
    return reply


def add_unstored_calls(session: Session, model: str | None, usage: Usage | None, at: Location) -> Draft:
    """One event for the model calls that left no message."""
    calls = session.ledger.reply(session.conversation, at._replace(seconds=None), model, usage)
    calls.note(Note.TURN_TOKENS)
    return calls


class SessionStore(Protocol):
    runtime: str
    label: str
    names: list[str]  # by which the `schema` setting may choose it
    is_filtered: bool  # by row-level security
    cannot_tell: str
    decoder: "Decoder"

    @property
    def can_tell(self) -> frozenset[Ability]: ...

    def threads(self) -> Listing: ...

    def versions(self, thread_ids: Sequence[str]) -> Mapping[str, object]:
        """For each of those that exist, plain values that stand for all that its events are made from."""

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        """Those that exist, in that order."""


class Decoder:
    """The runtime's own, where the backend has it. It gives JSON data again, in the form of the installed release."""

    def __init__(self, package: str = "", name: str = "", use: Callable[[Any, Any], Any] | None = None) -> None:
        self.package = package
        self.name = name  # module:attribute
        self.use = use
        self.refused = 0

    @property
    def is_own(self) -> bool:
        return self.use is None or self._own is not None

    @property
    def label(self) -> str:
        if self.use is None:
            return "json.loads, as the runtime's own"
        if self._own is None:
            return f"plain JSON, not the runtime's own decoder: {sys.executable} has no {self.package}"
        return self.name.replace(":", ".") + (
            f"; {self.refused:,} that it refused were read as JSON" if self.refused else ""
        )

    def __call__(self, data: Any) -> Any:
        if self.use is None or self._own is None:
            return data
        try:
            return self.use(self._own, data)
        except Exception:  # written by a release that this one cannot read
            self.refused += 1
            return data

    @cached_property
    def _own(self) -> Any:
        module, _, attribute = self.name.partition(":")
        try:
            importlib.metadata.version(self.package)  # a folder of the backend's may have the same name
            with warnings.catch_warnings(record=True):
                return getattr(importlib.import_module(module), attribute)
        except Exception:
            return None


def loaded(stored: Any) -> Any:
    """JSON from a column, which some runtimes encode twice. None if it is not JSON."""
    try:
        while isinstance(stored, str | bytes):
            stored = json.loads(stored)
    except (ValueError, RecursionError):
        return None
    return stored


def seconds_of(time: Any) -> float | None:
    return time if time is None or isinstance(time, float) else epoch_seconds(stored_time(time))
