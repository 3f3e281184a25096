"""Where an index lies, and what the user asked to have kept in it."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from .. import times
from ..errors import DAMAGE, SkillError, Unreadable
from ..events.selection import Selection
from ..events.threads import Thread
from ..sessions.stores import find_store
from ..settings import Backend
from .ties import short_digest

FORMAT = 1


@dataclass(frozen=True)
class Request:
    """It lies beside the database, so that a damaged one can be made again with no more than was asked for."""

    threads: Selection  # by id, times and metadata
    may_be_encrypted: bool = False
    is_new: bool = False  # this command has made it

    @property
    def limits(self) -> str:
        """To follow other words; empty if it is for all threads."""
        chosen = self.threads
        named = [f"the id {chosen.thread_id!r}"] if chosen.thread_id else []
        named += [f"events since {times.timestamp(chosen.since)}"] if chosen.since else []
        named += [f"events until {times.timestamp(chosen.until)}"] if chosen.until else []
        named += [f"{key}={value}" for key, value in chosen.meta.items()]
        return f", only of threads with {' and '.join(named)}" if named else ""

    def takes(self, thread: Thread) -> bool:
        """A subagent's thread is named `session/agent`, and belongs to the session."""
        chosen = self.threads
        if chosen.thread_id is not None and not f"{thread.id}/".startswith(f"{chosen.thread_id}/"):
            return False
        return bool(chosen.part_of(thread).events) or not (chosen.since or chosen.until or chosen.meta)


@dataclass(frozen=True)
class Place:
    path: Path  # of the database

    @property
    def _request_file(self) -> Path:
        return self.path.with_suffix(".json")

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self._files())

    @property
    def refreshed_at(self) -> float | None:
        """When the reading began after which all of it was up to date. None if none has come to its end."""
        with contextlib.suppress(OSError):
            return self._request_file.stat().st_mtime or None
        return None

    @property
    def age(self) -> str:
        moment = times.from_epoch(self.refreshed_at)
        return f"last refreshed {times.age(moment)}" if moment else "never finished"

    def mark_refreshed(self, moment: float) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._request_file, (time.time(), moment))

    def request(self) -> Request | None:
        """None if there is no index here."""
        try:
            saved = json.loads(self._request_file.read_bytes())
            if saved["index_format"] != FORMAT:
                raise ValueError("it is of another release")
            since, until = (saved[end] and datetime.fromisoformat(saved[end]) for end in ("since", "until"))
            threads = Selection(saved["thread_id"], since, until=until, meta=dict(saved["meta"]))
            return Request(threads, saved["encrypted"] is True)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, *DAMAGE) as error:
            cause = f"the index is not used, as {self._request_file} cannot be read ({error})"
            raise Unreadable(cause, "search --index makes it again, and --drop-index removes it") from None

    def make(self, request: Request, backend: Backend) -> None:
        threads = request.threads
        saved = {
            "index_format": FORMAT,
            "thread_id": threads.thread_id,
            "since": threads.since and threads.since.isoformat(),
            "until": threads.until and threads.until.isoformat(),
            "meta": threads.meta,
            "encrypted": request.may_be_encrypted,
        }
        folder = self.path.parent
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            if folder.is_relative_to(backend.project):  # as where the project is the home folder
                (folder / ".gitignore").write_text("*\n")
            with tempfile.NamedTemporaryFile("w", dir=folder, prefix=f"{self.path.stem}.", delete=False) as file:
                json.dump(saved, file)
            os.utime(file.name, (time.time(), self.refreshed_at or 0))
            os.replace(file.name, self._request_file)
        except OSError as error:
            cause = f"cannot make an index in {folder}: {error.strerror}"
            raise Unreadable(cause, "set XDG_CACHE_HOME to a folder of yours that has room") from None

    def remove(self) -> None:
        """The request last, so that what a failure leaves is still listed."""
        for file in sorted(self._files(), key=lambda file: file == self._request_file):
            file.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return list(self.path.parent.glob(f"{self.path.stem}.*"))


def place_for(backend: Backend, selection: Selection, options: Mapping[str, Any]) -> Place:
    """One for each project and source, and for the flags that say how that is read, whatever
    the role. It is found without asking the source, which may be down.

    `options` are the `activity` settings.
    """
    if selection.file:
        source: object = sorted(os.path.realpath(os.path.expanduser(name)) for name in selection.file)
    elif selection.url:
        source = selection.url, selection.service
    else:
        named = [options.get(name) for name in ("source", "files", "table")]
        store = _store_of(backend)
        is_usual = selection.source == "checkpoints" and store and not any(named)
        flagged = [None if is_usual else selection.source, selection.log_table, backend.get("schema")]
        source = store, named, flagged, selection.prefers_database and "files" in options
    read_as = selection.columns, selection.timezone, selection.date_order, selection.max_mb
    return Place(_folder(backend) / f"{short_digest(backend.root)}-{short_digest(source, read_as)}.sqlite")


def places_of(backend: Backend) -> list[Place]:
    """Of all of this project's indexes."""
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home folder
        folder = _folder(backend)
        names = {file.name.partition(".")[0] for file in folder.glob(f"{short_digest(backend.root)}-*")}
        return [Place(folder / f"{name}.sqlite") for name in sorted(names)]
    return []


def _store_of(backend: Backend) -> str | None:
    with contextlib.suppress(SkillError):  # the reading says so, if it needs a store
        if address := find_store(backend):
            return address.identity
    return None


def _folder(backend: Backend) -> Path:
    named = backend.process_environment.get("XDG_CACHE_HOME", "")
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return (Path(named) if os.path.isabs(named) else Path.home() / usual) / "agent-debug-skills"
