"""The pattern of a line of the log: what stays the same each time that it is written."""

import re
from typing import NamedTuple

from _shared.analysis.failures import message_of
from _shared.app_log.entries import Entry

_KEPT = 1000  # characters: what is shown, and enough to recognise a secret that the cut runs through
_QUOTED = r"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')(?!\w)"""
_WORD = r"""[^\s,;()\[\]{}'"=]"""
_NESTED = re.compile(rf"{_QUOTED}|\{{.*\}}|\[[^\[\]]*,[^\[\]]*\]")
_PAIR = re.compile(r"(?<![\w.-])([\w.-]+)=(\S*[^\s:,;)\]])")
# Whole words go, so that no part of a secret is left that masking would not know. An HTTP status may stay.
_VALUE = re.compile(rf"(?<!{_WORD})(?![45]\d\d[:.]?(?!{_WORD})){_WORD}*?[\d/@]{_WORD}*?(?=[:.]?(?!{_WORD}))")
_TELLING_KEY = re.compile(r"(?i)(.*[._])?(status(_?code)?|code|outcome|result|reason|error|event|tool|job|task)")
_SEVERAL = re.compile(r"#(?:[ ,]+#)+")
_LIBRARY = re.compile(r"(site|dist)-packages|node_modules|/lib/python|^<|^node:|\.pyx$")
_COUNTER = re.compile(r"\S+[=:] ?#|(?<=, )# \w+")
_IDLE = re.compile(
    r"(?i)skip|lock(ed)?\b|already|another|busy|still|fail|cannot|unable|disabled|paused|waiting|\bnot\b|\bno\b"
)
REQUEST = re.compile(
    r"\b(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) (/|https?://)\S*[\s\"]+(HTTP/[\d.]+[\s\"]+)?(- )?[1-5]\d\d\b"
    r"|\bmethod=(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS)\b.* status(_code)?=[1-5]\d\d\b"
)


class Pattern(NamedTuple):
    text: str
    level: str | None
    is_trouble: bool
    has_traceback: bool
    is_of_requests: bool  # as a server or a client writes one for each
    lines: int

    @property
    def is_an_error(self) -> bool:
        return self.level in ("ERROR", "CRITICAL") or (self.has_traceback and self.level is None)

    @property
    def exception(self) -> str | None:
        return self.text.split()[1].removesuffix(":") if self.has_traceback else None

    @property
    def tells_of_work(self) -> bool:
        """So that it is missed if it stops. `skipped` tells of none, and `# failed` only counts."""
        if self.is_trouble or self.is_of_requests or self.level in ("DEBUG", "TRACE"):
            return False
        return not _IDLE.search(_COUNTER.sub("", self.text))


def form_of_line(text: str) -> str:
    """Without its ids, numbers and quoted values, and masked."""
    text = _NESTED.sub("#", text.partition("\n")[0][:_KEPT])
    text = _PAIR.sub(lambda pair: pair[0] if _TELLING_KEY.fullmatch(pair[1]) else f"{pair[1]}=#", text)
    return _SEVERAL.sub("#", message_of(_VALUE.sub("#", text)))


def pattern_of(entry: Entry) -> str:
    """A traceback counts by the exception with which it began, and the application's function that met it."""
    if entry.traceback is None:
        return " ".join(filter(None, (entry.level, entry.logger, form_of_line(entry.message))))
    root = entry.traceback.root
    where = [f"in {function}" for function in own_functions(entry)[-1:]]
    raised = " ".join([entry.level or "ERROR", root.type, *where])
    return f"{raised}: {form_of_line(root.message)}".removesuffix(": ")


def own_functions(entry: Entry) -> list[str]:
    """The innermost last."""
    frames = (frame for raised in entry.traceback.and_inner() for frame in raised.frames) if entry.traceback else ()
    return [frame.function for frame in frames if frame.function and not _LIBRARY.search(frame.file)]


def text_of(entry: Entry) -> str:
    said = " ".join(filter(None, (entry.level, entry.logger, entry.message[:_KEPT])))
    root = entry.traceback.root if entry.traceback else None
    return f"{said}: {root.type}: {root.message[:_KEPT]}".removeprefix(": ") if root else said


def its_start(pattern: str) -> str:
    return " ".join([*pattern.split()[:4], "…"])


def its_end(pattern: str) -> str:
    words = pattern.split()
    last = words[2:][-3:]
    # Lines that end with the same fields have nothing else in common.
    is_telling = sum(word.isalpha() for word in last) >= 2
    return " ".join([words[0], "…", *last]) if is_telling else pattern
