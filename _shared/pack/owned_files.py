"""Our files in somebody's project. Hashes tell them from everybody else's: a folder's manifest, or a file's own."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

MANIFEST = ".agent-debug-manifest.json"
_PARTIAL = ".agent-debug-partial"  # each file is written under this name first, so that none is ever half there


def manifest_of(folder: Path) -> dict[str, str] | None:
    return _section(folder, "files")


def is_foreign(folder: Path) -> bool:
    if not os.path.lexists(folder) or (manifest_of(folder) is not None and not folder.is_symlink()):
        return False
    return folder.is_symlink() or not folder.is_dir() or any(path.name != _PARTIAL for path in folder.iterdir())


def bring_up_to(files: dict[str, bytes], folder: Path) -> tuple[int, list[str]]:
    """Makes these our files there; with none, ours are removed. Gives how many changed, and the edited ones it kept."""
    was_ours = manifest_of(folder) is not None
    owned = _owned_now(folder)
    wanted = {name: _digest(data) for name, data in files.items()}
    kept = [name for name in sorted({*wanted, *owned}) if not _is_ours(folder, name, owned.get(name), wanted.get(name))]
    changes = [name for name in sorted({*wanted, *owned} - {*kept}) if _digest_at(folder / name) != wanted.get(name)]
    if planned := {name: wanted[name] for name in changes if name in wanted}:
        _write_manifest(folder, files=owned, planned=planned)  # first, so that a run that is cut short can be repeated
    for name in changes:
        _replace(folder, name, files.get(name))
    now_owned = {name: wanted[name] for name in wanted if name not in kept}
    now_owned |= {name: owned[name] for name in kept if name in owned}
    _replace(folder, _PARTIAL, None)
    _prune(folder, [name for name in owned if name not in kept])
    has_others = folder.is_dir() and any(path.name != MANIFEST for path in folder.iterdir())
    if now_owned or (was_ours and has_others):  # with only the user's files left, it is ours to fill again
        _write_manifest(folder, files=dict(sorted(now_owned.items())))
    elif folder.is_dir() and not has_others:
        _replace(folder, MANIFEST, None)
        folder.rmdir()
    return len(changes), kept


def is_foreign_file(path: Path) -> bool:
    """Of a file in a folder that is not ours, which `bring_file_up_to` would write."""
    if path.is_symlink() or not path.is_file():
        return os.path.lexists(path)
    first_line, _, rest = path.read_bytes().partition(b"\n")
    return first_line.rstrip() != _signature(rest)


def bring_file_up_to(data: bytes, path: Path) -> None:
    """No manifest is beside it, so a comment in its first line has the digest of the rest. With no data, it goes."""
    if path.parent.is_dir() and not is_foreign_file(path):
        _replace(path.parent, path.name, _signature(data) + b"\n" + data if data else None)
        _replace(path.parent, _PARTIAL, None)


def _signature(data: bytes) -> bytes:
    return f"# agent-debug-skills keeps this file up to date, unless you edit it: {_digest(data)[:16]}".encode()


def _section(folder: Path, name: str) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes())[name])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _owned_now(folder: Path) -> dict[str, str]:
    """With the files that a run had written before it was cut short."""
    planned = _section(folder, "planned") or {}
    written = {name: digest for name, digest in planned.items() if _digest_at(folder / name) in (digest, None)}
    return (manifest_of(folder) or {}) | written


def _is_ours(folder: Path, name: str, *digests: str | None) -> bool:
    """Nothing is there, or a plain file as we wrote it. Whatever lies behind a link is the user's."""
    path = folder / name
    if path.resolve() != folder.resolve() / name or any(parent.is_file() for parent in path.parents):
        return False
    return not path.exists() or (path.is_file() and _digest_at(path) in digests)


def _write_manifest(folder: Path, **sections: dict[str, str]) -> None:
    _replace(folder, MANIFEST, json.dumps({"format": 1, **sections}, indent=1).encode())


def _prune(folder: Path, names: Iterable[str]) -> None:
    """Removes those folders of these files that now hold nothing but Python's caches."""
    for parent in sorted({folder / above for name in names for above in Path(name).parents}, reverse=True):
        if parent.is_dir() and {*os.listdir(parent)} - {MANIFEST} == {"__pycache__"}:
            shutil.rmtree(parent / "__pycache__")
        if parent.is_dir() and parent != folder and not os.listdir(parent):
            parent.rmdir()


def _replace(folder: Path, name: str, data: bytes | None) -> None:
    path = folder / name
    partial = folder / _PARTIAL
    if data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    try:
        partial.write_bytes(data)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    if data.startswith(b"#!"):
        partial.chmod(partial.stat().st_mode | 0o111)
    partial.replace(path)


def _digest_at(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _digest(data: bytes) -> str:
    """Git may have changed the line endings."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
