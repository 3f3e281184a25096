"""Messages as events. A tool call is held back until it has its result."""

from typing import Any, NamedTuple

from ..display.values import fields_of
from .conversations import Conversation, Location
from .coverage import Coverage, holds_calls, kind_of
from .drafts import Draft
from .messages import Message, ToolResult
from .outcomes import judge, note_stop, replacement
from .pairing import EarlyResults
from .records import ASSISTANT, DECLINED, ERROR, SUMMARY, SYSTEM, TOOL, UNANSWERED, USER, Note, Status
from .runtimes.frameworks import shell_ending
from .runtimes.table import caught_in, prompt_row
from .speakers import words_of
from .usage import Usage

_HELD = 512  # events; a log completes a reply over several lines
_KINDS_NAMED = 20


class _Early(NamedTuple):
    """A result that was met before any call with its id."""

    result: ToolResult
    at: Location
    turn: int

    def is_later_than(self, call: Draft) -> bool:
        return self.at.time is not None and call.time is not None and self.at.time > call.time

    def may_answer(self, call: Draft) -> bool:
        return self.result.name in (None, call.name) and (self.turn == call.turn or self.is_later_than(call))


class Ledger:
    def __init__(self, coverage: Coverage) -> None:
        self.coverage = coverage
        self.held: list[Draft] = []
        self.waiting: list[Draft] = []
        self.next_sweep = _HELD
        self.unread_calls = 0
        self.paired_results = 0
        self.stray_results = 0  # that found no call when they were met
        self.last_stray = "", 0  # its thread, and the seq after which it stands
        self._unknown_kinds: set[str] = set()
        self._early: EarlyResults[_Early] = EarlyResults(lambda early: self._count_stray(early.at))
        self._answered_early: dict[tuple[str, str | None], tuple[Draft, Location]] = {}

    def event(self, conversation: Conversation, kind: str, at: Location, name: str | None = None) -> Draft:
        time, place, position, _, notes = at
        conversation.seq += 1
        event = Draft(  # by position, which takes half the time
            kind,
            conversation.thread_id,
            conversation.turn,
            conversation.seq,
            time,
            place,
            position,
            conversation.run_id,
            conversation.parent,
            conversation.agent,
            name,
            None,
            conversation.path,
            conversation.lane,
            conversation.branch,
            conversation.metadata,
            notes,
        )
        self.held.append(event)
        return event

    def add(
        self, conversation: Conversation, message: Message, at: Location, *, starts_turns: bool = True
    ) -> Draft | None:
        """Gives the event of a reply. A result comes in a user's message too, and that is no new turn."""
        if message.summary is not None:
            self.event(conversation, SUMMARY, at).text = message.summary
        if message.role == "assistant":
            if not message.usage and not message.requests and (caught := caught_in(message.text)):
                return self.fail_as_reply(conversation, caught.name, caught.message, message.text, at)
            reply = self.reply(conversation, at, message.model, message.usage)
            reply.response_id = message.response_id or message.id
            self.extend(conversation, reply, message, at)
            return reply
        if message.unknown_parts:
            self._check_parts(message, at)
        for result in message.results:
            self.answer(conversation, result, at)
        is_said = message.role != "tool" and message.summary is None and (message.text or not message.results)
        if is_said:
            self._say(conversation, message, at, starts_turns=starts_turns and not message.results)
        return None

    def fail(self, conversation: Conversation, name: str | None, text: str | None, at: Location) -> Draft:
        """An error that ended the turn."""
        error = self.event(conversation, ERROR, at, name)
        error.text = text
        conversation.has_reply = True
        conversation.failed_requests = []
        conversation.end(error, Status.FAILED)
        return error

    def fail_for_now(self, conversation: Conversation, name: str | None, text: str | None, at: Location) -> Draft:
        """A request failed, and may be made again. A reply in the same turn shows that it was, and worked."""
        error = self.event(conversation, ERROR, at, name)
        error.text = text
        conversation.failed_requests = [*conversation.failed_requests[-_HELD:], error]
        return error

    def fail_as_reply(self, conversation: Conversation, name: str | None, error: str, said: str, at: Location) -> Draft:
        """The runtime caught an error, and gave it to the caller as the model's reply. Gives that reply."""
        self.event(conversation, ERROR, at, name).text = f"{name}: {error}" if name else error
        conversation.failed_requests = []
        reply = self.reply(conversation, at._replace(seconds=None), None, None)
        reply.text = said
        reply.notes += (Note.NOT_A_MODEL_CALL, Note.FROM_RUNTIME)
        return reply

    def prompt(self, conversation: Conversation, text: str, at: Location, *, rejects_reply: bool = False) -> Draft:
        """What a runtime told the model in the user's place. It starts no turn."""
        if rejects_reply and conversation.last_reply:
            conversation.last_reply.note(Note.REJECTED)
        ending = conversation.ending
        prompt = self.event(conversation, SYSTEM, at)
        if ending:
            conversation.end(prompt, ending)
        prompt.text = text
        prompt.note(Note.FROM_RUNTIME)
        return prompt

    def reply(self, conversation: Conversation, at: Location, model: str | None, usage: Usage | None) -> Draft:
        conversation.has_reply = True
        while conversation.failed_requests:
            error = conversation.failed_requests.pop()
            if error.turn == conversation.turn:
                error.note(Note.RECOVERED)
        reply = conversation.last_reply = self.event(conversation, ASSISTANT, at, model)
        reply.usage = usage
        reply.seconds = at.seconds
        return reply

    def extend(self, conversation: Conversation, reply: Draft, message: Message, at: Location) -> None:
        """Adds what one message holds to a reply, which may come as several."""
        text = _with_attachments(message.text, message)
        reply.text = f"{reply.text}\n{text}" if reply.text and text else reply.text or text
        reply.stop_reason = message.stop_reason or reply.stop_reason
        if message.is_malformed:
            reply.note(Note.MALFORMED)
        if message.unknown_parts:
            self._check_parts(message, at)
            reply.text = reply.text or None  # not known to be empty
        for request in message.requests:
            call = self.event(conversation, TOOL, at, request.name)
            if at.time and at.seconds:
                call.time = at.time + at.seconds
            call.call_id = request.id
            call.arguments = request.arguments
            call.outcome = UNANSWERED
            call.asked_by = reply
            if not (self._early and self._claim_early(conversation, call)):
                conversation.open.ask(request.id, request.name, call, reply.seq)
            reply.requests += 1
        for result in message.results:
            self.answer(conversation, result, at._replace(time=None))

    def answer(self, conversation: Conversation, result: ToolResult, at: Location) -> Draft | None:
        """Gives the call, if that has been met. If not, the result waits for it."""
        key = conversation.thread_id, result.id
        call = conversation.open.answer(result.id, result.name)
        if call is None and key in self._answered_early:
            # Ids repeat in this log, and the early result was that of a call before the log's start.
            call, early_at = self._answered_early.pop(key)
            self._count_stray(early_at)
        if call:
            return self.settle(conversation, call, result, at)
        self.stray_results += 1
        self.last_stray = conversation.thread_id, conversation.seq
        if result.id is None:
            self._count_stray(at)
        else:
            self._early.keep(key, _Early(result, at, conversation.turn), len(str(result.content)))
        return None

    def settle(self, conversation: Conversation, call: Draft, result: ToolResult, at: Location) -> Draft:
        content = result.content
        if edited := replacement(content):
            name, arguments, content = edited
            if name != call.name:
                call.result = result.content
                call.outcome = DECLINED
                call = self.again(conversation, call, at)
            call.name = name
            call.arguments = arguments
        call.result = "" if content is None else content
        call.usage = result.usage
        self.paired_results += 1
        shell_code, has_shell_failed = shell_ending(call.name, content)
        outcome, code = judge(content, has_shell_failed or result.failed)
        call.outcome = result.outcome or outcome
        if result.exit_code is not None:
            call.exit_code = result.exit_code
        else:
            call.exit_code = code if shell_code is None else shell_code
        if call.time and at.time and at.time > call.time:
            call.seconds = at.time - call.time
        return call

    def again(self, conversation: Conversation, call: Draft, at: Location) -> Draft:
        """One more execution for a request that has had one."""
        repeat = self.event(conversation, TOOL, at, call.name)
        repeat.call_id = call.call_id
        repeat.arguments = call.arguments
        repeat.outcome = UNANSWERED
        return repeat

    def move_after(self, event: Draft, other: Draft) -> None:
        """Both are still held, and of one conversation."""
        first = self.held.index(event)
        last = self.held.index(other)
        numbers = [moved.seq for moved in self.held[first : last + 1]]
        self.held.insert(last, self.held.pop(first))
        for moved, number in zip(self.held[first : last + 1], numbers, strict=True):
            moved.seq = number

    def pass_over(self, value: Any, what: str, where: str) -> None:
        """Something that was not understood is a doubt, which names its kind."""
        self.check_for_calls(value, where)
        kind = kind_of(value) or list(fields_of(value) or ())[:3] or type(value).__name__
        self.coverage.skipped.add(self.unknown_kind(what, kind), where)

    def unknown_kind(self, what: str, kind: Any) -> str:
        """The reason of a doubt. `what` is a plural, such as "Codex events"."""
        reason = f"{what} of the unknown kind {kind!r:.60}"
        if len(self._unknown_kinds) < _KINDS_NAMED:
            self._unknown_kinds.add(reason)
        return reason if reason in self._unknown_kinds else f"{what} of other unknown kinds"

    def check_for_calls(self, unread: Any, where: str) -> bool:
        """What is not read is a loss if it looks like a call or a result."""
        if is_loss := holds_calls(unread):
            self.miss_calls(where)
        return is_loss

    def miss_calls(self, where: str) -> None:
        self.unread_calls += 1
        self.coverage.skipped.add("calls or results in a shape that is not known", where)

    def drain(self, *, everything: bool = False) -> list[Draft]:
        """The events that are complete."""
        if everything:
            self._early.give_up_all()
            ready = self.waiting + self.held
            self.held = []
            self.waiting = []
        elif len(self.held) > 2 * _HELD:
            old = self.held[:-_HELD]
            del self.held[:-_HELD]
            ready = [event for event in old if event.outcome != UNANSWERED]
            self.waiting += [event for event in old if event.outcome == UNANSWERED]
            if len(self.waiting) > self.next_sweep:
                ready += [event for event in self.waiting if event.outcome != UNANSWERED]
                self.waiting = [event for event in self.waiting if event.outcome == UNANSWERED]
                self.next_sweep = 2 * len(self.waiting) + _HELD
        else:
            return []
        for event in ready:
            if event.kind == ASSISTANT:
                note_stop(event)
        return ready

    def _say(self, conversation: Conversation, message: Message, at: Location, *, starts_turns: bool) -> None:
        before, users, after = words_of(message)
        if message.is_from_runtime:
            before = _with_attachments(before, message)
        if before:
            row = prompt_row(before)
            self.prompt(conversation, before, at, rejects_reply=bool(row and row.rejects_reply))
        if not message.is_from_runtime and (users or message.attachments or not before):
            kind = SYSTEM if message.role == "system" else USER
            if kind == USER and starts_turns:
                conversation.start_turn()
            self.event(conversation, kind, at).text = _with_attachments(users, message)
        if after:
            self.prompt(conversation, after, at)

    def _claim_early(self, conversation: Conversation, call: Draft) -> bool:
        key = conversation.thread_id, call.call_id
        early = self._early.claim(key, lambda early: early.may_answer(call))
        if early is None:
            return False
        self.settle(conversation, call, early.result, early.at)
        if not early.is_later_than(call):
            self._answered_early[key] = call, early.at
            if len(self._answered_early) > _HELD:
                del self._answered_early[next(iter(self._answered_early))]
        return True

    def _count_stray(self, at: Location) -> None:
        self.coverage.skipped.add("results that answer no call", at.where, loses_data=False)

    def _check_parts(self, message: Message, at: Location) -> None:
        for part in message.unknown_parts:
            self.pass_over(part, "parts of a message", at.where)


def _with_attachments(text: str, message: Message) -> str:
    return f"{text} [attachments: {message.attachments}]".lstrip() if message.attachments else text
