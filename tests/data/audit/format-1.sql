-- Printed by commit 4de89b2: db-writes install --table users --exclude note --print-sql
BEGIN;
SET LOCAL lock_timeout = '5s';
DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('agent_debug'), 0);
    IF to_regnamespace('agent_debug') IS NULL THEN CREATE SCHEMA agent_debug; END IF;
END $$;
CREATE TABLE IF NOT EXISTS agent_debug.format (part text PRIMARY KEY, version integer NOT NULL);
INSERT INTO agent_debug.format VALUES ('audit', 1) ON CONFLICT DO NOTHING;
DO $$ BEGIN
    IF EXISTS (SELECT FROM agent_debug.format WHERE part = 'audit' AND version > 1) THEN
        RAISE 'agent_debug was set up by a newer release of agent-debug-skills';
    END IF;
END $$;
GRANT USAGE ON SCHEMA agent_debug TO PUBLIC;
GRANT SELECT ON agent_debug.format TO PUBLIC;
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

CREATE OR REPLACE FUNCTION agent_debug.log_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
        trim(lower(regexp_replace(attname, '(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[^A-Za-z]+', '_', 'g')), '_') ~ U&'(^|_)(\+00005Cw*passw(or)?ds?|passphrase|secrets?|credentials?|apikeys?|(api|private|access|aes|encryption|signing|license|master|auth|account|subscription)_keys?)(_|$)|(^|_)(\+00005Cw*token|(access|refresh|auth|api|oauth)_tokens|jwt|pwd|auth|authorization|bearer|cookies?|(db|smtp)_pass)$' OR attname IN (
            SELECT attname FROM pg_attribute
            WHERE attrelid = coalesce(pg_partition_root(relation), relation) AND attnum = ANY(places))))) s(secret)
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v';
    texts := format('SELECT jsonb_object($2, ARRAY[%s]::text[])', texts);
    IF operation <> 'INSERT' THEN EXECUTE texts INTO old USING before, names; END IF;
    IF operation <> 'DELETE' THEN EXECUTE texts INTO new USING after, names; END IF;
    IF operation = 'UPDATE' AND tests IS NOT NULL THEN
        EXECUTE format('SELECT array_remove(ARRAY[%s], NULL)', tests) INTO changed USING before, after;
    END IF;
    INSERT INTO agent_debug.audit_log (table_name, operation, old, new, changed_secrets) VALUES (name, operation, old, new, changed);
EXCEPTION WHEN OTHERS THEN
    INSERT INTO agent_debug.audit_log (table_name, operation, problem) VALUES (name, operation, SQLSTATE);
END $$;

-- What this transaction has done so far: for each table, operation and column, a digest that ignores the order of rows.
CREATE OR REPLACE FUNCTION agent_debug.effect() RETURNS jsonb LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
                       '{}')
                   FROM columns c WHERE (c.table_name, c.operation) = (d.table_name, d.operation)) AS columns
        FROM done d GROUP BY 1, 2) w
$$;
CREATE OR REPLACE FUNCTION "agent_debug"."log_f2adbc5b9ca2208e"() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = postgres SET extra_float_digits = 3 AS $body$
DECLARE same boolean;
BEGIN
    IF TG_OP = 'DELETE' THEN same := record_image_eq(OLD, ROW(OLD."id", OLD."password_changed_at", OLD."has_password", OLD."account_key", OLD."password_hash", OLD."note"));
    ELSE same := record_image_eq(NEW, ROW(NEW."id", NEW."password_changed_at", NEW."has_password", NEW."account_key", NEW."password_hash", NEW."note"));
    END IF;
    IF NOT same THEN RAISE 'the columns have changed since install'; END IF;
    INSERT INTO agent_debug.audit_log (table_name, operation, old, new, changed_secrets) VALUES ('public.users', TG_OP,
        CASE WHEN TG_OP <> 'INSERT' THEN jsonb_object(ARRAY['id']::text[], ARRAY[OLD."id"::text]::text[]) END,
        CASE WHEN TG_OP <> 'DELETE' THEN jsonb_object(ARRAY['id']::text[], ARRAY[NEW."id"::text]::text[]) END,
        CASE TG_OP WHEN 'UPDATE' THEN array_remove(ARRAY[CASE WHEN OLD."password_changed_at"::text IS DISTINCT FROM NEW."password_changed_at"::text THEN 'password_changed_at' END, CASE WHEN CASE WHEN num_nulls(OLD."has_password") = 0 THEN concat(OLD."has_password") END IS DISTINCT FROM CASE WHEN num_nulls(NEW."has_password") = 0 THEN concat(NEW."has_password") END THEN 'has_password' END, CASE WHEN OLD."account_key"::text IS DISTINCT FROM NEW."account_key"::text THEN 'account_key' END, CASE WHEN OLD."password_hash"::text IS DISTINCT FROM NEW."password_hash"::text THEN 'password_hash' END, CASE WHEN OLD."note"::text IS DISTINCT FROM NEW."note"::text THEN 'note' END]::text[], NULL) END);
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    BEGIN
        PERFORM agent_debug.log_altered('public.users', TG_RELID, TG_OP, OLD, NEW, ARRAY['id', 'password_changed_at', 'has_password', 'account_key', 'password_hash', 'note']::text[], ARRAY['password_changed_at', 'has_password', 'account_key', 'password_hash', 'note']::text[], ARRAY[2, 3, 4, 5, 6]::int[]);
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'agent_debug: a write to % was not recorded: %', TG_TABLE_NAME, SQLERRM;
    END;
    RETURN NULL;
END $body$;
DROP TRIGGER IF EXISTS agent_debug_row ON "public"."users";
DROP TRIGGER IF EXISTS agent_debug_statement ON "public"."users";
DROP TRIGGER IF EXISTS agent_debug_truncate ON "public"."users";
CREATE TRIGGER agent_debug_row AFTER INSERT OR UPDATE OR DELETE ON "public"."users" FOR EACH ROW EXECUTE FUNCTION "agent_debug"."log_f2adbc5b9ca2208e"();
CREATE TRIGGER agent_debug_statement BEFORE INSERT OR UPDATE OR DELETE ON "public"."users" FOR EACH STATEMENT
    WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION agent_debug.mark_statement();
CREATE TRIGGER agent_debug_truncate BEFORE TRUNCATE ON "public"."users" FOR EACH STATEMENT
    EXECUTE FUNCTION agent_debug.log_truncate('public.users');
ALTER TABLE "public"."users" ENABLE ALWAYS TRIGGER agent_debug_row, ENABLE ALWAYS TRIGGER agent_debug_statement, ENABLE ALWAYS TRIGGER agent_debug_truncate;
INSERT INTO agent_debug.audited VALUES ('public.users', '"public"."users"', 'log_f2adbc5b9ca2208e', ARRAY['password_changed_at', 'has_password', 'account_key', 'password_hash', 'note']::text[], ARRAY[]::text[])
ON CONFLICT (name) DO UPDATE SET relation = excluded.relation, function = excluded.function, excluded = excluded.excluded, included = excluded.included, installed_at = now();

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
COMMIT;
