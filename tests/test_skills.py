"""Every skill, found by its folder: a valid SKILL.md, whose flags exist and whose quick start shows what it says."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from _shared.pack.launcher import skill_folders
from _shared.settings import KNOWN_SETTINGS
from support import ROOT, make_environment, run, script_of

pytestmark = pytest.mark.xdist_group("demo")
SKILLS = skill_folders()
PAGES_WITH_OUTPUT = ["cache", "claims", "database-writes", "events", "locks", "loops-calls-tokens", "monitor"]
PAGES_WITH_OUTPUT += ["permissions", "replay", "state", "thread-context"]
PAGES_WITH_OUTPUT += ["resuming-and-exporting", "review", "threads"]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]+")


@pytest.mark.parametrize("topic", SKILLS)
def test_skill(topic, demo, tmp_path):
    folder = SKILLS[topic]
    text = (folder / "SKILL.md").read_text()
    validated = run([Path(sys.executable).with_name("agentskills"), "validate", folder])
    assert validated.code == 0, validated.out + validated.err
    assert 30 <= len(text.splitlines()) <= 90 and "\ndescription: Use when" in text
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
    if topic == "dap":
        run([sys.executable, script_of("dap"), "terminate"], cwd=demo.project)
    assert (shown.code, shown.err, len(commands.splitlines())) == (0, "", 1)
    assert_shows(shown, promised)


def assert_shows(shown, promised):
    remaining = iter(shown.lines)
    for line in promised.splitlines():  # in order; … stands for what differs from run to run
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert any(re.fullmatch(pattern, real) for real in remaining), f"{line!r} is not in:\n{shown.out}{shown.err}"


def test_the_descriptions_are_short():
    pages = [(folder / "SKILL.md").read_text() for folder in SKILLS.values()]
    assert sum(len(re.search(r"\ndescription: (.*)", page)[1]) for page in pages) < 5500


def test_one_page_has_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in KNOWN_SETTINGS if f"`{name}`" not in page] == []


def test_the_incident_goes_as_its_page_says(demo, tmp_path):
    project = shutil.copytree(demo.project, tmp_path / "copy", ignore=shutil.ignore_patterns(".agents", ".claude"))
    steps = re.findall(r"```bash\n(.*?)```\s*```text\n(.*?)```", (ROOT / "docs/an-incident.md").read_text(), re.DOTALL)
    settings = (project / ".env").read_text()
    for command, promised in steps:
        (project / ".env").write_text("" if "pytest" in command else settings)  # the test needs no database
        assert_shows(run(["bash", "-c", command], cwd=project, env=demo.environment), promised)
    assert len(steps) == 8


@pytest.mark.parametrize("page", PAGES_WITH_OUTPUT)
def test_a_pages_command_shows_what_the_page_says(page, demo):
    pairs = re.findall(r"```bash\n([^`]*)```\s*```text\n([^`]*)```", (ROOT / f"docs/{page}.md").read_text())
    for command, promised in pairs:
        assert_shows(run(["bash", "-c", command], cwd=demo.project, env=demo.environment), promised)
    assert pairs


def test_the_documented_command_stops_inside_a_node_with_a_threads_state(demo):
    (command,) = re.findall(r"```sh\n(.*?)```", (SKILLS["pipeline"] / "SKILL.md").read_text(), re.DOTALL)
    try:
        stop = run(
            ["bash", "-c", command],
            cwd=demo.project,
            env=demo.environment,
        )
    finally:
        run([sys.executable, script_of("dap"), "terminate"], cwd=demo.project)
    assert stop.line("* #1").startswith("* #1 supervisor (src/support_agent/graph.py:")
    assert "ana@example.org" in stop.line("  state (dict)")


def test_checkpoints_and_traces_of_the_demo_give_the_same_counts(demo):
    def counts(source):
        flags = "--source", source, "--since", "1h"  # older threads have no traces
        loops, calls, tokens = (
            run([sys.executable, script_of(topic), "--json", *flags, *more], cwd=demo.project).data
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
    assert {name: check["status"] for name, check in support.items() if check["status"] != "ok"} == {
        "side effects": "unknown"
    }
    deciding = {
        "loop": "x7",
        "stuck lock": "holder dead",
        "invented tool": "refund_order",
        "permissions": "var/reports",
    }
    for name, fact in (deciding | {"context bomb": "read_log", "wide write": "120 rows"}).items():
        assert night[name]["status"] == "alert"
        assert fact in run(["sh", "-c", night[name]["command"]], cwd=demo.project, env=demo.environment).out
