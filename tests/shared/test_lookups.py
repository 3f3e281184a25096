import contextlib
import random

import pytest

from _shared.checks.effects.calls import _ids_in, shape_of
from _shared.databases import connect_postgres
from _shared.databases.lookups import Lookups, business_tables
from _shared.settings import find_backend
from support import write_files

TABLE = 'CREATE TABLE "odd %s" ("a%b" {} {}, data jsonb); INSERT INTO "odd %s" VALUES (%(value)s, \'{{"k%": "v-1"}}\')'


@pytest.fixture
def lookups(database):
    with contextlib.ExitStack() as exits:
        yield Lookups(connect_postgres(find_backend({"db": database.url}), exits))


@pytest.mark.parametrize("index", ["PRIMARY KEY", ""])
@pytest.mark.parametrize(
    ("kind", "value"),
    [("smallint", "7"), ("numeric", "7"), ("char(5)", "A-1"), ("uuid", "6fa459ea-ee8a-3ca4-894e-db77e160355e")],
)
def test_any_name_and_any_value_can_be_looked_up(database, lookups, kind, value, index):
    database.sql(TABLE.format(kind, index).replace("%(value)s", f"'{value}'"))
    (table,) = lookups.tables
    asked = [value, "99999999999", "9" * 30, "x'; --", "\0", "\ud800"]
    assert list(lookups.rows(table, "a%b", asked, most=1)) == [value]
    assert lookups.columns_holding(table, ["a%b"], [*asked, "v-1"]) == {"a%b": {value}, "data.k%": {"v-1"}}


def test_only_what_the_role_may_read_is_listed(database, lookups):
    database.sql("CREATE TABLE whole (id int PRIMARY KEY); CREATE TABLE hidden (id int)")
    database.sql("CREATE TABLE part (id int REFERENCES whole, salary int); CREATE VIEW seen AS TABLE whole")
    database.sql(f"REVOKE ALL ON hidden, part FROM {database.name}_reader; GRANT SELECT (id) ON part TO PUBLIC")
    part, whole = lookups.tables
    assert (list(part.columns), part.has_versions) == (["id"], False)
    assert part.references == (("id", whole.oid, "id"),)
    assert (whole.unique, whole.has_versions) == ({"id"}, True)


def test_the_runtimes_tables_are_no_business_tables(database, lookups):
    database.saver()
    database.sql('CREATE TABLE tools (name text, price int); CREATE TABLE spent ("inputTokens" int)')
    assert [table.relation for table in business_tables(find_backend(), lookups)] == ["tools"]


def test_a_discovery_is_switched_off_by_the_stronger_file(tmp_path):
    write_files(tmp_path, {"pyproject.toml": '[tool.agent-debug]\ntraces = "a"\ngit = false\napp-log = false'})
    write_files(tmp_path, {"agent-debug.toml": "traces = false\ngit = true\naudit.table = false"})
    backend = find_backend()
    assert backend.switched_off == {"traces", "app_log", "audit.table"}
    assert (backend.get("traces"), backend.get("audit"), backend.warnings) == (None, {}, ())


def test_an_id_is_found_whole_in_any_sentence():
    chance = random.Random(26)
    for _ in range(500):
        key = chance.choice(["", "BK-", "re_"]) + "".join(chance.choices("0123456789abcXY", k=5)) + "7"
        before = chance.choice(["Booked ", "Ticket #", "id: ", "(", "Nr. '", "ref="])
        after = chance.choice(["", ".", ", thanks", ")", "' is done", ". It costs 12.50 at 10:30."])
        assert [value for _, value in _ids_in(f"Good. {before}{key}{after}")] == [key]


def test_keys_of_one_kind_have_one_shape():
    assert shape_of("RF-12AB") == shape_of("RF-9") != shape_of("CR-9")
    assert shape_of("6fa459ea-ee8a") == shape_of("12345678-1234")


def test_only_so_many_small_tables_are_scanned(database, lookups, monkeypatch):
    monkeypatch.setattr("_shared.databases.lookups._MOST_SWEPT", 1)
    for name in "ab":
        database.sql(f"CREATE TABLE {name} (id text PRIMARY KEY, note text); INSERT INTO {name} VALUES ('k-1', 'n-1')")
    held = [lookups.columns_holding(table, ["id", "note"], ["k-1", "n-1"]) for table in lookups.tables]
    assert held == [{"id": {"k-1"}, "note": {"n-1"}}, {"id": {"k-1"}}]
    assert lookups.notes()[0].startswith("1 table searched by index only")
