"""One ADK session's events, as ours."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..display.values import as_text
from ..events.conversations import Location
from ..events.drafts import Draft
from ..events.messages import Message, ToolRequest, ToolResult
from ..events.outcomes import bad_stop_of
from ..events.parser import read_message
from ..events.records import ASSISTANT, DECLINED, ERROR, OK, STEP, SUMMARY, UNANSWERED, Note, Status
from ..events.runtimes.table import prompt_row
from ..events.usage import usage_of
from ..files.json_stream import parsed
from .adk_stored import BY_USER, EXITS, REQUESTS, Stored, actions_of, name_of, not_rewound, parts_of, step_ends
from .runs import Ends
from .session import SOME_AGENT, Session

_PLUGIN = "model"  # the author of what a plugin answers in place of the whole run
_QUESTIONS = ("adk_request_confirmation", "adk_request_credential", "adk_request_input")
_PAUSES = ("This tool call requires confirmation", "Pending User Authorization.")
_ABORTED = "INVOCATION_ABORTED"
_MODEL_RETRY = "adk_handle_model_error"
_HANDLED = "ERROR_HANDLED_BY_REFLECT_AND_RETRY_PLUGIN"


def add_events(session: Session, events: Sequence[Stored | None]) -> None:
    """None stands for a row that is not JSON."""
    reader = _Reader(session, events)
    live = not_rewound(events)
    for number, event in enumerate(events):
        if event is None:
            session.skip("events that are not JSON")
            continue
        branch = None if number in live else "rewind"
        if branch != session.conversation.branch:
            reader.end_run()
            session.enter_branch(branch)
        reader.add(event, number)
    reader.end_run()


class _Reader:
    def __init__(self, session: Session, events: Sequence[Stored | None]) -> None:
        self.session = session
        self.conversation = session.conversation
        self.step_ends = step_ends(events)
        self.questions: dict[str | None, Draft] = {}  # those that are open, by their call's id
        self.asked_about: dict[str | None, str | None] = {}  # the id of each question's call
        self.calls: dict[str | None, Draft] = {}
        self.long_calls: set[str | None] = set()
        self.errors: list[Draft] = []  # since the run last went on
        self.due: str | None = None  # the agent that has a result to answer or was transferred to, until it acts
        self.task_reply: Draft | None = None  # with which an agent in task mode waits for the user
        self.run_id: str | None = None  # of the last event that said something

    def add(self, event: Stored, number: int) -> None:
        is_by_user = event.get("author") == BY_USER
        run_id = str(event.get("invocation_id") or "") or None
        parts = parts_of(event)
        if is_by_user and run_id != self.run_id and any("function_response" not in part for part in parts):
            self.end_run()
        self._enter(event)
        self.conversation.run_id = run_id
        at = self.session.at(event.get("timestamp"))
        if actions_of(event).get("compaction"):
            self._add_summary(event, at)
        elif event.get("error_code") == _ABORTED:  # with results that ADK made up for the calls that were open
            self._fail(event, at)
        elif is_by_user:
            self._add_from_user(parts, at)
        elif self.conversation.parent and self.conversation.parent.outcome != UNANSWERED:
            # Parallel calls' results are one event, with the first one's time. This happened before the last one's.
            standing = self.session.ending, self.due
            self._add_from_agent(event, parts, at)
            self.session.ending, self.due = standing
        else:
            self._add_from_agent(event, parts, at)
        if parts:
            self.run_id = run_id
        self._add_step(event, at, ends=number in self.step_ends)
        if any(asked.outcome == UNANSWERED and self._is_current(asked) for asked in self.questions.values()):
            self.session.ending = Status.FAILED if self.errors else Status.INTERRUPTED

    def end_run(self) -> None:
        if self.session.ending is None and (asking := self.task_reply):
            self.conversation.parent = asking.parent
            self.conversation.path = asking.path
            self.session.ask(asking.agent, asking.text, Location(asking.time, asking.place, asking.position))
        self.conversation.parent = self.task_reply = None
        self._wait_for_long_calls()
        if self.due and self.session.ending is None:
            self.session.stop(self.due)
        self.due = None
        self.errors = []

    def _wait_for_long_calls(self) -> None:
        """A long-running tool that gives no result pauses its run."""
        calls = self.session.open_calls()
        if self.session.ending in (None, Status.FINISHED) and any(call.call_id in self.long_calls for call in calls):
            self.session.ask_for_open_calls()

    def _enter(self, event: Stored) -> None:
        """An agent that is called as a tool has the call's id in its branch."""
        conversation = self.conversation
        name = None if event.get("author") == BY_USER else name_of(event)
        ids = [node.partition("@")[2] for node in str(event.get("branch") or "").split(".")] if name else []
        caller = next((self.calls[id_] for id_ in reversed(ids) if id_ in self.calls), None)
        conversation.agent = name
        conversation.parent = caller
        conversation.path = f"{caller.path}/{name}" if caller else name
        conversation.lane = str(caller.call_id) if caller else ""

    def _is_current(self, event: Draft) -> bool:
        return event.turn == self.conversation.turn and event.branch == self.conversation.branch

    def _add_from_user(self, parts: Sequence[Stored], at: Location) -> None:
        """ADK puts words of its own among the user's, as for a file that it has taken out."""
        own = [part for part in parts if prompt_row(part.get("text") or "")]
        message = _message("user", [part for part in parts if part not in own])
        message.attachments += sum(part["text"].startswith(("Upload", "[Upload")) for part in own)
        if parts:
            self.task_reply = None
        self._add_results(message.results, {}, at)
        if _says_something(message):
            self.session.add(dataclasses.replace(message, results=[]), at)
        for part in own:
            self.session.ledger.prompt(self.conversation, part["text"], at)

    def _add_from_agent(self, event: Stored, parts: Sequence[Stored], at: Location) -> None:
        actions = actions_of(event)
        message = _message("assistant", parts)
        asked = [call for call in message.requests if call.name in _QUESTIONS]
        message.requests = [call for call in message.requests if call.name not in _QUESTIONS]
        if parts or event.get("output") is not None:
            self._go_on()
        if message.results and not message.requests:
            self._add_results(message.results, actions, at)
            self.due = name_of(event) if self.session.ends is Ends.AT_A_REPLY else None
            if message.text:  # a tool's result, as it was given to the caller
                self._add_unsaid(message.text, at)
        elif _is_injected(event, self.run_id) and message.text:
            self.session.ledger.add(self.conversation, Message("system", text=message.text), at)
        elif _says_something(message) or event.get("usage_metadata") or (event.get("finish_reason") and not asked):
            self._add_reply(message, event, at)
        elif event.get("error_code") or event.get("error_message"):
            self._fail(event, at)
        elif event.get("output") is not None:
            self.session.ending = None if self.conversation.parent else Status.FINISHED
        for call in asked:
            self._ask(call, at)
        self._follow(actions, message)

    def _add_reply(self, message: Message, event: Stored, at: Location) -> None:
        message.usage = usage_of(event.get("usage_metadata"))
        if message.usage and event.get("cache_creation_token_count"):
            message.usage = message.usage._replace(cache_write=event["cache_creation_token_count"])
        message.model = event.get("model_version")
        message.stop_reason = event.get("finish_reason") or event.get("error_code")
        why = event.get("error_message")
        if retry := next((call for call in message.requests if call.name == _MODEL_RETRY), None):
            message.requests = []  # a plugin has put this call in place of a reply that failed
            message.stop_reason = retry.arguments.get("finish_reason")
            why = retry.arguments.get("error_details") or "the model was asked again"
        reply = self.session.add(message, at)
        if reply and event.get("author") == _PLUGIN:
            reply.note(Note.NOT_A_MODEL_CALL)
        caller = self.conversation.parent
        if caller and event.get("isolation_scope") == caller.call_id and not message.requests:
            self.task_reply = reply
        self.calls |= {call.call_id: call for call in self.session.open_calls()}
        self.long_calls.update(event.get("long_running_tool_ids") or ())
        if why and bad_stop_of(message):
            self.session.ledger.prompt(self.conversation, why, at)
            if not retry and not message.requests:
                self.session.finish()
        elif why:
            self._fail(event, at)

    def _add_unsaid(self, text: str, at: Location) -> None:
        if reply := self.session.add(Message("assistant", text=text), at):
            reply.note(Note.NOT_A_MODEL_CALL)

    def _add_results(self, results: Sequence[ToolResult], actions: Stored, at: Location) -> None:
        paused = {call_id for key in REQUESTS for call_id in actions.get(key) or ()}
        for result in results:
            call = self.calls.get(result.id)
            if result.id in self.questions:
                self.session.answer(self.questions.pop(result.id), result.content, at)
                if _is_refusal(result.content) and (refused := self.calls.get(self.asked_about[result.id])):
                    refused.outcome = DECLINED
            elif call and result.id in self.long_calls and result.id not in self.conversation.open:
                self.session.ledger.settle(self.conversation, call, result, at)
                self.session.ending = None
            elif result.name not in (*_QUESTIONS, _MODEL_RETRY) and result.id not in paused and not _is_pause(result):
                self.session.add(Message("tool", results=[result._replace(outcome=_marked(result, call))]), at)

    def _ask(self, call: ToolRequest, at: Location) -> None:
        """A pause is stored as a result that stands for none, and a call that the model did not make."""
        original = call.arguments.get("originalFunctionCall") or call.arguments
        about = self.asked_about[call.id] = original.get("id") or call.arguments.get("functionCallId")
        name = self.calls[about].name if about and about in self.calls else original.get("name")
        self.questions[call.id] = self.session.ask(name, original, at)

    def _follow(self, actions: Stored, message: Message) -> None:
        """Schema 0 keeps its actions in a pickle, so there the names of ADK's own tools must tell."""
        names = [] if actions else [result.name for result in message.results]
        if actions.get("transfer_to_agent") or "transfer_to_agent" in names:
            self.due = actions.get("transfer_to_agent") or SOME_AGENT
            self.session.ending = None
        elif any(map(actions.get, EXITS)) or "exit_loop" in names:
            if self.session.ending is None and not self._running():
                self.session.finish()
        elif caller := self.conversation.parent:
            self.due = caller.agent

    def _fail(self, event: Stored, at: Location) -> None:
        """Each node around the one that raised stores the error again."""
        name = event.get("error_code")
        text = event.get("error_message") or ""
        if not any(error.name == name and (error.text or "").endswith(text) for error in self.errors):
            self.errors.append(self.session.fail(name, text, at, suspects=[] if name == _ABORTED else self._running()))
        self.session.ending = Status.FAILED

    def _running(self) -> list[Draft]:
        """The present agent's calls that have no result, and do not wait for a person or the application."""
        waiting = {*self.long_calls, *(self.asked_about.get(id_) for id_ in self.questions)}
        calls = [call for call in self.session.open_calls() if call.call_id not in waiting]
        return [call for call in calls if call.agent == self.conversation.agent]

    def _go_on(self) -> None:
        for error in self.errors:
            if error.run_id == self.conversation.run_id:
                error.note(Note.CAUGHT)
        self.errors = []
        self.due = self.task_reply = None

    def _add_summary(self, event: Stored, at: Location) -> None:
        ledger = self.session.ledger
        if usage := usage_of(event.get("usage_metadata")):
            spent = ledger.event(self.conversation, ASSISTANT, at)
            spent.path = "summariser"
            spent.usage = usage
            spent.note(Note.MORE_TOKENS)
        summary = read_message(event["actions"]["compaction"].get("compacted_content"))
        ledger.event(self.conversation, SUMMARY, at).text = summary.text if summary else None

    def _add_step(self, event: Stored, at: Location, *, ends: bool) -> None:
        writes = dict(actions_of(event).get("state_delta") or {})
        if event.get("output") is not None and not event.get("content"):
            writes["output"] = event["output"]
        if writes or ends:
            step = self.session.ledger.event(self.conversation, STEP, at, name_of(event))
            step.writes = writes or None
            if ends:
                step.outcome = OK
                step.lane = as_text(event.get("branch") or "")


