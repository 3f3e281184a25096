"""The SQL that `install` runs, and the columns that it leaves out.

An image maps each column to its text. `to_jsonb` would be shorter, but it reorders json values, cannot tell their
null from SQL's, rejects a NUL in them, and runs casts that a table's owner has written with our privileges.
"""

import re
from collections.abc import Sequence

from _shared.databases.postgres import dollar_quoted, literal, quoted
from _shared.display import secret_names
from _shared.display.values import Secret

# The text of times, intervals and floats depends on these, and the writer's session may have others.
EXACT_TEXT = {"DateStyle": "'ISO, YMD'", "TimeZone": "'UTC'", "IntervalStyle": "postgres", "extra_float_digits": "3"}
_DEFINER = "SECURITY DEFINER SET search_path = pg_catalog, pg_temp"
_COLUMNS = "agent_debug.audit_log (table_name, operation, old, new, changed_secrets)"
# Their cast to text is their output, and is quicker.
_CAST_AS_PRINTED = {"text", "character varying", "smallint", "integer", "bigint", "numeric", "uuid", "jsonb", "date"}
_CAST_AS_PRINTED |= {"timestamp with time zone", "timestamp without time zone", "double precision"}

# Which columns are left out of the log. The rule stands twice: in `looks_secret`, and in SQL for a column added later.
_NEVER = "^(boolean|date|interval|time(stamp)? with(out)? time zone)$"
_NUMBERS = "^(smallint|integer|bigint|numeric|real|double precision)$"

_WORDS = "regexp_replace(attname, '(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+', '_', 'g')"
_NAME = f"trim(lower({_WORDS}), '_')"
_TYPE = "format_type(atttypid, NULL)"
_LOOKS_SECRET = f"""(
        ({_NAME} ~ {literal(secret_names.SECRET)} OR attname ~ {literal(secret_names.VARIABLE)})
        AND {_NAME} !~ {literal(secret_names.INNOCENT)} AND {_TYPE} !~ {literal(_NEVER)}
        AND ({_TYPE} !~ {literal(_NUMBERS)} OR {_NAME} ~ {literal(secret_names.MAY_BE_DIGITS)}))"""

