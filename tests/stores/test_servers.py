"""LangGraph's threads in MongoDB, in Redis and behind its own server."""

import gzip
import json
import os
import shutil
import signal
import urllib.request
import uuid

import pymongo
import pytest
from bson import json_util
from langgraph.checkpoint.mongodb import MongoDBSaver

from agreement import assert_skills_agree
from changing import commit, git
from programs import served_graphs
from promises import assert_keeps_its_promises, changed, reading
from redis_replay import replaying
from strict_agent import APP, skill
from support import ROOT, absent, call, free_port, install_into, thread, until, write_files
from truths import assert_agrees


def lines_of(name):
    with gzip.open(name, "rt") as lines:
        return list(lines)


def test_mongodb(store, start, tmp_path):
    store("langgraph-mongodb")
    program = shutil.which("mongod", path=f"{os.environ['PATH']}:{ROOT}/.tools/mongodb/bin") or absent("MongoDB")
    (tmp_path / "db").mkdir()
    start(
        program,
        "--dbpath",
        "db",
        "--bind_ip",
        "127.0.0.1",
        "--port",
        port := free_port(),
        "--nounixsocket",
        "--logpath",
        "log",
    )
    url = f"mongodb://127.0.0.1:{port}"
    with pymongo.MongoClient(url) as client:
        for name in ("checkpoints", "checkpoint_writes"):
            client.checkpointing_db[name].insert_many(map(json_util.loads, lines_of(f"{name}.jsonl.gz")))
        write_files(tmp_path, {".env": f"MONGODB_URI={url}"})
        assert_agrees()
        assert_skills_agree(has_checkpoints=True)
        before = assert_keeps_its_promises().versions
        client.checkpointing_db.checkpoints.update_one({"thread_id": "loop-1"}, {"$set": {"metadata.by": b'"ann"'}})
        assert changed(before, reading().versions) == {"loop-1"}
        assert call("checkpoint", "--threads", "--db", f"{url}/typo").is_refusal(3, "checkpointing_db")
        source = f"""
        import pymongo
        from langgraph.checkpoint.mongodb import MongoDBSaver
        right, wrong = (MongoDBSaver(pymongo.MongoClient({url!r}), name) for name in ("checkpointing_db", "typo"))
        """
        write_files(tmp_path, {"app.py": source})
        counts = [
            skill("checkpoint", "--threads", "--json", "--saver", f"app:{it}").data["total"]
            for it in ("right", "wrong")
        ]
        assert counts == [6, 0] and "typo" not in client.list_database_names()
        assert list(client.checkpointing_db.checkpoints.index_information()) == ["_id_"]

        client.checkpointing_db.checkpoints.rename("states")
        client.checkpointing_db.checkpoint_writes.rename("pending")
        client.checkpointing_db.orders.insert_one({"type": "refund"})
        assert_agrees()

        other = MongoDBSaver(client, checkpoint_collection_name="billing", writes_collection_name="billing_rows")
        with pytest.raises(TypeError):
            served_graphs.same.copy({"checkpointer": other}).invoke({"messages": ["raise"]}, thread())
        assert call("failures").is_refusal(2, "billing, states", "--schema checkpointing_db.COLLECTION")
        assert_agrees("--schema", "checkpointing_db.states")
        shown = call("checkpoint", "--thread-id", "t", "--schema", "checkpointing_db.billing")
        assert shown.line("errors:") == "errors: work: TypeError('card gateway is down')"


def test_redis(store, tmp_path):
    store("langgraph-redis")
    rows = map(json.loads, lines_of("keys.jsonl.gz"))
    with replaying({row["key"]: row["value"] for row in rows}) as (url, heard):
        assert_agrees("--db", url)
        assert_keeps_its_promises(db=url)
        assert_skills_agree("--db", url, has_checkpoints=True)
        waiting = call("checkpoint", "--db", url, "--thread-id", "approval-1")
        assert "refund" in waiting.line("messages:") and "refund" in waiting.line("interrupts:")
        source = f"""
        from langgraph.checkpoint.redis import RedisSaver
        import redis
        client = redis.Redis.from_url({url!r}, protocol=2)
        saver = RedisSaver(redis_client=client, ttl={{"default_ttl": 60, "refresh_on_read": True}})
        """
        write_files(tmp_path, {"app.py": source, "agent-debug.toml": 'saver = "app:saver"'})
        assert skill("tokens", "--since", "2020-01-01", "--json").data["tokens"]["input"] == 7402
        assert heard <= {"SCAN", "JSON.MGET", "CLIENT"}


