"""The import directions, and that the manual names what exists."""

import ast
import functools
import graphlib
import json
import re
import sys
import textwrap
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

from _shared.pack.launcher import skill_folders
from _shared.settings import KNOWN_SETTINGS
from support import ROOT, call, make_environment, run, write_files

pytestmark = pytest.mark.cold
SKILLS = skill_folders()
FLOORS = [
    "pack",
    "checks",
    "analysis",
    "activity replay",
    "index",
    "checkpoints spans logs app_log",
    "sessions",
    "events",
    "backend_imports backend",
    "databases",
    "settings",
    "display files host",
    "errors times",
]
HEIGHT = {name: -number for number, floor in enumerate(FLOORS) for name in floor.split()}
PACK_ONLY = {"_shared.pack.launcher", "_shared.pack.installer", "_shared.pack.owned_files"}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


@functools.cache
def imports_of(path):
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            above = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            base = ".".join(filter(None, (*above, node.module)))
            found |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return found


SHARED = {module_of(path): imports_of(path) for path in ROOT.glob("_shared/**/*.py") if path.stem != "__init__"}
OWN_FILES = {
    topic: [it for it in folder.rglob("*.py") if "_shared" not in it.parts] for topic, folder in SKILLS.items()
}
SKILL_FILES = [path for paths in OWN_FILES.values() for path in paths]
# A file that is written, the debugger's own process, and digests of whole values.
MASK_FOR_THEMSELVES = {
    "thread_search/export.py",
    "dap_session/render.py",
    "dap_session/server.py",
    "resume_check/fingerprints.py",
    "resume_check/trial.py",
}
OWN_NAMES = {
    topic: {it.stem for it in (folder / "scripts").iterdir()} - {"_shared"} for topic, folder in SKILLS.items()
}


def test_no_skill_is_imported_by_another_or_by_shared():
    def tops(names):
        return {name.partition(".")[0] for name in names}

    for topic, names in OWN_NAMES.items():
        others = [imports_of(path) for other, paths in OWN_FILES.items() if other != topic for path in paths]
        assert not any(tops(imported) & names for imported in (*others, *SHARED.values())), topic
    assert not any("skills" in tops(imported) for imported in SHARED.values())


def test_each_floor_imports_only_from_those_below():
    assert {module.split(".")[1] for module in SHARED} <= {*HEIGHT, "cli"}
    may_import_beside = {"host", "backend", "backend_imports", "files", "times"}
    for module, imported in SHARED.items():
        own = module.split(".")[1]
        others = {name.split(".")[1] for name in imported if name.startswith("_shared.")} & HEIGHT.keys() - {own}
        for other in others if own != "cli" else ():
            assert HEIGHT[other] < HEIGHT[own] + (own in may_import_beside), (module, other)


def test_no_reader_imports_the_command_line_or_prints():
    readers = ("checkpoints", "spans", "logs", "app_log", "sessions", "events", "analysis", "files")
    for module, imported in SHARED.items():
        if module.split(".")[1] in readers and not module.endswith(".flags"):
            assert not imported & {"_shared.cli", "_shared.display.output"}, module


def test_shared_holds_only_what_several_skills_use():
    users = defaultdict(set)
    for topic, paths in OWN_FILES.items():
        pending = [name for path in paths for name in imports_of(path)]
        while pending:
            if (name := pending.pop()) in SHARED and topic not in users[name]:
                users[name].add(topic)
                pending += SHARED[name]
    assert {name for name in SHARED if len(users[name]) < 2} == PACK_ONLY


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter({module: imported & SHARED.keys() for module, imported in SHARED.items()}).prepare()
    for paths in OWN_FILES.values():
        own = {module_of(path): imports_of(path) for path in paths if path.stem != "__init__"}
        graphlib.TopologicalSorter({module: imported & own.keys() for module, imported in own.items()}).prepare()


def calls_in(paths, function):
    nodes = ((path, node) for path in paths for node in ast.walk(ast.parse(path.read_text())))
    return [(path, node) for path, node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == function]


