"""Which database the backend uses. Several candidates are listed, never guessed between."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

from ..display.text import listed
from ..errors import SkillError, WrongCall
from ..files import env
from ..files.decoding import read_text
from ..settings import Backend, Setting
from .compose import application_variables, from_this_host
from .postgres import Postgres
from .sqlite import Sqlite
from .urls import Address, PostgresAddress, SqliteAddress, is_database_url, parse_address

_URL_VARIABLE = re.compile(
    r"((LANGGRAPH|AGENT|APP)_)?(CHECKPOINT(S|ER)?_?)?(DATABASE|DB|POSTGRES(QL)?(_DB)?|PG)?_?"
    r"(URL|URI|DSN|CONN(ECTION)?(_STR(ING)?)?)"
)
_SQLITE_VARIABLE = re.compile(r"(LANGGRAPH_)?(SQLITE|CHECKPOINT(S|ER)?)(_DB|_SQLITE)?(_PATH|_FILE)?|(DB|DATABASE)_PATH")
_LIBPQ_VARIABLE = re.compile(
    r"PG(HOST|HOSTADDR|PORT|DATABASE|USER|PASSWORD|PASSFILE|SERVICE(FILE)?|OPTIONS|SSL\w+|CHANNELBINDING|CONNECT_TIMEOUT)"
)
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_YAML_FILES = ("config.y*ml", "conf.y*ml", "settings.y*ml", "config/*.y*ml")
_YAML_SCALAR = re.compile(r"""^( *)([\w-]+):[ \t]*["']?([^\s"'#][^\s"']*)?""", re.MULTILINE)


def find_database(backend: Backend) -> Address | None:
    return stated_database(backend) or last_resort_database(backend)


def stated_database(backend: Backend) -> Address | None:
    """The one that the flag, the settings or the backend's own configuration name."""
    backend = _without_blank_variables(backend.checkout)
    address = _named_database(backend)
    return _as_reached(_with_disagreement(address, backend), backend) if address else None


def last_resort_database(backend: Backend) -> Address | None:
    backend = _without_blank_variables(backend.checkout)
    address = _only_one(_as_a_last_resort(backend))
    return _as_reached(address, backend) if address else None


def _without_blank_variables(backend: Backend) -> Backend:
    exported = {name: value for name, value in backend.process_environment.items() if value.strip()}
    if exported == backend.process_environment:
        return backend
    return dataclasses.replace(backend, process_environment=exported)


def _as_reached(address: Address, backend: Backend) -> Address:
    return from_this_host(address, backend) if isinstance(address, PostgresAddress) else address


def _named_database(backend: Backend) -> Address | None:
    """The flag or setting; else the first kind of place that names any database."""
    if setting := backend.settings.get("db"):
        value = setting.value if setting.from_flag else env.expand(setting.value, backend.environment)
        if not value:
            raise WrongCall(f"{setting.origin}: {setting.value} is not set", "export it, or put it in .env")
        return parse_address(Setting(value, setting.origin, setting.base))
    searches = (_in_environment, _in_stage_files, _in_yaml, _in_folder, _in_libpq_variables)
    return next(filter(None, (_only_one(search(backend)) for search in searches)), None)


def _only_one(candidates: Iterator[Setting]) -> Address | None:
    found: dict[str, Address] = {}
    for address in map(parse_address, candidates):
        found.setdefault(address.identity, address)
    if len(found) > 1:
        choices = "; ".join(f"{address.shown} ({address.origin})" for address in found.values())
        raise WrongCall(
            f"{len(found)} databases were found: {choices}",
            'choose with --db or --env-file, or set db = "${VARIABLE}" under [tool.agent-debug]',
        )
    return next(iter(found.values()), None)


def connect(
    backend: Backend, address: Address, exits: contextlib.ExitStack, *, may_write: bool = False
) -> Postgres | Sqlite:
    """A connection, read-only unless it `may_write`, which `exits` closes."""
    # libpq completes a URL from PGPASSWORD, PGSSLMODE and the like, and the backend may keep those in .env.
    for name in filter(_LIBPQ_VARIABLE.fullmatch, backend.environment):
        values = (variables.get(name) for variables in (backend.environment, *backend.env_files.values()))
        if value := next(filter(None, values), None):
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
    database: Postgres | Sqlite
    if isinstance(address, PostgresAddress):
        database = Postgres(address, backend.timeout, may_write=may_write)
    elif isinstance(address, SqliteAddress):
        database = Sqlite(address)
    else:
        raise WrongCall(f"{address.shown} has no tables", "give --db a postgresql:// URL or a SQLite file")
    exits.callback(database.close)
    return database


def connect_postgres(backend: Backend, exits: contextlib.ExitStack, *, may_write: bool = False) -> Postgres:
    """For what only Postgres has."""
    address = find_database(backend)
    if not isinstance(address, PostgresAddress):
        found = f"{address.shown} is not Postgres" if address else f"no Postgres database was found for {backend.root}"
        raise WrongCall(found, "give --db a postgresql:// URL, or --backend the folder of your application")
    database = connect(backend, address, exits, may_write=may_write)
    assert isinstance(database, Postgres)
    return database


def _in_environment(backend: Backend) -> Iterator[Setting]:
    process = backend.process_environment
    yield from _in_variables(backend, process, "the environment", backend.environment)
    for name, variables in backend.env_files.items():
        # An exported variable overrides the file's, for the backend as for us.
        own = {key: value for key, value in variables.items() if key not in process}
        yield from _in_variables(backend, own, name, {**backend.environment, **own})


