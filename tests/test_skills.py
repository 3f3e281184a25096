"""Every skill, found by its folder: a valid SKILL.md, whose flags exist and whose quick start shows what it says."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from _shared.pack.launcher import skill_folders
from demo import live_demo
from support import make_environment, run, script_of

SKILLS = skill_folders()
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]+")


@pytest.fixture(scope="module")
def demo():
    with live_demo() as live:
        yield live


@pytest.mark.parametrize("topic", SKILLS)
def test_skill(topic, demo, tmp_path):
    folder = SKILLS[topic]
    text = (folder / "SKILL.md").read_text()
    validated = run([Path(sys.executable).with_name("agentskills"), "validate", folder])
    assert validated.code == 0, validated.out + validated.err
    assert 40 <= len(text.splitlines()) <= 90 and "\ndescription: Use when" in text
    assert not re.search(r"\$(\d|ARGUMENTS)", text), "Claude Code would take that for an argument"
    assert all((folder / link).is_file() for link in re.findall(r"\]\(([^)#]+)\)", text))

    script = [make_environment(tmp_path / "empty"), script_of(topic)]
    usage = run([*script, "--help"]).out
    usage += "".join(run([*script, name, "--help"]).out for name in re.findall(r"^    (\w+)(?=  | \(|$)", usage, re.M))
    lines = [line for page in folder.glob("**/*.md") for line in page.read_text().replace("\\\n", "").splitlines()]
    siblings = [other.name for other in SKILLS.values() if other != folder]
    documented = {flag for line in lines if not any(name in line for name in siblings) for flag in FLAG.findall(line)}
    assert documented and documented <= set(FLAG.findall(usage))

    commands, promised = re.search(r"## Quick start.*?```bash\n(.*?)```.*?```text\n(.*?)```", text, re.DOTALL).groups()
    shown = run(["bash", "-ec", commands], cwd=demo.project, env=demo.environment)
    assert (shown.code, shown.err) == (0, "")
    remaining = iter(shown.lines)
    for line in promised.splitlines():  # in order; … stands for what differs from run to run
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert any(re.fullmatch(pattern, real) for real in remaining), f"{line!r} is not in:\n{shown.out}"


def test_the_documented_command_stops_inside_a_node_with_a_threads_state(demo):
    (command,) = re.findall(r"```sh\n(.*?)```", (SKILLS["pipeline"] / "SKILL.md").read_text(), re.DOTALL)
    try:
        stop = run(
            ["bash", "-c", f"SKILL=.agents/skills/agent-debug-pipeline; {command}"],
            cwd=demo.project,
            env=demo.environment,
        )
    finally:
        run([sys.executable, script_of("dap"), "terminate"], cwd=demo.project)
    assert stop.line("* #1").startswith("* #1 supervisor (src/support_agent/graph.py:")
    assert "ana@example.org" in stop.line("  state (dict)")


def test_checkpoints_and_traces_of_the_demo_give_the_same_counts(demo):
    def counts(source):
        loops, calls, tokens = (
            run([sys.executable, script_of(topic), "--json", "--source", source, *more], cwd=demo.project).data
            for topic, *more in (["loops"], ["tool-calls", "--no-graph"], ["tokens", "--price", "*=1,1"])
        )
        found = [(it["run"], it["count"], it["tokens"]) for it in loops["loops"]]
        unknown = [(it["tool"], it["count"]) for it in calls["unknown"]]
        jumps = [(it["tokens"], it["cause"]["characters"]) for it in tokens["jumps"] if it["flagged"]]
        return found, unknown, jumps, calls["outcomes"], tokens["tokens"], tokens["model_calls"], tokens["agents"]

    def calls_and_errors(source):
        query = """SELECT thread_id, kind, name, arguments, outcome FROM events
                   WHERE kind IN ('tool', 'error') ORDER BY 1, 2, seq"""
        flags = "--since", "1h", "--source", source, "--sql", query, "--json"
        return run([sys.executable, script_of("search"), *flags], cwd=demo.project).data["rows"]

    assert len(calls_and_errors("checkpoints")) == 18 and calls_and_errors("checkpoints") == calls_and_errors("traces")
    by_checkpoints = counts("checkpoints")
    assert by_checkpoints == counts("traces")
    assert (by_checkpoints[0][0][:2], by_checkpoints[1]) == (("night-export", 7), [("refund_order", 1)])


def test_the_monitor_reports_each_failure_and_its_commands_dig_in(demo):
    report = run([sys.executable, script_of("monitor"), "--json"], cwd=demo.project, env=demo.environment).data
    support, night = ({it["name"]: it for it in agent["checks"]} for agent in report["agents"])
    assert {it["status"] for it in support.values()} == {"ok"}
    deciding = {
        "loop": "x7",
        "stuck lock": "holder dead",
        "invented tool": "refund_order",
        "permissions": "var/reports",
    }
    for name, fact in (deciding | {"context bomb": "read_log", "wide write": "120 rows"}).items():
        assert night[name]["status"] == "alert"
        assert fact in run(["sh", "-c", night[name]["command"]], cwd=demo.project, env=demo.environment).out


def test_the_demos_key_error_becomes_a_test_that_passes_once_it_is_fixed(demo, tmp_path):
    project = shutil.copytree(demo.project, tmp_path / "copy", ignore=shutil.ignore_patterns(".agents", ".claude"))
    flags = "--thread-id", "1711900000.000100", "--node", "supervisor", "--write-test", "test_supervisor.py"
    assert run([sys.executable, script_of("pipeline"), *flags], cwd=project).code == 0
    (project / ".env").unlink()
    test = [sys.executable, "-B", "-m", "pytest", "-q", "test_supervisor.py"]
    assert "KeyError: 'account_id'" in run(test, cwd=project).out
    graph = project / "src/support_agent/graph.py"
    graph.write_text(graph.read_text().replace('["account_id"].startswith', '.get("account_id", "").startswith'))
    assert run(test, cwd=project).code == 0
