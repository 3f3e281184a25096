"""Other versions of the backend's code: naming one, and running it in place of the working tree."""

import contextlib
import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..display.text import cut, listed, shell_word
from ..errors import Unreadable, WrongCall
from ..files.decoding import read_text
from ..files.project import source_files
from ..settings import Backend, Setting, find_backend, manifest_in, project_name
from .git import CommitHeader, Repository, open_repository
from .modules import import_roots, module_is_in
from .redirection import Redirection, Rewrite, is_own_code
from .unpacking import differing_files, link_local_files, local_files, scratch_folder, unpack, untracked_files

_NAMING_CODE = (
    *("graph", "reader", "decoder", "saver", "serializer"),
    *("merge", "thread_fetcher", "context_builder", "stages"),
)
_TIED_BY = {"tag": "by its tag", "hash": "by the hash in it", "version": "the commit that set this version"}


@dataclass(frozen=True)
class Version:
    commit: str | None  # a full hash; None for the working tree
    label: str
    top: Path  # of the user's repository
    folder: Path  # this version's copy of `top`; `top` itself for the working tree
    warnings: tuple[str, ...] = ()  # of files that are not what a checkout would have


class MergedBranch(NamedTuple):
    base: str  # the last commit that it shares with the merge's first parent
    tip: str


def working_tree(backend: Backend) -> Version:
    top = _repository(backend).top
    return Version(None, "the working tree", top, top)


@contextlib.contextmanager
def unpacked(backend: Backend, ref: str, flag: str, *, may_be_release: bool = False) -> Iterator[Version]:
    """A copy of that commit, in a folder that is removed at the end. Call it before the guard is on."""
    repository = _repository(backend)
    commit, label = _named(backend, repository, ref, flag, may_be_release=may_be_release)
    with scratch_folder() as scratch, contextlib.chdir(os.curdir):  # to leave the copy before it is removed
        version = Version(commit, label, repository.top, scratch / repository.top.name)
        warnings = unpack(repository, commit, version.folder, f"{flag} {cut(ref, 100)}")
        with contextlib.suppress(Unreadable):  # `enter_version` says so, and a bisection then skips this commit
            link_local_files(repository, version.folder, {backend.root: _root_in(version, backend)})
        yield dataclasses.replace(version, warnings=tuple(f"{label}: {warning}" for warning in warnings))


def enter_version(backend: Backend, version: Version, rewrite: Rewrite | None = None) -> Backend:
    """The backend with that version's code, and today's data. Once in a process, before any of its code has run.

    With `rewrite`, each source file is compiled from what that makes of its tree and its path from the top.
    """
    entered = backend_in(version, backend)
    if version.commit:  # the guard's scratch folder then goes with the copy, after a kill too
        tempfile.tempdir = str(version.folder.parent)
    sys.dont_write_bytecode = True
    sys.path += [str(root) for root in import_roots(backend.checkout) if not root.is_relative_to(version.top)]
    redirection = Redirection(version.top, version.folder, {backend.checkout.root: entered.root})
    redirection.begin()
    if rewrite:
        redirection.compile_with(rewrite)
    return entered


def changed_files(version: Version) -> list[str]:
    """The paths from the top that differ between its commit and the working tree, untracked ones too."""
    if version.commit is None:
        return []
    repository = _repository_of(version)
    untracked = (path for path in untracked_files(repository) if is_own_code(version.top, version.top / path))
    return sorted(differing_files(repository, version.commit, untracked))


def files_of(version: Version) -> dict[str, bool]:
    """The paths from the top of all that it consists of, each with whether it is a symbolic link."""
    found = {}
    for path, is_link in _files_in(_repository_of(version), version.commit, version.folder):
        file = version.folder / path
        # The index still lists a file that was deleted, or whose folder is now a link.
        is_there = (is_link or file.is_file()) and file.parent.resolve() == file.parent
        if is_there and is_own_code(version.top, version.top / path):
            found[path] = is_link
    return found


