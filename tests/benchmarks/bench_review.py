"""The review against failures, on 10,000 threads: with no table to check, and with the million rows of bench_claims."""

import sys
import tempfile
from pathlib import Path

import bench_claims
from many_threads import backend_with
from measure import report, side_by_side

from private_postgres import private_postgres
from support import Database, script_of, write_files


def compare(name, folder, expected):
    review = [sys.executable, script_of("monitor"), "--review"]
    ours, theirs = side_by_side(review, [sys.executable, script_of("failures")], 3, folder)
    assert expected in ours.out, ours.out
    report(name, ours, theirs, "1.5x", lambda ratio: ratio <= 1.5)


if __name__ == "__main__":
    with backend_with(10_000) as (_, folder):
        compare("the review against failures", folder, " in 10,000 threads")
    with private_postgres() as server, Database(server, "bench") as database, tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {".env": f"DATABASE_URL={database.url}"})
        bench_claims.fill(database)
        compare("the same, with 20,000 calls checked against a table", folder, "10 of 10,000 calls")
