"""What share of its table a write touched. The size then is the size now, less what the log says came since."""

from collections.abc import Sequence

from ...databases.tables import find_table
from ...display.text import counted
from ...errors import SkillError
from .coverage import audited_tables
from .log import AuditLog, Filter, Write

WIDE_ROWS = 100
_WIDE_SHARE = 0.5
_WIDE_SHARE_FROM = 10
_COUNTED_UP_TO = 200_000
_ESTIMATE = """
SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint, %s::bigint::oid::regclass::text,
       has_table_privilege(%s::bigint::oid, 'SELECT') AND NOT row_security_active(%s::bigint::oid)
FROM pg_class WHERE relkind = 'r' AND oid IN (SELECT relid FROM pg_partition_tree(%s::bigint::oid)
    UNION SELECT %s::bigint::oid)"""
_GROWTH = "CASE operation WHEN 'INSERT' THEN 1 WHEN 'DELETE' THEN -1 ELSE -coalesce(truncated, 0) END"


def add_shares(log: AuditLog, writes: Sequence[Write]) -> None:
    oids = {audited.table: audited.oid for audited in audited_tables(log.database)} if log.is_own else {}
    for name in {write.table for write in writes}:
        in_order = sorted((write for write in writes if write.table == name), key=lambda write: write.id)
        if (size := _size_now(log, name, oids.get(name))) is None:
            continue
        statements: dict[object, list[Write]] = {}  # the rows of one statement's writes may alternate
        for write in in_order:
            statements.setdefault((write.transaction or write.id, write.statement), []).append(write)
        groups = list(statements.values())
        # For each statement, the growth from its first row up to the next one's.
        where, values = Filter(min(write.began for write in in_order), tables=[name]).sql()
        sql = f"""SELECT width_bucket(id, %s::bigint[]), sum({_GROWTH})::bigint FROM {{log}}
            WHERE {where} AND id >= %s AND operation <> 'UPDATE' GROUP BY 1"""
        growth = dict(log.query(sql, [[group[0].id for group in groups], *values, in_order[0].id]))
        rows, is_estimate = size
        for place, group in reversed(list(enumerate(groups, 1))):
            rows -= growth.get(place, 0)
            after = rows + sum(write.rows * {"INSERT": 1, "DELETE": -1}.get(write.operation, 0) for write in group)
            for write in group:
                total = after if write.operation == "INSERT" else rows
                if total >= write.rows > 0 or (is_estimate and total > 0):
                    write.table_rows = total
                    write.share = min(1, write.rows / total)
                    write.is_estimate = is_estimate


def wide_writes(log: AuditLog, wanted: Filter, wide_rows: int) -> list[Write]:
    writes = log.largest(wanted, min(wide_rows, _WIDE_SHARE_FROM))
    add_shares(log, writes)
    return [write for write in writes if is_wide(write, wide_rows)]


def in_words(write: Write) -> str:
    share = "" if write.share is None else f" ({write.share:.0%})"
    role = f" by {write.role}" if write.role else ""
    return f"{write.operation} of {counted(write.rows, 'row')}{share} in {write.table}{role}"


def is_wide(write: Write, wide_rows: int) -> bool:
    rows = write.transaction_rows or write.rows
    is_most = rows >= _WIDE_SHARE_FROM and rows >= _WIDE_SHARE * (write.table_rows or float("inf"))
    return write.operation == "TRUNCATE" or (write.operation != "INSERT" and (rows >= wide_rows or is_most))


def _size_now(log: AuditLog, name: str, oid: int | None) -> tuple[int, bool] | None:
    if not log.is_own:
        try:
            oid = find_table(log.database, log.real_name(name)).oid
        except SkillError:
            return None
    if oid is None:
        return None
    ((estimate, spelled, may_count),) = log.database.query(_ESTIMATE, [oid] * 5)
    if may_count and estimate <= _COUNTED_UP_TO:
        sql = f"SELECT count(*) FROM (SELECT FROM {spelled.replace('%', '%%')} LIMIT %s) t"
        if (counted := log.database.query(sql, [10 * _COUNTED_UP_TO])[0][0]) < 10 * _COUNTED_UP_TO:
            return counted, False
    return (estimate, True) if estimate else None
