import random
import time
from unittest import mock

import pytest

from _shared.databases.postgres import Postgres
from chats import HOUR, Chats
from logs import on, rows, write_lines
from support import call, write_files

LOOK = "look", {}, "found"
SKIP = 'skip = ["tokens", "progress", "stuck lock", "permissions", "wide write"]'


@pytest.fixture
def chats(database, tmp_path):
    """Its last 20 hours had 60 threads, and one in six failed."""
    write_files(tmp_path, {"agent-debug.toml": f'db = "{database.url}"\n[agents.a]\n{SKIP}'})
    made = Chats(database.saver())
    for number in range(60):
        plan = {} if number % 6 else {"raises": "overloaded"}
        made.say(f"early{number}", ago=22 * HOUR - number * 1200, calls=[LOOK], **plan)
    return made


def alerts():
    (agent,) = call("monitor", "--json").data["agents"]
    return {check["name"] for check in agent["checks"] if check["status"] == "alert"}


def test_a_steady_background_is_no_alert_and_idle_is_not_ok(chats):
    shown = call("monitor", "--check")
    assert shown.code == 0 and shown.line("status: idle") and shown.line("idle: the last activity was 2h")
    assert not any(line.startswith("loop: ok") for line in shown.lines)
    for number in range(18):
        chats.say(f"now{number}", ago=1800, calls=[LOOK], **({} if number % 6 else {"raises": "overloaded"}))
    shown = call("monitor", "--check")
    assert shown.code == 0 and shown.line("failed threads: ok (3 of 18 threads in 1h00m, 10 before")


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ({"raises": "no such plan"}, {"failed threads", "new failures"}),
        ({"calls": [("look", {}, "Error: gone")]}, {"new failures"}),
        ({"calls": [LOOK], "cancel": True}, {"stalled threads"}),
        ({"calls": [LOOK], "seconds": 4}, {"latency shift"}),
    ],
)
def test_each_rise(chats, plan, expected):
    for number in range(12):
        chats.say(f"now{number}", ago=2400 - number, **plan)
    assert alerts() == expected


@pytest.mark.parametrize("later", [1.8, 0.1])
def test_a_shift_that_is_no_alert_is_not_denied(later, tmp_path):
    now = time.time()
    calls = [
        {"run": f"r{n}", "time": now - 60 * (120 - n), "tool": "look", "result": "ok", "milliseconds": 1000 * seconds}
        for n, seconds in enumerate([1] * 70 + [later] * 50)
    ]
    write_lines(calls, "calls.jsonl")
    settings = f'[activity]\nfiles = "calls.jsonl"\n[agents.a]\n{SKIP}'
    write_files(tmp_path, {"agent-debug.toml": settings})
    assert call("latency").line("lasting shifts:").startswith("lasting shifts: 1")
    assert "ok (1 shift but no alert among 1 " in call("monitor").line("latency shift:")


@pytest.mark.parametrize(
    ("good", "bad", "earlier", "expected"),
    [(4, 4, 0, "alert"), (6, 3, 0, "unknown"), (6, 3, 1, "unknown"), (0, 1, 0, "unknown"), (6, 1, 0, "ok")],
)
@pytest.mark.parametrize(
    ("plan", "name"), [({"raises": "no key"}, "failed threads"), ({"calls": [LOOK], "cancel": True}, "stalled threads")]
)
def test_without_a_baseline_many_bad_threads_are_not_ok(database, good, bad, earlier, expected, plan, name):
    chats = Chats(database.saver())
    for number, own in enumerate([{}] * good + [plan] * bad):
        chats.say(f"now{number}", ago=2400, **own)
    for number in range(earlier):
        chats.say(f"early{number}", ago=5 * HOUR)
    assert call("monitor", "--db", database.url).line(f"{name}:").startswith(f"{name}: {expected}")


def test_without_a_baseline_a_failure_in_many_threads_is_unknown():
    failed = [{"run": f"r{n}", "time": time.time(), "tool": "look", "result": "Error: gone"} for n in range(3)]
    assert on("monitor", failed).line("new failures:").startswith("new failures: unknown (")


def test_the_rule_is_quiet_on_chance(chats):
    call("monitor")
    from agent_health.trends import has_risen

    chance = random.Random(0)
    totals = [chance.choice([5, 30, 300]) for _ in range(2000)]
    recent = [sum(chance.random() < 1 / 24 for _ in range(total)) for total in totals]
    assert sum(has_risen(now, total - now, 1 / 24) for now, total in zip(recent, totals, strict=True)) <= 1


def test_one_read_serves_all_agents_and_the_statements_do_not_grow_with_the_threads(chats, database, tmp_path):
    def statements(agents):
        settings = "".join(f'[agents.{name}]\nthreads = "early*"\n{SKIP}\n' for name in agents)
        write_files(tmp_path, {"agent-debug.toml": f'db = "{database.url}"\n{settings}'})
        (log := tmp_path / "statements").write_text("")
        query = Postgres.query

        def logged(self, sql, *more, **options):
            with log.open("a") as file:  # the monitor reads in a child
                file.write("x" if "checkpoint" in sql else "")
            return query(self, sql, *more, **options)

        with mock.patch.object(Postgres, "query", logged):
            assert len(call("monitor", "--json").data["agents"]) == len(agents)
        return len(log.read_text())

    assert 2 < statements("a") == statements("abc") < 12


def test_what_is_not_set_up_is_one_line_and_what_a_source_cannot_show_is_no_unknown():
    shown = on("monitor", rows([LOOK], input_tokens=1), "--window", "1000w")
    assert shown.line("not set up").startswith("not set up, so unknown: progress, stuck lock, permissions, wide write")
    assert "failed threads" in shown.line("not checked:") and "4 unknown" in shown.line("status:")


def test_an_agent_that_has_been_silent_for_days(database):
    Chats(database.saver()).say("t", ago=73 * HOUR)
    assert "3d" in call("monitor", "--db", database.url).line("idle:")
