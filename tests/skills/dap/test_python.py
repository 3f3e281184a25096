"""debugpy's own traps, and pytest."""

import pytest

from debugging import named
from support import make_environment, snapshot, write_files

TESTS = """
    import unittest
    import pytest

    def total(prices):
        return sum(prices[1:])

    def endless(n):
        return endless(n + 1)

    @pytest.fixture
    def broken():
        attempts = 3
        raise ConnectionError("no database")

    def test_total():
        prices = [3, 4]
        with pytest.raises(ValueError):
            int("caught by the test")
        result = total(prices)
        assert result == 7

    def test_passes():
        pytest.raises(TypeError, total, None)

    def test_skips():
        pytest.skip()

    @pytest.mark.xfail
    def test_known():
        assert False

    def test_recursion():
        endless(0)

    def test_fixture(broken):
        pass

    class Classic(unittest.TestCase):
        def test_equal(self):
            answer = 41
            self.assertEqual(answer, 42)
"""


def program(python, text):
    write_files(python.folder, {"main.py": text})


def test_one_call_takes_a_failing_test_to_its_locals(python):
    write_files(python.folder, {"test_cart.py": TESTS, "pytest.ini": "[pytest]\naddopts = -n 2"})
    before = snapshot(python.folder)
    stop = python("launch", "--pytest", "test_cart.py::test_total")
    assert stop.line("detail:") == "detail: AssertionError: assert 4 == 7"
    assert stop.line(">").endswith("assert result == 7") and stop.line("* #1") == "* #1 test_total (test_cart.py:21)"
    start = stop.lines.index("locals: 2")
    assert stop.lines[start + 1 : start + 3] == ["  prices (list) = [3, 4] [expand: reference 2]", "  result (int) = 4"]
    assert len(stop.out) < 1500
    assert python("evaluate", "--expression", "total([1, *prices])").lines[1].endswith("= 7")
    assert python("continue").lines[0] == "state: exited (exit code 1)"
    assert snapshot(python.folder) == before


def test_only_real_failures_stop_a_test_run(python):
    write_files(python.folder, {"test_cart.py": TESTS})
    stops = [python("launch", "--pytest", "test_cart.py", "--args", "-k 'not total'", "--json").data]
    while stops[-1]["state"] == "stopped":
        stops.append(python("continue", "--json").data)
    assert [stop["detail"].partition(":")[0] for stop in stops[:-1]] == [
        "RecursionError",
        "ConnectionError",
        "AssertionError",
    ]
    assert [stop["locals"][0]["name"] for stop in stops[:-1]] == ["n", "attempts", "answer"]


def test_a_test_that_does_not_exist(python):
    ended = python("launch", "--pytest", "main_test.py::nope")
    assert ended.lines[0] == "state: exited (exit code 4)" and "not found" in ended.out


def test_a_module(python):
    assert python("launch", "--module", "main", "--args", "crash").line("* #1").startswith("* #1 crash")


def test_the_projects_interpreter_needs_no_debugpy(python):
    for name in ("venv", ".venv"):
        interpreter = make_environment(python.folder / name)
        assert python.launch("crash").line("using:").startswith(f"using: {interpreter} (debugpy from")
        assert str(python.folder / name) in python("evaluate", "--expression", "sys.prefix").out
        python("terminate")


def test_debugpy_is_found_in_another_interpreter_or_its_absence_explained(python, tmp_path):
    bare = make_environment(tmp_path / "bare")
    assert python.launch("crash", "--json", python=bare).data["state"] == "stopped"
    python("terminate")
    alone = {"python": bare, "env": {**python.env, "PATH": str(bare.parent)}}
    assert python.launch("crash", **alone).is_refusal(3, f"{bare} -m pip install debugpy")
    assert "marker requirements.txt; debugpy not found; to install" in python("adapters", **alone).line("✗ python")


def test_adapters_says_which_half_is_missing(python, tmp_path):
    tools = write_files(tmp_path / "tools", dict.fromkeys(("lldb-dap-9", "lldb-dap-19", "dlv"), ""))
    for tool in tools.iterdir():
        tool.chmod(0o755)
    write_files(python.folder, {"Cargo.toml": "", "pubspec.yaml": ""})
    shown = python("adapters", env={**python.env, "PATH": str(tools)})
    assert shown.line("✓ lldb").endswith(f"marker Cargo.toml; lldb-dap at {tools}/lldb-dap-19")
    assert shown.line("✗ go").endswith(f"no marker (go.mod); dlv at {tools}/dlv")
    assert "marker pubspec.yaml; dart not found; to install" in shown.line("✗ dart")
    (python.folder / "requirements.txt").unlink()
    assert python.launch("plain").is_refusal(2, "markers", "--adapter python")
    assert python.launch("crash", "--adapter", "python").code == 0


@pytest.mark.parametrize("hang", ["while True: pass", "threading.Event().wait()"])
def test_a_hanging_repr(python, hang):
    text = f"""
        import threading
        class Bad:
            def __repr__(self):
                {hang}
        def work():
            bad = Bad()
            return 1  # here
        work()
    """
    program(python, text)
    stop = python.launch("", "--break", python.at("here"))
    assert stop.line("* #1") == f"* #1 work ({python.at('here')})" and "__repr__" in stop.line("locals: unavailable")
    assert python("stack", "--json").data["frames"][0]["name"] == "work"
    assert python("evaluate", "--expression", "1", wait="1s").is_refusal(3, "terminate")
    assert python("continue", wait="3s").is_refusal(3, "terminate")
    assert python("terminate").code == 0 and python.processes() == {}


