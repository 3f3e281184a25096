"""Runs one of three runtimes on a scripted model, in this folder. truth.json gets what the script counted."""

import asyncio
import contextlib
import json
import sys
from collections import Counter
from pathlib import Path

# For each thread its turns, and for each turn the tools that the model asks for, one after another.
PLANS = {"plain": [["look"], ["look", "look"]], "loop": [["poll"] * 7], "paused": [["look", "refund"]]}
truth, due = {}, []


def look(order: str) -> str:
    """Finds an order."""
    return f"found {order}"


def poll(order: str) -> str:
    """Asks whether it is done."""
    return "queued"


def refund(order: str) -> str:
    """Pays it back."""
    return "paid"


def turns():
    for thread_id, plan in PLANS.items():
        outcome = "interrupted" if thread_id == "paused" else "finished"
        counts = dict.fromkeys(("failed_calls", "input_tokens", "output_tokens"), 0)
        truth[thread_id] = {"user_turns": len(plan), "tool_calls": Counter(), "outcome": outcome, **counts}
        for number, names in enumerate(plan):
            due[:] = names
            truth[thread_id]["last_user_text"] = text = f"Task {number}."
            yield thread_id, text


def reply():
    """The next call's name and id, or None for an answer; and the tokens."""
    own = truth[next(reversed(truth))]
    name, tokens = due.pop(0) if due else None, 100 + own["output_tokens"]
    own["tool_calls"].update([name] if name else [])
    own["input_tokens"] += tokens
    own["output_tokens"] += 7
    return name, f"call_{own['output_tokens']}", tokens


async def openai_agents():
    from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
    from agents.extensions.memory import AdvancedSQLiteSession
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    class Scripted(Model):
        stream_response = None

        async def get_response(self, *args, **options):
            name, id_, tokens = reply()
            text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
            item = ResponseOutputMessage(type="message", id=id_, role="assistant", status="completed", content=[text])
            if name:
                item = ResponseFunctionToolCall(
                    type="function_call", call_id=id_, name=name, arguments='{"order": "a"}'
                )
            return ModelResponse([item], Usage(1, input_tokens=tokens, output_tokens=7, total_tokens=tokens + 7), None)

    set_tracing_disabled(True)
    tools = [function_tool(look), function_tool(poll), function_tool(refund, needs_approval=True)]
    for thread_id, text in turns():
        session = AdvancedSQLiteSession(session_id=thread_id, db_path="chats.db", create_tables=True)
        with contextlib.closing(session):
            await session.store_run_usage(
                await Runner.run(Agent("a", model=Scripted(), tools=tools), text, session=session)
            )


async def adk():
    from google.adk import Runner
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.sessions import DatabaseSessionService
    from google.adk.tools import FunctionTool
    from google.genai import types

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            name, _, tokens = reply()
            part = types.Part.from_function_call(name=name, args={"order": "a"}) if name else types.Part(text="Done.")
            usage = {"prompt_token_count": tokens, "candidates_token_count": 7}
            yield LlmResponse(content=types.ModelContent([part]), usage_metadata=usage)

    service = DatabaseSessionService("sqlite+aiosqlite:///chats.db")
    agent = LlmAgent(
        name="a", model=Scripted(model="m"), tools=[look, poll, FunctionTool(refund, require_confirmation=True)]
    )
    runner = Runner(app_name="shop", agent=agent, session_service=service, auto_create_session=True)
    for thread_id, text in turns():
        async for _ in runner.run_async(user_id="u", session_id=thread_id, new_message=types.UserContent(text)):
            pass
    await service.close()


async def pydantic_ai():
    from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def scripted(messages, info):
        name, id_, tokens = reply()
        part = ToolCallPart(name, {"order": "a"}, id_) if name else TextPart("Done.")
        return ModelResponse([part], usage=RequestUsage(input_tokens=tokens, output_tokens=7))

    tools = [look, poll, Tool(refund, requires_approval=True)]
    agent, histories = Agent(FunctionModel(scripted), tools=tools, output_type=[str, DeferredToolRequests]), {}
    Path("chats").mkdir()
    for thread_id, text in turns():
        result = await agent.run(text, message_history=histories.get(thread_id))
        histories[thread_id] = result.all_messages()
        Path(f"chats/{thread_id}.json").write_bytes(result.all_messages_json())


asyncio.run(globals()[sys.argv[1]]())
Path("truth.json").write_text(json.dumps({"threads": truth}))
