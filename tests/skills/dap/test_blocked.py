"""Python programs that hang: their threads and tasks are read as they wait."""

import socket
import sys
import urllib.request

import pytest

from debugging import named
from support import install_into, until, write_files

TASKS = """
    import asyncio, contextlib, socket

    class Rude:
        def __repr__(self):
            while True:
                pass

    @contextlib.asynccontextmanager
    async def holding(lock):
        async with lock:  # lock
            yield

    async def writer(mine, other):
        rude, api_key = Rude(), "hunter2-hunter2"
        async with mine:
            await asyncio.sleep(0.01)
            async with holding(other):
                pass

    async def fetch(connection):
        reader, _ = await asyncio.open_connection(sock=connection)
        request_id = 77
        await reader.readline()  # socket

    async def worker(number, jobs):
        await jobs.get()  # queue

    async def main():
        a, b, jobs, ends = asyncio.Lock(), asyncio.Lock(), asyncio.Queue(), socket.socketpair()
        named = {"one": writer(a, b), "two": writer(b, a), "fetch": fetch(ends[0])}
        tasks = [asyncio.create_task(job, name=name) for name, job in named.items()]
        workers = [asyncio.create_task(worker(number, jobs)) for number in range(1000)]
        await asyncio.sleep(0.1)
        print("spinning", flush=True)
        await asyncio.gather(*tasks)

    asyncio.run(main())
"""


def locals_of(stack):
    return {it["name"]: it["value"] for frame in stack["locals"] for it in frame["variables"]}


def test_tasks_say_where_and_on_what_they_wait(python):
    write_files(python.folder, {"main.py": TASKS})
    python.launch_spinning()
    paused = python("pause")
    assert "tasks: 1,004" in paused.out and "999 more with this stack" in paused.out and len(paused.out) < 4000
    assert "hunter2" not in paused.out and "--show-secrets" in paused.out
    tasks = named(python("tasks", "--json").data["tasks"])
    found = {name: (it["frames"][0]["line"], it["waits_on"]) for name, it in tasks.items() if it["count"] == 1}
    assert found.pop("Task-1")[1] == "tasks fetch, one, two"
    assert found == {
        "one": (python.line("lock"), "a lock (lock)"),
        "two": (python.line("lock"), "a lock (lock)"),
        "fetch": (python.line("socket"), "a socket or pipe (reader)"),
    }
    assert [(it["count"], it["waits_on"]) for it in tasks.values() if it["count"] > 1] == [(1000, "a queue (jobs)")]
    assert locals_of(tasks["fetch"])["request_id"] == "77" and locals_of(tasks["one"])["rude"] == "<Rude>"
    assert python("evaluate", "--task", "fetch", "--expression", "request_id + 1").line("request_id").endswith("= 78")
    deep = python(
        "evaluate", "--task", "fetch", "--expression", "{'a': [request_id], 'tok' 'en': ['x1']}", "--depth", 2
    )
    assert deep.lines[-3:-1] == ["    0 (int) = 77", "  'token' (list) = ***"]
    assert "= 1004" in python("evaluate", "--expression", "len(asyncio.all_tasks())").out
    in_writer = "--task", "one", "--frame-id", "2"
    assert "<Rude>" in python("evaluate", *in_writer, "--expression", "rude", wait="3s").out
    assert "[locked" in python("scopes", *in_writer).line("  other")
    assert python("evaluate", *in_writer, "--expression", "nope").is_refusal(2, "NameError")
    assert python("scopes", "--task", "nope").is_refusal(2, "no task")


@pytest.mark.parametrize("own_debugpy", [None, "debugpy==1.8.14"])
def test_deadlocked_threads_give_their_locals_and_are_left_as_they_were(python, own_debugpy):
    if own_debugpy:
        install_into(python.folder / ".venv", own_debugpy)
    text = """
        import os, threading, time
        a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(3)
        def take(first, second, who):
            with first:
                both.wait()
                second.acquire(timeout=600)
        def idle():
            threading.Event().wait()
        for arguments in ((a, b, "ana"), (b, a, "bob")):
            threading.Thread(target=take, args=arguments, name=arguments[2], daemon=True).start()
        for _ in range(40):
            threading.Thread(target=idle, daemon=True).start()
        both.wait()
        os.mkfifo("gate")
        print("spinning", flush=True)
        print("woke with", open("gate").read())
    """
    write_files(python.folder, {"main.py": text})
    python.launch_spinning()
    threads = named(python("pause", "--json").data["threads"])
    assert [locals_of(threads[who])["who"] for who in ("ana", "bob")] == ["'ana'", "'bob'"]
    assert max(it["count"] for it in threads.values()) == 40
    assert python("evaluate", "--expression", "a.locked()").line("a.locked").endswith("True")
    assert python("scopes", "--thread", threads["bob"]["id"]).line("  who") == "  who (str) = 'bob'"
    assert "woke" not in python("output").out
    (python.folder / "gate").write_text("23")
    ended = python("status", "--wait", "30s")
    assert ended.lines[0] == "state: exited (exit code 0)" and "woke with 23" in ended.out


SERVER = """
    import asyncio, sys, typing, fastapi, uvicorn
    from langgraph.graph import START, StateGraph

    class State(typing.TypedDict):
        order: int

    async def charge(state):
        order = state["order"]
        print("waiting", flush=True)
        async with pool:  # pool
            return {}

    pool, app = asyncio.Semaphore(0), fastapi.FastAPI()
    graph = StateGraph(State).add_node(charge).add_edge(START, "charge").compile()

    @app.get("/run")
    async def run():
        return await graph.ainvoke({"order": 23})

    @app.get("/health")
    async def health():
        return "well"

    print("spinning", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
"""


def test_a_server_whose_node_waits_for_ever_in_two_commands(python):
    python.require_gdb()
    write_files(python.folder, {"main.py": SERVER})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = python.folder / "target.log"
    with python.running(sys.executable, "main.py", port) as server:
        until(lambda: "running on" in log.read_text())
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /run HTTP/1.1\r\nHost: here\r\n\r\n")
            until(lambda: "waiting" in log.read_text())
            assert python("attach", "--pid", server.pid).code == 0
            paused = python("pause", "--json").data
            assert paused["state"] == "running", paused
            stuck = paused["tasks"][0]
            assert (stuck["frames"][0]["line"], stuck["waits_on"]) == (python.line("pool"), "a semaphore (pool)")
            assert locals_of(stuck)["order"] == "23"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(f"http://127.0.0.1:{port}/health", timeout=10).read() == b'"well"'
            assert python("restart").is_refusal(2, "attached")
            python("terminate")
            server.kill()
