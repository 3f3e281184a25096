"""Which files are the application's log, and how much of a long one is read."""

import gzip
import json
import os
from datetime import UTC, datetime

import pytest

from _shared.app_log import files
from _shared.app_log.files import find_log
from _shared.events.selection import Selection
from _shared.settings import find_backend
from _shared.times import Period
from support import write_files

LINE = "2026-03-31 15:00:00,120 WARNING shop.pay café timed out\n"
START = datetime(2026, 3, 31, tzinfo=UTC).timestamp()


def log_of(folder, contents, **flags):
    write_files(folder, {"pyproject.toml": "", **contents})
    return find_log(find_backend({"backend": str(folder)}), Selection(**flags))


def names(log):
    return sorted(file.input.name for file in log.files)


def test_the_usual_places_and_rotated_parts(tmp_path):
    usual = ["app.log", "logs/api.jsonl", "logs/app.log.2026-03-30", "nohup.out", "var/worker"]
    (tmp_path / "app.log.2.gz").write_bytes(gzip.compress(LINE.encode()))
    log = log_of(tmp_path, dict.fromkeys(usual, LINE))
    assert names(log) == sorted([*usual, "app.log.2.gz"])
    assert [entry.message for entry in log.entries()] == ["café timed out"] * 6


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("npm-debug.log", LINE),
        ("tests/app.log", LINE),
        ("bug-report.txt", LINE),
        ("run.log", f"======= test session starts =======\n{LINE}"),
        ("out.log", "WARNING  shop:test_pay.py:12 timed out\n"),
        ("setup.log", "2026-03-31T15:00:00,120 Using pip 25.0\n2026-03-31T15:00:01,120 WARNING: old\n"),
        ("var/traces.jsonl", json.dumps({"resourceSpans": []}) + "\n"),
        ("logs/chat.jsonl", '{"role": "user", "message": "hi"}\n' * 3 + '{"level": "info", "message": "hook"}\n'),
        ("logs/payments.log", "2026-03-31 15:00:00,ORD-1042,990\n"),
    ],
)
def test_look_alikes(tmp_path, name, text):
    assert names(log_of(tmp_path, {name: text})) == []


def test_the_setting_names_files_anywhere_and_no_others(tmp_path):
    write_files(tmp_path, {"elsewhere/api.txt": LINE, "elsewhere/api.txt.1": LINE})
    log = log_of(tmp_path / "shop", {"app.log": LINE, "agent-debug.toml": f'app_log = "{tmp_path}/elsewhere/api*"'})
    assert names(log) == [f"{tmp_path}/elsewhere/api.txt", f"{tmp_path}/elsewhere/api.txt.1"]


def test_a_named_file_that_is_missing_costs_a_line(tmp_path):
    log = log_of(tmp_path, {"agent-debug.toml": 'app_log = "gone.log"'})
    assert log.added_to({"source": "s"})["warnings"] == ["app_log in agent-debug.toml: there is no file gone.log"]


def test_false_switches_it_off(tmp_path):
    assert names(log_of(tmp_path, {"app.log": LINE, "agent-debug.toml": "app_log = false"})) == []


@pytest.mark.parametrize("flag", [{"file": ["a"]}, {"url": "u"}, {"log_table": ["t"]}, {"source": "checkpoints"}])
def test_a_flag_that_names_a_source_means_only_that(tmp_path, flag):
    assert names(log_of(tmp_path, {"app.log": LINE}, **flag)) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "app.log").write_bytes((LINE * 2).replace("\n", "\r\n").encode(encoding))
    assert [(entry.line, entry.message) for entry in log_of(tmp_path, {}).entries()] == [
        (1, "café timed out"),
        (2, "café timed out"),
    ]


def test_a_cut_archive_is_read_as_far_as_it_goes(tmp_path):
    (tmp_path / "app.log.1.gz").write_bytes(gzip.compress(LINE.encode() * 3)[:-6])
    log = log_of(tmp_path, {})
    assert len(list(log.entries())) == 3
    assert "cut or damaged" in log.problems[0]


def long_log(count=20_000):
    """A line a minute, and every seventh has a traceback."""
    crash = 'Traceback (most recent call last):\n  File "a.py", line 3, in f\nKeyError: 1\n'
    moments = (datetime.fromtimestamp(START + 60 * number, UTC).isoformat() for number in range(count))
    return "".join(f"{at} ERROR job-{number}.\n{crash * (number % 7 == 0)}" for number, at in enumerate(moments))


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(files, "MOST_PARSED", 150_000)
    monkeypatch.setattr(files, "MOST_SEARCHED", 600_000)


def test_a_search_gives_whole_entries_at_their_lines(tmp_path):
    log = log_of(tmp_path, {"app.log": long_log(3000)})
    every = [entry for entry in log.entries() if entry.traceback]
    assert len(every) == 429
    assert [entry for entry in log.entries(["KeyError"]) if entry.traceback] == every


def test_an_old_period_of_a_long_log_is_found(tmp_path, small_limits):
    log = log_of(tmp_path, {"app.log": long_log()})
    moment = START + 60 * 7000
    (found,) = (entry for entry in log.entries((), [Period(moment, moment)]) if entry.message == "job-7000.")
    assert found.line == 7001 + 3 * 1000
    assert not log.left_out


def test_of_too_much_the_newest_is_read_and_the_rest_is_named(tmp_path, small_limits):
    os.utime(write_files(tmp_path, {"app.log.1": long_log(3000)}) / "app.log.1", (0, 0))
    log = log_of(tmp_path, {"app.log": long_log()})
    messages = [entry.message for entry in log.entries() if entry.file == "app.log"]
    assert messages[-1] == "job-19999."
    assert len(messages) < 4000
    assert [note.split()[:2] for note in log.left_out] == [["the", "first"], ["older", "parts"]]
