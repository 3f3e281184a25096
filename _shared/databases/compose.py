"""A database whose host is a service in the project's compose file, and so has no name outside its network."""

import dataclasses
import re
import shlex
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..display.text import listed
from ..errors import Unreadable, WrongCall
from ..settings import Backend
from .compose_files import Service, Stack, compose_folders, services_in
from .urls import PostgresAddress

_URL_HOST = re.compile(r"(^postgresql://(?:[^@/]*@)?)([\w-]+)(?::(\d+))?(?=/|\?|$)")
_KEYWORD_HOST = re.compile(r"(?<!\S)host\s*=\s*'?([\w-]+)'?(?!\S)")
_KEYWORD_PORT = re.compile(r"(?<!\S)port\s*=\s*'?(\d+)")
_SHORT_PORT = re.compile(r"(?:(?:(.*):)?(\d*):)?(\d+)(?:/tcp)?")
_CONTAINERS_ADDRESS = "docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}} {{end}}'"


class _Published(NamedTuple):
    address: str
    port: str  # empty where Docker chooses one


def from_this_host(address: PostgresAddress, backend: Backend) -> PostgresAddress:
    host, port = _host_and_port(address.conninfo)
    if host in (None, "localhost") or backend.environment.get("PGHOSTADDR"):
        return address
    if not (groups := compose_folders(backend)) or _resolves(host):
        return address
    port = port or backend.environment.get("PGPORT") or "5432"
    problems: list[Unreadable] = []
    declared: list[tuple[Stack, Service]] = []
    for folders in groups:
        declared += [(stack, it) for stack, it in services_in(folders, backend, problems) if host in it.hosts]
        if any(_published(service, port) for _, service in declared):
            break
    if not declared and problems:
        raise Unreadable(f"the host {host} in {address.origin} is unknown, and {problems[0].cause}", problems[0].remedy)
    if not declared:
        return address
    stack, published = _the_published_one(declared, f"{host} in {address.origin}", port)
    return dataclasses.replace(
        address,
        conninfo=_moved(address.conninfo, published),
        shown=_moved(address.shown, published),
        origin=f"{address.origin}; {host} by its published port in {' + '.join(stack.files)}",
    )


def application_variables(backend: Backend) -> Iterator[tuple[str, dict[str, str]]]:
    """Where and what, for each service built from this backend. Others, such as a tracer, have their own databases."""
    for folders in compose_folders(backend):
        services = services_in(folders, backend, [])
        built = [(stack, it) for stack, it in services if stack.is_default and it.is_built_from(backend)]
        if built:
            yield from ((f"{stack.files[0]}, service {it.name}", it.variables) for stack, it in built)
            return


def _the_published_one(declared: Sequence[tuple[Stack, Service]], named: str, port: str) -> tuple[Stack, _Published]:
    """A stack that `docker compose up` starts comes before those that need `-f`."""
    publishing = [(stack, found) for stack, service in declared if (found := _published(service, port))]
    fixed = [(stack, found) for stack, found in publishing if found.port]
    fixed = [(stack, found) for stack, found in fixed if stack.is_default] or fixed
    if len({found for _, found in fixed}) > 1:
        choices = listed([f"{found.port} in {stack.files[-1]}" for stack, found in fixed])
        raise WrongCall(f"{named} is published on several ports: {choices}", "give --db the URL with the one in use")
    if fixed:
        return fixed[0]
    stack, service = declared[0]
    compose = shlex.join(["docker", "compose", *(word for file in stack.files for word in ("-f", file))])
    name = shlex.quote(service.name)
    how = "publishes port {} on one that Docker chooses" if publishing else "does not publish port {}"
    raise Unreadable(
        f"{named} is a service in {stack.files[0]} that {how.format(port)}",
        f"""give it ports: ["127.0.0.1:{port}:{port}"], or on Linux run this first: """
        f"export PGHOSTADDR=$({_CONTAINERS_ADDRESS} $({compose} ps -q {name}) | cut -d' ' -f1)",
    )


def _published(service: Service, port: str) -> _Published | None:
    """From `[[ADDRESS:]PUBLISHED:]PORT`, or the long form with `target` and `published`."""
    if service.is_on_host_network:
        return _Published("127.0.0.1", port)
    for entry in service.ports:
        if isinstance(entry, dict):
            address, published, target = (str(entry.get(key) or "") for key in ("host_ip", "published", "target"))
        elif short := _SHORT_PORT.fullmatch(str(entry)):
            address, published, target = short.groups("")
        else:
            continue
        if target == port:
            is_everywhere = address in ("", "0.0.0.0", "::", "[::]")
            return _Published("127.0.0.1" if is_everywhere else address, published if published.isdigit() else "")
    return None


def _host_and_port(conninfo: str) -> tuple[str | None, str | None]:
    if url := _URL_HOST.match(conninfo):
        return url[2], url[3]
    host, port = _KEYWORD_HOST.search(conninfo), _KEYWORD_PORT.search(conninfo)
    return host[1] if host else None, port[1] if port else None


def _moved(conninfo: str, to: _Published) -> str:
    if url := _URL_HOST.match(conninfo):
        return f"{url[1]}{to.address}:{to.port}{conninfo[url.end() :]}"
    return f"{conninfo} host={to.address.strip('[]')} port={to.port}"  # libpq takes the last of each


def _resolves(host: str | None) -> bool:
    try:
        return bool(socket.getaddrinfo(host, None))
    except OSError:
        return False
