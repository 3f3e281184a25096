"""Slices on a real scheduler and real workers, by a small skill that says what each slice met."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import dask_cluster
from support import ENVIRONMENT, ROOT, Result, make_environment, run, until, write_files

pytestmark = [pytest.mark.cold, pytest.mark.xdist_group("cluster")]
SCRIPT = f"""
import json, sys
sys.path.append({str(ROOT)!r})
from _shared import cli
from _shared.backend.cluster import on_cluster
from probing.slices import work

def report(args, backend):
    cli.print_report(args, {{"results": list(on_cluster(args.cluster, backend, work, args.jobs))}}, [])
    return 0

parser = cli.Parser()
parser.add_argument("jobs", nargs="*")
cli.add_cluster_flag(parser, "probe")
cli.add_backend_flags(parser)
cli.add_output_flags(parser, None)
cli.leave(cli.run_on_backend(__file__, parser, report, None))
"""
WORK = """
import contextlib, os, sys, time
from _shared.backend_imports import running
from _shared.databases import connect_postgres

def work(backend, job):
    met = {"job": job, "root": str(backend.root), "worker": os.getppid(), "python": sys.executable}
    met["settings"] = {name: setting.value for name, setting in backend.settings.items()}
    if job == "role":
        met["role"] = connect_postgres(backend, contextlib.ExitStack()).query("SELECT current_user::text")[0][0]
    if job == "write":
        with running(backend, "writing"), contextlib.suppress(PermissionError):
            os.remove("langgraph.json")
    if job == "crash":
        os.kill(os.getpid(), 9)
    if job.startswith("wait"):
        with open(os.path.join(os.environ["TMPDIR"], "pids"), "w") as file:
            file.write(f"{os.getpid()} {os.getppid()}")
        while not os.path.exists(backend.root / "go"):
            time.sleep(0.02)
    return met
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster"), AGENT_DEBUG_BACKEND="backend") as started:
        yield started


@pytest.fixture
def theirs(cluster, tmp_path):
    """The workers' backend, which is new for each test."""
    link = cluster.folder / "backend"
    link.unlink(missing_ok=True)
    link.symlink_to(write_files(tmp_path / "theirs", {"langgraph.json": {}}))
    return tmp_path / "theirs"


@pytest.fixture
def ours(tmp_path):
    write_files(tmp_path / "scripts", {"probe.py": SCRIPT, "probing/__init__.py": "", "probing/slices.py": WORK})
    return write_files(tmp_path / "ours", {"langgraph.json": {}})


def command(ours, address, *words, python=sys.executable):
    return [python, ours.parent / "scripts/probe.py", "--json", "--cluster", address, *words]


def probe(ours, address, *words, **options):
    return run(command(ours, address, *words, **options), cwd=ours)


def begin(ours, address, *words):
    pipe = subprocess.PIPE
    variables = ENVIRONMENT | {"EXPORTED_KEY": "exported-secret"}
    return subprocess.Popen(
        command(ours, address, *words), cwd=ours, env=variables, stdout=pipe, stderr=pipe, text=True
    )


def result_of(process):
    out, err = process.communicate(timeout=60)
    return Result(process.returncode, out, err)


def waiting_slice(cluster, besides=None):
    """Its folder, its process and its worker."""

    def found():
        for file in cluster.temporary.glob("*/*/pids"):
            if file.parents[1] != besides and (pids := file.read_text().split()):
                return file.parents[1], *map(int, pids)
        return None

    return until(found, 60)


