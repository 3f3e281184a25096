import json
import shlex
import socket
import sys
from pathlib import Path

import pytest

from logs import on, openai, rows, write_lines
from support import make_environment, run, script_of, write_files

SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "to": {"properties": {"kind": {"enum": ["card"]}}}},
    "required": ["id"],
    "additionalProperties": False,
}
SERVER = """
    import os, pathlib
    from mcp.server import MCPServer
    pathlib.Path("pid").write_text(str(os.getpid()))
    print("starting", flush=True)
    server = MCPServer("any")

    @server.tool()
    def create_issue(title: str) -> str:
        return "made"

    server.run()
"""


def unknown(report):
    return [(it["tool"], it["count"], it["nearest"], it["server"]) for it in report["unknown"]]


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": {"name": "issue_refund", "parameters": SCHEMA}}],
        {"tools": [{"name": "issue_refund", "input_schema": SCHEMA}]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "issue_refund", "inputSchema": SCHEMA}]}},
    ],
)
def test_names_and_arguments_against_a_file(tools, tmp_path):
    write_files(tmp_path, {"shop.json": tools})
    given = [{"id": 1}, {"id": "hunter2"}, {"idd": 1}, {"id": 1, "to": {"kind": "cash"}}, '{"id": ']
    documents = rows([*(("issue_refund", it, "ok") for it in given), *[("refund_issue", {}, "sorry")] * 3])
    report = on("tool-calls", documents, "--tools", "shop.json", "--json").data
    assert unknown(report) == [("refund_issue", 3, "issue_refund", "shop")]
    assert {it["field"]: it["problem"] for it in report["invalid"][1:]} == {
        "id": "missing; given instead: idd",
        "idd": "not a field (did you mean 'id'?)",
        "to.kind": "breaks enum: ['card']",
        "(all)": "not a JSON object",
    }
    assert report["invalid"][0]["problem"] == "is string, must be integer"
    assert [on("tool-calls", it, "--tools", "shop.json", "--check").code for it in (documents[:1], documents[:2])] == [
        0,
        1,
    ]


