"""How a thing ended, alike for every source: whether a call failed, why a model stopped, and what was raised."""

import ast
import re
from typing import Any

from ..files.json_stream import parsed
from .drafts import Draft
from .forms import value_of
from .messages import Message
from .records import ERROR, NO_CALL_OF_ITS_OWN, OK, Note
from .runtimes.table import caught_in, result_row

_EXIT = r"(?:Exit code:?|exit_code:|Process exited with code|Command (?:\w+ with exit|exited with) code) (-?\d+)"
_HEADER = r"(?:(?:Chunk ID|Wall time|Command): .*\n){0,3}"  # Codex's
_EXIT_FIRST = re.compile(rf"\s*+(?:Error: )?{_HEADER}{_EXIT}")
_EXIT_LAST = re.compile(rf"\[{_EXIT}\](?:\n\[Output [^\]]*\])?\s*$")
_EXIT_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_REPLACED = re.compile(
    r"Note: a human reviewer [^\n]*Executed instead: (\S+) with arguments ([^\n]*)\.(?:\s+Tool response:\n?|$)"
)
_WORTH_PARSING = re.compile(
    r"""["'](?:error\w*|is_?[eE]rror|exit_?[cC]ode|return_?code|success|ok|failed|failure)["']"""
    r"""|^\{\s*["'](?:result|output|message)["']"""
)
_CAUSES = ("error", "errors", "error_message", "errorMessage")
_ERROR_FIELDS = {*_CAUSES, "error_code", "error_type", "message", "code", "status", "status_code", "reason"}
_ERROR_FIELDS |= {"detail", "details", "type", "hint", "result", "data"}
_WRAPPERS = ("result", "output", "message")  # as ADK puts around what is no dict
_WORD = r"[A-Za-z][\w.'/-]*"
# "Last error: …" and "No checks failed" report on something else.
_SUBJECT = rf"(?:(?!(?:no|none|not|never|nothing|last|previous|known|common|expected|if|when|why|your|of)\b){_WORD} )"
# "Standard error: 0.3" and "Failed: 0" are figures, unlike "Error: 503 …".
_NO_FIGURE = r"(?!\s*(?:(?:none|null|false|n/a)\s*(?:$|[\n,;])|0\b|\d+\.\d+(?![\d.])|\d\d?%?\s*(?:$|[,;])|\d+\n))"
_LABELS = (  # these stand before a message of any length
    r"[\u274c\u2717\u2718\u26d4\U0001f6ab](?![^\u2705\u2713\u2714]*[\u2705\u2713\u2714])",  # a cross, but no checklist
    r"(?-i:[\w.]*(?:Error|Exception)|ERROR|error)[:(]",
    rf"{_SUBJECT}{{0,3}}(?:error|exception|failed)\**(?: ?\([^)\n]{{1,40}}\)| \d{{3}})?(?::| -+ ){_NO_FIGURE}",
    r"(?:error|failed|failure)\]|failure: |fatal: |Traceback \(most recent",
    r"Error (?:executing|invoking|calling|running) |Unknown tool",
    r"(?:HTTP(?:/[\d.]+)?(?: error)?|error code:?) [45]\d\d\b",
)
_SENTENCES = (  # a document may begin like these too, so they count only in a short text
    r"(?:error|failed|failure)[.!]*$|error[.!] ",
    r"error (?:occurred|while|when|during|in|from|(?!handling|logging|reporting|tracking|monitoring|budget)\w+ing) ",
    r"(?:failed|unable) to (?!find any)|(?:could not|couldn't|cannot|can't) (?!find any)(?-i:[a-z])",
    rf"{_SUBJECT}{{1,4}}(?:failed|timed out)(?:[.!,]|$| \(| (?:with|to|after|because|due|for|while)\b)",
    r"an? (?:\w+ )?(?:error|exception) (?:has )?(?:occurred|was raised)|there was an? (?:\w+ )?(?:error|problem)\b",
    r"something went wrong|timed out\b|(?:permission|access) denied|connection refused|rate limit (?:exceeded|reached)",
    r"(?:[45]\d\d:? )?(?:unauthorized|forbidden|bad request|bad gateway|too many requests|internal server error"
    r"|service unavailable|gateway time-?out)(?:[.:!]|$)|[45]\d\d (?:client|server) error",
)
_LEAD = r"[\s*\[\u26a0\u2757\ufe0f]*+(?:(?:sorry|oops)[,.!] )?"
_LABEL = re.compile(rf"{_LEAD}(?:{'|'.join(_LABELS)})", re.IGNORECASE)
_NO_QUESTION = r"(?![^.!:\n]*\?)"  # as a help article's title is
_SENTENCE = re.compile(rf"{_NO_QUESTION}{_LEAD}(?:{'|'.join(_SENTENCES)})", re.IGNORECASE)
_READ = 300  # characters
_SHORT = 1500
_FEW_LINES = 6
_REPR = re.compile(r"([A-Za-z_][\w.]*)\((.*)\)", re.DOTALL)
_NAMED = re.compile(r"([A-Za-z_][\w.]*)(?:: |$)")
_REASONS = {
    Note.CUT: "length max_tokens max_output_tokens model_length model_context_window_exceeded token_limit incomplete",
    Note.FILTERED: "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii "
    "image_safety image_prohibited_content guardrail_intervened error_toxic model_armor language image_recitation",
    Note.MALFORMED: "malformed_function_call malformed_tool_use malformed_model_output unexpected_tool_call "
    "malformed_response missing_thought_signature schema_enforcement_failed",
    Note.ABORTED: "error other image_other no_image too_many_tool_calls server_timeout interrupted",
}
_NOTES = {reason: note for note, reasons in _REASONS.items() for reason in reasons.split()}


