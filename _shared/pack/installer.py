"""Copies skills into a project. A manifest of hashes tells our files from everybody else's."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from ..display.text import listed
from ..errors import Unreadable, WrongCall

SKILL_HOMES = (".agents/skills", ".claude/skills")
MANIFEST = ".agent-debug-manifest.json"
_PACK_ONLY = {"launcher.py", "installer.py"}


def install(skills: Sequence[Path], shared: Path, project: Path) -> list[str]:
    """Returns a line for each skill folder."""
    if not project.is_dir():
        raise WrongCall(f"{project} is not a folder", "give the folder of your project")
    common = {f"scripts/_shared/{name}": data for name, data in _files(shared).items() if name not in _PACK_ONLY}
    try:
        return [
            f"{project / home / skill.name}: {_install_one(_files(skill) | common, project / home / skill.name)}"
            for home in SKILL_HOMES
            for skill in skills
        ]
    except OSError as error:
        raise Unreadable(
            f"cannot write {error.filename}: {error.strerror}", "check that folder, then run it again"
        ) from None


def _files(folder: Path) -> dict[str, bytes]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("__pycache__", "_shared")]
        for path in (Path(parent, name) for name in names if name.endswith((".py", ".md", ".txt"))):
            found[path.relative_to(folder).as_posix()] = path.read_bytes()
    return found


def _install_one(files: dict[str, bytes], target: Path) -> str:
    owned = _manifest(target)
    if (
        owned is None
        and os.path.lexists(target)
        and (target.is_symlink() or not target.is_dir() or any(target.iterdir()))
    ):
        return "left alone: this command did not put it there; remove it to install ours"
    written, kept, now_owned = 0, [], {}
    for name in sorted({*files, *(owned or {})}):
        path, before = target / name, (owned or {}).get(name)
        if not path.resolve().is_relative_to(target.resolve()):
            kept.append(name)
            continue
        current = _digest(path.read_bytes()) if path.is_file() else None
        wanted = _digest(files[name]) if name in files else None
        if current not in (None, before, wanted):
            kept.append(name)
            wanted = before
        elif current != wanted:
            written += 1
            _replace(path, files.get(name))
        if wanted:
            now_owned[name] = wanted
    _replace(target / MANIFEST, json.dumps({"format": 1, "files": now_owned}, indent=1).encode())
    outcome = "installed" if owned is None else "updated" if written else "up to date"
    return outcome + (f"; kept your {listed(kept)} (delete a file to get ours)" if kept else "")


def _manifest(target: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((target / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if data.startswith(b"#!"):
        path.chmod(path.stat().st_mode | 0o111)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
