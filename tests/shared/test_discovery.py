"""Settings, .env files and connection strings."""

import io
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import pytest
from dotenv import dotenv_values
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from _shared import times
from _shared.databases.discovery import find_database
from _shared.databases.urls import parse_address
from _shared.errors import WrongCall
from _shared.files import env
from _shared.settings import Setting, find_backend
from support import write_files

URL = "postgresql://app:pw@db/agent"
SHOWN = "postgresql://app:***@db/agent"
PARTS = "POSTGRES_USER=app\nPOSTGRES_PASSWORD=p@w\nPOSTGRES_HOST=db\nPOSTGRES_PORT=5432\nPOSTGRES_DB=agent\n"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def found(folder, files, **flags):
    return find_database(find_backend({"backend": str(write_files(folder, files)), **flags}))


@pytest.mark.parametrize(
    ("files", "shown", "origin"),
    [
        *(
            ({".env": f"{name}={URL}"}, SHOWN, f"{name} in .env")
            for name in ("DATABASE_URL", "POSTGRES_URL", "POSTGRES_URI", "DB_URI")
        ),
        ({".env": PARTS}, "postgresql://app:***@db:5432/agent", "POSTGRES_* in .env"),
        ({".env": f"DATABASE_URL={URL}\n{PARTS}"}, SHOWN, "DATABASE_URL in .env"),
        ({".env": f"DATABASE_URL={URL}\nPOSTGRES_DB=other\nREDIS_URL=redis://x"}, SHOWN, "DATABASE_URL in .env"),
        ({".env.local": f"export DB_URI='{URL}' # mine"}, SHOWN, "DB_URI in .env.local"),
        (
            {".env.production": f"DB_URI={URL}", ".env.example": "DB_URI=postgresql://x/y"},
            SHOWN,
            "DB_URI in .env.production",
        ),
        ({"langgraph.json": {"env": {"DB_URI": URL}}}, SHOWN, "DB_URI in langgraph.json"),
        ({".env": "SQLITE_DB_PATH=data/x.db"}, "{}/data/x.db", "SQLITE_DB_PATH in .env"),
        ({".env": "DATABASE_URL=sqlite+aiosqlite:///./x.db"}, "{}/x.db", "DATABASE_URL in .env"),
        ({"checkpoints.db": ""}, "{}/checkpoints.db", "found in the backend's folder"),
        (
            {
                "config.yaml": "a: 1\ncheckpointer:\n  type: postgres\n  url: $MINE\n# b: postgresql://x/y",
                ".env": f"MINE={URL}",
            },
            SHOWN,
            "checkpointer.url in config.yaml",
        ),
        (
            {"agent-debug.toml": "db = '${REPLICA}'", ".env": f"REPLICA={URL}\nDB_URI=postgresql://x/y"},
            SHOWN,
            "db in agent-debug.toml",
        ),
    ],
)
def test_where_the_database_is(tmp_path, files, shown, origin):
    address = found(tmp_path, files)
    assert (address.shown, address.origin) == (shown.format(tmp_path), origin)


@pytest.mark.parametrize(
    "files",
    [
        {".env": f"DATABASE_URL={URL}\nCHECKPOINT_DB_URL={URL}2"},
        {".env": f"DATABASE_URL={URL}", ".env.local": f"DATABASE_URL={URL}2"},
        {".env.staging": f"DATABASE_URL={URL}", ".env.production": f"DATABASE_URL={URL}2"},
    ],
)
def test_several_databases_are_listed(tmp_path, files):
    with pytest.raises(WrongCall, match="2 databases") as refusal:
        found(tmp_path, files)
    assert f"{SHOWN} (" in refusal.value.cause and f"{SHOWN}2 (" in refusal.value.cause


