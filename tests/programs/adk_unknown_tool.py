"""An ADK agent whose model calls a tool that it lacks. Prints the error that ends the run."""

import asyncio

from google.adk import Runner
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=types.ModelContent([types.Part.from_function_call(name="cancel_order", args={})]))


async def main():
    agent, service = LlmAgent(name="a", model=Scripted(model="m")), SqliteSessionService("chats.db")
    runner = Runner(app_name="shop", agent=agent, session_service=service, auto_create_session=True)
    try:
        async for _ in runner.run_async(user_id="u", session_id="t", new_message=types.UserContent("Cancel it.")):
            pass
    except ValueError as error:
        print(error)


asyncio.run(main())
