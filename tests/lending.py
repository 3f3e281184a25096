"""Three days of a lending library's assistant: a real graph on Postgres, with a scripted model and a simulated clock.

Its ordinary traffic is noisy. Each fault that is asked for is planted in it, and `hit` says which threads it reached.
"""

import json
import random
import subprocess
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psycopg
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from support import write_files

HOUR = 3600
DAYS = 3
RELEASES = {"1.0": 0, "1.1": 0.3, "1.2": 0.6}  # each with the share of the time that has passed when it begins
WISHES = {"find": 30, "renew": 22, "reserve": 18, "account": 12, "hours": 12, "waive": 4, "complain": 2, "donate": 0.4}
SCHEMA = """CREATE TABLE holds (ref text PRIMARY KEY, title text, created_at timestamptz);
CREATE TABLE loans (id text PRIMARY KEY, status text, updated_at timestamptz)"""
AFTER_SUCCESS = {
    "find_book": ["We have {0} on the shelves in the main hall.", "Good news, {0} is in stock at two branches."],
    "get_account": ["You have a few books out, and your card is valid.", "Your account is in good order."],
    "renew_loan": ["Renewed! You can keep {0} for three more weeks.", "I have extended {0} until next month for you."],
    "reserve_book": ["A copy of {0} is reserved under your name.", "I put {0} aside, collect it from the front desk."],
    "waive_fine": ["The librarian agreed, so your fine is gone."],
    "log_donation": ["Thank you, please bring the books by."],
}
AFTER_FAILURE = [
    "Sorry, that did not go through for {0}.",
    "Somebody else is waiting for {0}, so it stays due on the old date.",
    "I can't do that for {0} at the moment. Please ask at the desk.",
]
AFTER_NOTHING = ["I could not find {0} in the catalogue.", "We have no copy of {0}, I'm afraid."]


class RateLimitError(Exception):
    pass


class State(MessagesState):
    topic: str
    mood: str
    pages: list
    today: str