def test_flag_then_setting_then_environment_then_file(tmp_path):
    assert found(tmp_path, {".env": f"DATABASE_URL={URL}1"}).shown == f"{SHOWN}1"
    os.environ["DATABASE_URL"] = f"{URL}2"
    assert found(tmp_path, {}).shown == f"{SHOWN}2"
    assert found(tmp_path, {"pyproject.toml": f"[tool.agent-debug]\ndb = '{URL}3'"}).shown == f"{SHOWN}3"
    assert found(tmp_path, {}, db=f"{URL}4").shown == f"{SHOWN}4"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / ".env").write_bytes(f"# café\r\nMINE={URL}\r\n".encode(encoding))
    (tmp_path / "agent-debug.toml").write_bytes("db = '$MINE'\r\n".encode(encoding))
    assert found(tmp_path, {}).conninfo == URL


def test_a_stray_byte_in_a_comment_stops_nothing_and_needs_no_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)
    (tmp_path / ".env").write_bytes(b"# caf\xe9\r\n" + "DATABASE_URL=sqlite:///données.db ".encode() + b"# \x81\r\n")
    assert found(tmp_path, {}).path == tmp_path / "données.db"


def test_values_in_a_code_page(tmp_path):
    (tmp_path / ".env").write_bytes(b"DATABASE_URL=postgresql://app:p\xe4ssw\xf6rd@db/agent\r\n")
    assert found(tmp_path, {}).password == "pässwörd"


@pytest.mark.parametrize("host", ["/var/run/postgresql", "%2Fvar%2Frun%2Fpostgresql"])
def test_a_sockets_folder_as_the_host(tmp_path, host):
    address = found(tmp_path, {".env": PARTS.replace("HOST=db", f"HOST={host}")})
    assert conninfo_to_dict(address.conninfo)["host"] == "/var/run/postgresql"


def test_a_misspelt_setting_is_named(tmp_path):
    write_files(tmp_path, {"agent-debug.toml": "step_kye = 'x'"})
    assert find_backend().warnings == ("agent-debug.toml: unknown setting 'step_kye' (did you mean 'step_key'?)",)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["A=", "export B = ", "# C="]),
            st.text("ab #=$:/@{}\\", max_size=12),
            st.sampled_from(["", "'", '"']),
            st.sampled_from(["", " # note", "${A}"]),
        )
    )
)
def test_env_files_read_as_python_dotenv_reads_them(lines):
    text = "\n".join(
        f"{name}{mark}{value}{end * ('$' in end)}{mark}{end * ('#' in end)}" for name, value, mark, end in lines
    )
    assert env.parse(text, {}) == dotenv_values(stream=io.StringIO(text))


@given(st.text("ab@:/?#&= !1", min_size=1).map(lambda text: f"Z{text}Z"), st.booleans())
def test_any_password_reaches_libpq_and_not_the_screen(password, encoded):
    url = f"postgresql+psycopg://app:{quote(password, safe='') if encoded else password}@db:6543/agent?ssl=true"
    address = parse_address(Setting(url, "--db", Path()))
    parts = {"user": "app", "password": password, "host": "db", "port": "6543", "dbname": "agent", "sslmode": "require"}
    assert conninfo_to_dict(address.conninfo) == parts and "Z" not in address.shown


def test_schemas_in_a_url():
    assert parse_address(Setting(f"{URL}?schema=tenant&pgbouncer=true", "--db", Path())).schema == "tenant"
    conninfo = parse_address(Setting(f"{URL}?options=-c+search_path=a", "--db", Path())).conninfo
    assert conninfo_to_dict(conninfo)["options"] == "-c search_path=a"


@given(st.integers(0, 400), st.integers(0, 99), st.integers(0, 99))
def test_durations(days, hours, seconds):
    assert times.duration(f"{days}d {hours}h{seconds}s") == timedelta(days=days, hours=hours, seconds=seconds)


@pytest.mark.parametrize(
    "value", [1774972001, 1774972001000, "1774972001", "2026-03-31 17:46:41+02:00", "2026-03-31T15:46:41Z"]
)
def test_stored_times(value):
    assert times.stored_time(value) == datetime(2026, 3, 31, 15, 46, 41, tzinfo=UTC)
