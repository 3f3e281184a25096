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
        statements: dict[tuple[int, str | None], list[Write]] = {}  # the rows of one statement's writes may alternate
        for write in in_order:
            statements.setdefault((write.transaction, write.statement), []).append(write)
        groups = list(statements.values())
        # For each statement, the growth from its first row up to the next one's.
        sql = (
            f"SELECT width_bucket(id, %s::bigint[]), sum({_GROWTH})::bigint FROM {{log}} WHERE began >= %s AND id >= %s"
        )
        sql += " AND table_name = %s AND operation <> 'UPDATE' GROUP BY 1"
        growth = dict(
            log.query(
                sql, [[group[0].id for group in groups], min(write.began for write in in_order), in_order[0].id, name]
            )
        )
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
    """A transaction's statements count together: a loop of single-row updates is as wide as one statement."""
    where, values = wanted.sql()
    bounds, ends = wanted.sql(by_index_alone=True)
    # Counted in the index's order: hashing a million transactions would spill to the server's disk.
    sql = f"""(SELECT began FROM {{log}} WHERE {bounds} GROUP BY 1 HAVING count(*) >= %s ORDER BY 1)
        UNION ALL SELECT began FROM {{log}} WHERE operation = 'TRUNCATE' AND {where}"""
    sql = f"""SELECT min(id), max(id), table_name, operation, sum(coalesce(truncated, 1))::bigint, min(at), began, txid,
        NULL, role, set_role, application, false FROM {{log}} WHERE began = ANY(ARRAY({sql}))
            AND operation <> 'INSERT' AND {where}
        GROUP BY began, txid, table_name, operation, role, set_role, application
        HAVING count(*) >= %s OR operation = 'TRUNCATE' ORDER BY 5 DESC LIMIT 1000"""
    fewest = min(wide_rows, _WIDE_SHARE_FROM)
    writes = [Write(*row) for row in log.query(sql, [*ends, fewest, *values, *values, fewest])]
    add_shares(log, writes)
    return [write for write in writes if is_wide(write, wide_rows)]


def in_words(write: Write) -> str:
    share = "" if write.share is None else f" ({write.share:.0%})"
    return f"{write.operation} of {counted(write.rows, 'row')}{share} in {write.table} by {write.role}"


def is_wide(write: Write, wide_rows: int) -> bool:
    rows = write.transaction_rows or write.rows
    is_most = rows >= _WIDE_SHARE_FROM and rows >= _WIDE_SHARE * (write.table_rows or float("inf"))
    return write.operation == "TRUNCATE" or (write.operation != "INSERT" and (rows >= wide_rows or is_most))


def _size_now(log: AuditLog, name: str, oid: int | None) -> tuple[int, bool] | None:
    if not log.is_own:
        try:
            oid = find_table(log.database, name).oid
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
