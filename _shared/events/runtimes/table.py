"""Which runtime's text a message is. The same texts reach checkpoints, sessions, traces and logs."""

import functools
import re
from typing import Any, Generic, NamedTuple, TypeVar

from . import frameworks
from .rows import Prompt, Reply, Result

Kind = TypeVar("Kind", Result, Reply, Prompt)

_GROUP = re.compile(r"\(\?P<\w+>")
_READ = 4000  # characters


class Caught(NamedTuple):
    name: str | None
    message: str


class _Rows(Generic[Kind]):
    def __init__(self, kind: type[Kind]) -> None:
        self._rows: list[Kind] = [row for row in frameworks.ROWS if isinstance(row, kind)]

    def match(self, text: str) -> tuple[Kind, re.Match[str]] | None:
        if not self._any.match(text, 0, _READ):
            return None
        matches = ((row, re.match(row.start, text[:_READ], re.DOTALL)) for row in self._rows)
        return next((row, found) for row, found in matches if found)

    @functools.cached_property
    def _any(self) -> re.Pattern[str]:
        """Nearly every text is none of them, which one expression tells at once."""
        starts = [_GROUP.sub("(?:", row.start) for row in self._rows]
        return re.compile("|".join(starts) or "(?!)", re.DOTALL)


_RESULTS = _Rows(Result)
_REPLIES = _Rows(Reply)
_PROMPTS = _Rows(Prompt)


def result_row(result: Any) -> Result | None:
    if isinstance(result, dict) and len(result) == 1:
        result = result.get("error", result.get("result"))
    found = _RESULTS.match(result) if isinstance(result, str) else None
    return found[0] if found else None


def caught_in(reply: str) -> Caught | None:
    if (found := _REPLIES.match(reply)) is None:
        return None
    row, match = found
    groups = match.groupdict()
    return Caught(groups.get("error") or row.error, groups.get("message") or reply)


def prompt_row(text: str) -> Prompt | None:
    found = _PROMPTS.match(text)
    return found[0] if found else None
