from support import call


def test_format_1_opens_whole_and_goes_on_working(database):
    database.restore("../own_schema/format_1")

    def skill(*words):
        return call(*words, "--db", database.owner_url)

    for command in ("locks setup", "monitor setup", "db-writes install --table orders"):
        assert skill(*command.split()).code == 0
    (lock,) = skill("locks", "show", "--json").data["locks"]
    assert (lock["name"], lock["owner_id"], lock["skipped_ticks"]) == ("night", "a1", 1)
    assert "'exported'" in skill("monitor").line("progress:")
    (write,) = skill("db-writes", "show", "--json").data["writes"]
    database.sql(skill("db-writes", "undo-sql", "--write", write["id"]).out)
    assert database.sql("SELECT DISTINCT status FROM orders") == [("open",)]
    _, approver = database.role("approver", "postgres")
    assert call("db-writes", "approve", "--id", 1, "--db", approver).code == 0
    assert [it["operation"] for it in skill("db-writes", "show", "--json").data["writes"]] == [
        "DELETE",
        "UPDATE",
        "UPDATE",
    ]
