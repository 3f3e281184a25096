"""A store's counts, by the skills, beside those of the script that filled it."""

import json
from collections import Counter
from pathlib import Path

from support import call


def assert_agrees(*flags, truth=None, ask=call, untold=()):
    """`untold` are the threads whose failure the store does not record."""
    truth = truth or json.loads(Path("truth.json").read_text())["threads"]
    listed = {it["thread_id"]: it["status"] for it in ask("checkpoint", "--threads", "--json", *flags).data["threads"]}
    assert listed.keys() == truth.keys()
    for thread_id, expected in truth.items():
        data = ask("transcript", "--thread-id", thread_id, "--json", *flags).data
        events = data["events"]
        said = [it["text"] for it in events if it["kind"] == "user" and not it["path"]]
        calls = [it for it in events if it["kind"] == "tool"]
        tokens = [[it[name] for it in events if it[name] is not None] for name in ("input_tokens", "output_tokens")]
        found = {
            "user_turns": len(said),
            "tool_calls": Counter(it["name"] for it in calls),
            "failed_calls": sum(it["outcome"] == "error" for it in calls),
            "input_tokens": sum(tokens[0]) if tokens[0] else None,
            "output_tokens": sum(tokens[1]) if tokens[1] else None,
            "last_user_text": said[-1],
            "outcome": expected["outcome"] if thread_id in untold else data["status"],
        }
        assert (found, data["skipped"], data["turns"]) == (expected, [], expected["user_turns"]), thread_id
        assert listed[thread_id] == data["status"], thread_id
    since = "--since", "2020-01-01", "--json", *flags
    loops = ask("loops", *since).data["loops"]
    assert [it["count"] for it in loops] == [n for it in truth.values() for n in it["tool_calls"].values() if n > 5]
    if total := sum(it["input_tokens"] or 0 for it in truth.values()):
        assert ask("tokens", *since).data["tokens"]["input"] == total
