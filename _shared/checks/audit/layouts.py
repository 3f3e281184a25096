"""An audit table that the backend keeps itself: how to know one, and SQL that gives it our log's columns."""

import re
from collections.abc import Mapping, Sequence

from ...databases.log_tables import TEXTS, TIMES, WHOLE_NUMBERS, Timeline, Usual, as_text, in_snake_case
from ...databases.lookups import Row
from ...databases.postgres import identifier
from ...databases.tables import Table

_JSON = r"jsonb?|(\w+\.)?hstore"
_VALUES = f"{_JSON}|{TEXTS}"
_TABLE_NAMES = "table_name tablename tbl_name tbl table audited_table target_table source_table relation_name"
_MODEL_NAMES = "item_type auditable_type entity_type entity_name entity resource_type object_type model_name model"
USUAL = {
    "id": Usual("id event_id audit_id log_id seq", WHOLE_NUMBERS),
    "time": Usual(
        "at ts changed_at created_at logged_at action_tstamp_tx action_tstamp action_tstamp_clk occurred_at "
        "recorded_at audited_at performed_at modified_at executed_at event_time event_timestamp timestamp time",
        f"{TIMES}|bigint|double precision",
    ),
    "table": Usual(f"{_TABLE_NAMES} {_MODEL_NAMES}", f"{TEXTS}|regclass"),
    "schema": Usual("table_schema schema_name"),
    "operation": Usual("operation op action event operation_type action_type change_type event_type verb"),
    "row": Usual("row_id record_id row_pk record_pk row_key pk item_id auditable_id entity_id resource_id object_id"),
    "field": Usual("column_name field_name field column attribute", TEXTS),
    "old": Usual(
        "old old_record old_data old_values old_row old_value old_val old_state original_data previous_data "
        "previous_values before before_data before_values before_state row_before data_before object",
        _VALUES,
    ),
    "new": Usual(
        "new record new_record new_data new_values new_row new_value new_val new_state after after_data "
        "after_values after_state row_after data_after",
        _VALUES,
    ),
    "changes": Usual("changes object_changes audited_changes changed_fields changed_data diff delta", _VALUES),
    "transaction": Usual("txid transaction_id xact_id tx_id xid native_transaction_id", f"{WHOLE_NUMBERS}|xid8?"),
    "role": Usual(
        "role changed_by session_user_name user_name db_user actor whodunnit performed_by modified_by username "
        "actor_id user_id who source origin"
    ),
    "application": Usual("application application_name app_name"),
}
_OPERATIONS = {
    "INSERT": "^[ic]$|insert|creat|^add",
    "UPDATE": "^u$|updat|modif|edit|chang",
    "DELETE": "^d$|delet|destroy|remov",
    "TRUNCATE": "^t$|truncat",
}
_SIDES = {"old": ("old", "before", "from"), "new": ("new", "after", "to")}
_ROW_NUMBER = "((ctid::text::point)[0] * 291 + (ctid::text::point)[1])::bigint"  # a page has at most 291 rows


def is_audit_table(columns: Mapping[str, str]) -> bool:
    """It says when, in which table, and what changed. A log of logins or of page views lacks the last."""
    has_values = columns.keys() >= {"old", "new"} or "changes" in columns
    has_one_side = "operation" in columns and bool(columns.keys() & {"old", "new"})
    return columns.keys() >= {"time", "table"} and (has_values or has_one_side)


def with_the_rest(table: Table, columns: Mapping[str, str]) -> dict[str, str]:
    """Adds the columns whose meaning depends on the others, and drops those that mislead."""
    found = dict(columns)
    if "row_data" in table.columns:  # in 2ndQuadrant's recipe it is the row before the changes
        found.setdefault("old" if "changes" in found else "new", "row_data")
    if "old_record_id" in table.columns and found.get("row") == "record_id":  # supa_audit's is a hash of the key
        del found["row"]
    times = [column for column, kind in table.columns.items() if re.fullmatch(TIMES, kind)]
    if len(times) == 1:
        found.setdefault("time", times[0])
    if len(table.key) == 1 and re.fullmatch(WHOLE_NUMBERS, table.columns[table.key[0]]):
        found.setdefault("id", table.key[0])
    return found


def may_have_other_names(table: Table, columns: Mapping[str, str]) -> bool:
    """It has a time and two JSON columns, so its entries may show what its columns are."""
    return "time" in columns and len(_json_columns(table)) == 2 and not is_audit_table(columns)