def _files_in(repository: Repository, commit: str | None, folder: Path) -> Iterator[tuple[str, bool]]:
    if commit is None:
        yield from ((path, (folder / path).is_symlink()) for path in (*repository.index, *untracked_files(repository)))
        inner_commits: dict[str, str | None] = dict.fromkeys(repository.submodules)
    else:  # in a commit's copy, a large file is a link too
        entries = [entry for entry in repository.tree(commit) if os.path.lexists(folder / entry.path)]
        yield from ((entry.path, entry.is_link) for entry in entries)
        inner_commits = {entry.path: entry.id for entry in entries if entry.is_submodule}
    for inner, inner_commit in inner_commits.items():
        if (repository.top / inner / ".git").exists():
            files = _files_in(repository.of(repository.top / inner), inner_commit, folder / inner)
            yield from ((f"{inner}/{path}", is_link) for path, is_link in files)


def local_files_of(version: Version) -> Iterator[str]:
    """The paths from the top of what no version has and each may need, such as ignored files."""
    pending = [_repository_of(version)]
    while pending:
        repository = pending.pop()
        yield from (str((repository.top / path).relative_to(version.top)) for path in local_files(repository))
        pending += [repository.of(repository.top / inner) for inner in repository.submodules]


def _repository_of(version: Version) -> Repository:
    return Repository(version.top, version.top, os.environ, 60, is_trusted=True)  # as `_repository` has read it


def commits_between(backend: Backend, good: str, bad: str, flag: str = "--bisect") -> list[CommitHeader]:
    """Along first parents, oldest first, without `good`."""
    repository = _repository(backend)
    first, _ = _named(backend, repository, good, flag)
    last, _ = _named(backend, repository, bad, flag)
    base = repository.merge_base(first, last)
    if base == first:
        return repository.first_parents(first, last)
    cause = f"{flag}: {good} is not an ancestor of {bad}"
    if base is None and repository.is_shallow:
        raise WrongCall(f"{cause} in this shallow clone", "fetch the history between them: git fetch --unshallow")
    shared = f"; the last that they share is {base[:12]}" if base and base != last else ""
    raise WrongCall(cause, f"name an older commit in the history of {bad}{shared}")


def merged_branches(backend: Backend, commit: str) -> list[MergedBranch]:
    """What a merge brought in, each for `commits_between`. None for another commit, or an unrelated history."""
    repository = _repository(backend)
    parents = repository.parents(commit)
    bases = {tip: repository.merge_base(parents[0], tip) for tip in parents[1:]}
    return [MergedBranch(base, tip) for tip, base in bases.items() if base]


def _repository(backend: Backend) -> Repository:
    """All of it, since the backend may import from beside its folder."""
    backend = backend.checkout
    if "git" in backend.switched_off:
        raise WrongCall("another version of the code needs git, which is switched off", "remove git = false")
    repository = open_repository(backend)
    if repository is None:
        raise WrongCall(
            f"another version of the code needs git, and no commit of a repository has {backend.project}",
            "commit the backend's code, or give --backend its folder in a clone",
        )
    top = repository.top.resolve()
    if not backend.root.is_relative_to(top):
        raise WrongCall(f"{backend.root} is not inside the repository {top}", "give --backend its folder in there")
    return repository.of(top)


def _named(
    backend: Backend, repository: Repository, ref: str, flag: str, *, may_be_release: bool = False
) -> tuple[str, str]:
    """The commit, and its label."""
    if not ref.strip():
        raise WrongCall(f"{flag} is empty", "give it a branch, a tag or a commit; is a shell variable unset?")
    if ref.startswith("-"):
        raise WrongCall(f"{flag}: {ref!r} starts with a dash", f"if it is a tag, write refs/tags/{ref}")
    if commit := repository.commit_named(ref):
        return commit, commit[:7] if commit.startswith(ref.lower()) else f"{cut(ref, 100)} ({commit[:7]})"
    of_backend = open_repository(backend.checkout) if may_be_release else None
    if tie := of_backend and of_backend.tie(ref, None):
        return tie.commit, f"{cut(ref, 100)} ({tie.commit[:7]}, {_TIED_BY[tie.by]})"
    kind = "commit or release" if may_be_release else "commit"
    clone = "this shallow clone" if repository.is_shallow else str(repository.top)
    raise WrongCall(f"{flag}: {clone} has no {kind} {cut(ref, 100)!r}", _how_to_fetch(repository, ref))


