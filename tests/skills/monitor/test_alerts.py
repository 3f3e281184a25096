import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from chats import HOUR, Chats
from support import ENVIRONMENT, call, run, script_of, write_files

sys.path.append(str(script_of("monitor").parent))
from _shared.settings import find_backend
from _shared.times import Period
from agent_health.alerts import Alerter
from agent_review.alerts import Outcome, notify
from agent_review.incidents import Incident
from agent_review.leads import Lead, Weight

SECRET = "password=hunter2-Zx9"
DAY = 24 * HOUR
APPEND = "cat >> sent"


def taken():
    """The messages that the command was given since the last look."""
    text = Path("sent").read_text() if Path("sent").exists() else ""
    Path("sent").write_text("")
    messages = []
    while text.strip():
        message, end = json.JSONDecoder().raw_decode(text)
        messages.append(message)
        text = text[end:].lstrip()
    return messages


def sent(*flags):
    result = call("monitor", "--review", "--on-alert", APPEND, "--state", "state", *flags)
    assert result.code == 0, result.err
    return [finding["summary"] for message in taken() for finding in message["findings"]]


@pytest.fixture
def chats(database, tmp_path):
    write_files(tmp_path, {".env": f"DATABASE_URL={database.url}"})
    chats = Chats(database.saver())
    for number in range(30):
        unevenly = number**2 % 7 / 8  # or they would be a tick, and their end an outage
        chats.say(f"well{number}", ago=(40 - number + unevenly) * HOUR)
    return chats


def crash(chats, name, error, hours_ago):
    for number in range(8):
        chats.say(f"{name}{number}", ago=hours_ago * HOUR - number * 60, raises=error)


def test_each_finding_is_sent_once(chats):
    assert sent() == []
    crash(chats, "a", "the diary is gone", 8)
    assert call("monitor", "--review", "--on-alert", "exit 9", "--state", "state").code == 3
    (first,) = sent()
    assert "the diary is gone" in first
    crash(chats, "b", "the diary is gone", 6)
    assert call("monitor", "--review", "--on-alert", APPEND, "--state", "state", "--db", "sqlite:///none.db").code != 0
    assert sent() == []
    crash(chats, "c", "the till is locked", 3)
    (second,) = sent()
    assert "the till is locked" in second


def test_only_masked_data_is_sent(chats):
    crash(chats, f"{SECRET} ", f"refused with {SECRET}", 8)
    assert call("monitor", "--review", "--on-alert", APPEND, "--state", "state", "--show-secrets").code == 0
    message = Path("sent").read_text()
    assert "refused with password=***" in message
    assert "hunter2" not in message


def test_each_row_of_a_users_check_is_sent_once(chats):
    query = "SELECT thread_id FROM events WHERE text = 'Cancel it.'"
    Path("agent-debug.toml").write_text(f'[checks]\ncancels = "{query}"')
    chats.say("a", "Cancel it.")
    assert sent() == ["your check 'cancels' gives 1 row"]
    Path("agent-debug.toml").write_text(f'[checks]\ncancels = "{query} AND missing"')
    assert sent() == []
    Path("agent-debug.toml").write_text(f'[checks]\ncancels = "{query}"')
    assert sent() == []
    chats.say("b", "Cancel it.")
    assert sent() == ["your check 'cancels' gives 2 rows"]


def test_two_reviews_at_once_send_once(chats):
    crash(chats, "a", "the diary is gone", 8)
    command = [sys.executable, script_of("monitor"), "--review", "--on-alert", f"sleep 1; {APPEND}", "--state", "state"]
    with ThreadPoolExecutor() as pool:
        assert [result.code for result in pool.map(run, [command] * 2)] == [0, 0]
    assert len(taken()) == 1


@pytest.mark.parametrize("flags", [["--state", "state"], []], ids=["one file", "default files"])
def test_the_monitor_and_the_review_keep_each_others_state(flags, chats, tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "XDG_STATE_HOME", str(tmp_path / "home"))
    earlier = {'["gone", "loop"]': ["0123456789abcdef"]}
    Path("state").write_text(json.dumps({"format": 1, "incidents": earlier}))
    crash(chats, "a", "the diary is gone", 0.5)
    counts = []
    for mode in ([], ["--review"]) * 2:
        assert call("monitor", *mode, "--on-alert", APPEND, *flags).code == 0
        counts.append(len(taken()))
    assert counts == [1, 1, 0, 0]
    assert earlier.items() <= json.loads(Path("state").read_text())["incidents"].items()
    assert len(list(tmp_path.glob("home/*/*.json"))) == (0 if flags else 2)


def lead(key="a", start=0, end=HOUR, weight=Weight.BROKEN, **more):
    times = {"first_seen": DAY + start, "last_seen": DAY + end}
    return Lead(kind="failure", key=key, weight=weight, summary=key, count=1, **times, **more)


def is_sent(*incidents, began, not_checked=(), has_doubts=False):
    data = {"findings": [{} for leads in incidents if leads[0].weight > Weight.RARE], "not_checked": not_checked}
    outcome = Outcome(began, [Incident(leads) for leads in incidents], data, has_doubts)
    notify(Alerter(find_backend({}), APPEND, "state"), outcome)
    return bool(taken())


STEADY = lead("noise", weight=Weight.STEADY)
ROW = lead(subjects=["row"])


@pytest.mark.parametrize(
    ("reviews", "is_news"),
    [
        pytest.param([[[lead()]], [[lead(end=9 * DAY, weight=Weight.UNTRUE)]]], False, id="grows"),
        pytest.param([[[lead(end=0)]], [[lead(start=600)]]], False, id="its start moves a little"),
        pytest.param([[[lead()]], [[lead("b"), lead()]]], False, id="merges"),
        pytest.param([[[lead("b"), lead()]], [[lead()], [lead("b")]]], False, id="splits"),
        pytest.param([[[lead()]], [], [[lead()]]], False, id="comes and goes"),
        pytest.param([[[lead()]], [[lead(start=HOUR / 2, end=DAY)]], [[lead(start=DAY)]]], False, id="window slides"),
        pytest.param([[[lead(weight=Weight.STEADY)]], [[lead()]]], True, id="was background"),
        pytest.param([[[lead(), STEADY]], [[lead("b"), STEADY]]], True, id="shares only background"),
        pytest.param([[[lead()]], [], [[lead(start=HOUR + 60, end=HOUR + 60)]]], True, id="mended, and again"),
        pytest.param([[[lead()]], [[lead(change=Period(5 * DAY, 6 * DAY))]]], True, id="a later change"),
        pytest.param([[[lead(goes_on=False)]], [[lead(end=9 * HOUR)]]], True, id="over, and again"),
        pytest.param([[[ROW]], [], [[ROW]]], True, id="a row comes back"),
        pytest.param([[[lead(subjects=["row", "other"])]], [[ROW]]], False, id="a row goes"),
    ],
)
def test_what_is_news(reviews, is_news):
    results = [is_sent(*incidents, began=began) for began, incidents in enumerate(reviews)]
    assert results[-1] == is_news


@pytest.mark.parametrize(
    "review",
    [{"began": 2, "has_doubts": True}, {"began": 2, "not_checked": ["the log"]}, {"began": 0}],
    ids=["lost input", "could not check", "began earlier"],
)
def test_a_review_that_could_not_see_a_finding_does_not_forget_it(review):
    assert is_sent([ROW], began=1)
    assert not is_sent(**review)
    assert not is_sent([ROW], began=3)
