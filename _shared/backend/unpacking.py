"""A commit's files in a folder of ours, and how the working tree differs from them. The repository is only read.

git gives nothing but lists and blobs, so no attribute, filter or hook has a say, and it writes no file.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..display.text import cut, listed, shell_word
from ..errors import Unreadable
from ..files.project import is_environment
from .git import Entry, GitFailed, Repository

_LARGEST_COPY = 1_000_000  # bytes; a larger file that has not changed is linked to
_LOCAL_DATA = re.compile(r"\.env(\..+)?|.+\.env|.+\.(db|sqlite3?|duckdb)(-wal|-shm|-journal|\.wal)?")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s(?:.*\n)*?oid sha256:([0-9a-f]{64})\s+size (\d+)\s*")
_LONGEST_POINTER = 1024  # bytes
# Its input ends when we say so, or have ended in any way. It is no child of ours, and the guard does not hold it.
_REMOVER = """
trap '' HUP INT TERM
exec 3<&0
{ read -r _ <&3; rm -rf -- "$1"; } &
"""


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Only we can read it. It is removed at the end, even if we are killed."""
    try:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="agent-debug-"))
    except OSError as error:
        raise Unreadable(f"no temporary folder can be made: {error}", "set TMPDIR to one that can be written") from None
    pipe = subprocess.PIPE
    command = ["/bin/sh", "-c", _REMOVER, "sh", folder]
    remover = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}, start_new_session=True
    )
    try:
        remover.wait()
        yield Path(folder)
    finally:
        remover.communicate(b"\n")


def unpack(repository: Repository, commit: str, folder: Path, asked: str) -> list[str]:
    """Writes the commit's files, with its submodules'. Gives warnings of those that it cannot give truly.

    A file that has not changed is taken from the checkout, where LFS, git-crypt and autocrlf have done their work.
    """
    entries = _checked(repository.tree(commit), asked)
    entries = [entry for entry in entries if entry.path not in repository.files_left_out]
    suspects = repository.files_that_may_differ(commit)
    files = [entry for entry in entries if entry.is_file]
    for parent in {"", *(os.path.dirname(entry.path) for entry in entries)}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    stored = [entry for entry in files if entry.path in suspects or not _copy_from(repository.top, entry.path, folder)]
    warnings = _write_blobs(repository, stored, folder, asked)
    for entry in entries:
        if entry.is_submodule:
            warnings += _unpack_submodule(repository, entry, folder, asked)
    links = [entry for entry in entries if entry.is_link]
    for entry, target in _blobs(repository, links, asked):  # last, so that nothing is written through one
        _link(_target_in(folder, repository.top, entry.path, os.fsdecode(target)), folder, entry.path)
    _link(repository.top / ".git", folder, ".git")  # code finds its project's folder by it, or asks for its version
    return warnings


def link_local_files(repository: Repository, folder: Path, moved: Mapping[Path, Path]) -> None:
    """What no commit has, and any version needs: ignored files, and untracked environment files and databases.

    The guard keeps the backend's code from writing through these links. `moved` are folders that were elsewhere.
    """
    top = repository.top
    for path in (top / name for name in local_files(repository)):
        places = [then / path.relative_to(now) for now, then in moved.items() if path.is_relative_to(now)]
        for place in dict.fromkeys((*places, folder / path.relative_to(top))):
            link_local_file(path, folder, place)
    for inner in repository.submodules:
        if os.path.lexists(folder / inner / ".git") and not (folder / inner).is_symlink():
            link_local_files(repository.of(top / inner), folder / inner, {})


def link_local_file(path: Path, folder: Path, place: Path) -> None:
    if not _is_in_new_package(path, place):
        _link_what_is_missing(path, folder, place)


def local_files(repository: Repository) -> list[str]:
    data = [path for path in repository.others(ignored=False) if _is_local_data(path)]
    return [*repository.others(ignored=True), *data]


def untracked_files(repository: Repository) -> list[str]:
    """Those that belong to the change."""
    paths = [path for path in repository.others(ignored=False) if not _is_local_data(path)]
    environments = tuple(path.removesuffix("pyvenv.cfg") for path in paths if path.endswith("/pyvenv.cfg"))
    # An environment that was made in a project's own folder hides none of the project's files.
    environments = tuple(folder for folder in environments if not any(it.startswith(folder) for it in repository.index))
    paths = [path for path in paths if not path.startswith(environments)]
    return [path for path in paths if "__pycache__" not in path.split("/") and not path.endswith("/")]


def differing_files(repository: Repository, commit: str, untracked: Iterable[str]) -> set[str]:
    """By their contents, whatever is staged. Line endings that a checkout has converted are no difference."""
    top = repository.top
    entries = {entry.path: entry for entry in repository.tree(commit)}
    differing = set()
    for path in repository.submodules:
        inner = repository.of(top / path)
        then = entries.pop(path, None)
        old = inner.commit_named(then.id) if then and then.is_submodule else None
        names = differing_files(inner, old, untracked_files(inner)) if old else inner.index
        differing |= {f"{path}/{name}" for name in names}
    suspects = repository.files_that_may_differ(commit).union(untracked) - set(repository.submodules)
    differing |= {path for path in suspects - entries.keys() if _is_file_or_link(top / path)}
    known = [entries[path] for path in suspects & entries.keys()]
    differing |= {entry.path for entry in known if entry.is_submodule and not (top / entry.path).is_dir()}
    blobs = [entry for entry in known if not entry.is_submodule]
    same = {entry.path for entry, blob in _blobs(repository, blobs, commit[:7]) if _is_same(top / entry.path, blob)}
    return differing | ({entry.path for entry in blobs} - same)


