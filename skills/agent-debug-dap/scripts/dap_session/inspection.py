"""Looking into a stopped program: frames, variables and values, within the caps."""

import itertools
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from _shared.display.masking import MASK, mask_text
from _shared.display.text import VALUE_WIDTH
from _shared.errors import WrongCall

from .adapters.base import Ask, Children
from .log_points import gives_a_secret, is_secret_value
from .protocol import Message, Refused
from .session import Session
from .views import Frame, Page, Scope, Variable

MAX_CHILDREN = 50
MAX_FRAMES = 30
_PAGE_CHARS = 5500  # leaves a summary room for the rest
_DEEP_CHARS = 7000
_SOURCE_RADIUS = 2
_MASK_LOOKAHEAD = 4096


@dataclass(frozen=True)
class _Behind:
    variable: Message
    frame_id: int | None
    stop: int
    is_secret: bool


class References:
    """Our own numbers, never used twice: an adapter gives an old number to a new object, or answers with nothing."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._numbers = itertools.count(1)
        self._known: dict[int, _Behind] = {}
        self._ours: dict[tuple[int, int], int] = {}

    def add(self, variable: Message, frame_id: int | None, *, is_secret: bool = False) -> int | None:
        if not variable.get("variablesReference"):
            return None
        key = (self.session.stop_count, variable["variablesReference"])
        if key not in self._ours:
            self._ours[key] = next(self._numbers)
        self._known[self._ours[key]] = _Behind(variable, frame_id, self.session.stop_count, is_secret)
        return self._ours[key]

    def get(self, number: int) -> _Behind:
        behind = self._known.get(number)
        if behind is None or behind.stop != self.session.stop_count:
            cause = (
                "is stale: the program has moved since it was shown" if behind else "was never shown in this session"
            )
            raise WrongCall(f"reference {number} {cause}", "take a fresh one from status, scopes or evaluate")
        return behind


class Inspector:
    def __init__(self, session: Session, references: References, deadline: float, *, show_secrets: bool) -> None:
        self.session = session
        self.adapter = session.adapter
        self.references = references
        self.deadline = deadline
        self.ask: Ask = session.asker(deadline)
        self.show_secrets = show_secrets

    def within(self, seconds: float) -> "Inspector":
        deadline = min(self.deadline, time.time() + seconds)
        return Inspector(self.session, self.references, deadline, show_secrets=self.show_secrets)

    def stack(self, thread: int, start: int, count: int) -> tuple[list[Message], int | None]:
        """Frames, and how many the thread has, if known. The stop's own are kept: a wedged program is silent."""
        stop = self.session.stop
        if (
            stop
            and stop.thread == thread
            and (start + count <= len(stop.frames) or stop.total_frames == len(stop.frames))
        ):
            return stop.frames[start : start + count], stop.total_frames
        # From the top, since tidying drops frames, and so shifts their positions.
        answer = self.ask("stackTrace", {"threadId": thread, "startFrame": 0, "levels": 2 * (start + count) + 1})
        frames = self.adapter.frames(answer["stackFrames"])
        is_all = len(answer["stackFrames"]) <= 2 * (start + count)
        return frames[start : start + count], len(frames) if is_all else self.adapter.total_frames(answer)

    def frames(self, frames: Sequence[Message], start: int = 0) -> list[Frame]:
        found = []
        for position, frame in enumerate(frames, start + 1):
            source = frame.get("source") or {}
            path = source.get("path")
            path = os.path.realpath(path) if path and os.path.isabs(path) else path or source.get("name")
            in_project = bool(path) and self.adapter.is_users_file(str(path), self.session.job.project)
            line, column = (frame.get(name) or None if path else None for name in ("line", "column"))
            found.append(Frame(position, frame["name"], path, line, column, in_project))
        return found

    def source(self, frame: Frame) -> list[tuple[int, str]]:
        if not frame.file or not frame.line or not os.path.isfile(frame.file):
            return []
        first = max(1, frame.line - _SOURCE_RADIUS)
        with open(frame.file, encoding="utf-8-sig", errors="replace") as file:
            lines = itertools.islice(file, first - 1, frame.line + _SOURCE_RADIUS)
            return [(number, line.rstrip().expandtabs(4)) for number, line in enumerate(lines, first)]

    def source_line(self, frames: Sequence[Frame]) -> str | None:
        """Of the first frame."""
        line = dict(self.source(frames[0])).get(frames[0].line or 0) if frames else None
        return line and line.strip()

    def scopes(self, frame: Message) -> list[Message]:
        scopes = self.ask("scopes", {"frameId": frame["id"]})["scopes"]
        return [
            {
                **{name: scope[name] for name in ("name", "variablesReference")},
                "is_scope": True,
                "is_global": scope["name"] == "Globals" or frame["name"] == "<module>",
            }
            for scope in scopes
            if scope["name"] not in self.adapter.ignored_scopes
        ]

    def scope(self, scope: Message, frame: Message) -> Scope:
        return Scope(scope["name"], self.references.add(scope, frame["id"]))

    def children(self, parent: Message, frame_id: int | None, start: int) -> Children:
        found = self.adapter.children(parent, start, MAX_CHILDREN, self.ask, frame_id)
        self.adapter.refine(found.items, self.ask, frame_id)
        return replace(found, note=found.note or self.adapter.note_on(found.items))

    def page(
        self, children: Children, reference: int | None, frame_id: int | None, start: int
    ) -> tuple[list[Variable], Page]:
        is_secret = reference is not None and self.references.get(reference).is_secret
        shown: list[Variable] = []
        room = _PAGE_CHARS
        for item in children.items:
            variable = self.variable(item, frame_id, is_secret=is_secret)
            if (room := room - _size([variable])) < 0 and shown:
                break
            shown.append(variable)
        return shown, Page.of(f"variables --reference {reference}", start, len(shown), children.total)

    def hides(self, item: Message, *, is_secret: bool = False) -> bool:
        """Whether nothing of its value may be shown."""
        is_empty = re.fullmatch(r"""None|null|nil|[Tt]rue|[Ff]alse|''|\"\"""", item.get("value", ""))
        return not (self.show_secrets or is_empty) and (is_secret or _holds_a_secret(item))

    def variable(self, item: Message, frame_id: int | None, *, is_secret: bool = False, start: int = 0) -> Variable:
        name = item["name"]
        value = item.get("value", "")
        reference = self.references.add(item, frame_id, is_secret=is_secret or _holds_a_secret(item))
        if self.hides(item, is_secret=is_secret):
            return Variable(name[:VALUE_WIDTH], item.get("type"), MASK, is_masked=True)
        end = start + VALUE_WIDTH
        was_cut = bool(self.adapter.cut_value and re.search(self.adapter.cut_value, value[-10:]))
        original = value
        if not self.show_secrets:
            value = mask_text(value[: end + _MASK_LOOKAHEAD]) + value[end + _MASK_LOOKAHEAD :]
        return Variable(
            name[:VALUE_WIDTH],
            item.get("type"),
            value[start:end],
            reference,
            max(int(was_cut), len(value) - end),
            value[:end] != original[:end],
        )

    def evaluate(self, expression: str, frame: Message, start: int | None) -> Variable:
        context = self.adapter.evaluation_context(expression, in_full=start is not None)
        try:
            answer = self.ask("evaluate", {"expression": expression, "frameId": frame["id"], "context": context})
        except Refused as refusal:
            raise failed(expression, frame["name"], self.adapter.evaluation_error(str(refusal))) from None
        items = [{**answer, "name": "result", "value": answer.get("result", "")}]
        items = self.adapter.tidy(items, None) if start is None else items  # in full, a string may come unquoted
        self.adapter.refine(items, self.ask, frame["id"])
        return self.result(expression, items[0], frame["id"], start)

    def result(self, expression: str, item: Message, frame_id: int | None, start: int | None) -> Variable:
        found = self.variable(item, frame_id, is_secret=gives_a_secret(expression, item["value"]), start=start or 0)
        return replace(found, name=expression)

    def masked(self, expression: str, value: str, kind: str | None) -> str:
        """All of an expression's value."""
        if self.hides({"name": "result", "value": value, "type": kind}, is_secret=gives_a_secret(expression, value)):
            return MASK
        return value if self.show_secrets else mask_text(value)

    def expanded(self, variables: Sequence[Variable], depth: int) -> list[Variable]:
        """With their children down to `depth`, level by level while there is room."""
        inside: dict[int, tuple[list[Variable], Page]] = {}
        level = list(variables)
        room = _DEEP_CHARS - _size(variables)
        for _ in range(depth - 1):
            parents = [
                variable.reference for variable in level if variable.reference and variable.reference not in inside
            ]
            level = []
            for reference in parents:
                behind = self.references.get(reference)
                page = self.page(self.children(behind.variable, behind.frame_id, 0), reference, behind.frame_id, 0)
                if (room := room - _size(page[0])) < 0:
                    break
                inside[reference] = page
                level += page[0]

        def with_children(variable: Variable) -> Variable:
            if variable.reference not in inside:
                return variable
            children, page = inside.pop(variable.reference)  # once, since an object may hold itself
            more = page.next_command is not None
            return replace(variable, children=[with_children(child) for child in children], more_children=more)

        return [with_children(variable) for variable in variables]


def failed(expression: str, function: str, error: str) -> WrongCall:
    remedy = "correct it, or choose another frame with --frame-id"
    if re.search(r"\bawait\b", expression):
        remedy = (
            "an await runs on a new event loop, so what is tied to the program's fails; step over the program's own"
        )
    return WrongCall(f"{expression} failed in {function}: {error}", remedy)


def _holds_a_secret(item: Message) -> bool:
    return is_secret_value(item["name"], item.get("value", "")) or "Secret" in (item.get("type") or "")


def _size(variables: Sequence[Variable]) -> int:
    return sum(len(variable.name) + len(variable.type or "") + len(variable.value) + 45 for variable in variables)


def focus(frames: Sequence[Frame], reason: str) -> Frame | None:
    """Where to look first. A crash or a pause is usually some frames deep in the runtime."""
    own = (frame for frame in frames if frame.in_project and reason not in ("breakpoint", "step"))
    return next(own, frames[0] if frames else None)
