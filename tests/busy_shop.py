"""Days of a small shop's healthy traffic, as a log of calls and an application's log. Tests add an incident."""

import math
import random
from datetime import UTC, datetime
from pathlib import Path

from logs import write_lines
from support import call

MONDAY = datetime(2025, 3, 3, tzinfo=UTC).timestamp()  # so long ago that the end of the records is no outage
MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR
KINDS = {"silence", "stuck lock", "unended run", "log pattern", "logged error", "trouble in a write"}
NAMES = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo", "Kit", "Lu", "Mo", "Ned", "Oz", "Pia", "Rex"]


def at(day, hour=0):
    return MONDAY + day * DAY + hour * HOUR


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


def traceback(function, exception):
    return f'\nTraceback (most recent call last):\n  File "/srv/shop/tools.py", line 7, in {function}\n{exception}'


class Shop:
    def __init__(self, seed=0, days=4, chats_a_day=100):
        self.chance = random.Random(seed)
        self.end = at(days)
        self.calls = []
        self.lines = []  # the time, and what follows it
        for time in self.arrivals(chats_a_day):
            self._chat(time)
        for number in range(days * 96):
            self._tick(MONDAY + number * 15 * MINUTE + self.chance.uniform(0, 3))
        for day in range(days):
            self.say(at(day, 14.1), f"INFO deploy started shop 1.{day}.0")
            self.say(at(day, 14.1), "WARNING shop.settings the setting CACHE is deprecated")
            for place in range(20):
                self.say(at(day, 3) + place * 40, f"WARNING shop.backup skipping the open file {place}.db")
        for time in range(int(MONDAY), int(at(days / 2)), 10 * MINUTE):
            self.say(time, 'INFO uvicorn.access 10.0.0.1:4312 - "GET /health HTTP/1.1" 200')
        for time in self.arrivals(10):
            self.say(time, "ERROR shop.metrics push was rejected")
        for time in self.arrivals(0.5):
            self.say(time, "ERROR shop.cache no answer" + traceback("fetch", "TimeoutError: timed out"))

    def arrivals(self, a_day):
        """Busy by day, quiet at night, and no day like another."""
        levels = [self.chance.lognormvariate(0, 0.2) for _ in range(round((self.end - MONDAY) / DAY))]
        time = MONDAY
        while (time := time + self.chance.expovariate(2 * a_day / DAY)) < self.end:
            day, part = divmod((time - MONDAY) / DAY, 1)
            if self.chance.random() < levels[int(day)] * (0.03 + 0.9 * math.sin(math.pi * part) ** 4):
                yield time

    def say(self, time, text):
        self.lines.append((time, text))

    def calls_of(self, tool, since=0):
        return [made for made in self.calls if made["tool"] == tool and made["time"] >= since]

    def say_inside(self, made, text):
        self.say(made["time"] + made["seconds"] / 2, text.format(order=made["arguments"]["order"], **made))

    def drop(self, start, end, threads=None, lines=None):
        """Those whose id begins so, and those that have these words."""
        if threads is not None:
            self.calls = [c for c in self.calls if not (start <= c["time"] < end and c["run_id"].startswith(threads))]
        if lines is not None:
            self.lines = [(time, text) for time, text in self.lines if not (start <= time < end and lines in text)]

    def write(self, hours_ahead=0):
        write_lines(sorted(self.calls, key=lambda made: made["time"]), "calls.jsonl")
        stamped = (f"{iso(time + hours_ahead * HOUR + 1e-4)[:23]} {text}\n" for time, text in sorted(self.lines))
        Path("app.log").write_text("".join(stamped))
        Path("agent-debug.toml").write_text('activity.files = "calls.jsonl"')

    def review(self, *flags, hours_ahead=0):
        self.write(hours_ahead)
        return call("monitor", "--review", "--json", *flags).data

    def _call(self, thread_id, time, tool):
        seconds = self.chance.lognormvariate(-0.5, 0.5)
        arguments = {"order": f"A-{self.chance.randrange(10**5, 10**6)}"}
        made = {"run_id": thread_id, "time": time, "tool": tool, "arguments": arguments, "seconds": seconds}
        self.calls.append(made | {"result": "ok"})
        return made

    def _chat(self, time):
        chance = self.chance
        thread_id = f"web-{chance.getrandbits(40):010x}"
        read = self._call(thread_id, time, chance.choice(["get_order", "order_status"]))
        if chance.random() < 0.1:
            self.say_inside(read, "WARNING shop.http timeout for {order}, retrying thread={run_id}")
        time += read["seconds"] + 1
        if chance.random() < 0.1:
            self.say(time - 0.5, f"WARNING shop.llm status=500 attempt=1, retrying thread={thread_id}")
        if chance.random() < 0.3:
            write = self._call(thread_id, time, "refund_order")
            self.say_inside(write, "INFO shop.mail receipt sent for {order}")
            if chance.random() < 0.1:
                self.say_inside(write, "WARNING shop.bank status=429 for {order}, retrying")
        if chance.random() < 0.1:
            self.say(time, f"WARNING shop.people nobody is called {chance.choice(NAMES)} {chance.choice(NAMES)}")
        if time > at(2):
            self.say(time, "INFO shop.hints showed the new hint")
        self.say(time, f"INFO shop.chat turn ok thread={thread_id} ms={chance.randrange(5000)}")

    def _tick(self, time):
        if self.chance.random() < 0.01:
            self.say(time, "INFO shop.worker skipped: another run is active")
            return
        thread_id = f"job-{self.chance.getrandbits(40):010x}"
        self._call(thread_id, time, "list_work")
        self.say(time + 1, f"INFO shop.worker round {thread_id} done")


def leads(reviewed):
    """Of the log and the silences, in any item."""
    return [lead for item in reviewed["findings"] for lead in (item, *item["also"]) if lead["kind"] in KINDS]


def only_lead(reviewed):
    (lead,) = leads(reviewed)
    return lead


def reasons(reviewed, name):
    return [unchecked["reason"] for unchecked in reviewed["not_checked"] if unchecked["name"] == name]
