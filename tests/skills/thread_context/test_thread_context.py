import json
import socket

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from backends import OWN_RUNTIME, skill
from support import make_environment, thread, write_files


def texts(report):
    blocks = [it["content"] if isinstance(it["content"], list) else [{"text": it["content"]}] for it in report["sent"]]
    return ["".join(block["text"] for block in each) for each in blocks]


@pytest.mark.parametrize("name", ["typed", "validated", "plain", "summarising", "deep"])
def test_the_reconstruction_is_what_the_model_really_got(shop, name):
    report = shop("thread-context", name, "--json", "--show-secrets", "--find", "NAME IS ANA").data
    assert texts(report) == shop.seen[name][-1]
    assert "price" in [tool["name"] for tool in report["tools"]] and report["stopped"] == []
    assert bool(report["find"]["sent"]) == (name == "deep")


def test_an_earlier_call_and_what_it_dropped(shop):
    report = shop("thread-context", "typed", "--call", 2, "--json").data
    assert texts(report) == shop.seen["typed"][0]
    assert (report["stored"], [it["fate"] for it in report["stored_messages"]]) == (8, ["dropped"] * 3 + ["kept"] * 2)


def test_the_next_call_with_a_result_cut_from_its_call(shop):
    given = {"messages": [{"role": "tool", "tool_call_id": "lost", "content": "42"}]}
    shown = shop("thread-context", "typed", "--input", json.dumps(given), "--check")
    assert (shown.code, shown.line("unpaired tool calls, sent:")) == (
        1,
        "unpaired tool calls, sent: result [lost] at 2 has no call",
    )


def test_a_summary_that_does_not_exist_yet_is_a_labelled_placeholder(shop):
    shown = shop(
        "thread-context", "summarising", "--input", '{"messages": [["user", "a"], ["user", "b"], ["user", "c"]]}'
    )
    assert "did not record" in shown.line("summary:") and "a placeholder" in shown.line("mocked:")


def test_with_no_graph_it_is_only_the_stored_messages(shop):
    shown = skill("thread-context", "--thread-id", "deep", "--find", "Ana", cwd=shop.folder)
    assert "only the stored messages" in shown.line("sent:") and shown.line("stored:") == "stored: 8 messages"
    assert shown.line("find").endswith("stored: yes, at 0; sent: unknown")


def test_a_providers_own_sdk_is_caught_before_the_network(database, tmp_path):
    code = """
        import anthropic
        from langgraph.graph import START, MessagesState, StateGraph

        def chat(state):
            client = anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1:PORT")
            history = [{"role": "user", "content": state["messages"][-1].text}]
            client.messages.create(model="m", max_tokens=9, system="Be brief.", messages=history)

        graph = StateGraph(MessagesState).add_node(chat).add_edge(START, "chat")
    """
    writer = StateGraph(MessagesState).add_node("chat", lambda state: 1 / 0).add_edge(START, "chat")
    with pytest.raises(ZeroDivisionError):
        writer.compile(database.saver()).invoke({"messages": [("user", "one"), ("user", "two")]}, thread())
    with socket.create_server(("127.0.0.1", 0)) as ours:
        write_files(tmp_path, {"app.py": code.replace("PORT", str(ours.getsockname()[1]))})
        report = skill(
            "thread-context", "--db", database.url, "--graph", "app:graph", "--thread-id", "t", "--json"
        ).data
    assert (texts(report), report["stopped"]) == (["Be brief.", "two"], [])


def test_a_thread_kept_elsewhere(tmp_path):
    make_environment(write_files(tmp_path, OWN_RUNTIME) / ".venv")
    shown = skill("thread-context", "--thread-id", "t", "--thread-fetcher", "own:fetch", "--find", "number 1")
    assert shown.line("sent:").endswith("3 kept, 0 altered, 4 dropped") and "'Be brief.'" in shown.line(
        "system prompt:"
    )
    assert shown.line("find").endswith("stored: yes, at 1; sent: no")