SHARED = f"""
CREATE TABLE IF NOT EXISTS agent_debug.audit_log (
    began timestamptz NOT NULL DEFAULT transaction_timestamp(),
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    txid bigint NOT NULL DEFAULT txid_current(),
    truncated bigint,
    statement text DEFAULT current_setting('agent_debug.statement', true),
    role text DEFAULT session_user,
    set_role text DEFAULT nullif(current_setting('role'), 'none'),
    application text DEFAULT current_setting('application_name'),
    table_name text NOT NULL,
    operation text NOT NULL,
    old jsonb, new jsonb, changed_secrets text[], problem text,
    PRIMARY KEY (began, id)
);
CREATE TABLE IF NOT EXISTS agent_debug.audited (
    name text PRIMARY KEY,
    relation regclass NOT NULL,
    function text NOT NULL,
    excluded text[] NOT NULL,
    included text[] NOT NULL,
    installed_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE IF NOT EXISTS agent_debug.staged (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    statement text NOT NULL,
    effect jsonb NOT NULL,
    staged_by text NOT NULL DEFAULT session_user,
    staged_at timestamptz NOT NULL DEFAULT now(),
    status text NOT NULL DEFAULT 'waiting',
    decided_by text, decided_at timestamptz,
    CHECK (status <> 'applied' OR decided_by <> staged_by)
);

-- Two statements in one message share every timestamp, so each is marked as it starts. What it sets off
-- shares its mark.
CREATE OR REPLACE FUNCTION agent_debug.mark_statement() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE mark text;
BEGIN
    mark := pg_catalog.set_config('agent_debug.statement', pg_catalog.clock_timestamp()::text, true);
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION agent_debug.log_truncate() RETURNS trigger LANGUAGE plpgsql {_DEFINER} AS $$
DECLARE part record; found bigint; total bigint := 0; problem text;
BEGIN
    IF NOT EXISTS (SELECT FROM agent_debug.audited WHERE name = TG_ARGV[0]
                   AND (relation = TG_RELID OR relation IN (SELECT pg_partition_ancestors(TG_RELID))))
    THEN RETURN NULL; END IF;  -- a partition that was detached
    -- A partition that has this trigger counts its own rows.
    FOR part IN SELECT oid::regclass AS name, reltuples FROM pg_class c
        WHERE relkind = 'r' AND (oid = TG_RELID OR oid IN (SELECT relid FROM pg_partition_tree(TG_RELID))
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = TG_NAME))
    LOOP
        found := greatest(part.reltuples, 0);
        IF found >= 5000000 OR row_security_active(part.name) THEN problem := 'estimate';
        ELSE EXECUTE format('SELECT count(*) FROM ONLY %s', part.name) INTO found;
        END IF;
        total := total + found;
    END LOOP;
    INSERT INTO agent_debug.audit_log (table_name, operation, truncated, statement, problem)
    VALUES (TG_ARGV[0], TG_OP, total, 'truncate ' || statement_timestamp(), problem);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'agent_debug: a TRUNCATE of % was not recorded: %', TG_ARGV[0], SQLERRM;
    RETURN NULL;
END $$;

-- For a row whose columns are no longer those at install. Secrets are known by name and by place, in case of a rename.
CREATE OR REPLACE FUNCTION agent_debug.log_altered(
    name text, relation oid, operation text, before record, after record, known text[], secrets text[], places int[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE names text[]; texts text; tests text; old jsonb; new jsonb; changed text[];
BEGIN
    SELECT array_agg(attname) FILTER (WHERE NOT secret),
           string_agg(format('CASE WHEN num_nulls(($1).%1$I) = 0 THEN concat(($1).%1$I) END', attname), ', ')
               FILTER (WHERE NOT secret),
           string_agg(format('CASE WHEN concat(ROW(($1).%1$I)) <> concat(ROW(($2).%1$I)) THEN %1$L END', attname), ', ')
               FILTER (WHERE secret)
    INTO names, texts, tests FROM pg_attribute, LATERAL (SELECT attname = ANY(secrets) OR (attname <> ALL(known) AND (
        {_LOOKS_SECRET} OR attname IN (
            SELECT attname FROM pg_attribute
            WHERE attrelid = coalesce(pg_partition_root(relation), relation) AND attnum = ANY(places))))) s(secret)
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    texts := format('SELECT jsonb_object($2, ARRAY[%s]::text[])', texts);
    IF operation <> 'INSERT' THEN EXECUTE texts INTO old USING before, names; END IF;
    IF operation <> 'DELETE' THEN EXECUTE texts INTO new USING after, names; END IF;
    IF operation = 'UPDATE' AND tests IS NOT NULL THEN
        EXECUTE format('SELECT array_remove(ARRAY[%s], NULL)', tests) INTO changed USING before, after;
    END IF;
    INSERT INTO {_COLUMNS} VALUES (name, operation, old, new, changed);
EXCEPTION WHEN OTHERS THEN
    INSERT INTO agent_debug.audit_log (table_name, operation, problem) VALUES (name, operation, SQLSTATE);
END $$;

-- What this transaction has done so far: for each table, operation and column, a digest that ignores the order of rows.
CREATE OR REPLACE FUNCTION agent_debug.effect() RETURNS jsonb LANGUAGE sql {_DEFINER} AS $$
    WITH done AS (
        SELECT *, md5(coalesce(old::text, '')) AS was FROM agent_debug.audit_log
        WHERE began = transaction_timestamp() AND txid = txid_current()
    ), columns AS (
        SELECT table_name, operation, key, sum(hashtextextended(was || value::text, 0))::text AS digest,
               (array_agg(jsonb_build_array(left(old ->> key, 5000), left(new ->> key, 5000))
                   ORDER BY id))[1] AS example
        FROM done, jsonb_each(new) WHERE value IS DISTINCT FROM old -> key GROUP BY 1, 2, 3
    ) SELECT coalesce(jsonb_agg(w ORDER BY w.table, w.operation), '[]') FROM (
        SELECT table_name AS table, operation, sum(coalesce(truncated, 1)) AS rows,
               count(problem) FILTER (WHERE truncated IS NULL) AS unrecorded,
               sum(hashtextextended(was, 0))::text AS digest, (
                   SELECT coalesce(jsonb_object_agg(key, jsonb_build_object('digest', digest, 'example', example)),
                       '{{}}')
                   FROM columns c WHERE (c.table_name, c.operation) = (d.table_name, d.operation)) AS columns
        FROM done d GROUP BY 1, 2) w
$$;
"""
# Default privileges may have handed the new objects to the very role that is audited.
REVOKE = """
DO $$ DECLARE it record; BEGIN
    FOR it IN SELECT DISTINCT 'TABLE ' || c.oid::regclass AS name, grantee, privilege_type FROM pg_class c,
        aclexplode(relacl)
        WHERE relnamespace = 'agent_debug'::regnamespace AND relname ~ '^(audit|staged|format)' AND grantee <> relowner
        AND privilege_type <> 'SELECT'
        UNION SELECT 'SCHEMA agent_debug', grantee, privilege_type FROM pg_namespace, aclexplode(nspacl)
        WHERE nspname = 'agent_debug' AND grantee <> nspowner AND privilege_type = 'CREATE'
        UNION SELECT 'FUNCTION ' || p.oid::regprocedure, grantee, privilege_type
        FROM pg_proc p, aclexplode(coalesce(proacl, acldefault('f', proowner)))
        WHERE pronamespace = 'agent_debug'::regnamespace AND grantee <> proowner
        AND (proname <> 'effect' OR grantee = 0) AND NOT EXISTS (
            SELECT FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tgfoid = p.oid AND relowner = grantee)
    LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s', it.privilege_type, it.name,
                       CASE it.grantee WHEN 0 THEN 'PUBLIC' ELSE it.grantee::regrole::text END);
    END LOOP;
END $$;
"""


