"""Connection strings as applications spell them, turned into what libpq or SQLite takes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote, unquote

from ..display.masking import MASK, mask_text
from ..errors import WrongCall
from ..settings import Setting

_POSTGRES_URL = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_KEYWORDS = re.compile(r"(^|\s)(host|hostaddr|dbname|service)\s*=")
_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?://(?:/)?([^?]*)")
# The last @ ends the password, which may hold any character, unless that @ is in the query.
_CREDENTIALS = re.compile(r"([^:/?]*):(?!\d+(?:/[^@?]*)?\?)(.*)@((?:[^@?]*)(?:\?.*)?)", re.DOTALL)
_STORE_SCHEMES = {"http": "http", "https": "http", "redis": "redis", "rediss": "redis"}
_STORE_SCHEMES |= {"mongodb": "mongodb", "mongodb+srv": "mongodb"}
_SCHEMA_PARAMETERS = ("schema", "currentSchema", "search_path")
_LIBPQ_PARAMETER = re.compile(
    r"host(addr)?|port|dbname|user|password|passfile|options|service|replication|requirepeer|require_auth|requiressl"
    r"|(fallback_)?application_name|connect_timeout|client_encoding|keepalives(_idle|_interval|_count)?|tcp_user_timeout"
    r"|ssl(mode|negotiation|compression|cert|certmode|key|password|rootcert|crl|crldir|sni|_m(in|ax)_protocol_version)"
    r"|channel_binding|gss(encmode|lib|delegation)|krbsrvname|target_session_attrs|load_balance_hosts|oauth_\w+"
)
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "on": "require"}
_SSL_MODES |= dict.fromkeys(("false", "0", "off"), "disable")


@dataclass(frozen=True)
class PostgresAddress:
    kind: ClassVar[str] = "postgres"

    conninfo: str = field(repr=False)
    shown: str
    origin: str
    password: str = field(default="", repr=False)
    schema: str | None = None

    @property
    def identity(self) -> str:
        """Equal for two spellings of one database, whoever logs in."""
        place, _, query = self.shown.removeprefix("postgresql://").partition("?")
        telling = sorted(
            part for part in query.split("&") if part.startswith(("host=", "port=", "dbname=", "options="))
        )
        server = place.rpartition("@")[2].replace(":5432", "").replace("127.0.0.1", "localhost")
        return f"{server} {telling} {self.schema or 'public'}"


@dataclass(frozen=True)
class SqliteAddress:
    kind: ClassVar[str] = "sqlite"

    path: Path
    origin: str

    @property
    def shown(self) -> str:
        return str(self.path)

    @property
    def identity(self) -> str:
        return str(self.path.resolve())


@dataclass(frozen=True)
class StoreAddress:
    """A store of threads that takes no SQL."""

    kind: str  # folder, http, redis or mongodb
    location: str = field(repr=False)
    origin: str

    @property
    def shown(self) -> str:
        return mask_text(self.location)

    @property
    def identity(self) -> str:
        return self.shown


Address = PostgresAddress | SqliteAddress | StoreAddress


def is_database_url(text: str) -> bool:
    return bool(_POSTGRES_URL.match(text) or _SQLITE_URL.match(text))


def parse_address(setting: Setting) -> Address:
    text = setting.value.strip()
    if url := _POSTGRES_URL.fullmatch(text):
        return _postgres_url(url[1], setting.origin)
    if sqlite := _SQLITE_URL.match(text):
        text = unquote(sqlite[1])
    elif kind := _STORE_SCHEMES.get(text.partition("://")[0].lower()):
        return StoreAddress(kind, text, setting.origin)
    elif "://" in text:
        raise WrongCall(
            f"{setting.origin}: {text.partition('://')[0]}:// is no kind of store that is known",
            "name your LangGraph saver in the `saver` setting, or your own code in `reader` and `decoder`",
        )
    elif _KEYWORDS.search(text):
        return PostgresAddress(text, mask_text(text), setting.origin)
    path = Setting(text, setting.origin, setting.base).path
    return StoreAddress("folder", str(path), setting.origin) if path.is_dir() else SqliteAddress(path, setting.origin)


def _postgres_url(rest: str, origin: str) -> PostgresAddress:
    user = password = ""
    if credentials := _CREDENTIALS.fullmatch(rest):
        user, password, rest = unquote(credentials[1]), unquote(credentials[2]), credentials[3]
    place, _, query = rest.partition("?")
    schema, kept = None, []
    for name, _, value in (part.partition("=") for part in query.split("&")):
        if not value:
            continue
        if name in _SCHEMA_PARAMETERS:
            schema = next((it for it in unquote(value).split(",") if "$user" not in it), None)
        elif name.lower() in ("ssl", "sslmode", "ssl_mode", "ssl-mode"):
            kept.append(f"sslmode={_SSL_MODES.get(value.lower(), value.lower())}")
        elif _LIBPQ_PARAMETER.fullmatch(name):  # the rest are other clients'
            # SQLAlchemy writes a space as +, and leaves = bare; libpq takes neither.
            kept.append(f"{name}={re.sub('[+ ]', '%20', value).replace('=', '%3D') if name == 'options' else value}")
    tail = f"{place}?{'&'.join(kept)}" if kept else place
    login = f"{quote(user, safe='')}:{{}}@" if credentials else ""
    return PostgresAddress(
        conninfo=f"postgresql://{login.format(quote(password, safe=''))}{tail}",
        shown=f"postgresql://{login.format(MASK)}{mask_text(tail)}",
        origin=origin,
        password=password,
        schema=schema,
    )
