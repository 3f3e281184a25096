"""TEMPORARY"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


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