def replacement(result: Any) -> tuple[str, Any, str] | None:
    """The tool, arguments and result of what ran, where LangChain's reviewer edited a call."""
    found = _REPLACED.match(result) if isinstance(result, str) else None
    return (found[1], parsed(found[2]), result[found.end() :]) if found else None


def judge(result: Any, failed: bool | None) -> tuple[str, int | None]:
    """The outcome and the exit code. `failed` is the source's own flag; without one, the result decides.

    A flag of success says only that the tool did not raise, so `"ok": false` in the result wins over it.
    """
    if row := result_row(result):
        return row.outcome, None
    value = _worth_judging(result)
    if failed is False:
        return ERROR if isinstance(value, dict) and _denies_success(value) else OK, None
    code = _exit_code(value)
    has_failed = _tells_of_failure(value) if code is None or isinstance(value, dict) else False
    return ERROR if failed or code or has_failed else OK, code


def _worth_judging(result: Any) -> Any:
    """A list that holds one object stands for that object."""
    if isinstance(result, str) and result.startswith(("{", "[{", "[\n")):
        result = value_of(result) if _WORTH_PARSING.search(result) else None
    if isinstance(result, list) and len(result) == 1 and isinstance(result[0], dict):
        return result[0] if result[0].keys() <= _ERROR_FIELDS else None
    return result


def _exit_code(value: Any) -> int | None:
    if isinstance(value, str):
        found = _EXIT_FIRST.match(value) or (value.endswith(("]", "]\n")) and _EXIT_LAST.search(value[-200:]))
        return int(found[1][:9]) if found else None
    if isinstance(value, dict):
        holder = value["metadata"] if isinstance(value.get("metadata"), dict) else value
        return next((holder[key] for key in _EXIT_KEYS if type(holder.get(key)) is int), None)
    return None


def _tells_of_failure(value: Any) -> bool:
    if isinstance(value, str):
        return _says_it_failed(value) or caught_in(value) is not None  # an inner agent's last reply
    if not isinstance(value, dict):
        return False
    if len(value) == 1 and isinstance(text := next(iter(value.values())), str) and next(iter(value)) in _WRAPPERS:
        return judge(text, None)[0] == ERROR
    return bool(value.get("isError") or value.get("is_error")) or _denies_success(value) or _is_error_object(value)


def _denies_success(fields: dict[Any, Any]) -> bool:
    return fields.get("ok") is False or fields.get("success") is False


def _is_error_object(fields: dict[Any, Any]) -> bool:
    """A look-up may return a record that has an error of its own, such as a job's. That has more fields."""
    is_rpc_reply = "jsonrpc" in fields or fields.keys() == {"id", "result", "error"}
    if not (is_rpc_reply or fields.keys() <= _ERROR_FIELDS) or fields.get("status") in ("ok", "success"):
        return False
    has_cause = any(fields.get(key) and fields[key] not in ("none", "None") for key in _CAUSES)
    return has_cause or fields.get("status") in ("error", "ERROR")


def _says_it_failed(text: str) -> bool:
    """By its start. The word "error" further on is no sign: good results have it more often than failed ones."""
    if _LABEL.match(text, 0, _READ):
        return True
    return len(text) < _SHORT and text.count("\n") < _FEW_LINES and _SENTENCE.match(text, 0, _READ) is not None


def name_and_text(error: str) -> tuple[str | None, str]:
    """From `KeyError('id')` or `KeyError: 'id'`, the name and the text as a traceback's last line has them."""
    if spelled := _REPR.fullmatch(error):
        name, message = spelled.groups()
        if name != "KeyError" and len(message) < 10_000:
            message = _string_in(message)
        return name, f"{name}: {message}" if message else name
    named = _NAMED.match(error)
    return named[1] if named else None, error


def has_type_of(described: str, recorded: str) -> bool:
    """Whether `KeyError: 'id'` is of a stored error's type. Any is, where that names none."""
    name, _ = name_and_text(recorded)
    return described.startswith((name or "").rpartition(".")[2])


def _string_in(literal: str) -> str:
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return literal
    return value if isinstance(value, str) else literal


def note_stop(reply: Draft) -> None:
    """Marks a finished reply that was cut, filtered, malformed or empty."""
    if reply.stop_reason and (note := _by_reason(reply.stop_reason)):
        reply.notes = (note, *(other for other in reply.notes if other is not note))
    elif _holds_nothing(reply) and NO_CALL_OF_ITS_OWN.isdisjoint(reply.notes):
        reply.note(Note.EMPTY)


def bad_stop_of(message: Message) -> Note | None:
    """The same, of a stored message."""
    if message.role != "assistant" or message.is_hand_made:
        return Note.MALFORMED if message.is_malformed else None
    holds_something = message.text.strip() or message.requests or message.attachments or message.unknown_parts
    if note := _by_reason(message.stop_reason):
        return note
    if message.is_malformed:
        return Note.MALFORMED
    return None if holds_something else Note.EMPTY


def _holds_nothing(reply: Draft) -> bool:
    """Text that is None was not recorded."""
    return reply.text is not None and not reply.text.strip() and not reply.requests


def _by_reason(reason: object) -> Note | None:
    return _NOTES.get(reason.rpartition(".")[2].lower()) if isinstance(reason, str) else None
