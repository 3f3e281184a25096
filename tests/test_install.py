"""Each install route, from outside the checkout, reading a real thread."""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from _shared.errors import Unreadable
from _shared.pack.installer import install
from _shared.pack.launcher import skill_folders
from debugging import TOOLS
from support import ROOT, absent, make_environment, run, write_files

pytestmark = pytest.mark.cold
SKILL = "agent-debug-checkpoint"
SCRIPT = f"{SKILL}/scripts/debug_checkpoint.py"
MANIFEST = ".agent-debug-manifest.json"
ERROR = "errors: tools: ValueError('lookup backend is down')"


@pytest.fixture(scope="module")
def url(new_database):
    return new_database().restore("py1_3").url


@pytest.fixture
def backend(url, tmp_path):
    """Its environment has LangGraph, and has never seen this package."""
    make_environment(tmp_path / "app/.venv", "*")
    return write_files(tmp_path / "app", {".env": f"DATABASE_URL={url}"})


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT, tmp_path / "clone", symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    return tmp_path / "clone"


def pip(*arguments, python=sys.executable):
    done = run([sys.executable, "-m", "pip", "--python", python, *arguments], env=os.environ, timeout=600)
    assert done.code == 0, done.err


def quick_start(page, backend, python, **variables):
    commands = re.search(r"```bash\n(.*?)```", page.read_text(), re.DOTALL)[1].replace("1711900000.000100", "failed")
    return run(["bash", "-ec", commands], cwd=backend, env={"PATH": f"{python.parent}:{os.defpath}", **variables})


def assert_works(python, backend):
    command = python.with_name("agent-debug-skills")
    shown = run([command, "checkpoint", "--thread-id", "failed"], cwd=backend)
    assert ERROR in shown.lines and shown.line("reader:").endswith("PostgresSaver")
    assert shown.line("every step:") == "every step: agent-debug-skills checkpoint --thread-id failed --history"
    assert run([command, "install"], cwd=backend).code == 0
    assert run([command, "chekpoint"]).is_refusal(2, "did you mean 'checkpoint'")
    shutil.rmtree(python.parents[1])
    for home in (".agents", ".claude"):
        assert ERROR in run([sys.executable, f"{home}/skills/{SCRIPT}", "--thread-id", "failed"], cwd=backend).lines


