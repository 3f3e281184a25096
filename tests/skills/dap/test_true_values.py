"""Values and stops that would mislead."""

import os
import shutil
import sys

import pytest

from debugging import PATH, named, project_in
from support import ROOT, absent, install_into, make_environment, run, write_files

ENUMS = {
    "ok: Result<u32, String> = Ok(139)": "Ok(139)",
    'err: Result<u32, String> = Err("bad".to_string())': 'Err("bad")',
    "none: Option<String> = None": "None",
    "empty: Option<String> = Some(String::new())": 'Some("")',
    "no_vec: Option<Vec<u8>> = None": "None",
    "inner: Option<Option<String>> = Some(None)": "Some(None)",
    "outer: Option<Option<String>> = None": "None",
    "no_box: Option<Box<u8>> = None": "None",
    "small: Option<u64> = Some(7)": "Some(7)",
}


@pytest.mark.parametrize("toolchain", ["current", "Debian's"])
def test_rust_enums_are_right_or_raw_with_a_note(toolchain, tmp_path):
    others = os.pathsep.join(it for it in PATH.split(os.pathsep) if it not in ("/usr/bin", "/bin"))
    rustc = shutil.which("rustc", path=others if toolchain == "current" else "/usr/bin") or absent(f"{toolchain} Rust")
    with project_in("rust", tmp_path) as dap:
        dap.env["PATH"] = os.path.dirname(rustc) + os.pathsep + dap.env["PATH"]
        lets = "".join(f"    let {line};\n" for line in ENUMS)
        write_files(dap.folder, {"main.rs": f'fn main() {{\n{lets}    println!("end"); // end\n}}\n'})
        assert run([rustc, "-g", "main.rs"], cwd=dap.folder, env=dap.env).code == 0
        stop = dap.launch("", "--break", dap.at("end"), "--json").data
        is_raw = any("enums are raw" in note for note in stop["notes"])
        values = {it["name"]: it["value"] for it in stop["locals"]}
        assert (is_raw and toolchain != "current") or values == {it.split(":")[0]: want for it, want in ENUMS.items()}


def test_a_change_inside_a_container(python):
    text = """
        class Cart:
            def __init__(self):
                self.meta = {"n": 1, "password": "first-one"}
        def f():
            cart, row, next_token = Cart(), {f"column_{i}": 0 for i in range(200)}, 1
            cart.meta["n"] = 2  # first
            row["column_177"] = 1
            cart.meta["password"] = "second-one"
            del cart.meta["n"]
            pass
            return cart
        f()
    """
    write_files(python.folder, {"main.py": text})
    assert python.launch("", "--break", python.at("first")).line("  next_token") == "  next_token (int) = 1"
    assert [python("step_over").line("changed:").removeprefix("changed: ") for _ in range(5)] == [
        "cart.meta['n'] = 2 (was 1)",
        "row['column_177'] = 1 (was 0)",
        "cart.meta['password'] = *** (was ***)",
        "cart.meta['n'] = (removed) (was 2)",
        "none",
    ]


def test_a_change_inside_a_struct(tmp_path):
    with project_in("go", tmp_path) as dap:
        body = "\tdeep := [][][]int{{make([]int, 40)}}\n\tdeep[0][0][37] = 5 // set\n\tprintln(deep)\n"
        write_files(dap.folder, {"main.go": f"package main\n\nfunc main() {{\n{body}}}\n"})
        dap.launch("", "--break", dap.at("set"))
        assert dap("step_over").line("changed:") == "changed: deep[0][0][37] = 5 (was 0)"


CLASSIC = """
    import unittest
    def price(n):
        return n * 99  # price
    class T(unittest.TestCase):
        def test_a_expected(self):
            with self.assertRaises(TypeError):
                price(None)
        def test_b_real(self):
            with self.subTest():
                price({"real": 1})
"""


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
@pytest.mark.parametrize("own_debugpy", [None, "debugpy==1.8.14"])
def test_only_a_real_failure_stops_with_our_debugpy_or_the_projects(python, runner, own_debugpy):
    if own_debugpy:
        install_into(python.folder / ".venv", own_debugpy, "pytest==8.4.2")
    write_files(python.folder, {"test_it.py": CLASSIC})
    stop = python("launch", "--module", runner, "--json").data
    assert named(stop["locals"])["n"]["value"] == "{'real': 1}"
    assert (f"debugpy from {python.folder}" in stop["runs_with"]) == bool(own_debugpy and sys.version_info < (3, 12))
    assert python("continue").lines[0] == "state: exited (exit code 1)"


def test_an_exception_group_names_its_members(python):
    text = """
        import asyncio
        async def job(n):
            clue = n * 3
            raise KeyError(f"job {n}")  # raise
        async def main():
            async with asyncio.TaskGroup() as group:
                group.create_task(job(1))
                group.create_task(job(2))
        asyncio.run(main())
    """
    write_files(python.folder, {"main.py": text})
    stop = python.launch("")
    assert f"  KeyError: 'job 2': #1 job ({python.at('raise')})" in stop.lines and "    #1 n=2, clue=6" in stop.lines


def test_code_in_a_child_process_is_said_to_run_freely(python):
    write_files(python.folder, {"main.py": "def serve():\n    pass  # never\n"})
    ended = python("launch", "--program", "main.py", "--break", python.at("never"), "--", "--workers", "2")
    assert "with --workers 2" in ended.line("note:") and "drop" in ended.line("note:")


def test_a_workspace_member_has_the_workspaces_environment(python):
    member = python.folder / "packages/core"
    files = {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]', "packages/core/pyproject.toml": ""}
    write_files(python.folder, files | {"packages/core/a.py": "1 / 0"})
    make_environment(python.folder / ".venv")
    assert f"{python.folder}/.venv/bin/python" in python("launch", "--program", "a.py", cwd=member).line("using:")
    python("terminate", cwd=member)
    doctor = run([sys.executable, ROOT / "skills/agent-debug-doctor/scripts/debug_doctor.py"], cwd=member)
    assert f"{python.folder}/.venv/bin/python" in doctor.out
