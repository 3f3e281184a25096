"""What the user asked for. Light, since it is imported before the restart."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from _shared.events.selection import Selection
from _shared.replay.flags import RunOptions
from _shared.settings import Backend, Setting


@dataclass(frozen=True)
class Plan:
    selection: Selection
    files: Sequence[Path]  # exported threads, or folders of them, in place of the backend's store
    takes_all: bool
    node: str | None
    options: RunOptions
    accepted: Collection[tuple[str, str]]  # a node and a kind
    processes: int
    cluster: str | None  # a scheduler's address
    began: datetime


def with_file(backend: Backend, file: Path | None) -> Backend:
    """As if --db had named it."""
    if file is None:
        return backend
    settings = {**backend.settings, "db": Setting(str(file), "--file", file.parent)}
    return replace(backend, settings=settings, today=backend.today and with_file(backend.today, file))
