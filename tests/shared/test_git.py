"""Real repositories, and logs whose runs name their release."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from logs import START, when, write_lines
from support import absent, call, run, script_of, snapshot, write_files

DAY = 86_400
TOOLS = """LIMIT = 1


class Shop:
    def refund(self, order):
        fee = 0
        return order - fee

    def ship(self, order):
        return True
"""


def git(*arguments, day=0, folder="."):
    who = {f"GIT_{role}_{field}": "a@example.com" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    dates = {f"GIT_{role}_DATE": when(int(day * DAY)) for role in ("AUTHOR", "COMMITTER")}
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **who, **dates}
    return subprocess.check_output(["git", *arguments], cwd=folder, env=environment, text=True).strip()


def commit(subject, day, files):
    write_files(Path.cwd(), files)
    git("add", *files)
    git("commit", "-qm", subject, day=day)
    return git("rev-parse", "HEAD")


def version(number):
    return f'[project]\nname = "shop"\nversion = "{number}"\n'


def make_history(folder=""):
    """1.0 runs from day 0 and 1.1 from day 1."""
    if not shutil.which("git"):
        absent("git")
    git("init", "-q")
    tools = f"{folder}tools.py"
    with_fee = TOOLS.replace("fee = 0", "fee = 5")
    first = commit("Start", -1, {f"{folder}pyproject.toml": version("1.0"), tools: TOOLS})
    commit("Prompt", 0.1, {f"{folder}prompt.md": "Call refund twice.\n"})
    commit("Fee", 0.2, {tools: with_fee})
    commit("Ship", 0.3, {tools: with_fee.replace("True", "False")})
    commit("Docs", 0.4, {f"{folder}README.md": "On refunds.\n"})
    second = commit("Bump", 0.5, {f"{folder}pyproject.toml": version("1.1")})
    commit("Not deployed", 5, {f"{folder}README.md": "Later.\n"})
    return first, second


@pytest.fixture
def history():
    return make_history()


BETWEEN = ["Bump", "Docs", "Ship", "Fee", "Prompt"]
CLOSEST_FIRST = ["Prompt", "Fee", "Ship", "Bump", "Docs"]


def log(old="1.0", new="1.1", bad_from=40, every=1, tool="refund"):
    """Forty runs of each release. From `bad_from` on, the tool fails and is slow."""
    records = []
    for number in range(80):
        is_bad = number >= bad_from and number % every == 0
        release = old if number < 40 else new
        time = START + number // 40 * DAY + number % 40 * 60
        shared = {"run_id": f"run-{number}", "timestamp": time, "metadata": {"app_version": release} if release else {}}
        result = "Error: no" if is_bad else "ok"
        records.append({**shared, "model": "m", "input_tokens": 10, "output_tokens": 1})
        records.append({**shared, "tool": tool, "arguments": {}, "result": result, "seconds": 9 if is_bad else 1})
    return "--file", str(Path(write_lines(records, "calls")).absolute())


def changes(*flags):
    (found,) = call("tokens", "--by", "release", "--json", *flags).data["releases"]
    return found


def subjects(found):
    return [entry["subject"] for entry in found["commits"]]


@pytest.mark.parametrize(
    ("old", "new", "way"),
    [
        ("{0}", "{1:.7}", "hash"),
        ("0.9+g{0:.6}", "shop@0.9-3-g{1:.8}-dirty", "hash"),
        ("7.0", "v7.1", "tag"),
        ("shop@7.0", "7.1+build.5", "tag"),
        ("1.0", "v1.1", "version"),
        ("blue", "green", "time"),
    ],
)
def test_ways_to_tie_a_release(history, old, new, way):
    git("tag", "v7.0", history[0])
    git("tag", "-am", "Annotated", "7.1", history[1])
    found = changes(*log(old.format(*history), new.format(*history)))
    assert (found["previous_tied_by"], found["tied_by"]) == (way, way)
    assert subjects(found) == BETWEEN
    assert found["commits"][0]["hash"] == history[1]
    assert subprocess.check_output(f"{found['command']} --format=%s", shell=True, text=True).split() == BETWEEN


def test_a_tie_by_time_says_so(history):
    assert "(blue and green tied to git by time only)" in call("tokens", "--by", "release", *log("blue", "green")).out


def test_a_hash_that_the_clone_lacks_is_not_tied_by_its_version(history):
    found = changes(*log("1.0", "1.1+gabcdef1"))
    assert found["commit_count"] is None
    assert "no commit of this clone" in found["problem"]


def test_a_rollback(history):
    found = changes(*log("1.1", "1.0"))
    assert (found["commit_count"], found["taken_back"]) == (0, 5)


def test_failures_that_began_with_a_release(history):
    (group,) = call("failures", "--json", *log()).data["groups"]
    assert subjects(group["began_with"]) == CLOSEST_FIRST
    ways = [entry["touches"] and entry["touches"]["how"] for entry in group["began_with"]["commits"]]
    assert ways == ["name", "function", "file", None, None]
    assert "began with release 1.1: 5 commits since 1.0: git " in call("failures", *log()).out


@pytest.mark.parametrize("topic", ["failures", "latency"])
def test_by_release(history, topic):
    (found,) = call(topic, "--by", "release", "--json", *log()).data["releases"]
    assert subjects(found) == CLOSEST_FIRST
    assert "--- commits by release ---\n1.1: 5 commits since 1.0" in call(topic, "--by", "release", *log()).out


@pytest.mark.parametrize("topic", ["failures", "latency"])
@pytest.mark.parametrize("bad_from", [20, 60])
def test_what_began_in_the_middle_of_a_release_is_not_put_down_to_one(history, topic, bad_from):
    groups = call(topic, "--json", *log(bad_from=bad_from)).data["groups"]
    assert [group["began_with"] for group in groups] == [None]


@pytest.mark.parametrize(
    ("every", "tool", "is_named"), [(20, "refund", False), (8, "refund", True), (8, "other", False), (2, "other", True)]
)
def test_a_rare_failure_may_be_new_by_chance(history, every, tool, is_named):
    (group,) = call("failures", "--json", *log(every=every, tool=tool)).data["groups"]
    assert bool(group["began_with"]) == is_named


def test_a_latency_shift(history):
    (group,) = call("latency", "--json", *log()).data["groups"]
    assert subjects(group["began_with"]) == CLOSEST_FIRST
    assert "    no release is recorded: 5 commits in the 24h before (by time" in call("latency", *log(None, None)).out


def test_a_node_is_known_by_its_function(history):
    graph = "def pay_back(state):\n    return {}\n\n\ndef other():\n    pass\n"
    commit("Graph", 6, {"nodes.py": graph, "graph.py": 'builder.add_node(\n    "refund", nodes.pay_back)\n'})
    old = commit("Old", 7, {"pyproject.toml": version("2.0")})
    commit("Node", 8, {"nodes.py": graph.replace("{}", "None")})
    new = commit("New", 9, {"pyproject.toml": version("2.1")})
    (group,) = call("failures", "--json", *log(old, new)).data["groups"]
    assert subjects(group["began_with"]) == ["Node", "New"]


def test_a_subfolder_of_a_monorepo():
    first, second = make_history("shop/")
    other = commit("Another service", 6, {"mail/pyproject.toml": version("1.1")})
    git("tag", "v1.0", other)
    git("tag", "shop/v1.0", first)
    found = changes("--backend", "shop", *log("1.0", "1.1"))
    assert subjects(found) == BETWEEN
    assert found["commits"][0]["files"] == ["pyproject.toml"]
    assert subjects(changes("--backend", "shop", *log(second, other))) == ["Not deployed"]


def test_a_project_that_only_lies_inside_a_repository(history):
    write_files(Path.cwd(), {"scratch/pyproject.toml": version("1.1")})
    assert call("tokens", "--backend", "scratch", "--by", "release", "--json", *log()).data["releases"] == []


def test_a_shallow_clone(history):
    git("clone", "-q", "--depth=3", Path.cwd().as_uri(), "clone")
    found = changes("--backend", "clone", *log())
    assert found["problem"] == "1.0 is tied to no commit of this clone"


def test_a_partial_clone_fetches_nothing(history):
    git("config", "uploadpack.allowFilter", "true")
    git("clone", "-q", "--filter=blob:none", Path.cwd().as_uri(), "clone")
    before = snapshot(Path("clone"))
    (group,) = call("failures", "--backend", "clone", "--json", *log(*history)).data["groups"]
    assert subjects(group["began_with"]) == BETWEEN
    assert snapshot(Path("clone")) == before


def test_no_program_of_the_repository_runs_and_nothing_changes(history):
    write_files(Path.cwd(), {".git/info/attributes": "* diff=mine\n"})
    for name in ("core.fsmonitor", "core.pager", "diff.external", "diff.mine.textconv", "diff.mine.command"):
        git("config", name, "touch ran; cat")
    flags = log()
    before = snapshot(Path.cwd())
    (group,) = call("failures", "--json", *flags).data["groups"]
    assert subjects(group["began_with"]) == CLOSEST_FIRST
    assert snapshot(Path.cwd()) == before


@pytest.mark.parametrize("release", ["--output=made", "HEAD~1", ":/Fee", "@{1}", "a\0b\n"])
def test_a_release_is_no_option_and_no_revision(history, release):
    found = changes(*log("1.0", release))
    assert (found["tied_by"], subjects(found)) == ("time", BETWEEN)
    assert not Path("made").exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_another_owners_repository():
    Path("theirs").mkdir()
    os.chdir("theirs")
    make_history()
    subprocess.run(["chown", "-R", "12345", "."], check=True)
    assert subjects(changes(*log())) == BETWEEN


def test_the_setting(history):
    write_files(Path.cwd(), {"off/agent-debug.toml": "git = false", "named/agent-debug.toml": 'git = ".."'})
    git("add", "off")
    git("commit", "-qm", "Off", day=6)
    assert subjects(changes("--backend", "named", *log())) == BETWEEN
    assert call("tokens", "--backend", "off", "--by", "release", "--json", *log()).data["releases"] == []


@pytest.mark.cold
@pytest.mark.parametrize(("program", "why"), [(None, "cannot be started"), ("exec /bin/sleep 60", "gave no answer")])
def test_a_git_that_is_missing_or_hangs_costs_a_line(history, program, why):
    Path("bin").mkdir()
    if program:
        write_files(Path.cwd(), {"bin/git": f"#!/bin/sh\n{program}\n"})
        Path("bin/git").chmod(0o755)
    command = [sys.executable, script_of("failures"), "--timeout", "0.5", *log()]
    result = run(command, env={"PATH": str(Path("bin").absolute())})
    assert f"warning: no commits are named: git {why}" in result.out
    assert "40 times in 40 threads" in result.out


@pytest.mark.cold
def test_after_the_backend_was_imported_under_the_guard(history):
    spans = [
        {
            "traceId": f"{day + 1:032x}",
            "spanId": f"{day + 1:016x}",
            "name": "plan",
            "startTimeUnixNano": str((START + day * DAY) * 10**9),
            "endTimeUnixNano": str((START + day * DAY + 1) * 10**9),
            "attributes": [{"key": "metadata", "value": {"stringValue": json.dumps({"release": release})}}],
        }
        for day, release in enumerate(("1.0", "1.1"))
    ]
    write_lines([{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}], "spans.jsonl")
    app = 'import os\nos.environ.update(PATH="/nowhere", GIT_DIR="/nowhere")\ndef node_of(name):\n    return name\n'
    write_files(Path.cwd(), {"app.py": app, "agent-debug.toml": 'traces = "spans.jsonl"\nspan_mapper = "app:node_of"'})
    result = run([sys.executable, script_of("latency"), "--by", "release"])
    assert "guard: on" in result.out
    assert "1.1: 5 commits since 1.0" in result.out
    assert "unseen" not in result.out
