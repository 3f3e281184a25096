import ast
import sys
import textwrap
import time
from datetime import UTC, date, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from support import script_of

sys.path.append(str(script_of("regressions").parent))
from regression_check import clock

MOMENT = datetime(2021, 3, 4, 23, 6, 7, 123456, UTC)
SECONDS = 1614899167.123456  # date -u -d '2021-03-04 23:06:07' +%s
IN_TOKYO = datetime(2021, 3, 5, 8, 6, 7, 123456)


@pytest.fixture(autouse=True)
def real_time(monkeypatch):
    """Sets the clock in Tokyo. Time really passes only when a test adds to `passed`."""
    real = SimpleNamespace(passed=0.0)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        patch.setattr(clock, "monotonic", lambda: 500.5 + real.passed)
        patch.setattr(clock, "_setting", None)
        time.tzset()
        clock.set_clock(MOMENT)
        yield real
    time.tzset()


def names_after(source):
    names = {"__name__": "builtins"}
    exec(compile(clock.with_clock(ast.parse(textwrap.dedent(source))), "made.py", "exec"), names)
    return names


@pytest.mark.parametrize(
    ("imports", "reading", "expected"),
    [
        ("from datetime import *", "datetime.now(UTC)", MOMENT),
        ("from datetime import *", "datetime.now(tz=timezone(timedelta(hours=2))).hour", 1),
        ("import datetime", "datetime.datetime.now()", IN_TOKYO),
        ("import datetime as dt", "dt.datetime.today()", IN_TOKYO),
        ("from datetime import datetime as D", "D.utcnow()", MOMENT.replace(tzinfo=None)),
        ("from datetime import date", "date.today()", date(2021, 3, 5)),
        ("from datetime import datetime; ask = datetime.now", "ask()", IN_TOKYO),
        ("from datetime import datetime", "getattr(datetime, 'now')()", IN_TOKYO),
        ("from datetime import datetime", "f'{datetime.now():%H:%M}'", "08:06"),
        ("import time", "time.time()", SECONDS),
        ("import time as t", "t.time_ns()", 1614899167123456000),
        ("from time import monotonic as ticks", "ticks()", SECONDS),
        ("from time import *", "perf_counter()", SECONDS),
        ("from timeit import default_timer", "default_timer()", SECONDS),
        ("import time", "time.strftime('%d %H')", "05 08"),
        ("import time", "time.gmtime()[:4]", (2021, 3, 4, 23)),
        ("import time", "time.localtime().tm_hour", 8),
        ("import time", "time.ctime()", "Fri Mar  5 08:06:07 2021"),
        ("import time", "time.asctime()", "Fri Mar  5 08:06:07 2021"),
        ("import time", "time.strftime('%Y', time.gmtime(0))", "1970"),
        ("import time\nclass Timer: ask = time.time", "Timer().ask()", SECONDS),
        ("class Mine:\n    time = 3\n    def now(self): return 4", "Mine.time + Mine().now()", 7),
        ("from datetime import time", "time(1, 2).isoformat()", "01:02:00"),
        ("from datetime import datetime", "datetime.now().time().hour", 8),
        ("import datetime\nclass Mine(datetime.datetime): pass", "type(Mine.now()).__name__", "Mine"),
    ],
)
def test_readings(imports, reading, expected):
    value = names_after(f"{imports}\nvalue = {reading}")["value"]
    assert value == expected
    assert type(value) is type(expected)


def test_a_default_factory_reads_the_time_of_each_step():
    names = names_after("""
        import dataclasses, time
        from datetime import datetime
        from typing import Annotated
        from pydantic import BaseModel, Field

        @dataclasses.dataclass
        class Note:
            at: float = dataclasses.field(default_factory=time.time)

        class Ticket(BaseModel):
            opened: datetime = Field(default_factory=datetime.now)
            seen: Annotated[datetime, Field(default_factory=datetime.now)]
    """)
    clock.set_clock((MOMENT + timedelta(days=1)).astimezone(timezone(timedelta(hours=-5))))
    assert names["Note"]().at == SECONDS + 86400
    assert names["Ticket"]().model_dump() == dict.fromkeys(("opened", "seen"), IN_TOKYO + timedelta(days=1))


@pytest.mark.parametrize(("passed", "whole"), [(0.99, 0), (1, 1), (23.7, 23)])
def test_only_whole_seconds_pass(real_time, passed, whole):
    real_time.passed = passed
    assert names_after("import time; value = time.time()")["value"] == SECONDS + whole


def test_other_code_keeps_the_real_clock():
    assert names_after("import email.utils; value = email.utils.localtime()")["value"].year > MOMENT.year
