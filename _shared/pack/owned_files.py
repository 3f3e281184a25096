"""A folder of ours in somebody's project. A manifest of hashes tells our files from everybody else's."""

import hashlib
import json
import os
import shutil
from pathlib import Path

MANIFEST = ".agent-debug-manifest.json"


def manifest_of(folder: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def is_foreign(folder: Path) -> bool:
    if not os.path.lexists(folder) or (manifest_of(folder) is not None and not folder.is_symlink()):
        return False
    return folder.is_symlink() or not folder.is_dir() or any(folder.iterdir())


def bring_up_to(files: dict[str, bytes], folder: Path) -> tuple[int, list[str]]:
    """Makes these our files there; with none, ours are removed. Gives how many changed, and the edited ones it kept."""
    recorded = manifest_of(folder)
    was_ours = recorded is not None
    owned = recorded or {}
    written, kept, now_owned = 0, [], {}
    for name in sorted({*files, *owned}):
        path, before = folder / name, owned.get(name)
        if not path.resolve().is_relative_to(folder.resolve()):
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
    manifest = json.dumps({"format": 1, "files": now_owned}, indent=1).encode()
    _replace(folder / MANIFEST, manifest if now_owned else None)
    _prune(folder)
    if was_ours and not now_owned and folder.exists():  # only the user's files are left; it is ours to fill again
        _replace(folder / MANIFEST, manifest)
    return written, kept


def _prune(folder: Path) -> None:
    """Removes folders that hold nothing but Python's caches."""
    for parent, _, _ in os.walk(folder, topdown=False):
        if os.listdir(parent) == ["__pycache__"]:
            shutil.rmtree(Path(parent, "__pycache__"))
        if not os.listdir(parent):
            os.rmdir(parent)


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if data.startswith(b"#!"):
        path.chmod(path.stat().st_mode | 0o111)


def _digest(data: bytes) -> str:
    """Git may have changed the line endings."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
