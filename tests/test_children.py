"""No process that a skill has started is left when the skill has ended, however it ended."""

import json
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from _shared.host import processes
from strict_agent import APP, backend, skill
from support import script_of, thread, until, write_files

pytestmark = pytest.mark.cold
SLOW = """
import os, time
if os.environ.get("SLOW"):
    print("started", flush=True)
    time.sleep(100)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as serializer
"""
STARTS_A_PROGRAM = """
import subprocess, tempfile
subprocess.Popen(["sleep", "100"], start_new_session=True)
print(tempfile.gettempdir(), flush=True)
"""
COMMANDS = {
    "export": ["checkpoint", "--thread-id", "t", "--serializer", "app:serializer", "--export", "e.db"],
    "written test": ["pipeline", "--thread-id", "t", "--node", "model", "--write-test", "test_it.py"],
    "traced program": ["trace", "receive", "--out", "t.jsonl", "--", "sh", "-c", "echo started; exec sleep 100"],
}


@pytest.fixture
def app(tmp_path):
    def write(source):
        saver = SqliteSaver(sqlite3.connect("c.db", check_same_thread=False))
        backend(tmp_path, "sqlite:///c.db", APP).build().compile(saver).invoke({"messages": ["call ask"]}, thread())
        write_files(tmp_path, {"app.py": source + APP, ".env": "DATABASE_URL=sqlite:///c.db\nSLOW=1"})

    return write


def heed_signals():
    """A shell's background job ignores one and nohup the other, and so would all that the tests start."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def start_skill(start, topic, *flags):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "preexec_fn": heed_signals}
    return start(sys.executable, script_of(topic), *flags, **options)


def assert_all_end(command, number):
    family = processes.with_descendants(processes.find_process(command.pid))
    assert len(family) > 1
    command.send_signal(number)
    until(lambda: not any(map(processes.is_running, family)), 10)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("kind", COMMANDS)
def test_after_a_signal_to_the_command_alone(kind, number, app, start):
    app(SLOW)
    topic, *flags = COMMANDS[kind]
    command = start_skill(start, topic, *flags)
    assert b"started\n" in command.stdout
    assert_all_end(command, number)
    assert not Path("e.db").exists()


def test_an_mcp_server_and_its_own_child(app, start):
    app("")
    server = {"command": "sh", "args": ["-c", "sleep 100 & touch started; wait"]}
    write_files(Path(), {"servers.json": json.dumps({"mcpServers": {"slow": server}})})
    command = start(sys.executable, script_of("tool-calls"), "--mcp-config", "servers.json")
    until(Path("started").exists)
    assert_all_end(command, signal.SIGKILL)


def test_a_program_that_the_backends_import_started(app):
    app("import subprocess\nprint('pid', subprocess.Popen(['sh', '-c', 'sleep 100; true']).pid)\n")
    checked = skill("resume", "--json", timeout=30)  # it would wait for whoever holds its stderr
    if checked.data["stopped"]:
        pytest.skip("this kernel cannot hold a child, so none is started")
    until(lambda: processes.find_process(int(checked.err.split()[1])) is None, 5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_program_that_the_backends_import_started_after_a_signal(number, app, start):
    app(STARTS_A_PROGRAM + SLOW)
    command = start_skill(start, "checkpoint", "--thread-id", "t", "--serializer", "app:serializer")
    first_line = command.stdout.readline()
    if b"stopped by the guard" in first_line:
        pytest.skip("this kernel cannot hold a child, so none is started")
    scratch = Path(first_line.decode().strip())
    assert scratch.is_dir()
    assert b"started\n" in command.stdout
    assert_all_end(command, number)
    assert not scratch.exists()
