"""The changed lines that no replayed step reached."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from .marks import Mark


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    function: str | None
    is_removed: bool


@dataclass(frozen=True)
class Untested:
    changed: int
    lines: list[Line]
    unread_files: list[str]


def untested(
    old_folder: Path,
    new_folder: Path,
    files: Sequence[str],
    old_marks: Collection[Mark],
    new_marks: Collection[Mark],
    shown: str,
    graph_names: Collection[str],
) -> Untested:
    """Each changed file of code is one entry: none is taken for tested."""
    code = [file for file in files if file.endswith(".py") or file in old_marks or file in new_marks]
    return Untested(len(code), [Line(file, 1, None, False) for file in code], sorted(set(files) - set(code)))
