"""A watched program does what it does alone, and its table agrees with its own account."""

import sys

import pytest

from support import run, write_files


def watch(python, source, *flags):
    """The tables, after checking the output against a run with no debugger."""
    write_files(python.folder, {"main.py": source})
    alone = run([sys.executable, "main.py"], cwd=python.folder)
    ended = python("watch", "--program", "main.py", *flags, "--json").data
    assert ended["output"] == alone.lines
    assert ended["exit_code"] == alone.code
    return ended["watches"]


def returned(table):
    return [row["returned"]["value"] for row in table["rows"]]


FORKS = """
    import atexit, multiprocessing, os, sys, threading, time
    def finish_late():
        time.sleep(0.2)
        print("the child's thread finished", flush=True)
    def child():
        threading.Thread(target=finish_late).start()
    def split():
        return os.fork()
    atexit.register(print, "an exit handler", flush=True)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    print("exit code", process.exitcode, flush=True)
    if split():
        print("status", os.wait()[1])
"""


@pytest.mark.parametrize("operation", [["watch", "--at", "split"], ["launch"]])
def test_forked_children_end_as_they_do_without_a_debugger(python, operation):
    write_files(python.folder, {"main.py": FORKS})
    alone = run([sys.executable, "main.py"], cwd=python.folder)
    ended = python(*operation, "--program", "main.py", "--env", "PYTHONWARNINGS=ignore", "--json").data
    assert ended["output"] == alone.lines
    assert ended["notes"] == []


TIMEOUT = """
    import functools, signal
    def on_alarm(reason, *_):
        raise TimeoutError(reason)
    class Slow:
        def __repr__(self):
            signal.raise_signal(signal.SIGALRM)
    def step(argument):
        return Slow()
    signal.signal(signal.SIGALRM, functools.partial(on_alarm, "too slow"))
    try:
        step(ARGUMENT)
    except TimeoutError as error:
        open("caught", "w").write(str(error))
"""


@pytest.mark.parametrize(
    ("argument", "flags"),
    [
        ("Slow()", ["--at", "step"]),
        ("1", ["--at", "step"]),
        ("1", ["--at", "main.py:8", "--expression", "repr(Slow())"]),
        ("1", ["--at", "main.py:8 if repr(Slow())"]),
    ],
)
def test_a_timeout_that_comes_while_a_value_is_read_reaches_the_program(python, argument, flags):
    write_files(python.folder, {"main.py": TIMEOUT.replace("ARGUMENT", argument).removeprefix("\n")})
    python("watch", "--program", "main.py", *flags)
    assert (python.folder / "caught").read_text() == "too slow"


LETS_GO = """
    import weakref
    class Thing:
        pass
    def save(path, thing):
        file = open(path, "w")
        file.write("hello")
        file = open(path)  # again
        gone = weakref.ref(thing)
        del thing
        return file.read(), gone() is None, path
    def request(model):
        given = locals()
        return given["model"]  # shared
    print(save("out.txt", Thing()), request("small"))
"""


def test_what_a_function_lets_go_of_is_freed_at_once(python):
    write_files(python.folder, {"main.py": LETS_GO})
    tables = watch(python, LETS_GO, "--at", "save", "--at", python.at("again"), "--at", python.at("shared"))
    assert [table["hits"] for table in tables] == [1, 1, 1]


CRASH_AMONG_THREADS = """
    import threading
    def record(number):
        return number
    timers = [threading.Timer(number / 50, record, [number]) for number in range(50)]
    for timer in timers:
        timer.start()
    threading.Thread(target=lambda: 1 / 0).start()
"""


def test_other_threads_hits_count_once_while_a_crash_is_shown(python):
    write_files(python.folder, {"main.py": CRASH_AMONG_THREADS})
    (table,) = python("watch", "--program", "main.py", "--at", "record", "--json").data["watches"]
    assert table["hits"] == 50


AT_EXIT = """
    import atexit, sys, threading, time
    def flush(what):
        print("flush", what)
    def work():
        while threading.main_thread().is_alive():
            time.sleep(0.01)
    atexit.register(flush, "first")
    atexit.register(flush, "second")
    if HAS_THREAD:
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        atexit.register(worker.join)
    sys.exit(4)
"""


def test_exit_handlers_are_counted_and_run_once(python):
    (table,) = watch(python, AT_EXIT.replace("HAS_THREAD", "False"), "--at", "flush")
    assert [row["values"][0]["value"] for row in table["rows"]] == ["'second'", "'first'"]


def test_an_exit_handler_may_wait_for_a_thread_that_waits_for_the_main_one(python):
    watch(python, AT_EXIT.replace("HAS_THREAD", "True"), "--at", "flush")
    assert "hits in atexit handlers are not seen" in python("watch", "--program", "main.py", "--at", "flush").out


RAISES = """
    import asyncio, contextlib
    async def rows():
        yield 1
    async def fail(how):
        try:
            {}["first"]
        except KeyError as error:
            if how == "another":
                raise LookupError("another") from error
            if how == "again":
                with contextlib.suppress(ValueError):
                    int("z")
                raise
            with contextlib.nullcontext():
                raise OSError("within")
        finally:
            async for _ in rows():
                pass
            try:
                int("z")
            except ValueError:
                pass
    for how in ("another", "again", "within"):
        try:
            asyncio.run(fail(how))
        except Exception as error:
            print(f"raised {type(error).__name__}: {error}")
"""


def test_the_exception_is_the_one_that_the_caller_gets(python):
    (table,) = watch(python, RAISES, "--at", "fail")
    assert returned(table) == run([sys.executable, "main.py"], cwd=python.folder).lines


NESTED = """
    from unittest import mock
    def outer(x):
        def outer(y): return y
        return outer(x + 1) * 10
    with mock.patch("builtins.__import__", side_effect=ImportError):
        print(outer(1))
"""


def test_a_nested_namesake_while_imports_are_mocked(python):
    assert [returned(table) for table in watch(python, NESTED, "--at", "outer")] == [["20"], ["2"]]
