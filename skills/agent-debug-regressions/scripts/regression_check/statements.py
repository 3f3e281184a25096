"""Python source as statements, with the names that each binds and uses."""

import ast
import re
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from importlib.util import decode_source
from typing import Any

from .marks import TYPE_FIELDS, Place, branches_of, is_bare_text, place_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CLAUSES = (ast.stmt, ast.ExceptHandler, ast.match_case)
_NO_MEANING = ("ctx", "kind", "type_comment")
# The calls, arguments and variables through which a function or a class is described to a model.
_FOR_A_MODEL = re.compile(r"tool|structured|args_schema|response_format|OutputParser|create_\w*agent", re.IGNORECASE)
_NOT_FOR_A_MODEL = ("state_schema", "context_schema", "middleware")


class Role(Enum):
    ACTION = auto()  # any statement in a function, and one outside that binds no name
    FUNCTION = auto()  # its header
    BINDING = auto()  # a module's constant, import or class
    FIELD = auto()
    ENTRY = auto()  # of a dict that a module binds to a name
    BRANCH = auto()  # of an expression
    DOCSTRING = auto()


class Sort(Enum):
    SHAPE = auto()
    NAME = auto()
    TEXT = auto()  # what a prompt or a schema may repeat: literals, and the names of parameters


@dataclass(frozen=True)
class Token:
    text: str
    line: int
    sort: Sort = Sort.SHAPE


@dataclass(frozen=True)
class Use:
    """`limits.BY_TOOL["refund"]` has the path ("limits", "BY_TOOL") and the key "refund"."""

    path: tuple[str, ...]
    key: str | None = None
    is_call: bool = False


@dataclass(eq=False)
class Statement:
    """A simple statement, the header of a compound one, or a part of either that may go untested alone."""

    file: str
    role: Role
    kind: str
    place: Place  # the mark which shows that it ran
    parent: "Statement | None"
    function: "Statement | None"  # the innermost; a function's header is its own
    names: tuple[str, ...] = ()  # that it binds
    origin: tuple[str, ...] | None = None  # of an import
    is_decorated: bool = False
    tokens: list[Token] = field(default_factory=list)
    inner: list["Statement"] = field(default_factory=list)
    uses: set[Use] = field(default_factory=set)  # of names that are not local
    members: set[str] = field(default_factory=set)  # attributes, keywords and strings: each may name a field
    values: set[str] = field(default_factory=set)  # names that it mentions without calling them
    described: set[str] = field(default_factory=set)  # those of them that it hands to a model
    texts: list[str] = field(default_factory=list)

    @cached_property
    def own_key(self) -> tuple[str, ...]:
        return tuple(token.text for token in self.tokens)

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        return self.own_key, *(statement.key for statement in self.inner)

    @cached_property
    def vocabulary(self) -> set[str]:
        return {token.text for part in self.tree() for token in part.tokens if token.sort is not Sort.SHAPE}

    def tree(self) -> Iterator["Statement"]:
        yield self
        for statement in self.inner:
            yield from statement.tree()

    def outer(self) -> Iterator["Statement"]:
        if self.parent:
            yield self.parent
            yield from self.parent.outer()


