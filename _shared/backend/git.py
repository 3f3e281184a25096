"""The backend's repository, only read. Of stored text, git is given nothing but the digits of a hash."""

import contextlib
import functools
import glob
import os
import re
import selectors
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, NamedTuple

from ..display.text import shell_word
from ..errors import Unreadable
from ..files.decoding import unicode_in
from ..settings import Backend

MOST_COMMITS = 300  # that are read at a time; their hashes fit into a pipe
_MOST_BYTES = 30_000_000
_MOST_SECONDS = 10.0  # for one command
# Only plumbing is run, which asks no pager, signature checker or hook. These hold the rest.
_OPTIONS = ("--no-pager", "-c", "core.fsmonitor=", "-c", "core.quotePath=false", "-c", "core.bigFileThreshold=300k")
_ENVIRONMENT = {
    **dict.fromkeys(("GIT_OPTIONAL_LOCKS", "GIT_TERMINAL_PROMPT", "GIT_TRACE2", "GIT_TRACE2_EVENT"), "0"),
    "GIT_TRACE2_PERF": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # for a git that does not know the one above
    "LC_ALL": "C",
}
_KEPT_VARIABLES = ("PATH", "HOME", "XDG_CONFIG_HOME", "SUDO_UID", "DEVELOPER_DIR")
_DIFF = ("diff-tree", "--stdin", "-r", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--relative")
_NOT_CODE = (":(exclude)*.lock", ":(exclude)*-lock.*", ":(exclude)*.min.js")
_VERSION_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg", "package.json", "Cargo.toml", "Chart.yaml", "Dockerfile"),
    *("__init__.py", "__about__.py", "*version*", "VERSION*", "config.*", "settings.*", "constants.py"),
)
_SETS_A_VERSION = re.compile(
    r"""(?i)\+\s*(?:(?:ENV|ARG|export|const) +)*["']?_*(?:app|service)?_?(?:version|release)_*["']?"""
    r"""\s*(?::\s*\w+\s*=|[=:])\s*["']?v?(\d[\w.+-]*)"""
)
_ONLY_A_VERSION = re.compile(r"\+\s*v?(\d[\w.+-]*)\s*$")
_VERSION_IN_RELEASE = re.compile(r"(?:.*[@:/ ]|[a-zA-Z][\w-]*-)?[vV]?(\d[\w.-]*)(?:\+.*)?")
_HASH_IN_RELEASE = re.compile(r"(?<![a-z0-9])(?:g([0-9a-f]{5,64})|([0-9a-f]{6,64}))(?![a-z0-9])")
_PLAIN_TAG = re.compile(r"(?!.*\.\.)\w[\w.+/@-]*", re.ASCII)
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ADDS_A_NODE = re.compile(r"""add_node\(\s*["']([^"']+)["']\s*,\s*(?:\w+\.)*(\w+)""")


class GitFailed(Unreadable):
    def __init__(self, cause: str, remedy: str = "set `git` to the repository's folder, or to false") -> None:
        super().__init__(cause, remedy)


class Tie(NamedTuple):
    """The commit that a release or a time stands for."""

    commit: str
    name: str  # for a command to paste
    by: str  # hash, tag, version or time


@dataclass(frozen=True)
class CommitHeader:
    hash: str
    time: datetime
    subject: str
    has_parent: bool


class Entry(NamedTuple):
    """Of a tree or of the index."""

    mode: str
    id: str
    path: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


class ChangedFile(NamedTuple):
    path: str
    lines: Sequence[str]  # each begins with +, - or a space


def open_repository(backend: Backend) -> "Repository | None":
    """None if it is switched off, or no repository has the project's files. Raises GitFailed if one cannot be read."""
    if "git" in backend.switched_off:
        return None
    named = backend.settings.get("git")
    folder = named.path if named else backend.project
    candidates = (folder, *folder.parents) if named else backend.folders_upwards
    top = next((above for above in candidates if os.path.exists(above / ".git")), None)
    if named and not (top and folder.is_dir()):
        raise GitFailed(f"{folder} ({named.origin}) is in no git repository")
    if top is None:
        return None
    if not folder.is_relative_to(top):
        folder = top
    # Whoever owns the project decides what it runs anyway. For a stranger's repository above it, git's rule stands.
    is_trusted = bool(named) or top.stat().st_uid == folder.stat().st_uid
    repository = Repository(folder, top, backend.process_environment, backend.timeout, is_trusted=is_trusted)
    return repository if repository.has_the_folder() else None


