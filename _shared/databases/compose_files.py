"""A project's compose files, as Compose would put them together."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Unreadable, require
from ..files import env
from ..files.decoding import read_text
from ..settings import Backend

_FILES = "*compose*.y*ml"
_USUAL_PARTS = re.compile(r"[._-]?(?:docker-)?compose[._-]?|\.?ya?ml$")
_NOT_FOR_DEVELOPMENT = re.compile(r"(?<![a-z])(tests?|ci|e2e|examples?|node_modules|venv)(?![a-z])")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?:(:?)([-?+])([^${}]*))?\}")
_DEEPEST = 8  # of files that include or extend each other


@dataclass
class Service:
    name: str
    hosts: set[str]  # the names that other services reach it by
    ports: list[Any] = field(default_factory=list)  # as written; an override's come first
    variables: dict[str, str] = field(default_factory=dict)
    built_from: Path | None = None
    is_on_host_network: bool = False

    def is_built_from(self, backend: Backend) -> bool:
        return self.built_from is not None and _are_nested(self.built_from, backend.root)


@dataclass(frozen=True)
class Stack:
    files: Sequence[str]  # as `-f` takes them, from the backend's folder
    is_default: bool  # what `docker compose up` starts in its folder
    services: Mapping[str, Service]


class _Replacing(list[Any]):
    """A list tagged `!override` or `!reset`, which takes the place of an earlier file's."""


def compose_folders(backend: Backend) -> list[list[Path]]:
    """In groups, the nearest first: its own folder, each above it in its repository, then all those further down."""
    below = {
        path.parent
        for folder in backend.folders_upwards
        for pattern in (f"*/{_FILES}", f"*/*/{_FILES}")
        for path in folder.glob(pattern)
        if not _NOT_FOR_DEVELOPMENT.search(str(path.parent.relative_to(folder)))
    }
    groups = [[folder] for folder in backend.folders_upwards if any(folder.glob(_FILES))]
    return [group for group in (*groups, sorted(below - set(backend.folders_upwards))) if group]


def services_in(folders: Sequence[Path], backend: Backend, problems: list[Unreadable]) -> list[tuple[Stack, Service]]:
    """A stack that cannot be read is added to `problems`, as it may not be the one that matters."""
    stacks = (stack for folder in folders for stack in _stacks_in(folder, backend, problems))
    return [(stack, service) for stack in stacks for service in stack.services.values()]


def _stacks_in(folder: Path, backend: Backend, problems: list[Unreadable]) -> Iterator[Stack]:
    """The base file with its override; and the base file with each other one, such as `compose.dev.yaml`."""
    by_variant: dict[str, Path] = {}
    for path in sorted(folder.glob(_FILES)):
        variant = _USUAL_PARTS.sub("", path.name)
        if not _NOT_FOR_DEVELOPMENT.search(variant):
            by_variant.setdefault(variant, path)
    if not by_variant:
        return
    beside = env.read(folder / ".env", backend.process_environment) if (folder / ".env").is_file() else {}
    variables = {**backend.environment, **beside, **backend.process_environment}
    base = [by_variant.pop("")] if "" in by_variant else []
    default = [*base, by_variant.pop("override")] if "override" in by_variant else base
    for paths in filter(None, (default, *([*base, path] for path in by_variant.values()))):
        services: dict[str, Service] = {}
        try:
            for path in paths:
                _add_file(path, services, variables, _DEEPEST)
        except Unreadable as error:
            problems.append(error)
            continue
        built = [service for service in services.values() if service.built_from]
        is_anothers = built and not any(service.is_built_from(backend) for service in built)
        if _are_nested(folder, backend.root) or not is_anothers:
            yield Stack([os.path.relpath(path, backend.root) for path in paths], paths is default, services)


def _add_file(path: Path, services: dict[str, Service], variables: Mapping[str, str], depth: int) -> None:
    document = _document(path, variables) if depth else {}
    for included in _listed(document.get("include")):
        for name in _listed(included.get("path") if isinstance(included, dict) else included):
            _add_file(path.parent / str(name), services, variables, depth - 1)
    for name in _mapping(document.get("services")):
        service = services.setdefault(str(name), Service(str(name), {str(name)}))
        for written in _with_extended(path, document, name, variables, depth):
            _apply(written, service, path.parent)


def _with_extended(
    path: Path, document: Mapping[str, Any], name: Any, variables: Mapping[str, str], depth: int
) -> Iterator[Mapping[str, Any]]:
    """What a service extends, and then the service itself."""
    written = _mapping(_mapping(document.get("services")).get(name))
    extended = written.get("extends")
    extended = {"service": extended} if isinstance(extended, str) else _mapping(extended)
    if extended and depth:
        other = path.parent / str(extended.get("file", path.name))
        yield from _with_extended(
            other, _document(other, variables), str(extended.get("service")), variables, depth - 1
        )
    yield written


def _apply(written: Mapping[str, Any], service: Service, folder: Path) -> None:
    service.hosts |= {str(written[key]) for key in ("container_name", "hostname") if key in written}
    for network in _mapping(written.get("networks")).values():
        service.hosts |= {*map(str, _listed(_mapping(network).get("aliases")))}
    ports = written.get("ports")
    service.ports = _listed(ports) + ([] if isinstance(ports, _Replacing) else service.ports)
    variables = written.get("environment")
    if isinstance(variables, list):
        variables = dict(str(item).split("=", 1) for item in variables if "=" in str(item))
    service.variables |= {str(name): str(value) for name, value in _mapping(variables).items() if value is not None}
    if build := written.get("build"):
        service.built_from = (folder / str(build.get("context", ".") if isinstance(build, dict) else build)).resolve()
    service.is_on_host_network |= written.get("network_mode") == "host"


def _document(path: Path, variables: Mapping[str, str]) -> Mapping[str, Any]:
    if not path.is_file():
        return {}
    yaml = require("yaml", "pyyaml")
    loader: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})  # only that one allows tabs
    loader.add_constructor("tag:yaml.org,2002:str", lambda _, node: interpolated(node.value, variables))
    loader.add_constructor("!reset", lambda *_: _Replacing())
    loader.add_constructor("!override", _overriding)
    try:
        return _mapping(yaml.load(read_text(path), loader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # its text would quote the line, which may hold a secret
        where = f" at line {mark.line + 1}" if mark else ""
        raise Unreadable(f"{path} is not valid YAML{where}", "correct it, or give --db") from None


def _overriding(loader: Any, node: Any) -> Any:
    if node.id == "sequence":
        return _Replacing(loader.construct_sequence(node, deep=True))
    return loader.construct_mapping(node, deep=True) if node.id == "mapping" else node.value


def interpolated(text: str, variables: Mapping[str, str]) -> str:
    """`$A`, `${A}`, `${A:-default}`, `${A:?message}` and `${A:+other}`, with or without the colon, and nested."""

    def value(found: re.Match[str]) -> str:
        own = variables.get(found[1] or found[2])
        is_set = bool(own) if found[3] else own is not None
        if found[4] == "+":
            return found[5] if is_set else ""
        return (own or "").replace("$", "\0") if is_set or found[4] != "-" else found[5]

    text, count = text.replace("$$", "\0"), 1  # a dollar sign that is not to be read again
    while count:
        text, count = _VARIABLE.subn(value, text)
    return text.replace("\0", "$")


def _are_nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]
