"""The values at each hit, in one command."""

import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dap_session.adapters.go import parameters_in
from support import ENVIRONMENT, script_of, snapshot, until, write_files


def watch(dap, *flags, **options):
    return dap("watch", "--program", dap.program, *flags, **options)


def rows(table):
    return [[value["value"] for value in (*row["values"], *filter(None, [row["returned"]]))] for row in table["rows"]]


def test_a_line_and_a_function(dap):
    before = snapshot(dap.folder)
    places = ["--at", f"{dap.at('loop')} if index > 0", "--at", "compute"]
    ended = watch(dap, *places, "--expression", "index / 5 >= 1", "a + b", "--json", "--", "plain").data
    loop, compute = ended["watches"]
    assert (ended["state"], ended["exit_code"], ended["is_closed"]) == ("exited", 3, True)
    assert loop["hits"] == 9
    assert [(row["count"], row["values"][0]["value"].lower()) for row in loop["rows"]] == [(4, "false"), (5, "true")]
    assert all(row["values"][1]["is_error"] for row in loop["rows"])
    (values,) = rows(compute)
    found = dict(zip(compute["columns"], values, strict=True))
    assert (found["a"], found["b"], found["a + b"]) == ("6", "7", "13")
    assert found.get("returned") == (None if dap.language == "dart" else "42")
    assert (dap.processes(), dap.leftovers(), snapshot(dap.folder)) == ({}, [], before)


@pytest.mark.parametrize("dap", ["python", "go", "c"], indirect=True)
def test_recursion_and_a_crash(dap):
    (deep,) = watch(dap, "--at", "deep", "--json", "--", "deep").data["watches"]
    assert deep["hits"] == 101
    assert rows(deep) == [[str(depth)] * 2 for depth in (100, 99, 98, 97, 96, 4, 3, 2, 1, 0)]
    crashed = watch(dap, "--at", "crash", "--", "crash")
    assert crashed.lines[0] == "state: stopped (exception); the session is closed"
    assert crashed.line(">").endswith("crash")
    assert "  divisor (int) = 0" in crashed.lines
    assert crashed.line("  1 ").endswith("by zero>" if dap.language == "python" else "(did not return)")
    assert dap.processes() == {}


SQUARES = {
    "python": """
        import threading
        def square(n): return n * n
        def work(base):
            for n in range(base, base + 10):
                square(n)
        for base in (0, 10, 20, 30):
            threading.Thread(target=work, args=[base]).start()
    """,
    "c": """
        #include <pthread.h>
        long square(long n) { return n * n; }
        void *work(void *base) { for (long n = 0; n < 10; n++) square((long)base + n); return 0; }
        int main() {
            pthread_t threads[4];
            for (long k = 0; k < 4; k++) pthread_create(threads + k, 0, work, (void *)(k * 10));
            for (int k = 0; k < 4; k++) pthread_join(threads[k], 0);
        }
    """,
    "go": """
        package main
        func square(n int) (product int) { return n * n }
        func main() {
            done := make(chan bool)
            for k := 0; k < 4; k++ {
                go func(base int) { for n := 0; n < 10; n++ { square(base + n) }; done <- true }(k * 10)
            }
            for k := 0; k < 4; k++ { <-done }
        }
    """,
}


@pytest.mark.parametrize("dap", SQUARES, indirect=True)
def test_threads_that_call_a_function_of_one_line_together(dap):
    write_files(dap.folder, {dap.source: SQUARES[dap.language]})
    dap.build()
    (table,) = watch(dap, "--at", "square", "--json").data["watches"]
    assert sorted([int(n), int(product)] for n, product in rows(table)) == [[n, n * n] for n in range(40)]


ENDINGS = """
    import asyncio, contextlib, os, signal

    class Cart:
        def __init__(self, owner):
            self.owner = owner

    async def fetch(name, seconds):
        while seconds:
            await asyncio.sleep(0); await asyncio.sleep(seconds)
            seconds = 0
        try:
            return {"slow": 1, "quick": 2}[name]
        except KeyError:
            try:
                int(name)
            except ValueError:
                pass
            raise
        finally:
            await asyncio.sleep(0)

    async def main():
        calls = [("slow", 0.05), ("quick", 0), ("odd", 0.01), ("stuck", 60)]
        tasks = [asyncio.create_task(fetch(*call)) for call in calls]
        await asyncio.wait(tasks[:3])

    def numbers(*limits, step=1):
        yield from range(*limits, step)

    def last(cart):
        os.kill(os.getpid(), signal.SIGKILL)

    asyncio.run(main())
    list(numbers(0, 3))
    last(Cart("ana"))
"""


