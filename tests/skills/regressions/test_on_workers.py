"""--cluster, on a real scheduler and two workers whose checkout is neither of the user's versions."""

import os
import shutil
import subprocess
import sys

import pytest

from changing import App, commit, groups
from cluster import dask_cluster
from support import ENVIRONMENT, script_of, until, write_files

pytestmark = pytest.mark.xdist_group("regressions on a cluster")
SOURCE = """
def answer(state):
    return {"note": said(state)}

today = chain(answer)
"""
NOTE = 'return {"note": said(state)}'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster"), AGENT_DEBUG_BACKEND="backend") as started:
        yield started


@pytest.fixture
def theirs(cluster, tmp_path, database):
    """The workers' backend. It has no git, code that cannot be imported, and a role of its own."""
    files = {"app.py": "raise SystemExit('stale')", "agent-debug.toml": 'graph = "stale:graph"'}
    _, url = database.role("worker", f"{database.name}_reader")
    folder = write_files(tmp_path / "theirs", {**files, ".env": f"DATABASE_URL={url}"})
    (cluster.folder / "backend").unlink(missing_ok=True)
    (cluster.folder / "backend").symlink_to(folder)
    return folder


def test_the_report_is_the_same_as_without(cluster, theirs, database, tmp_path):
    texts = [f"t{number:02}" for number in range(63)]
    app = App(tmp_path / "ours", SOURCE, *texts, database=database)
    write_files(app.folder, {"gone.txt": "", ".gitignore": ".env\nignored.txt", "data/ending.txt": "1"})
    (app.folder / "link").symlink_to("data")
    commit(app.folder)
    (app.folder / "gone.txt").unlink()
    for folder in (app.folder, theirs):
        write_files(folder, {"ignored.txt": "!"})
    write_files(theirs, {"gone.txt": ""})
    untracked = """
        import os

        def note(text):
            if not text.endswith(open("link/ending.txt").read()):
                return text
            return f"{open('ignored.txt').read()} {os.path.exists('gone.txt')} {__file__}"

        def unused():
            return 1
        """
    write_files(app.folder, {"notes.py": untracked})
    app.edit(NOTE, 'import notes\n    return {"note": notes.note(said(state))}')
    report = app.report("--cluster", cluster.address)
    assert groups(report) == [("answer", "writes something else", [text for text in texts if text.endswith("1")])]
    assert f"! False {app.folder}/notes.py" in report["differences"][0]["after"]
    assert report == app.report()


def test_workers_that_have_only_the_backends_subfolder_and_keys_of_their_own(cluster, theirs, database, tmp_path):
    app = App(tmp_path / "ours/service", SOURCE, "a", database=database)
    shutil.move(app.folder / ".git", app.folder.parent)
    write_files(app.folder.parent, {"words.txt": "old"})
    app.edit(NOTE, 'return {"note": open("../words.txt").read(), "notes": [os.environ["OLD_API_KEY"]]}')
    commit(app.folder.parent)
    write_files(app.folder.parent, {"words.txt": "new"})
    app.edit("OLD_API_KEY", "NEW_API_KEY")
    with (theirs / ".env").open("a") as file:
        file.write("\nOLD_API_KEY=first0of0the0worker\nNEW_API_KEY=second0of0the0worker")
    report = app.report("--cluster", cluster.address)
    changes = [(change["before"], change["after"]) for change in report["differences"][0]["changes"]]
    assert ("'old'", "'new'") in changes
    assert "0of0the0worker" not in str(report)


def test_no_credentials_are_among_the_files_that_arrive(cluster, theirs, database, tmp_path):
    waits = f"while not os.path.exists('{tmp_path}/go'):\n    time.sleep(0.02)\n"
    app = App(tmp_path / "ours", SOURCE, "a", database=database)
    files = {
        "agent-debug.toml": f'graph = "app:today"\ndb = "{database.url}"',
        "pyproject.toml": '[tool.agent-debug]\ndb = "postgresql://u:table-s3cret@db/x"\n[project]\nname = "kept-name"',
        "lib/pyproject.toml": '[tool]\nagent-debug.db = "postgresql://u:dotted-s3cret@db/x"',
        "langgraph.json": {"env": {"KEY": "inline-s3cret"}},
        ".env.production": "KEY=committed-s3cret",
        ".gitignore": ".env\nkey.pem",
        "key.pem": "ignored-s3cret",
    }
    write_files(app.folder, files)
    commit(app.folder)
    write_files(app.folder, {"stage.env": "KEY=untracked-s3cret", "variables": "KEY=named-s3cret"})
    app.edit("today =", f"{waits}today =")
    command = [sys.executable, script_of("regressions"), "--cluster", cluster.address, "--env-file", "variables"]
    with subprocess.Popen(command, cwd=app.folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            (work,) = until(
                lambda: [file for file in cluster.temporary.glob("*/work") if (file.parent / "job").exists()]
            )
            arrived = work.read_bytes() + (work.parent / "job").read_bytes()
        finally:
            (tmp_path / "go").touch()
        assert "no differences" in process.communicate()[0]
    assert waits.encode() in arrived
    assert b"kept-name" in arrived
    assert b"s3cret" not in arrived
    assert b"r3ad-0nly-pw" not in arrived


def test_workers_on_another_database(cluster, theirs, database, new_database, tmp_path):
    app = App(tmp_path / "ours", SOURCE, "a", "b", database=database)
    with new_database() as other:
        write_files(theirs, {".env": f"DATABASE_URL={other.url}"})
        app.saver = other.saver()
        app.tell("a", {"messages": [("user", "a")]})
        assert app.run("--cluster", cluster.address, "--check").is_refusal(3, "lacks 1 thread", "'b'", other.name)
        notes = app.report("--cluster", cluster.address, "--thread-id", "a")["notes"]
        assert [note for note in notes if note.startswith("workers read") and other.name in note]


def test_what_is_refused(database, tmp_path):
    app = App(tmp_path / "ours", SOURCE, "a", database=database)
    unused = ("--cluster", "tcp://127.0.0.1:0")
    assert app.run(*unused, "--bisect", "HEAD", "--thread-id", "a").is_refusal(2, "leave --cluster out")
    assert app.run(*unused, "--file", "threads").is_refusal(2, "leave --cluster out")
    (app.folder / "dump.bin").touch()
    os.truncate(app.folder / "dump.bin", 101_000_000)
    assert app.run(*unused).is_refusal(2, "over 100 MB", "dump.bin")
