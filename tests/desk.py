"""A real agent whose tools write real tables. Each call is a thread of its own, unless it is given one."""

import inspect
import json
from pathlib import Path

import psycopg
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from support import call, write_files

OK = {"ok": True}


class Desk:
    def __init__(self, database, schema):
        self.connection = psycopg.connect(database.owner_url, autocommit=True)  # the saver's is in use at the time
        self.connection.execute(schema)
        self.saver = database.saver()
        self.graphs = {}
        self.count = 0
        write_files(Path.cwd(), {".env": f"DATABASE_URL={database.url}"})

    def sql(self, statement, *parameters):
        """The first value that it returns."""
        cursor = self.connection.execute(statement, parameters or None)
        return (cursor.fetchone() or [None])[0] if cursor.description else cursor.rowcount

    def run(self, function, thread=None, user=None, **arguments):
        """Gives the thread's id."""
        self.count += 1
        thread = thread or f"thread-{self.count}"
        asked = AIMessage("", tool_calls=[{"name": function.__name__, "args": arguments, "id": f"call_{self.count}"}])
        config = {"configurable": {"thread_id": thread}, "metadata": {"user_id": user} if user else {}}
        self._graph(function).invoke({"messages": [("user", "Please."), asked]}, config, durability="sync")
        return thread

    def _graph(self, function):
        if function not in self.graphs:

            def answer(**arguments):
                result = function(**arguments)
                return result if isinstance(result, str) else json.dumps(result, default=str)

            schema = {"type": "object", "properties": {name: {} for name in inspect.signature(function).parameters}}
            tool = StructuredTool(name=function.__name__, description="A tool.", args_schema=schema, func=answer)
            builder = StateGraph(MessagesState).add_node("tools", ToolNode([tool])).add_edge(START, "tools")
            self.graphs[function] = builder.compile(self.saver)
        return self.graphs[function]

    def claims(self, *flags):
        return call("claims", "--json", *flags).data

    def unconfirmed(self, *flags):
        """By thread, each claim's status and reason."""
        claims = self.claims(*flags)["claims"]
        return {claim["run"]: (claim["status"], claim["reason"]) for claim in claims if claim["status"] != "confirmed"}

    def links(self, *flags):
        return {
            (link["tool"], link["field"], link["table"], link["column"]): (
                link["matched"],
                link["calls"],
                link["effect"],
            )
            for link in self.claims(*flags)["links"]
        }

    def effects(self, thread, *flags):
        events = call("transcript", "--thread-id", thread, "--json", *flags).data["events"]
        return [event["effects"] for event in events if event["kind"] == "tool"]
