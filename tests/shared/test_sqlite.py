"""A SQLite file is read while its application writes it."""

import contextlib
import itertools
import os
import sqlite3
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from _shared.databases.sqlite import Sqlite, connect_read_only
from _shared.databases.urls import SqliteAddress
from _shared.errors import Unreadable
from support import run_cold, snapshot, until

# Each transaction moves money between rows all over the file, so a read that mixes two of them has another sum.
WRITER = """
import sqlite3, sys, time
way, count = sys.argv[1], int(sys.argv[2])
database = sqlite3.connect("bank.db")
for number in range(count):
    with database:
        database.execute("UPDATE accounts SET money = money + CASE id % 2 WHEN 0 THEN 1 ELSE -1 END")
        database.execute("INSERT INTO receipts VALUES (randomblob(20000))")
    if way == "for each request":
        database.close()
        time.sleep(0.002)
        database = sqlite3.connect("bank.db")
"""
# Its first transaction is too large for its cache, so the log has pages and no commit while it waits for a line.
PAUSING_WRITER = """
import sqlite3
database = sqlite3.connect("bank.db")
database.execute("PRAGMA cache_size = 5")
for number in range(23):
    with database:
        database.execute("UPDATE accounts SET money = money + CASE id % 2 WHEN 0 THEN 1 ELSE -1 END")
        database.execute("INSERT INTO receipts VALUES (randomblob(20000))")
        if number == 0:
            print(flush=True)
            input()
"""
TOTALS = "SELECT sum(money), count(*), max(money), (SELECT count(*) FROM receipts) FROM accounts"


def bank(journal="WAL"):
    with contextlib.closing(sqlite3.connect("bank.db")) as database, database:
        database.execute(f"PRAGMA journal_mode = {journal}")
        database.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, money, notes)")
        database.execute("CREATE TABLE receipts (content)")
        database.executemany("INSERT INTO accounts VALUES (?, 0, zeroblob(1000))", zip(range(200)))
    return Sqlite(SqliteAddress(Path("bank.db"), "--db"))


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.parametrize("way", ["for each request", "stays open"])
def test_every_read_is_of_one_moment(way, journal, start):
    reader = bank(journal)
    writer = start(sys.executable, "-c", WRITER, way, 300)
    while writer.poll() is None:
        ((money, accounts, most, receipts),) = reader.query(TOTALS)
        assert (money, accounts, most) == (0, 200, receipts)
        if receipts % 3 == 0:
            reader.close()
    assert writer.returncode == 0
    assert until(lambda: reader.query(TOTALS)) == [(0, 200, 300, 300)]


def test_a_read_is_done_again_if_a_writer_comes_and_goes_within_it():
    reader = bank()
    attempts = []

    def work(connection):
        rows = connection.execute("SELECT money FROM accounts")
        first = rows.fetchone()
        if not attempts:
            assert run_cold([sys.executable, "-c", WRITER, "for each request", 23]).code == 0
        attempts.append([first, *rows])
        return attempts[-1]

    assert reader.read(work) == [(23,), (-23,)] * 100


def paused_writer(start):
    writer = start(sys.executable, "-c", PAUSING_WRITER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    writer.stdout.readline()
    return writer


def leave_a_log_with_no_commit_and_no_index(start):
    writer = paused_writer(start)
    writer.kill()
    writer.communicate()
    os.remove("bank.db-shm")


@pytest.mark.parametrize("looks", range(1, 6))
def test_a_writer_that_starts_between_two_looks_at_the_files_loses_no_commit(looks, start):
    reader = bank()
    counter = itertools.count(1)
    writers = []

    def stat_then_start(path, stat=os.stat, **options):
        try:
            return stat(path, **options)
        finally:
            if str(path).endswith(("-wal", "-shm")) and next(counter) == looks:
                writers.append(paused_writer(start))

    with mock.patch.object(os, "stat", stat_then_start):
        assert reader.query(TOTALS) == [(0, 200, 0, 0)]
    writers[0].communicate(b"\n")
    assert reader.query(TOTALS) == [(0, 200, 23, 23)]


def test_a_writer_that_takes_over_a_log_with_no_index_loses_no_commit(start):
    reader = bank()
    leave_a_log_with_no_commit_and_no_index(start)
    assert reader.query(TOTALS) == [(0, 200, 0, 0)]
    paused_writer(start).communicate(b"\n")
    assert reader.query(TOTALS) == [(0, 200, 23, 23)]


def test_a_log_with_no_commit_and_no_index_stays_as_it_is(start):
    bank()
    leave_a_log_with_no_commit_and_no_index(start)
    before = snapshot(Path())
    with contextlib.closing(connect_read_only(Path("bank.db"))) as connection:
        assert connection.execute(TOTALS).fetchall() == [(0, 200, 0, 0)]
    assert snapshot(Path()) == before


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it reads in place")
def test_a_copy_that_cannot_be_made_is_explained(start):
    reader = bank()
    leave_a_log_with_no_commit_and_no_index(start)
    with mock.patch("tempfile.tempdir", "missing"), pytest.raises(Unreadable, match="has no -shm file: No such"):
        reader.query(TOTALS)


def test_a_file_that_nobody_has_open_gets_none_beside_it():
    assert bank().query(TOTALS) == [(0, 200, 0, 0)]
    assert [path.name for path in Path().iterdir()] == ["bank.db"]


def test_a_file_that_is_damaged_is_still_called_so():
    reader = bank()
    with open("bank.db", "r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 4096)
    with pytest.raises(Unreadable, match="malformed"):
        reader.query(TOTALS)
