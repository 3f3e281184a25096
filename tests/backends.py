"""Backends for the skills that run a user's code. Each is written to disk, and its threads come from running it."""

import sys

from support import run, script_of, write_files

SHOP = """
    import asyncio, dataclasses, operator, subprocess, time
    from typing import Annotated, TypedDict
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, SystemMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import tool
    from langgraph.graph import END, START, StateGraph
    from langgraph.graph.message import add_messages
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.runtime import Runtime
    from pydantic import BaseModel

    SEEN = []

    class Model(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"
        def bind_tools(self, tools, **options):
            return self.bind(tools=[{"name": getattr(it, "name", it)} for it in tools])
        def _generate(self, messages, *args, tools=(), **options):
            SEEN.append([message.text for message in messages])
            asks = tools and messages[-1].type == "human" and "price" in messages[-1].text
            call = {"name": "price", "args": {"item": "tea"}, "id": f"call{len(SEEN)}"}
            reply = AIMessage("", tool_calls=[call]) if asks else AIMessage(f"reply {time.time_ns()}")
            return ChatResult(generations=[ChatGeneration(message=reply)])

    @tool
    def price(item: str) -> str:
        "Look a price up."
        return f"{item} costs {time.time_ns()}"

    def positive(old, new):
        if new < 0:
            raise ValueError("negative")
        return old + new

    class Typed(TypedDict, total=False):
        messages: Annotated[list, add_messages]
        errors: Annotated[list, operator.add]
        count: Annotated[int, positive]
        answer: str | None

    class Validated(BaseModel):
        messages: Annotated[list, add_messages] = []
        errors: Annotated[list, operator.add] = []
        count: Annotated[int, positive] = 0
        answer: str | None = None

    @dataclasses.dataclass
    class Plain:
        messages: Annotated[list, add_messages]
        errors: Annotated[list, operator.add]
        count: Annotated[int, positive]
        answer: str | None = None

    def rate():
        raise ConnectionError("the rates service is down")

    def build(kind):
        def prompt(state):
            return [SystemMessage("Be brief."), *(state["messages"] if kind is Typed else state.messages)[-2:]]
        def check(state, config):
            return {"errors": [f"checked for {config['configurable'].get('tenant')}"], "answer": "draft"}
        def chat(state):
            return {"messages": [Model().bind_tools([price]).invoke(prompt(state))]}
        async def async_chat(state):
            chunks = [it async for it in Model().bind_tools([price]).astream(prompt(state))]
            return {"messages": chunks}
        builder = StateGraph(kind).add_node(check).add_node("chat", async_chat if kind is Validated else chat)
        builder.add_node("tools", ToolNode([price])).add_edge(START, "check").add_edge("check", "chat")
        return builder.add_conditional_edges("chat", tools_condition).add_edge("tools", "chat")

    typed, validated, plain = build(Typed), build(Validated), build(Plain)

    def deep():
        from deepagents import create_deep_agent
        return create_deep_agent(Model(), [price], system_prompt="Be brief.")

    def summarising():
        from langchain.agents import create_agent
        from langchain.agents.middleware import SummarizationMiddleware
        middleware = SummarizationMiddleware(Model(), trigger=("messages", 4), keep=("messages", 1))
        return create_agent(Model(), [price], system_prompt="Be brief.", middleware=[middleware])

    @dataclasses.dataclass
    class Caller:
        name: str

    def greet(state, runtime: Runtime[Caller]):
        runtime.store.put(("seen",), "name", {"name": runtime.context.name})
        return {"answer": runtime.store.get(("seen",), "name").value["name"]}

    inner = StateGraph(Typed).add_node("note", lambda state: {"errors": ["inner"]}).add_edge(START, "note").compile()
    odd = StateGraph(Typed, context_schema=Caller).add_node(greet).add_node("nested", inner).add_edge(START, "nested")
    odd.add_node("connect", lambda state: {"count": rate()}).add_node("spawn", lambda state: subprocess.run("true"))
    odd.add_node("again", lambda state: {"count": 1}).add_edge("again", "again")
    odd.add_node("hang", lambda state: time.sleep(99))
"""
_FILL = """
    import asyncio, contextlib, json, sys, shop
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    async def main():
        async with AsyncPostgresSaver.from_conn_string(sys.argv[1]) as saver:
            await saver.setup()
            seen = {}
            for name in ("typed", "validated", "plain", "deep", "summarising", "odd"):
                found = getattr(shop, name)
                graph = (found() if callable(found) else found.compile()).copy({"checkpointer": saver})
                for text in ("my name is Ana", "hello again", "what is the price?"):
                    given = {"messages": [{"role": "user", "content": text}], "errors": []}
                    await graph.ainvoke(given, {"configurable": {"thread_id": name, "tenant": "acme"}})
                seen[name] = shop.SEEN[-2:]
            print(json.dumps(seen))
    asyncio.run(main())
"""
OWN_RUNTIME = {
    "agent-debug.toml": """
        reader = "own:Reader"
        decoder = "json:loads"
        step_key = "stage"
        merge = "own:merge"
        stages = "own:STAGES"
        context_builder = "own:build_context"
    """,
    "own.py": """
        import json

        def merge(persisted, incoming):
            return {**persisted, **{key: value for key, value in incoming.items() if value is not None}}

        def parse(state):
            return {"words": state["text"].split(), "stage": "parse"}

        async def count(state):
            return {"total": len(state["words"]), "stage": "count"}

        STAGES = [parse, count]

        def fetch(thread_id):
            return [{"user": "ana", "text": f"message number {number} of {thread_id}"} for number in range(7)]

        def build_context(messages):
            recent = [{"role": "user", "content": it["text"]} for it in messages[-3:]]
            return {"system": "Be brief.", "messages": recent}

        class Reader:
            def fetch_recent(self, thread_id, limit):
                states = [{"text": "a b c"}]
                states.append(merge(states[-1], parse(states[-1])))
                states.append(merge(states[-1], {"total": 2, "stage": "count"}))  # by an older `count`
                return [{"blob": json.dumps(it), "created_at": 1774972000 + n} for n, it in enumerate(states)][-limit:]
    """,
}


class Shop:
    """One thread for each graph, named after it. `seen` has the last two requests that its model really got."""

    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        write_files(folder, {"shop.py": SHOP, "fill.py": _FILL, ".env": f"DATABASE_URL={database.owner_url}"})
        self.seen = run([sys.executable, "-B", "fill.py", database.owner_url], cwd=folder).data

    def __call__(self, topic, name, *arguments, thread=True):
        where = ["--graph", f"shop:{name}", *(["--thread-id", name] if thread else [])]
        return skill(topic, *where, *arguments, cwd=self.folder)


def skill(topic, *arguments, **options):
    return run([sys.executable, script_of(topic), *arguments], **options)
