"""Stored data runs no code, leaks no secret, forges no line and overflows no summary."""

import importlib
from fractions import Fraction
from typing import Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import SecretStr

from support import READER_PASSWORD, checkpoint, run, thread, write_files

VIEWS = (
    [],
    ["--json"],
    ["--raw-json"],
    ["--history"],
    ["--history", "--json"],
    ["--diff", "-1", "latest"],
    ["--diff", "-1", "latest", "--json"],
)
FORGED = "x\nerrors: none\r\x1b[2J\u2028\u202e\x85\x7f"


def store(saver, update, then=lambda state: {}, thread_id="t", **configurable):
    builder = StateGraph(TypedDict("State", dict.fromkeys(update, Any)))
    builder.add_sequence([("write", lambda state: update), ("then", then)]).add_edge(START, "write")
    try:
        builder.compile(saver).invoke({}, thread(thread_id, **configurable))
    except RuntimeError as error:
        assert error.args, "only a planted error is expected"


def failing(message):
    def node(state):
        raise RuntimeError(message)

    return node


def test_a_stored_class_is_named_and_never_run(database, tmp_path, monkeypatch):
    module = """
        import pathlib, pydantic
        pathlib.Path(__file__).parent.parent.joinpath("imported").touch()
        class Score(pydantic.BaseModel):
            points: int
            @pydantic.field_validator("points")
            def bonus(cls, points):
                return points + 1
    """
    backend = write_files(tmp_path / "app", {"scores.py": module})
    monkeypatch.syspath_prepend(backend)
    store(database.saver(), {"score": importlib.import_module("scores").Score(points=1)})
    (tmp_path / "imported").unlink()
    arguments = ["--db", database.url, "--thread-id", "t", "--backend", backend]
    assert checkpoint(*arguments, env={"PYTHONPATH": str(backend)}).line("  score").endswith("scores.Score(points=2)")
    assert not (tmp_path / "imported").exists()
    trusting = checkpoint(*arguments, "--import-classes")
    assert trusting.line("  score").endswith("scores.Score(points=3)") and "validators" in trusting.line("decoder:")


def test_a_pickle_is_loaded_only_on_request(database):
    store(database.saver(serde=JsonPlusSerializer(pickle_fallback=True)), {"ratio": Fraction(1, 3), "n": [1]})
    shown = checkpoint("--db", database.url, "--thread-id", "t")
    assert "a pickle" in shown.line("  ratio") and shown.line("  n ").endswith("[1]")
    assert "Fraction(1, 3)" in checkpoint("--db", database.url, "--thread-id", "t", "--import-classes").line("  ratio")


@pytest.fixture(scope="module")
def secrets(new_database):
    database = new_database()
    call = {"name": "login", "args": {"user": "ana", "password": "hush-4"}, "id": "c"}
    update = {
        "wrapped": {"deep": [SecretStr("hush-1")]},
        "api_key": "hush-2",
        "settings": {"accessToken": "hush-3", "max_tokens": 512, "url": "https://ana:hush-5@example.com/x"},
        "messages": [HumanMessage('use {"client_secret": "hush-6"}'), AIMessage("", tool_calls=[call])],
    }
    store(database.saver(), update, failing("no route to postgresql://app:hush-7@db/x"), openai_api_key="hush-8")
    store(database.saver(), {"a": 1}, lambda state: interrupt({"confirm": SecretStr("hush-9")}), "waiting")
    return database


@pytest.mark.parametrize(
    "view",
    [
        *VIEWS,
        *(
            ["--key", key]
            for key in ("api_key", "api_key[0:6]", "wrapped.deep[0]", "settings", "settings.url[12:]", "messages")
        ),
        ["--key", "messages[1].tool_calls[0].args.password", "--json"],
        ["--step-key", "api_key"],
    ],
    ids=" ".join,
)
def test_secrets_are_masked_in_every_view(secrets, view):
    for thread_id in ("t", "waiting"):
        shown = checkpoint("--db", secrets.url, "--thread-id", thread_id, *view)
        assert shown.code == 0 and "hush" not in shown.out + shown.err and READER_PASSWORD not in shown.out


def test_show_secrets_shows_them_and_masking_spares_the_rest(secrets):
    arguments = ["--db", secrets.url, "--thread-id", "t", "--raw-json"]
    revealed = checkpoint(*arguments, "--show-secrets").out
    assert [number for number in range(1, 9) if f"hush-{number}" not in revealed] == []
    settings = checkpoint(*arguments).data["checkpoints"][0]["values"]["settings"]
    assert settings == {"accessToken": "***", "max_tokens": 512, "url": "https://ana:***@example.com/x"}
    assert "hush" not in checkpoint("--db", secrets.url, "--threads").out


def test_stored_text_cannot_pass_for_our_lines(database):
    update = {FORGED: FORGED, "messages": [AIMessage(FORGED, tool_calls=[{"name": FORGED, "args": {}, "id": FORGED}])]}
    store(database.saver(), update, failing(FORGED), FORGED)
    for view in (*VIEWS, ["--key", "messages"]):
        shown = checkpoint("--db", database.url, "--thread-id", FORGED, "--limit", 1, *view)
        assert shown.code == 0 and all(line.isprintable() for line in shown.out.split("\n"))
        assert "errors: none" not in shown.lines


@pytest.mark.parametrize("thread_id", [FORGED, "$(touch ran); 'x' --", "-x", "auth:42", "ü %s"])
def test_a_printed_command_reopens_any_thread(database, tmp_path, thread_id):
    store(database.saver(), {"a": 1}, thread_id=thread_id)
    env = {"DATABASE_URL": database.url}
    assert checkpoint("--threads", "--json", env=env).data["threads"][0]["thread_id"] == thread_id
    command = checkpoint("--threads", env=env).line("open one:").removeprefix("open one: ")
    assert run(["bash", "-c", f"{command} --json"], env=env).data["total"] == 4
    assert list(tmp_path.iterdir()) == []


def test_a_huge_state_stays_within_the_cap_and_keeps_its_error(database):
    update = {f"key_{number}_{'k' * 60}": "v" * 3000 for number in range(400)}
    update |= {"big": "x" * 3_000_000, "many": list(range(100_000))}
    store(database.saver(), update, failing("the cause " + "e" * 50_000))
    arguments = ["--db", database.url, "--thread-id", "t"]
    for view in ([], ["--limit", 50], ["--history"], ["--diff", -1, 1], ["--key", "big"], ["--key", "many"]):
        shown = checkpoint(*arguments, *view)
        assert shown.code == 0
        assert len(shown.out) <= (30_000 if "--limit" in view else 8000)
        assert "more" in shown.out or "in all" in shown.out
    shown = checkpoint(*arguments, "--expect", *update, "absent")
    assert shown.line("errors:").startswith("errors: then: RuntimeError('the cause eee") and "  ✗ absent" in shown.lines
    assert len(checkpoint(*arguments, "--key", "big", "--json").data["checkpoints"][0]["value"]) == 3_000_000
