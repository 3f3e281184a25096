"""What may be a graph, by the backend's source, which is not run."""

import ast
import contextlib
import itertools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..display.text import listed
from ..files.project import source_files
from ..settings import Backend
from .factories import roles_of

_LIBRARIES = re.compile(rb"langgraph|langchain|deepagents")
_MAKERS = {"create_agent", "create_react_agent", "create_deep_agent", "create_supervisor", "create_swarm"}
_TESTS = re.compile(r"(^|/)(tests?/|test_|conftest)")
_MOST_FILES = 20_000
_LARGEST_FILE = 500_000  # bytes
Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Candidate:
    target: str  # file.py:attribute
    needs: Sequence[str] = ()  # the arguments that only the application can give

    def __str__(self) -> str:
        return f"{self.target} (needs {', '.join(self.needs)})" if self.needs else self.target


@dataclass(frozen=True)
class _Definition:
    candidate: Candidate
    name: str
    makes_graph: bool
    called: frozenset[str] = frozenset()  # the functions whose result it is, or gives
    is_function: bool = False


def graph_candidates(backend: Backend) -> list[Candidate]:
    """Graphs and their factories, and whatever gives the result of such a factory. Those that need nothing first."""
    definitions = [found for name, tree in _modules(backend) for found in _definitions(name, tree)]
    chosen = [it for it in definitions if it.makes_graph]
    while True:
        factories = {it.name for it in chosen if it.is_function}
        more = [it for it in definitions if it.called & factories and it not in chosen]
        if not more:
            break
        chosen += more
    chosen.sort(key=lambda it: (len(it.candidate.needs), it.is_function))
    return list({it.candidate.target: it.candidate for it in chosen}.values())


def how_to_name_a_graph(backend: Backend) -> str:
    candidates = [] if backend.langgraph_json else [*map(str, graph_candidates(backend))]
    return f"name it with --graph{f'; the source has {listed(candidates, 400)}' if candidates else ''}"


def _modules(backend: Backend) -> Iterator[tuple[str, ast.Module]]:
    for path in itertools.islice(source_files(backend.root), _MOST_FILES):
        name = os.path.relpath(path, backend.root)
        if not path.endswith(".py") or _TESTS.search(name) or not os.path.isfile(path):
            continue
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), open(path, "rb") as file:
            source = file.read(_LARGEST_FILE)
            if _LIBRARIES.search(source):
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(source)
                yield name, tree


def _definitions(file: str, tree: ast.Module) -> list[_Definition]:
    """A builder counts where its module has no graph to give, as when a server's start-up compiles it."""
    found = list(_graphs_and_functions(file, tree))
    if not any(it.makes_graph and not it.candidate.needs for it in found):
        builders = [name for name, value in _assignments(tree) if _is_builder(value)]
        found += [_Definition(Candidate(f"{file}:{name}"), name, makes_graph=True) for name in builders]
    return found


def _graphs_and_functions(file: str, tree: ast.Module) -> Iterator[_Definition]:
    for name, value in _assignments(tree):
        calls = list(_chain(value))
        yield _Definition(Candidate(f"{file}:{name}"), name, any(map(_makes_graph, calls)), _names(calls))
    for statement in _at_import(tree.body):
        if isinstance(statement, Function):
            yield _function(f"{file}:{statement.name}", statement, _required(statement))
        elif isinstance(statement, ast.ClassDef):
            methods = {it.name: it for it in statement.body if isinstance(it, Function)}
            to_make = _required(methods["__init__"]) if "__init__" in methods else []
            for name, method in methods.items():
                yield _function(f"{file}:{statement.name}.{name}", method, [*to_make, *_required(method)])


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    for statement in _at_import(tree.body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name):
                yield target.id, statement.value


def _at_import(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            continue
        if isinstance(statement, ast.If | ast.Try):
            yield from _at_import([*statement.body, *statement.orelse])
        else:
            yield statement


def _is_builder(value: ast.expr) -> bool:
    """`StateGraph(...)`, perhaps with calls chained to it."""
    while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        value = value.func.value
    return isinstance(value, ast.Call) and _name(value) == "StateGraph"


def _function(target: str, function: Function, needs: Sequence[str]) -> _Definition:
    if any(ast.unparse(it).startswith("entrypoint") for it in function.decorator_list):
        return _Definition(Candidate(target), function.name, makes_graph=True)
    calls = [call for value in _results(function) for call in _chain(value)]
    return _Definition(
        Candidate(target, needs), function.name, any(map(_makes_graph, calls)), _names(calls), is_function=True
    )


def _results(function: Function) -> list[ast.expr]:
    """What it returns or yields; for a variable, what was assigned to that."""
    nodes = list(ast.walk(function))
    given = [node.value for node in nodes if isinstance(node, ast.Return | ast.Yield) and node.value]
    variables = {ast.unparse(value) for value in given}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if ast.unparse(target) in variables:
                given.append(node.value)
    return given


def _chain(value: ast.expr) -> Iterator[ast.Call]:
    """The call that gives a value; and the one before it, where the last only configures a graph."""
    if isinstance(value, ast.Await):
        yield from _chain(value.value)
    elif isinstance(value, ast.Call):
        yield value
        if isinstance(value.func, ast.Attribute) and value.func.attr == "with_config":
            yield from _chain(value.func.value)


def _name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _names(calls: Sequence[ast.Call]) -> frozenset[str]:
    return frozenset(map(_name, calls)) - {"compile"}


def _makes_graph(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr == "compile":
        return ast.unparse(call.func.value) not in ("re", "regex", "torch")
    return _name(call) in _MAKERS


def _required(function: Function) -> list[str]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += [it for it, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if default is None]
    annotations = {
        it.arg: ast.unparse(it.annotation) if it.annotation else "" for it in required if it.arg not in ("self", "cls")
    }
    roles = roles_of(annotations)
    return [name for name in annotations if name not in roles]
