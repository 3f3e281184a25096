"""The audit trigger's cost, and `show` and the monitor over a million audit and progress rows."""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import median, once

from private_postgres import private_postgres, system_binaries
from support import Database, call, script_of

TABLE = """CREATE TABLE {} AS SELECT n AS id, 'customer ' || n AS name, 'open' AS status, n * 1.5 AS total, now() AS at,
n % 7 AS desk, true AS paid, repeat('x', 40) AS note
    FROM generate_series(1, 100000) n; ALTER TABLE {} ADD PRIMARY KEY (id)"""
# Copies of one real row of the log, as single-row transactions in the last hour or as one statement.
COPIES = """INSERT INTO agent_debug.audit_log (began, at, txid, statement, table_name, operation, old, new)
SELECT {0}, {0}, {1}, {1}, table_name, operation, old, new FROM sample, generate_series(1, 1000000) n"""


def latency(database, table, folder):
    script = Path(folder, table)
    script.write_text(f"\\set id random(1, 100000)\nUPDATE {table} SET desk = desk + 1 WHERE id = :id;\n")
    command = [system_binaries() / "pgbench", "-n", "-t", "4000", "-f", script, database.owner_url]
    return float(re.search(r"latency average = ([\d.]+)", subprocess.check_output(command, text=True))[1])


with private_postgres() as server, Database(server, "bench") as database, tempfile.TemporaryDirectory() as folder:
    for table in ("plain", "audited"):
        database.sql(TABLE.format(table, table))
    for command in ("db-writes install --table audited", "monitor setup", "locks setup"):
        assert call(*command.split(), "--db", database.owner_url).code == 0
    database.sql("VACUUM ANALYZE")
    pairs = [(latency(database, "audited", folder), latency(database, "plain", folder)) for _ in range(7)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    verdict = "met" if ours <= 2.5 * theirs else "MISSED"
    print(f"single-row update: {ours:.3f} ms against {theirs:.3f} ms: {ours / theirs:.2f}x; target 2.5x: {verdict}")

    database.sql("CREATE TABLE sample AS SELECT * FROM agent_debug.audit_log LIMIT 1")
    steps = "SELECT 'agent ' || n % 5, 'step', now() - n * interval '1 ms' FROM generate_series(1, 1000000) n"
    database.sql(f"INSERT INTO agent_debug.progress_log (agent, step, at) {steps}")
    shapes = {
        "a million transactions": ("now() - (1000000 - n) * interval '1 ms'", "n"),
        "one statement": ("now()", "1"),
    }
    for shape, values in shapes.items():
        database.sql(f"TRUNCATE agent_debug.audit_log; {COPIES.format(*values)}")
        database.sql("VACUUM ANALYZE")
        for topic, fact in (("db-writes", "UPDATE public.audited"), ("monitor", "progress: ok")):
            taken = median([once([sys.executable, script_of(topic), "--db", database.url], folder) for _ in range(3)])
            assert fact in taken.out and "wide write: unknown" not in taken.out
            verdict = "met" if taken.seconds < 2 and taken.megabytes < 100 else "MISSED"
            print(f"{topic}, {shape}: {taken}; target 2 s, 100 MB: {verdict}", flush=True)
