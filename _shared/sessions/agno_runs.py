"""Agno's runs as events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..display.values import as_text
from ..events.conversations import Location
from ..events.drafts import Draft
from ..events.messages import Fields, Message, ToolResult, as_id, plain
from ..events.parser import read_message
from ..events.records import DECLINED, ERROR, SUMMARY, Note, Status
from .agno_members import Run, by_outer_run, name_of, steps_of, take_members
from .agno_tokens import Spent, spent_in
from .session import Decoder, Session, add_known, add_unstored_calls, doubt

_STATUSES = ("COMPLETED", "REGENERATED", "PAUSED", "ERROR", "CANCELLED", "RUNNING", "PENDING", "")
_OFFLOADED = ('<result id="', '<result tool="')
_CAUSE_IS_LOST = "the run failed after its reply, as when an output check refuses it; the cause is not stored"


@dataclass
class _Reading:
    """One run, while it is read."""

    run: Run
    path: str
    is_inner: bool
    parent: Draft | None
    waiting: list[Run]  # the runs inside it that have no place yet
    tools: dict[Any, Fields]
    replies: list[Draft] = field(default_factory=list)
    # A call of OpenAI's Responses API has an `id` and a `call_id`, and its result may have either.
    ids: dict[Any, Any] = field(default_factory=dict)
    follows_a_raise: bool = False  # a tool's exception may add messages of any role

    @property
    def status(self) -> str:
        return str(self.run.get("status") or "").upper()


class Reader:
    """Of one session."""

    def __init__(self, session: Session, decoder: Decoder, has_session: Callable[[str], bool]) -> None:
        self.session = session
        self.decoder = decoder
        self.has_session = has_session
        self._inner: dict[Any, list[Run]] = {}
        self._seen: set[Any] = set()  # the ids of messages and calls, which a forked run has copies of
        self._run_ids: set[Any] = set()
        self._drafts: dict[Any, Draft] = {}  # the last replies of runs that were regenerated

    def add_runs(self, stored: Sequence[Any], about: Fields) -> None:
        session = self.session
        if not all(isinstance(run, dict) for run in stored[:-1]):
            session.skip("runs that are not JSON")
        self._inner = by_outer_run([run for run in stored if isinstance(run, dict) and not self._is_copy(run)])
        for run in self._inner.pop(None):
            session.end_run()
            session.conversation.metadata = {**about, **(run.get("metadata") or {})}
            session.conversation.run_id = str(run.get("run_id") or "") or None
            self._add_run(run, None, None)
        if stored and not isinstance(stored[-1], dict):  # only now, as it hides how the session ended
            session.skip("runs that are not JSON")

    def _is_copy(self, run: Run) -> bool:
        """A run that goes on from such a copy has its mark too."""
        source = run.get("forked_from_session_id")
        self._run_ids.add(run.get("run_id") or object())
        if not source or not self.has_session(source) or run.get("forked_from_run_id") in self._run_ids:
            return False
        self.session.coverage.remark("what a fork shares with its session is read only there")
        self._seen.update(_ids_in(run))
        return True

    def _add_run(self, run: Run, outer: _Reading | None, call: Draft | None) -> Draft | None:
        """Gives the error with which it ended."""
        copied = self._seen if run.get("forked_from_run_id") else set()
        listed = [tool for tool in run.get("tools") or () if tool.get("tool_call_id")]
        tools = {tool["tool_call_id"]: tool for tool in listed if tool["tool_call_id"] not in copied}
        path = f"{outer.path}/{name_of(run)}" if outer else name_of(run)
        waiting = self._inner.pop(run["run_id"], []) if run.get("run_id") else []
        reading = _Reading(run, path, outer is not None, outer.parent if outer and not call else call, waiting, tools)
        messages = [stored for stored in _messages_of(run) if stored.get("id") not in copied]
        self._seen.update(_ids_in(run))
        self._enter(reading)
        if summary := (run.get("compaction") or {}).get("summary"):
            self.session.ledger.event(self.session.conversation, SUMMARY, self._at(run)).text = summary
        self._add_messages(reading, [*map(self.decoder, messages)])
        step_error = self._add_steps(reading)
        self._add_members(reading, reading.waiting[:], None)
        self._enter(reading)
        self._mark_regeneration(reading)
        return self._end(reading, step_error)

    def _enter(self, reading: _Reading) -> None:
        conversation = self.session.conversation
        conversation.agent = name_of(reading.run)
        conversation.path = reading.path
        conversation.lane = str(reading.run.get("run_id")) if reading.is_inner else ""
        conversation.parent = reading.parent

    def _at(self, run: Run) -> Location:
        """A run has no time of its end, so what it says as a whole has that of the latest event."""
        held = self.session.ledger.held
        latest = held[-1].time if held else None
        at = self.session.at(run.get("created_at"))
        return at._replace(time=max(latest or 0, at.time or 0) or None)

    def _add_messages(self, reading: _Reading, messages: Sequence[Fields]) -> None:
        replies = [stored for stored in messages if stored.get("role") in ("assistant", "model")]
        parts, unstored = spent_in(reading.run, replies)
        spent = {id(reply): part for reply, part in zip(replies, parts, strict=True)}
        for call in (call for reply in replies for call in reply.get("tool_calls") or ()):
            reading.ids |= {call[key]: call.get("id") for key in ("id", "call_id") if call.get(key)}
        unasked = [tool for call_id, tool in reading.tools.items() if call_id not in reading.ids]
        for stored in messages:
            if replies and stored is replies[-1]:
                self._add_unstored(reading, unstored, unasked)
            self._add_message(reading, stored, spent.get(id(stored)))
        if not replies:
            self._add_unstored(reading, unstored, unasked)

    def _add_unstored(self, reading: _Reading, unstored: Sequence[Spent], tools: Sequence[Fields]) -> None:
        """Without `store_tool_messages`, only a run's list of tools has its calls."""
        session = self.session
        if tools and not unstored:
            unstored = [Spent(reading.run.get("model"), None)]
        for number, spent in enumerate(unstored):
            self._enter(reading)
            at = self._at(reading.run)
            calls = add_unstored_calls(session, spent.model, spent.usage, at)
            if number == 0 and tools:
                asking = Message("assistant")
                for tool in tools:
                    asking.ask(tool.get("tool_call_id"), tool.get("tool_name"), tool.get("tool_args") or {})
                session.ledger.extend(session.conversation, calls, asking, at)
                for tool in tools:
                    if tool.get("result") is not None or tool.get("confirmed") is False:
                        self._add_result(reading, {**tool, "content": tool.get("result")}, at)

    def _add_message(self, reading: _Reading, stored: Fields, spent: Spent | None) -> None:
        session = self.session
        metrics = stored.get("metrics") or {}
        message = read_message(stored)
        at = session.at(stored.get("created_at") or reading.run.get("created_at"), metrics.get("duration"))
        self._enter(reading)
        if message and message.role == "tool":
            for result in _results_in(stored):
                self._add_result(reading, result, at)
        elif message and spent:
            self._add_reply(reading, message, spent, at, is_measured=bool(metrics))
        elif message and message.role == "user" and (reading.is_inner or reading.follows_a_raise):
            session.ledger.prompt(session.conversation, message.text, at)
        else:
            session.conversation.path = reading.path if reading.is_inner else None
            add_known(session, message, at)

    def _add_reply(self, reading: _Reading, message: Message, spent: Spent, at: Location, *, is_measured: bool) -> None:
        is_introduction = not reading.run.get("input") and len(reading.run["messages"]) == 1
        is_made_up = not is_measured and not message.requests and (reading.follows_a_raise or is_introduction)
        reading.follows_a_raise = reading.follows_a_raise and is_made_up
        message.model = None if is_made_up else spent.model
        message.usage = spent.usage
        if reply := add_known(self.session, message, at):
            reading.replies.append(reply)
            if is_made_up:
                reply.note(Note.NOT_A_MODEL_CALL)
                self.session.conversation.has_reply = not is_introduction

    def _add_result(self, reading: _Reading, stored: Fields, at: Location) -> None:
        """A member's error comes back to its leader as a good result, and so does its pause."""
        session = self.session
        call_id = reading.ids.get(stored.get("tool_call_id"), stored.get("tool_call_id"))
        tool = reading.tools.get(call_id) or reading.tools.get(stored.get("tool_call_id")) or {}
        members = take_members(stored, tool, reading.waiting)
        errors = self._add_members(reading, members, next(reversed(session.conversation.open.with_id(call_id)), None))
        self._enter(reading)
        if reading.status == "PAUSED" and any(str(member.get("status")).upper() == "PAUSED" for member in members):
            return
        is_declined = tool.get("confirmed") is False
        failed = bool(stored.get("tool_call_error"))
        outcome = DECLINED if is_declined else None
        name = as_id(stored.get("tool_name"))
        result = ToolResult(as_id(call_id), plain(stored.get("content")), failed or None, name, outcome)
        reading.follows_a_raise = reading.follows_a_raise or (failed and not is_declined)
        call = session.ledger.answer(session.conversation, result, at._replace(time=None))
        if call is None:
            return
        call.seconds = (tool.get("metrics") or {}).get("duration")
        if isinstance(call.result, str) and call.result.startswith(_OFFLOADED):
            call.note(Note.CUT_SHORT)
        if len(members) == 1 and errors:
            call.outcome = ERROR
            call.note(Note.RAISED)
            errors[0].call_id = call.call_id

    def _add_members(self, reading: _Reading, members: Sequence[Run], call: Draft | None) -> list[Draft]:
        """Gives their errors, after which the outer run went on."""
        errors = [error for member in members if (error := self._add_run(member, reading, call))]
        for error in errors:
            error.note(Note.CAUGHT)
        return errors

    def _add_steps(self, reading: _Reading) -> Draft | None:
        """Gives the error of a workflow's last step. The workflow counts as completed even so."""
        error = None
        for step in steps_of(reading.run.get("step_results")):
            if error:
                error.note(Note.CAUGHT)
            error = None
            own = [run for run in reading.waiting if run.get("run_id") == step.get("step_run_id")]
            for run in own:
                reading.waiting.remove(run)
                error = self._add_run(run, reading, None)
            if error is None and step.get("success") is False:
                self._enter(reading)
                self.session.conversation.path = "/".join(filter(None, (reading.path, step.get("step_name"))))
                error = self._fail(reading, step.get("error") or step.get("content") or "the step failed")
        return error

    def _mark_regeneration(self, reading: _Reading) -> None:
        if not reading.replies:
            return
        if draft := self._drafts.pop(reading.run.get("regenerated_from"), None):
            draft.note(Note.REPLACED)
            reading.replies[-1].note(Note.REPLACEMENT)
        if reading.status == "REGENERATED":
            self._drafts[reading.run.get("run_id")] = reading.replies[-1]

    def _end(self, reading: _Reading, step_error: Draft | None) -> Draft | None:
        session = self.session
        run = reading.run
        last = reading.replies[-1] if reading.replies and not reading.replies[-1].requests else None
        if reading.status not in _STATUSES:
            doubt(session, "statuses of runs", reading.status)
            session.ending = Status.NO_OUTCOME
        elif step_error and reading.status in ("COMPLETED", "ERROR"):
            session.ending = Status.FAILED
            return step_error
        elif reading.status == "ERROR":
            return self._fail(reading, _cause_of(run, last))
        elif reading.status == "CANCELLED":
            return self._fail(reading, "the run was cancelled")
        elif reading.status == "PAUSED":
            self._ask(reading)
        elif reading.status in ("COMPLETED", "REGENERATED") or (last and last.text):
            self._add_what_was_sent(reading, last)
            session.finish()
        else:
            session.ending = Status.NO_OUTCOME if reading.status else None
        return None

    def _fail(self, reading: _Reading, cause: Any) -> Draft:
        return self.session.fail(None, as_text(cause), self._at(reading.run))

    def _ask(self, reading: _Reading) -> None:
        """A call that ran a member only waits for that member."""
        session = self.session
        calls = session.open_calls()
        for call in calls:
            if call.lane == session.conversation.lane and not any(other.parent is call for other in calls):
                session.ask_for(call)
        steps = reading.run.get("error_requirements") or reading.run.get("step_requirements")
        if steps and not steps[-1].get("requires_executor_input"):
            step = steps[-1]
            question = next((step[key] for key in step if key.endswith("_message") and step[key]), "")
            session.ask(step.get("step_name"), question, self._at(reading.run))
        session.ending = Status.INTERRUPTED

    def _add_what_was_sent(self, reading: _Reading, last: Draft | None) -> None:
        """A hook may change a run's content after the model's reply, and a workflow's may be a function's."""
        session = self.session
        content = reading.run.get("content")
        is_workflow = "step_results" in reading.run
        said = session.conversation.last_reply if is_workflow else last
        if is_workflow and content:
            content = as_text(content) if said is None or isinstance(content, str) else None
        elif last is None or not last.text:
            return
        if not isinstance(content, str) or not content.strip():
            return
        if said and said.text and content.strip().endswith(said.text.strip()):
            return
        sent = session.ledger.reply(session.conversation, self._at(reading.run), None, None)
        sent.text = content
        sent.note(Note.NOT_A_MODEL_CALL)
        if last and not is_workflow:
            last.note(Note.REPLACED)
            sent.note(Note.REPLACEMENT)