class Library:
    def __init__(self, database, folder, seed=0, threads=120, faults=()):
        self.random = random.Random(seed)
        self.faults = set(faults)
        self.hit = defaultdict(set)
        self.folder = Path(folder)
        self.start = self.now = (time.time() // HOUR - DAYS * 24 - 1) * HOUR
        self.log = []
        self.graph = self._graph().compile(database.saver())
        write_files(self.folder, {".env": f"DATABASE_URL={database.url}"})
        with psycopg.connect(database.owner_url, autocommit=True) as self.connection:
            self.connection.execute(SCHEMA)
            self._run(threads)
        write_files(self.folder, {"logs/app.log": "".join(sorted(self.log))})

    def at(self, share):
        return self.start + share * DAYS * 24 * HOUR

    def commit_releases(self):
        """Release 1.2 has a commit that changes find_book."""
        for release, share in RELEASES.items():
            body = "return search(title.split()[1])" if release == "1.2" else "return search(title)"
            files = {"tools.py": f"def find_book(title):\n    {body}\n", "VERSION": release}
            write_files(self.folder, files)
            date = f"@{int(self.at(share)) - 60} +0000"
            script = f"git init -q; git add tools.py VERSION; git commit -qm 'Make {release}'; git tag v{release}"
            who = {"NAME": "test", "EMAIL": "test@example.org", "DATE": date}
            variables = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
            subprocess.run(["sh", "-ec", script], cwd=self.folder, env=variables, check=True)

    def _run(self, threads):
        library = self

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.fromtimestamp(library._passes(0.001), tz)

        ids = SimpleNamespace(time_ns=lambda: int(self._passes(0.001) * 1e9))
        with (
            mock.patch("langgraph.pregel._checkpoint.datetime", Clock),
            mock.patch("langgraph.checkpoint.base.id.time", ids),
            mock.patch("langgraph.checkpoint.base.id._last_v6_timestamp", None),
        ):
            for number, began in enumerate(self._arrivals(threads)):
                self.now = began
                self._converse(f"chat-{number}")

    def _arrivals(self, count):
        """Five times as many by day as by night."""
        hours = range(DAYS * 24)
        chosen = self.random.choices(hours, [5 if 6 <= hour % 24 < 20 else 1 for hour in hours], k=count)
        return sorted(self.start + (hour + self.random.random()) * HOUR for hour in chosen)

    def _converse(self, thread_id):
        self.thread_id = thread_id
        wishes = self.random.choices(list(WISHES), WISHES.values(), k=self.random.choice([1, 1, 2, 3]))
        if self._once("older key", after=0.5):
            wishes = ["grumble", "renew"]
        is_shared = len(wishes) > 1 and self._once("two users", after=0.7)
        for turn, self.wish in enumerate(wishes):
            self.title = f"Volume {self.random.randrange(10_000)}"
            release = max(name for name, share in RELEASES.items() if self.now >= self.at(share))
            user = f"reader-{thread_id}" + ("-b" if turn and is_shared else "")
            config = {"configurable": {"thread_id": thread_id}, "metadata": {"user_id": user, "release": release}}
            self._note("INFO", "turn began")
            try:
                state = self.graph.invoke(
                    {"messages": [("user", f"{self.wish} {self.title}")]}, config, durability="sync"
                )
                if "__interrupt__" in state:
                    self._takes(600)
                    config["metadata"]["user_id"] = "librarian"
                    answer = "false" if self._once("ignored no", after=0.7) else self.random.random() < 0.9
                    self.graph.invoke(Command(resume={"approved": answer}), config, durability="sync")
            except (RateLimitError, ValueError) as error:
                self._note("ERROR", f"turn failed: {error}")
                return
            self._takes(40)

    def _graph(self):
        builder = StateGraph(State)
        for node in (self.sort, self.assist, self.tools, self.opening_hours, self.staff):
            builder.add_node(node.__name__, node)
        builder.add_edge(START, "sort").add_edge("tools", "assist")
        builder.add_conditional_edges("sort", self._route)
        builder.add_conditional_edges("assist", lambda state: "tools" if state["messages"][-1].tool_calls else END)
        return builder

    def sort(self, state):
        self._takes(0.3)
        if self.wish == "grumble":
            return {"topic": "complain", "mood": "angry"}
        return {"topic": self.wish}

    def _route(self, state):
        if state.get("mood") or state["topic"] == "complain":
            return "staff"
        return "opening_hours" if state["topic"] == "hours" else "assist"

    def opening_hours(self, state):
        is_cut = self._once("cut reply", after=0.4)
        pages = [{"title": "Hours", "text": "" if self._during("empty write", 0.7, 1) else "Nine to five. " * 9}]
        today = datetime.fromtimestamp(self.now, UTC).date().isoformat()
        return {
            "pages": pages,
            "today": today,
            **self._reply(state, "We are open from nine to", stop="length" if is_cut else "stop"),
        }

    def staff(self, state):
        return {"messages": [AIMessage("A colleague will write to you.")]}

    def assist(self, state):
        if self.random.random() < 0.015:
            raise RateLimitError("Error code: 429 - too many requests")
        last = state["messages"][-1]
        if last.type == "human":
            self.plan = self._plan()
            if self.wish == "reserve" and self._once("no call", after=0.5):
                return self._reply(state, AFTER_SUCCESS["reserve_book"][0].format(self.title))
        if self.plan:
            call = {"name": self.plan.pop(0), "args": {"title": self.title}, "id": f"call_{len(state['messages'])}"}
            return self._reply(state, "", [call])
        has_failed = last.status == "error" or '"ok": false' in last.content
        wordings = AFTER_FAILURE if has_failed else AFTER_NOTHING if last.content == "[]" else AFTER_SUCCESS[last.name]
        if has_failed and last.name == "renew_loan" and self._once("false success", after=0.2):
            wordings = AFTER_SUCCESS[last.name]
        return self._reply(state, self.random.choice(wordings).format(self.title))

    def _plan(self):
        if self.wish == "account" and self._once("loop", after=0.1):
            return ["get_account"] * 9
        if self.wish == "reserve" and self._once("twice", after=0.8):
            return ["reserve_book"] * 2
        if self.wish == "account" and self.title[-1] < "6" and self._during("unknown tool", 0.8, 1):
            return ["account_info"]
        if self.wish == "renew" and self._during("skipped check", 0.6, 1):
            return ["renew_loan"]
        tools = {"find": "find_book", "renew": "get_account renew_loan", "reserve": "reserve_book"}
        return {**tools, "account": "get_account", "waive": "waive_fine", "donate": "log_donation"}[self.wish].split()

    def _reply(self, state, text, calls=(), stop="stop"):
        self._takes(1.2)
        given = 900 + sum(len(message.text) for message in state["messages"]) // 4
        usage = {"input_tokens": given, "output_tokens": 30, "total_tokens": given + 30}
        usage["input_token_details"] = {"cache_read": 768 if self.random.random() < 0.8 else 0}
        about = {"model_name": "gpt-4.1-mini", "finish_reason": stop}
        return {"messages": [AIMessage(text, tool_calls=list(calls), usage_metadata=usage, response_metadata=about)]}

    def tools(self, state):
        (call,) = state["messages"][-1].tool_calls
        name = call["name"]
        if name not in AFTER_SUCCESS:
            refusal = f"Error: {name} is not a valid tool, try one of [{', '.join(AFTER_SUCCESS)}]."
            return {"messages": [ToolMessage(refusal, tool_call_id=call["id"], name=name, status="error")]}
        result = getattr(self, name)()
        self._takes(0.4)
        return {"messages": [ToolMessage(json.dumps(result), tool_call_id=call["id"], name=name)]}

    def find_book(self):
        if self.random.random() < 0.5 and self._during("crash", 0.6, 1):
            raise ValueError("a title needs two words")
        if self._during("empty results", 0.15, 0.4) or self.random.random() < 0.08:
            return []
        copies = 4000 if self._once("huge result", after=0.45) else self.random.randint(1, 5)
        return [{"title": self.title, "branch": "Main hall"}] * copies

    def get_account(self):
        if self.random.random() < 0.03:
            self._note("WARNING", "the card service timed out, retrying")
        return {"card": "valid", "books_out": int(self.title[-1]) % 4}

    def renew_loan(self):
        if self.random.random() < 0.15:
            return {"ok": False, "error": "another reader has a hold on it"}
        loan = f"L-{self.random.randrange(10**7)}"
        self.connection.execute("INSERT INTO loans VALUES (%s, 'renewed', to_timestamp(%s))", [loan, self.now])
        return {"ok": True, "loan": loan}

    def reserve_book(self):
        if self._during("slow", 0.45, 1):
            self._takes(9)
        ref = f"H-{self.random.randrange(10**7)}"
        if not self._once("lost row", after=0.3):
            self.connection.execute("INSERT INTO holds VALUES (%s, %s, to_timestamp(%s))", [ref, self.title, self.now])
        return {"ok": True, "ref": ref}

    def waive_fine(self):
        return {"ok": bool(interrupt({"approve": "waive the fine"})["approved"])}

    def log_donation(self):
        return {"ok": True}

    def _once(self, fault, after):
        """In the first thread that comes here after that share of the time, and has no such fault of its own."""
        is_free = not any(self.thread_id in threads for threads in self.hit.values() if len(threads) == 1)
        return is_free and fault not in self.hit and self._during(fault, after, 1)

    def _during(self, fault, start, end):
        if fault not in self.faults or not self.at(start) <= self.now <= self.at(end) + (HOUR if end == 1 else 0):
            return False
        self.hit[fault].add(self.thread_id)
        return True

    def _takes(self, usual):
        self._passes(usual * self.random.lognormvariate(0, 0.5))

    def _passes(self, seconds):
        self.now += seconds
        return self.now

    def _note(self, level, text):
        moment = datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds")
        self.log.append(f"{moment} {level} library: {text} thread={self.thread_id}\n")
