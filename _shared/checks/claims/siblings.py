"""The files under a folder, by the pattern of their names, and which of them are older or newer than a claim."""

import bisect
import contextlib
import itertools
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

CLOCK_SLACK = 2.0  # seconds; some file systems round a time so far
_MOST_ENTRIES = 50_000
_MOST_FOLDERS = 2_000
_MOST_SKIPPED_NUMBERS = 20  # further apart, two numbers are ids and not a count
_NEVER_OUTPUT = {".git", ".hg", ".tox", "node_modules", "site-packages", "__pycache__", ".mypy_cache", ".ruff_cache"}
_COMPRESSION = re.compile(r"(?<=.)\.(gz|bz2|xz|zstd?|lz4|br|zip)$")
_VARIABLE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])(?=[a-f]*[0-9])[0-9a-f]{6,}(?![a-z0-9])|[0-9]+"
)
_NUMBER = re.compile(r"[0-9]+")
_YEAR_FIRST = re.compile(r"[^0-9]*20[0-9]{2}[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12][0-9]|3[01])")


def pattern_of(name: str) -> str:
    """Dates, counts and ids are all that differs between siblings."""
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


class Listing:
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
            if folder != self.top and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if not _is_folder(entry):
                    yield File(folder, entry.name)
                elif entry.name not in _NEVER_OUTPUT:
                    waiting.append(folder / entry.name)
        self.unread += waiting

    def _entries(self, folder: Path, most: int) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as found:
                entries = sorted(itertools.islice(found, most), key=lambda entry: entry.name)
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


class Neighbours(NamedTuple):
    before: File | None
    after: File | None


class Siblings:
    """Files of one pattern."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = [file for file in files if file.changed is not None]

    def around(self, name: str, time: float | None) -> Neighbours | None:
        """None where they have no order. Names go first: compressing or copying a file makes it look newer."""
        if not self.files:
            return None
        by_name = self._around_name(name)
        by_time = None if time is None else self._around_time(time)
        if by_name and (by_name.before or not by_time):
            return by_name
        return by_time

    def _around_time(self, time: float) -> Neighbours:
        place = bisect.bisect(self._by_time, time + CLOCK_SLACK, key=_time_of)
        return _neighbours(self._by_time, place)

    def _around_name(self, name: str) -> Neighbours | None:
        numbers = _numbers_in(name)
        found = _neighbours(self._by_name, bisect.bisect(self._by_name, numbers, key=_numbers_of))
        if self._are_dated:
            return found
        if not self._are_counted or len(numbers) != 1:
            return None
        distances = [abs(_numbers_of(file)[0] - numbers[0]) for file in found if file]
        return found if min(distances) <= _MOST_SKIPPED_NUMBERS else None

    @cached_property
    def _by_time(self) -> list[File]:
        return sorted(self.files, key=_time_of)

    @cached_property
    def _by_name(self) -> list[File]:
        return sorted(self.files, key=_numbers_of)

    @cached_property
    def _are_dated(self) -> bool:
        return all(_YEAR_FIRST.match(file.name) for file in self.files)

    @cached_property
    def _are_counted(self) -> bool:
        """Each has one number, and within a folder a higher one is never older."""
        if any(len(_numbers_of(file)) != 1 for file in self.files):
            return False
        pairs = itertools.pairwise(self._by_name)
        return all(_time_of(low) <= _time_of(high) + CLOCK_SLACK for low, high in pairs if low.folder == high.folder)


def _neighbours(files: Sequence[File], place: int) -> Neighbours:
    return Neighbours(files[place - 1] if place else None, files[place] if place < len(files) else None)


def _time_of(file: File) -> float:
    return file.changed or 0


def _numbers_of(file: File) -> list[int]:
    return _numbers_in(file.name)


def _numbers_in(name: str) -> list[int]:
    return [int(digits[:100]) for digits in _NUMBER.findall(name)]
