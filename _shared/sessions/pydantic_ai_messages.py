"""Pydantic AI's requests and responses as events."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..display.values import as_text
from ..events.conversations import Location
from ..events.drafts import Draft
from ..events.messages import Fields, Message, ToolResult, as_id, plain
from ..events.records import DECLINED, ERROR, SUMMARY, UNKNOWN, Note, Status
from ..events.usage import Usage, usage_of
from ..files.json_stream import parsed
from .session import Session, add_known, doubt, seconds_of

_CALLS = ("tool-call", "builtin-tool-call")
_RESULTS = ("tool-return", "builtin-tool-return", "retry-prompt")
_RETRIES = ("retry-feedback", "retry-prompt")
_SETTINGS = ("tool-availability-delta", "capability-load-delta", "model-settings-delta", "instruction-baseline")
_OUTCOMES = ("success", "failed", "denied", "interrupted", "retried", "skipped")
_REFUSED = ("validation_error", "unknown_tool", "unavailable_tool")
_STATES = ("complete", "incomplete", "suspended", "interrupted")
_FINAL = "Final result processed."
_NO_VERDICT = (
    "Pydantic AI does not store whether the reply to a last retry passed: "
    "one that repeats no earlier fault is taken to have"
)
_WANTS_NO_TEXT = re.compile(
    r"Plain text responses are not permitted|Please (?:include your response in a tool call|call a tool)\.$"
)
_FENCED = re.compile(r"```\w*\n(\{.*\})", re.DOTALL)
_ABSENT = object()


class _Rejection(NamedTuple):
    reply: Draft
    feedback: Any  # a text, or Pydantic's list of errors
    is_last: bool  # or it may be: older releases store no count


def _is_last_retry(part: Mapping[str, Any]) -> bool | None:
    """None where the part has no count."""
    retry = part.get("retry") or {}
    return None if retry.get("max_retries") is None else bool(retry["attempt"] >= retry["max_retries"])


def _repeats_a_fault(reply: str, rejections: Sequence[_Rejection]) -> bool:
    """Whether the reply to the last retry was rejected too.

    A run that has no retry left raises, and stores nothing more. Its history ends with a reply, as that of a run whose
    last retry passed does. Only the reply can tell them apart: by having the fault of an earlier one.
    """
    return any(reply == earlier.reply.text or _has_fault(reply, earlier.feedback) for earlier in rejections)


def _has_fault(reply: str, feedback: Any) -> bool:
    if isinstance(feedback, str):
        return bool(_WANTS_NO_TEXT.match(feedback))
    fenced = None if reply.startswith("{") else _FENCED.search(reply)
    value = parsed(fenced[1] if fenced else reply)
    return any(_has_error(value, error) for error in feedback)


def _has_error(value: Any, error: Mapping[str, Any]) -> bool:
    if error.get("type") == "json_invalid":
        return isinstance(value, str)
    if not error.get("loc"):
        return False
    *way, field = error["loc"]
    for key in way:
        value = _item(value, key)
    if not isinstance(value, dict | list):  # `loc` may name a member of a union, which is no key
        return False
    found = _item(value, field)
    if error.get("type") == "missing":
        return found is _ABSENT
    return found is not _ABSENT and "input" in error and json.dumps(found) == json.dumps(error["input"])


def _item(holder: Any, key: Any) -> Any:
    if isinstance(holder, list):
        holder = dict(enumerate(holder))
    return holder.get(key, _ABSENT) if isinstance(holder, dict) else _ABSENT


class Reader:
    """Of one session's messages, in order."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._reply: Draft | None = None  # of this run, while no request has followed it
        self._rejections: list[_Rejection] = []  # in this run
        self._out_of_retries: list[str] = []  # tools, by the latest request
        self._interruptions: set[tuple[Any, Any]] = set()

    def add(self, message: Fields) -> None:
        run_id = str(message.get("run_id") or "") or None
        is_same_run = run_id == self.session.conversation.run_id
        kinds = {part["part_kind"] for part in message["parts"]}
        if "user-prompt" in kinds and kinds.isdisjoint(_RESULTS) and not (run_id and is_same_run):
            self.end_run()
            if not is_same_run:
                self.session.end_run()
        self.session.conversation.run_id = run_id
        if message.get("state", "complete") not in _STATES:
            doubt(self.session, "states", message["state"])
        if message["kind"] == "response":
            self._add_response(message)
        else:
            self._add_request(message, is_same_run=is_same_run)

    def enter_branch(self, branch: str | None) -> None:
        if branch != self.session.conversation.branch:
            self.end_run()
            self.session.enter_branch(branch)

    def end_run(self) -> None:
        reply = self._reply
        rejections = self._rejections
        self._reply = None
        self._rejections = []
        self._out_of_retries = []
        is_answered = reply is not None and not reply.requests and self.session.ending is None
        if reply and is_answered and rejections and rejections[-1].is_last:
            if _repeats_a_fault(reply.text or "", rejections):
                rejected = "1 reply" if len(rejections) == 1 else f"{len(rejections):,} replies"
                text = f"the retries were used up: {rejected} failed validation, and the last try has the same fault"
                self.session.fail("UnexpectedModelBehavior", text, _after(reply))
                return
            self.session.coverage.remark(_NO_VERDICT)
        if is_answered or self.session.ending == Status.FINISHED:
            for rejection in rejections:
                rejection.reply.note(Note.RECOVERED)

    def _add_response(self, response: Fields) -> None:
        session = self.session
        attempts = response.get("failed_attempts") or ()
        for attempt in attempts:
            self._add_attempt(attempt)
        start = seconds_of(response.get("request_timestamp"))
        end = seconds_of(response.get("timestamp"))
        at = session.at(start or end, max(0.0, end - start) if start and end else None)
        message = _reply_in(response)
        self._reply = reply = add_known(session, message, at)
        if reply is None:
            return
        if message.summary is not None:
            reply.text = reply.text or None
        state = response.get("state")
        was_talked_over = any(part["part_kind"] == "speech" for part in response["parts"])
        if state in ("interrupted", "incomplete") and not was_talked_over:
            reply.note(Note.ABORTED)
        if state == "interrupted" and not was_talked_over:
            session.fail(
                None, "the run stopped at this reply: it was cancelled, raised, or crossed a limit", _after(reply)
            )
        elif state == "suspended":
            session.ending = Status.NO_OUTCOME

    def _add_attempt(self, attempt: Fields) -> None:
        """It failed, and then the same or another model answered."""
        session = self.session
        at = session.at(attempt.get("timestamp"))
        usage = usage_in(attempt)
        if attempt.get("outcome") not in ("error", "rejected"):
            doubt(session, "outcomes", attempt.get("outcome"))
        if usage or attempt.get("outcome") == "rejected":
            reply = session.ledger.reply(session.conversation, at, attempt.get("model_name"), usage)
            if attempt.get("outcome") == "rejected":
                reply.notes += (Note.REJECTED, Note.RECOVERED)
        if attempt.get("outcome") == "error":
            text = str(attempt.get("error") or "the request to the model failed")
            name = text.partition(":")[0]
            error = session.ledger.event(session.conversation, ERROR, at, name if name.isidentifier() else None)
            error.text = text
            error.note(Note.RECOVERED)

    def _add_request(self, request: Fields, *, is_same_run: bool) -> None:
        session = self.session
        results = [part for part in request["parts"] if part["part_kind"] in _RESULTS and part.get("tool_name")]
        is_final = any(part.get("content") == _FINAL for part in results)
        # A tool may send content or files as a user's prompt, after its result.
        is_from_tools = bool(results) and is_same_run and not is_final
        for part in request["parts"]:
            at = session.at(part.get("timestamp") or request.get("timestamp"))
            if part["part_kind"] in _RESULTS and part.get("tool_name"):
                self._add_result(part, at)
                session.ending = Status.FINISHED if is_final else None
            else:
                self._add_prompt(part, at, is_from_tools=is_from_tools)
        if request.get("state") == "interrupted":
            self._add_interruption(request)
        self._reply = None
        self._out_of_retries = [part["tool_name"] for part in results if _is_last_retry(part)]

    def _add_prompt(self, part: Fields, at: Location, *, is_from_tools: bool) -> None:
        session = self.session
        kind = part["part_kind"]
        said = _said(part.get("transcript") if kind == "speech" else part.get("content"))
        is_users = kind in ("user-prompt", "speech") or (part.get("source") or {}).get("source_kind") == "user"
        if kind in _RETRIES:
            if self._reply:
                self._rejections.append(_Rejection(self._reply, part["content"], _is_last_retry(part) is not False))
            session.ledger.prompt(session.conversation, as_text(part["content"]), at, rejects_reply=True)
        elif is_users and not is_from_tools:
            session.add(said, at)
        elif kind == "system-prompt":
            session.ledger.add(session.conversation, Message("system", text=said.text), at)
        elif is_users or kind in ("capability", "instruction-delta"):
            files = f" [attachments: {said.attachments}]" if said.attachments else ""
            session.ledger.prompt(session.conversation, f"{said.text}{files}".lstrip(), at)
        elif kind == "compaction":
            session.ledger.event(session.conversation, SUMMARY, at).text = said.text or "(not readable)"
        elif kind not in _SETTINGS:
            doubt(session, "kinds of part", kind)

    def _add_result(self, part: Fields, at: Location) -> None:
        session = self.session
        if part.get("outcome", "success") not in _OUTCOMES:
            doubt(session, "outcomes", part["outcome"])
        call = session.ledger.answer(session.conversation, _result_in(part), at)
        has_bad_arguments = part["part_kind"] == "retry-prompt" and isinstance(part.get("content"), list)
        if call and (has_bad_arguments or (part.get("retry") or {}).get("cause") in _REFUSED):
            call.note(Note.NEVER_RAN)

    def _add_interruption(self, request: Fields) -> None:
        """The next run adds results to such a request, so an application may have saved it in two forms."""
        session = self.session
        key = request.get("run_id"), request.get("timestamp")
        if key in self._interruptions and any(key):
            session.ending = Status.FAILED
            return
        self._interruptions.add(key)
        at = session.at(request.get("timestamp"))
        if spent := [call for call in session.open_calls() if call.name in self._out_of_retries]:
            text = f"the retries of {spent[0].name} were used up, and the run ended at its next call"
            session.fail(None, text, at, suspects=spent)
        else:
            session.fail(None, "the run raised or was cancelled; what it raised is not stored", at)


