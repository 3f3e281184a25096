"""The MCP servers that flags, settings and clients' files name."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _shared.errors import WrongCall
from _shared.files.small import read_json
from _shared.settings import Backend

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_CLIENTS_FOLDERS = (".cursor", ".vscode", ".gemini", ".claude")  # their servers start in the project


@dataclass(frozen=True)
class Server:
    name: str
    entry: Any  # a command line, or its entry in a file
    folder: Path

    @property
    def is_disabled(self) -> bool:
        return isinstance(self.entry, dict) and bool(self.entry.get("disabled") or self.entry.get("enabled") is False)

    def command(self, environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """With the environment to run it in."""
        known = {**environment, "workspaceFolder": str(self.folder), "userHome": str(Path.home())}

        def value(variable: re.Match[str]) -> str:
            return known.get(variable[1]) or (variable[0] if variable[2] is None else variable[2])

        try:
            if isinstance(self.entry, str):
                program, *arguments = shlex.split(self.entry)
                return [program, *arguments], dict(environment)
            words = [_VARIABLE.sub(value, word) for word in (self.entry["command"], *self.entry.get("args", ()))]
            own = {
                key: os.path.expandvars(_VARIABLE.sub(value, text)) for key, text in self.entry.get("env", {}).items()
            }
            return words, {**environment, **own}
        except (LookupError, TypeError, ValueError, AttributeError):
            raise WrongCall(
                f"the MCP server {self.name!r} has no command that can be run",
                "only stdio servers are started; save another's tools/list reply, and give it with --tools",
            ) from None


def servers_in_settings(backend: Backend) -> list[Server]:
    setting = backend.settings.get("mcp_servers")
    return [Server(name, entry, setting.base) for name, entry in setting.value.items()] if setting else []


def flagged_servers(commands: Sequence[str], config_file: str | None) -> list[Server]:
    servers: list[Server] = []
    for given in commands:
        named = re.fullmatch(r"([\w.-]+)=(.+)", given, re.DOTALL)
        name, command = named.groups() if named else (f"server{len(servers) + 1}", given)
        servers.append(Server(name, command, Path.cwd()))
    if config_file:
        config = read_json(f"@{config_file}", config_file)
        entries = config.get("mcpServers") or config.get("servers") if isinstance(config, dict) else None
        if not isinstance(entries, dict):
            raise WrongCall(f"{config_file} has no mcpServers", "give a file such as .mcp.json")
        folder = Path(config_file).resolve().parent
        folder = folder.parent if folder.name in _CLIENTS_FOLDERS else folder
        servers += [Server(name, entry, folder) for name, entry in entries.items()]
    return servers
