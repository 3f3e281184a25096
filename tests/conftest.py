import contextlib
import itertools
import os
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from backends import Shop
from private_postgres import private_postgres, system_binaries, wheel_binaries
from support import ENVIRONMENT, ROOT, Database, absent, snapshot

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def server():
    if not (system_binaries() or wheel_binaries()):
        absent("Postgres")
    with private_postgres() as started:
        yield started


@pytest.fixture(scope="session")
def new_database(server):
    numbers = itertools.count()
    return lambda: Database(server, f"test_{next(numbers)}")


@pytest.fixture
def database(new_database):
    with new_database() as made:
        yield made


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shop(new_database, tmp_path_factory):
    made = Shop(tmp_path_factory.mktemp("shop"), new_database())
    before = made.database.contents(), snapshot(made.folder)
    yield made
    assert (made.database.contents(), snapshot(made.folder)) == before, "a skill changed what it looked at"


@pytest.fixture(scope="session")
def trace_sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    subprocess.run(["tar", "xf", ROOT / "tests/data/traces/sets.tar.xz"], cwd=folder, check=True)
    return folder


@pytest.fixture
def start():
    """Starts a process in a group of its own, which is ended after the test."""
    started = []

    def process(*command, **options):
        started.append(subprocess.Popen([*map(str, command)], env=ENVIRONMENT, start_new_session=True, **options))
        return started[-1]

    yield process
    for it in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(it.pid, signal.SIGKILL)
        it.wait()
