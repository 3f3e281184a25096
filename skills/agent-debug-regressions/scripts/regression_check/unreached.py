"""The changed lines that no replayed step reached. In doubt a line is listed: to call it tested is the worse error."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os.path import commonpath
from pathlib import Path

from _shared.errors import Unreadable
from _shared.files.decoding import decode

from .changed_lines import ChangedLine, aligned, changes_between
from .marks import Mark
from .statements import Role, Sort, Statement, Use, statements_in

_MOST_BYTES = 1_000_000
_CANNOT_READ = (OSError, SyntaxError, ValueError, RecursionError, MemoryError, Unreadable)
_TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*\.py$|[^/]*_test\.py$|conftest\.py$)")
_WITH_COMMENTS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".env")
_PLACEHOLDER = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\$?\{[\w.\[\]:!]*\}|\$[a-zA-Z_]\w*|%(?:\(\w+\))?[sd]\b")
_KEY = re.compile(r"""^[\s"'-]*[\w.-]+["']?\s*(\([^)]*\)\s*)?[:=]""")
_ESCAPE = re.compile(r"\\+(?:[nrt]|u([0-9a-fA-F]{4}))")


@dataclass(frozen=True)
class UnreachedLine:
    file: str
    line: int
    function: str | None
    is_removed: bool


@dataclass(frozen=True)
class Untested:
    changed: int
    lines: list[UnreachedLine]
    unread_files: list[str]


def untested(
    old_folder: Path,
    new_folder: Path,
    files: Sequence[str],
    old_marks: Collection[Mark],
    new_marks: Collection[Mark],
    shown: str,
    graph_names: Collection[str],
) -> Untested:
    """`shown` is the text of the differences that were found, and `graph_names` are the attributes that name graphs."""
    old, new = _Sources(old_folder, frozenset(old_marks)), _Sources(new_folder, frozenset(new_marks))
    sent = _Shown(shown)
    read = old.files_read | new.files_read
    modules, unread_files = [], []
    outcomes: list[_Verdict] = []
    for file in sorted(set(files)):
        if file not in read and _TEST_FILE.search(file):
            continue
        if file not in read and not file.endswith(".py"):
            unread_files.append(file)
            continue
        try:
            if file.endswith(".py"):
                old.module(file)
                new.module(file)
                modules.append(file)
            else:
                outcomes += _data_outcomes(file, old.text(file), new.text(file), sent)
        except _CANNOT_READ as error:
            line = UnreachedLine(file, getattr(error, "lineno", None) or 1, None, not (new_folder / file).exists())
            outcomes.append(_Verdict(line, line.line, is_reached=False))
    outcomes += _code_outcomes(modules, old, new, sent, graph_names)

    changed = {(outcome.line.file, outcome.own_line, outcome.line.is_removed) for outcome in outcomes}
    lines = {(line.file, line.line, line.is_removed): line for line in (o.line for o in outcomes if not o.is_reached)}
    return Untested(len(changed), [lines[place] for place in sorted(lines)], unread_files)


@dataclass(frozen=True)
class _Verdict:
    line: UnreachedLine
    own_line: int  # many removed lines have one place in the new file
    is_reached: bool


class _Shown:
    """The differences, as words alone: a request is shown with other quotes and line breaks than its source has."""

    def __init__(self, text: str) -> None:
        self.text = f" {' '.join(_words(text))} "

    def has(self, text: str, *, fewest_words: int = 1) -> bool:
        phrases = [words for piece in _PLACEHOLDER.split(text) if (words := _words(piece))]
        is_enough = sum(map(len, phrases)) >= fewest_words
        return is_enough and all(f" {' '.join(words)} " in self.text for words in phrases)

    def has_line(self, line: str) -> bool:
        """The key of a prompt in a YAML file is not sent with it."""
        return self.has(line) or self.has(_KEY.sub("", line), fewest_words=2)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text))


def _data_outcomes(file: str, old_text: str, new_text: str, sent: _Shown) -> Iterator[_Verdict]:
    old, new = _data_lines(file, old_text), _data_lines(file, new_text)
    old_numbers, new_numbers = list(old), list(new)
    for is_equal, before, after in aligned(list(old.values()), list(new.values())):
        if is_equal:
            continue
        for number in new_numbers[after]:
            yield _Verdict(UnreachedLine(file, number, None, False), number, sent.has_line(new[number]))
        for number in old_numbers[before][len(new_numbers[after]) :]:
            gap = new_numbers[min(after.stop, len(new) - 1)] if new else number
            yield _Verdict(UnreachedLine(file, gap, None, True), number, sent.has_line(old[number]))


def _data_lines(file: str, text: str) -> dict[int, str]:
    """Those that say something, by number. A last entry gains a comma when another is put after it."""
    lines = {number: line.rstrip(", \t") for number, line in enumerate(text.split("\n"), 1) if re.search(r"\w", line)}
    if file.endswith(_WITH_COMMENTS):
        return {number: line for number, line in lines.items() if not line.startswith("#")}
    return lines


