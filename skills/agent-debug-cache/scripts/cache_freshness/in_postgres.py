"""A cache table against its source, joined, judged and counted by Postgres, on its clock."""

import json
from datetime import timedelta

from _shared.databases.postgres import Postgres, identifier

from .freshness import STATES, Definition, Entry, Summary, column

_NUMBERS = ("int2", "int4", "int8", "float4", "float8", "numeric")
_VERDICTS = """
WITH judged AS MATERIALIZED (
    SELECT coalesce(c.key, s.key) AS key, c.computed, s.changed, c.expires,
           extract(epoch FROM s.changed - c.computed)::float8 AS lag,
           CASE WHEN c.key IS NULL THEN 'missing'
                WHEN %(has_source)s AND s.key IS NULL THEN 'source gone'
                WHEN s.changed > c.computed THEN 'stale'
                WHEN c.expires <= now() THEN 'expired'
                WHEN c.computed > now() + interval '60 s' THEN 'unknown'
                WHEN s.changed <= c.computed OR (NOT %(has_source)s AND c.expires IS NOT NULL) THEN 'fresh'
                ELSE 'unknown' END AS state
    FROM ({cache}) c FULL JOIN ({source}) s ON c.key = s.key
)
SELECT now(), (SELECT json_object_agg(state, n) FROM (SELECT state, count(*) AS n FROM judged GROUP BY 1) counts),
       worst.*
FROM (SELECT 1) one LEFT JOIN (
    SELECT key, state, computed, changed, expires, lag FROM judged
    ORDER BY array_position(%(states)s::text[], state), coalesce(lag, 0) DESC, key COLLATE "C" LIMIT %(limit)s
) worst ON true"""


class Tables:
    def __init__(self, database: Postgres, definition: Definition, key: str | None) -> None:
        self.database, self.definition = database, definition
        self.notes: list[str] = []
        self.parameters = {"key": key, "store": definition.get("store")}
        if zone := definition.get("timezone"):
            database.use_time_zone(zone)
        ((self.zone,),) = database.query("SELECT current_setting('TimeZone')")

    def summary(self, ttl: timedelta | None, limit: int) -> Summary:
        definition, is_store = self.definition, self.definition.get("store") is not None
        table = _name(definition.get("table") or "store")
        types = self._types(table)
        key_name, value, computed_name, expires_name = (
            column(definition, f"{part}_column", types) for part in ("key", "value", "computed", "expires")
        )
        key, where = f"{identifier(str(key_name))}::text", "true"
        if is_store:  # a key is unique only within its namespace
            where = "(%(store)s::text = '' OR prefix = %(store)s OR starts_with(prefix, %(store)s || '.'))"
            key = key if definition.get("source_table") or definition.get("source_query") else "prefix || '/' || key"
        if self.parameters["key"] is not None:
            where += f" AND %(key)s IN ({key}, {identifier(str(key_name))}::text)"
        computed = self._instant(str(computed_name), types)
        expires = self._instant(expires_name, types) if expires_name else "NULL::timestamptz"
        expires = f"least({expires}, {computed} + %(ttl)s::interval)"
        source, source_label = self.source(key_name)
        cache = f"SELECT coalesce({key}, '') AS key, {computed} AS computed, {expires} AS expires"
        cache += f" FROM {table} WHERE {where}"
        nothing = "SELECT ''::text AS key, now() AS changed WHERE false"
        parameters = {**self.parameters, "ttl": ttl, "has_source": bool(source), "states": list(STATES), "limit": limit}
        rows = self.database.query(_VERDICTS.format(cache=cache, source=source or nothing), parameters)
        found = [row[2:] for row in rows if row[2] is not None]
        # Values can be large, so only those that are shown are read.
        sql = f"SELECT {key}, to_jsonb({identifier(value) if value else 't'})::text FROM {table} t WHERE {where}"
        sql += f" AND {key} = ANY(%(keys)s::text[]) ORDER BY {computed} DESC"
        values = dict(self.database.query(sql, {**parameters, "keys": [row[0] for row in found]}))
        entries = [Entry(row[0], row[1], json.loads(values.get(row[0]) or "null"), *row[2:]) for row in found]
        counts = {state: (rows[0][1] or {}).get(state, 0) for state in STATES}
        read = f"{definition.get('table') or 'store'} ({key_name}, {computed_name}) against {source_label}"
        return Summary(read, rows[0][0], "the database's", counts, entries, self.notes)

    def source(self, cache_key: str | None) -> tuple[str | None, str]:
        """SQL that gives each key's latest change, and its description."""
        definition = self.definition
        if query := definition.get("source_query"):
            relation = f"({query.strip().rstrip(';').replace('%', '%%')}\n) q"
            types = self._types(relation)
            key, changed = [*types, *types][:2]
        elif definition.get("source_table"):
            relation = _name(definition["source_table"])
            types = self._types(relation)
            key = str(column(definition, "source_key_column", types, cache_key))
            changed = str(column(definition, "source_changed_column", types))
        else:
            return None, "no source"
        name = f"{identifier(key)}::text"
        where = f"{name} IS NOT NULL" if self.parameters["key"] is None else f"{name} = %(key)s"
        sql = f"SELECT {name} AS key, max({self._instant(changed, types)}) AS changed FROM {relation}"
        sql += f" WHERE {where} GROUP BY 1"
        return sql, f"{definition.get('source_table') or 'the source query'} ({key}, {changed})"

    def _types(self, relation: str) -> dict[str, str]:
        with self.database.explained("cannot read"):
            self.database.begin()
            # With parameters, so that the server takes one statement only.
            cursor = self.database.connection.execute(f"SELECT * FROM {relation} LIMIT %s", [0])
        names = self.database.connection.adapters.types
        return {it.name: getattr(names.get(it.type_code), "name", "text") for it in cursor.description}

    def _instant(self, name: str, types: dict[str, str]) -> str:
        quoted, kind = identifier(name), types[name]
        number = f"{quoted}::float8"
        epoch = f"to_timestamp({number} / CASE WHEN {number} > 1e17 THEN 1e9 WHEN {number} > 1e14 THEN 1e6"
        epoch += f" WHEN {number} > 1e11 THEN 1e3 ELSE 1 END)"
        if kind in _NUMBERS:
            self.notes.append(f"{name} is read as epoch time, in seconds or milliseconds by its size")
            return epoch
        if kind != "timestamptz":
            self.notes.append(f"{name} is a {kind}: where it has no zone it is read as {self.zone}; see --timezone")
        if kind in ("timestamp", "timestamptz", "date"):
            return f"nullif(nullif({quoted}::timestamptz, 'infinity'), '-infinity')"
        is_date = f"{quoted}::text ~ '^\\d\\d\\d\\d-(0[1-9]|1[0-2])-[0-3]\\d'"
        return (
            f"CASE WHEN {quoted}::text ~ '^\\d+(\\.\\d+)?$' THEN {epoch} WHEN {is_date} THEN {quoted}::timestamptz END"
        )


def _name(table: str) -> str:
    return identifier(*table.split(".", 1))