def by_their_values(
    table: Table, columns: Mapping[str, str], entries: Sequence[Row], tables: Sequence[Table]
) -> dict[str, str]:
    """One column names tables in every entry, and the two JSON columns have those tables' columns."""
    if not entries:
        return dict(columns)
    first, second = _json_columns(table)
    texts = [column for column, kind in table.columns.items() if re.fullmatch(f"{TEXTS}|regclass|character", kind)]
    for column in texts:
        if all(_is_about(entry, column, (first, second), tables) for entry in entries):
            found = {"table": column, "old": first, "new": second}
            for other in texts:
                if all(re.search("|".join(_OPERATIONS.values()), str(entry[other]).lower()) for entry in entries):
                    found.setdefault("operation", other)
            if "operation" in found and any(
                _is_insert(entry[found["operation"]]) and entry[first] for entry in entries
            ):
                found |= {"old": second, "new": first}
            return {**found, **columns}
    return dict(columns)


def _json_columns(table: Table) -> list[str]:
    return [column for column, kind in table.columns.items() if kind in ("json", "jsonb")]


def _is_about(entry: Row, column: str, images: Sequence[str], tables: Sequence[Table]) -> bool:
    named = (table for table in tables if spells(str(entry[column]), table.schema, table.relation))
    keys = {key for image in images if isinstance(entry[image], dict) for key in entry[image]}
    return any(not keys or not keys.isdisjoint(table.columns) for table in named)


def _is_insert(operation: object) -> bool:
    return re.search(_OPERATIONS["INSERT"], str(operation).lower()) is not None


def names_tables_outright(columns: Mapping[str, str]) -> bool:
    return in_snake_case(columns["table"]) in _TABLE_NAMES.split()


def spells(logged: str, schema: str, relation: str) -> bool:
    """Whether a log's name is that of this table, or of its model: `LineItem` for line_items."""
    logged = logged.replace('"', "")
    if logged in (relation, f"{schema}.{relation}"):
        return True
    model = in_snake_case(logged.rpartition("::")[2])
    return in_snake_case(relation) in (model, f"{model}s", f"{model}es", f"{model.removesuffix('y')}ies")


def logged_name(columns: Mapping[str, str]) -> str:
    return f"concat_ws('.', {as_text(columns.get('schema'))}, {as_text(columns['table'])})"


def relation(timeline: Timeline, columns: Mapping[str, str], *, has_system_columns: bool) -> str:
    """It has no window or aggregate, so a test on it reaches the table's indexes."""
    table = timeline.table
    # With no serial key, an entry's number is its time, made distinct by where it is stored.
    stored_at = _ROW_NUMBER if has_system_columns else "0"
    by_time = f"(extract(epoch FROM {timeline.time}) * 1e6)::bigint * 1000 + {stored_at} %% 1000"
    entries = f"""SELECT {identifier(columns["id"]) + "::bigint" if "id" in columns else by_time} AS id,
        {timeline.time} AS at, {timeline.place} AS place, {as_text(columns.get("transaction"))}::bigint AS txid,
        {logged_name(columns)} AS table_name, {as_text(columns.get("row"))} AS row_id,
        nullif({as_text(columns.get("role"))}, '') AS role, {as_text(columns.get("application"))} AS application,
        {_operation(table, columns)} AS operation,
        {_values(table, columns, "old")} AS before, {_values(table, columns, "new")} AS after,
        {"NULL::jsonb" if "new" in columns else _values(table, columns, "changes")} AS changes,
        {"xmin::text::bigint" if has_system_columns else "0"} AS stored_by,
        {"cmin::text::bigint" if has_system_columns else "0"} AS stored_nth FROM {table.sql}"""
    # Beside the whole row, `changed_fields` holds the new values alone.
    has_pairs = columns.get("old") != "row_data"
    old = _merged("before", _side("old") if has_pairs else "NULL::jsonb")
    changed = _side("new") if has_pairs else "changes"
    new = "after" if "new" in columns else f"coalesce(before, '{{}}') || {changed}"
    return f"""(SELECT id, at, at AS began, place, txid, table_name, row_id, role, application, operation,
        CASE operation WHEN 'UPDATE' THEN {old} WHEN 'DELETE' THEN coalesce({old}, {new}) END AS old,
        CASE operation WHEN 'UPDATE' THEN {new} WHEN 'INSERT' THEN coalesce({new}, {old}) END AS new,
        stored_by, stored_nth, NULL::text AS set_role, NULL::text AS statement, NULL::bigint AS truncated,
        NULL::text AS problem, NULL::text[] AS changed_secrets
        FROM ({entries}) entries WHERE operation IS NOT NULL) log"""