def statements_in(source: bytes, file: str) -> list[Statement]:
    """Those of the module itself. The others are inside them."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    return _Reader(file, decode_source(source).split("\n")).block(tree, "body", _Scope())


@dataclass(frozen=True)
class _Scope:
    parent: Statement | None = None
    function: Statement | None = None
    of_assignment: Role = Role.BINDING
    local_names: frozenset[str] = frozenset()
    is_type: bool = False  # nothing in an annotation is marked
    table: ast.Dict | None = None  # the dict whose entries are read apart


@dataclass
class _Reader:
    file: str
    lines: list[str]
    imported: set[str] = field(default_factory=set)
    noted: set[ast.Name] = field(default_factory=set)  # the first names of paths, so that only the longest is a use
    cursor: tuple[int, int] = (1, 0)  # how far the words of a string have been found in the source

    def block(self, owner: ast.AST, label: str, scope: _Scope) -> list[Statement]:
        found = []
        for number, node in enumerate(getattr(owner, label)):
            if is_bare_text(node):
                # pydantic can take the text under a field for its description.
                if isinstance(owner, ast.ClassDef) or (number == 0 and isinstance(owner, _FUNCTIONS)):
                    found.append(self._docstring(node, scope))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                found += self._imports(node, label, scope)
            elif isinstance(node, ast.If):
                found += self._chain(node, label, scope)
            else:
                found.append(self._statement(node, label, scope))
        return found

    def _new(self, role: Role, node: Any, ran: ast.stmt | ast.expr, scope: _Scope) -> Statement:
        return Statement(self.file, role, type(node).__name__, place_of(ran, self.file), scope.parent, scope.function)

    def _docstring(self, node: ast.Expr, scope: _Scope) -> Statement:
        statement = self._new(Role.DOCSTRING, node.value, node, scope)
        self._read(node.value, "", node.lineno, statement, scope)
        statement.tokens = [token for token in statement.tokens if token.sort is Sort.TEXT]
        return statement

    def _imports(self, node: ast.Import | ast.ImportFrom, label: str, scope: _Scope) -> Iterator[Statement]:
        """One statement for each name, since only some of them may be used."""
        module: list[str] = []
        if isinstance(node, ast.ImportFrom):
            module += self.file.split("/")[: -node.level] if node.level else []
            module += node.module.split(".") if node.module else []
        if module == ["__future__"]:
            return
        for alias in node.names:
            statement = self._new(scope.of_assignment, node, node, scope)
            parts = alias.name.split(".")
            statement.names = (alias.asname or parts[0],)
            statement.origin = (*module, *(parts if alias.asname else parts[:1]))
            texts = (".".join([*module, *parts]), *statement.names)
            statement.tokens = [Token(label, alias.lineno), *(Token(text, alias.lineno, Sort.NAME) for text in texts)]
            self.imported.update(statement.names)
            yield statement

    def _chain(self, node: ast.If, label: str, scope: _Scope) -> Iterator[Statement]:
        """`if`, `elif` and `else` side by side, so that one more in the middle leaves the others as they were."""
        if _path_of(node.test)[-1:] != ("TYPE_CHECKING",):
            yield self._statement(node, label, scope)
        while len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
            node = node.orelse[0]
            yield self._statement(node, "elif", scope)
        if node.orelse:
            otherwise = self._new(Role.ACTION, None, node.orelse[0], scope)
            otherwise.inner = self.block(node, "orelse", replace(scope, parent=otherwise))
            yield otherwise

    def _statement(self, node: Any, label: str, scope: _Scope) -> Statement:
        # These headers are tested only by running what is under them.
        is_entered = isinstance(node, (*_FUNCTIONS, ast.ExceptHandler, ast.match_case))
        statement = self._new(Role.ACTION, node, node.body[0] if is_entered else node, scope)
        statement.names = _names_bound_by(node)
        inside = replace(scope, parent=statement)
        if isinstance(node, _FUNCTIONS):
            statement.role, statement.function = Role.FUNCTION, statement
            statement.is_decorated = bool(node.decorator_list)
            inside = _Scope(statement, statement, Role.ACTION, scope.local_names | _local_names(node))
        elif statement.names and not self._is_setting(node, statement.names[0]):
            statement.role = scope.of_assignment
        if isinstance(node, ast.ClassDef):
            inside = replace(inside, of_assignment=Role.FIELD)

        value = getattr(node, "value", None)
        table = value if statement.role is Role.BINDING and _has_named_entries(value) else None
        line = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
        self._read(node, label, line, statement, replace(scope, table=table))
        statement.values = set(_values_in(node, is_wanted=True))
        statement.described = _described_by(node)
        for name, value in ast.iter_fields(node):
            if _is_block(value) and not (isinstance(node, ast.If) and name == "orelse"):
                statement.inner += self.block(node, name, inside)
        return statement

    def _is_setting(self, node: ast.stmt, name: str) -> bool:
        """Whether Python or a library reads it, as with `__all__` and `os.environ["TZ"] = ...`."""
        if name.startswith("__") and name.endswith("__"):
            return True
        return name in self.imported and isinstance(_target_of(node), ast.Attribute | ast.Subscript)

    def _read(self, node: ast.AST, label: str, line: int, into: Statement, scope: _Scope) -> None:
        """Adds a node's tokens and names to the statement. Its branches and entries become statements within that."""
        line = getattr(node, "lineno", line)
        is_operator = isinstance(node, ast.operator | ast.cmpop | ast.boolop | ast.unaryop)
        into.tokens.append(Token(f"{label}:{type(node).__name__}", line, Sort.NAME if is_operator else Sort.SHAPE))
        if isinstance(node, ast.Constant):
            self._read_constant(node, label, into)
            return
        if scope.table and node is scope.table:
            self._read_entries(scope.table, into, scope)
            return
        if isinstance(node, ast.JoinedStr) and label != "format_spec":
            self.cursor = node.lineno, 0
        self._note_names(node, into, scope)
        branches = [] if scope.is_type else branches_of(node)
        for name, part in _parts_of(node):
            if not isinstance(part, ast.AST):
                into.tokens.append(Token(str(part), line, _sort_of(node, part)))
            elif isinstance(part, ast.expr) and part in branches:
                into.tokens.append(Token(name, part.lineno))
                own_names = scope.local_names | _own_names(node)
                branch = self._new(Role.BRANCH, part, part, replace(scope, parent=into, function=into.function))
                self._read(part, f"branch {name}", line, branch, replace(scope, local_names=own_names))
                into.inner.append(branch)
            else:
                label = "part of text" if isinstance(node, ast.JoinedStr) else name
                self._read(part, label, line, into, replace(scope, is_type=True) if name in TYPE_FIELDS else scope)
        into.tokens.append(Token(")", line))

    def _read_entries(self, table: ast.Dict, into: Statement, scope: _Scope) -> None:
        for key, value in zip(table.keys, table.values, strict=True):
            assert isinstance(key, ast.Constant)
            entry = Statement(self.file, Role.ENTRY, "entry", into.place, into, None, (str(key.value),))
            entry.tokens.append(Token(str(key.value), key.lineno, Sort.NAME))
            self._read(value, "entry", key.lineno, entry, scope)
            into.inner.append(entry)

    def _read_constant(self, node: ast.Constant, label: str, into: Statement) -> None:
        """A string is read word by word, since one line of a long prompt may be all that changed."""
        into.tokens.append(Token(type(node.value).__name__, node.lineno))
        if not isinstance(node.value, str) or not node.value:
            into.tokens.append(Token(repr(node.value), node.lineno, Sort.TEXT))
            return
        into.texts.append(node.value)
        into.members.add(node.value)
        if label != "part of text":  # before Python 3.12 each part has the place of the whole f-string
            self.cursor = node.lineno, len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode())
        for word in re.findall(r"\w+|\s+|.", node.value):
            if not word.isspace():
                self._advance_past(word, node.end_lineno or node.lineno)
            into.tokens.append(Token(word, self.cursor[0], Sort.SHAPE if word.isspace() else Sort.TEXT))

    def _advance_past(self, word: str, last_line: int) -> None:
        """A word that the source spells with an escape is not found, and counts to the line of the one before it."""
        line, column = self.cursor
        for number in range(line, last_line + 1):
            found = self.lines[number - 1].find(word, column if number == line else 0)
            if found >= 0:
                self.cursor = number, found + len(word)
                return

    def _note_names(self, node: ast.AST, into: Statement, scope: _Scope) -> None:
        if isinstance(node, ast.Attribute):
            into.members.add(node.attr)
        elif isinstance(node, ast.keyword) and node.arg:
            into.members.add(node.arg)
        elif isinstance(node, ast.MatchClass):
            into.members.update(node.kwd_attrs)
        named, use = _use_at(node)
        first = _first_name(named)
        if not use.path or not first or first in self.noted or isinstance(first.ctx, ast.Store):
            return
        self.noted.add(first)
        if scope.of_assignment is Role.FIELD:
            into.members.add(first.id)
        if first.id not in scope.local_names:
            into.uses.add(use)


