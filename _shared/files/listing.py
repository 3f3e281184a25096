"""The files under a folder, by name and by the series that they belong to."""

import contextlib
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .project import first_entries, is_environment

_MOST_ENTRIES = 50_000
_MOST_FOLDERS = 2_000
_NEVER_OUTPUT = {".git", ".hg", ".tox", "node_modules", "site-packages", "__pycache__", ".mypy_cache", ".ruff_cache"}
_COMPRESSION = re.compile(r"(?<=.)\.(gz|bz2|xz|zstd?|lz4|br|zip)$")
_VARIABLE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])(?=[a-f]*[0-9])[0-9a-f]{6,}(?![a-z0-9])|[0-9]+"
)


def pattern_of(name: str) -> str:
    """Dates, counts and ids are all that differs between the files of a series."""
    return _VARIABLE.sub("#", name)


@dataclass(frozen=True)
class File:
    folder: Path
    stored_name: str

    @cached_property
    def name(self) -> str:
        """As it was before it was compressed."""
        return _COMPRESSION.sub("", self.stored_name)

    @cached_property
    def path(self) -> Path:
        return self.folder / self.stored_name

    @cached_property
    def changed(self) -> float | None:
        with contextlib.suppress(OSError):
            return self.path.stat().st_mtime
        return None


class FolderListing:
    """Bounded, the nearest folders first. Build products and hidden folders are in it: an agent writes there too."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.unread: list[Path] = []  # the folders that are closed to us, or past the bounds
        self._by_pattern: dict[str, list[File]] = defaultdict(list)
        self._by_name: dict[str, list[File]] = defaultdict(list)
        self._names: dict[Path, set[str]] = defaultdict(set)
        self._counts: Counter[tuple[Path, str]] = Counter()
        self.files = list(self._walk())
        for file in self.files:
            pattern = pattern_of(file.name)
            self._by_pattern[pattern].append(file)
            self._counts[file.folder, pattern] += 1
            if pattern != file.name:
                self._names[file.folder].add(file.name)
            self._by_name[file.stored_name].append(file)
            if "." in (shorter := file.stored_name.rpartition(".")[0]):
                self._by_name[shorter].append(file)

    def named(self, name: str) -> Sequence[File]:
        """Also with one more suffix, as in `a.csv.gz` and `a.csv.done`."""
        return self._by_name.get(name, ())

    def like(self, pattern: str) -> Sequence[File]:
        return self._by_pattern.get(pattern, ())

    def count(self, folder: Path, pattern: str) -> int:
        return self._counts[folder, pattern]

    def names_in(self, folder: Path) -> set[str]:
        """Those with a date, a count or an id. Any folder may have a README or a .gitkeep."""
        return self._names.get(folder, set())

    def unread_under(self, folder: Path) -> Path | None:
        return next((path for path in self.unread if path.is_relative_to(folder)), None)

    def _walk(self) -> Iterator[File]:
        waiting = deque([self.top])
        seen: set[str] = set()
        room = _MOST_ENTRIES
        while waiting and room > 0 and len(seen) < _MOST_FOLDERS:
            folder = waiting.popleft()
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            entries = self._entries(folder, room)
            room -= len(entries)
            if folder != self.top and is_environment(entry.name for entry in entries):
                continue
            for entry in entries:
                if not _is_folder(entry):
                    yield File(folder, entry.name)
                elif entry.name not in _NEVER_OUTPUT:
                    waiting.append(folder / entry.name)
        self.unread += waiting

    def _entries(self, folder: Path, most: int) -> list[os.DirEntry[str]]:
        try:
            entries = first_entries(folder, most)
        except OSError:
            self.unread.append(folder)
            return []
        if len(entries) == most:
            self.unread.append(folder)
        return entries


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with contextlib.suppress(OSError):
        return entry.is_dir()
    return False
