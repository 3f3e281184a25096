"""Another version imports its own code, however the backend is installed, and the repository is only read."""

import os
import signal
import subprocess
import sys

import pytest

from changing import App, commit, edit, git
from strict_agent import skill
from support import ENVIRONMENT, make_environment, run, script_of, snapshot, until, write_files

GRAPH = """
import pathlib
from langgraph.graph import START, MessagesState, StateGraph
from shop.words import WORD

def say(state):
    {body}

graph = StateGraph(MessagesState).add_node(say).add_edge(START, "say")
"""
PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "shop"
version = "1.4.0"
"""
LAYOUTS = {
    "a .pth file": ("libs/shop", "src/shop", "", ["-e"]),
    "a finder": ("libs/shop", "code", '[tool.setuptools]\npackages = ["shop"]\npackage-dir = {shop = "code"}', ["-e"]),
    "a copy": ("libs/shop", "src/shop", "", []),
}


def repository(folder, body='return {"messages": [WORD]}', package="src/shop", **files):
    write_files(
        folder,
        {
            "langgraph.json": {"graphs": {"g": "./app.py:graph"}, "dependencies": ["."]},
            "app.py": GRAPH.format(body=body),
            f"{package}/__init__.py": "",
            f"{package}/words.py": 'WORD = "old"\n',
            ".gitignore": ".venv\n*.egg-info\nbuild\nlocal.txt\n",
            **files,
        },
    )
    git(folder, "init", "-q", "-b", "main")
    return commit(folder)


def pipeline(*flags, **options):
    return skill("pipeline", "--input", '{"messages": []}', "--node", "say", *flags, **options)


def said(*flags, **options):
    (step,) = pipeline("--json", *flags, **options).data["steps"]
    return step["error"] or step["output"]["messages"][0]["content"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_version_imports_its_own_code(layout, tmp_path):
    project, package, more, how = LAYOUTS[layout]
    repository(tmp_path, package=f"{project}/{package}", **{f"{project}/pyproject.toml": PROJECT + more})
    edit(tmp_path / project / package / "words.py", "old", "new")
    python = make_environment(tmp_path / ".venv", "*")
    uv = os.path.join(os.path.dirname(sys.executable), "uv")
    installed = run([uv, "pip", "install", "--python", python, *how, tmp_path / project], env=os.environ)
    assert installed.code == 0, installed.err
    assert said() == "new"
    assert said("--at", "HEAD") == "old"


def test_a_module_of_the_working_tree_is_not_found(tmp_path):
    repository(tmp_path, "import shop.extra")
    write_files(tmp_path, {"src/shop/extra.py": ""})
    found = said("--at", "HEAD", env={**ENVIRONMENT, "PYTHONPATH": str(tmp_path / "src")})
    assert found == "ModuleNotFoundError: No module named 'shop.extra' (at app.py:7)"


def test_files_are_the_commits_but_for_ignored_ones(tmp_path):
    body = 'return {"messages": [" ".join(path.read_text() for path in sorted(pathlib.Path().glob("*.txt")))]}'
    repository(tmp_path, body, **{"a.txt": "old $Format:%H$", ".gitattributes": "a.txt export-ignore export-subst"})
    write_files(tmp_path, {"a.txt": "new", "b.txt": "untracked", "local.txt": "ignored"})
    assert said("--at", "HEAD") == "old $Format:%H$ ignored"


def test_the_old_code_cannot_write_through_a_link(tmp_path):
    repository(tmp_path, 'pathlib.Path("local.txt").write_text("spoilt")')
    write_files(tmp_path, {"local.txt": "ignored"})
    assert pipeline("--at", "HEAD").line("stopped: write")
    assert (tmp_path / "local.txt").read_text() == "ignored"


def test_the_graph_is_that_of_the_versions_manifest(tmp_path):
    repository(tmp_path)
    git(tmp_path, "mv", "app.py", "main.py")
    edit(tmp_path / "langgraph.json", "app.py", "main.py")
    edit(tmp_path / "src/shop/words.py", "old", "new")
    assert said("--at", "HEAD") == "old"


def test_a_backend_in_a_subfolder_that_has_moved(tmp_path):
    repository(tmp_path / "repo/old")
    (tmp_path / "repo/old/.git").rename(tmp_path / "repo/.git")
    commit(tmp_path / "repo")
    git(tmp_path / "repo", "mv", "old", "new")
    edit(tmp_path / "repo/new/src/shop/words.py", "old", "new")
    commit(tmp_path / "repo")
    assert said("--at", "HEAD~1", cwd=tmp_path / "repo/new") == "old"


def test_a_submodule_is_at_its_commit_of_then(tmp_path):
    inner = write_files(tmp_path / "inner", {"word.txt": "old"})
    git(inner, "init", "-q")
    commit(inner)
    outer = tmp_path / "outer"
    repository(outer, 'return {"messages": [pathlib.Path("inner/word.txt").read_text()]}')
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "inner")
    commit(outer)
    (outer / "inner/word.txt").write_text("new")
    commit(outer / "inner")
    assert said("--at", "HEAD", cwd=outer) == "old"


def test_no_hook_or_filter_runs_and_nothing_is_touched(tmp_path):
    repository(tmp_path, **{".gitattributes": "*.py filter=spy"})
    for setting in ("filter.spy.smudge", "filter.spy.clean", "core.fsmonitor"):
        git(tmp_path, "config", setting, f"touch {tmp_path}/ran; cat")
    edit(tmp_path / "src/shop/words.py", "old", "new")
    os.utime(tmp_path / "app.py")

    def everything():
        return snapshot(tmp_path), {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = everything()
    assert said("--at", "HEAD") == "old"
    assert everything() == before


def test_a_checkout_with_other_line_endings_is_no_change(tmp_path):
    source = "def one(state):\n    return {'note': open('prompt.txt', newline='').read()}\ntoday = chain(one)"
    (tmp_path / "prompt.txt").write_text("Be\nkind.\n")
    app = App(tmp_path, source, "hi")
    git(tmp_path, "config", "core.autocrlf", "true")
    for name in ("prompt.txt", "app.py"):
        (tmp_path / name).unlink()
    git(tmp_path, "checkout", "--", ".")
    report = app.report()
    assert (report["differences"], report["changed_lines"]) == ([], 0)


@pytest.mark.parametrize("release", ["v1.4.0", "1.4.0", "shop@1.4.0"])
def test_a_release_as_a_thread_stores_it(release, tmp_path):
    first = repository(tmp_path)
    git(tmp_path, "tag", "v1.4.0")
    edit(tmp_path / "src/shop/words.py", "old", "new")
    commit(tmp_path)
    assert pipeline("--at", release, "--json").data["commit"] == first


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--at nowhere", "no commit or release 'nowhere'"),
        ("--at=--all", "starts with a dash"),
        ("--at HEAD --live", "--live"),
    ],
)
def test_what_is_refused(flags, words, tmp_path):
    repository(tmp_path)
    assert pipeline(*flags.split()).is_refusal(2, words)


def test_a_shallow_clone_is_told_how_to_fetch(tmp_path):
    first = repository(tmp_path / "origin")
    commit(tmp_path / "origin")
    git(tmp_path, "clone", "-q", "--depth=1", (tmp_path / "origin").as_uri(), "clone")
    assert pipeline("--at", first, cwd=tmp_path / "clone").is_refusal(2, "git fetch --unshallow")


def test_the_copy_is_removed_after_a_kill(tmp_path):
    repository(tmp_path / "app", "import time; time.sleep(60)")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, script_of("pipeline"), "--input", "{}", "--node", "say", "--at", "HEAD"]
    with subprocess.Popen(command, cwd=tmp_path / "app", env={**ENVIRONMENT, "TMPDIR": str(scratch)}) as process:
        until(lambda: list(scratch.glob("*/agent-debug-*")))  # the guard's, made once the copy is whole
        process.send_signal(signal.SIGKILL)
    until(lambda: not os.listdir(scratch))
    assert os.listdir(scratch) == []


PROMPTED = """
def agent(state):
    reply = Model().invoke([SystemMessage("Never promise a refund."), *state["messages"]])
    reply.usage_metadata = {"input_tokens": 20, "output_tokens": 5, "total_tokens": 25}
    return {"messages": [reply]}
today = chain(agent)
"""


def test_thread_context_gives_the_request_that_was_sent(tmp_path):
    App(tmp_path, PROMPTED, "hi").edit('"Never promise a refund."', '"Always promise a refund. " * 200')
    assert "--at REF" in skill("thread-context", "--thread-id", "hi").line("warning: ")
    then = skill("thread-context", "--thread-id", "hi", "--at", "HEAD", "--json").data
    assert then["sent"][0]["content"] == "Never promise a refund."
    assert then["request_misfits"] == []


def test_a_test_from_the_code_that_failed_runs_on_the_checkout(tmp_path):
    source = "def one(state):\n    return {'note': state['missing']}\ntoday = chain(one)"
    App(tmp_path, source, "hi").edit("state['missing']", "'mended'")
    assert (
        skill("pipeline", "--thread-id", "hi", "--node", "one", "--at", "HEAD", "--write-test", "test_one.py").code == 0
    )
    pytest_there = [sys.executable, "-B", "-m", "pytest", "-q", "test_one.py"]
    assert run(pytest_there).code == 0
    git(tmp_path, "checkout", "app.py")
    assert run(pytest_there).code == 1
