"""A project's own files."""

import contextlib
import heapq
import itertools
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_NOT_OWN = {"site-packages", "node_modules", "vendor", "target", "build", "dist", "__pycache__"}
_USUAL_FOLDER = re.compile(r"\.?(var|logs?|traces?|spans|otel|otlp|telemetry|run|tmp|data|storage|out(put)?s?)", re.I)
_MADE_UP = re.compile(
    r"(^|[-_. ])(tests?|testing|testdata|e2e|specs?|fixtures?|examples?|samples?|mocks?|golden|snapshots?|cassettes?"
    r"|evals?|benchmarks?)($|[-_. ])",
    re.I,
)
_NO_RECORDS = {"doc", "docs", "demo", "demos", "third_party", "third-party", "notebooks"}
_RECORD_SUFFIXES = {"log", "out", "err", "txt", "json", "jsonl", "ndjson", "otlp", "pb", "binpb", "bin", "proto"}
_COMPRESSED = re.compile(r"\.(gz|zstd?)$")
_ROTATION = re.compile(r"([-._]\d[\dT:_-]*Z?)+$")  # app.log.1, app.log.2026-03-31, app.log-20260331
_MOST_DEPTH = 5
_MOST_FOLDERS = 1_000
_MOST_ENTRIES = 20_000  # of one folder
_MOST_FILES = 20_000
_MOST_LISTED_ENTRIES = 50_000
_MOST_LISTED_FOLDERS = 2_000
_NEVER_OUTPUT = {".git", ".hg", ".tox", "node_modules", "site-packages", "__pycache__", ".mypy_cache", ".ruff_cache"}
_COMPRESSION = re.compile(r"(?<=.)\.(gz|bz2|xz|zstd?|lz4|br|zip)$")
_VARIABLE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])(?=[a-f]*[0-9])[0-9a-f]{6,}(?![a-z0-9])|[0-9]+"
)


def source_files(project: Path) -> Iterator[str]:
    """Without hidden folders, environments, dependencies and build products."""
    for folder, folders, names in os.walk(project):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        own = sorted(name for name in folders if name[0] != "." and name not in _NOT_OWN)
        folders[:] = [] if is_environment else own
        yield from (os.path.join(folder, name) for name in sorted(names))


def record_files(folders: Iterable[Path]) -> list[Path]:
    """The files in which the running application may have written its log or traces, rotated and compressed ones too.

    Only names are looked at. The walk is bounded, so it takes the usual folders first, and then the nearest.
    """
    waiting = [(False, 0, folder) for folder in folders]  # whether it is unusual, its depth, the folder
    seen: set[Path] = set()
    found: list[Path] = []
    while waiting and len(seen) < _MOST_FOLDERS and len(found) < _MOST_FILES:
        is_unusual, depth, folder = heapq.heappop(waiting)
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        entries = _entries(folder)
        if depth and _is_foreign({entry.name for entry in entries}):
            continue
        for entry in entries:
            is_usual = bool(_USUAL_FOLDER.fullmatch(entry.name))
            if _may_be_record(entry.name) and os.path.isfile(entry):
                found.append(Path(entry))
            elif depth < _MOST_DEPTH and _may_hold_records(entry, is_usual):
                is_under_usual = depth > 0 and not is_unusual
                heapq.heappush(waiting, (not (is_usual or is_under_usual), depth + 1, Path(entry)))
    return found


def is_made_up(name: str) -> bool:
    """Whether a file's or a folder's name says that it is for tests or examples."""
    return bool(_MADE_UP.search(name))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(itertools.islice(entries, _MOST_ENTRIES), key=lambda entry: entry.name)
    except OSError:
        return []


def _is_foreign(names: set[str]) -> bool:
    """An environment, an installed skill, or another repository."""
    return bool(names & {"pyvenv.cfg", "conda-meta", "SKILL.md", ".git"})


def _may_be_record(name: str) -> bool:
    if name.startswith(".") or is_made_up(name):
        return False
    _, dot, suffix = _ROTATION.sub("", _COMPRESSED.sub("", name.lower())).rpartition(".")
    return suffix in _RECORD_SUFFIXES or not dot


def _may_hold_records(entry: os.DirEntry[str], is_usual: bool) -> bool:
    """A link is followed only under a usual name, as when logs/ stands for a folder under /var/log."""
    if is_usual:
        return os.path.isdir(entry)
    name = entry.name.lower()
    if name.startswith(".") or name in _NOT_OWN or name in _NO_RECORDS or is_made_up(name):
        return False
    return entry.is_dir(follow_symlinks=False)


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
        room = _MOST_LISTED_ENTRIES
        while waiting and room > 0 and len(seen) < _MOST_LISTED_FOLDERS:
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
