"""Which lines and tracebacks are a thread's, on threads and logs whose times are fixed."""

import dataclasses
import os
import traceback
from datetime import UTC, datetime

import pytest

from _shared.app_log.files import find_log
from _shared.app_log.raised_at import read_for_thread
from _shared.events.outcomes import name_and_text
from _shared.events.records import Event, Status
from _shared.events.threads import Thread
from _shared.settings import find_backend
from support import write_files

START = datetime(2026, 3, 28, 12, 4, tzinfo=UTC).timestamp()
HOUR = 3600
ID = "chat-7f3a21"
RUN = "0b9d6c1e-52aa-4c7e-9d10-3f6b1a7e44c2"


def thread_of(name=ID, error="KeyError('a')", later=HOUR / 6):
    """Two turns. The first has two calls of four seconds, and the second ends in an error."""
    kind, text = name_and_text(error)
    run = {"run_id": RUN, "metadata": {"request_id": "req-91c2e07b", "release": "5d41402abc4b"}}
    events = (
        Event("user", name, 1, 1, START, **run),
        Event(
            "tool", name, 1, 2, START + 1, name="payOrder", seconds=4, call_id="call_1", arguments={"order": "ORD-1042"}
        ),
        Event("tool", name, 1, 3, START + 5, seconds=4, call_id="call_Zx81kPq0", arguments={"seat_id": 42}),
        Event("step", name, 1, 4, START + 1, seconds=8),
        Event("assistant", name, 1, 5, START + 10),
        Event("user", name, 2, 6, START + later),
        Event("error", name, 2, 7, START + later + 1, name=kind, text=text),
    )
    return Thread(name, Status.FAILED, None, events)


def line(seconds, text, zone="Z"):
    return f"{datetime.fromtimestamp(START + seconds, UTC):%Y-%m-%d %H:%M:%S.%f}{zone} {text}\n"


def read(folder, text, thread=None, modified=START + 9 * 24 * HOUR, **others):
    write_files(folder, {"pyproject.toml": "", "app.log": text, **others})
    os.utime(folder / "app.log", (modified, modified))
    return read_for_thread(find_log(find_backend({"backend": str(folder)})), thread or thread_of())


def places(part):
    return [logged.after and logged.after.seq for logged in part.lines.warnings()]


@pytest.mark.parametrize(
    ("seconds", "text", "after"),
    [
        (2, f"slow in {ID}.", [2]),
        (6, f"slow run={RUN}", [3]),
        (11, "[req-91c2e07b] slow", [5]),
        (9.5, "retry of call_Zx81kPq0", [3]),
        (599.5, f"long input in {ID}", [6]),
        (3, "payment of ORD-1042 timed out", [2]),
        (6, "seat=42 is taken", [3]),
        (2, f"slow in {ID}-2", []),
        (2, f"slow in x{ID}", []),
        (2, "retry of call_1", []),
        (2, "release 5d41402abc4b is slow", []),
        (6, "42 seats are taken", []),
        (3, "payment of ORD-10420 timed out", []),
        (300, "payment of ORD-1042 timed out", []),
        (3, "payment of ORD-1042 timed out session=chat-99", []),
        (3, "payment of ORD-1042 timed out in thread chat-99", []),
        (3, "session: payment of ORD-1042 timed out", [2]),
    ],
)
def test_whose_line_it_is_and_where_it_stands(tmp_path, seconds, text, after):
    assert places(read(tmp_path, line(seconds, f"WARNING {text}"))) == after


@pytest.mark.parametrize("name", ["1", "test"])
def test_a_plain_id_owns_only_lines_that_call_it_a_thread(tmp_path, name):
    texts = [f"attempt {name} failed", f"attempt={name}", f"slow thread_id={name}", f"POST /threads/{name}/runs"]
    log = "".join(line(2, f"WARNING {text}") for text in texts) + line(-HOUR / 2, f"WARNING thread_id={name}")
    assert [logged.entry.line for logged in read(tmp_path, log, thread_of(name)).lines.warnings()] == [3, 4]


