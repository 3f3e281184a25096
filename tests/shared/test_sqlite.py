"""A SQLite file is read while its application writes it."""

import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest

from _shared.databases.sqlite import Sqlite
from _shared.databases.urls import SqliteAddress
from _shared.errors import Unreadable
from support import run_cold, until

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
