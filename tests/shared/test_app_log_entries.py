"""Lines and tracebacks as the real libraries write them."""

import gzip
import json
import traceback
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from _shared.app_log.entries import entries_in
from _shared.app_log.tracebacks import Frame
from support import ROOT

FOLDER = ROOT / "tests/data/app_logs"
RECORDED = json.loads(gzip.decompress((FOLDER / "logs.json.gz").read_bytes()))
LOGS = RECORDED["logs"]
PYTHON = sorted(LOGS.keys() - {"pino", "uvicorn", "gunicorn"})


def read(text):
    return list(entries_in("app.log", text.split("\n")))


def frame_of(code, function, file="write.py"):
    lines = (FOLDER / file).read_text().splitlines()
    return Frame(f"/srv/shop/{file}", next(at for at, line in enumerate(lines, 1) if code in line), function)


@pytest.mark.parametrize("name", PYTHON)
def test_levels_and_messages(name):
    assert [(entry.level, entry.message) for entry in read(LOGS[name])] == [
        ("INFO", "turn began in chat-7f3a21"),
        ("WARNING", "payment of ORD-1042 timed out"),
        *[("ERROR", "turn failed in chat-7f3a21")] * 3,
    ]


@pytest.mark.parametrize("name", sorted(LOGS.keys() - {"logging_default", "uvicorn"}))
def test_times(name):
    for entry in read(LOGS[name]):
        assert RECORDED["began"] - 1 <= entry.time.seconds <= RECORDED["ended"]


@pytest.mark.parametrize("name", [name for name in LOGS if name.startswith(("logging", "json", "pino"))])
def test_loggers(name):
    assert {entry.logger for entry in read(LOGS[name])} == {"shop.chat"}


@pytest.mark.parametrize("name", [*PYTHON, "uvicorn", "gunicorn"])
def test_an_error_in_a_library(name):
    raised = next(entry.traceback for entry in read(LOGS[name]) if entry.level == "ERROR")
    assert (raised.type, raised.message) == ("JSONDecodeError", "Expecting value: line 1 column 1 (char 0)")
    assert raised.frames[-4] == frame_of('json.loads("twelve")', "read_price")
    assert raised.frames[-1].function == "raw_decode"


@pytest.mark.parametrize("name", PYTHON)
def test_a_chain(name):
    raised = read(LOGS[name])[3].traceback
    assert (raised.type, raised.message) == ("ValueError", "no account\nfor this user")
    assert raised.frames[-1] == frame_of("raise ValueError", "find_account")
    assert raised.cause.frames == [frame_of('["account_id"]', "find_account")]


@pytest.mark.parametrize("name", PYTHON)
def test_a_group(name):
    group = read(LOGS[name])[4].traceback
    assert group.frames[-1] == frame_of("raise ExceptionGroup", "run_both")
    assert [member.type for member in group.members] == ["JSONDecodeError", "ValueError"]
    assert group.root.frames[-1].function == "raw_decode"


def test_pino():
    *_, failed = read(LOGS["pino"])
    assert (failed.level, failed.message) == ("ERROR", "turn failed thread=chat-7f3a21")
    assert failed.traceback.frames[-2] == frame_of("new URL", "readPrice", "write.cjs")


NANOSECONDS = "2026-03-31T15:00:00.250000000Z"
WRAPPERS = {
    "json-file": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr", "time": NANOSECONDS}),
    "compose": lambda line: f"\x1b[36mapi-1  |\x1b[0m {line}\ndb-1   | checkpoint complete",
    "compose --timestamps": lambda line: f"api-1  | {NANOSECONDS} {line}",
    "containerd": lambda line: f"{NANOSECONDS} stderr F {line}",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ["uvicorn", "loguru_colours", "structlog_json"])
def test_a_container_changes_no_entry(name, wrapper):
    def gists(text):
        return [(entry.level, entry.message, entry.traceback) for entry in read(text) if entry.level]

    assert gists("\n".join(map(WRAPPERS[wrapper], LOGS[name].splitlines()))) == gists(LOGS[name])


def test_a_containers_time_is_that_of_a_line_with_none():
    (entry,) = read(WRAPPERS["json-file"]("ERROR:    Exception in ASGI application"))
    assert entry.time.seconds == datetime(2026, 3, 31, 15, 0, 0, 250_000, UTC).timestamp()


def test_a_line_with_no_time_lies_between_its_neighbours():
    first, middle, last = read("2026-03-31 15:00:00 INFO a\nWARNING:  b\n2026-03-31 15:00:09 INFO c")
    assert (middle.time, middle.after, middle.before) == (None, first.time, last.time)


def test_what_is_printed_or_never_caught_is_no_part_of_the_line_above():
    crash = 'Traceback (most recent call last):\n  File "a.py", line 3, in f\nKeyError: 1'
    found = read(f"2026-03-31 15:00:00 WARNING slow\nstate of chat-7f3a21\n2026-03-31 15:00:01 INFO ok\n{crash}")
    assert [(entry.line, entry.message, bool(entry.traceback)) for entry in found] == [
        (1, "slow", False),
        (2, "state of chat-7f3a21", False),
        (3, "ok", False),
        (4, "", True),
    ]


def test_a_frame_that_rich_broke_over_lines():
    lines = [
        "╭──── Traceback (most recent call last) ────╮",
        "│ /srv/shop/.venv/lib/python3.11/site-packa │",
        "│ ges/httpx/_client.py:914 in               │",
        "│ send                                      │",
        "╰───────────────────────────────────────────╯",
        "ReadTimeout",
    ]
    (entry,) = read("\n".join(lines))
    assert entry.traceback.frames == [
        Frame("/srv/shop/.venv/lib/python3.11/site-packages/httpx/_client.py", 914, "send")
    ]


def raised(error, cause):
    try:
        raise error from cause
    except Exception as caught:
        return caught


MESSAGES = st.text("abc :'(){}1é", min_size=1, max_size=12).map(lambda text: f"m{text}.")
ERRORS = st.recursive(
    st.builds(raised, st.builds(ValueError, MESSAGES), st.none()),
    lambda inner: (
        st.builds(raised, st.builds(OSError, MESSAGES), inner)
        | st.builds(
            raised, st.builds(ExceptionGroup, MESSAGES, st.lists(inner, min_size=1, max_size=3)), st.none() | inner
        )
    ),
    max_leaves=5,
)


@given(ERRORS)
def test_any_chain_or_group_is_read_as_python_holds_it(error):
    def held(error):
        members = [held(member) for member in getattr(error, "exceptions", ())]
        line = error.__traceback__.tb_lineno
        return type(error).__name__, str(error), line, members, error.__cause__ and held(error.__cause__)

    def found(raised):
        members = [found(member) for member in raised.members]
        return raised.type, raised.message, raised.frames[-1].line, members, raised.cause and found(raised.cause)

    (entry,) = read("ERROR:root:failed\n" + "".join(traceback.format_exception(error)))
    assert found(entry.traceback) == held(error)


LINES = sorted({line for text in LOGS.values() for line in text.splitlines()})
FIELDS = st.sampled_from(["level", "time", "msg", "exception", "err", "log", "stream", "text", "record", "stack"])
VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=5),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(LINES) | VALUES.map(json.dumps), max_size=12), st.integers(1, 300))
def test_mixed_and_cut_lines_give_entries_at_their_own_lines(lines, width):
    numbers = [entry.line for entry in read("\n".join([*lines, *(line[:width] for line in lines)]))]
    assert len(set(numbers)) == len(numbers)
