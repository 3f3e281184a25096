"""Tracebacks as Python, loguru, rich, structlog and Node write them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

_START = re.compile(r"[ |+│╭─]*(?:Exception Group )?Traceback \(most recent call last\)[: ─╮│]*$")
_CHAINED = ("The above exception was the direct cause of", "During handling of the above exception, another")
_GROUP_MARGIN = re.compile(r"( {2,})[|+](?: |$)")
_MEMBER = re.compile(r" +\+[-+]+ (?:\d+|\.\.\.) -+$|[│ ]*╭─+ Sub-exception #")
_BORDER = re.compile(r" +\+-+$|[│ ]*[╭╰]─")
_FRAME = re.compile(r'[ >] File "(.+)", line (\d+)(?:, in (.+))?$')
_BOXED_FRAME = re.compile(r"(?P<file>.+):(?P<line>\d+) ?in ?(?P<function>[\w<>.]+)$")
_BOXED_WITHOUT_FILE = re.compile(r"in (?P<function>[\w<>.]+):(?P<line>\d+)$")
_EXCEPTION = re.compile(r"([^\W\d][\w.<>]*)(?::(?: (.*))?)?$")
_NODE_FRAME = re.compile(r" +at (?:async )?(?:(.+?) \()?(?:file://)?([^()]+):(\d+):\d+\)?(?: \{)?$")
_NODE_ERROR = re.compile(r"(caused by: | +\[cause\]: )?(\w*(?:Error|Exception))(?: \[\w+\])?(?:: (.*))?$")
_MOST_MESSAGE_LINES = 50
_LONGEST_FRAME = 1000  # characters


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str | None


@dataclass
class Raised:
    type: str  # without its module
    message: str  # with the notes under it, which nothing tells from the message
    frames: Sequence[Frame]  # the last is where it was raised
    cause: "Raised | None" = None  # or the one during whose handling it was raised
    members: list["Raised"] = field(default_factory=list)  # of an exception group

    def and_inner(self) -> Iterator["Raised"]:
        """The outermost first."""
        waiting = [self]
        while waiting:
            raised = waiting.pop()
            yield raised
            waiting += filter(None, [raised.cause, *reversed(raised.members)])

    @property
    def root(self) -> "Raised":
        """The one with which it began; in a group, that of the first member."""
        raised = self
        while inner := (raised.members[0] if raised.members else raised.cause):
            raised = inner
        return raised


def tracebacks_in(lines: Sequence[str]) -> dict[int, Raised]:
    """By the place of each one's first line. A chain or a group is one traceback."""
    reader = _PythonReader()
    for place, line in enumerate(lines):
        reader.read(place, line.rstrip())
    return reader.found or _node_tracebacks(lines)


def from_frames(chain: Any) -> Raised | None:
    """From structlog's `dict_tracebacks`, which has the outermost first."""
    raised = None
    for stack in reversed(chain):
        frames = [Frame(str(frame["filename"]), int(frame["lineno"]), str(frame["name"])) for frame in stack["frames"]]
        members = list(filter(None, map(from_frames, stack.get("exceptions") or ())))
        raised = Raised(str(stack["exc_type"]), str(stack["exc_value"]), frames, raised, members)
    return raised


class _PythonReader:
    def __init__(self) -> None:
        self.found: dict[int, Raised] = {}
        self._start = 0
        self._frames: list[Frame] | None = None  # None outside a list of frames
        self._latest: dict[int, Raised] = {}  # by its depth in groups
        self._open: Raised | None = None  # whose message may go on
        self._is_chained = False
        self._wrapped = ""  # the start of a frame that rich has broken over lines
        self._box_depth = 0  # of rich's box of frames; 0 outside one

    def read(self, place: int, line: str) -> None:
        depth, text = _without_margin(line)
        if _START.match(line):
            if depth == 0 and not self._is_chained:
                self._start = place
            self._frames = []
            self._open = None
            self._box_depth = depth + 1 if "╭" in line else 0
        elif self._box_depth:
            self._read_boxed(line, depth, text)
        elif text.startswith(_CHAINED):
            self._is_chained = True
            self._frames = []  # an exception that was never raised has no traceback
            self._open = None
        elif _MEMBER.match(line):
            self._frames = []
            self._open = None
        elif _BORDER.match(line):
            self._open = None
        elif self._frames is not None:
            if frame := _FRAME.match(text):
                self._frames.append(Frame(frame[1], int(frame[2][:9]), frame[3]))
            elif exception := _EXCEPTION.match(text):
                self._add(Raised(exception[1].rpartition(".")[2], exception[2] or "", self._frames), depth)
        elif self._open and text and self._open.message.count("\n") < _MOST_MESSAGE_LINES:
            self._open.message += f"\n{text}"

    def _read_boxed(self, line: str, depth: int, text: str) -> None:
        if depth < self._box_depth:
            self._box_depth = 0
            return
        is_heading = depth == self._box_depth and text and not _BORDER.match(line) and text[0] not in " ❱"
        if not is_heading or (not self._wrapped and text[0].isdigit()):
            self._wrapped = ""
            return
        self._wrapped = (self._wrapped + text)[-_LONGEST_FRAME:]
        frame = _BOXED_WITHOUT_FILE.match(self._wrapped) or _BOXED_FRAME.match(self._wrapped)
        if frame and self._frames is not None:
            self._frames.append(Frame(frame.groupdict().get("file", "?"), int(frame["line"][:9]), frame["function"]))
            self._wrapped = ""

    def _add(self, raised: Raised, depth: int) -> None:
        raised.cause = self._latest.get(depth) if self._is_chained else None
        if depth == 0:
            self.found[self._start] = raised
        elif group := self._latest.get(depth - 1):
            group.members = [*(member for member in group.members if member is not raised.cause), raised]
        self._latest[depth] = self._open = raised
        self._frames = None
        self._is_chained = False


def _without_margin(line: str) -> tuple[int, str]:
    """How deep in groups or boxes it stands, and its text."""
    if margin := _GROUP_MARGIN.match(line):
        return len(margin[1]) // 2 - 1, line[margin.end() :]
    depth = 0
    while line.startswith("│") and line.endswith("│"):
        depth += 1
        line = line[2:-1].rstrip()
    return depth, line


def _node_tracebacks(lines: Sequence[str]) -> dict[int, Raised]:
    found = {}
    raised: Raised | None = None
    for place, line in enumerate(lines):
        if error := _NODE_ERROR.match(line):
            outer = raised
            raised = Raised(error[2], error[3] or "", [])
            if outer and error[1]:
                outer.cause = raised
            else:
                found[place] = raised
        elif raised and (frame := _NODE_FRAME.match(line[:_LONGEST_FRAME])):
            raised.frames = [Frame(frame[2], int(frame[3][:9]), frame[1]), *raised.frames]
    return {place: raised for place, raised in found.items() if raised.frames}