def test_each_way_in_which_a_python_call_ends(python):
    write_files(python.folder, {"main.py": ENDINGS})
    killed = watch(python, "--at", "fetch", "--at", "numbers", "--at", "last", "--json").data
    fetch, numbers, last = killed["watches"]
    assert "SIGKILL" in killed["notes"][0]
    assert [row[-1] for row in rows(fetch)] == ["1", "2", "raised KeyError: 'odd'", "raised CancelledError"]
    assert rows(numbers) == [["1", "(0, 3)", "<generator>"]]
    assert rows(last) == [["Cart(owner='ana')", "(did not return)"]]


LONG = """
    def log_in(user, password):
        return {"api_key": password}
    def get_token():
        return "hunter2-" + "token"
    text = ["x"] * 3000
    for n in range(1, 1001):
        stage = "early" if n < 523 else "late"
        text[-1] = stage
        n += 0  # here
    for n in range(23): pass  # loop
    doubled = [n * 2 for n in range(23)]  # comprehension
    log_in("ana", "hunter2-" + "password"), get_token()
"""


def test_a_long_run_long_values_and_secrets(python):
    write_files(python.folder, {"main.py": LONG})
    shown = watch(python, "--at", python.at("here"), "--expression", "n", "--expression", "stage")
    assert [line.split() for line in shown.lines[2:17]] == [
        ["watch", f"{python.at('here')}:", "1,000", "hits"],
        ["hit", "n", "stage"],
        *([str(n), str(n), "'early'"] for n in range(1, 6)),
        ["…", "517", "hits"],
        ["523", "523", "'late'"],
        ["…", "472", "hits"],
        *([str(n), str(n), "'late'"] for n in range(996, 1001)),
    ]
    places = [python.at("here"), python.at("loop"), "log_in", "get_token"]
    shown = watch(python, *(f"--at={place}" for place in places), "--expression", "text")
    assert [line for line in shown.lines if "(x" in line][:2] == ["  hit 1-522 (x522)", "  hit 523-1000 (x478)"]
    assert f"watch {python.at('loop')}: 24 hits" in shown.lines
    assert "hunter2" not in shown.out
    assert "--show-secrets" in shown.line("note:")
    assert len(shown.out) <= 8000
    page = watch(python, "--at", python.at("comprehension"), "--expression", "n", "--start", 20, "--json").data
    assert rows(page["watches"][0]) == [["20"], ["21"], ["22"]]
    assert page["watches"][0]["changes"] == [22]


AFTERWARDS = """
    class Box:
        def __init__(self, inside):
            self.inside = inside
    def save(file, box, password):
        file.write("data")
        if box.inside[0].inside:
            raise ValueError(f"bad {password}")
    def endless():
        endless()
    box, headers = Box([Box(0)]), {"X-Api-Key": "hunter2-" + "header"}
    for box.inside[0].inside in (0, 1):
        try:
            save(open("saved", "w"), box, "hunter2-" + "password")
        except ValueError:
            pass
        print("read", open("saved").read())
    try:
        endless()
    except RecursionError:
        save(open("saved", "w"), Box([Box(0)]), "")
"""


def test_watching_changes_nothing_hides_secrets_and_says_what_it_missed(python):
    write_files(python.folder, {"main.py": AFTERWARDS})
    shown = watch(python, "--at", "save", "--expression", "headers['X-Api-Key']", "int(password)", "--json")
    (table,) = shown.data["watches"]
    assert shown.data["output"] == ["read data"] * 2
    assert [row[1] for row in rows(table)[:2]] == [f"Box(inside=[Box(inside={n})])" for n in (0, 1)]
    assert rows(table)[1][-1] == "raised ValueError: bad ***"
    assert "hunter2" not in shown.out
    is_traced = sys.version_info >= (3, 12)
    assert (table["hits"], "hits are missing" in shown.out) == ((3, False) if is_traced else (2, True))


AWKWARD = """
    import os, resource, threading
    class Pool:
        lock = threading.Lock()
        def __repr__(self):
            with self.lock:
                return "Pool"
        def get_token(self, n):  # def
            return os.devnull
    def drain(n):
        while n:
            n -= 1
            if n % 2:
                continue
            yield n
    list(drain(6))
    print("rule 7: error evaluating condition")
    resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
    kept = []
    for n in range(100):
        with Pool.lock:
            try:
                kept.append(open(Pool().get_token(n)))
            except OSError:
                pass
"""


def test_a_program_with_a_locking_repr_a_loop_at_a_start_and_no_descriptors_left(python):
    write_files(python.folder, {"main.py": AWKWARD})
    shown = watch(python, "--at", "drain", "--at", "get_token", "--at", python.at("def"), "--json").data
    assert [table["hits"] for table in shown["watches"]] == [1, 100, 100]
    assert [rows(table)[-1] for table in shown["watches"][1:]] == [["<Pool>", "99", "***"]] * 2
    assert (shown["exit_code"], shown["output"]) == (0, ["rule 7: error evaluating condition"])


