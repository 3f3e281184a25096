"""One session, a hard TTL, and nothing left behind, however the session ends."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from _shared.host import processes
from debugging import PATH, can_call_functions, may_trace, named
from support import absent, free_port, run, script_of, snapshot, until, write_files


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def roles(dap):
    server = dap("status", "--json").data["server_pid"]
    (adapter,) = (pid for pid, command in dap.processes().items() if parent_of(pid) == server and "dds" not in command)
    return {"server": server, "warden": parent_of(server), "adapter": adapter}


def send(dap, pid, number):
    """Only to a process of this test's session: the parent of a server whose warden has died is someone else."""
    process = processes.find_process(pid)
    assert pid in dap.processes() and processes.send_signal(process, number)


def assert_keeps_running(target):
    with pytest.raises(subprocess.TimeoutExpired):
        target.wait(1)


def assert_nothing_is_left(dap):
    until(lambda: not dap.processes() and not dap.leftovers())


@pytest.mark.parametrize("dap", ["python", "go", "c", "dart"], indirect=True)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
@pytest.mark.parametrize("victim", ["server", "adapter"])
def test_a_signal_leaves_nothing(dap, victim, number):
    before = snapshot(dap.folder)
    if number == signal.SIGKILL:
        dap.launch_spinning()
    else:
        dap.launch("spin", "--break", dap.at("spin"))
    send(dap, roles(dap)[victim], number)
    assert_nothing_is_left(dap)
    assert snapshot(dap.folder) == before
    assert dap("status", "--json").data["state"] in ("exited", "none")


@pytest.mark.parametrize("dap", ["dart"], indirect=True)
@pytest.mark.parametrize("victims", [["warden"], ["warden", "server"]], ids="+".join)
def test_killing_the_warden_too(dap, victims):
    dap.launch_spinning()
    pids = roles(dap)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            send(dap, pids[victim], number)
    if len(victims) == 2:  # nobody is left to clean up, but the next command does
        dap("status")
    assert_nothing_is_left(dap)


def test_a_child_that_hides_is_ended_too(python):
    program = """
        import os, subprocess, time
        if os.fork() == 0:
            os.setsid()
            print(subprocess.Popen(["/bin/sleep", "600"], env={}).pid, file=open("pid", "w"), flush=True)
            os._exit(0)
        os.wait()
        time.sleep(0)  # here
    """
    write_files(python.folder, {"main.py": program})
    python.launch("", "--break", python.at("here"))
    hidden = Path("/proc", (python.folder / "pid").read_text().strip())
    assert hidden.exists()
    python("terminate")
    assert not hidden.exists()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_ttl_is_hard(python, is_frozen):
    left = [python.launch("spin", "--ttl", "8s", "--json", wait="1s").data["ttl_seconds"]]
    if is_frozen:
        send(python, until(lambda: python("status", "--json").data["server_pid"]), signal.SIGSTOP)
    else:
        while (reply := python("status", "--json").data)["state"] == "running":
            left.append(reply["ttl_seconds"])
        assert left[1:] == sorted(left[1:], reverse=True) and left[0] <= 8 and reply["reason"] == "its TTL ran out"
    assert_nothing_is_left(python)
    assert python.launch("spin", "--ttl", "61m").is_refusal(2, "60m")


def test_a_frozen_server_can_be_terminated(python):
    python.launch_spinning()
    send(python, roles(python)["server"], signal.SIGSTOP)
    assert python("stack", wait="1s").is_refusal(3, "terminate")
    assert python("terminate", wait="6s").lines == ["state: exited (terminated by force)"]
    assert_nothing_is_left(python)


def test_of_racing_launches_one_wins(python):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: python.launch("plain", "--break", python.at("product")), range(6)))
    assert sorted(result.code for result in results) == [0, 2, 2, 2, 2, 2]
    assert all(it.is_refusal(2, "already has a session: `launch --program main.py`") for it in results if it.code)


def test_conversations_are_apart(python):
    python.launch("plain", "--break", python.at("product"))
    other = {**python.env, "AGENT_DEBUG_CONVERSATION": "other"}
    assert python.launch("crash", "--json", env=other).data["reason"] == "exception"
    assert python("terminate", "--conversation", "other", "--json").data["state"] == "exited"
    (python.folder / "sub").mkdir()
    assert python("status", "--json", cwd=python.folder / "sub").data["reason"] == "breakpoint"


def test_control_is_private_and_ports_are_loopback(dap):
    dap.launch("plain", "--break", dap.at("product"))
    (control,) = dap.home.glob("*/control")
    assert control.is_socket() and stat.S_IMODE(control.parent.stat().st_mode) == 0o700
    ours = {
        os.path.realpath(link).rpartition(":")[2]
        for pid in dap.processes()
        for link in Path(f"/proc/{pid}/fd").iterdir()
    }
    rows = [line.split() for name in ("tcp", "tcp6") for path in Path("/proc/net").glob(name) for line in path.open()]
    listening = {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"[{row[9]}]" in ours}
    assert listening <= {"0100007F", "00000000000000000000000001000000"}


def test_a_folder_that_others_can_enter_is_refused(python):
    python.home.chmod(0o755)
    assert python.launch("plain").is_refusal(3, "only you can enter")
    python.home.chmod(0o700)


def target_for(dap, how):
    """The command of a program to attach to, and the flags that attach to it."""
    port = free_port()
    if dap.language == "go":
        assert run(["go", "build", "-gcflags=all=-N -l", "-o", "main", "."], cwd=dap.folder, env=dap.env).code == 0
    serving = {
        "python": [sys.executable, "-m", "debugpy", "--listen", f"127.0.0.1:{port}", "main.py"],
        "go": [
            "dlv",
            "exec",
            "--headless",
            "--accept-multiclient",
            "--continue",
            f"--listen=127.0.0.1:{port}",
            "main",
            "--",
        ],
        "dart": ["dart", f"--enable-vm-service={port}/127.0.0.1", "--disable-service-auth-codes", "bin/main.dart"],
    }
    plain = [sys.executable, "main.py"] if dap.language == "python" else ["./main"]
    return [*(serving[dap.language] if how == "--port" else plain), "spin"], port