def _is_block(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], _CLAUSES)


def _parts_of(node: ast.AST) -> list[tuple[str, Any]]:
    """Its fields' values one by one, without the statements under it."""
    parts = []
    for name, value in ast.iter_fields(node):
        if name not in _NO_MEANING and not _is_block(value):
            parts += [(name, part) for part in (value if isinstance(value, list) else [value]) if part is not None]
    if isinstance(node, ast.Dict | ast.arguments):  # these keep keys and values in separate lists
        parts.sort(key=lambda named: (named[1].lineno, named[1].col_offset))
    return parts


def _sort_of(node: ast.AST, value: object) -> Sort:
    if not isinstance(value, str):
        return Sort.SHAPE
    is_declared = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    return Sort.TEXT if is_declared or isinstance(node, (ast.arg, *_DEFINITIONS)) else Sort.NAME


def _has_named_entries(node: object) -> bool:
    if not isinstance(node, ast.Dict):
        return False
    return all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in node.keys)


def _path_of(node: ast.AST) -> tuple[str, ...]:
    """Empty unless it is a name, with or without attributes."""
    if isinstance(node, ast.Attribute) and (before := _path_of(node.value)):
        return *before, node.attr
    return (node.id,) if isinstance(node, ast.Name) else ()


def _first_name(node: ast.AST | None) -> ast.Name | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node if isinstance(node, ast.Name) else None