def test_the_tests_after_a_failure_count_too(python):
    text = """
        def half(n):
            return n // 2
        def test_odd():
            assert half(3) == 1.5
        def test_even():
            assert half(4) == 2
    """
    write_files(python.folder, {"test_half.py": text})
    shown = python("watch", "--pytest", "test_half.py", "--at", "half", "--json").data
    assert (shown["reason"], shown["exit_code"]) == ("exception", 1)
    assert rows(shown["watches"][0]) == [["3", "1"], ["4", "2"]]
    assert "after hit 1" in shown["notes"][-1]


NAMESAKES = {
    "python": """
        class Cart:
            def total(self, n):
                return n + 1
        class Order:
            def total(self, n):
                return n * 10
        Cart().total(1), Order().total(2), Order().total(3)
    """,
    "go": """
        package main
        type Cart struct{}
        type Order struct{}
        func (Cart) total(n int) int {
            return n + 1
        }
        func (Order) total(n int) int {
            return n * 10
        }
        func main() { println(Cart{}.total(1), Order{}.total(2), Order{}.total(3)) }
    """,
}


@pytest.mark.parametrize("dap", NAMESAKES, indirect=True)
def test_each_function_of_one_name_gets_a_table(dap):
    write_files(dap.folder, {dap.source: NAMESAKES[dap.language]})
    tables = watch(dap, "--at", "total", "--json").data["watches"]
    assert [[row[-2:] for row in rows(table)] for table in tables] == [[["1", "2"]], [["2", "20"], ["3", "30"]]]


def test_a_name_that_too_many_functions_have_is_refused(python):
    write_files(python.folder, {f"part{number}.py": "def total():\n    pass" for number in range(9)})
    assert watch(python, "--at", "total").is_refusal(2, "it may be", "part0.py:1")


@pytest.mark.parametrize("operation", [["watch", "--at"], ["launch", "--break"]])
def test_a_program_that_imports_another_copy_of_the_file(python, operation, tmp_path):
    package = {"shop/__init__.py": "", "shop/cart.py": "def total():\n    return 3"}
    write_files(python.folder / "src", package)
    write_files(tmp_path, package)
    write_files(python.folder, {"main.py": "import shop.cart"})

    def notes(folder):
        flags = "--program", "main.py", "--env", f"PYTHONPATH={folder}", "--json"
        return python(*operation, "src/shop/cart.py:2", *flags).data["notes"]

    ours = python.folder / "src/shop/cart.py"
    assert notes(tmp_path) == [f"the program imported shop.cart from {tmp_path}/shop/cart.py, not from {ours}"]
    assert notes(python.folder / "src") == []


def test_what_cannot_be_watched_is_refused_before_the_program_runs(python):
    write_files(python.folder, {"main.py": "def total():\n    pass\nopen('ran', 'w')"})
    assert watch(python, "--at", "totl").is_refusal(2, "main.total")
    assert watch(python, "--at", "total", "--expression", "a +").is_refusal(2, "a +", "not a Python expression")
    assert watch(python, "--at", "total if a", "--at", "total if b").is_refusal(2, "twice")
    assert not (python.folder / "ran").exists()


def test_a_program_that_does_not_end(python):
    python("breakpoints", "--file", "main.py", "--lines", python.line("spin"))
    flags = ["watch", "--program", "main.py", "--at", python.at("spin"), "--expression", "turns", "--args", "spin"]
    cut = python(*flags, "--json", wait="6s").data
    assert (cut["reason"], python.processes()) == ("ended at --wait", {})
    assert "not whole" in cut["notes"][0]
    command = [sys.executable, script_of("dap"), *flags]
    with subprocess.Popen(command, cwd=python.folder, env=ENVIRONMENT | python.env) as client:
        until(lambda: len(python.processes()) > 3 and "| spinning" in python("output").out, 60)
        assert python("launch", "--program", "main.py").is_refusal(2, "already has a session", "watch")
        client.send_signal(signal.SIGKILL)
    until(lambda: not python.processes())
    assert "1 saved" in python("breakpoints", "--clear", "--function", "none").out
    python("breakpoints", "--clear")


NAMES = st.lists(st.from_regex(r"[a-e][a-z0-9]{0,3}", fullmatch=True), unique=True, min_size=3, max_size=7)
TYPES = st.sampled_from(["int", "url.URL", "func(x, y int) (z error)", "map[string]struct{ p, q int }", "...[]byte"])


@given(NAMES, TYPES, st.booleans(), st.sampled_from([", ", ", // so (far\n\t"]))
def test_the_parameters_of_a_go_function(names, kind, is_method, comma):
    receiver, result, *parameters = names
    head = f"func ({receiver} *Shop[T]) Add" if is_method else "func Add[T any, U interface{ M(w int) }]"
    declaration = f"{head}({comma.join(parameters)} {kind}) ({result} int, _ error) {{\n\tcall(v)\n}}"
    assert parameters_in(declaration) == {*parameters, *[receiver] * is_method}
