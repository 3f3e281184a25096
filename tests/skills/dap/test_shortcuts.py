"""One command where there were several."""

import json
import time

from debugging import named, project_in
from support import write_files


def test_a_function_by_name_then_a_line_once_then_restart(dap):
    stop = dap.launch("plain", "--break", "compute", "--ttl", "5m", "--json").data
    assert "compute" in stop["frames"][0]["name"] and stop["reason"] == "breakpoint", stop
    back = dap("step_out", "--json").data
    assert (back["returned"] or {}).get("value") == {"python": "42", "c": "42", "rust": "42"}.get(dap.language)
    assert back["returned"] or "no return value" in back["notes"][0]
    file = dap.source.rpartition("/")[2]
    assert dap("continue", "--to", f"{file}:{dap.line('loop')}").line(">").endswith("loop")
    assert [it["function"] for it in dap("breakpoints", "--json").data["breakpoints"]] == ["compute"]
    before, asked = set(dap.processes()), time.time()
    left = dap("status", "--json").data["ttl_seconds"]
    again = dap("restart", "--json").data
    assert "compute" in again["frames"][0]["name"] and not before & set(dap.processes())
    assert abs(left - (time.time() - asked) - again["ttl_seconds"]) < 5 and again["ttl_seconds"] < left
    assert dap("continue").lines[0] == "state: exited (exit code 3)"
    assert dap("restart", "--json").data["breakpoints"][0]["hits"] == 1


def test_restart_keeps_no_secret_on_disk_and_does_not_renew_the_ttl(python):
    python.launch("plain", "--env", "API_KEY=hunter2-hunter2")
    assert python("restart").is_refusal(2, "secret")
    assert not any("hunter2" in path.read_text() for path in python.home.glob("*/*.json"))
    python.launch("spin", "--ttl", "1s")
    assert python("restart").is_refusal(2, "TTL")


def test_names_that_are_not_one_place(python):
    write_files(python.folder, {"a/twin.py": "def twin():\n    pass", "b/twin.py": "def twin():\n    pass"})
    assert python.launch("plain", "--break", "twin.py:2").is_refusal(2, "a/twin.py", "b/twin.py")
    ended = python.launch("plain", "--break", "twin", "--break", "typo", "--break", "a.twin.twin")
    assert "b/twin.py:1" in ended.line("  twin") and "no such function" in ended.line("  typo")
    assert ended.line("  a.twin.twin at a/twin.py:2")


READERS = {
    "python": "print('got', input())",
    "go": 'package main\n\nimport "fmt"\n\nfunc main() {\n\tvar n int\n\tfmt.Scan(&n)\n\tfmt.Println("got", n)\n}\n',
    "c": '#include <stdio.h>\nint main() { int n = 0; scanf("%d", &n); printf("got %d\\n", n); }',
    "rust": 'fn main() { let mut n = String::new(); std::io::stdin().read_line(&mut n).ok(); print!("got {}", n); }',
    "dart": "import 'dart:io';\nvoid main() { print('got ${stdin.readLineSync()}'); }",
}


def test_input_from_a_file(dap):
    write_files(dap.folder, {dap.source: READERS[dap.language], "the input": "23\n"})
    dap.build()
    assert "  | got 23" in dap.launch("", "--stdin", "the input").lines


def test_a_library_breakpoint_depth_and_piped_input(python):
    write_files(python.folder, {"main.py": "import json\nrow = {'a': {'b': [7]}}\njson.dumps(row)  # call"})
    stop = python.launch("", "--break", python.at("call"), "--json", stdin="{}").data
    assert "--stdin" in stop["notes"][0]
    deep = python("variables", "--reference", named(stop["locals"])["row"]["reference"], "--depth", "3")
    assert "      0 (int) = 7" in deep.lines
    assert python("evaluate", "--expression", "row", "--depth", "3").lines[-1] == "      0 (int) = 7"
    line = json.JSONEncoder.encode.__code__.co_firstlineno + 9
    assert "#1 encode" in python("continue", "--to", f"{json.encoder.__file__}:{line}").line("* ")


def test_what_pytest_captured_is_there_at_the_stop(python):
    text = "import logging\ndef test_x():\n    print('the clue')\n    logging.warning('one more')\n    assert False"
    write_files(python.folder, {"test_x.py": text})
    python("launch", "--pytest", "test_x.py")
    assert "the clue" in python("output").out and "one more" in python("output").out


def test_a_cargo_test(tmp_path):
    with project_in("rust", tmp_path) as dap:
        test = "mod tests {\n#[test]\nfn adds() {\nlet got = 139;\nassert_eq!(got, 140);\n}\n}\n"
        write_files(dap.folder, {"Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"', "src/lib.rs": test})
        assert dap("launch", "--cargo-test", "add").is_refusal(2, "tests::adds")
        assert dap("launch", "--cargo-test", "adds").line("  got").endswith("= 139")
        assert not (dap.folder / "target").exists()