def test_no_skill_asks_for_a_sources_class():
    for path, node in calls_in(SKILL_FILES, "isinstance"):
        assert not re.search(r"Source\b|(?<!ast\.)Store\b|Thread\b|Runtime\b", ast.unparse(node.args[1])), path


def test_skills_leave_masking_to_the_renderer():
    holders = {path for path, _ in calls_in(SKILL_FILES, "Display")}
    assert {f"{path.parent.name}/{path.name}" for path in holders} == MASK_FOR_THEMSELVES
    analyses = [imported for module, imported in SHARED.items() if module.startswith("_shared.analysis.")]
    assert not any(name.endswith(".Backend") for imported in analyses for name in imported)


def test_no_stored_text_is_a_template():
    """The renderer masks a `Text`'s values, but not its template."""
    for path, node in calls_in([*SKILL_FILES, *ROOT.glob("_shared/**/*.py")], "Text"):
        assert not any(isinstance(part, ast.JoinedStr) for part in ast.walk(node.args[0])), (path, node.lineno)


def test_one_module_prints_one_connects_and_one_reads_settings():
    paths = [*ROOT.glob("_shared/**/*.py"), *SKILL_FILES]

    def callers(pattern):
        calls = ((path, node) for path in paths for node in ast.walk(ast.parse(path.read_text())))
        return {
            path.name
            for path, node in calls
            if isinstance(node, ast.Call) and re.fullmatch(pattern, ast.unparse(node.func))
        }

    assert callers(r"print|sys\.stdout\.write") == {"output.py"}
    assert callers(r".*psycopg\.connect") == {"postgres.py"}
    assert callers(r"tomllib\.loads?") == {"settings.py"}


