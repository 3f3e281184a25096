"""A project's own files."""

import heapq
import itertools
import os
import re
from collections.abc import Iterable, Iterator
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


def source_files(project: Path) -> Iterator[str]:
    """Without hidden folders, environments, dependencies and build products."""
    for folder, folders, names in os.walk(project):
        own = sorted(name for name in folders if name[0] != "." and name not in _NOT_OWN)
        folders[:] = [] if is_environment((*names, *folders)) else own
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
        try:
            entries = first_entries(folder, _MOST_ENTRIES)
        except OSError:
            continue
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


def is_environment(names: Iterable[str]) -> bool:
    """Whether a folder with these in it is a virtual environment, or one of conda's."""
    return not {"pyvenv.cfg", "conda-meta"}.isdisjoint(names)


def first_entries(folder: Path, most: int) -> list[os.DirEntry[str]]:
    """Sorted by name. Those past `most` are never listed, so a huge folder costs no more."""
    with os.scandir(folder) as entries:
        return sorted(itertools.islice(entries, most), key=lambda entry: entry.name)


def changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # it was rotated away just now
        return 0


def _is_foreign(names: set[str]) -> bool:
    """An environment, an installed skill, or another repository."""
    return is_environment(names) or "SKILL.md" in names or ".git" in names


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
