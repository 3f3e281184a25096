"""Random agents on the OpenAI Agents SDK, against what their scripts counted."""

import json
import os
from pathlib import Path

from generated_sessions import assert_generated_agree
from installed import python_of, run_program, uses
from support import call, threads


@uses("openai_agents")
def test_the_skills_say_what_really_happened(tmp_path_factory):
    assert_generated_agree(python_of("openai_agents", tmp_path_factory), "openai_generated.py", rounds=40)


@uses("openai_agents")
def test_sessions_joined_with_spans_count_everything_once(tmp_path_factory):
    rounds = int(os.environ.get("AGENT_DEBUG_ROUNDS", "30"))
    run_program(python_of("openai_agents", tmp_path_factory), "openai_traced.py", rounds, timeout=120 + rounds)
    Path("agent-debug.toml").write_text('db = "chats.db"')
    truths = json.loads(Path("truth.json").read_text())
    joined = threads()
    assert joined.keys() == truths.keys()
    assert {name: counts_of(thread) for name, thread in joined.items()} == truths
    assert call("tokens", "--json").data["tokens"]["input"] == sum(truth["tokens"][0] for truth in truths.values())


def counts_of(thread):
    spent = [reply.usage for reply in thread.billed if reply.usage]
    return {
        "tokens": [sum(usage.input for usage in spent), sum(usage.output for usage in spent)],
        "model_calls": len(spent),
        "calls": sorted(str(event.call_id) for event in thread.tool_calls),
        "turns": thread.turn_count,
    }
