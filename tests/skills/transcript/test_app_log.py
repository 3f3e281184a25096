"""A real graph that logs and fails, as transcript, failures, checkpoint and doctor show it."""

import contextlib
import json
import logging
import sys
import time

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from support import run, script_of, thread, write_files

log = logging.getLogger("shop.pay")
ID = "chat-7f3a21"


@tool
def refund(order: str):
    """Refunds it."""
    for attempt in (1, 2, 3):
        log.warning("refund of %s timed out <b> attempt=%d password=hunter2", order, attempt)
    return "done"


def ask(_):
    return {"messages": [AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": {"order": "ORD-1042"}}])]}


def total(_):
    return json.loads("twelve")


OWN_FRAME = f"test_app_log.py:{total.__code__.co_firstlineno + 1} in total"


@pytest.fixture(scope="module")
def project(new_database, tmp_path_factory):
    """Its log is in the time of a zone five and a half hours ahead."""
    database = new_database()
    folder = write_files(tmp_path_factory.mktemp("shop"), {".env": f"DATABASE_URL={database.url}"})
    handler = logging.FileHandler(folder / "app.log")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
    handler.formatter.converter = lambda seconds: time.gmtime(seconds + 5.5 * 3600)
    graph = StateGraph(MessagesState).add_sequence([ask, ("tools", ToolNode([refund])), total]).add_edge(START, "ask")
    with database, contextlib.closing(handler):
        log.addHandler(handler)
        try:
            graph.compile(database.saver()).invoke({"messages": ["refund it"]}, thread(ID))
        except ValueError:
            log.exception("turn failed in %s", ID)
        log.removeHandler(handler)
        yield folder


def skill(project, topic, *flags):
    return run([sys.executable, script_of(topic), *flags], cwd=project)


def test_warnings_stand_under_their_call_folded_and_masked(project):
    lines = skill(project, "transcript", "--thread-id", ID).lines
    below = lines[next(at for at, line in enumerate(lines) if "refund({" in line) + 1]
    assert below.endswith("WARNING shop.pay: refund of ORD-1042 timed out <b> attempt=1 password=*** [x3] (app.log:1)")


@pytest.mark.parametrize("command", [f"transcript --thread-id {ID}", "failures", f"checkpoint --thread-id {ID}"])
def test_an_error_has_its_last_frame_and_the_projects_own(project, command):
    shown = skill(project, *command.split())
    (line,) = (line for line in shown.lines if "raised at" in line)
    assert "raised at json/decoder.py:" in line
    assert line.endswith(f"{OWN_FRAME} (app.log:4)")
    assert "; log: app.log" in shown.lines[0]


def test_json(project):
    events = skill(project, "transcript", "--thread-id", ID, "--json").data["events"]
    (refunded,) = (event for event in events if event["kind"] == "tool")
    (error,) = (event for event in events if event["kind"] == "error")
    (group,) = skill(project, "failures", "--json").data["groups"]
    assert [(line["count"], line["matched_by"]) for line in refunded["log"]] == [(3, "ORD-1042")]
    assert error["raised_at"]["own_frame"]["function"] == "total"
    assert group["raised_at"] == error["raised_at"]


def test_the_page(project, tmp_path):
    skill(project, "transcript", "--thread-id", ID, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "timed out &lt;b&gt; attempt=1 password=***" in page
    assert OWN_FRAME in page


@pytest.mark.parametrize("command", [f"transcript --thread-id {ID}", "failures"])
def test_a_flag_that_names_the_source_leaves_the_log_out(project, command):
    shown = skill(project, *command.split(), "--source", "checkpoints")
    assert "JSONDecodeError" in shown.out
    assert "app.log" not in shown.out


@pytest.mark.parametrize("topic", ["transcript", "checkpoint"])
def test_so_does_a_named_database(project, topic):
    shown = skill(project, topic, "--thread-id", ID, "--db", (project / ".env").read_text().partition("=")[2])
    assert "JSONDecodeError" in shown.out
    assert "app.log" not in shown.out


def test_doctor_lists_it(project):
    assert skill(project, "doctor", "--no-graph").line("application log:").startswith("application log: app.log (")


def test_a_flood_of_warnings_is_bounded_and_its_error_stays(tmp_path):
    messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    flood = "".join(f"WARNING:shop:{ID} lost job {number + 1000} {'x' * 500}\n" for number in range(300))
    files = {
        "chats.jsonl": json.dumps({"thread_id": ID, "messages": messages}),
        "agent-debug.toml": '[activity]\nfiles = "chats.jsonl"',
        "app.log": f"{flood}ERROR:shop:{ID} gave up\n",
    }
    shown = skill(write_files(tmp_path, files), "transcript")
    assert len(shown.out) <= 8000
    assert shown.line("    log ERROR").endswith("gave up (app.log:301)")
    assert shown.line("    … ").startswith("    … 296 more in the log")
