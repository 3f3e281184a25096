"""What a skill found, as one value that gives both its text and its JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .showing import Display
from .text import Usual, listed

_LINES_OF_A_KIND = 6


@dataclass(frozen=True)
class Report:
    data: Mapping[str, Any]  # not masked yet
    lines: Iterable[str]  # masked; read only for the text
    # What was read: `source` and other labels, and the lists `skipped`, `warnings`, `notes` and `cannot_tell`.
    origin: Mapping[str, Any] = field(default_factory=dict)
    more: str = "--json has them all"  # how to get lines that do not fit
    check_code: int = 0  # the exit code with --check
    unknown: str | None = None  # why --check cannot pass, though it found nothing
    has_head: bool = True  # False: the lines say what was read


def origin_lines(origin: Mapping[str, Any], display: Display, guard: Sequence[str]) -> list[str]:
    def each(label: str, key: str, width: int = 400) -> list[str]:
        return [f"{label}: {display.text(line, width)}" for line in list(origin.get(key, ()))[:_LINES_OF_A_KIND]]

    labels = {label: text for label, text in origin.items() if isinstance(text, str)}
    usual = [f"{label}: {display.text(it.brief)}" for label, it in labels.items() if isinstance(it, Usual) and it.brief]
    usual += [line for line in guard if isinstance(line, Usual)]
    lines = [f"{label}: {display.text(text)}" for label, text in labels.items() if not isinstance(text, Usual)]
    lines[:1] = ["; ".join([*lines[:1], *usual])] if lines or usual else []
    lines += [*each("skipped", "skipped", 300), *each("warning", "warnings")]
    lines += [*(line for line in guard if not isinstance(line, Usual)), *each("note", "notes")]
    if origin.get("cannot_tell"):
        lines.append(f"not in the source: {listed(origin['cannot_tell'], separator='; ')}")
    return lines
