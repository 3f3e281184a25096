"""The random OpenAI agents under OpenInference, into chats.db and var/traces.json. It counts all that they did."""

import asyncio
import json
import sys
from pathlib import Path

from agents import get_current_span, set_trace_processors, set_tracing_disabled, trace
from agents.extensions.memory import AdvancedSQLiteSession
from agents.testing import ModelStep, ScriptedModel
from agents.usage import Usage
from openai_generated import World
from openinference.instrumentation import using_attributes
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor


class TracedWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.counts = {"tokens": [0, 0], "model_calls": 0, "calls": [], "turns": 0}

    def model(self, reply):
        def respond(call):
            output = reply()
            given, made = self.random.randrange(50, 900), self.random.randrange(1, 50)
            self.count(output, given, made)
            span = get_current_span().span_data  # as the SDK's own model of chat completions fills it
            span.input = [item for item in call.input if "role" in item and isinstance(item["content"], str)]
            span.output = [as_chat_message(output)]
            span.usage = {"input_tokens": given, "output_tokens": made}
            usage = Usage(requests=1, input_tokens=given, output_tokens=made, total_tokens=given + made)
            return ModelStep(output=output, usage=usage)

        return ScriptedModel([ModelStep.respond(respond)] * 30, emit_traces=True)

    def count(self, output, given, made):
        counts = self.counts
        counts["tokens"] = [counts["tokens"][0] + given, counts["tokens"][1] + made]
        counts["model_calls"] += 1
        counts["calls"] = sorted([*counts["calls"], *(item.call_id for item in output if item.type != "message")])

    async def result_of(self, given):
        with trace("run"):  # the instrumentor records nothing of a resumed run that goes on with its old trace
            return await super().result_of(given)

    async def turn(self):
        self.counts["turns"] += 1
        with using_attributes(session_id=self.name):
            await super().turn()


def as_chat_message(output):
    text = "".join(item.content[0].text for item in output if item.type == "message")
    calls = [
        {"id": item.call_id, "type": "function", "function": {"name": item.name, "arguments": item.arguments}}
        for item in output
        if item.type != "message"
    ]
    return {"role": "assistant", "content": text or None, "tool_calls": calls}


async def main(rounds):
    AdvancedSQLiteSession(session_id="", db_path="chats.db", create_tables=True).close()
    worlds = [TracedWorld(seed) for seed in range(rounds)]
    for world in worlds:
        await world.play()
    Path("truth.json").write_text(json.dumps({world.name: world.counts for world in worlds}))


Path("var").mkdir()
with open("var/traces.json", "w") as file:
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
    set_trace_processors([])  # nothing is uploaded
    set_tracing_disabled(False)
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
    asyncio.run(main(int(sys.argv[1])))
