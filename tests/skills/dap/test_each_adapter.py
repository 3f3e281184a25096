"""The same program under debugpy, dlv, lldb-dap (C and Rust) and dart."""

import re

import pytest

from debugging import named
from support import snapshot


def test_break_inspect_evaluate_step_terminate(dap):
    before = snapshot(dap.folder)
    line = dap.line("product")
    assert "1 saved for the next launch" in dap("breakpoints", "--file", dap.source, "--lines", line).out
    stop = dap.launch("plain")
    assert stop.line("state:").startswith("state: stopped (breakpoint); 9m")
    assert {"breakpoints: 1 of 1 placed", "  a (int) = 6", "  b (int) = 7"} <= set(stop.lines)
    assert re.fullmatch(rf"\* #1 \S*compute \({dap.source}:{line}(:\d+)?\)", stop.line("* #1"))
    assert stop.line(">").endswith("product")
    assert "expand" not in stop.line("  empty")

    reference = re.search(r"\[expand: reference (\d+)\]", stop.line("  point"))[1]
    assert dap("variables", "--reference", reference).lines[1:] == ["variables: 2", "  x (int) = 6", "  y (int) = 7"]
    assert dap("evaluate", "--expression", "a * b + 1").lines[1] == "a * b + 1 (int) = 43"
    assert dap("evaluate", "--expression", "nope").is_refusal(2, "nope", "compute")
    assert dap("scopes", "--frame-id", 2).line(">").endswith("call")
    assert dap("scopes", "--frame-id", 99).is_refusal(2, "no frame #99")

    step = dap("step_over")
    assert step.line(">").endswith("result") and step.line("changed:").startswith("changed: product = 42 (")
    assert dap("variables", "--reference", reference).is_refusal(2, "stale")
    assert dap("step_out", "--json").data["frames"][0]["name"].endswith("main")
    assert dap("terminate").lines == ["state: exited (terminated)"]
    assert (dap.processes(), dap.leftovers(), snapshot(dap.folder)) == ({}, [], before)
    assert dap("stack").is_refusal(2, "no session", "terminated")


def test_step_in_conditions_hit_counts_and_log_messages(dap):
    dap.launch("plain", "--break", dap.at("call"))
    for _ in range(3):  # some adapters stop at the call's arguments first
        if "compute" in (top := dap("step_in", "--json").data["frames"][0]["name"]):
            break
    assert "compute" in top
    loop = ["breakpoints", "--file", dap.source, "--lines", dap.line("loop")]
    assert dap(*loop, "--condition", "index == 2").line("breakpoints:") == "breakpoints: 1 of 1 placed"
    assert named(dap("continue", "--json").data["locals"])["index"]["value"] == "2"
    dap("breakpoints", "--clear")
    dap("step_over")
    dap(*loop, "--hit-count", 3)
    assert named(dap("continue", "--json").data["locals"])["index"]["value"] == "5"
    dap(*loop, "--log-message", "index is {index}")
    ended = dap("continue")
    assert ended.lines[0] == "state: exited (exit code 3)"
    assert [line for line in ended.lines if "[log]" in line][-3:] == [f"  | [log] index is {n}" for n in (7, 8, 9)]


def test_a_program_that_never_stops(dap):
    (dap.folder / "work").mkdir()
    flags = ["--break", dap.at("crash"), "--break", f"{dap.source}:999", "--env", "GREETING=hi there", "--cwd", "work"]
    ended = dap.launch("plain", *flags)
    assert ended.lines[:2] == ["state: exited (exit code 3)", "detail: it never stopped"]
    assert (
        ended.lines[ended.lines.index("breakpoints: 1 of 2 placed") + 1] == f"  {dap.at('crash')} (never stopped there)"
    )
    assert "not placed: the file has only" in ended.line(f"  {dap.source}:999")
    assert ended.lines[-2:] == ["output: 1 line", "  | total 87 hi there work"]
    assert (dap.processes(), dap.leftovers()) == ({}, [])
    assert dap("output").lines[-1] == ended.lines[-1] and dap("status", "--json").data["exit_code"] == 3