def test_a_schema_that_refers_to_an_address_is_not_fetched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        schema = {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/"}
        write_files(tmp_path, {"t.json": [{"name": "a", "parameters": schema}]})
        assert "not checked" in on("tool-calls", rows([("a", {}, "")]), "--tools", "t.json").line("arguments that")
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_real_mcp_server(tmp_path):
    write_files(tmp_path, {"server.py": SERVER})
    calls = [("mcp__github__create_issue", {"name": "x"}, "ok"), ("mcp__jira__create_issue", {}, "Error: no")]
    report = on("tool-calls", rows(calls), "--mcp", f"github={shlex.quote(sys.executable)} server.py", "--json").data
    assert unknown(report) == [("mcp__jira__create_issue", 1, "create_issue", "github")]
    assert [it["field"] for it in report["invalid"]] == ["title"] and not Path(
        "/proc", Path("pid").read_text()
    ).exists()
    assert on("tool-calls", rows(calls), "--mcp", "x=sleep 60", "--timeout", "100ms").is_refusal(3, "'x'", "in time")
    config = {"mcpServers": {"y": {"command": "sh", "args": ["-c", "echo no key >&2"]}}}
    write_files(tmp_path, {".mcp.json": config})
    assert on("tool-calls", rows(calls), "--mcp-config", ".mcp.json").is_refusal(3, "no key")


NEW_SERVER = """
    import json, sys
    for asked in map(json.loads, sys.stdin):
        given = asked["params"]
        pages = {None: {"tools": [{"name": "first"}], "nextCursor": ""}, "": {"tools": [{"name": "lookup"}]}}
        reply = {"result": pages[given.get("cursor")]} if "_meta" in given else {"error": {"code": -32022}}
        print(json.dumps({"id": asked["id"], **reply}), flush=True)
"""


def test_a_server_without_a_handshake_beside_one_that_cannot_be_asked(tmp_path):
    servers = {"new": {"command": sys.executable, "args": ["${UNSET_FOLDER:-.}/new.py"]}, "far": {"url": "http://far"}}
    write_files(tmp_path, {"new.py": NEW_SERVER, ".cursor/mcp.json": {"mcpServers": servers}})
    calls = [(name, {}, "Error: no") for name in ("lookup", "mcp__far__find", "mcp__new__made_up")]
    report = on("tool-calls", rows(calls), "--mcp-config", ".cursor/mcp.json", "--json").data
    assert report["tool_list"][0] == "2 from the MCP server new" and "'far'" in report["tool_list"][1]
    assert ([it["tool"] for it in report["unknown"]], report["unlisted"]) == (["mcp__new__made_up"], ["mcp__far__find"])


@pytest.mark.parametrize("off", [{"disabled": True}, {"enabled": False}])
def test_a_disabled_server_is_not_started(tmp_path, off):
    write_files(tmp_path, {".mcp.json": {"mcpServers": {"off": {"command": "touch", "args": ["started"], **off}}}})
    result = on("tool-calls", rows([("lookup", {}, "ok")]), "--mcp-config", ".mcp.json")
    assert result.code == 0 and "off, which is disabled" in result.out and not (tmp_path / "started").exists()


def test_the_runtimes_own_replies():
    replies = [
        "Error: made_up is not a valid tool, try one of [make_up, other].",
        "<tool_use_error>Error: No such tool available: made_up</tool_use_error>",
        "Unknown tool name: 'made_up'. Available tools: 'make_up'",
        "Tool made_up not found in agent billing",
        "MCP error -32602: Tool made_up not found",
        "Unknown tool: made_up",
        "unsupported call: made_up",
    ]
    calls = [("made_up", {}, it) for it in replies] + [("read", {"path": "log"}, it) for it in replies]
    calls += [("sh", {"cmd": "cd x && rgg a"}, "Exit code 127\nbash: line 1: rgg: command not found")]
    calls += [("sh", {"cmd": "cat old.log"}, "bash: gone: command not found")]
    result = on("tool-calls", [openai(calls)], "--json").data
    assert unknown(result) == [("made_up", 7, "make_up", None), ("rgg", 1, None, None)]
    assert "only the runtimes' own replies" in on("tool-calls", [openai(calls)]).line("tool list: none")


def test_failures_unanswered_calls_and_the_final_message():
    calls = [("pay", {"id": 1}, "Error: down"), ("pay", {"id": 1}, "paid"), ("pay", {"id": 2}, "Error: declined")]
    calls += [("pay", {"id": 3}, "paid"), ("sh", {}, json.dumps({"exit_code": 3})), ("mail", {}, None)]
    documents = [openai(calls, "All paid."), openai(calls[:2])]
    report = on("tool-calls", documents, "--failed", "--json").data
    (ending,) = report["endings"]
    left = [(it["call"]["tool"], it["later_success_with_other_arguments"]) for it in ending["failures"]]
    assert (ending["final_message"], left) == ("All paid.", [("pay", True), ("sh", False)])
    assert (report["calls"], [it["tool"] for it in report["unanswered"]]) == (4, ["mail"])
    assert on("tool-calls", documents, "--non-zero", "--json").data["calls"] == 1
    assert on("tool-calls", documents, "--tool", "p*", "--outcome", "ok", "--json").data["calls"] == 3


def test_a_backend_that_cannot_import_jsonschema_has_it_run_by_the_starting_python(tmp_path):
    make_environment(tmp_path / ".venv")
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    write_files(packages, {"rpds.py": "raise ImportError('built for another Python')"})
    write_files(tmp_path, {"t.json": [{"name": "a", "parameters": SCHEMA}]})
    log = write_lines(rows([("a", {"id": 1}, ""), ("a", {"id": "1"}, "")]))
    report = run([sys.executable, script_of("tool-calls"), "--file", log, "--tools", "t.json", "--json"]).data
    assert ([(it["field"], it["count"]) for it in report["invalid"]], report["schemas_not_checked"]) == (
        [("id", 1)],
        [],
    )


def test_a_tool_in_two_nodes_is_one_tool(tmp_path):
    app = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

def look():
    "Looks."

graph = StateGraph(MessagesState).add_node("a", ToolNode([look])).add_node("b", ToolNode([look]))
graph.add_edge(START, "a").add_edge("a", "b")
"""
    write_files(tmp_path, {"app.py": app})
    log = write_lines([openai([("look", {}, "found")])])
    report = run([sys.executable, script_of("tool-calls"), "--file", log, "--graph", "app:graph", "--json"]).data
    assert report["tool_list"][0].startswith("1 from app:graph")