@pytest.mark.parametrize("hours", [0, -8, 1, 5.5, 11])
@pytest.mark.parametrize("text", [f"slow in {ID}", "ORD-1042 timed out"])
def test_the_threads_times_tell_the_offset_of_local_time(tmp_path, hours, text):
    (logged,) = read(tmp_path, line(hours * HOUR + 3, f"WARNING {text}", zone="")).lines.warnings()
    assert (logged.time, logged.after.seq) == (START + 3, 2)


def test_a_line_at_the_threads_hour_in_another_zone_is_not_its(tmp_path):
    log = line(3, "WARNING ORD-1042 timed out", "") + line(2 * HOUR + 11, f"INFO {ID} ok", "")
    assert places(read(tmp_path, log)) == []


def test_the_files_last_change_tells_the_offset(tmp_path):
    log = line(3, "WARNING ORD-1042 timed out", "") + line(3 * HOUR, "INFO stopping", "")
    assert places(read(tmp_path, log, modified=START + HOUR)) == []


def test_an_hourly_job_is_not_taken_for_an_offset(tmp_path):
    thread = thread_of()
    on_the_hour = tuple(event._replace(time=event.time - 240) for event in thread.events)
    log = line(HOUR - 240 + 3, "WARNING ORD-1042 timed out", "")
    assert places(read(tmp_path, log, dataclasses.replace(thread, events=on_the_hour))) == []


def test_summer_time_begins_between_two_turns(tmp_path):
    log = line(HOUR + 3, f"WARNING {ID}", "") + line(HOUR + 11, f"INFO {ID}", "") + line(26 * HOUR, f"WARNING {ID}", "")
    found = read(tmp_path, log, thread_of(later=24 * HOUR)).lines.warnings()
    assert [logged.time for logged in found] == [START + 3, START + 24 * HOUR]


def test_the_setting_names_the_zone(tmp_path):
    settings = {"agent-debug.toml": '[activity]\ntimezone = "Asia/Tokyo"'}
    (logged,) = read(tmp_path, line(9 * HOUR + 300, f"WARNING {ID}", ""), **settings).lines.warnings()
    assert logged.time == START + 300


def test_a_local_time_that_nothing_explains_gets_no_place(tmp_path):
    assert places(read(tmp_path, line(2 * HOUR + 300, f"WARNING {ID}", ""))) == [None]


def test_a_line_with_no_time(tmp_path):
    assert places(read(tmp_path, f"WARNING:shop:{ID} is slow\nWARNING:shop:ORD-1042 timed out\n")) == [None]
    assert places(read(tmp_path, f"{line(2, 'INFO a')}WARNING:shop:{ID} is slow\n{line(9, 'INFO b')}")) == [5]


def test_a_line_in_two_files_is_there_once(tmp_path):
    text = line(2, f"ERROR {ID}")
    assert places(read(tmp_path, text, **{"error.log": text})) == [2]


def crash(number, error="KeyError: 'a'", library=""):
    inner = f'  File "/opt/venv/lib/python3.11/site-packages/{library}", line 9, in get\n' if library else ""
    return f'Traceback (most recent call last):\n  File "/srv/app.py", line {number}, in f\n{inner}{error}\n'


def raised_at(part):
    return part.raised_at(part.errors[0])


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (line(603, f"ERROR {ID}") + crash(7), (7, "id")),
        (line(603, "ERROR Exception in ASGI application") + crash(7), (7, "time")),
        (line(600, "INFO a") + "ERROR:    Exception in ASGI application\n" + crash(7), (7, "time")),
        ("ERROR:    Exception in ASGI application\n" + crash(7), (7, "message")),
        (line(602, "ERROR failed") + crash(5) + line(603, f"ERROR {ID}") + crash(7), (7, "id")),
        (line(3, f"ERROR {ID}") + crash(5) + line(603, f"ERROR {ID}") + crash(7), (7, "id")),
        (line(602, "ERROR failed") + crash(5) + line(603, "ERROR failed") + crash(7), None),
        (line(603, "ERROR failed thread_id=chat-99") + crash(7), None),
        (line(603, "ERROR Run failed for thread chat-99") + crash(7), None),
        (line(-9 * HOUR, "INFO a") + "ERROR:    failed\n" + crash(7), (7, "message")),
        (line(5 * HOUR, "ERROR failed") + crash(7), None),
        (line(3, "INFO a") + "ERROR:    failed\n" + crash(7) + line(9, "INFO b"), None),
        (line(603, f"ERROR {ID}") + crash(7, "KeyError: 'ab'"), None),
        (line(603, f"ERROR {ID}") + crash(7, "LookupError: 'a'"), None),
    ],
)
def test_which_traceback_is_the_errors(tmp_path, log, expected):
    found = raised_at(read(tmp_path, log))
    assert (found and (found.last_frame.line, found.matched_by)) == expected