def _use_at(node: ast.AST) -> tuple[ast.AST, Use]:
    match node:
        case ast.Subscript(value=named, slice=ast.Constant(value=str(key))):
            return named, Use(_path_of(named), key)
        case ast.Call(func=ast.Attribute(value=named, attr="get"), args=[ast.Constant(value=str(key)), *_]):
            return named, Use(_path_of(named), key)
        case ast.Call(func=named):
            return named, Use(_path_of(named), is_call=True)
    return node, Use(_path_of(node))


def _target_of(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return target
    return None


def _own_names(node: ast.AST) -> set[str]:
    """The parameters of a function or a lambda, or the variables of a comprehension."""
    if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        return {part.arg for _, part in _parts_of(node.args) if isinstance(part, ast.arg)}
    if isinstance(node, _COMPREHENSIONS):
        return {name for loop in node.generators for name in _own_names(loop)}
    if isinstance(node, ast.comprehension):
        return {part.id for part in ast.walk(node.target) if isinstance(part, ast.Name)}
    return set()


def _local_names(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """But for those that it imports, which lead to other files."""
    names = _own_names(function)
    declared_global: set[str] = set()
    pending: list[ast.AST] = [*function.body]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Global):
            declared_global.update(node.names)
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif not isinstance(node, (*_COMPREHENSIONS, ast.Lambda)):
            pending += ast.iter_child_nodes(node)
    return names - declared_global


def _names_bound_by(node: ast.AST) -> tuple[str, ...]:
    """`TABLE["key"] = ...` counts as binding TABLE."""
    if isinstance(node, _DEFINITIONS):
        return (node.name,)
    targets = [part for name, part in _parts_of(node) if name in ("target", "targets", "name")]
    if not _target_of(node) and type(node).__name__ != "TypeAlias":
        return ()
    names = []
    while targets:
        target = targets.pop()
        if isinstance(target, ast.Tuple | ast.List | ast.Starred):
            targets += ast.iter_child_nodes(target)
        elif first := _first_name(target):
            names.append(first.id)
    return tuple(names)


def _values_in(node: ast.AST, *, is_wanted: bool) -> Iterator[str]:
    """The last names of the paths in it that are not called: all if they are wanted, else those meant for a model."""
    if path := _path_of(node):
        if path[-1] in ("__doc__", "model_json_schema"):
            yield from path[-2:-1]
        elif is_wanted:
            yield path[-1]
        return
    if isinstance(node, ast.keyword) and node.arg in _NOT_FOR_A_MODEL:
        return
    is_wanted = is_wanted or bool(_FOR_A_MODEL.search(_receiver_of(node)))
    for name, part in _parts_of(node):
        if isinstance(part, ast.AST):
            yield from _values_in(part, is_wanted=is_wanted and name != "func")


def _receiver_of(node: ast.AST) -> str:
    if isinstance(node, ast.Call):
        return ".".join(_path_of(node.func)) or getattr(node.func, "attr", "")
    if isinstance(node, ast.keyword):
        return node.arg or ""
    target = _target_of(node)
    return ".".join(_path_of(target)) if target else ""


def _described_by(node: ast.AST) -> set[str]:
    described = set(_values_in(node, is_wanted=False))
    if isinstance(node, _DEFINITIONS):
        makers = [getattr(maker, "func", maker) for maker in (*node.decorator_list, *getattr(node, "bases", ()))]
        if any(re.search(r"(tool|tool_plain|Tool)$", ast.unparse(maker)) for maker in makers):
            described.add(node.name)
    return described
