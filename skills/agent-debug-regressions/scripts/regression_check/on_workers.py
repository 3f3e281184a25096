"""Replaying on a cluster. Both versions of the code are sent, since a worker's checkout is neither of them."""

import contextlib
import functools
import io
import json
import os
import pickle
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from _shared.backend.cluster import on_cluster, sent_settings, with_sent_settings
from _shared.backend.guard.account import in_guarded_child
from _shared.backend.unpacking import link_local_file
from _shared.backend.versions import Version, backend_in, files_of, local_files_of
from _shared.databases.batches import pages_of
from _shared.databases.discovery import find_database
from _shared.databases.urls import Address
from _shared.display.masking import MASK, mask_from_now_on, mask_text
from _shared.display.text import counted, listed
from _shared.errors import NoThread, SkillError, Unreadable, WrongCall
from _shared.events.selection import Selection
from _shared.settings import Backend, Setting

from .choosing import choose
from .comparing import Comparison
from .outcomes import Seen
from .pairs import Pair, open_side
from .plan import Plan
from .worker import Job

_SLICES = 16  # that are aimed at; each imports both versions anew
_FEWEST_JOBS, _MOST_JOBS = 3, 50  # of a slice
_MOST_BYTES = 100_000_000  # of a version
_ENVIRONMENT_FILE = re.compile(r"\.env(rc|\..+)?|.+\.env")
_BEFORE_TABLE = re.compile(rb"""^(?=[ \t]*\[+[\w."' -]+\]+[ \t]*(?:#.*)?\r?$)""", re.MULTILINE)
_OUR_SETTINGS = re.compile(rb"""^[ \t[]*(tool\s*\.\s*)?["']?agent-debug["']?\s*[].=]""", re.MULTILINE)


class File(NamedTuple):
    content: bytes
    mode: int


@dataclass(frozen=True)
class Code:
    """One version. Its paths start from the top of the repository."""

    label: str
    files: Mapping[str, File]
    links: Mapping[str, Path]
    root: Path
    project: Path
    langgraph_json: Mapping[str, Any]
    settings: Mapping[str, Setting]


@dataclass(frozen=True)
class Change:
    top: Path  # on the user's machine
    old: Code
    new: Code
    local_files: Sequence[str]  # that stay here; a worker's own of the same names stand in


class Replayed(NamedTuple):
    comparisons: list[Comparison]
    before: Seen
    after: Seen
    other_database: str | None  # if the worker's has another address than ours


