"""What tests have in common: databases, backends on disk, and skills run as a user runs them."""

import contextlib
import gzip
import importlib
import io
import json
import os
import re
import site
import socket
import subprocess
import sys
import textwrap
import time
import venv
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

import warm

ROOT = Path(__file__).resolve().parents[1]
DUMPS = ROOT / "tests/data/checkpoints"
AES_KEY = "0123456789abcdef"
READER_PASSWORD = "r3ad-0nly-pw"
# Nothing of the developer's: no DATABASE_URL, no active environment, no tracing.
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/")}
_HEAD_PARTS = re.compile(r"; (?=(?:decoder|reader|graph|guard|stopped): )")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def absent(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


class Database:
    """A fresh database, and a role that may only SELECT in it."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        with psycopg.connect(server.url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name}")
            admin.execute(f"CREATE ROLE {name}_reader LOGIN PASSWORD '{READER_PASSWORD}'")
        self.owner_url = server.url(name)
        self.url = server.url(name, f"{name}_reader", READER_PASSWORD)
        self.connection = psycopg.connect(self.owner_url, autocommit=True)
        self.sql(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}_reader")
        self.sql(f"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name}_reader")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()
        with psycopg.connect(self.server.url(), autocommit=True) as admin:  # or a run leaves gigabytes to delete
            admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    def sql(self, statement, parameters=None):
        cursor = self.connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description is not None else None

    def role(self, name, *grants):
        """Its name, which is this database's own, and a URL that logs in as it."""
        self.sql(f"CREATE ROLE {self.name}_{name} LOGIN PASSWORD 'pw'")
        for grant in grants:
            self.sql(f"GRANT {grant} TO {self.name}_{name}")
        return f"{self.name}_{name}", self.server.url(self.name, f"{self.name}_{name}", "pw")

    def saver(self, **options):
        saver = PostgresSaver(self.connection, **options)
        saver.setup()
        return saver

    def restore(self, dump):
        with psycopg.connect(self.owner_url, autocommit=True) as session:
            session.execute(gzip.decompress((DUMPS / f"{dump}.sql.gz").read_bytes()))
        return self

    def contents(self):
        tables = self.sql("SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid > 16383 ORDER BY 1")
        return {table: self.sql(f"SELECT xmin::text, t::text FROM {table} t ORDER BY 2") for (table,) in tables}


def expected_of(dump):
    return json.loads(gzip.decompress((DUMPS / f"{dump}.json.gz").read_bytes()))["threads"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    def line(self, start):
        """The first line, or part of the head's one line, that begins so."""
        parts = [_HEAD_PARTS.split(line) if line.startswith("source: ") else [line] for line in self.lines]
        found = [part for line in parts for part in line if part.startswith(start)]
        assert found, f"no line starts with {start!r} in:\n{self.out}{self.err}"
        return found[0]

    @property
    def data(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def is_refusal(self, code, *words):
        """A line of cause and a line of remedy, and nothing else."""
        assert (self.code, self.out) == (code, ""), self.out + self.err
        assert [line.partition(":")[0] for line in self.err.splitlines()[-2:]] == ["error", "remedy"], self.err
        assert "Traceback" not in self.err and "unexpected" not in self.err
        assert [word for word in words if word not in self.err] == [], self.err
        return True


def run(command, *, cwd=None, env=None, stdin=None, timeout=120):
    if not warm.can_start(command, env or {}):
        return run_cold(command, cwd=cwd, env=env, stdin=stdin, timeout=timeout)
    return Result(*warm.run_warm([*map(str, command[1:])], cwd, {**ENVIRONMENT, **(env or {})}, stdin or "", timeout))


def run_cold(command, *, cwd=None, env=None, stdin=None, timeout=120):
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env={**ENVIRONMENT, **(env or {})},
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def rows_read(database):
    """By the server's own count, which a session reports as it ends."""
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    until(lambda: not database.sql(others))
    return database.sql("SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables")[0][0]


def script_of(topic):
    return ROOT / f"skills/agent-debug-{topic}/scripts/debug_{topic.replace('-', '_')}.py"


def checkpoint(*arguments, python=sys.executable, **options):
    return run([python, script_of("checkpoint"), *arguments], **options)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text) if isinstance(text, str) else json.dumps(text))
    return folder


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def make_environment(folder, packages=()):
    """A virtual environment that has only the named top-level packages of ours, or all of them for "*"."""
    venv.create(folder, symlinks=True)
    (own,) = folder.glob("lib/python*/site-packages")
    ours = Path(site.getsitepackages()[0])
    if packages == "*":
        (own / "all.pth").write_text(str(ours))
    else:
        for path in (path for name in packages for path in ours.glob(f"{name}*")):
            (own / path.name).symlink_to(path)
    return folder / "bin/python"


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def public(name):
    """Other people's files, which lie beside the checkout if anywhere."""
    path = ROOT.parent / "shared/data/public" / name
    return path if path.exists() else pytest.skip(f"{name} is not beside the checkout")


def call(topic, *arguments):
    """A skill in this process, which is ten times quicker. Only for calls that import nothing of a backend."""
    script = script_of(topic)
    if str(script.parent) not in sys.path:
        sys.path.append(str(script.parent))
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, ENVIRONMENT, clear=True),
        mock.patch("os.execve", side_effect=AssertionError("a restart would replace the tests' own process")),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = importlib.import_module(script.stem).main([*map(str, arguments)])
    return Result(code, out.getvalue(), err.getvalue())


def events(*flags):
    """Those of a source, as the skills get them, in order."""
    return [event for thread in threads(*flags).values() for event in thread.events]


def threads(*flags):
    """By their ids, in the order of those."""
    from _shared import cli
    from _shared.activity.flags import add_activity_flags
    from _shared.activity.sources import Activity
    from _shared.settings import find_backend

    add_activity_flags(parser := cli.Parser())
    args = parser.parse_args([*map(str, flags)])
    with mock.patch.dict(os.environ, ENVIRONMENT, clear=True):
        found = Activity(find_backend(vars(args)), args).threads()
        return {thread.id: thread for thread in sorted(found, key=lambda thread: thread.id)}


def install_into(folder, *packages):
    """A virtual environment with these packages and no others. Gives its Python."""
    python = make_environment(folder)
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", python]
    installed = run([*uv, *packages], env=os.environ, timeout=600)
    assert installed.code == 0, installed.err
    return python
