"""Yesterday's web chat, 200 threads over two releases: `python -m support_agent.busy_day`, with DATABASE_URL set."""

import contextlib
import os
import time
import uuid
from datetime import UTC, datetime
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

from support_agent.web_chat import BadRequestError, builder, world

THREADS = 200
WAREHOUSE_SLOWS_AT = 70
RELEASE_AT = 130
CANCELLED = 41
REFUND_IS_LOST = 72
CUT_OFF = 88
COMPLAINS = 153
_HOUR = 3600


class YesterdaysSaver(PostgresSaver):
    def put(self, config: Any, checkpoint: Any, *more: Any, **options: Any) -> Any:
        world.take(0.002)
        dated = {**checkpoint, "ts": datetime.fromtimestamp(world.now, UTC).isoformat()}
        return super().put(config, dated, *more, **options)  # type: ignore[arg-type]


def turns_of(number: int) -> list[str]:
    order = f"B-{2000 + number}"
    if number == CANCELLED:
        return [f"Where is {order}?", "Hello?", "Is anybody there?"]
    if number == CUT_OFF:
        return ["What are your terms of return?"]
    if number == COMPLAINS:
        return [f"Please refund {order}, the lamp is broken.", "You promised me a refund and I never got my money."]
    return [f"Please refund {order}." if number % 6 == 0 else f"Where is {order}?"]


def main() -> None:
    start = time.time() - 48 * _HOUR
    with YesterdaysSaver.from_conn_string(os.environ["DATABASE_URL"]) as saver:
        saver.setup()
        graph = builder.compile(checkpointer=saver)
        for number in range(THREADS):
            world.now = start + number * 20 * _HOUR / THREADS
            world.is_warehouse_slow = number >= WAREHOUSE_SLOWS_AT
            world.refunds_need_a_reason = number >= RELEASE_AT
            world.loses_refund = number == REFUND_IS_LOST
            world.times_out = number % 20 == 5
            config: Any = {
                "configurable": {"thread_id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"chat/{number}"))},
                "metadata": {"user_id": f"u_{number % 150}", "release": "2.4.0" if number >= RELEASE_AT else "2.3.1"},
            }
            for turn, text in enumerate(turns_of(number)):
                asked: Any = {"messages": [("user", text)]}
                # The customer closes the tab while the first call is due.
                stop_before = ["services"] if (number, turn) == (CANCELLED, 0) else None
                with contextlib.suppress(BadRequestError):
                    graph.invoke(asked, config, durability="sync", interrupt_before=stop_before)
                world.take(_HOUR if number == COMPLAINS else 40)
    with psycopg.connect(os.environ["DATABASE_URL"]) as books:
        books.execute("CREATE TABLE refunds (order_id text PRIMARY KEY, created_at timestamptz NOT NULL)")
        books.cursor().executemany("INSERT INTO refunds VALUES (%s, to_timestamp(%s))", world.refunds)


if __name__ == "__main__":
    main()
