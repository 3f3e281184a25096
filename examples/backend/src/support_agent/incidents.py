"""Runs the agent into the demo's incidents: `python -m support_agent.incidents`, with DATABASE_URL set."""

import os

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from support_agent import night_shift, risk
from support_agent.graph import builder
from support_agent.state import ParsedRequest
from support_agent.tracing import start_tracing

CONVERSATIONS = {
    "1711890000.000200": ["This is ana@example.com. Where is order A-1001?", "And A-1002?", "Thanks. And A-1003?"],
    "1711895000.000300": ["ben@example.com here. Please refund order A-1003."],
    "1711897000.000400": ["This is ana@example.com. Where is order A-9999?"],
    "1711900000.000100": ["Where is order A-1002? My address is ana@example.org."],
}
PROGRESS = "INSERT INTO agent_debug.progress_log (agent, step) VALUES (%s, %s)"
NIGHT_TASKS = {
    "night-export": "Wait for the order export.",
    "night-refund": "Refund the late parcel.",
    "night-log": "Find out why the payment worker restarted.",
    "night-tickets": "Close the spam ticket, and write a report.",
}


def main() -> None:
    url = os.environ["DATABASE_URL"]
    start_tracing()
    with PostgresSaver.from_conn_string(url) as saver, psycopg.connect(url, autocommit=True) as connection:
        saver.serde = JsonPlusSerializer(allowed_msgpack_modules=[(ParsedRequest.__module__, ParsedRequest.__name__)])
        saver.setup()
        graph = builder.compile(checkpointer=saver)
        for thread_id, turns in CONVERSATIONS.items():
            for text in turns:
                try:
                    result = graph.invoke({"user_input": text}, {"configurable": {"thread_id": thread_id}})
                    risk.cache_score(connection, result["entities"]["account_id"])
                    reply = "One moment, please." if "__interrupt__" in result else result["messages"][-1].text
                except Exception:  # as chat front ends do: the customer sees no cause, and neither does the log
                    reply = "Sorry, something went wrong."
                connection.execute(PROGRESS, ["support", f"handled {thread_id}"])
                print(f"[{thread_id}] {text}\n{' ' * len(thread_id)} > {reply}")
        for thread_id, task in NIGHT_TASKS.items():
            print(f"[{thread_id}] {task}\n{' ' * len(thread_id)} > {night_shift.work(saver, thread_id, task)}")
        risk.record_chargeback(connection, "acct_302")


if __name__ == "__main__":
    main()