def usage_in(holder: Fields) -> Usage | None:
    """Zeros stand where a model reported nothing."""
    usage = holder.get("usage") or {}
    counts = {"input_tokens": usage.get("request_tokens"), "output_tokens": usage.get("response_tokens")} | usage
    return usage_of(counts) if counts["input_tokens"] or counts["output_tokens"] else None


def usages_in(messages: Sequence[Fields]) -> list[Usage | None]:
    return [usage_in(holder) for message in messages for holder in (message, *(message.get("failed_attempts") or ()))]


def _reply_in(response: Fields) -> Message:
    message = Message("assistant", model=response.get("model_name"), stop_reason=response.get("finish_reason"))
    message.usage = usage_in(response)
    for part in response["parts"]:
        kind = part["part_kind"]
        if kind == "text":
            message.say(part.get("content"))
        elif kind in _CALLS:
            message.ask(part.get("tool_call_id"), part.get("tool_name"), part.get("args") or {})
        elif kind in _RESULTS:
            message.results.append(_result_in(part))
        elif kind == "compaction":
            message.summary = part.get("content") or "(not readable)"
        elif kind == "speech" and part.get("transcript"):
            message.say(part["transcript"])
        elif kind in ("file", "speech"):
            message.attachments += 1
        elif kind != "thinking":
            message.unknown_parts += (part,)
    return message


def _result_in(part: Fields) -> ToolResult:
    stored = "retried" if part["part_kind"] == "retry-prompt" else part.get("outcome", "success")
    outcome = DECLINED if stored == "denied" else None if stored in _OUTCOMES else UNKNOWN
    failed = stored != "success" or None
    return ToolResult(
        as_id(part.get("tool_call_id")), plain(part.get("content")), failed, part.get("tool_name"), outcome
    )


def _said(content: Any) -> Message:
    message = Message("user")
    texts = []
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, str):
            texts.append(item)
        elif item and item.get("kind") in ("text-content", "structured-content"):
            texts.append(item["content"])
        elif item and item.get("kind") != "cache-point":
            message.attachments += 1
    message.text = "\n".join(texts)
    return message


def _after(reply: Draft) -> Location:
    return Location(reply.time and reply.time + (reply.seconds or 0), reply.place, reply.position)