NESTED = """
inner = today().compile()
graph = StateGraph(inner.builder.state_schema).add_node("desk", inner).add_edge(START, "desk").compile()
flat = today().compile()
"""


def test_a_real_dev_server_by_its_api_and_then_by_its_folder(start, tmp_path):
    python = install_into(
        tmp_path / "server", "langgraph==1.3.6", "langgraph-cli[inmem]==0.4.40", "langgraph-api==0.16.7"
    )
    manifest = {"dependencies": ["."], "graphs": {"nested": "./app.py:graph", "flat": "./app.py:flat"}}
    project = write_files(tmp_path / "app", {"app.py": APP + NESTED, "langgraph.json": manifest})
    url = f"http://127.0.0.1:{(port := free_port())}"
    quiet = "LANGGRAPH_CLI_NO_ANALYTICS=1", "LANGGRAPH_NO_VERSION_CHECK=1", "LANGSMITH_TRACING=false"
    flags = "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", port
    with open("server.log", "w") as log:
        server = start("env", *quiet, python.with_name("langgraph"), "dev", *flags, cwd=project, stdout=log, stderr=log)

    def post(path, body):
        request = urllib.request.Request(url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    until(lambda: call("checkpoint", "--threads", "--db", url).code == 0, 90)
    plans = {
        "finished": ("flat", ["call charge", *["Hello."] * 34], 1),
        "interrupted": ("nested", ["Hello.", "call ask"], 1),
        "failed": ("flat", ["call ask", "Hello?"], 1),
    }
    ids = {status: str(uuid.uuid4()) for status in plans}
    for status, (graph, texts, _) in plans.items():
        post("/threads", {"thread_id": ids[status]})
        for text in texts:
            asked = {"assistant_id": graph, "input": {"messages": [{"role": "user", "content": text}]}}
            post(f"/threads/{ids[status]}/runs/wait", asked)

    def seen(*flags):
        found = {}
        for status, (_, texts, calls) in plans.items():
            data = call("transcript", "--thread-id", ids[status][:8], "--json", *flags).data
            found[status] = [(it["kind"], it["path"], it["name"], it["outcome"]) for it in data["events"]]
            assert (data["status"], data["turns"]) == (status, len(texts))
            assert sum(kind == "tool" for kind, *_ in found[status]) == calls
        failed = call("checkpoint", "--threads", "--status", "failed", "--json", *flags).data["threads"]
        assert [it["thread_id"] for it in failed] == [ids["failed"]] and "400" in failed[0]["detail"]
        return found

    by_api = seen("--db", url)
    assert_keeps_its_promises(db=url)
    assert skill("checkpoint", "--db", url, "--thread-id", ids["interrupted"]).line("next:") == "next: desk"
    assert skill("pipeline", "--db", url, "--thread-id", ids["failed"], cwd=project).is_refusal(2, "as JSON")
    server.send_signal(signal.SIGINT)
    server.wait()
    assert seen("--backend", project) == by_api
    verdicts = {it["thread_id"]: it["verdict"] for it in skill("resume", "--json", cwd=project).data["threads"]}
    assert verdicts == {ids["failed"]: "blocked", ids["interrupted"]: "ready"}
    answer = "--resume", "yes", "--run-tool", "ask"
    assert "they said yes" in skill("pipeline", "--thread-id", ids["interrupted"], *answer, "--json", cwd=project).out
    assert "400" in skill("pipeline", "--thread-id", ids["failed"], "--node", "model", cwd=project).line("error:")
    assert skill("thread-context", "--thread-id", ids["failed"], "--check", cwd=project).code == 1
    assert "messages" in skill("state", "--thread-id", ids["failed"], cwd=project).out
    git(project, "init", "-q")
    commit(project)
    replayed = skill("regressions", "--json", cwd=project).data
    assert (replayed["threads"], replayed["differences"]) == (len(ids), [])
    assert replayed["steps"] == replayed["steps_recorded"]
