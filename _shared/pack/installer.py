"""Puts the skills into a project, with one `_shared` beside them. Other skills folders link to the first."""

import ast
import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..display.text import counted, listed
from ..errors import Unreadable, WrongCall
from ..host.installation import RECORD
from .owned_files import bring_file_up_to, bring_up_to, forget_removed, is_foreign, is_foreign_file, manifest_of

SKILL_HOMES = (".agents/skills", ".claude/skills")
_SHARED = "_shared"
_TO_SHARED = f"../../{_SHARED}"
_GITIGNORE = ".gitignore"
_SKILL_FOLDER = re.compile(r'''S="\$\{CLAUDE_SKILL_DIR\}"; python3 "\$\{S:-[^}]*\}([^"]*)"''')


def install(skills: Sequence[Path], shared: Path, project: Path, homes: Sequence[str] = SKILL_HOMES) -> list[str]:
    """Returns a line for each outcome in each skills folder."""
    folders = _folders(project, homes)
    first = folders[0] / _SHARED
    is_our_link = first.is_symlink() and manifest_of(first) is not None
    if is_our_link and first.resolve().is_relative_to(project.resolve()):
        folders = _folders(project, [os.path.relpath(first.resolve().parent, project.resolve()), *homes])
        first = folders[0] / _SHARED
    if is_foreign(first):
        raise WrongCall(f"{first} is not ours, and the skills need that name", "move it, or choose with --into")
    is_portable = project.resolve() != Path.home().resolve() and folders[0].is_relative_to(project)
    start = folders[0].relative_to(project) if is_portable else folders[0].absolute()
    contents = {_SHARED: _files(shared)}
    contents |= {skill.name: _with_plain_commands(_files(skill), start / skill.name) for skill in skills}
    lines = []
    with _explained():
        for folder in folders:
            lines += _summary(folder, _install_in(folder, contents, folders[0]))
        (first / RECORD).write_text(sys.executable, encoding="utf-8")
    return lines


def uninstall(project: Path, homes: Sequence[str] = SKILL_HOMES) -> list[str]:
    """Also skills that an earlier release had. Links go first, while what they lead to still shows whose they are."""
    folders = _folders(project, homes)
    found = [path for folder in folders for path in _installed_in(folder)]
    removed = {path.resolve() for path in found if not path.is_symlink()}
    links = (path for home in SKILL_HOMES for path in sorted((project / home).glob("*")) if _is_our_link(path))
    found += [path for path in links if path.resolve() in removed and path not in found]
    outcomes: dict[Path, dict[str, str]] = {}
    with _explained():
        for path in sorted(found, key=lambda path: not path.is_symlink()):
            outcomes.setdefault(path.parent, {})[path.name] = _remove(path)
        for folder in folders:
            forget_removed(folder)
            bring_file_up_to(b"", folder / _GITIGNORE)
    lines = [line for folder, each in outcomes.items() for line in _summary(folder, each)]
    return lines or [f"nothing of ours is in {listed([str(project / home) for home in homes])}"]


def _install_in(folder: Path, contents: dict[str, dict[str, bytes]], first: Path) -> dict[str, str]:
    """One .gitignore serves all our folders. Where the user has one in its place, each of them gets its own."""
    if is_foreign_file(folder / _GITIGNORE):
        contents = {name: files | {_GITIGNORE: _git_rules("")} for name, files in contents.items()}
    outcomes = {name: _link_or_copy(files, folder / name, first / name) for name, files in contents.items()}
    forget_removed(folder)
    _link_shared(folder / "agent-debug-doctor")
    copies = [path.name for path in _installed_in(folder) if not path.is_symlink()]
    bring_file_up_to(b"".join(_git_rules(f"/{name}") for name in copies), folder / _GITIGNORE)
    return outcomes


def _git_rules(folder: str) -> bytes:
    """A project that ignores `logs/`, `scripts/` or `checkpoints/` would otherwise commit the skills without those."""
    kept = [f"!{folder}/**/{pattern}\n" for pattern in ("*/", "*.py", "*.txt")]
    ignored = [f"{folder}/**/__pycache__/\n", f"{folder}/{RECORD}\n"]
    return "".join([*kept, *ignored]).encode()


