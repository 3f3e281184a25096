"""The end of what a program printed, by line, in bounded memory."""

import re
from collections import deque
from collections.abc import Sequence
from itertools import islice

from _shared.display.text import VALUE_WIDTH

from .log_points import masked
from .views import Page

KEPT_LINES = 5000
_PAGE_LINES = 50
_PAGE_CHARS = 7000
_LONGEST_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Transcript:
    def __init__(self, first: int = 0, lines: Sequence[str] = (), hidden: str | None = None) -> None:
        """`hidden` matches the debugger's own frames in a traceback; their indented source lines go with them."""
        self._hidden = re.compile(hidden) if hidden else None
        self._is_hiding = False
        self._lines = deque(lines, maxlen=KEPT_LINES)
        self._open: dict[str, str] = {}  # each stream's unfinished line
        self._finished = first + len(lines)

    @property
    def total(self) -> int:
        return self._finished + sum(map(bool, self._open.values()))

    def add(self, text: str, stream: str) -> None:
        *whole, rest = (self._open.get(stream, "") + text).split("\n")
        if self._hidden and stream == "stderr":
            whole = [line for line in whole if not self._hides(line, self._hidden)]
        self._lines.extend(line.removesuffix("\r")[:_LONGEST_LINE] for line in whole)
        self._finished += len(whole)
        self._open[stream] = rest[:_LONGEST_LINE]

    def read(self, start: int, count: int, *, show_secrets: bool = False) -> tuple[int, list[str]]:
        """The number of the first line returned, which is later than `start` if that one is gone, and the lines."""
        oldest = self._finished - len(self._lines)
        start = max(start, oldest)
        lines = [*self._lines, *filter(None, self._open.values())]
        page = islice(lines, start - oldest, start - oldest + count)
        return start, [masked(_COLOUR.sub("", line), show_secrets) for line in page]

    def _hides(self, line: str, hidden: re.Pattern[str]) -> bool:
        self._is_hiding = bool(hidden.match(line)) or (self._is_hiding and line.startswith("    "))
        return self._is_hiding


def output_page(transcript: Transcript, start: int | None, *, show_secrets: bool = False) -> tuple[list[str], Page]:
    """From `start`, or else the end; as many lines as a summary has room for."""
    first, lines = transcript.read(
        transcript.total - _PAGE_LINES if start is None else start, _PAGE_LINES, show_secrets=show_secrets
    )
    while sum(min(len(line), VALUE_WIDTH) + 25 for line in lines) > _PAGE_CHARS:
        if start is None:
            first += 1
            del lines[0]
        else:
            del lines[-1]
    return lines, Page.of("output", first, len(lines), transcript.total)
