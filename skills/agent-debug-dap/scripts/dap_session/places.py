"""Where a conversation's session lives: a folder that only its user can enter."""

import contextlib
import fcntl
import json
import os
import stat
import time
import zlib
from pathlib import Path
from typing import Any

from _shared.errors import Unreadable, WrongCall

HOME_VARIABLE = "AGENT_DEBUG_DAP_HOME"
MARKERS = {
    "python": ("pyproject.toml", "setup.py", "requirements.txt"),
    "go": ("go.mod",),
    "lldb": ("Cargo.toml", "CMakeLists.txt"),
    "dart": ("pubspec.yaml",),
    "flutter": ("pubspec.yaml",),
}


def project_folder(named: str | None) -> Path:
    if named is not None:
        if not os.path.isdir(named):
            raise WrongCall(f"--backend: {named} is not a folder", "give the folder of your project")
        return Path(named).resolve()
    here = Path.cwd()
    names = (".git", *(name for markers in MARKERS.values() for name in markers))
    return next(
        (folder for folder in (here, *here.parents) if any(os.path.exists(folder / name) for name in names)), here
    )


class Place:
    def __init__(self, conversation: str | None, project: Path) -> None:
        self.project = project
        self.name = f"conversation {conversation!r}" if conversation else str(project)
        key = os.fsencode(self.name)
        # Not $TMPDIR: a socket's path must be short, and the same in every shell.
        self.home = Path(os.environ.get(HOME_VARIABLE) or f"/tmp/agent-debug-dap-{os.getuid()}").absolute()
        self.folder = self.home / f"{zlib.crc32(key):08x}{zlib.crc32(key[::-1]):08x}"
        self.socket = self.folder / "control"
        self.scratch = self.folder / "scratch"  # build products and temporary files; removed with the session
        if os.path.lexists(self.home):
            self._check_private()

    def create(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._check_private()
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def take_lock(self, patience: float) -> int | None:
        """The session's lock, which the kernel frees when its last process is gone; None if it stays held."""
        descriptor = os.open(self.folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        give_up = time.time() + patience
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return descriptor
            if time.time() >= give_up:
                os.close(descriptor)
                return None
            time.sleep(0.005)

    def becomes_free(self, patience: float) -> bool:
        descriptor = self.take_lock(patience)
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is not None

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, name: str, data: Any) -> None:
        """Whole or not at all. None removes it."""
        path = self.folder / f"{name}.json"
        draft = self.folder / f"{name}.{os.getpid()}"
        if data is None:
            path.unlink(missing_ok=True)
        else:
            draft.write_text(json.dumps(data))
            draft.replace(path)

    def _check_private(self) -> None:
        found = self.home.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise Unreadable(
                f"{self.home} is not a folder that only you can enter",
                f"chmod 700 it if it is yours, or name another in {HOME_VARIABLE}",
            )