def _ids_in(run: Run) -> set[Any]:
    messages = (stored.get("id") for stored in run.get("messages") or ())
    return {*messages, *(tool.get("tool_call_id") for tool in run.get("tools") or ())} - {None}


def _messages_of(run: Run) -> list[Fields]:
    """Without history and examples. A run that stored none, as a workflow's, still has its input."""
    examples = {stored.get("id") for stored in run.get("additional_input") or ()} - {None}
    listed = run.get("messages") or ()
    messages = [stored for stored in listed if not stored.get("from_history") and stored.get("id") not in examples]
    given = run.get("input")
    if messages or not given:
        return messages
    content = given.get("input_content", given) if isinstance(given, dict) else given
    return [{"role": "user", "content": as_text(content), "created_at": run.get("created_at") or 0}]


def _results_in(stored: Fields) -> list[Fields]:
    """For Gemini, the results of one reply's calls are stored as one message."""
    if stored.get("tool_call_id") is None and stored.get("tool_calls"):
        return [{"tool_call_error": stored.get("tool_call_error"), **part} for part in stored["tool_calls"]]
    return [stored]


def _cause_of(run: Run, last_reply: Draft | None) -> Any:
    """It is the run's content only if the run had none yet."""
    events = (event for event in reversed(run.get("events") or ()) if str(event.get("event")).endswith("Error"))
    if cause := next((event.get("content") or event.get("error") for event in events), None):
        return cause
    content = run.get("content") or "the run failed"
    if last_reply and last_reply.text and (not isinstance(content, str) or last_reply.text.strip() in content):
        return _CAUSE_IS_LOST
    return content
