"""Indexes of the facts that only a rare question needs, and that are built when it is asked."""

from ..databases.temporary import within_the_file
from .facts import Facts


def need_index(facts: Facts, name: str, on: str) -> None:
    with within_the_file():
        facts.rows(f"CREATE INDEX IF NOT EXISTS {name} ON {on}")