def _installed_in(folder: Path) -> list[Path]:
    return [path for path in (folder / _SHARED, *sorted(folder.glob("agent-debug-*"))) if _is_installed(path)]


def _is_installed(path: Path) -> bool:
    """A user's skill that began as a copy of ours may hold a manifest of format 1, which names another script."""
    if not os.path.lexists(path) or is_foreign(path.resolve()) or (path.is_symlink() and not _is_our_link(path)):
        return False
    scripts = [name for name in manifest_of(path) or () if name.startswith("scripts/debug_")]
    return not scripts or f"scripts/debug_{path.name.removeprefix('agent-debug-').replace('-', '_')}.py" in scripts


def _is_our_link(path: Path) -> bool:
    """Ours are relative, and lead to a folder of the same name."""
    return path.is_symlink() and not path.readlink().is_absolute() and path.readlink().name == path.name


def _folders(project: Path, homes: Sequence[str]) -> list[Path]:
    """One that is a link to another counts once."""
    if not project.is_dir():
        raise WrongCall(f"{project} is not a folder", "give the folder of your project")
    distinct: dict[Path, Path] = {}
    for folder in (project / os.path.expanduser(home) for home in homes):
        distinct.setdefault(folder.resolve(), folder)
    return list(distinct.values())


def _files(folder: Path) -> dict[str, bytes]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("__pycache__", _SHARED, "pack")]
        for path in (Path(parent, name) for name in names if name.endswith((".py", ".md", ".txt"))):
            found[path.relative_to(folder).as_posix()] = path.read_bytes()
    return {name: data for name, data in found.items() if not _only_describes_a_package(name, data)}


def _only_describes_a_package(name: str, data: bytes) -> bool:
    """Python imports a folder without such a file, and an install is committed to the user's repository."""
    if not name.endswith("/__init__.py"):
        return False
    module = ast.parse(data)
    return len(module.body) == 1 and ast.get_docstring(module) is not None


def _with_plain_commands(files: dict[str, bytes], folder: Path) -> dict[str, bytes]:
    """Here the skill's folder is known."""

    def plain(page: bytes) -> bytes:
        return _SKILL_FOLDER.sub(lambda found: f"python3 {shlex.quote(f'{folder}{found[1]}')}", page.decode()).encode()

    return {name: plain(data) if name.endswith(".md") else data for name, data in files.items()}


def _link_or_copy(files: dict[str, bytes], target: Path, original: Path) -> str:
    if target != original and target.is_symlink() and target.resolve() == original.resolve():
        return "linked"
    if is_foreign(target):
        return "left alone: this command did not put it there; remove it to install ours"
    is_new = manifest_of(target) is None
    if target != original and not is_foreign(original):
        bring_up_to({}, target)
        with contextlib.suppress(OSError):  # it holds files of the user's, or links are not possible here
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(os.path.relpath(original.resolve(), target.parent.resolve()))
            return "linked"
    written, kept = bring_up_to(files, target)
    outcome = "updated" if written else "up to date"
    outcome = "installed" if is_new else outcome
    return outcome + (f"; kept your {listed(kept)} (delete a file to get ours)" if kept else "")


def _link_shared(skill: Path) -> None:
    """In an install of 0.1 this was a copy, and the user's own skills link to it."""
    if not is_foreign(skill):
        with contextlib.suppress(OSError):  # it is there, it holds a file that the user edited, or no link is possible
            (skill / "scripts" / _SHARED).symlink_to(_TO_SHARED)


def _remove(path: Path) -> str:
    if path.is_symlink():
        path.unlink()
        return "removed"
    link = path / "scripts" / _SHARED
    if link.is_symlink() and os.readlink(link) == _TO_SHARED:
        link.unlink()
    if path.name == _SHARED:
        (path / RECORD).unlink(missing_ok=True)
    _, kept = bring_up_to({}, path)
    if not path.exists():
        return "removed"
    return f"removed, but for your {listed(kept) if kept else 'own files'}"


def _summary(folder: Path, outcomes: dict[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        names.setdefault(outcome, []).append(name)
    return [
        f"{folder}: {listed(alike) if len(alike) < 4 else counted(len(alike), 'folder')}: {outcome}"
        for outcome, alike in names.items()
    ]


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot write {error.filename or 'the skills'}: {error.strerror}"
        raise Unreadable(cause, "check that folder and its disk, then run it again") from None
