"""Breakpoints as the user asked for them, and what the adapter made of each."""

import os
import re
from dataclasses import dataclass

from _shared.errors import WrongCall

from .options import Request
from .protocol import Message

# Adapters send log messages in the same category as their own chatter; this tells them apart.
LOG_MARK = "[log] "
_LOCATION = re.compile(r"(.+?):(\d+)(?: +if +(.+))?", re.DOTALL)


@dataclass
class Breakpoint:
    file: str
    requested_line: int
    condition: str | None = None
    hit_count: int | None = None
    log_message: str | None = None
    placed: bool | None = None  # None: no adapter has seen it yet
    line: int | None = None
    message: str | None = None
    hits: int = 0
    id: int | None = None

    def for_adapter(self, *, counts_hits: bool) -> Message:
        wanted = {
            "line": self.requested_line,
            "condition": self.condition,
            "hitCondition": str(self.hit_count) if self.hit_count and counts_hits else None,
            "logMessage": self.log_message and f"{LOG_MARK}{self.log_message}",
        }
        return {name: value for name, value in wanted.items() if value is not None}

    def update(self, answer: Message) -> None:
        self.id = answer.get("id", self.id)
        self.placed = bool(answer.get("verified"))
        self.line = answer.get("line", self.line or self.requested_line) if self.placed else None
        self.message = None if self.placed or answer.get("reason") == "pending" else answer.get("message")


def from_break_flags(request: Request) -> list[Breakpoint]:
    found = []
    for text in request["breaks"]:
        location = _LOCATION.fullmatch(text)
        if location is None or not int(location[2]):
            raise WrongCall(f"--break {text!r} is not FILE:LINE", "write it like app.py:42 or 'app.py:42 if n > 3'")
        found.append(_checked(request, location[1], int(location[2]), location[3]))
    if not found and (request["condition"] or request["hit_count"] or request["log_message"]):
        raise WrongCall("there is no breakpoint to apply that to", "add --break FILE:LINE")
    return found


def edited(current: list[Breakpoint], request: Request) -> list[Breakpoint]:
    """The breakpoints after a `breakpoints` command."""
    name, lines = request["file"], request["lines"]
    has_details = request["condition"] or request["hit_count"] or request["log_message"]
    if (lines is not None and not name) or (has_details and not lines) or (request["clear"] and lines):
        raise WrongCall("these flags name no breakpoints to set", "give --file F --lines 7,9, or --clear [--file F]")
    if lines is None and not request["clear"]:
        return current
    added = [_checked(request, name, line, None) for line in lines or ()]
    path = name and _resolve(request, name)
    return merged([it for it in current if request["add"] or (path and it.file != path)], added)


def merged(older: list[Breakpoint], newer: list[Breakpoint]) -> list[Breakpoint]:
    return list({(it.file, it.requested_line): it for it in (*older, *newer)}.values())


def _resolve(request: Request, name: str) -> str:
    bases = (request["here"], request.get("cwd") or "", request["backend"] or "")
    paths = [os.path.realpath(os.path.join(request["here"], base, os.path.expanduser(name))) for base in bases]
    return next(filter(os.path.isfile, paths), paths[0])


def _checked(request: Request, name: str, line: int, condition: str | None) -> Breakpoint:
    path, condition = _resolve(request, name), condition or request["condition"]
    if not os.path.isfile(path):
        raise WrongCall(f"there is no file {path}", "give the path of the source file")
    if condition and path.endswith(".py"):
        try:
            compile(condition.strip(), "<condition>", "eval")
        except SyntaxError as error:
            raise WrongCall(f"the condition {condition!r} is not Python: {error.msg}", "correct it") from None
    return Breakpoint(path, line, condition, request["hit_count"], request["log_message"])
