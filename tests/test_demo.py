import re
import sys
from pathlib import Path

import psycopg
import pytest

from private_postgres import private_postgres, wheel_binaries
from support import ROOT, absent, run

pytestmark = pytest.mark.cold
DEMO = [sys.executable, ROOT / "examples/demo.py"]


def test_the_demo_shows_the_failed_thread_and_cleans_up():
    shown = run(DEMO, env={"DATABASE_URL": "sqlite:///the-users-own.db"})
    assert "errors: supervisor: KeyError('account_id')" in shown.lines and shown.code == 0
    assert "--thread-id=fd430b56" in shown.line("  open:") and '"ok": false' in shown.line("#3 ")
    assert shown.line("13 times in 13 threads")
    assert not Path(re.search(r"host=(\S+)", shown.out)[1]).exists()


def test_the_shell_has_the_data_live():
    command = "python3 .agents/skills/agent-debug-checkpoint/scripts/debug_checkpoint.py --threads --status interrupted"
    assert "approve_refund" in run([*DEMO, "--shell"], stdin=command).line("  '1711895000.000300'")


def test_binaries_from_the_wheel_run_without_opening_up_any_folder():
    binaries = wheel_binaries() or absent("the Postgres wheel")
    modes = [folder.stat().st_mode for folder in binaries.parents]
    with private_postgres(binaries) as server, psycopg.connect(server.url()) as connection:
        assert connection.execute("SHOW listen_addresses").fetchone() == ("",)
    assert [folder.stat().st_mode for folder in binaries.parents] == modes
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(server.url())
