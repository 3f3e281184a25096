"""Dumps the agent_debug schema of this checkout, with rows in every table, as format_N.sql.gz.

From the project's root: PYTHONPATH=.:examples:tests .venv/bin/python tests/data/own_schema/remake.py
A released format's dump is never made again: it stands for what users have stored.
"""

import gzip
import re
import subprocess
from pathlib import Path

from _shared.databases.own_schema import FORMAT
from private_postgres import private_postgres, system_binaries
from support import Database, call

COMMANDS = [
    ["locks", "setup"],
    ["monitor", "setup"],
    ["monitor", "progress", "--agent", "night", "--step", "exported"],
    ["db-writes", "install", "--table", "orders"],
    ["db-writes", "stage", "--sql", "DELETE FROM orders WHERE id = 1"],
]
with private_postgres() as server, Database(server, "stored") as database:
    database.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (1, 'open'), (2, 'open')"
    )
    for command in COMMANDS:
        assert call(*command, "--db", database.owner_url).code == 0
    database.sql("UPDATE orders SET status = 'closed' WHERE id = 2")
    database.sql("INSERT INTO agent_debug.locks (name, owner, host, pid) VALUES ('night', 'a1', 'elsewhere', 7)")
    database.sql("INSERT INTO agent_debug.lock_log (name, event) VALUES ('night', 'acquire'), ('night', 'skip')")
    dump = subprocess.check_output([system_binaries() / "pg_dump", "--inserts", "-Ox", database.owner_url])
dump = re.sub(rb"(?m)^\\.*\n", b"", dump)  # commands that only psql takes
Path(__file__).with_name(f"format_{FORMAT}.sql.gz").write_bytes(gzip.compress(dump, mtime=0))
