"""Leaving out in Postgres the threads that cannot match. A thread of which that is not certain is kept."""

from collections.abc import Mapping, Sequence

from ....databases.batches import pages_of
from ....events.matching import other_letters, stored_words
from ....events.selection import fold
from .postgres_tables import Tables

_PAGE = 10_000


def _holds(text: str) -> str:
    is_there = "low LIKE ALL(%(words)s::text[]) OR low LIKE ANY(%(others)s::text[])"
    return f'(SELECT {is_there} FROM lower({text} COLLATE "C") low)'


_STEP = "CASE WHEN jsonb_typeof(metadata -> 'step') = 'number' THEN (metadata -> 'step')::numeric END"
_ESCAPED = "encode(blob, 'escape')"
# We search a large value several times quicker than the server can.
_BLOB_MAY_HOLD = f"""CASE WHEN type NOT IN ('msgpack', 'json', 'null', 'empty') OR octet_length(blob) > 200000 THEN true
                     ELSE {_holds(_ESCAPED)} END"""
# The write rows tell all that happened in a thread whose steps are all there, one after another, each with its rows.
_BY_ROWS = f"""
WITH saved AS (
    SELECT thread_id, count(*) FILTER (WHERE metadata ->> 'source' = 'loop') AS steps,
           count(*) FILTER (WHERE metadata ->> 'source' = 'input') AS inputs,
           bool_or(metadata ->> 'source' NOT IN ('loop', 'input'))
               OR count(*)::text IS DISTINCT FROM (max({_STEP}) + 2)::text AS is_irregular,
           bool_or({_holds("metadata::text")}) AS holds
    FROM {{checkpoints}} WHERE thread_id = ANY(%(threads)s::text[]) GROUP BY thread_id, checkpoint_ns
), written AS (
    SELECT thread_id, count(*) FILTER (WHERE idx = 0) AS steps,
           count(*) FILTER (WHERE idx = 0 AND {{path}} LIKE '%%\\_\\_start\\_\\_') AS inputs,
           bool_or(channel NOT LIKE 'branch:%%' AND ({_BLOB_MAY_HOLD} OR {_holds("channel")})) AS holds
    FROM {{checkpoint_writes}} WHERE thread_id = ANY(%(threads)s::text[]) GROUP BY thread_id
)
SELECT thread_id, bool_or(s.holds OR w.holds) IS TRUE,
       (bool_or(is_irregular) OR sum(s.steps) > max(w.steps) OR sum(s.inputs) > max(w.inputs)) IS NOT FALSE
FROM saved s LEFT JOIN written w USING (thread_id) GROUP BY thread_id"""
_BY_STATES = f"""
SELECT thread_id FROM {{checkpoint_blobs}} WHERE thread_id = ANY(%(threads)s::text[]) AND {_BLOB_MAY_HOLD}
UNION SELECT thread_id FROM {{checkpoints}}
WHERE thread_id = ANY(%(threads)s::text[]) AND {_holds("(checkpoint ->> 'channel_values')")}"""
_BY_METADATA = """
SELECT DISTINCT thread_id FROM {checkpoints} WHERE thread_id = ANY(%(threads)s::text[]) AND metadata ? %(key)s
AND (lower(metadata ->> %(key)s COLLATE "C") = %(value)s OR metadata ->> %(key)s ~ '[^ -~]'
     OR jsonb_typeof(metadata -> %(key)s) NOT IN ('string', 'boolean') AND %(is_plain)s IS NOT TRUE)"""


def with_metadata(tables: Tables, thread_ids: Sequence[str], meta: Mapping[str, str]) -> list[str]:
    for key, value in meta.items():
        wanted = {"key": key, "value": fold(value), "is_plain": value.isalnum() and value != "null"}
        kept = {
            row[0]
            for page in pages_of(thread_ids, _PAGE)
            for row in tables.query(_BY_METADATA, {**wanted, "threads": page})
        }
        thread_ids = [thread_id for thread_id in thread_ids if thread_id in kept]
    return list(thread_ids)


def mentioning(tables: Tables, thread_ids: Sequence[str], text: str) -> Sequence[str]:
    words = stored_words(text)
    if not words:
        return thread_ids
    wanted = {"words": [f"%{word}%" for word in words], "others": _other_spellings(words)}
    kept = {thread_id for thread_id in thread_ids if fold(text) in fold(thread_id)}
    irregular = []
    for page in tables.thread_batches(thread_ids):
        rows = tables.query(_BY_ROWS, {**wanted, "threads": page})
        kept.update(thread_id for thread_id, holds, _ in rows if holds)
        irregular += [thread_id for thread_id, holds, is_irregular in rows if is_irregular and not holds]
    for page in tables.thread_batches(irregular, with_states=True):
        kept.update(thread_id for (thread_id,) in tables.query(_BY_STATES, {**wanted, "threads": page}))
    return [thread_id for thread_id in thread_ids if thread_id in kept]


def _other_spellings(words: list[str]) -> list[str]:
    """Patterns for the other characters that match one of their letters, also as escaped bytes."""
    others = other_letters(words)
    spellings = [
        *others,
        *("".join(f"\\{byte:o}" for byte in other.encode()) for other in others if not other.isascii()),
    ]
    return ["%" + spelling.replace("\\", "\\\\") + "%" for spelling in spellings]
