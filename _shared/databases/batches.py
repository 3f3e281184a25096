"""Reading in batches that are bounded by number or by bytes, so that neither memory nor a query's time grows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

BATCH_BYTES = 20_000_000
ROW_BYTES = 700  # that a row takes in memory, beside its values


def pages_of(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(itertools.islice(rest, size)):
        yield page


def by_bytes(sized: Iterable[tuple[T, int | None]]) -> Iterator[list[T]]:
    """In their order. An item that is larger than a batch is one by itself."""
    batch: list[T] = []
    total = 0
    for item, size in sized:
        if batch and total + (size or 0) > BATCH_BYTES:
            yield batch
            batch = []
            total = 0
        batch.append(item)
        total += size or 0
    if batch:
        yield batch


def size_in_postgres(column: str, kind: str) -> str:
    """SQL for a value's bytes that does not read the value.

    Only text and bytes tell their length so. Any other value that is large is taken to be compressed as far as can be.
    """
    if kind in ("text", "bytea", "character varying"):
        return f"coalesce(octet_length({column}), 0)::bigint"
    stored = f"coalesce(pg_column_size({column}), 0)::bigint"
    return f"{stored} * CASE WHEN {stored} > 4000 THEN 100 ELSE 2 END"
