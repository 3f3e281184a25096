"""Breakpoints as the user asked for them, and what the adapter made of each."""

import os
import re
from dataclasses import dataclass, replace

from _shared.display.text import listed
from _shared.errors import WrongCall
from _shared.files.project import source_files

from . import log_points
from .messages import ONE_SHOT, Request
from .places import Place, project_folder
from .protocol import Message

_LOCATION = re.compile(r"(.+?):(\d+)(?: +if +(.+))?", re.DOTALL)
_FUNCTION = re.compile(r"((?:[\w()*/]+(?:\.|::))*[^\W\d]\w*)(?: +if +(.+))?", re.DOTALL)
_SOURCE_NAME = re.compile(r".*\.(py|go|rs|c|cc|cpp|cxx|h|dart)")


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
    function: str | None = None  # with one, `file` is empty until its place is known
    is_unknown: bool = False  # no one function has that name
    is_temporary: bool = False
    number: int = 0  # in its session, from 1
    column: int | None = None  # where the line's start would be too early
    expressions: list[str] | None = None  # of a watch

    @property
    def is_watched(self) -> bool:
        return self.expressions is not None

    @property
    def stops(self) -> bool:
        return not (self.log_message or self.is_watched)

    @property
    def test(self) -> str:
        """The condition as an expression that gives `true` or `false`, outside Python."""
        return f"!!({self.condition})"

    def as_requested(self) -> "Breakpoint":
        """Without what a session made of it. A function may have moved."""
        where = ("", 0) if self.function else (self.file, self.requested_line)
        return Breakpoint(*where, self.condition, self.hit_count, self.log_message, function=self.function)

    def is_at_function(self, frame_name: str) -> bool:
        return bool(self.function and re.search(rf"(^|[ .:/]){re.escape(self.function)}($|[(<])", frame_name))

    def update(self, answer: Message) -> None:
        self.id = answer.get("id", self.id)
        self.placed = bool(answer.get("verified"))
        self.line = answer.get("line", self.line or self.requested_line) if self.placed else None
        self.message = None if self.placed or answer.get("reason") == "pending" else answer.get("message")


def saved_in(place: Place) -> list[Breakpoint]:
    """Those that wait for the next session."""
    return [Breakpoint(**fields) for fields in place.read("breakpoints") or ()]


def at_place(text: str, request: Request, flag: str) -> Breakpoint:
    log_points.template(request.get("log_message") or "")
    if (location := _LOCATION.fullmatch(text)) and int(location[2]):
        return _checked(request, location[1], int(location[2]), location[3])
    if (named := _FUNCTION.fullmatch(text)) and not _SOURCE_NAME.fullmatch(named[1]):
        wishes = named[2] or request.get("condition"), request.get("hit_count"), request.get("log_message")
        return Breakpoint("", 0, *wishes, function=named[1])
    raise WrongCall(
        f"{flag} {text!r} is not FILE:LINE or a function", "write it like app.py:42, total or 'app.py:42 if n > 3'"
    )


def at_start(place: Place, request: Request) -> list[Breakpoint]:
    """A new session's. One that closes at once leaves the saved ones for the next."""
    found = [at_place(text, request, "--break") for text in request.get("breaks", ())]
    watched = [at_place(text, request, "--at") for text in request.get("at", ())]
    has_details = request.get("condition") or request.get("hit_count")
    if not found and (request.get("log_message") or (has_details and not watched)):
        raise WrongCall("there is no breakpoint to apply that to", "add --break FILE:LINE")
    # A table counts all hits, and --hit-count only chooses its row.
    found += [replace(each, expressions=request["expressions"], hit_count=None, log_message=None) for each in watched]
    if watched and len(merged([], found)) < len(found):
        raise WrongCall("a place is given twice", "give it once, and join its conditions")
    return merged([] if request["operation"] in ONE_SHOT else saved_in(place), found)


def edited(current: list[Breakpoint], request: Request) -> list[Breakpoint]:
    """The breakpoints after a `breakpoints` command."""
    if request["function"]:
        if request["clear"]:
            return [kept for kept in current if kept.function != request["function"]]
        return merged(current, [at_place(request["function"], request, "--function")])
    name = request["file"] or ""
    lines = request["lines"]
    has_details = request["condition"] or request["hit_count"] or request["log_message"]
    if (lines is not None and not name) or (has_details and not lines) or (request["clear"] and lines):
        raise WrongCall("these flags name no breakpoints to set", "give --file F --lines 7,9, or --clear [--file F]")
    if lines is None and not request["clear"]:
        return current
    log_points.template(request["log_message"] or "")
    added = [_checked(request, name, line, None) for line in lines or ()]
    path = name and _resolve(request, name)
    return merged([kept for kept in current if request["add"] or (path and kept.file != path)], added)


def merged(older: list[Breakpoint], newer: list[Breakpoint]) -> list[Breakpoint]:
    return list({each.function or (each.file, each.requested_line): each for each in (*older, *newer)}.values())


def _resolve(request: Request, name: str) -> str:
    bases = (request["here"], request.get("cwd") or "", request["backend"] or "")
    paths = [os.path.realpath(os.path.join(request["here"], base, os.path.expanduser(name))) for base in bases]
    if found := next(filter(os.path.isfile, paths), None):
        return found
    project = project_folder(request["backend"])
    matches = [] if os.path.isabs(name) else [file for file in source_files(project) if file.endswith(os.sep + name)]
    if len(matches) > 1:
        choices = listed([os.path.relpath(match, project) for match in matches], 300)
        raise WrongCall(f"{len(matches)} files are called {name}", f"give one of: {choices}")
    return os.path.realpath(matches[0]) if matches else paths[0]


def _checked(request: Request, name: str, line: int, condition: str | None) -> Breakpoint:
    path = _resolve(request, name)
    condition = condition or request.get("condition")
    if not os.path.isfile(path):
        raise WrongCall(f"there is no file {path}", "give the path of the source file")
    if condition and path.endswith(".py"):
        try:
            compile(condition.strip(), "<condition>", "eval")
        except SyntaxError as error:
            raise WrongCall(f"the condition {condition!r} is not Python: {error.msg}", "correct it") from None
    return Breakpoint(path, line, condition, request.get("hit_count"), request.get("log_message"))
