from pathlib import Path

import pytest

from _shared.database_urls import parse_address
from _shared.errors import Unreadable
from _shared.postgres import Postgres
from _shared.settings import Setting


def test_a_session_is_read_only_unprepared_and_leaves_no_setting_behind(database):
    session = Postgres(parse_address(Setting(database.owner_url, "--db", Path())), timeout=7)
    session.use_schema("elsewhere")
    for _ in range(10):
        assert session.query("SELECT current_setting('statement_timeout')") == [("7s",)]
    assert session.query("SELECT count(*) FROM pg_prepared_statements") == [(0,)]
    with pytest.raises(Unreadable, match="read-only"):
        session.query("CREATE TABLE public.t ()")
    session.release()
    assert (
        session.connection.execute(
            "SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'"
        ).fetchall()
        == []
    )
    session.close()