def test_a_deadlock_gives_every_stack(python):
    text = """
        import threading
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2, lambda: print("spinning"))
        def take(one, other):
            with one:
                both.wait()
                other.acquire()  # stuck
        threading.Thread(target=take, args=(first, second), name="worker").start()
        take(second, first)
    """
    program(python, text)
    python.launch_spinning()
    paused = python("pause")
    assert "blocked" in paused.lines[0] and paused.out.count(f"take ({python.at('stuck')})") == 2
    assert paused.lines.count("    > other.acquire()  # stuck") == 2
    assert python("stack", "--json").data["frames"][0]["line"] == python.line("stuck")


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_child_processes_never_hang_it(python, method):
    text = f"""
        import multiprocessing, subprocess, sys
        def square(n):
            return n * n  # child
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                squares = pool.map(square, [2, 3])
            subprocess.run([sys.executable, "-c", "pass"])
            subprocess.Popen(["sleep", "600"])
            print(squares)  # parent
    """
    program(python, text)
    stop = python.launch("", "--break", python.at("child"), "--break", python.at("parent"), "--json", wait="60s").data
    assert named(stop["locals"])["squares"]["value"] == "[4, 9]"
    assert python("continue", wait="30s").lines[0] == "state: exited (exit code 0)" and python.processes() == {}


def test_values_are_tidy_masked_and_escaped(python):
    text = r"""
        import collections
        class Empty:
            def method(self): ...
        class Forged:
            def __repr__(self):
                return "x\nstate: exited \x1b[2J"
        class Account:
            def __init__(self):
                self.owner, self.password = "ana", "hush-3"
        def work(api_key, credentials):
            nothing, plain, action, forged, account = {}, Empty(), lambda: 0, Forged(), Account()
            wide, bag = {f"k{n}": n for n in range(700)}, collections.deque(range(700))
            print("postgresql://app:" + api_key + "@db/x\n\x1b[2Jstate: forged")
            return 1  # here
        work("hush" + "-1", {"user": "hush" + "-2"})
    """
    program(python, text)
    stop = python.launch("", "--break", python.at("here"))
    assert (
        all(line.isprintable() for line in stop.out.split("\n"))
        and sum(it.startswith("state:") for it in stop.lines) == 1
    )
    assert "Account(owner='ana', password='***')" in stop.line("  account")
    local = named(python("status", "--json").data["locals"])
    assert [name for name, it in local.items() if it["reference"]] == ["account", "bag", "wide"]
    for name, spelled in (("wide", "'k699'"), ("bag", "699")):
        page = python("variables", "--reference", local[name]["reference"], "--start", 699)
        assert page.lines[1:] == ["variables: 700-700 of 700", f"  {spelled} (int) = 699"]
    views = [["status"], ["output"], ["scopes"], ["variables", "--reference", local["account"]["reference"]]]
    views += [
        ["evaluate", "--expression", it] for it in ("api_key", "api_key[:6]", "account.password", "credentials['user']")
    ]
    assert [view for view in views for form in ([], ["--json"]) if "hush-" in python(*view, *form).out] == []
    assert "'hush-1'" in python("evaluate", "--expression", "api_key", "--show-secrets").out
    python("evaluate", "--expression", "nothing = 5")
    assert "  nothing (int) = 5" in python("status").lines


def test_many_large_locals_are_paged_within_the_cap(python):
    assignments = "; ".join(f"v{number:03} = 'x' * 999" for number in range(123))
    program(python, f"def work():\n    {assignments}\n    return 1  # here\nwork()")
    page, names = python.launch("", "--break", python.at("here")), []
    while True:
        assert len(page.out) <= 8000
        names += [line.split()[0] for line in page.lines if line.startswith("  v")]
        if "  more:" not in page.out:
            break
        page = python(*page.line("  more:").split()[1:])
    assert names == [f"v{number:03}" for number in range(123)]


def test_a_condition_that_raises_is_reported(python):
    ended = python.launch("plain", "--break", f"{python.at('loop')} if idnex == 2")
    assert ended.lines[0].startswith("state: exited") and "idnex" in ended.line("note:")


def test_a_flood_of_output_is_bounded(python):
    program(python, "for n in range(20_001):\n    print(n, 'x' * (n % 500))")
    ended = python.launch("")
    assert ended.lines[-1] == "  | 20000 " and len(ended.out) <= 8000
    page = python("output", "--start", 19_000)
    assert page.line("  | ") == "  | 19000 " and len(page.out) <= 8000 and page.line("  more:")


def test_reading_stdin_does_not_hang(python):
    program(python, "input()")
    assert python.launch("").line("detail:").startswith("detail: EOFError")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["launch"], "nothing to run"),
        (["launch", "--program", "mian.py"], "did you mean 'main.py'"),
        (["launch", "--program", "main.py", "--break", "main.py"], "FILE:LINE"),
        (["launch", "--program", "main.py", "--break", "nope.py:3"], "no file"),
        (["launch", "--program", "main.py", "--break", "main.py:3 if a = 1"], "not Python"),
        (["launch", "--program", "main.py", "--python", "nope/python"], "no interpreter"),
        (["breakpoints", "--lines", "3"], "--file"),
        (["continue"], "no session"),
    ],
)
def test_wrong_calls(python, words, said):
    assert python(*words).is_refusal(2, said)
    assert python.leftovers() == []