def _with_disagreement(address: Address, backend: Backend) -> Address:
    """A variable left over in a shell is a common way to read the wrong database."""
    if backend.is_flagged("db"):
        return address
    exported = backend.process_environment
    for file, variables in backend.env_files.items():
        overriding = [name for name, value in variables.items() if exported.get(name, value) != value]
        theirs = _without(overriding, backend)
        if theirs and theirs.identity != address.identity:
            telling = [name for name in overriding if _without([name], backend) not in (None, address)]
            overrides = f"exported {listed(telling or overriding)} overrides {theirs.shown} in {file}"
            return dataclasses.replace(address, origin=f"{address.origin}; {overrides}")
    return address


def _without(names: Sequence[str], backend: Backend) -> Address | None:
    """The database that would be read if these variables were not exported."""
    rest = {name: value for name, value in backend.process_environment.items() if name not in names}
    try:
        return _named_database(dataclasses.replace(backend, process_environment=rest)) if names else None
    except SkillError:
        return None


def _in_libpq_variables(backend: Backend) -> Iterator[Setting]:
    if file := next((name for name, variables in backend.env_files.items() if variables.get("PGDATABASE")), None):
        yield _of_libpq_variables(backend, file)


def _of_libpq_variables(backend: Backend, place: str) -> Setting:
    user, host, port, database = (backend.environment.get(f"PG{it}", "") for it in ("USER", "HOST", "PORT", "DATABASE"))
    login = f"{quote(user, safe='')}@" if user else ""
    server = quote(host, safe=",") + (f":{port}" if port else "")
    return Setting(f"postgresql://{login}{server}/{quote(database)}", f"PG* in {place}", backend.root)


def _as_a_last_resort(backend: Backend) -> Iterator[Setting]:
    """These may be for other data than the agent's, so they count only where no graph or trace could answer."""
    if backend.langgraph_json or backend.settings.keys() & {"graph", "traces"} or any(backend.root.glob("traces.*")):
        return
    name = "SQLALCHEMY_DATABASE_URI"
    if is_database_url(url := backend.environment.get(name, "")):
        yield Setting(url, name, backend.root)
    elif backend.environment.get("PGDATABASE"):
        yield _of_libpq_variables(backend, "the environment")
    elif above := list(_in_env_file_above(backend)):
        yield from above
    else:
        for place, variables in application_variables(backend):
            # A SQLite file's path there is the container's.
            yield from (
                it for it in _in_variables(backend, variables, place, variables) if it.value.startswith("postgres")
            )


def _in_env_file_above(backend: Backend) -> Iterator[Setting]:
    """python-dotenv looks upwards, where the backend has no .env of its own."""
    paths = [folder / ".env" for folder in backend.folders_upwards if (folder / ".env").is_file()]
    for path in paths[:1]:
        variables = env.read(path, backend.process_environment)
        for setting in _in_variables(backend, variables, os.path.relpath(path, backend.root), variables):
            yield dataclasses.replace(setting, base=path.parent)


def _in_stage_files(backend: Backend) -> Iterator[Setting]:
    if "env_file" not in backend.settings:
        for name, variables in backend.other_env_files.items():
            yield from _in_variables(backend, variables, name, {**backend.environment, **variables})


def _in_variables(backend: Backend, own: Mapping[str, str], place: str, seen: Mapping[str, str]) -> Iterator[Setting]:
    for name, value in own.items():
        if _names_a_database(name, value):
            yield Setting(value, f"{name} in {place}", backend.root)
    database = "POSTGRES_DB" if seen.get("POSTGRES_DB") else "POSTGRES_DATABASE"
    # Without a host, these variables beside a URL are only there to set up a Postgres container.
    is_used = seen.get("POSTGRES_HOST") or not any(_names_a_database(*variable) for variable in seen.items())
    if own.get(database) and is_used:
        user, password, host, port = (seen.get(f"POSTGRES_{part}", "") for part in ("USER", "PASSWORD", "HOST", "PORT"))
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
        # A backend that puts a socket's folder into a URL has it percent-encoded already.
        server = f"{quote(unquote(host) or 'localhost', safe='')}:{port or 5432}"
        yield Setting(f"postgresql://{login}{server}/{quote(own[database])}", f"POSTGRES_* in {place}", backend.root)


def _names_a_database(name: str, value: str) -> bool:
    if not value.strip():
        return False
    if _SQLITE_VARIABLE.fullmatch(name):
        return value.endswith(_SQLITE_SUFFIXES) or is_database_url(value) or name == "SQLITE_DB_PATH"
    return bool(_URL_VARIABLE.fullmatch(name)) and (is_database_url(value) or "dbname=" in value)


def _in_yaml(backend: Backend) -> Iterator[Setting]:
    """Scalars are found by their lines: the backend may have no YAML parser, and we need no more than this."""
    for folder in backend.folders:
        for path in sorted(path for pattern in _YAML_FILES for path in folder.glob(pattern)):
            if "example" in path.name:
                continue
            above: list[tuple[int, str]] = []
            for indent, key, written in _YAML_SCALAR.findall(read_text(path)):
                above = [*(level for level in above if level[0] < len(indent)), (len(indent), key)]
                name = ".".join(key for _, key in above)
                value = env.expand(written, backend.environment)
                is_sqlite = value.endswith(_SQLITE_SUFFIXES) and re.search("checkpoint|sqlite|database", name + value)
                if is_database_url(value) or is_sqlite:
                    yield Setting(value, f"{name} in {path.relative_to(folder)}", backend.root)


def _in_folder(backend: Backend) -> Iterator[Setting]:
    for pattern in ("checkpoint*", "data/checkpoint*"):
        for path in sorted(backend.root.glob(pattern)):
            if path.suffix in _SQLITE_SUFFIXES:
                yield Setting(str(path), "found in the backend's folder", backend.root)
