"""State, context and one node against importing the graph and calling get_state; a cache of a million rows."""

import json
import sys

import psycopg
from measure import once, report, side_by_side

from demo import live_demo
from support import make_environment, script_of

THREAD = "1711890000.000200"
GET_STATE = f"""
import sys
sys.path.insert(0, "src")
from langgraph.checkpoint.postgres import PostgresSaver
from support_agent.graph import builder
with PostgresSaver.from_conn_string(sys.argv[1]) as saver:
    print(builder.compile(saver).get_state({{"configurable": {{"thread_id": "{THREAD}"}}}}).values)
"""
MILLION = """
INSERT INTO accounts SELECT n, 0, now() - interval '1h' + (n % 1000 = 0)::int * interval '50m'
FROM generate_series(1, 1000000) n;
INSERT INTO risk_scores SELECT n, 0.1, now() - interval '30m' FROM generate_series(1, 1000000) n;
ANALYZE
"""

with live_demo() as demo:
    url = (demo.project / ".env").read_text().strip().partition("=")[2]
    make_environment(demo.project / ".venv", "*")  # so that the skills' times include their restart
    for topic, flags in {"state": [], "thread-context": [], "pipeline": ["--node", "agent"]}.items():
        ours = [sys.executable, script_of(topic), "--thread-id", THREAD, *flags]
        times = side_by_side(ours, [sys.executable, "-c", GET_STATE, url], 7, demo.project)
        report(topic, *times, "1.3x", lambda ratio: ratio <= 1.3)

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(MILLION)
    summary = once([sys.executable, script_of("cache"), "--json"], demo.project)
    assert json.loads(summary.out)["caches"][0]["counts"]["stale"] == 1001
    print(f"cache of a million rows: {summary}; target 100 MB: {'met' if summary.megabytes < 100 else 'MISSED'}")