def _message(role: str, parts: Sequence[Stored]) -> Message:
    return read_message({"role": role, "parts": parts}) or Message(role)


def _says_something(message: Message) -> bool:
    return bool(message.text or message.requests or message.attachments or message.unknown_parts)


def _is_pause(result: ToolResult) -> bool:
    said = result.content.get("error") if isinstance(result.content, dict) else result.content
    return isinstance(said, str) and said.startswith(_PAUSES)


def _marked(result: ToolResult, call: Draft | None) -> str | None:
    """The outcome, where more than the result's words tell it. A tool answers a refusal in words of its own."""
    if call and call.call_id and call.outcome == DECLINED:
        return DECLINED
    return ERROR if isinstance(result.content, dict) and result.content.get("response_type") == _HANDLED else None


def _is_refusal(answer: Any) -> bool:
    """`adk web` sends its answer as JSON text, under the key `response`."""
    if isinstance(answer, dict) and answer.keys() == {"response"}:
        answer = parsed(answer["response"])
    return isinstance(answer, dict) and answer.get("confirmed") is False


def _is_injected(event: Stored, run_id: str | None) -> bool:
    """An application's note for the model, between runs."""
    return (event.get("content") or {}).get("role") == BY_USER and (event.get("invocation_id") or None) != run_id
