import pytest

from _shared.files import project
from _shared.files.project import record_files


def found_in(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("")
    return [str(path.relative_to(root)) for path in record_files([root])]


@pytest.mark.parametrize(
    "name",
    [
        "app.log",
        "var/traces.jsonl",
        "logs/app.log.1",
        "logs/app.log.2.gz",
        "logs/app.log.2026-03-31",
        "logs/app.log-20260331.zst",
        "traces/spans-2026-03-31T15-46-41.123.json",
        "services/chat/.logs/worker.ndjson",
        "otel/spans",
    ],
)
def test_a_record_is_found(tmp_path, name):
    assert found_in(tmp_path, name) == [name]


@pytest.mark.parametrize(
    "name",
    [
        "tests/data/traces.jsonl",
        "app/__tests__/app.log",
        "app/test_data/app.log",
        "fixtures/logs/app.log",
        "examples/var/traces.jsonl",
        "docs/traces.json",
        "var/sample-traces.jsonl",
        "node_modules/x/logs/app.log",
        ".claude/logs/app.log",
        "var/reports/monday.csv.gz",
        "app/logs.py",
    ],
)
def test_what_production_did_not_write_is_left_out(tmp_path, name):
    assert found_in(tmp_path, name) == []


@pytest.mark.parametrize("marker", ["pyvenv.cfg", "SKILL.md", ".git"])
def test_an_environment_a_skill_or_another_repository_is_left_out(tmp_path, marker):
    assert found_in(tmp_path, f"other/{marker}", "other/logs/app.log") == []


def test_the_usual_folders_come_first_in_a_huge_repository(tmp_path, monkeypatch):
    monkeypatch.setattr(project, "_MOST_FOLDERS", 4)
    others = [f"package{number}/notes.txt" for number in range(10)]
    found = found_in(tmp_path, *others, "var/chat/app.log")
    assert found == ["var/chat/app.log", "package0/notes.txt"]


def test_a_linked_folder_of_logs_is_followed_once(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "log").symlink_to(tmp_path / "logs")
    assert found_in(tmp_path, "logs/app.log") == ["logs/app.log"]