@dataclass
class _Sources:
    folder: Path
    marks: frozenset[Mark]
    modules: dict[str, list[Statement]] = field(default_factory=dict)

    @cached_property
    def files_read(self) -> set[str]:
        return {mark if isinstance(mark, str) else mark[0] for mark in self.marks}

    def content(self, file: str) -> bytes:
        path = self.folder / file
        if not path.exists():
            return b""
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise ValueError("not a file, or a huge one")
        return path.read_bytes()

    def text(self, file: str) -> str:
        text = decode(self.content(file))
        if "\0" in text:
            raise ValueError("not text")
        return text

    def module(self, file: str) -> list[Statement]:
        if file not in self.modules:
            self.modules[file] = statements_in(self.content(file), file)
        return self.modules[file]

    @cached_property
    def statements(self) -> list[Statement]:
        """Of the changed modules, and of all that were imported."""
        for file in self.files_read:
            if file.endswith(".py"):
                with contextlib.suppress(*_CANNOT_READ):  # then what only it uses is not reached
                    self.module(file)
        return [part for module in self.modules.values() for statement in module for part in statement.tree()]

    @cached_property
    def described(self) -> set[str]:
        """The names of tools and schemas, and of the lists and classes that these are made of."""
        parts_of: dict[str, set[str]] = defaultdict(set)
        for statement in self.statements:
            owner = statement.parent if statement.role is Role.FIELD and statement.parent else statement
            for name in owner.names:
                parts_of[name] |= statement.values
        pending = [name for statement in self.statements for name in statement.described]
        names = set()
        while pending:
            if (name := pending.pop()) not in names:
                names.add(name)
                pending += parts_of[name]
        return names

    def is_described(self, statement: Statement) -> bool:
        """Whether a model may read this docstring, field or header."""
        owner = statement if statement.role is Role.FUNCTION else statement.parent
        return owner is not None and not self.described.isdisjoint(owner.names)


def _code_outcomes(
    files: list[str], old: _Sources, new: _Sources, sent: _Shown, graph_names: Collection[str]
) -> Iterator[_Verdict]:
    before = [statement for file in files for statement in old.module(file)]
    after = [statement for file in files for statement in new.module(file)]
    changes = list(changes_between(before, after))
    added = [change for change in changes if not change.is_removed and _is_code(change.statement, new)]
    removed = [change for change in changes if change.is_removed and _is_code(change.statement, old)]
    old_count, new_count = _count_of(before), _count_of(after)
    moved = {key for key, count in old_count.items() if count == new_count[key]}
    for version, own in ((new, added), (old, removed)):
        if not own:
            continue
        are_shown = {change for change in own if _is_shown(change, version, sent)}
        reached = _Reach(version, graph_names).spread_from({change.statement for change in are_shown})
        for change in own:
            statement = change.statement
            # Of code that moved whole, as into a helper, only the place is new: its branches need not all run.
            if not any(outer.key in moved and outer in reached for outer in statement.outer()):
                line = UnreachedLine(change.file, change.line, _function_of(statement), change.is_removed)
                yield _Verdict(line, change.own_line, change in are_shown or statement in reached)


def _count_of(statements: list[Statement]) -> Counter[Hashable]:
    """How often each piece of code is there. `else` has no words of its own, and means nothing without its `if`."""
    return Counter(part.key for statement in statements for part in statement.tree() if part.tokens)


def _is_code(statement: Statement, version: _Sources) -> bool:
    return statement.role is not Role.DOCSTRING or version.is_described(statement)


def _is_shown(change: ChangedLine, version: _Sources, sent: _Shown) -> bool:
    statement = change.statement
    if statement.role is Role.DOCSTRING:
        words = [token.text for token in statement.tokens if token.line == change.own_line and token.sort is Sort.TEXT]
        return sent.has_line(" ".join(words))
    if statement.role in (Role.FUNCTION, Role.FIELD) and version.is_described(statement):
        words = [word for word in change.words if _words(word)]
        return bool(words) and all(sent.has(word) for word in (*words, *statement.names))
    if statement.role in (Role.BINDING, Role.FIELD, Role.ENTRY) and change.words:
        # All of it: the same line may have been put into two prompts, of which only one was sent.
        return sent.has("{}".join(statement.texts), fewest_words=3)
    return False


def _function_of(statement: Statement) -> str | None:
    if not (function := statement.function):
        return None
    around = [outer for outer in function.outer() if outer.role is Role.FUNCTION or outer.kind == "ClassDef"]
    return ".".join(definition.names[0] for definition in (*reversed(around), function))


