"""The MCP servers that flags, settings and clients' files name. Each is asked over stdio for its tools, and no more."""

import contextlib
import json
import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _shared.errors import Unreadable, WrongCall
from _shared.files.decoding import read_json
from _shared.host import processes
from _shared.host.children import ending_with_us
from _shared.settings import Backend

_CLIENT = {"name": "agent-debug-skills", "version": "1"}
_HANDSHAKE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": _CLIENT}
_META = {  # since 2026-07-28 there is no handshake, and each request says this
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_NO_SUCH_METHOD = -32601
_MAX_REPLY = 50_000_000
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_CLIENTS_FOLDERS = (".cursor", ".vscode", ".gemini", ".claude")  # their servers start in the project


def list_tools(
    name: str, command: Sequence[str], environment: Mapping[str, str], folder: Path, timeout: float
) -> list[Any]:
    with tempfile.TemporaryFile() as log:
        try:
            with _started(command, environment, folder, log) as process:
                return _Session(process, time.monotonic() + timeout).tools()
        except (OSError, ValueError, LookupError, TypeError) as error:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            said = log.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = f"the MCP server {name!r} gave no tool list: {error}{''.join(f'; it said: {it}' for it in said)}"
            raise Unreadable(cause, "run its command by hand, or raise --timeout") from None


@contextlib.contextmanager
def _started(command: Sequence[str], environment: Mapping[str, str], folder: Path, log: Any) -> Iterator[Any]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
    with (
        ending_with_us(is_group=True) as watched,
        subprocess.Popen(
            command, env=environment, cwd=folder, start_new_session=True, preexec_fn=watched, **pipes
        ) as process,
    ):
        try:
            yield process
        finally:
            _end_group(process.pid)


def _end_group(leader: int) -> None:
    """The whole group, since npx and uvx leave a child. The leader is reaped only later, so its pid is still ours."""
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGTERM)
    give_up = time.monotonic() + 1
    while processes.find_process(leader) and time.monotonic() < give_up:
        time.sleep(0.01)
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


class _Refused(ValueError):
    def __init__(self, method: str, error: Any) -> None:
        super().__init__(f"{method} failed with {error}")
        self.code = error.get("code") if isinstance(error, dict) else None


class _Session:
    def __init__(self, process: Any, deadline: float) -> None:
        self.process, self.deadline = process, deadline
        self.unread = b""
        self.sent = 0

    def tools(self) -> list[Any]:
        """The handshake is tried first: a new server refuses it at once, and an old one may hang on anything else."""
        try:
            self._ask("initialize", _HANDSHAKE)
            self._send({"method": "notifications/initialized"})
            common = {}
        except _Refused:
            common = {"_meta": _META}
        try:
            page = self._ask("tools/list", common)
        except _Refused as refusal:
            if refusal.code == _NO_SUCH_METHOD:  # it offers only resources or prompts
                return []
            raise
        tools, cursors = list(page["tools"]), [None]
        while (cursor := page.get("nextCursor")) not in cursors:  # an empty one is a cursor too
            cursors.append(cursor)
            page = self._ask("tools/list", {**common, "cursor": cursor})
            tools += page["tools"]
        return tools

    def _send(self, message: dict[str, Any]) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _ask(self, method: str, parameters: dict[str, Any]) -> Any:
        self.sent += 1
        self._send({"id": self.sent, "method": method, "params": parameters})
        while True:
            message = self._next()
            if "method" in message and "id" in message:  # its own request, which it may wait for
                refusal = {"error": {"code": _NO_SUCH_METHOD, "message": "not supported"}}
                self._send({"id": message["id"], **({"result": {}} if message["method"] == "ping" else refusal)})
            elif message.get("id") == self.sent:
                if "error" in message:
                    raise _Refused(method, message["error"])
                return message["result"]

    def _next(self) -> dict[str, Any]:
        while b"\n" not in self.unread:
            left = self.deadline - time.monotonic()
            if left <= 0 or not select.select([self.process.stdout], [], [], left)[0]:
                raise TimeoutError("it did not answer in time")
            if not (piece := self.process.stdout.read(1 << 20)) or len(self.unread) > _MAX_REPLY:
                raise ValueError("its reply is too long" if piece else "it ended")
            self.unread += piece
        line, _, self.unread = self.unread.partition(b"\n")
        with contextlib.suppress(ValueError, RecursionError):  # many print a banner
            if isinstance(message := json.loads(line), dict):
                return message
        return {}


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
