"""Where a program stops, and what it logs in place of stopping."""

import pytest

from debugging import named
from support import write_files

NESTED = """
    import contextlib
    def total(rows):
        # double them
        prices = [row * 2 for row in rows]  # first
        ordered = sorted(prices, key=lambda price: -price)  # second
        by_row = {
            row: price
            for row, price in zip(rows, prices)
        }
        with contextlib.nullcontext():  # with
            whole = sum(price for price in prices)  # last
        return whole
    total(list(range(100)))
    total([1])  # again
"""


def line_of(stop):
    return stop.data["frames"][0]["name"], stop.data["frames"][0]["line"]


def test_a_line_stops_once_and_a_step_leaves_its_comprehension(python):
    write_files(python.folder, {"main.py": NESTED})
    first, second, last = (python.line(mark) for mark in ("first", "second", "last"))
    marks = [f"--break=main.py:{line}" for line in (first - 1, second, python.line("with"), last)]
    stop = python.launch("", *marks, "--json")
    assert line_of(stop) == ("total", first)
    assert (stop.data["breakpoints"][0]["requested_line"], stop.data["breakpoints"][0]["line"]) == (first - 1, first)
    assert line_of(python("step_over", "--json")) == ("total", second)
    steps = [line_of(python("step_over", "--json"))]
    while steps[-1] != ("total", last) and len(steps) < 9:
        steps.append(line_of(python("step_over", "--json")))
    assert steps[-1] == ("total", last)
    assert line_of(python("step_out", "--json"))[0] == "<module>"
    assert line_of(python("continue", "--json")) == ("total", first)
    hits = [each["hits"] for each in python("breakpoints", "--json").data["breakpoints"]]
    assert hits == [2, 1, 1, 1]


CLOSURES = {
    "go": """
        package main
        import "sort"
        func main() {
            rows := []int{3, 1, 4, 1, 5}
            sort.Slice(rows, func(i, j int) bool { return rows[i] < rows[j] }) // sort
            println(rows[0]) // next
        }
    """,
    "rust": """
        fn main() {
            let mut rows = vec![3, 1, 4, 1, 5];
            rows.sort_by_key(|row| -row); // sort
            println!("{}", rows[0]); // next
        }
    """,
}


@pytest.mark.parametrize("dap", CLOSURES, indirect=True)
def test_a_step_leaves_the_closure_of_its_line(dap):
    write_files(dap.folder, {dap.source: CLOSURES[dap.language]})
    dap.build()
    assert dap.launch("", "--break", dap.at("sort")).line(">").endswith("sort")
    assert dap("step_over").line(">").endswith("next")


def test_a_field_that_fails_is_named_in_the_log(dap):
    dap("breakpoints", "--file", dap.source, "--lines", dap.line("product"), "--log-message", "{a} {idnex}")
    ended = dap.launch("plain", "--break", f"{dap.at('loop')} if index == 2", "--log-message", "5% {index}")
    failed, logged = [line for line in ended.lines if line.startswith("  | [log]")]
    (printed,) = {line for line in ended.lines if line.startswith("  | ")} - {failed, logged}
    assert failed.startswith(
        "  | [log] <a, idnex failed: " if dap.language == "dart" else "  | [log] 6 <idnex failed: "
    )
    assert logged == "  | [log] 5% 2"
    assert printed.startswith("  | total 87")


def test_a_log_message_takes_formats_and_a_hit_count_goes_with_its_condition(python):
    place = f"{python.at('loop')} if index % 2"
    ended = python.launch(
        "plain", "--break", place, "--hit-count", 3, "--log-message", "{index=} {mode!r} {index/7:.2f}"
    )
    assert [line for line in ended.lines if "[log]" in line] == ["  | [log] index=5 'plain' 0.71"]


def test_a_logged_secret_is_masked_by_its_name_and_a_raise_is_no_return(python):
    text = """
        def log_in(password):
            password += "2"
            raise KeyError  # raise
        try:
            log_in("hunter")
        except KeyError:
            pass
    """
    write_files(python.folder, {"main.py": text})
    python("breakpoints", "--file", "main.py", "--lines", python.line("raise") - 1, "--log-message", "got {password!r}")
    assert "  | [log] got ***" in python.launch("", "--break", python.at("raise")).lines
    assert "  | [log] got 'hunter'" in python("output", "--show-secrets").lines
    assert "returned None" not in python("step_out").out
    python("terminate")
    assert not any("'hunter'" in path.read_text() for path in python.home.glob("*/*.json"))


RAISING = """
    import json
    class Refused(ArithmeticError):
        pass
    def rate(row):
        if row == 500:
            raise Refused(row)  # raise
        return 1 / (row - 700)  # divide
    def load(row):
        return rate(row)
    for row in range(1000):
        for job in (load, {}.__getitem__):
            try:
                job(row)
            except Exception:
                pass
    json.loads("{")  # library
"""


def test_one_type_of_exception_with_its_subclasses_once_each(python):
    write_files(python.folder, {"main.py": RAISING})
    stops = [python.launch("", "--stop-on", "ArithmeticError", "--json").data]
    stops += [python("continue", "--json").data for _ in range(2)]
    assert [stop["detail"].partition(":")[0] for stop in stops] == ["Refused", "ZeroDivisionError", "JSONDecodeError"]
    assert [named(stop["locals"])["row"]["value"] for stop in stops] == ["500", "700", "999"]
    python("terminate")
    write_files(
        python.folder, {"main.py": "import json\ntry:\n    json.loads('{')  # library\nexcept ValueError:\n    pass"}
    )
    assert python.launch("", "--stop-on", "json.JSONDecodeError").line(">").endswith("library")
    python("terminate")
    assert python.launch("", "--stop-on", "StopIteration").is_refusal(2, "--break")
    assert "did you mean 'ValueError'" in python.launch("", "--stop-on", "VaueError").line("note:")


@pytest.mark.parametrize("dap", ["c"], indirect=True)
def test_only_pythons_exceptions_have_names(dap):
    assert dap.launch("plain", "--stop-on", "KeyError").is_refusal(2, "only Python")