def text_of(value: str) -> str:
    """By the type's own output function. `IS NULL` would also hold for a composite of nulls."""
    return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"


def row_function(
    function: str, table: str, columns: dict[str, str], secrets: dict[str, int], virtual: Sequence[str]
) -> str:
    """`columns` has each one's type, and `secrets` each one's place. A virtual column has no value in a trigger."""

    def array(items: Sequence[str], kind: str = "text") -> str:
        return f"ARRAY[{', '.join(items)}]::{kind}[]"

    def text(row: str, column: str) -> str:
        value = f"{row}.{quoted(column)}"
        return f"{value}::text" if columns[column] in _CAST_AS_PRINTED else text_of(value)

    def image(row: str, unless: str) -> str:
        texts = array([text(row, column) for column in logged])
        return f"CASE WHEN TG_OP <> '{unless}' THEN jsonb_object({array([*map(literal, logged)])}, {texts}) END"

    logged = [column for column in columns if column not in secrets and column not in virtual]
    tests = [
        f"CASE WHEN {text('OLD', name)} IS DISTINCT FROM {text('NEW', name)} THEN {literal(name)} END"
        for name in secrets
    ]
    changed = f"CASE TG_OP WHEN 'UPDATE' THEN array_remove({array(tests)}, NULL) END" if secrets else "NULL"
    fields = [", ".join(f"{row}.{quoted(column)}" for column in columns) for row in ("OLD", "NEW")]
    known = ", ".join(
        (array([*map(literal, columns)]), array([*map(literal, secrets)]), array([*map(str, secrets.values())], "int"))
    )
    body = f"""
DECLARE same boolean;
BEGIN
    IF TG_OP = 'DELETE' THEN same := record_image_eq(OLD, ROW({fields[0]}));
    ELSE same := record_image_eq(NEW, ROW({fields[1]}));
    END IF;
    IF NOT same THEN RAISE 'the columns have changed since install'; END IF;
    INSERT INTO {_COLUMNS} VALUES ({literal(table)}, TG_OP,
        {image("OLD", "INSERT")},
        {image("NEW", "DELETE")},
        {changed});
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    BEGIN
        PERFORM agent_debug.log_altered({literal(table)}, TG_RELID, TG_OP, OLD, NEW, {known});
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'agent_debug: a write to % was not recorded: %', TG_TABLE_NAME, SQLERRM;
    END;
    RETURN NULL;
END """
    settings = "".join(f" SET {name} = {value}" for name, value in EXACT_TEXT.items())
    return (
        f"CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE "
        f"plpgsql\n{_DEFINER}\n{settings.strip()} AS {dollar_quoted(body)};\n"
    )


def looks_secret(column: str, kind: str) -> bool:
    if re.match(_NEVER, kind):
        return False
    return secret_names.is_secret(column, 0) if re.match(_NUMBERS, kind) else secret_names.is_secret_name(column)


def marked(column: str, value: str | None) -> Secret | str | None:
    """A logged value that is reported apart from its column's name, by which the renderer would know a secret."""
    return Secret(value) if secret_names.is_secret(column, value) else value
