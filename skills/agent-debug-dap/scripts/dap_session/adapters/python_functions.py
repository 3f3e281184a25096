"""A project's Python functions by name, from its source. debugpy calls any name placed, and knows no modules."""

import ast
import contextlib
import difflib
import warnings
from collections.abc import Iterator
from pathlib import Path

from _shared.files.project import source_files

_MOST_HOPS = 6


def find(name: str, project: Path) -> list[tuple[str, int]]:
    """The file and line of each `def` that the name stands for: by where it is, or else by imports and aliases."""
    names = {name}
    for _ in range(_MOST_HOPS):
        words = {part for each in names for part in each.split(".")[-2:]}
        found = [
            (file, line)
            for file, module, tree in _modules(project, {each.rpartition(".")[2] for each in names})
            for dotted, line in _functions_in(tree, module)
            if any(dotted.endswith(f".{each.lstrip('.')}") for each in names)
        ]
        if found:
            return found
        bindings = [
            binding
            for _, module, tree in _modules(project, {*words, "import *"})
            for binding in _bindings(tree, module)
        ]
        names = {other for each in names for other in _other_names(each, bindings)}
        if not names:
            break
    return []


def similar(name: str, project: Path) -> list[str]:
    """The dotted names of those with its last part, or with one that is spelt much like it."""
    last = name.rpartition(".")[2]
    root = f"{_dotted(str(project))}."
    known = [dotted for _, module, tree in _modules(project, {last[:3]}) for dotted, _ in _functions_in(tree, module)]
    nearest = difflib.get_close_matches(last, {dotted.rpartition(".")[2] for dotted in known}, n=1, cutoff=0.8)
    return [dotted.removeprefix(root).removeprefix("src.") for dotted in known if dotted.rpartition(".")[2] in nearest]


def _modules(project: Path, words: set[str]) -> Iterator[tuple[str, str, ast.Module]]:
    """The file, dotted path and tree of each that holds one of the words."""
    for file in (path for path in source_files(project) if path.endswith(".py")):
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            source = Path(file).read_bytes()
            if any(word.encode() in source for word in words):
                yield file, _dotted(file.removesuffix(".py")), ast.parse(source)


def _dotted(path: str) -> str:
    return path.replace("/", ".")


def _functions_in(node: ast.AST, prefix: str) -> Iterator[tuple[str, int]]:
    """Each one's dotted name and line, without overloads, which never run."""
    for child in ast.iter_child_nodes(node):
        name = prefix
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            name = f"{prefix.removesuffix('.__init__') if isinstance(node, ast.Module) else prefix}.{child.name}"
        is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        if is_function and not any(ast.unparse(each).endswith("overload") for each in vars(child)["decorator_list"]):
            yield name, vars(child)["lineno"]
        yield from _functions_in(child, name)


def _bindings(tree: ast.Module, module: str) -> Iterator[tuple[str, str]]:
    """Pairs of dotted names that are one thing. After `import *` those are two modules."""
    own = module.removesuffix(".__init__")
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            package = module.rsplit(".", node.level)[0] if node.level else None
            origin = ".".join(filter(None, (package, node.module)))
            for alias in node.names:
                is_all = alias.name == "*"
                yield (own, origin) if is_all else (f"{own}.{alias.asname or alias.name}", f"{origin}.{alias.name}")
        elif isinstance(node, ast.Assign) and node in tree.body and isinstance(node.value, ast.Name | ast.Attribute):
            yield f"{own}.{ast.unparse(node.targets[0])}", f"{own}.{ast.unparse(node.value)}"


def _other_names(name: str, bindings: list[tuple[str, str]]) -> Iterator[str]:
    parts = name.lstrip(".").split(".")
    for length in range(1, len(parts) + 1):
        head = ".".join(parts[:length])
        for bound, target in bindings:
            if bound.endswith(f".{head}"):
                yield ".".join([target, *parts[length:]])