def test_a_log_without_times_that_ended_before_the_error(tmp_path):
    assert raised_at(read(tmp_path, f"ERROR:shop:{ID}\n{crash(7)}", modified=START)) is None


class Refused(Exception):
    def __repr__(self):
        return "Refused(status_code=404, detail='no such seat')"

    def __str__(self):
        return "404: no such seat"


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(104, "Connection reset by peer"),
        FileNotFoundError(2, "No such file or directory", "/srv/a.csv"),
        ValueError("two\nlines"),
        ValueError("seat", 42),
        TimeoutError(),
        KeyError("é"),
        Refused(),
    ],
    ids=repr,
)
def test_a_checkpoint_has_the_repr_and_a_traceback_the_str(tmp_path, error):
    error.add_note("During task with name 'tools' and id '1'")
    log = line(603, "ERROR failed") + crash(7, "".join(traceback.format_exception_only(error)))
    assert raised_at(read(tmp_path, log, thread_of(error=repr(error)))).last_frame.line == 7


def test_a_span_has_the_message_in_words_of_its_own(tmp_path):
    log = line(603, "ERROR failed") + crash(7, "shop.Busy: 429 Rate limit")
    thread = thread_of(error="Error in agent run: {'error': '429 Rate limit'}")
    assert raised_at(read(tmp_path, log, thread)).type == "Busy"


def test_the_projects_own_frame_stands_beside_a_librarys(tmp_path):
    log = line(603, f"ERROR {ID}") + crash(7, library="seats/client.py")
    assert raised_at(read(tmp_path, log)).own_frame.line == 7


def test_the_project_may_be_installed_among_the_packages(tmp_path):
    log = line(603, f"ERROR {ID}") + crash(7, library="seats/client.py")
    assert raised_at(read(tmp_path, log, **{"src/seats/client.py": ""})).own_frame is None


def raised_in(function, message="boom", *inner):
    frames = [f'  File "/srv/shop/tools.py", line 9, in {function}\n', *inner]
    return f"Traceback (most recent call last):\n{''.join(frames)}ValueError: {message}\n"


@pytest.mark.parametrize(
    ("text", "after"),
    [
        (line(2, "ERROR tool payOrder failed"), [2]),
        (line(2, "ERROR it failed") + raised_in("pay_order"), [2]),
        (line(2, "ERROR it failed") + raised_in("pay_order", "no ORD-1042"), [2]),
        (line(2, "ERROR it failed") + raised_in("pay_order", "no ORD-2000"), []),
        (line(2, "ERROR it failed") + raised_in("pay_orders"), []),
        (line(2, f"ERROR payOrder failed in {ID}"), [2]),
        (line(2, "ERROR payOrder failed for ORD-2000"), []),
        (line(2, "ERROR payOrder failed user_id=7"), []),
        (line(2, "ERROR payOrder failed session=other"), []),
        (line(5.5, "ERROR tool payOrder failed"), []),
        (line(2, "INFO tool payOrder began"), []),
        (line(2, "ERROR tool payOrder failed", zone=""), []),
    ],
)
def test_a_line_with_no_id_is_a_calls_if_it_is_from_its_tool_while_it_ran(tmp_path, text, after):
    assert places(read(tmp_path, text)) == after


def test_a_frame_of_a_compiled_library_is_not_the_projects(tmp_path):
    compiled = '  File "asyncpg/protocol/protocol.pyx", line 207, in bind_execute\n'
    text = line(HOUR / 6 + 1, f"ERROR failed in {ID}") + raised_in("total", "boom", compiled)
    part = read(tmp_path, text, thread_of(error="ValueError('boom')"))
    assert part.raised_at(part.errors[0]).own_frame.function == "total"
