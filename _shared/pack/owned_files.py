"""Our files in somebody's project. Hashes tell them from everybody else's: a manifest's, or a file's own."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import Unreadable

# One lies beside our folders, with an entry for each. In format 1, each folder held its own entry under this name.
MANIFEST = ".agent-debug-manifest.json"
_FORMAT = 2
_PARTIAL = ".agent-debug-partial"  # each file is written under this name first, so that none is ever half there

_Entry = dict[str, dict[str, str]]  # the digests of a folder's `files`, and of those that are `planned`


def manifest_of(folder: Path) -> dict[str, str] | None:
    return _entry_of(folder).get("files")


def is_foreign(folder: Path) -> bool:
    if not os.path.lexists(folder) or _is_filled(folder):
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
        _record(folder, {"files": owned, "planned": planned})  # first, so that a run that is cut short can be repeated
    for name in changes:
        _replace(folder, name, files.get(name))
    now_owned = {name: wanted[name] for name in wanted if name not in kept}
    now_owned |= {name: owned[name] for name in kept if name in owned}
    _replace(folder, _PARTIAL, None)
    _prune(folder, [name for name in owned if name not in kept])
    has_others = folder.is_dir() and any(path.name != MANIFEST for path in folder.iterdir())
    if now_owned or (was_ours and has_others):  # with only the user's files left, it is ours to fill again
        _record(folder, {"files": dict(sorted(now_owned.items()))})
    elif folder.is_dir() and not has_others:
        _replace(folder, MANIFEST, None)
        folder.rmdir()
    return len(changes), kept


def forget_removed(home: Path) -> None:
    """Takes the folders that are gone, or no longer ours, out of the manifest. It goes with the last of them."""
    if home.is_dir():
        _write_manifest(home, {name: entry for name, entry in _entries_in(home).items() if _is_filled(home / name)})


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


def _signature(data: bytes) -> bytes:
    return f"# agent-debug-skills keeps this file up to date, unless you edit it: {_digest(data)[:16]}".encode()


def _is_filled(folder: Path) -> bool:
    return not folder.is_symlink() and manifest_of(folder) is not None


def _entry_of(folder: Path) -> _Entry:
    """Empty, unless we have filled that folder."""
    if not folder.is_dir():
        return {}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return _as_entry(json.loads((folder / MANIFEST).read_bytes()))
    folder = folder.resolve()
    entry = _entries_in(folder.parent).get(folder.name)
    return entry if entry and not _is_another_skill(folder, entry) else {}


def _is_another_skill(folder: Path, entry: _Entry) -> bool:
    """An entry outlasts a folder that the user replaces. Then files of ours are gone, and none is as we wrote it."""
    if entry.get("planned") or not (folder / "SKILL.md").exists():
        return False
    found = {name: _digest_at(folder / name) for name in entry["files"]}
    return None in found.values() and not found.items() & entry["files"].items()


def _entries_in(home: Path) -> dict[str, _Entry]:
    path = home / MANIFEST
    if not path.exists():
        return {}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads(path.read_bytes())
        if manifest["format"] == _FORMAT:
            return {name: _as_entry(entry) for name, entry in dict(manifest["folders"]).items()}
    raise Unreadable(
        f"cannot read {path}: it is damaged, or a later release wrote it",
        "restore it from git, update this package, or delete it and the folders of ours beside it",
    )


def _as_entry(stored: Any) -> _Entry:
    files = {"files": dict(stored["files"])}
    return files | {"planned": dict(stored["planned"])} if "planned" in stored else files


def _owned_now(folder: Path) -> dict[str, str]:
    """With the files that a run had written before it was cut short."""
    planned = _entry_of(folder).get("planned", {})
    written = {name: digest for name, digest in planned.items() if _digest_at(folder / name) in (digest, None)}
    return (manifest_of(folder) or {}) | written


def _is_ours(folder: Path, name: str, *digests: str | None) -> bool:
    """Nothing is there, or a plain file as we wrote it. Whatever lies behind a link is the user's."""
    path = folder / name
    if path.resolve() != folder.resolve() / name or any(parent.is_file() for parent in path.parents):
        return False
    return not path.exists() or (path.is_file() and _digest_at(path) in digests)


def _record(folder: Path, entry: _Entry) -> None:
    _write_manifest(folder.parent, _entries_in(folder.parent) | {folder.name: entry})
    _replace(folder, MANIFEST, None)


def _write_manifest(home: Path, entries: dict[str, _Entry]) -> None:
    manifest = {"format": _FORMAT, "folders": dict(sorted(entries.items()))}
    _replace(home, MANIFEST, json.dumps(manifest, indent=1).encode() if entries else None)
    _replace(home, _PARTIAL, None)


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