def replay(
    address: str, backend: Backend, plan: Plan, jobs: Sequence[Job], old: Version, new: Version
) -> Iterator[Replayed]:
    """A slice at a time, in the jobs' order."""
    size = min(max(len(jobs) // _SLICES, _FEWEST_JOBS), _MOST_JOBS)
    slices = pages_of(jobs, size)
    ours = _database_of(backend)
    work = functools.partial(_replay_slice, _change(backend, old, new), plan, ours.identity if ours else None)
    for replayed in on_cluster(address, backend, work, slices, enters_backend=False):
        _require_deleted(backend, plan, replayed.before.missing | replayed.after.missing, replayed.other_database)
        yield replayed


def _require_deleted(backend: Backend, plan: Plan, missing: Collection[str], database: str | None) -> None:
    """A thread that a worker lacks may be left out only if it is gone here too."""
    for thread_id in sorted(missing):
        only_it = replace(plan, selection=Selection(thread_id, source="checkpoints"))
        with contextlib.suppress(NoThread):
            in_guarded_child(functools.partial(choose, backend, only_it))
            raise Unreadable(
                f"a worker lacks {counted(len(missing), 'thread')} of its slice, such as {thread_id!r}: "
                f"it reads {database or 'another database, or with a role that sees less'}",
                "give the workers this database, in their environment or .env; --db does not travel",
            )


def _database_of(backend: Backend) -> Address | None:
    """None where the graph's own saver is the only way to it."""
    with contextlib.suppress(SkillError):
        return find_database(backend)
    return None


def _change(backend: Backend, old: Version, new: Version) -> Change:
    declared = backend.langgraph_json.get("env")
    env_files = (*backend.env_files, *backend.other_env_files, *([declared] if isinstance(declared, str) else []))
    named = {os.path.normpath(backend.root / name) for name in env_files}
    named.discard(str(backend.root / "langgraph.json"))  # it is sent without its variables
    local_files = set(local_files_of(new))
    contents: dict[bytes, bytes] = {}  # a file that both versions have is then one object, which is pickled once
    codes = []
    for version in (old, new):
        paths = files_of(version)
        kept = {path for path in paths if _ENVIRONMENT_FILE.fullmatch(Path(path).name) or str(new.top / path) in named}
        local_files |= kept
        sent = {path: is_link for path, is_link in paths.items() if path not in kept}
        codes.append(_code_of(version, backend_in(version, backend), sent, contents))
    return Change(new.top, codes[0], codes[1], sorted(local_files))


def _code_of(version: Version, backend: Backend, paths: Mapping[str, bool], contents: dict[bytes, bytes]) -> Code:
    folder = version.folder
    links = {path: _target_of(version, path) for path, is_link in paths.items() if is_link}
    stats = {path: (folder / path).stat() for path in paths.keys() - links.keys()}
    if sum(stat.st_size for stat in stats.values()) > _MOST_BYTES:
        largest = sorted(stats, key=lambda path: -stats[path].st_size)[:3]
        raise WrongCall(
            f"--cluster sends the code, and {version.label} has over {_MOST_BYTES // 10**6} MB; "
            f"its largest files are {listed(largest)}",
            "have git ignore what is not code, or leave --cluster out",
        )
    files = {}
    for path, stat in stats.items():
        content = _without_credentials(folder / path)
        files[path] = File(contents.setdefault(content, content), stat.st_mode & 0o777)
    return Code(
        version.label,
        files,
        links,
        backend.root.relative_to(folder),
        (backend.project if backend.project.is_relative_to(folder) else backend.root).relative_to(folder),
        _without_variables(backend.langgraph_json),
        sent_settings(backend, folder),
    )


def _target_of(version: Version, link: str) -> Path:
    """Absolute if it leads out of the repository."""
    place = version.folder / link
    target = Path(os.path.normpath(place.parent / os.readlink(place)))
    return target.relative_to(version.folder) if target.is_relative_to(version.folder) else target


def _without_credentials(file: Path) -> bytes:
    """Settings such as `db` may hold a password. Those that a replay needs are sent apart."""
    if file.name == "agent-debug.toml":
        return b""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise Unreadable(f"--cluster cannot send {file}: {error.strerror}", "make it readable, or ignore it") from None
    if file.name == "pyproject.toml":
        return _without_settings(content)
    if file.name in ("langgraph.json", "aegra.json"):
        try:
            manifest = json.loads(content)
        except ValueError:  # the backend is then run without it
            return b""
        if isinstance(manifest, dict) and isinstance(manifest.get("env"), dict):
            return json.dumps(_without_variables(manifest)).encode()
    return content


def _without_settings(pyproject: bytes) -> bytes:
    """Each table that names us goes whole, be it [tool.agent-debug] or [tool] with dotted keys."""
    return b"".join(table for table in _BEFORE_TABLE.split(pyproject) if not _OUR_SETTINGS.search(table))


def _without_variables(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in manifest.items() if key != "env"}


def _replay_slice(change: Change, plan: Plan, database: str | None, backend: Backend, jobs: Sequence[Job]) -> Replayed:
    """On a worker, whose `backend` gives the database, the environment and the packages."""
    depth = len(change.new.root.parts)
    is_whole_repository = depth and backend.root.parts[-depth:] == change.new.root.parts
    top = backend.root.parents[depth - 1] if is_whole_repository else backend.root  # an image may hold only that
    with contextlib.ExitStack() as exits:
        sides = []
        for code in (change.old, change.new):
            version = Version(None, code.label, top, Path(tempfile.mkdtemp(), change.top.name))
            _write(code, version.folder)
            _link_local_files(change, code, backend, version)
            side = open_side(_backend_with(code, version.folder, backend), version, plan, exits)
            sides.append(replace(side, version=replace(version, top=change.top)))  # a difference names the user's paths
        pair = Pair(sides[0], sides[1], plan.node)
        for job in jobs:
            pair.begin(job)
        comparisons = [comparison for job in jobs for comparison in pair.compare(job)]
    own = _database_of(backend)
    other = own.shown if own and own.identity != database else None
    return _without_secrets(Replayed(comparisons, pair.old.seen, pair.new.seen, other), backend.environment)


def _without_secrets(replayed: Replayed, environment: Mapping[str, str]) -> Replayed:
    """A step may put a key of the worker's into a text, and the machine that writes the report would not know it."""
    mask_from_now_on(environment)
    secrets = [re.escape(value) for value in environment.values() if value != MASK and mask_text(value) == MASK]
    if not secrets:
        return replayed
    secret = re.compile("|".join(sorted(secrets, key=len, reverse=True)))

    class Masking(pickle.Pickler):  # it comes by every text, in whatever record
        def persistent_id(self, value: object) -> str | None:
            return secret.sub(MASK, value) if type(value) is str and secret.search(value) else None

    class Reading(pickle.Unpickler):
        def persistent_load(self, masked: str) -> str:
            return masked

    pickled = io.BytesIO()
    Masking(pickled).dump(replayed)
    masked: Replayed = Reading(io.BytesIO(pickled.getvalue())).load()
    return masked


def _write(code: Code, folder: Path) -> None:
    for path in (*code.files, *code.links):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    for path, file in code.files.items():
        (folder / path).write_bytes(file.content)
        (folder / path).chmod(file.mode)
    for path, target in code.links.items():
        (folder / path).symlink_to(folder / target)


def _link_local_files(change: Change, code: Code, backend: Backend, version: Version) -> None:
    """Only those: any other file of the worker's may be one that this version has deleted."""
    root = version.folder / code.root
    places = {backend.root / name: root / name for name in backend.env_files}
    for path in map(Path, (*change.local_files, ".git")):
        if path.is_relative_to(change.new.root):
            inside = path.relative_to(change.new.root)
            places[backend.root / inside] = root / inside
        elif version.top != backend.root:
            places[version.top / path] = version.folder / path
    for source, place in places.items():
        if source.exists():
            link_local_file(source, version.folder, place)
    if not (version.folder / ".git").exists():  # code finds its project's folder by it
        (version.folder / ".git").mkdir()


def _backend_with(code: Code, folder: Path, own: Backend) -> Backend:
    backend = with_sent_settings(own, code.settings, folder)
    return replace(
        backend, root=folder / code.root, project=folder / code.project, langgraph_json=code.langgraph_json, today=own
    )