def test_a_crash_stops_with_its_locals(dap):
    stop = dap.launch("crash", "--json").data
    (frame,) = (frame for frame in stop["frames"] if frame["id"] == stop["frame"])
    assert (stop["state"], stop["reason"], frame["line"]) == ("stopped", "exception", dap.line("crash"))
    assert named(stop["locals"])["divisor"]["value"] == "0"
    ended = dap("continue")
    assert ended.line("state:").startswith("state: exited") and "debugpy/" not in ended.out


def test_a_million_elements_and_a_5_mb_string(dap):
    stop = dap.launch("big", "--break", dap.at("big"), "--json").data
    numbers, text = (named(stop["locals"])[name] for name in ("numbers", "text"))
    assert len(text["value"]) <= 400 and text["chars_left_out"] and "xxxx" in text["value"]
    first = dap("variables", "--reference", numbers["reference"])
    assert first.line("variables:") == "variables: 1-50 of 1,000,000" and len(first.lines) == 53
    following = dap(*first.line("  more:").split()[1:], "--json").data["variables"]
    assert [int(item["value"]) for item in following] == list(range(50, 100))
    last = dap("variables", "--reference", numbers["reference"], "--start", 999_998, "--json").data["variables"]
    assert [(item["name"].strip("[]"), item["value"]) for item in last] == [("999998",) * 2, ("999999",) * 2]
    assert dap("evaluate", "--expression", "text", "--start", 400, "--json").data["result"]["value"] == "x" * 400
    assert len(dap("status").out) < 2500


def test_a_deep_stack_is_paged(dap):
    dap.launch("deep", "--break", dap.at("bottom"))
    frames, command = [], "stack"
    while command:
        page = dap(*command.split(), "--json").data
        assert len(page["frames"]) <= 30
        frames, command = frames + page["frames"], page["frames_page"]["next_command"]
    assert [frame["id"] for frame in frames] == list(range(1, len(frames) + 1))
    assert sum(frame["name"].endswith("deep") for frame in frames) == 101
    assert dap("evaluate", "--expression", "depth", "--frame-id", 78).lines[1] == "depth (int) = 77"


def test_an_endless_loop_reports_running_and_can_be_paused(dap):
    dap.launch_spinning()
    assert dap("continue", "--json", wait="1s").data["state"] == "running"
    assert dap("evaluate", "--expression", "1").is_refusal(2, "running", "pause")
    paused = dap("pause", "--json").data
    assert (paused["state"], paused["reason"], "turns" in named(paused["locals"])) == ("stopped", "pause", True)
    assert "spin" in dap("threads").out


@pytest.mark.parametrize("dap", ["go", "c"], indirect=True)
def test_a_deadlock_gives_its_stack(dap):
    dap.launch("deadlock", "--break", dap.at("deadlock"))
    dap("continue", wait="3s")
    assert dap("pause").line(">").endswith("deadlock")


@pytest.mark.parametrize("dap", ["go"], indirect=True)
def test_a_go_test_stops_at_its_failure(dap):
    assert dap("launch", "--go-test", "TestCompte").is_refusal(2, "did you mean 'TestCompute'")
    stop = dap("launch", "--go-test", "TestCompute/2 * 3")
    assert stop.line(">").endswith("assertion") and "  got (int) = 6" in stop.lines
    ended = dap("continue")
    assert ended.lines[0] == "state: exited (exit code 1)" and "TestPasses" not in ended.out


@pytest.mark.parametrize("dap", ["go"], indirect=True)
def test_a_build_error_is_the_cause(dap):
    (dap.folder / "main.go").write_text("package main\n\nfunc main() { undefinedName() }\n")
    assert dap.launch("plain").is_refusal(3, "undefined: undefinedName")
    assert dap.leftovers() == []


@pytest.mark.parametrize(
    ("dap", "said"), [("python", "not placed"), ("c", "moved to line"), ("go", "not placed")], indirect=["dap"]
)
def test_a_breakpoint_on_a_blank_line(dap, said):
    blank = dap.line("result") + 2
    assert said in dap.launch("plain", "--break", f"{dap.source}:{blank}").line(f"  {dap.source}:{blank}")
