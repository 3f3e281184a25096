"""A database whose host is a service in the project's compose file, and so has no name outside its network."""

import dataclasses
import os
import re
import socket
from collections.abc import Iterator

from ..errors import Unreadable
from ..files.env import expand
from ..files.small import read_text
from ..settings import Backend
from .urls import PostgresAddress

_FILES = ("compose*.y*ml", "docker-compose*.y*ml", "docker/*compose*.y*ml")
_HOST = re.compile(r"(^postgresql://(?:[^@/]*@)?)([\w-]+)(?::(\d+))?(?=/|\?|$)")
_CONTAINERS_ADDRESS = "docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}} {{end}}'"


def from_this_host(address: PostgresAddress, backend: Backend) -> PostgresAddress:
    named = _HOST.match(address.conninfo)
    if named is None or named[2] == "localhost" or backend.environment.get("PGHOSTADDR"):
        return address
    host, port = named[2], named[3] or "5432"
    declared = list(_services(backend))
    services = [(file, name, body) for file, name, body in declared if _is_called(host, name, body)]
    if not services or _resolves(host):
        return address
    names = {name for _, name, _ in services}
    for file, _, body in (service for service in declared if service[1] in names):  # an override may publish
        if published := _published(expand(body, backend.environment), port):
            conninfo, shown = (_HOST.sub(rf"\g<1>{published}", it) for it in (address.conninfo, address.shown))
            origin = f"{address.origin}; {host} by its published port in {file}"
            return dataclasses.replace(address, conninfo=conninfo, shown=shown, origin=origin)
    file, name, _ = services[0]
    raise Unreadable(
        f"{host} in {address.origin} is a service in {file} that does not publish port {port}",
        f"""add ports: ["127.0.0.1:{port}:{port}"] to it, or on Linux run this first: """
        f"export PGHOSTADDR=$({_CONTAINERS_ADDRESS} $(docker compose -f {file} ps -q {name}) | cut -d' ' -f1)",
    )


def _services(backend: Backend) -> Iterator[tuple[str, str, str]]:
    """Each one's file, name and text. The backend may have no YAML parser, and indentation tells enough."""
    paths = [path for folder in backend.folders for pattern in _FILES for path in folder.glob(pattern)]
    for path in sorted(paths, key=lambda path: len(path.name)):
        text = re.sub(r"(?m)(^|\s)#.*", "", read_text(path))
        if section := re.search(r"(?m)^services: *\n(?: *\n)*(( +).*\n?(?: .*\n?|\n)*)", text):
            indent = section[2]
            for name, body in re.findall(
                rf"(?m)^{indent}[\"']?([\w.-]+)[\"']?:.*\n((?:{indent} .*\n?| *\n)*)", section[1]
            ):
                yield os.path.relpath(path, backend.root), name, body


def _is_called(host: str, name: str, body: str) -> bool:
    return host == name or bool(re.search(rf"(?m)(container_name|hostname): *[\"']?{re.escape(host)}[\"']? *$", body))


def _published(service: str, port: str) -> str | None:
    """From `[ADDRESS:]PUBLISHED:PORT`, or the long form with `target` and `published`."""
    ports = re.search(r"(?m)^( +)ports:(.*\n?(?:\1[ -].*\n?| *\n)*)", service)
    for entry in re.split(r"(?m)^ *- ", ports[2]) if ports else ():
        short = re.search(rf"(?:(\d+\.[\d.]+):)?(\d+):{port}(?!\d|/udp)", entry)
        long = re.search(rf"target: *[\"']?{port}\b", entry) and re.search(r"()published: *[\"']?(\d+)", entry)
        if found := short or long:
            return f"{found[1] if found[1] not in (None, '', '0.0.0.0') else '127.0.0.1'}:{found[2]}"
    return None


def _resolves(host: str) -> bool:
    try:
        return bool(socket.getaddrinfo(host, None))
    except OSError:
        return False