def has_ended(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_slices_run_on_both_workers_under_the_guard_and_come_back_in_order(cluster, ours, theirs):
    """Dask gives the first slices to one worker and shares them out later, so they wait until each worker has one."""
    jobs = ["wait-a", "write", "wait-b", "wait-c", "d"]
    process = begin(ours, cluster.address, *jobs)
    folder, _, _ = waiting_slice(cluster)
    waiting_slice(cluster, besides=folder)
    (theirs / "go").touch()
    done = result_of(process)
    assert [met["job"] for met in done.data["results"]] == jobs
    assert {met["worker"] for met in done.data["results"]} == {worker.pid for worker in cluster.workers}
    assert {met["root"] for met in done.data["results"]} == {str(theirs)}
    assert (theirs / "langgraph.json").exists()
    assert ["langgraph.json" in what for what in done.data["stopped"]] == [True]
    assert done.err == ""
    assert list(cluster.temporary.glob("agent-debug-*")) == []


def test_both_ends_run_under_a_backends_python_that_lacks_dask(cluster, ours, theirs, database):
    make_environment(ours / ".venv")
    python = make_environment(theirs / ".venv")
    role, url = database.role("worker")
    write_files(theirs, {".env": f"DATABASE_URL={url}"})
    (met,) = probe(ours, cluster.address, "role", "--db", database.url).data["results"]
    assert met["python"] == str(python)
    assert met["role"] == role


def test_settings_travel_and_secrets_do_not(cluster, ours, theirs):
    settings = 'db = "postgresql://u:setting-secret@db/x"\nstep_key = "ours"\ntraces = "https://u:traces-secret@t"'
    write_files(ours, {".env": "API_KEY=file-secret", "agent-debug.toml": settings})
    write_files(theirs, {"agent-debug.toml": 'db = "theirs.db"\nstep_key = "theirs"\nmessages_key = "theirs"'})
    flags = ("--db", "postgresql://u:flag-secret@db/x", "--schema", "s", "--graph", f"{ours}/app.py:graph")
    process = begin(ours, cluster.address, "wait", *flags)
    folder, pid, _ = waiting_slice(cluster)
    arrived = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    arrived += Path(f"/proc/{pid}/environ").read_bytes()
    (theirs / "go").touch()
    assert b"app.py:graph" in arrived
    assert [
        kind for kind in ("setting", "traces", "file", "flag", "exported") if f"{kind}-secret".encode() in arrived
    ] == []
    (met,) = result_of(process).data["results"]
    assert met["settings"] == {"db": "theirs.db", "step_key": "ours", "schema": "s", "graph": "app.py:graph"}


def test_a_worker_without_credentials(cluster, ours, theirs):
    assert probe(ours, cluster.address, "role").is_refusal(2, "the worker on", "no Postgres", "its own environment")


def test_a_worker_without_the_backend(cluster, ours, theirs):
    (theirs / "langgraph.json").unlink()
    assert probe(ours, cluster.address, "a").is_refusal(3, f"no backend in {theirs}", "AGENT_DEBUG_BACKEND")


def test_a_worker_with_another_project(cluster, ours, theirs):
    write_files(ours, {"pyproject.toml": '[project]\nname = "shop"'})
    write_files(theirs, {"pyproject.toml": '[project]\nname = "clinic"'})
    assert probe(ours, cluster.address, "a").is_refusal(3, "is clinic, not shop")


def test_a_slice_whose_process_is_always_killed(cluster, ours, theirs):
    assert probe(ours, cluster.address, "crash").is_refusal(3, "killed by signal 9", "memory")


def test_a_dead_worker_costs_a_retry_and_the_last_one_or_the_scheduler_an_error(ours, tmp_path):
    with dask_cluster(tmp_path / "cluster") as cluster:
        workers = {worker.pid: worker for worker in cluster.workers}
        process = begin(ours, cluster.address, "wait")
        folder, pid, first = waiting_slice(cluster)
        workers.pop(first).kill()
        until(lambda: has_ended(pid) and not folder.exists())
        (ours / "go").touch()
        (met,) = result_of(process).data["results"]
        assert [met["worker"]] == list(workers)
        assert met["root"] == str(ours)

        (ours / "go").unlink()
        process = begin(ours, cluster.address, "wait", "--timeout", "2s")
        workers[waiting_slice(cluster)[2]].kill()
        assert result_of(process).is_refusal(3, "no worker for 2 s", f"dask worker {cluster.address}")

        cluster.scheduler.send_signal(signal.SIGSTOP)
        assert probe(ours, cluster.address, "a", "--timeout", "1s").is_refusal(3, "scheduler", "check the address")


def test_no_scheduler_at_the_address(ours):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert probe(ours, address, "a", "--timeout", "1s").is_refusal(3, address, "check the address")


def test_what_is_no_address(ours):
    assert probe(ours, "", "a").is_refusal(2, "tcp://scheduler:8786")


def test_without_dask(ours, tmp_path):
    python = make_environment(tmp_path / "bare")
    done = run(command(ours, "tcp://127.0.0.1:0", "a", python=python), cwd=ours, env={"PATH": os.defpath})
    assert done.is_refusal(3, f"{python} -m pip install distributed")
