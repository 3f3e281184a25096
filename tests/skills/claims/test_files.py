"""An agent writes a rota every hour. Each test sets up what is left of them, and what the agent said."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from logs import START, write_lines
from support import call, write_files

C, X, U = "confirmed", "contradicted", "unverifiable"


def at(hour):
    return START + hour * 3600


def rota(hour):
    return f"rota-{datetime.fromtimestamp(at(hour), UTC):%Y-%m-%dT%H}.csv"


def put(path, hour):
    write_files(Path.cwd(), {path: "x"})
    os.utime(path, (at(hour), at(hour)))


def keep(*hours, folder="var/out"):
    for hour in hours:
        put(f"{folder}/{rota(hour)}", hour)


def tool(hour, name, result="ok", **arguments):
    return {"run_id": f"run-{hour}", "timestamp": at(hour), "tool": name, "arguments": arguments, "result": result}


def note(hour, message=None):
    return tool(hour, "report_progress", message=message or f"wrote {rota(hour)}")


def claims(*records, flags=()):
    log = write_lines(records, "calls")
    return sorted(call("claims", "--file", log, "--json", *flags).data["claims"], key=lambda claim: claim["time"])


def verdicts(*records, flags=()):
    return [claim["status"] for claim in claims(*records, flags=flags)]


def test_a_series_with_retention_an_archive_and_two_gaps():
    for hour in (2, 4):
        put(f"var/out/old/{rota(hour)}.gz", hour + 48)
    keep(5, 7)
    assert verdicts(*map(note, range(1, 8))) == [U, C, X, C, C, X, C]


def test_whole_paths_in_that_series():
    for hour in (2, 4):
        put(f"var/cold/{rota(hour)}.zst", hour + 48)
    keep(5, 7)
    calls = [tool(hour, "write_file", path=f"var/out/{rota(hour)}") for hour in (1, 2, 4, 5, 6, 7, 8)]
    assert verdicts(*calls) == [U, C, C, C, X, C, X]


def test_the_evidence_names_the_neighbours():
    keep(1, 3)
    assert f"var/out/{rota(1)} and var/out/{rota(3)}" in claims(note(2))[0]["evidence"]


@pytest.mark.parametrize(
    "names",
    [
        ("30-01-2026.csv", "31-01-2026.csv", "01-02-2026.csv", "02-02-2026.csv"),
        ("bill-9041.pdf", "bill-77.pdf", "bill-123456.pdf", "bill-5.pdf"),
        ("run-f3a9c2d1.json", "run-0b7e44aa.json", "run-9c1d20ef.json", "run-a1b2c3d4.json"),
    ],
)
def test_names_with_no_order_go_by_time(names):
    put(f"out/{names[1]}", 1)
    put(f"out/{names[3]}", 3)
    assert verdicts(*(note(hour, f"wrote {name}") for hour, name in enumerate(names))) == [U, C, X, C]


def test_a_count_orders_files_that_were_all_copied_later():
    for number in (9, 11):
        put(f"out/part-{number}.csv", 50)
    assert verdicts(note(1, "wrote part-8.csv"), note(2, "wrote part-10.csv")) == [U, X]


def test_the_newest_is_contradicted_only_if_this_host_went_on():
    keep(1, 2)
    put("app.py", 9)
    assert verdicts(note(3)) == [U]
    put("var/app.log", 4)
    assert verdicts(note(3)) == [X]
    assert verdicts(tool(3, "publish", file=rota(3)), note(3)) == [U]


def test_a_name_with_no_sibling_needs_a_sign_that_the_agent_writes_here():
    said = note(1, "wrote totals.csv")
    assert verdicts(said) == [U]
    assert verdicts(said, flags=("--root", ".")) == [X]
    put("out/a.md", 1)
    assert verdicts(tool(1, "write_file", path="out/a.md"), said) == [X, C]
    assert verdicts(tool(1, "write_file", path="out/a.md"), note(1, "saved totals.csv to the drive")) == [U, C]


def test_fixtures_are_no_siblings():
    keep(1, 3, folder="tests/data")
    assert verdicts(note(2)) == [U]


@pytest.mark.parametrize("folder", ["dist", ".cache/out", "a/b/c/d/e/f/g"])
def test_a_name_is_found_wherever_an_agent_writes(folder):
    keep(2, folder=folder)
    assert verdicts(note(2)) == [C]


def test_a_linked_folder_is_read_once():
    keep(1, 3)
    Path("var/out/again").symlink_to("..")
    assert verdicts(note(2)) == [X]


def test_another_customers_file_or_another_days_is_not_this_one():
    keep(1, 3, folder="out/acme")
    keep(1, 2, 3, folder="out/beta")
    for day in (1, 3):
        put(f"days/2026-03-0{day}/summary.md", day)
    paths = ["days/2026-02-28/summary.md", "days/2026-03-02/summary.md", f"out/acme/{rota(2)}"]
    calls = [tool(hour, "write_file", path=path) for hour, path in zip((0, 1.5, 2), paths, strict=True)]
    assert verdicts(*calls) == [U, X, X]


def test_a_renamed_or_older_namesake_decides_nothing():
    keep(1, 3)
    put(f"var/out/{rota(2)}.part", 2)
    put("docs/notes.md", -100)
    assert verdicts(note(2), note(4, "updated notes.md"), flags=("--root", ".")) == [U, U]


def test_a_folder_that_this_host_does_not_have():
    assert verdicts(tool(1, "write_file", path="/no-such-container/app/a.md")) == [U]


def test_a_note_of_a_path_that_does_not_begin_in_this_project():
    assert verdicts(note(2, f"wrote var/out/{rota(2)}")) == [U]
    Path("var").mkdir()
    assert verdicts(note(2, f"wrote var/out/{rota(2)}")) == [X]


def test_a_file_may_be_empty_if_the_note_says_so():
    write_files(Path.cwd(), {"out/a.csv": "", "out/b.csv": ""})
    assert verdicts(note(1, "wrote 0 rows to a.csv"), note(2, "wrote 10 rows to b.csv")) == [C, X]


def test_a_folder_too_large_to_read_contradicts_nothing():
    keep(1, 3)
    for number in range(2_001):
        Path(f"var/out/{number}").mkdir()
    assert verdicts(note(2)) == [U]


def test_one_file_is_one_claim():
    keep(1)
    answer = {"run_id": "run-1", "timestamp": at(1) + 5, "final_message": f"I saved {rota(1)}."}
    found = claims(tool(1, "write_file", path=f"var/out/{rota(1)}"), note(1), answer)
    assert [claim["subject"] for claim in found] == [f"var/out/{rota(1)}"]


@pytest.fixture
def noted(database):
    """Three runs that the runtime noted in a table of its own. The second wrote nothing."""
    database.sql("CREATE TABLE job_progress (id serial PRIMARY KEY, run_id text, step text, note text, at timestamptz)")
    now = time.time()
    for number, minutes in ((1, 50), (2, 30), (3, 10)):
        step = f"'tick-{number}', 'export_saved', 'part-{number}.csv', now() - interval '{minutes} minutes'"
        database.sql(f"INSERT INTO job_progress VALUES (DEFAULT, {step})")
        if number != 2:
            put(f"out/part-{number}.csv", (now - minutes * 60 - START) / 3600)
    write_files(Path.cwd(), {".env": f"DATABASE_URL={database.url}\n"})
    return database


def by_subject(*flags):
    return sorted((claim["subject"], claim["status"]) for claim in call("claims", "--json", *flags).data["claims"])


def test_notes_as_the_only_record(noted):
    assert by_subject() == [("part-1.csv", C), ("part-2.csv", X), ("part-3.csv", C)]
    assert by_subject("--since", "20m") == [("part-3.csv", C)]


def test_a_note_and_its_call_are_one_claim(noted):
    said = {**note(0, "wrote part-2.csv"), "run_id": "tick-2", "timestamp": time.time() - 1800}
    write_files(Path.cwd(), {"agent-debug.toml": f'activity.files = "{write_lines([said], "calls")}"'})
    assert by_subject() == [("part-1.csv", C), ("part-2.csv", X), ("part-3.csv", C)]
    assert by_subject("--thread-id", "tick-2") == [("part-2.csv", X)]
    assert by_subject("--file", "calls") == [("part-2.csv", X)]
    assert "side effects: alert (3 claims in 1h00m: 1 contradicted" in call("monitor").out


def test_the_monitor_checks_notes_with_no_other_record(noted):
    assert "side effects: alert (3 claims in 1h00m: 1 contradicted" in call("monitor").out