def _how_to_fetch(repository: Repository, ref: str) -> str:
    if repository.commit_named(f"origin/{ref}"):
        return f"write {shell_word(f'origin/{ref}')}"
    everything = "git fetch --unshallow --tags" if repository.is_shallow else "git fetch --tags"
    if ref.startswith("origin/") and not set(ref) & set("~^@:"):
        depth = " --depth=1" if repository.is_shallow else ""
        refspec = f"{ref.removeprefix('origin/')}:refs/remotes/{ref}"
        return f"check the name, or fetch it: git fetch{depth} origin {shell_word(refspec)}"
    in_ci = " (for actions/checkout, set fetch-depth: 0)" if repository.is_shallow else ""
    return f"check the name, or fetch it: {everything}{in_ci}"


def backend_in(version: Version, backend: Backend) -> Backend:
    if version.commit is None:
        return backend
    root = _root_in(version, backend)
    is_nested = backend.project != backend.root and root.parent.is_relative_to(version.folder)
    then = find_backend({"backend": str(root)})
    entered = dataclasses.replace(
        backend,
        root=root,
        project=root.parent if is_nested else root,
        langgraph_json=then.langgraph_json if manifest_in(root).is_file() else backend.langgraph_json,
        warnings=(*backend.warnings, *version.warnings),
        today=backend,
    )
    settings = {name: setting for name, setting in backend.settings.items() if name not in _NAMING_CODE}
    for name in _NAMING_CODE:
        setting = then.settings[name] if name in then.settings and not backend.is_flagged(name) else None
        if setting := setting or _carried_over(name, version, entered):
            settings[name] = setting
    return dataclasses.replace(entered, settings=settings)


def _carried_over(name: str, version: Version, entered: Backend) -> Setting | None:
    """A flag, or a setting that is newer than the version. A file that it names is that version's."""
    today = entered.checkout
    setting = today.settings.get(name)
    if setting is None or ":" not in setting.value:
        return setting
    where, _, attribute = setting.value.rpartition(":")
    if where.endswith(".py"):
        file = dataclasses.replace(setting, value=where).path
        file = (file if file.is_file() else today.root / where).resolve()
        if not is_own_code(version.top, file):
            return Setting(f"{file}:{attribute}", setting.origin, setting.base)
        folder, copy = (today.root, entered.root) if file.is_relative_to(today.root) else (version.top, version.folder)
        setting = Setting(f"{file.relative_to(folder)}:{attribute}", setting.origin, copy)
        is_new = not (copy / file.relative_to(folder)).is_file()
    else:
        is_new = module_is_in(where, import_roots(today)) and not module_is_in(where, import_roots(entered))
    is_declared_there = name == "graph" and manifest_in(entered.root).is_file()
    return None if is_new and is_declared_there and not setting.from_flag else setting


def _root_in(version: Version, backend: Backend) -> Path:
    """Where the backend is in that version. If it has moved since, it is known by its graphs or its project's name."""
    same_place = version.folder / backend.root.relative_to(version.top)
    marks = _signs_of_project(backend.root)
    if manifest_in(same_place).is_file() or marks & _signs_of_project(same_place):
        return same_place
    files = map(Path, source_files(version.folder) if marks else ())
    folders = {file.parent for file in files if file.name in ("langgraph.json", "aegra.json", "pyproject.toml")}
    # One that is still there today is another application.
    gone = (
        folder for folder in folders if not marks & _signs_of_project(version.top / folder.relative_to(version.folder))
    )
    moved = sorted(folder for folder in gone if marks & _signs_of_project(folder))
    if len(moved) == 1:
        return moved[0]
    if not moved and any(source_files(same_place)):
        return same_place
    rivals = listed([str(folder.relative_to(version.folder)) for folder in moved])
    raise Unreadable(
        f"{version.label} has no backend in {same_place.relative_to(version.folder)}"
        + (f", and several elsewhere: {rivals}" if moved else ""),
        "name a commit from after it was put there",
    )


def _signs_of_project(folder: Path) -> set[str]:
    marks = {f"project {name}"} if (name := project_name(folder)) else set()
    if manifest_in(folder).is_file():
        with contextlib.suppress(ValueError, LookupError, TypeError):
            marks |= {f"graph {graph}" for graph in json.loads(read_text(manifest_in(folder)))["graphs"]}
    return marks
