import sys
from collections import Counter

import genai_prices
import pytest

from chats import Chats
from logs import START, on, rows, when, write_lines
from support import call, make_environment, run, script_of, write_files


def calls(sizes, every=1, **more):
    """The second call's result is large."""
    made = rows([("read", {"n": n}, "x" * (90_000 if n == 1 else 10)) for n in range(len(sizes))], every, **more)
    return [
        {"model": "m", "output_tokens": 10, "input_tokens": size} | row for row, size in zip(made, sizes, strict=True)
    ]


def test_a_jump_its_cause_and_what_carrying_it_cost():
    documents = calls([1000, 1200, 31_200, 31_500, 32_000, 2000, 21_999])
    for order in (documents, documents[::-1]):
        report = on("tokens", order, "--json", "--price", "m=2,10").data
        jump = report["jumps"][0]
        assert (report["flagged_jumps"], jump["call"], jump["tokens"], jump["cause"]["arguments"]) == (
            1,
            3,
            30_000,
            {"n": 1},
        )
        assert (jump["carried_calls"], jump["carried_tokens"], jump["carried_cost"]) == (3, 90_000, pytest.approx(0.18))
        assert report["contexts"][0]["sizes"] == [row["input_tokens"] for row in documents]
    assert [on("tokens", documents, "--check", "--jump", n).code for n in (30_000, 30_001)] == [1, 0]


def test_agents_have_contexts_of_their_own():
    documents = [row | {"agent": "ab"[n % 2]} for n, row in enumerate(calls([100, 50_000, 110, 50_010]))]
    report = on("tokens", documents, "--json").data
    assert report["flagged_jumps"] == 0
    assert [(it["name"], it["input"]) for it in report["agents"]] == [("b", 100_010), ("a", 210)]


def test_the_budget_leaves_cache_reads_out():
    cached = calls([100_000] * 9, cache_read_tokens=99_000)
    assert on("tokens", cached, "--check").code == 0 and on("tokens", cached, "--check", "--budget", "9089").code == 1
    assert on("tokens", calls([100_000] * 5), "--json").data["budget"]["over"][0]["counted"] == 500_050


def test_the_baseline_is_of_active_windows():
    quiet = calls([990] * 4, every=6 * 3600)
    for size, is_over in ((2990, False), (2991, True)):
        documents = [*quiet, calls([size])[0] | {"timestamp": when(86_400), "run_id": "now"}]
        rate = on("tokens", documents, "--json", "--now", when(86_500)).data["rate"]
        assert (rate["baseline"], rate["last_30_minutes"], rate["over_baseline"]) == (1000, size + 10, is_over)
    assert on("tokens", quiet[:1], "--now", "last", "--json").data["rate"]["over_baseline"] is None
    assert [on("tokens", quiet, "--now", "last", "--ceiling", n, "--check").code for n in (999, 1000)] == [1, 0]
    assert "--now last" in on("tokens", quiet).line("last 24 hours")


@pytest.mark.parametrize("model", ["claude-sonnet-4-5-20250929", "openai/gpt-4o", "gemini-2.5-pro"])
def test_costs_are_those_of_genai_prices(model):
    usages = [
        {"input_tokens": size, "cache_read_tokens": 700, "output_tokens": 10} for size in (1000, 200_000, 200_001)
    ]
    documents = [row | usage for row, usage in zip(calls([0] * 3, model=model), usages, strict=True)]
    cost = on("tokens", documents, "--json").data["cost"]
    moment = genai_prices.types.datetime.fromtimestamp(START).astimezone()
    prices = [
        genai_prices.calc_price(genai_prices.Usage(**it), model.split("/")[-1], genai_request_timestamp=moment)
        for it in usages
    ]
    for part in ("input", "output"):
        assert cost[part] == pytest.approx(float(sum(getattr(it, f"{part}_price") for it in prices)), abs=1e-6)


def without_pydantic_2(folder):
    python = make_environment(folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "pydantic.py").write_text("VERSION = '1.10'")
    return python


def test_a_backend_that_cannot_import_the_prices_gets_the_same_cost(tmp_path):
    flags = ["--file", write_lines(calls([1000, 300_000], model="gemini-2.5-pro"))]
    shown = run([sys.executable, script_of("tokens"), *flags, "--python", without_pydantic_2(tmp_path / "old")])
    assert shown.line("cost: input $") == call("tokens", *flags).line("cost:")


def test_where_no_python_has_the_prices_it_says_so(tmp_path):
    python = without_pydantic_2(tmp_path / "old")
    shown = run([python, script_of("tokens"), "--file", write_lines(calls([1000], model="gpt-4o"))], env={"PATH": ""})
    assert "(gpt-4o: genai-prices cannot be imported)" in shown.line("cost: unknown")
    assert shown.line("cost: unknown").endswith("-m pip install genai-prices")


def test_what_is_unknown_is_not_zero(tmp_path):
    assert on("tokens", calls([5])).line("cost:").startswith("cost: unknown for 1 call (m: no price)")
    assert "cache" in on("tokens", calls([5], cache_read=2), "--price", "m=1,1").line("cost: unknown")
    write_files(tmp_path, {"agent-debug.toml": "prices.m = { input = 1e5, output = 1e5 }"})
    assert on("tokens", [*calls([5]), *calls([5], model="other")]).line("cost: at least input $0.50, output $1.00")
    bare = rows([("a", {}, "")])
    assert set(on("tokens", bare, "--json").data["tokens"].values()) == {None}
    assert on("tokens", bare, "--check").is_refusal(3, "no usage") and on("tokens", bare, "--price", "m=x").code == 2


def test_by_a_key_of_the_metadata(database):
    chats = Chats(database.saver())
    for number in range(23):
        chats.say(f"t{number % 20}", metadata={"org": "big" if number % 3 else "small", "password": "hunter2"})
    assert "hunter2" not in "".join(
        call(it, "--db", database.url, "--by", "password").out for it in ("tokens", "latency")
    )
    expected = Counter()
    for number in range(23):  # the scripted model counts ten tokens a message
        expected["big" if number % 3 else "small"] += 10 if number < 20 else 30
    by_org = call("tokens", "--db", database.url, "--by", "org", "--json").data["by"]
    assert {it["name"]: it["input"] for it in by_org} == expected
    assert call("tokens", "--db", database.url, "--by", "ogr").is_refusal(2, "did you mean 'org'")
    logged = [row | {"metadata": {"org": "a"}} for row in calls([5, 7])]
    assert on("tokens", logged, "--by", "org").line("by org:") == "by org: all in a"