@pytest.mark.parametrize(
    ("dap", "how"),
    [
        ("python", "--port"),
        ("python", "--pid"),
        ("go", "--port"),
        ("go", "--pid"),
        ("c", "--pid"),
        ("rust", "--pid"),
        ("dart", "--port"),
    ],
    indirect=["dap"],
)
def test_an_attached_program_outlives_the_session(dap, how):
    if how == "--pid" and not may_trace():
        absent("gdb, or the right to trace another process,")
    if (dap.language, how) == ("python", "--pid"):
        dap.require_gdb()
    command, port = target_for(dap, how)
    endings = ["terminate", signal.SIGKILL, signal.SIGTERM]
    with dap.running(*command) as target:
        turns = -1
        for ending in endings:
            stop = dap("attach", how, port if how == "--port" else target.pid, "--break", dap.at("spin"), "--json").data
            assert stop["reason"] == "breakpoint"
            turns, before = int(named(stop["locals"])["turns"]["value"]), turns
            assert turns > before + 5 or before < 0
            if ending == "terminate":
                assert dap("terminate").lines == ["state: exited (detached; the program keeps running)"]
            else:
                send(dap, dap("status", "--json").data["server_pid"], ending)
            assert_nothing_is_left(dap)
            assert_keeps_running(target)
            assert Path(f"/proc/{target.pid}/stat").read_text().rpartition(")")[2].split()[0] in "RS"


@pytest.mark.parametrize("dap", ["go", "dart"], indirect=True)
def test_a_dump_by_port_leaves_the_program_running(dap):
    command, port = target_for(dap, "--port")
    with dap.running(*command) as target:
        threads = dap("dump", "--port", port, "--json").data["threads"]
        files = {Path(frame["file"] or "").name for thread in threads for frame in thread["frames"]}
        assert Path(dap.source).name in files
        assert_nothing_is_left(dap)
        assert_keeps_running(target)


@pytest.mark.parametrize("dap", ["go", "c"], indirect=True)
def test_an_attached_program_outlives_a_sigterm_to_its_adapter(dap):
    if not may_trace():
        absent("gdb, or the right to trace another process,")
    with dap.running(*target_for(dap, "--pid")[0]) as target:
        dap("attach", "--pid", target.pid, "--break", dap.at("spin"))
        send(dap, roles(dap)["adapter"], signal.SIGTERM)
        assert_nothing_is_left(dap)
        assert_keeps_running(target)


def test_attaching_to_nothing(python):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        assert python("attach", "--port", ours.getsockname()[1]).is_refusal(3, "Connection refused")


def test_a_wardens_pid_that_is_anothers_by_now_is_not_signalled(python, start):
    python.launch_spinning()
    pids, stranger = roles(python), start("sleep", "600")
    (record,) = python.home.glob("*/session.json")
    facts = record.read_text()
    record.write_text(json.dumps({**json.loads(facts), "warden": stranger.pid}))
    send(python, pids["server"], signal.SIGSTOP)
    assert python("terminate", wait="2s").is_refusal(3, "still ending") and stranger.poll() is None
    record.write_text(facts)
    assert python("terminate", wait="2s").lines == ["state: exited (terminated by force)"]


def test_a_group_that_the_adapter_names_is_killed_only_if_it_is_the_sessions(start):
    stranger = start("sleep", "600")
    member = start("env", "AGENT_DEBUG_DAP_SESSION=abc", "sleep", "600")
    until(lambda: Path(f"/proc/{member.pid}/comm").read_text() == "sleep\n")
    scripts = script_of("dap").parent
    for token, group in (("abc", stranger), ("a", member), ("abc", member)):
        assert (stranger.poll(), member.poll()) == (None, None)
        killing = f"from dap_session.warden import kill_orphans; kill_orphans({token!r}, {group.pid}, None)"
        assert run([sys.executable, "-c", killing], cwd=scripts).code == 0
    assert (member.wait(), stranger.poll()) == (-signal.SIGKILL, None)


def test_the_machines_own_gdb_enters_a_program_or_leaves_it_alone(python):
    """Debian 12's cannot call a function on a processor with AMX, and its attempt ends a program that sleeps."""
    if not may_trace():
        absent("gdb, or the right to trace another process,")
    write_files(python.folder, {"main.py": 'import time; print("spinning", flush=True); time.sleep(600)'})
    with python.running(sys.executable, "main.py") as target:
        attached = python("attach", "--pid", target.pid)
        if can_call_functions(shutil.which("gdb", path=PATH)):
            assert attached.code == 0
        else:
            assert attached.is_refusal(3, "gdb 14 or newer")
        python("terminate")
        assert_keeps_running(target)


def test_attaching_by_pid_leaves_the_globals_as_they_were(python):
    python.require_gdb()
    program = """
        import os, time
        setup, script_dir, decode, json, bytes = range(5)
        before = None
        before = dict(globals())
        print("spinning", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)  # here
        print("same:", {**globals(), "before": None} == before, flush=True)
    """
    write_files(python.folder, {"main.py": program})
    with python.running(sys.executable, "main.py") as target:
        stop = python("attach", "--pid", target.pid, "--break", python.at("here"), "--json").data
        assert stop["reason"] == "breakpoint"
        python("terminate")
        (python.folder / "go").touch()
        assert target.wait(30) == 0 and "same: True" in (python.folder / "target.log").read_text()
