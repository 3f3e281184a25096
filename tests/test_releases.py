"""The skills that run a backend's code, inside backends on other LangGraph releases that lack this package."""

import shutil
import sys

import pytest

from _shared.pack.installer import install
from _shared.pack.launcher import skill_folders
from changing import commit, edit, git, groups
from support import ROOT, install_into, make_environment, run, script_of, write_files

RELEASES = [
    "langgraph==0.6.11 langgraph-prebuilt==0.6.5 langgraph-checkpoint==3.0.1 langgraph-checkpoint-postgres==3.0.5",
    "langgraph==1.0.10 langgraph-prebuilt==1.0.8 langgraph-checkpoint==4.4.2 langgraph-checkpoint-postgres==3.2.0",
    "langgraph==1.3.6 langgraph-prebuilt==1.2.0 langgraph-checkpoint==4.4.2 langgraph-checkpoint-postgres==3.2.0",
]
FILL = """
    import sys
    from langgraph.checkpoint.postgres import PostgresSaver
    from support_agent.graph import builder

    with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
        saver.setup()
        graph, config = builder.compile(checkpointer=saver), {"configurable": {"thread_id": "t"}}
        for text in ("This is ana@example.com. Where is A-1001?", "And A-1002?", "And A-1003?"):
            graph.invoke({"user_input": text}, config)
        print(len(graph.get_state(config).values["messages"]))
        try:
            graph.invoke({"user_input": "A-1001"}, {"configurable": {"thread_id": "failed"}})
        except KeyError:
            pass
"""


# Later releases of langgraph-prebuilt claim to work with 1.0, and cannot be imported there.
@pytest.mark.parametrize("release", RELEASES)
def test_inside_a_backend(release, database, tmp_path):
    backend = shutil.copytree(ROOT / "examples/backend", tmp_path / "app")
    python = install_into(backend / ".venv", *release.split(), "langchain-core==1.9.6", "psycopg[binary]")
    write_files(backend, {".env": f"DATABASE_URL={database.url}", "src/fill.py": FILL})
    filled = run([python, "src/fill.py", database.owner_url], cwd=backend)
    topics = ("checkpoint", "state", "thread-context", "pipeline", "loops", "resume", "regressions")
    install([skill_folders()[it] for it in topics], ROOT / "_shared", backend)
    starter = make_environment(tmp_path / "system")

    def skill(topic, *flags):
        script = f".agents/skills/agent-debug-{topic}/scripts/debug_{topic.replace('-', '_')}.py"
        return run([starter, script, "--json", *flags], cwd=backend).data

    report = skill("checkpoint", "--thread-id", "t")
    assert report["checkpoints"][0]["message_count"] == int(filled.out) == 12 and "PostgresSaver" in report["reader"]
    keys = skill("state", "--thread-id", "t", "--input", '{"user_input": "Hi", "messages": ["Hi"]}')["keys"]
    assert [keys[name]["effect"] for name in ("user_input", "messages", "entities")] == ["replaced", "merged", "kept"]
    sent = skill("thread-context", "--thread-id", "t")["sent"]
    assert [it["role"] for it in sent] == ["system", "user", "assistant", "tool"]
    (step,) = skill("pipeline", "--thread-id", "failed", "--node", "supervisor")["steps"]
    routed = str(skill("pipeline", "--thread-id", "t", "--route", "supervisor"))
    assert "chosen_route (src/support_agent/graph.py:" in routed and "supervisor_route is 'agent'" in routed
    assert "account_id" in step["error"] and skill("loops")["calls"] == 3
    assert [it["verdict"] for it in skill("resume")["threads"]] == ["ready"]
    assert skill("checkpoint", "--thread-id", "t", "--export", "t.db")["checkpoint_count"] == 24

    (backend / ".gitignore").write_text(".*")
    git(backend, "init", "-q")
    commit(backend)
    edit(backend / "src/support_agent/graph.py", "web shop", "bakery", '["account_id"].', '.get("account_id", "").')
    changed = [("agent", "asks the model something else", ["t"]), ("supervisor", "no longer raises", ["failed"])]
    assert groups(skill("regressions")) == changed


def test_a_release_that_is_too_old_to_replay_is_named(tmp_path):
    install_into(tmp_path / ".venv", "langgraph==0.3.21")
    source = """
    from langgraph.graph import START, MessagesState, StateGraph
    graph = StateGraph(MessagesState).add_node("a", lambda _: None).add_edge(START, "a")
    """
    write_files(tmp_path, {"app.py": source, "requirements.txt": ""})
    flags = "--graph", "app:graph", "--input", '{"messages": ["hi"]}'
    assert run([sys.executable, script_of("pipeline"), *flags]).is_refusal(3, "LangGraph 0.6 or newer", "0.3.21")
    checkup = run([sys.executable, script_of("doctor"), "--graph", "app:graph", "--json"]).data
    assert [it["missing"] for it in checkup["skills"] if it["skill"] == "pipeline"] == ["replay"]