class _Names:
    """Finds the statements that give a name its value, through imports."""

    def __init__(self, version: _Sources) -> None:
        self.folder = version.folder
        self.bindings: dict[tuple[str, str], list[Statement]] = defaultdict(list)
        for statement in version.statements:
            if statement.origin or _is_global(statement):
                for name in statement.names:
                    self.bindings[statement.file, name].append(statement)
        # Which folders are on the import path is not known, so each end of a file's path may be its module's name.
        self.files: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for file in sorted(version.modules.keys() & version.files_read):
            parts = _module_path(file)
            for start in range(len(parts) + 1):
                self.files[parts[start:]].append(file)

    def behind(self, file: str, path: tuple[str, ...], passed: tuple[Statement, ...] = ()) -> list[Statement]:
        found = []
        for statement in self.bindings.get((file, path[0]), ()):
            if statement not in passed:
                found.append(statement)
                if statement.origin:
                    found += self._imported(file, (*statement.origin, *path[1:]), (*passed, statement))
        for star in self.bindings.get((file, "*"), ()):
            if star.origin and star not in passed and not found:
                through = self._imported(file, (*star.origin[:-1], *path), (*passed, star))
                found += [star, *through] if through else []
        return found

    def _imported(self, importer: str, path: tuple[str, ...], passed: tuple[Statement, ...]) -> list[Statement]:
        found = []
        for length in range(1, len(path)):
            if files := self.files.get(path[:length]):
                nearest = min(files, key=lambda file: self._distance(file, length, importer))
                found += self.behind(nearest, path[length:], passed)
        return found

    def _distance(self, file: str, name_length: int, importer: str) -> tuple[bool, int]:
        """A package's own folder is seldom on the import path."""
        root = self.folder.joinpath(*_module_path(file)[:-name_length])
        return (root / "__init__.py").exists(), -len(commonpath([file, importer]))


def _module_path(file: str) -> tuple[str, ...]:
    return tuple(file.removesuffix(".py").removesuffix("/__init__").split("/"))


def _is_global(statement: Statement) -> bool:
    is_outermost = not any(outer.role is Role.FUNCTION or outer.kind == "ClassDef" for outer in statement.outer())
    return is_outermost and statement.role in (Role.BINDING, Role.FUNCTION)


class _Reach:
    """Of the statements that ran, those whose work went into a step or into the graph."""

    def __init__(self, version: _Sources, graph_names: Collection[str]) -> None:
        names = _Names(version)
        self.ran = [statement for statement in version.statements if statement.place in version.marks]
        self.needs: dict[Statement, list[tuple[Statement, Use]]] = {
            statement: [(found, use) for use in statement.uses for found in names.behind(statement.file, use.path)]
            for statement in version.statements
        }
        self.mentioned = {found for needs in self.needs.values() for found, _ in needs}
        called = {found for statement in self.ran for found, use in self.needs[statement] if use.is_call}
        passed_on = {found for statement in self.ran for found, use in self.needs[statement] if not use.is_call}
        # These run only for their callers, and `LIMIT = read_limit()` tests nothing while LIMIT is not used.
        self.helpers = {found for found in called - passed_on if found.role is Role.FUNCTION and not found.is_decorated}
        self.reached: set[Statement] = set()
        self.members: set[str] = set()
        self.used: dict[Statement, set[str | None]] = defaultdict(set)  # with the keys that were looked up in each
        for file in version.modules:
            for name in graph_names:
                for found in names.behind(file, tuple(name.split("."))):
                    self.used[found].add(None)

    def spread_from(self, shown: set[Statement]) -> set[Statement]:
        """What a shown line uses is reached, but not the other lines of its statement."""
        for statement in shown:
            self._use_names_of(statement)
        waiting = self.ran
        while fresh := [statement for statement in waiting if self._is_reached(statement)]:
            self.reached.update(fresh)
            for statement in fresh:
                self._use_names_of(statement)
            waiting = [statement for statement in waiting if statement not in self.reached]
        return self.reached

    def _use_names_of(self, statement: Statement) -> None:
        self.members |= statement.members
        for found, use in self.needs[statement]:
            self.used[found].add(use.key)

    def _is_reached(self, statement: Statement) -> bool:
        parent = statement.parent
        match statement.role:
            case Role.ACTION | Role.FUNCTION:
                return statement.function not in self.helpers or statement.function in self.used
            case Role.BINDING:
                # An import that no code uses can do nothing but run.
                return statement in self.used or (statement.origin is not None and statement not in self.mentioned)
            case Role.FIELD:
                return self._has_reached_class(statement) and not self.members.isdisjoint(statement.names)
            case Role.ENTRY:
                return parent in self.reached and not self.used[parent].isdisjoint((None, *statement.names))
            case Role.BRANCH:
                return parent in self.reached
        return False

    def _has_reached_class(self, statement: Statement) -> bool:
        return next(outer for outer in statement.outer() if outer.kind == "ClassDef") in self.reached
