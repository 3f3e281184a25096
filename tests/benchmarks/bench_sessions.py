"""A session store of 10,000 threads, against one query and `json.loads`."""

import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from measure import report, side_by_side

from support import script_of

THREADS = 10_000
BARE = """
import json, sqlite3
rows = sqlite3.connect("sessions.db").execute("SELECT message_data FROM agent_messages ORDER BY session_id, id")
print(sum(1 for (data,) in rows if json.loads(data)))
"""
TABLES = """
CREATE TABLE agent_sessions (session_id TEXT PRIMARY KEY, created_at TIMESTAMP, updated_at TIMESTAMP);
CREATE TABLE agent_messages (id INTEGER PRIMARY KEY, session_id TEXT, message_data TEXT, created_at TIMESTAMP);
CREATE INDEX by_session ON agent_messages (session_id, id);
"""


def items(thread):
    for turn in range(4):
        key = f"call_{thread}_{turn}"
        yield {"role": "user", "content": f"Where is order {turn}? " * 5}
        yield {"type": "function_call", "call_id": key, "name": "lookup", "arguments": json.dumps({"order": turn})}
        yield {"type": "function_call_output", "call_id": key, "output": "It has shipped. " * 20}
        yield {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "On its way. " * 15}],
        }


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    with sqlite3.connect(folder / "sessions.db") as database:
        database.executescript(TABLES)
        for thread in range(THREADS):
            database.execute("INSERT INTO agent_sessions VALUES (?, datetime(), datetime())", [f"t{thread}"])
            rows = [(f"t{thread}", json.dumps(item)) for item in items(thread)]
            database.executemany("INSERT INTO agent_messages VALUES (NULL, ?, ?, datetime())", rows)
    command = [sys.executable, script_of("tool-calls"), "--db", "sessions.db", "--since", "1d", "--json"]
    ours, theirs = side_by_side(command, [sys.executable, "-c", BARE], 3, folder)
    assert json.loads(ours.out)["calls"] * 4 == int(theirs.out) == 16 * THREADS
    report("tool-calls on sessions", ours, theirs, "3x, 200 MB", lambda ratio: ratio <= 3 and ours.megabytes < 200)