class Repository:
    """In a subfolder of a repository, only the commits that change that folder count."""

    def __init__(
        self, folder: Path, top: Path, environment: Mapping[str, str], timeout: float, *, is_trusted: bool
    ) -> None:
        self.folder = folder
        self.top = top
        self._started_in = environment.get("PWD")
        self._environment = {name: environment[name] for name in _KEPT_VARIABLES if name in environment} | _ENVIRONMENT
        self._timeout = min(timeout, _MOST_SECONDS)
        self._listing_timeout = timeout
        self._trust = ("-c", f"safe.directory={top.resolve()}") if is_trusted else ()
        self._scope = ("--",) if folder == top else ("--", ".")
        self._has_timed_out = False

    def of(self, top: Path) -> "Repository":
        """The whole of this repository, or of one of its submodules."""
        return Repository(top, top, self._environment, self._listing_timeout, is_trusted=bool(self._trust))

    def has_the_folder(self) -> bool:
        heads = self._run("rev-list", "-1", "--ignore-missing", "HEAD", "--")
        return bool(heads and self._run("ls-tree", "--name-only", "HEAD"))

    @functools.cached_property
    def is_shallow(self) -> bool:
        return self._run("rev-parse", "--is-shallow-repository").strip() == "true"

    @functools.cached_property
    def tags(self) -> dict[str, str]:
        """The commit of each."""
        form = "--format=%(refname:strip=2) %(objecttype) %(objectname) %(*objecttype) %(*objectname)"
        rows = (line.split() for line in self._run("for-each-ref", form, "refs/tags").split("\n"))
        return {row[0]: row[-1] for row in rows if len(row) > 2 and row[-2] == "commit"}

    def tie(self, release: str, first_seen: datetime | None) -> Tie | None:
        """None where nothing ties it, and where it names a commit that this clone lacks."""
        release = release.strip()[:200].removesuffix("-dirty")
        if tie := self._tagged(release):
            return tie
        spelled = [described or bare for described, bare in _HASH_IN_RELEASE.findall(release.lower())]
        for digits in spelled:
            if commit := self._commit_that_begins(digits):
                return Tie(commit, commit[:12], "hash")
        if any(not digits.isdecimal() for digits in spelled):
            return None
        if version := _VERSION_IN_RELEASE.fullmatch(release):
            if tie := self._tagged(version[1]):
                return tie
            if commit := self._versions.get(version[0]) or self._versions.get(version[1]):
                return Tie(commit, commit[:12], "version")
        return self.at(first_seen) if first_seen else None

    def at(self, moment: datetime) -> Tie | None:
        """The last commit of the current branch by then."""
        commit = self._run("rev-list", "-1", "--first-parent", f"--min-age={moment.timestamp():.0f}", "HEAD", "--")
        return Tie(commit.strip(), commit[:12], "time") if commit else None

    def count(self, old: Tie, new: Tie) -> int:
        return int(self._run("rev-list", "--count", *self._range(old, new)))

    def between(self, old: Tie, new: Tie) -> list[CommitHeader]:
        """The newest first, without merges."""
        return self._headers(f"--max-count={MOST_COMMITS}", *self._range(old, new))

    def first_parents(self, old: str, new: str) -> list[CommitHeader]:
        """The oldest first, without `old`."""
        return self._headers("--first-parent", "--reverse", new, f"^{old}", "--")

    def _headers(self, *selection: str) -> list[CommitHeader]:
        options = ("--encoding=UTF-8", "--format=%x00%H%x00%ct%x00%P%x00%s")
        entries = []
        for line in self._run("rev-list", *options, *selection).split("\n"):
            if line.startswith("\0") and line.count("\0") == 4:
                _, commit, seconds, parents, subject = line.split("\0")
                entries.append(CommitHeader(commit, datetime.fromtimestamp(int(seconds), UTC), subject, bool(parents)))
        return entries

    def command(self, old: Tie, new: Tie) -> str:
        place = "" if self._started_in == str(self.folder) else f" -C {shell_word(str(self.folder))}"
        return f"git{place} log {old.name}..{new.name}" + ("" if self.folder == self.top else " -- .")

    def paths(self, commits: Sequence[str]) -> dict[str, list[str]]:
        """By commit, the files that it changes."""
        paths: dict[str, list[str]] = {commit: [] for commit in commits}
        of_commit: list[str] = []
        for word in filter(None, self._run(*_DIFF, "--name-only", "-z", commits=commits).split("\0")):
            if word in paths:
                of_commit = paths[word]
            else:
                of_commit.append(word)
        return paths

    def changed_files(self, commits: Sequence[str]) -> Iterator[tuple[str, ChangedFile]]:
        """Each with its commit, and whole: the lines around a change say which function it is in."""
        return _files_in(self._run(*_DIFF, "-U100000", "--", ".", *_NOT_CODE, commits=commits))

    def functions_of_nodes(self, tie: Tie) -> dict[str, str]:
        options = ("-h", "-I", "-F", "--no-color", "--no-textconv", "--no-recurse-submodules")
        return dict(_ADDS_A_NODE.findall(self._run("grep", *options, "-A2", "add_node(", tie.commit, "--", "*.py")))

    def commit_named(self, ref: str) -> str | None:
        """In two steps, since `:/words` would take the suffix for more words."""
        found = self._object_named(ref)
        return found and self._object_named(f"{found}^{{commit}}")

    def _object_named(self, name: str) -> str | None:
        try:
            found = self._run("rev-parse", "--verify", "--quiet", name).strip()
        except GitFailed:
            if self._has_timed_out:
                raise
            return None
        return found if _HASH.fullmatch(found) else None

    def parents(self, commit: str) -> list[str]:
        return self._run("rev-list", "--parents", "-1", commit, "--").split()[1:]

    def merge_base(self, one: str, other: str) -> str | None:
        return self._run("merge-base", one, other).strip() or None

    @functools.cached_property
    def common_folder(self) -> Path:
        """.git, or that of the checkout to which this one is linked."""
        return self.folder / self._run("rev-parse", "--git-common-dir").removesuffix("\n")

    def tree(self, commit: str) -> list[Entry]:
        rows = (row.partition("\t") for row in self._list("ls-tree", "-r", "-z", commit))
        return [Entry(about.split()[0], about.split()[2], path) for about, _, path in rows]

    @functools.cached_property
    def index(self) -> dict[str, Entry]:
        rows = (row.partition("\t") for row in self._list("ls-files", "--stage", "-z"))
        return {path: Entry(about.split()[0], about.split()[1], path) for about, _, path in rows}

    @functools.cached_property
    def submodules(self) -> list[str]:
        """Those that are checked out."""
        paths = (path for path, entry in self.index.items() if entry.is_submodule)
        return [path for path in paths if (self.top / path / ".git").exists()]

    @functools.cached_property
    def files_left_out(self) -> set[str]:
        """By a sparse checkout."""
        return {path for path, tag in self._unwatched.items() if tag in "Ss" and not os.path.lexists(self.top / path)}

    @functools.cached_property
    def _unwatched(self) -> dict[str, str]:
        """The files at which git was told not to look, with the letter that says how."""
        return {row[2:]: row[0] for row in self._list("ls-files", "-v", "-z") if row[0] != "H"}

    def files_that_may_differ(self, commit: str) -> set[str]:
        """Between the commit and the working tree, going by the times and sizes in the index."""
        options = ("--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=dirty")
        # git runs a file's filter to compare it, if the file is as new as the index.
        drivers = {name.rpartition(".")[0] for name in self._list("config", "--list", "--name-only", "-z")}
        switches = ("clean=", "process=", "required=false")
        off = [f"{driver}.{switch}" for driver in drivers if driver.startswith("filter.") for switch in switches]
        paths = self._list(*(word for setting in off for word in ("-c", setting)), "diff-index", *options, commit, "--")
        return {*paths, *self._unwatched} - self.files_left_out

    def others(self, *, ignored: bool) -> list[str]:
        """The untracked files, or the ignored ones. A folder that is ignored stands for all that is in it."""
        options = ("--ignored", "--directory") if ignored else ()
        return self._list("ls-files", "--others", "--exclude-standard", "-z", *options)

    def filters(self, paths: Sequence[str]) -> dict[str, str]:
        """The name of the filter through which a checkout passes each, if it does."""
        words = self._list("check-attr", "--stdin", "-z", "filter", given=paths) if paths else []
        named = zip(words[::3], words[2::3], strict=True)
        return {path: name for path, name in named if name not in ("unspecified", "unset", "set")}

    def checked_out_with_crlf(self, paths: Sequence[str]) -> set[str]:
        """Of these, the files that git stores with LF and the checkout has with CRLF, whichever git made it.

        One that the checkout lacks goes with most others of its kind.
        """
        kinds = {Path(path).suffix or Path(path).name for path in paths}
        patterns = [f":(glob)**/*{glob.escape(kind)}" for kind in kinds]
        rows = (
            row.partition("\t") for row in (self._list("ls-files", "--eol", "-z", "--", *patterns) if paths else ())
        )
        is_converted = {path: "w/crlf" in about for about, _, path in rows if re.match(r"i/lf +w/(cr)?lf", about)}
        lead: Counter[str] = Counter()
        for path, converted in is_converted.items():
            lead[Path(path).suffix] += 1 if converted else -1
        usual = {suffix: count > 0 for suffix, count in lead.items()}
        mostly = lead.total() > 0
        return {path for path in paths if is_converted.get(path, usual.get(Path(path).suffix, mostly))}

    def blobs(self, ids: Iterable[str]) -> Generator[bytes | None, None, None]:
        """None for one that this clone lacks."""
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(f"{blob}\n".encode() for blob in ids)
            wanted.seek(0)
            with self._start(("cat-file", "--batch"), stdin=wanted, stderr=subprocess.DEVNULL) as git:
                assert git.stdout
                try:
                    while True:
                        header = git.stdout.readline().split()
                        content = git.stdout.read(int(header[2]) + 1) if header[1:2] == [b"blob"] else None
                        yield content[:-1] if content and len(content) > int(header[2]) else None
                finally:
                    git.kill()

    def _list(self, *arguments: str, given: Iterable[str] = ()) -> list[str]:
        """All that it prints, where each item ends with a NUL. Names are spelled as the file system has them."""
        with self._start(arguments) as git:
            try:
                words = b"".join(os.fsencode(word) + b"\0" for word in given)
                printed, complaint = git.communicate(words, self._listing_timeout)
            except subprocess.TimeoutExpired:
                raise GitFailed(f"git gave no answer within {self._listing_timeout:g} s", "raise --timeout") from None
            finally:
                git.kill()
        if git.returncode:
            raise GitFailed(self._cause(complaint), "if it is a partial clone: git fetch --refetch --no-filter")
        return os.fsdecode(printed).split("\0")[:-1]

    def _range(self, old: Tie, new: Tie) -> tuple[str, ...]:
        return ("--no-merges", "--full-history", new.commit, f"^{old.commit}", *self._scope)

    def _tagged(self, name: str) -> Tie | None:
        """In a monorepo, a tag such as billing/v1.2 or billing@1.2 goes before v1.2."""
        bare = name.removeprefix("v")
        prefixes = [*(f"{self.folder.name}{mark}" for mark in "/@-"), "", "release-", "release/"]
        for tag in (f"{prefix}{rest}" for prefix in prefixes for rest in (name, f"v{bare}", bare)):
            if commit := self.tags.get(tag):
                return Tie(commit, tag if _PLAIN_TAG.fullmatch(tag) else commit[:12], "tag")
        return None

    def _commit_that_begins(self, digits: str) -> str | None:
        objects = self._run("rev-parse", f"--disambiguate={digits}").split()[:MOST_COMMITS]
        kinds = self._run("cat-file", "--batch-check", commits=objects).splitlines() if objects else []
        commits = [line.split()[0] for line in kinds if line.split()[1] == "commit"]
        return commits[0] if len(commits) == 1 else None

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        """The first commit that set each. A shallow clone's oldest commit only seems to add every line."""
        files = ("--", *(f":(glob)**/{name}" for name in _VERSION_FILES))
        commits = self._run("rev-list", "--no-merges", f"--max-count={MOST_COMMITS}", "HEAD", *files).split()
        root = () if self.is_shallow else ("--root",)
        try:
            diff = self._run(*_DIFF, *root, "-U0", *files, commits=commits)
        except GitFailed:  # a partial clone has no old files
            return {}
        versions: dict[str, str] = {}
        for commit, file in _files_in(diff):
            is_version_file = Path(file.path).name.lower() in ("version", "version.txt", ".version")
            pattern = _ONLY_A_VERSION if is_version_file else _SETS_A_VERSION
            versions |= {found[1]: commit for found in map(pattern.match, file.lines) if found}
        return versions

    def _run(self, *arguments: str, commits: Iterable[str] = ()) -> str:
        """At most `_MOST_BYTES` of what it prints. `commits` are its input."""
        if self._has_timed_out:
            raise self._too_slow()
        with self._start(arguments) as git:
            try:
                printed, complaint = self._talk(git, "".join(f"{commit}\n" for commit in commits))
                is_cut = len(printed) >= _MOST_BYTES
                code = 0 if is_cut else git.wait(self._timeout)
            finally:
                git.kill()
        if code and (code, arguments[0]) not in ((1, "grep"), (1, "merge-base")):  # these have found nothing
            raise GitFailed(self._cause(complaint))
        return unicode_in(b"git:" + printed)[4:]  # a NUL at the start would make it look like UTF-16

    def _start(
        self, arguments: Sequence[str], stdin: IO[bytes] | int = subprocess.PIPE, stderr: int = subprocess.PIPE
    ) -> "subprocess.Popen[bytes]":
        command = ["git", *_OPTIONS, *self._trust, *arguments]
        try:
            return subprocess.Popen(
                command, cwd=self.folder, env=self._environment, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
            )
        except OSError as error:
            raise GitFailed(f"git cannot be started: {error.strerror}", "install git, or set git = false") from None

    def _cause(self, complaint: bytes) -> str:
        first_line = unicode_in(complaint).partition("\n")[0].removeprefix("fatal: ")
        return f"git cannot read {self.top}: {first_line}"

    def _talk(self, git: "subprocess.Popen[bytes]", words: str) -> tuple[bytes, bytes]:
        assert git.stdin and git.stdout and git.stderr
        with contextlib.suppress(BrokenPipeError), git.stdin:
            git.stdin.write(words.encode())
        printed = bytearray()
        complaint = bytearray()
        deadline = time.monotonic() + self._timeout
        with selectors.DefaultSelector() as selector:
            selector.register(git.stdout, selectors.EVENT_READ, printed)
            selector.register(git.stderr, selectors.EVENT_READ, complaint)
            while selector.get_map() and len(printed) < _MOST_BYTES:
                if time.monotonic() >= deadline:
                    self._has_timed_out = True
                    raise self._too_slow()
                for stream, _ in selector.select(deadline - time.monotonic()):
                    if data := os.read(stream.fd, 65_536):
                        stream.data.extend(data)
                    else:
                        selector.unregister(stream.fileobj)
        return bytes(printed), bytes(complaint)

    def _too_slow(self) -> GitFailed:
        return GitFailed(f"git gave no answer within {self._timeout:g} s", "set git = false")


def _files_in(diff: str) -> Iterator[tuple[str, ChangedFile]]:
    commit = ""
    for piece in re.split(rf"(?m)^(?=(?:{_HASH.pattern})$|diff --git )", diff):
        head, _, hunks = piece.partition("\n@@ ")
        if _HASH.fullmatch(piece.strip()):
            commit = piece.strip()
        elif path := re.search(r'(?m)^(?:--- "?a|\+\+\+ "?b)/(.*?)"?\t?$', head):
            yield commit, ChangedFile(path[1], hunks.split("\n")[1:])
