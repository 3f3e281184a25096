"""The tools that exist: in the backend's graph, in files, or on MCP servers."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from _shared.backend.graphs import LazyGraph
from _shared.backend_imports import running
from _shared.errors import SkillError, Unreadable, WrongCall
from _shared.files.decoding import read_json
from _shared.settings import Backend

from . import mcp_client
from .mcp_client import Server, flagged_servers, servers_in_settings

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_QUALIFIED = re.compile(r"(?:mcp__)?(.+?)(?:__|[./:])(.+)")


@dataclass(frozen=True)
class Tool:
    name: str
    home: str  # the server, file or node that has it
    schema: Any
    is_served: bool = False  # `home` is a server's name, which clients put before the tool's
    is_in_graph: bool = False


@dataclass(frozen=True)
class ToolSources:
    """What flags say of where the tools are. Where they name nothing, the settings and the graph are asked."""

    files: Sequence[str]
    servers: Sequence[str]
    server_config: str | None
    names_graph: bool
    no_graph: bool


@dataclass
class Catalogue:
    tools: dict[str, list[Tool]] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)
    is_named: bool = True  # False: a graph that was found, and may not be the one that made the calls
    unasked: list[str] = field(default_factory=list)  # servers whose tools are not known
    _qualified: dict[str, Tool | None] = field(default_factory=dict)  # asked only once all are added

    def may_lack(self, called: str) -> bool:
        """Whether the tool may be on a server that could not be asked."""
        server = re.fullmatch(r"mcp__(.+?)__.+", called)
        return any(server is None or _plain(server[1]) == _plain(name) for name in self.unasked)

    def add(self, origin: str, tools: list[Tool]) -> None:
        self.origins.append(f"{len({tool.name for tool in tools}):,} from {origin}")
        for tool in tools:
            self.tools.setdefault(tool.name, []).append(tool)

    def find(self, called: str) -> Tool | None:
        if called in self.tools:
            return self.tools[called][0]
        if called not in self._qualified:
            self._qualified[called] = self._find_qualified(called)
        return self._qualified[called]

    def _find_qualified(self, called: str) -> Tool | None:
        for tool in (tool for tools in self.tools.values() for tool in tools if called.endswith(tool.name)):
            prefix = called.removesuffix(tool.name)
            is_qualified = prefix.endswith(("_", ".", "/", ":", "-"))
            if is_qualified and _plain(prefix) in (_plain(tool.home), f"mcp{_plain(tool.home)}"):
                return tool
            # A file does not say what its server is called.
            if not tool.is_served and re.fullmatch(r"mcp__.+__", prefix):
                return tool
        return None

    def nearest(self, called: str) -> Tool | None:
        """The same name on another server, if there is one."""
        bare = found[2] if (found := _QUALIFIED.fullmatch(called)) else called
        name = nearest_name(bare, list(self.tools))
        return self.tools[name][0] if name else None


def nearest_name(called: str, names: list[str]) -> str | None:
    """By shared words as well as by spelling: an invented name is often a real one's words in another order."""

    def likeness(name: str) -> float:
        ours, theirs = (sorted(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+", it[:200]), key=str.lower) for it in (called, name))
        pairs = ((called[:200], name), ("_".join(ours), "_".join(theirs)))
        return max(difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio() for a, b in pairs)

    best = max(names, key=likeness, default=None)
    return best if best and likeness(best) >= 0.4 else None


def find_catalogue(backend: Backend, sources: ToolSources) -> Catalogue:
    catalogue = Catalogue()
    is_flagged = bool(sources.files or sources.servers or sources.server_config or sources.names_graph)
    paths = [Path(name).expanduser() for name in sources.files]
    if not is_flagged and (setting := backend.settings.get("tools")):
        paths = [setting.base / name for name in setting.values]
    for path in paths:
        if not (tools := list(_definitions(read_json(f"@{path}", str(path)), path.stem))):
            raise Unreadable(f"{path} defines no tools", "give OpenAI or Anthropic `tools`, or an MCP tools/list reply")
        catalogue.add(path.name, tools)
    servers = flagged_servers(sources.servers, sources.server_config) if is_flagged else servers_in_settings(backend)
    _add_servers(catalogue, backend, servers)
    if sources.names_graph or not is_flagged:
        catalogue.is_named = bool(sources.names_graph or catalogue.origins)
        _add_graph(catalogue, backend, sources)
    return catalogue


def _add_graph(catalogue: Catalogue, backend: Backend, sources: ToolSources) -> None:
    with contextlib.ExitStack() as exits:
        lazy = LazyGraph(backend, exits, disabled=sources.no_graph)
        if (graph := lazy.get()) is None:
            return
        with running(backend, "reading the graph's tools"):
            tools = list(_in_graph(graph))
        if tools:
            catalogue.add(lazy.label, tools)
        elif sources.names_graph:
            raise WrongCall(f"{lazy.label} has no ToolNode", "give the tools with --tools FILE")


def _add_servers(catalogue: Catalogue, backend: Backend, servers: list[Server]) -> None:
    """A server that cannot be asked is a note, unless that leaves no list at all."""
    errors = []
    for server in servers:
        if server.is_disabled:
            catalogue.origins.append(f"0 from the MCP server {server.name}, which is disabled and was not started")
            continue
        try:
            command, environment = server.command(backend.environment)
            listed = mcp_client.list_tools(server.name, command, environment, server.folder, backend.timeout)
        except SkillError as error:
            errors.append(error)
            catalogue.unasked.append(server.name)
            catalogue.origins.append(f"none, since {error.cause}")
        else:
            catalogue.add(f"the MCP server {server.name}", list(_definitions(listed, server.name, is_served=True)))
    if errors and not catalogue.tools:
        raise errors[0]


def _definitions(document: Any, home: str, is_served: bool = False) -> Iterator[Tool]:
    if isinstance(document, dict):
        inner = [document[key] for key in ("result", "tools", "functions") if key in document]
        if not inner and "name" not in document:  # lists by server
            for server, tools in document.items():
                yield from _definitions(tools, server, is_served=True) if isinstance(tools, list | dict) else ()
        for tools in inner:
            yield from _definitions(tools, home, is_served)
    for item in document if isinstance(document, list) else ():
        if isinstance(item, str):
            item = {"name": item}
        elif isinstance(item, dict):
            item = item.get("function", item.get("custom", item))
        if isinstance(item, dict) and isinstance(item.get("name"), str):
            yield Tool(item["name"], home, next((item[key] for key in _SCHEMA_KEYS if key in item), None), is_served)


def _in_graph(graph: Any) -> Iterator[Tool]:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    for path, inner in [("", graph), *graph.get_subgraphs(recurse=True)]:
        for name, node in getattr(inner, "nodes", {}).items():
            runnable = getattr(node, "bound", None)
            holders = (
                runnable,
                getattr(runnable, "runnable", None),
                getattr(runnable, "bound", None),
            )  # with fallbacks
            for tool in (tool for it in holders for tool in getattr(it, "tools_by_name", {}).values()):
                schema = convert_to_openai_tool(tool)["function"].get("parameters")
                yield Tool(
                    tool.name, f"node {path.replace('|', '/')}/{name}".replace(" /", " "), schema, is_in_graph=True
                )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
