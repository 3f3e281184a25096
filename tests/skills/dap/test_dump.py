"""A running program's threads and tasks, in one command."""

import re
import sys
import time
from pathlib import Path

import pytest

from debugging import may_trace, named
from support import absent, free_port, run, until, write_files

STUCK = {
    "python": """
        import asyncio, os, threading, anyio
        class Signal(asyncio.Event):
            pass
        async def listen(signal):
            await signal.wait()
        async def waiter(who, event):
            await event.wait()  # trio
        async def nursery():
            async with anyio.create_task_group() as group:
                group.start_soon(waiter, "me", anyio.Event())
        def take():
            with lock:
                pass
        lock = threading.RLock()
        lock.acquire()
        threading.Thread(target=take, name="taker", daemon=True).start()
        threading.Thread(target=anyio.run, args=[nursery], kwargs={"backend": "trio"}, daemon=True).start()
        async def main():
            listener = asyncio.create_task(listen(Signal()), name="listener")
            await asyncio.sleep(0.5)
            print("spinning", flush=True)
            while not os.path.exists("stop"):
                await asyncio.sleep(0.05)
        asyncio.run(main())
    """,
    "go": """
        package main
        import ("fmt"; "os"; "sync"; "time")
        func take(lock *sync.Mutex) {
            lock.Lock() // lock
        }
        func main() {
            var lock sync.Mutex
            lock.Lock()
            for k := 0; k < 23; k++ { go take(&lock) }
            time.Sleep(time.Second / 5)
            fmt.Println("spinning")
            for _, missing := os.Stat("stop"); missing != nil; _, missing = os.Stat("stop") { time.Sleep(5e7) }
        }
    """,
    "c": """
        #include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        void *take(void *unused) {
            pthread_mutex_lock(&lock); // lock
            return 0;
        }
        int main() {
            pthread_t thread;
            pthread_mutex_lock(&lock);
            for (int k = 0; k < 23; k++) pthread_create(&thread, 0, take, 0);
            usleep(200000);
            fprintf(stderr, "spinning");
            while (access("stop", F_OK)) usleep(50000);
        }
    """,
}


@pytest.fixture(autouse=True)
def tracing():
    if not may_trace():
        absent("gdb, or the right to trace another process,")


def assert_is_left_to_finish(dap, target):
    assert (dap.processes(), dap.leftovers()) == ({}, [])
    (dap.folder / "stop").touch()
    assert target.wait(30) == 0


@pytest.mark.parametrize("how", ["--pid", "--port"])
def test_python_twice_over(python, how):
    python.require_gdb()
    write_files(python.folder, {"main.py": STUCK["python"]})
    port = free_port()
    listening = ["-m", "debugpy", "--listen", f"127.0.0.1:{port}"] if how == "--port" else []
    with python.running(sys.executable, *listening, "main.py") as target:
        flags = how, port if how == "--port" else target.pid
        dumped = python("dump", *flags, "--json").data
        assert named(dumped["threads"])["taker"]["waits_on"] == "a lock (lock, held by MainThread)"
        tasks = named(dumped["tasks"])
        assert tasks["listener"]["waits_on"] == "an event (signal)"
        assert tasks["__main__.nursery"]["waits_on"] == "task __main__.waiter"
        assert tasks["__main__.waiter"]["frames"][0]["line"] == python.line("trio")
        assert tasks["__main__.waiter"]["waits_on"].startswith("an event (event)")
        again = python("dump", *flags)
        assert again.lines[0] == "state: running (detached; the program keeps running)"
        assert "who='me'" in again.out
        assert_is_left_to_finish(python, target)


@pytest.mark.parametrize("dap", ["go", "c"], indirect=True)
def test_a_native_program_from_anywhere(dap, tmp_path):
    write_files(dap.folder, {dap.source: STUCK[dap.language]})
    dap.build()
    if dap.language == "go":
        assert run(["go", "build", "-o", "main", "."], cwd=dap.folder, env=dap.env).code == 0
    with dap.running("./main") as target:
        threads = dap("dump", "--pid", target.pid, "--json", cwd=tmp_path).data["threads"]
        (waiting,) = (thread for thread in threads if thread["count"] == 23)
        assert waiting["frames"][0]["line"] == dap.line("lock")
        assert waiting["waits_on"].startswith("a lock, in ")
        assert_is_left_to_finish(dap, target)


def test_a_wait_that_ends_while_it_attaches_harms_nothing(python):
    python.require_gdb()
    write_files(python.folder, {"main.py": STUCK["python"]})
    with python.running(sys.executable, "main.py") as target:
        asked = time.time()
        assert python("dump", "--pid", target.pid, wait="0.7s").is_refusal(3, "--wait")
        assert time.time() - asked < 5
        until(lambda: not python.processes(), 60)
        assert_is_left_to_finish(python, target)


@pytest.mark.parametrize("launcher", [["uv", "run", "--no-project"], ["sh", "-c", '"$@"; true', "sh"]])
def test_a_launchers_pid_gives_its_childs(python, launcher):
    write_files(python.folder, {"main.py": STUCK["python"], "Cargo.toml": ""})
    with python.running(*launcher, sys.executable, "main.py") as target:
        try:
            refused = python("attach", "--pid", target.pid)
            assert refused.is_refusal(2, f"process {target.pid} is {launcher[0]}", "Python")
            child = re.search(r"remedy: attach --pid (\d+)", refused.err)[1]
            assert Path(f"/proc/{child}/cmdline").read_text() == f"{sys.executable}\0main.py\0"
        finally:
            assert_is_left_to_finish(python, target)
