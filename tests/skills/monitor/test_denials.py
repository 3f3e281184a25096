import errno
import os
import shlex
import subprocess
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logs import on, rows
from support import write_files

PYTHONS = "[Errno 13] Permission denied: 'data/brief.md'"


def checks(calls, *flags, ago=0, **more):
    documents = [row | {"timestamp": time.time() - ago + n / 100} for n, row in enumerate(rows(calls, **more))]
    (agent,) = on("monitor", documents, "--json", *flags).data["agents"]
    return {check["name"]: check for check in agent["checks"]}


def flags_of(check):
    return shlex.split(check["command"])[2:]


@pytest.mark.parametrize(
    "command",
    [
        ["cat", "data/brief.md"],
        ["ls", "data/brief.md"],
        ["head", "data/brief.md"],
        ["bash", "-c", "cat < data/brief.md"],
        ["sh", "-c", "echo > data/brief.md"],
    ],
)
def test_the_words_of_real_programs(command, tmp_path):
    (tmp_path / "data").mkdir(mode=0)
    user = {"user": 65534} if os.geteuid() == 0 else {}
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath}, **user)
    (tmp_path / "data").rmdir()
    check = checks([("shell", {}, done.stderr)], exit_code=done.returncode)["permissions"]
    assert flags_of(check)[:2] == ["--path", "data/brief.md"]


@pytest.mark.parametrize(
    "result",
    [
        PYTHONS,
        {"error": PYTHONS},
        "Error: EACCES: permission denied, open 'data/brief.md'",
        "error: open data/brief.md: permission denied",
        "java.io.FileNotFoundException: data/brief.md (Permission denied)",
        "Error: Permission denied (os error 13)",
        "Error: PermissionError(13, 'Permission denied')",
    ],
)
def test_a_logged_denial_is_an_alert_with_its_path(result):
    check = checks([("load", {"path": "data/brief.md"}, result)])["permissions"]
    assert (check["status"], flags_of(check)) == ("alert", ["--path", "data/brief.md", "--need", "read"])


@pytest.mark.parametrize(
    "result",
    [
        "Error: permission denied for table orders",
        "Error: git@example.com: Permission denied (publickey).",
        "Error: Forbidden: Permission denied",
        "Error: Permission denied: 'admin' role required",
        f"12:00 started\n12:01 {PYTHONS}\n12:02 done",
    ],
)
def test_a_servers_refusal_and_a_quoted_one_are_none(result):
    assert checks([("load", {"name": "x"}, result)])["permissions"]["status"] == "unknown"


@settings(max_examples=15)
@given(st.text("abé ./$;:(", min_size=1, max_size=20))
def test_any_path_in_pythons_words(name):
    error = PermissionError(errno.EACCES, os.strerror(errno.EACCES), f"d{name}")
    assert flags_of(checks([("load", {}, str(error))], exit_code=1)["permissions"])[1] == f"d{name}"


def test_a_denial_outweighs_paths_that_are_fine_and_proves_that_the_tool_exists(tmp_path):
    write_files(tmp_path, {"agent-debug.toml": '[agents.a]\nuser = "root"\nreads = "/"'})
    found = checks([("write_file", {}, PYTHONS)])
    assert found["permissions"]["status"] == "alert"
    assert flags_of(found["permissions"])[2:] == ["--need", "write", "--user", "root"]
    assert found["invented tool"]["status"] == "ok"


def test_one_that_is_old_or_was_got_past_is_no_alert():
    denied = "load", {"path": "a"}, PYTHONS
    assert checks([denied], ago=7200)["permissions"]["status"] == "unknown"
    assert checks([denied, (*denied[:2], "text")])["permissions"]["status"] == "unknown"


def test_one_with_no_path_leads_to_its_thread():
    check = checks([("load", {}, "Error: PermissionError(13, 'Permission denied')")])["permissions"]
    assert (check["status"], flags_of(check)[-1]) == ("alert", "--thread-id=r")