def test_a_wheel(clone, backend, tmp_path):
    pip("wheel", "--no-deps", "-w", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {
        name.removeprefix("agent_debug_skills/")
        for name in zipfile.ZipFile(wheel).namelist()
        if ".dist-info" not in name
    }
    sources = [path for top in ("_shared", "skills", "examples") for path in (clone / top).rglob("*") if path.is_file()]
    assert packed == {str(path.relative_to(clone)) for path in sources if path.suffix != ".pyc"}
    python = make_environment(tmp_path / "tool")
    pip("install", "--no-deps", wheel, python=python)
    assert run([python.with_name("agent-debug-skills"), "demo"]).is_refusal(3, ".[demo]")
    assert_works(python, backend)


def test_a_git_url(clone, backend, tmp_path):
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test"
    assert run(["sh", "-c", commit], cwd=clone).code == 0
    python = make_environment(tmp_path / "tool")
    pip("install", "--no-deps", f"git+{clone.as_uri()}", python=python)
    assert_works(python, backend)


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_npx_skills_add(agent, clone, backend, tmp_path):
    path = os.pathsep.join((str(TOOLS), os.environ["PATH"]))
    if not re.match(r"v(2[2-9]|[3-9])", run(["sh", "-c", "node --version"], env={"PATH": path}).out):
        absent("Node.js 22")
    command = ["npx", "--yes", "skills@1.7.4", "add", clone, "--yes", "--agent", agent, "--skill", "*"]
    added = run(["env", *command], cwd=backend, env={**os.environ, "PATH": path, "DISABLE_TELEMETRY": "1"}, timeout=600)
    shutil.rmtree(clone)
    landed = list(backend.glob(".*/skills/*/SKILL.md"))
    assert len(landed) == len(skill_folders()), added.out + added.err
    python = make_environment(tmp_path / "empty")
    assert all(run([python, *page.parent.glob("scripts/*.py"), "--help"]).line("usage:") for page in landed)
    page = next(page for page in landed if page.parent.name == SKILL)
    if agent == "claude-code":
        page.write_text(page.read_text().replace("${CLAUDE_SKILL_DIR}", str(page.parent)))
    assert ERROR in quick_start(page, backend, python).lines


def test_the_layout_of_a_claude_plugin(clone, backend, tmp_path):
    """Claude Code copies the plugin to a cache, and puts the skill's folder into the page's text."""
    page = clone / "skills" / SKILL / "SKILL.md"
    page.write_text(page.read_text().replace("${CLAUDE_SKILL_DIR}", str(page.parent)))
    assert ERROR in quick_start(page, backend, make_environment(tmp_path / "empty")).lines


def test_install_for_all_of_a_users_projects(backend, tmp_path):
    (home := tmp_path / "home").mkdir()
    with mock.patch.dict(os.environ, HOME=str(home)):
        install([skill_folders()["checkpoint"]], ROOT / "_shared", home)
    page, python = home / ".claude/skills" / SKILL / "SKILL.md", make_environment(tmp_path / "empty")
    assert ERROR in quick_start(page, backend, python, HOME=str(home)).lines


def test_one_skill_folder_copied_alone(backend, tmp_path):
    shutil.copytree(ROOT / "skills" / SKILL, tmp_path / SKILL)
    assert (
        ERROR
        in run([make_environment(tmp_path / "empty"), tmp_path / SCRIPT, "--thread-id", "failed"], cwd=backend).lines
    )


def test_a_clone_without_symlinks(clone, backend, tmp_path):
    link = clone / "skills" / SKILL / "scripts/_shared"
    link.unlink()
    link.write_text("../../../_shared")
    assert ERROR in run([sys.executable, clone / "skills" / SCRIPT, "--thread-id", "failed"], cwd=backend).lines


def test_install_updates_its_own_files_and_nobody_elses(tmp_path):
    pack = {
        "a/SKILL.md": "v1",
        "a/scripts/run.py": "v1",
        "a/scripts/old.py": "v1",
        "b/SKILL.md": "v1",
        "shared/x.py": "v1",
    }
    write_files(tmp_path, pack)
    project = write_files(tmp_path / "project", {".agents/skills/b/SKILL.md": "theirs"})
    arguments = [tmp_path / "a", tmp_path / "b"], tmp_path / "shared", project
    outcomes = [line.split(": ")[1:3] for line in install(*arguments)]
    assert outcomes == [["_shared, a", "installed"], ["b", "left alone"], ["_shared, a", "linked"], ["b", "installed"]]

    home = write_files(
        project / ".agents/skills", {"a/SKILL.md": "edited", "a/notes.md": "theirs", "a/new.md": "theirs"}
    )
    (tmp_path / "a/scripts/old.py").unlink()
    write_files(
        tmp_path, dict.fromkeys(("a/SKILL.md", "a/new.md", "a/scripts/run.py", "b/SKILL.md", "shared/x.py"), "v2")
    )
    assert "updated; kept your SKILL.md, new.md" in install(*arguments)[1]
    assert {str(path.relative_to(home)): path.read_text() for path in home.rglob("*.[mp][dy]")} == {
        "a/SKILL.md": "edited",
        **dict.fromkeys(("a/notes.md", "a/new.md", "b/SKILL.md"), "theirs"),
        **dict.fromkeys(("a/scripts/run.py", "_shared/x.py"), "v2"),
    }
    assert install(*arguments)[0].endswith("_shared: up to date")


def launcher(*words):
    return run(
        [sys.executable, "-c", "import sys, _shared.pack.launcher as it; sys.exit(it.main())", *words],
        env={"PYTHONPATH": str(ROOT)},
    )


def files_in(folder):
    return sorted(str(Path(parent, name).relative_to(folder)) for parent, _, names in os.walk(folder) for name in names)


def test_an_install_is_light_and_uninstall_leaves_what_is_not_ours(tmp_path):
    assert launcher("install").code == 0 and len(files_in(tmp_path)) < 600
    assert (
        "\npython3 .agents/skills/agent-debug-doctor/scripts/debug_doctor.py\n"
        in (tmp_path / ".claude/skills/agent-debug-doctor/SKILL.md").read_text()
    )
    assert run([sys.executable, f".claude/skills/{SCRIPT}", "--help"]).code == 0
    theirs = [f".agents/skills/{SKILL}/SKILL.md", ".claude/skills/mine/SKILL.md"]
    write_files(tmp_path, dict.fromkeys(theirs, "theirs"))
    assert "but for your SKILL.md" in launcher("uninstall").out
    assert [name for name in files_in(tmp_path) if "manifest" not in name] == theirs
    assert launcher("install", "--into", ".cursor/skills").code == 0
    assert run([sys.executable, f".cursor/skills/{SCRIPT}", "--help"]).code == 0


CUT_SHORT = """
import os, pathlib, sys
from _shared.pack import launcher

left, write = int(sys.argv[1]), pathlib.Path.write_bytes

def write_until_killed(path, data):
    global left
    left -= 1
    write(path, data if left else data[: len(data) // 2])
    left or os._exit(9)

pathlib.Path.write_bytes = write_until_killed
sys.exit(launcher.main(["install"]))
"""


def contents_of(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


@pytest.mark.parametrize("writes", [1, 2, 99, 330])
def test_an_install_that_was_killed_can_be_repeated_or_removed(writes, tmp_path):
    whole, repeated, removed = (write_files(tmp_path / name, {"theirs": ""}) for name in "abc")
    launcher("install", whole)
    for project in (repeated, removed):
        assert run([sys.executable, "-c", CUT_SHORT, writes], cwd=project, env={"PYTHONPATH": str(ROOT)}).code == 9
    assert launcher("install", repeated).code == 0
    assert contents_of(repeated) == contents_of(whole)
    launcher("uninstall", removed)
    assert files_in(removed) == ["theirs"]


def test_an_update_that_ran_out_of_space_goes_on_with_a_later_release(tmp_path):
    def release(text):
        write_files(tmp_path, dict.fromkeys(("shared/a.py", "shared/b.py", "shared/c.py"), text))
        return install([], tmp_path / "shared", tmp_path / "project", ["skills"])

    def write_but_c(path, data, write=Path.write_bytes):
        if (tmp_path / "project/skills/_shared/b.py").read_text() == "v2":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    (tmp_path / "project").mkdir()
    release("v1")
    with mock.patch.object(Path, "write_bytes", write_but_c), pytest.raises(Unreadable, match=r"c\.py: No space"):
        release("v2")
    assert release("v3")[0].endswith("_shared: updated")
    assert [path.read_text() for path in tmp_path.glob("project/skills/_shared/*.py")] == ["v3"] * 3


def test_uninstall_leaves_what_stands_in_the_place_of_ours(tmp_path):
    launcher("install")
    home = tmp_path / ".agents/skills"
    shutil.copytree(home / "agent-debug-loops", home / "agent-debug-mine")
    copied = contents_of(home / "agent-debug-mine")
    plain_file, link = home / "agent-debug-doctor/scripts/_shared", home / SKILL / "SKILL.md"
    plain_file.unlink()
    plain_file.write_text("theirs")
    link.rename(link.with_name("mine.md"))
    link.symlink_to("mine.md")
    (empty := home / SKILL / "notes").mkdir()
    (alias := tmp_path / ".claude/skills/my-loops").symlink_to("../../.agents/skills/agent-debug-loops")
    assert launcher("uninstall").code == 0
    assert [path for path in (plain_file, link, empty, alias) if not os.path.lexists(path)] == []
    assert contents_of(home / "agent-debug-mine") == copied


def test_a_copy_where_links_are_not_possible(tmp_path):
    with mock.patch.object(Path, "symlink_to", side_effect=PermissionError):
        install([skill_folders()["checkpoint"]], ROOT / "_shared", tmp_path)
    shutil.rmtree(tmp_path / ".agents")
    assert run([sys.executable, f".claude/skills/{SCRIPT}", "--help"]).code == 0


def install_as_the_first_release(project):
    """Its layout: a copy of `_shared` in each skill, in both folders, under a manifest of format 1."""
    old = dict.fromkeys(("SKILL.md", "scripts/_shared/__init__.py", "scripts/_shared/postgres.py"), "")
    manifest = {"format": 1, "files": dict.fromkeys(old, hashlib.sha256(b"").hexdigest())}
    for home in (".agents", ".claude"):
        for name in (SKILL, "agent-debug-doctor"):
            folder = project / home / "skills" / name
            write_files(folder, old | {MANIFEST: manifest, "scripts/_shared/__pycache__/a.pyc": ""})


def test_an_install_of_the_first_release_updates(tmp_path):
    install_as_the_first_release(tmp_path)
    for home in (".agents", ".claude"):
        own = write_files(
            tmp_path / home / "skills/mine/scripts", {"run.py": "from _shared.databases import connect_postgres"}
        )
        (own / "_shared").symlink_to("../../agent-debug-doctor/scripts/_shared")
    assert launcher("install").code == 0
    assert len(files_in(tmp_path)) < 600
    assert run([sys.executable, ".agents/skills/mine/scripts/run.py"]).code == 0
    assert run([sys.executable, ".claude/skills/mine/scripts/run.py"]).code == 0
    assert (tmp_path / ".claude/skills" / SKILL).is_symlink()


@pytest.mark.parametrize("commands", [["install"], ["uninstall"], ["install", "uninstall"]])
def test_files_of_the_users_in_an_install_of_the_first_release_stay(commands, tmp_path):
    install_as_the_first_release(tmp_path)
    theirs = {
        f".agents/skills/{SKILL}/scripts/_shared/postgres.py": "edited",
        ".agents/skills/agent-debug-doctor/scripts/_shared/mine.py": "added",
        f".claude/skills/{SKILL}/SKILL.md": "edited too",
    }
    write_files(tmp_path, theirs)
    for command in commands:
        assert launcher(command).code == 0
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    if commands[-1] == "install":
        assert run([sys.executable, f".agents/skills/{SCRIPT}", "--help"]).code == 0
    else:
        assert {name for name in files_in(tmp_path) if not re.search(r"manifest|\.pyc", name)} == theirs.keys()


def install_with_a_manifest_in_each_folder(project, has_gitignores):
    """The layout of format 1 with one `_shared`: links in the second folder, and at first a .gitignore in each."""
    old = {
        "_shared": ["__init__.py", "cli.py", "gone/old.py"],
        SKILL: ["SKILL.md", "scripts/debug_checkpoint.py", "references/old.md"],
        "agent-debug-doctor": ["SKILL.md", "scripts/debug_doctor.py"],
    }
    (project / ".claude/skills").mkdir(parents=True)
    for folder, names in old.items():
        files = dict.fromkeys([*names, ".gitignore"] if has_gitignores else names, "")
        manifest = {"format": 1, "files": dict.fromkeys(files, hashlib.sha256(b"").hexdigest())}
        write_files(project / ".agents/skills" / folder, files | {MANIFEST: manifest})
        (project / ".claude/skills" / folder).symlink_to(f"../../.agents/skills/{folder}")
    write_files(project, {".agents/skills/_shared/.installed-by": "python"})
    (project / ".agents/skills/agent-debug-doctor/scripts/_shared").symlink_to("../../_shared")


@pytest.mark.parametrize("has_gitignores", [False, True])
def test_an_install_of_format_1_updates_and_uninstalls_whole(has_gitignores, tmp_path):
    fresh, updated, removed = (write_files(tmp_path / name, {"theirs": ""}) for name in "abc")
    for project in (updated, removed):
        install_with_a_manifest_in_each_folder(project, has_gitignores)
    launcher("install", fresh)
    launcher("install", updated)
    assert contents_of(updated) == contents_of(fresh)
    assert [name for name in files_in(updated) if name.endswith(MANIFEST)] == [f".agents/skills/{MANIFEST}"]
    launcher("uninstall", removed)
    assert list(removed.glob(".*/skills/*")) == []


@pytest.mark.parametrize("commands", [["install"], ["uninstall"], ["install", "uninstall"], ["uninstall", "install"]])
def test_files_of_the_users_in_an_install_of_format_1_stay(commands, tmp_path):
    install_with_a_manifest_in_each_folder(tmp_path, has_gitignores=False)
    home = tmp_path / ".agents/skills"
    shutil.copytree(home / SKILL, home / "agent-debug-mine")
    theirs = {"_shared/gone/old.py": "edited", "_shared/mine.py": "added", f"{SKILL}/SKILL.md": "edited too"}
    write_files(home, theirs)
    copied = contents_of(home / "agent-debug-mine")
    for command in commands:
        assert launcher(command).code == 0
    assert {name: (home / name).read_text() for name in theirs} == theirs
    assert contents_of(home / "agent-debug-mine") == copied
    if commands[-1] == "install":
        assert run([sys.executable, home / SCRIPT, "--help"]).line("usage:")
    else:
        assert {name for name in files_in(home) if "agent-debug-mine" not in name} == {*theirs, MANIFEST}


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_skill_of_the_users_that_has_replaced_ours_is_left_alone(command, tmp_path):
    launcher("install")
    shutil.rmtree(folder := tmp_path / ".agents/skills" / SKILL)
    write_files(folder, {"SKILL.md": "theirs"})
    assert launcher(command).code == 0
    assert contents_of(folder) == {"SKILL.md": b"theirs"}


def test_uninstall_forgets_folders_that_the_user_has_deleted(tmp_path):
    launcher("install")
    shutil.rmtree(tmp_path / ".agents/skills" / SKILL)
    launcher("uninstall")
    assert os.listdir(".agents/skills") == []


@pytest.mark.parametrize("manifest", ["<<<<<<< HEAD", '{"format": 3, "folders": {}}'])
def test_a_manifest_that_cannot_be_read_is_named_and_nothing_changes(manifest, tmp_path):
    launcher("install")
    before = contents_of(write_files(tmp_path, {f".agents/skills/{MANIFEST}": manifest}))
    for command in ("install", "uninstall"):
        assert launcher(command).is_refusal(3, f"{MANIFEST}: it is damaged, or a later release wrote it")
    assert contents_of(tmp_path) == before


def test_a_bare_python_borrows_the_packs_packages(url, tmp_path):
    launcher("install")
    shown = run([make_environment(tmp_path / "bare"), f".agents/skills/{SCRIPT}", "--db", url, "--threads"])
    assert "'failed'" in shown.out, shown.err
    doctor = run([tmp_path / "bare/bin/python", ".agents/skills/agent-debug-doctor/scripts/debug_doctor.py"])
    assert "borrowed" in doctor.line("jsonschema:")


def test_one_version_everywhere():
    package = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((ROOT / ".claude-plugin/plugin.json").read_text())["version"] == package
    assert launcher("--version").out == f"agent-debug-skills {package}\n"


def left_out_by_git(project):
    """Of a clone beside it, named `clone`."""
    write_files(project, {".gitignore": "logs\n[Ss]cripts\ncheckpoints/\n*.txt"})
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test"
    assert run(["sh", "-c", f"{commit} && git -c core.autocrlf=true clone -q . ../clone"], cwd=project).code == 0
    return {name for name in files_in(project) if not name.startswith(".git/")} - {*files_in(project.parent / "clone")}


def test_an_install_survives_git_whatever_the_project_ignores(tmp_path):
    still_ignored = [".agents/skills/agent-debug-mine/logs/today.txt", ".agents/skills/_shared/__pycache__/a.pyc"]
    launcher("install", (project := write_files(tmp_path / "a", {"theirs": ""})))
    write_files(project, dict.fromkeys(still_ignored, ""))
    assert left_out_by_git(project) == {".agents/skills/_shared/.installed-by", *still_ignored}
    launcher("uninstall", tmp_path / "clone")
    assert files_in(tmp_path / "clone/.agents") == []


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_gitignore_of_the_users_beside_the_skills_stays(was_ours, tmp_path):
    project = write_files(tmp_path / "a", {".agents/skills/mine/SKILL.md": ""})
    if was_ours:
        launcher("install", project)
    with (theirs := project / ".agents/skills/.gitignore").open("a") as file:
        file.write("drafts/\n")
    written = theirs.read_bytes()
    launcher("install", project)
    assert left_out_by_git(project) == {".agents/skills/_shared/.installed-by"}
    launcher("uninstall", project)
    assert files_in(project / ".agents/skills") == [".gitignore", "mine/SKILL.md"]
    assert theirs.read_bytes() == written


def test_an_update_replaces_the_gitignore_in_each_folder_by_one(tmp_path):
    write_files(tmp_path, {".agents/skills/.gitignore": "theirs"})
    launcher("install")
    (tmp_path / ".agents/skills/.gitignore").unlink()
    launcher("install")
    assert [name for name in files_in(tmp_path) if name.endswith(".gitignore")] == [".agents/skills/.gitignore"]


def test_the_installer_knows_its_own_links_and_folders(tmp_path):
    launcher("install")
    assert launcher("install", "--into", ".claude/skills").code == 0
    write_files(tmp_path, {f".agents/skills/{SKILL}/notes.md": "theirs"})
    launcher("uninstall", "--into", ".agents/skills")
    assert os.listdir(".claude/skills") == []
    assert "left alone" not in launcher("install").out and Path(".claude/skills", SKILL, "notes.md").exists()