def _checked(entries: list[Entry], asked: str) -> list[Entry]:
    """git stores trees that it would never check out."""
    paths = {entry.path for entry in entries}
    folders = {os.path.dirname(path) for path in paths}
    folders |= {str(above) for folder in folders for above in Path(folder).parents}
    for path in paths:
        if path in folders or not {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")):
            cause = f"{asked}: that commit has a path that cannot be checked out: {cut(path, 200)!r}"
            raise Unreadable(cause, "name another commit")
    return entries


def _copy_from(top: Path, path: str, folder: Path) -> bool:
    try:
        if (top / path).stat().st_size > _LARGEST_COPY and not path.endswith(".py"):
            (folder / path).symlink_to(top / path)
        else:
            shutil.copy(top / path, folder / path)
    except (FileNotFoundError, PermissionError):
        return False
    return True


def _write_blobs(repository: Repository, entries: Sequence[Entry], folder: Path, asked: str) -> list[str]:
    paths = [entry.path for entry in entries]
    filters = repository.filters(paths)
    with_crlf = repository.checked_out_with_crlf(paths)
    pointers = []
    unfiltered = []
    for entry, blob in _blobs(repository, entries, asked):
        if _is_same(repository.top / entry.path, blob) and _copy_from(repository.top, entry.path, folder):
            continue
        if pointer := _lfs_pointer(blob):
            digest = pointer[1].decode()
            content = repository.common_folder / "lfs/objects" / digest[:2] / digest[2:4] / digest
            if content.is_file():
                _link(content, folder, entry.path)
                continue
            pointers.append(entry.path)
        elif filters.get(entry.path, "lfs") != "lfs":
            unfiltered.append(f"{entry.path} ({filters[entry.path]})")
        (folder / entry.path).unlink(missing_ok=True)  # a link, where names differ only in case
        (folder / entry.path).write_bytes(_with_crlf(blob) if entry.path in with_crlf else blob)
        (folder / entry.path).chmod(0o755 if entry.mode == "100755" else 0o644)
    warnings = [f"only pointers are here of {listed(pointers)}; git lfs fetch gets the files"] if pointers else []
    return warnings + ([f"as git stores them, since no filter is run: {listed(unfiltered)}"] if unfiltered else [])


def _blobs(repository: Repository, entries: Sequence[Entry], asked: str) -> Iterator[tuple[Entry, bytes]]:
    with contextlib.closing(repository.blobs(entry.id for entry in entries)) as blobs:
        for entry, blob in zip(entries, blobs, strict=False):
            if blob is None:
                raise GitFailed(
                    f"{asked}: this clone lacks the contents of {cut(entry.path, 200)}, as a partial clone does",
                    "fetch them: git fetch --refetch --no-filter; or clone without --filter",
                )
            yield entry, blob


def _unpack_submodule(repository: Repository, entry: Entry, folder: Path, asked: str) -> list[str]:
    if not (repository.top / entry.path / ".git").exists():
        (folder / entry.path).mkdir(exist_ok=True)
        is_empty_today = entry.path in repository.index
        return [] if is_empty_today else [f"the submodule {entry.path} is empty, since the checkout no longer has it"]
    inner = repository.of(repository.top / entry.path)
    if not inner.commit_named(entry.id):
        raise GitFailed(
            f"{asked}: the submodule {entry.path} lacks its commit {entry.id[:12]}",
            f"fetch it: git -C {shell_word(str(inner.top))} fetch origin {entry.id}",
        )
    return [f"in {entry.path}: {warning}" for warning in unpack(inner, entry.id, folder / entry.path, asked)]


def _target_in(folder: Path, top: Path, path: str, target: str) -> Path:
    """A link leads where it would from the checkout, but to this version's files."""
    reached = Path(os.path.normpath((top / path).parent / target))
    return folder / reached.relative_to(top) if reached.is_relative_to(top) else reached


def _link(target: Path, folder: Path, path: str | Path) -> None:
    """Unless something is there, or the way to it leads out of the folder."""
    place = folder / path
    if Path(os.path.realpath(place.parent)).is_relative_to(folder):
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target)


def _link_what_is_missing(path: Path, folder: Path, place: Path) -> None:
    if path.name == "__pycache__" or path.suffix == ".pyc" or folder.is_relative_to(path):
        return
    names = []
    with contextlib.suppress(OSError):
        names = os.listdir(path)
    if is_environment(names) or names == ["__pycache__"]:  # the latter is what git leaves of a package
        return
    if place.is_dir() and not place.is_symlink():
        for name in names:
            _link_what_is_missing(path / name, folder, place / name)
    else:
        _link(path, folder, place)


def _is_in_new_package(path: Path, place: Path) -> bool:
    """Its folder alone would make a package that the old code could import."""
    return not place.parent.exists() and any(path.parent.glob("*.py"))


def _is_local_data(path: str) -> bool:
    *folders, name = path.split("/")
    return ".langgraph_api" in folders or bool(_LOCAL_DATA.fullmatch(name))


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _is_same(path: Path, blob: bytes) -> bool:
    """Whether a checkout of the blob gives that file."""
    try:
        if path.is_symlink():
            return os.fsencode(os.readlink(path)) == blob
        if not path.is_file():
            return False
        size = path.stat().st_size
        if (pointer := _lfs_pointer(blob)) and size == int(pointer[2]):
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == pointer[1].decode()
        return size <= 2 * len(blob) and path.read_bytes() in (blob, _with_crlf(blob))
    except OSError:
        return False


def _lfs_pointer(blob: bytes) -> re.Match[bytes] | None:
    return _LFS_POINTER.fullmatch(blob) if len(blob) < _LONGEST_POINTER else None


def _with_crlf(blob: bytes) -> bytes:
    return blob if b"\r" in blob or b"\0" in blob else blob.replace(b"\n", b"\r\n")
