"""The files that a reply or a note says were written. One that is only mentioned is no claim."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..effects.names import without_server
from .records import Claim

_PATH = r"(?<![\w/:.@-])(?:~/|\.{0,2}/)?(?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z]\w{0,7}(?![\w/(@-]|\.\w)"
_VERBS = ("saved", "wrote", "written", "created", "generated", "produced", "exported", "updated", "stored")
_VERB = f"(?:{'|'.join(_VERBS)})"
_OPEN = r"[\s`'\"*\[:]+"
_CLOSE = r"[`'\"*\]]*"
_PATHS = rf"{_PATH}(?:{_CLOSE}(?:,| and|, and){_OPEN}{_PATH}(?={_CLOSE}(?:[,.;!]|$| and\b| to\b)))*"
_NOUN = r"(?:the|a|an|new|file|files|script|report|list|export|summary|output)"
_WRITTEN = re.compile(
    rf"\b{_VERB}(?:(?: {_NOUN})*|(?: [\w-]+){{0,6}} (?:to|in|at|into|as|under)){_OPEN}({_PATHS})"
    rf"|({_PATH}){_CLOSE} (?:was|has been|is now) (?:successfully )?{_VERB}"
    rf"|({_PATH}){_CLOSE}:? (?:successfully )?{_VERB}(?=\s*(?:[,.;!(]|$)| (?:successfully|ok|to|with|and)\b)",
    re.IGNORECASE,
)
_EACH_PATH = re.compile(_PATH)
_DOUBTED = re.compile(
    r"\b(?:not|never|no|nothing|neither|said|says|unable|failed|cannot|will|would|could|should|can|may|if|once|be|you|dry.run)\b"
    r"|n['\u2019]t|['\u2019]ll",
    re.IGNORECASE,
)
_IS_PRESENT = re.compile(r"\b(?:is|are|gets?) $")
# As in "saved a.csv to the shared drive"
_NAMES_A_PLACE = re.compile(rf"(?i)\b(?:to|in|into|on|at){_OPEN}+(?!{_PATH}|\d)|\b(?:upload|attach|e?mail|download)")
_SAYS_EMPTY = re.compile(r"(?i)\bempty\b|(?<![\w.,])(?:0|no|zero) [a-z]|[=:] ?0\b")
_SAYS_REMOVED = re.compile(r"(?i)\b(?:deleted|removed|moved|renamed) (?:it|them|the file)\b")
_HAS_EXTENSION = re.compile(r"\.[A-Za-z]")
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n")
_IS_PATH = re.compile(
    r"(?i)[\w~.]?[\w-]*/.*|.*\.(md|txt|[ct]sv|jsonl?|ndjson|ya?ml|toml|xml|html|css|pdf|png|jpe?g|svg|xlsx?|docx|pptx"
    r"|parquet|ics|zip|t?gz|sql|log|py|ts|sh)"
)
_NOTE_TOOL = re.compile(
    r"((log|record|report|write|save|add|post|update|note)(progress|worklog)|progress)(note|log|update)?"
    r"|(log|record)(note|step|status|activity|event|message|work)|log|note|heartbeat"
)
_NOTE_KEYS = ("step", "status", "message", "note", "text", "summary", "detail", "details", "progress", "input")


def claims_in(words: str) -> list[Claim]:
    """Most replies name no file, and cost one search."""
    if not _HAS_EXTENSION.search(words, 0, 20_000):
        return []
    claims: dict[str, Claim] = {}
    for sentence in _SENTENCE_END.split(words[:20_000]):
        for claim in _in_sentence(sentence[:1000]):
            if claim.subject not in claims or not claim.may_be_old:
                claims[claim.subject] = claim
    return list(claims.values())


def _in_sentence(sentence: str) -> Iterator[Claim]:
    lower = sentence.lower()
    if not _HAS_EXTENSION.search(sentence) or not any(verb in lower for verb in _VERBS):
        return
    for found in _WRITTEN.finditer(sentence):
        before = sentence[: found.start()]
        if _DOUBTED.search(before) or sentence.endswith("?"):
            continue
        for path in filter(_IS_PATH.fullmatch, _EACH_PATH.findall(found[1] or found[2] or found[3])):
            yield Claim(
                "file",
                path,
                may_be_empty=bool(_SAYS_EMPTY.search(sentence)),
                may_be_gone=bool(_SAYS_REMOVED.search(sentence, found.end())),
                may_be_old=bool(_IS_PRESENT.search(before)),
                may_be_elsewhere=bool(_NAMES_A_PLACE.search(sentence, found.start())),
            )


def note_of(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """What a call says, if its tool only records a note."""
    if not _records_a_note(tool):
        return None
    return ": ".join(arguments[key] for key in _NOTE_KEYS if isinstance(arguments.get(key), str))


@functools.lru_cache(maxsize=1000)
def _records_a_note(tool: str) -> bool:
    return bool(_NOTE_TOOL.fullmatch(re.sub(r"[\W_]", "", without_server(tool).lower())))
