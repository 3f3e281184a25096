"""Strands' messages as events. It stores no stop reason, so the words that it leaves are all there is."""

import re
from typing import Any

from ..events.conversations import Location
from ..events.drafts import Draft
from ..events.messages import Fields, Message
from ..events.parser import read_message
from ..events.records import ERROR, SUMMARY, Note, Status
from ..events.runtimes.table import prompt_row
from ..events.usage import Usage, usage_of
from .session import Session, add_known, doubt

_INTERVENTIONS = ("DENIED: ", "GUIDANCE: ")
_CANCELLED = "Cancelled by user"
_REDACTED_INPUT = "[User input redacted.]"
_REDACTED_OUTPUT = "[Assistant output redacted.]"
_CUT_CALL = re.compile(r"The selected tool \S+'s tool use was incomplete due to maximum token limits being reached\.")
_STRUCTURED_OUTPUT = re.compile(r"Successfully validated \S+ structured output$")
_CUT_RESULT = re.compile(
    r"\[(?:Offloaded|Truncated|Dropped|Summarized): |.{200}\.\.\.\n\n\.\.\. \[truncated: ", re.DOTALL
)
_DIRECT_CALL = re.compile(r"agent\.tool\.\S+ was called\.$")


def add_message(session: Session, stored: Fields, summary: Fields | None = None) -> None:
    """`summary` is the message that the conversation's manager wrote in place of older ones."""
    fields = stored.get("redact_message") or stored["message"]
    about = fields.get("metadata") or {}
    seconds = ((about.get("metrics") or {}).get("latencyMs") or 0) / 1000 or None
    at = session.at(stored.get("created_at"), seconds)
    at = at._replace(time=at.time - seconds) if at.time and seconds else at
    blocks = [_plain(block) for block in fields["content"]]
    added = [block for block in blocks if fields["role"] == "user" and _is_added(block)]
    own = [block for block in blocks if block not in added and "summary" not in block]
    message = read_message({"role": fields["role"], "content": own})
    for block in blocks:
        if "summary" in block:
            session.ledger.event(session.conversation, SUMMARY, at).text = block["summary"].get("text")
    if message and fields == summary:
        session.ledger.event(session.conversation, SUMMARY, at).text = message.text
    elif message and message.role == "assistant":
        _add_reply(session, message, fields, at)
    elif message and not message.results and (stored.get("redact_message") or message.text == _REDACTED_INPUT):
        session.end_run()
        session.conversation.start_turn()
        session.ledger.prompt(session.conversation, message.text, at)
        session.ending = Status.NO_OUTCOME
    elif own or not blocks:
        _add_results(session, message, own, at)
    for block in added:
        text = block.get("injected", block)["text"]
        row = prompt_row(text)
        session.ledger.prompt(session.conversation, text, at, rejects_reply=bool(row and row.rejects_reply))
        if row:
            session.ending = Status.NO_OUTCOME


def usage_in(counts: Any) -> Usage | None:
    """Zeros stand where no model answered."""
    usage = usage_of(counts)
    return usage if usage and any(usage) else None


def _add_reply(session: Session, message: Message, fields: Fields, at: Location) -> None:
    """Releases that give each message a `tracking_id` give each of the model's its `metadata`."""
    message.usage = usage_in((fields.get("metadata") or {}).get("usage"))
    is_made_up = "usage" not in (fields.get("metadata") or {}) and "tracking_id" in fields
    is_cut = bool(_CUT_CALL.search(message.text))
    if is_cut:
        message.stop_reason = "max_tokens"
    elif message.text == _REDACTED_OUTPUT:
        message.stop_reason = "guardrail_intervened"
    is_cancelled = message.text == _CANCELLED and not message.usage
    if is_cancelled or (is_made_up and message.text.startswith(_INTERVENTIONS)):
        session.ledger.fail_as_reply(session.conversation, None, message.text, message.text, at)
        session.ending = Status.FAILED
        return
    reply = add_known(session, message, at)
    if reply and (is_made_up or _DIRECT_CALL.match(message.text)):
        reply.note(Note.NOT_A_MODEL_CALL)
    if is_cut:
        session.fail(
            "MaxTokensReachedException", "the reply was cut in a call, which never ran", at._replace(seconds=None)
        )


def _add_results(session: Session, message: Message | None, blocks: list[Fields], at: Location) -> None:
    """Or the user's words: both come in the user's role."""
    for status in (block["toolResult"].get("status", "success") for block in blocks if "toolResult" in block):
        if status not in ("success", "error"):
            doubt(session, "statuses of results", status)
    calls: list[Draft] = []
    for result in message.results if message else ():
        calls += session.conversation.open.with_id(result.id)
    add_known(session, message, at)
    for call in calls:
        text = call.result if isinstance(call.result, str) else ""
        if call.outcome == ERROR and text.startswith(_INTERVENTIONS):
            call.note(Note.NEVER_RAN)
        if _CUT_RESULT.match(text) or text == _REDACTED_INPUT:
            call.note(Note.CUT_SHORT)
        if _STRUCTURED_OUTPUT.match(text):
            session.finish()


def _is_added(block: Fields) -> bool:
    """To the user's message, by the runtime or the application."""
    return "injected" in block or "offloaded" in block or ("text" in block and bool(prompt_row(block["text"])))


def _plain(block: Fields) -> Fields:
    """What the user gave to be checked by a guardrail is their words."""
    if "guardContent" in block and "text" in block["guardContent"]:
        return {"text": block["guardContent"]["text"]["text"]}
    return block
