"""What a skill returns. Nothing in it is masked, cut or laid out yet: `rendering.py` does that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .wording import Line

Part: TypeAlias = "Line | Field | Section | Rows"


@dataclass(frozen=True)
class Field:
    """`label: value`. None, 0 and an empty text are shown as "none"."""

    label: Line
    value: Line | int | None


@dataclass(frozen=True)
class Section:
    """`--- title ---`, then its parts. With no title it only keeps them together, as one row of several lines."""

    title: Line | None
    parts: Sequence[Part]


@dataclass(frozen=True)
class Rows:
    """Parts of one kind. Where the report is full, those of the highest rank give way, and a line says so."""

    rows: Sequence[Part]
    total: int | None = None  # if there are more than these, as after --limit
    noun: str = "more"  # … 6 smaller groups; raise --limit
    ranks: Sequence[int] | None = None  # by default their places, so the last gives way first. Rank 0 always stays
    headings: Sequence[Line] | None = None  # of each row; one is shown once above the rows that share it
    gap: Callable[[range, str], Line] | None = None  # given the places left out, and the flag that shows more


@dataclass(frozen=True)
class Report:
    data: Any  # for JSON and pages: a dataclass or a mapping
    parts: Iterable[Part]  # the same for the text; read once, and only for that
    # What was read: `source` and other labels, and the lists `skipped`, `warnings`, `notes` and `cannot_tell`.
    origin: Mapping[str, Any] = field(default_factory=dict)
    headline: Line | None = None  # stands above even the origin
    exit_code: int = 0  # without --check
    check_code: int = 0  # with it
    unknown: str | None = None  # why --check cannot pass, even if it finds nothing
    room_for_more: int = 0  # characters of the limit that are left for what is printed after it


def origin_with(
    origin: Mapping[str, Any], *, source: str = "", warnings: Iterable[str] = (), notes: Iterable[str] = ()
) -> dict[str, Any]:
    """With what one more record adds. Its `source`, such as `log: app.log`, goes at the end of that line."""
    whole = dict(origin)
    if source:
        whole["source"] = f"{origin['source']}; {source}"
    for name, lines in (("warnings", list(warnings)), ("notes", list(notes))):
        if lines:
            whole[name] = [*origin.get(name, ()), *lines]
    return whole


@dataclass(frozen=True)
class Form:
    """How the user asked to see a report."""

    json: bool = False
    raw_json: bool = False
    show_secrets: bool = False
    check: bool = False
    limit: int | None = None  # only if it was given
    has_limit_flag: bool = False

    def most_rows(self, in_text: int, in_json: int | None = 100) -> int | None:
        """How many rows of a kind a skill collects; None for all."""
        if self.limit:
            return self.limit
        if self.raw_json:
            return None
        return in_json if self.json else in_text