def _merged(first: str, second: str) -> str:
    return f"nullif(coalesce({first}, '{{}}') || coalesce({second}, '{{}}'), '{{}}')"


def _operation(table: Table, columns: Mapping[str, str]) -> str:
    """NULL for an entry that is no write, such as a login."""
    if "changes" in columns and "new" not in columns:
        changes = _values(table, columns, "changes")
        has_old, has_new = (f"({_whole_side(changes, side)} IS NOT NULL)" for side in _SIDES)
        is_update = f"{changes} IS NOT NULL"
        from_values = f"""CASE WHEN {has_new} AND NOT {has_old} THEN 'INSERT'
            WHEN {has_old} AND NOT {has_new} THEN 'DELETE' WHEN {is_update} THEN 'UPDATE' END"""
    elif "field" in columns:
        is_update = f"{identifier(columns['field'])} IS NOT NULL"
        from_values = f"CASE WHEN {is_update} THEN 'UPDATE' END"
    else:
        has_old, has_new = (f"{as_text(columns.get(side))} NOT IN ('', 'null', '{{}}')" for side in _SIDES)
        is_update = f"{has_old} AND {has_new}"
        from_values = (
            f"CASE WHEN {is_update} THEN 'UPDATE' WHEN {has_new} THEN 'INSERT' WHEN {has_old} THEN 'DELETE' END"
        )
    if "operation" not in columns:
        return from_values
    word = f"lower({as_text(columns['operation'])})"
    named = " ".join(f"WHEN {word} ~ '{pattern}' THEN '{name}'" for name, pattern in _OPERATIONS.items())
    return f"CASE {named} WHEN {is_update} THEN 'UPDATE' END"


def _values(table: Table, columns: Mapping[str, str], field: str) -> str:
    """A JSON object, or NULL where the column holds something else, such as YAML or a row's text."""
    if field not in columns:
        return "NULL::jsonb"
    value = identifier(columns[field])
    if "field" in columns and field in _SIDES:  # an entry for each column that changed
        name = identifier(columns["field"])
        return f"CASE WHEN {name} IS NOT NULL THEN jsonb_build_object({name}, {value}) END"
    if re.fullmatch(_JSON, table.columns[columns[field]]):
        return f"CASE jsonb_typeof(to_jsonb({value})) WHEN 'object' THEN nullif(to_jsonb({value}), '{{}}') END"
    return rf"""CASE WHEN {value}::text ~ '^\s*[{{]\s*"[^"]*"\s*:.*[}}]\s*$' THEN {value}::text::jsonb END"""


def _under(value: str, side: str) -> str:
    return f"coalesce({', '.join(f'{value} -> {key!r}' for key in _SIDES[side])})"


def _whole_side(changes: str, side: str) -> str:
    """Of changes in the form {"before": {...}, "after": {...}}."""
    found = _under(f"({changes})", side)
    return f"CASE jsonb_typeof({found}) WHEN 'object' THEN nullif({found}, '{{}}') END"


def _side(side: str) -> str:
    """The old or the new values in `changes`. A column's change is [old, new], {"old": …, "new": …} or its value."""
    is_pair = """CASE WHEN jsonb_typeof(value) = 'array' THEN jsonb_array_length(value) = 2
        AND (operation = 'UPDATE' OR value -> (operation = 'DELETE')::int = 'null') END"""
    by_column = f"""(SELECT jsonb_object_agg(key, one) FROM (SELECT key, CASE
        WHEN {is_pair} THEN value -> {int(side == "new")}
        WHEN {_under("value", "old")} IS NOT NULL OR {_under("value", "new")} IS NOT NULL THEN {_under("value", side)}
        WHEN (operation = 'DELETE') = {side == "old"} THEN value END AS one FROM jsonb_each(changes)) sides
        WHERE one IS NOT NULL)"""
    is_whole = " OR ".join(f"{_whole_side('changes', each)} IS NOT NULL" for each in _SIDES)
    return f"CASE WHEN {is_whole} THEN {_whole_side('changes', side)} ELSE {by_column} END"