def test_the_manual_has_every_skill_and_setting_and_no_dead_link():
    readme, settings = (ROOT / "README.md").read_text(), (ROOT / "docs/settings.md").read_text()
    assert all(f"{folder.name}/SKILL.md" in readme for folder in SKILLS.values())
    assert [name for name in KNOWN_SETTINGS if f"`{name}`" not in settings] == []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        assert page.name == "README.md" or f"docs/{page.name}" in readme
        for target, anchor in re.findall(r"\]\(([^):#]+)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(errors="replace"), re.MULTILINE)
            anchors = [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
            assert not anchor or anchor in anchors, (page, anchor)


def test_the_plugin_manifests_agree_with_the_package():
    plugin, market = (
        json.loads((ROOT / f".claude-plugin/{name}.json").read_text()) for name in ("plugin", "marketplace")
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (plugin["name"], plugin["version"]) == (project["name"], project["version"])
    assert [(it["name"], it["source"]) for it in market["plugins"]] == [(plugin["name"], "./")] and market["owner"][
        "name"
    ]


def test_the_template(database, tmp_path):
    page = (ROOT / "docs/writing-a-skill.md").read_text()
    simplest, whole, front_matter, with_rows = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}"})
    assert (
        run(
            [sys.executable, "-c", "import sys, _shared.pack.launcher as it; sys.exit(it.main())", "install"],
            env={"PYTHONPATH": str(ROOT)},
        ).code
        == 0
    )
    script = ".agents/skills/debug-jobs/scripts/count_jobs.py"
    write_files(tmp_path, {script: simplest, "app/jobs.py": "def waiting(): return range(23)"})
    assert run([make_environment(tmp_path / "bare"), script]).out == "waiting: 23\n"
    skill = write_files(
        tmp_path / ".agents/skills/debug-jobs",
        {"scripts/debug_jobs.py": whole, "SKILL.md": front_matter},
    )
    database.sql("CREATE TABLE jobs (id int, created_at timestamptz, finished_at timestamptz, last_error text)")
    database.sql(
        "INSERT INTO jobs VALUES (7, now() - interval '2 hours', NULL, 'password=hunter2'), (8, now(), now(), NULL)"
    )
    shown = run([sys.executable, skill / "scripts/debug_jobs.py", "--check"])
    assert (shown.code, shown.lines[-1]) == (1, "'7': 2h00m ago, error: 'password=***'")
    assert run([Path(sys.executable).with_name("agentskills"), "validate", skill]).code == 0

    in_place_of_lines = re.sub(
        r"(?s)    lines = cli.*total > 0\)\n", lambda _: textwrap.indent(with_rows, "    "), whole
    )
    write_files(skill, {"scripts/debug_jobs.py": in_place_of_lines})
    shown = run([sys.executable, skill / "scripts/debug_jobs.py"])
    assert shown.lines[1:] == ["not done: 1", "'7': error: 'password=***'"]


def test_the_runbooks_roles_are_enough_and_cannot_write(database):
    runbook = (ROOT / "docs/runbook.md").read_text()
    agent, _ = database.role("agent")
    debugger = f"{database.name}_debugger"
    database.sql("CREATE TABLE orders (id int)")
    database.sql(re.search(r"```sql\n(.*?)```", runbook, re.DOTALL)[1].replace("debugger", debugger))
    for line in re.search(r"```bash\n(.*?)```", runbook, re.DOTALL)[1].splitlines():
        words = [{"agent": agent, "debugger": debugger}.get(word, word) for word in line.split()[1:]]
        assert call(*words, "--db", database.owner_url).code == 0, line
    url = database.server.url(database.name, debugger, "change me")
    assert [call(*it.split(), "--db", url).code for it in ("locks history", "db-writes show", "db-writes staged")] == [
        0
    ] * 3
    assert "has no step" in call("monitor", "--db", url).line("progress:")
    assert call("monitor", "progress", "--agent", "a", "--step", "s", "--db", url).code == 3


RELEASED_IMPORTS = """
import argparse

from _shared import backend_imports, cli, errors, times
from _shared.activity.flags import add_activity_flags
from _shared.activity.sources import Activity
from _shared.checkpoints.sources import open_source
from _shared.databases import connect_postgres
from _shared.display import Display
from _shared.settings import Backend, Setting
from _shared.spans.sources import find_spans


def report(args: argparse.Namespace, backend: Backend) -> int:
    assert issubclass(errors.WrongCall, Exception) and issubclass(errors.Unreadable, Exception)
    assert callable(connect_postgres) and times.duration("1m").seconds == 60
    activity = Activity(backend, args)
    calls = [(event.thread_id, event.name, event.outcome) for event in activity.events() if event.kind == "tool"]
    with open_source(backend, no_graph=True) as source:
        thread = source.thread("t")
        keys = list(thread.checkpoint(thread.ids[0]).fields)
    data = {"calls": calls, "keys": keys, "spans": find_spans(backend, args), "about": list(activity.about())}
    data["loaded"] = backend_imports.load(backend, Setting("own:NAME", "a test", backend.root))
    data["shown"] = Display().text("password=hunter2"), Display().preview({"a": 1})
    cli.print_report(args, data, cli.head_lines(Display(), "here", [], []))
    return 0


parser = cli.Parser()
add_activity_flags(parser)
cli.add_output_flags(parser, check=None)
cli.leave(cli.run_on_backend(__file__, parser, report, None))
"""


def test_a_script_on_the_imports_of_the_first_release(database, tmp_path):
    from langgraph.graph import START, MessagesState, StateGraph

    graph = StateGraph(MessagesState).add_node("rest", lambda _: None).add_edge(START, "rest")
    asked = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "look", "args": {}}]}
    graph.compile(database.saver()).invoke({"messages": [asked]}, {"configurable": {"thread_id": "t"}})
    write_files(
        tmp_path, {"mine.py": RELEASED_IMPORTS, "own.py": "NAME = 'own'", ".env": f"DATABASE_URL={database.url}"}
    )
    data = run([sys.executable, "mine.py", "--json"], env={"PYTHONPATH": str(ROOT)}).data
    assert (data["calls"], data["keys"], data["loaded"]) == ([["t", "look", "unanswered"]], ["messages"], "own")
    assert (data["spans"], data["shown"]) == (None, ["password=***", "{'a': 1}"])
    assert data["about"] == ["source", "skipped", "warnings", "notes", "cannot_tell"]
