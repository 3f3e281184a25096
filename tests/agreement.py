"""One question has one answer: in every skill, in text, JSON and HTML, and from an export or an index.

The skills are compared with each other here. Each reader's own tests compare one of them with the truth.
"""

import html
import re
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from indexed import without_index_and_ages
from support import ENVIRONMENT, call

EVERYTHING = "--limit", 100_000
# What says how or when a source was read, and not what is in it.
OF_THE_READING = {"source", "skipped", "warnings", "notes", "cannot_tell", "command", "now", "rate", "tool_list"}
EVENTS = "SELECT thread_id, kind, outcome, input_tokens, output_tokens FROM events"


class Skills:
    """On one source."""

    def __init__(self, *flags):
        self.flags = flags
        self._data = {}

    def data(self, topic, *more):
        if (topic, more) not in self._data:
            self._data[topic, more] = self.text(topic, *more, "--json").data
        return self._data[topic, more]

    def text(self, topic, *more):
        without_graph = ["--no-graph"] if topic in ("tool-calls", "checkpoint", "resume", "trace") else []
        return call(topic, *self.flags, *without_graph, *more)

    def statuses(self):
        found = self.data("search", *EVERYTHING)["threads"]
        return {thread["thread_id"]: thread["status"] for thread in found}

    def some_threads(self):
        """Two of each status."""
        by_status = {}
        for thread_id, status in self.statuses().items():
            by_status.setdefault(status, []).append(thread_id)
        return [(thread_id, status) for status, ids in by_status.items() for thread_id in ids[:2]]

    def events(self, thread_id=None):
        answer = self.data("search", "--sql", EVENTS, *EVERYTHING)
        rows = [dict(zip(answer["columns"], row, strict=True)) for row in answer["rows"]]
        return [row for row in rows if thread_id in (None, row["thread_id"])]


def assert_skills_agree(*flags, has_checkpoints=False):
    skills = Skills(*flags)
    assert skills.statuses()
    assert_same_counts(skills)
    for thread_id, status in skills.some_threads():
        assert_same_thread(skills, thread_id, status)
    if has_checkpoints:
        listed = skills.data("checkpoint", "--threads", *EVERYTHING)["threads"]
        assert {thread["thread_id"]: thread["status"] for thread in listed} == skills.statuses()
    assert_same_from_an_export(skills)
    assert_same_from_an_index(skills)
    return skills


def assert_same_from_an_index(skills):
    """The second round has the facts that the first one kept."""
    questions = [(topic,) for topic in ("failures", "tokens", "loops", "latency", "tool-calls")]
    questions += [("search", "--sql", EVENTS, *EVERYTHING), ("search", "--find", "error")]
    plain = [without_index_and_ages(skills.data(*question) | {"rate": None}) for question in questions]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(ENVIRONMENT, XDG_CACHE_HOME=cache):
        assert skills.text("search", "--index-encrypted", "--json").data["index"]["threads"]
        for question, expected in [*zip(questions, plain, strict=True), (questions[0], plain[0])]:
            indexed = skills.text(*question, "--json").data
            assert indexed["index"]["refreshed"] == 0, question
            assert without_index_and_ages(indexed | {"rate": None}).splitlines() == expected.splitlines(), question


def assert_same_counts(skills):
    events = skills.events()
    outcomes = outcomes_of(events)
    calls = skills.data("tool-calls")
    assert +Counter(calls["outcomes"]) == outcomes
    assert calls["calls"] == outcomes.total()
    assert first_number(skills.text("tool-calls").line("calls:")) == outcomes.total()
    assert skills.data("loops")["calls"] == outcomes.total()
    assert first_number(skills.text("loops").line("calls:")) == outcomes.total()

    failures = skills.data("failures", *EVERYTHING)
    assert failures["thread_count"] == len(skills.statuses())
    assert failures["failure_count"] == sum(group["count"] for group in failures["groups"])
    assert first_number(skills.text("failures").line("failures:")) == failures["failure_count"]
    of_calls = [group for group in failures["groups"] if group["tool"] and group["kind"] != "stopped"]
    assert sum(group["count"] for group in of_calls) == outcomes["error"]

    if spent := tokens_of(events):
        tokens = skills.data("tokens")["tokens"]
        assert (tokens["input"] or 0, tokens["output"] or 0) == spent
        assert first_number(skills.text("tokens").line("tokens:")) == spent[0]


def assert_same_thread(skills, thread_id, status):
    events = skills.events(thread_id)
    chosen = f"--thread-id={thread_id}"
    data = skills.data("transcript", chosen)
    assert data["status"] == status
    if any(other.startswith(f"{thread_id}/") for other in skills.statuses()):
        return  # a transcript has its subagents' events too
    (hit,) = skills.data("search", chosen)["threads"]
    assert hit["turns"] == data["turns"]
    assert skills.data("tokens", chosen)["model_calls"] == data["model_calls"]
    assert data["event_count"] == len(events)
    assert +Counter(data["outcomes"]) == outcomes_of(events)
    assert (data["tokens"]["input"] or 0, data["tokens"]["output"] or 0) == (tokens_of(events) or (0, 0))

    text = skills.text("transcript", chosen)
    with tempfile.TemporaryDirectory() as folder:
        assert skills.text("transcript", chosen, "--html", Path(folder, "page.html")).code == 0
        page = html.unescape(re.sub(r"<[^>]*>", "", Path(folder, "page.html").read_text()))
    assert text.line("ended:").startswith(f"ended: {status}")
    assert f"Ended: {status}" in page
    for mark in {mark for turn in data["marks"] for mark in turn["marks"]}:
        assert mark in text.line("marks:")
        assert mark in page


def assert_same_from_an_export(skills):
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.jsonl")
        assert skills.text("search", "--export", export).code == 0
        flags = list(skills.flags)
        backend = flags[flags.index("--backend") :][:2] if "--backend" in flags else []  # its git names commits
        again = Skills("--file", export, *backend)
        assert again.statuses() == skills.statuses()
        for topic in ("failures", "tool-calls", "loops", "tokens", "latency"):
            exported, original = (dict(leaves_of(source.data(topic, *EVERYTHING))) for source in (again, skills))
            assert exported == original, (topic, sorted(exported.items() ^ original.items(), key=str)[:6])
        for topic in ("failures", "tool-calls", "loops"):
            check = "--check", "--since", "2000-01-01"
            assert again.text(topic, *check).code == skills.text(topic, *check).code, topic


def outcomes_of(events):
    return Counter(event["outcome"] for event in events if event["kind"] == "tool")


def tokens_of(events):
    """Input and output, if any event has them."""
    if all(event["input_tokens"] is None for event in events):
        return None
    return tuple(sum(event[name] or 0 for event in events) for name in ("input_tokens", "output_tokens"))


def first_number(line):
    found = re.search(r"\bnone\b|\d[\d,]*", line)[0]
    return 0 if found == "none" else int(found.replace(",", ""))


def leaves_of(data, path=""):
    if isinstance(data, dict):
        for key in data.keys() - OF_THE_READING:
            yield from leaves_of(data[key], f"{path}.{key}")
    elif isinstance(data, list):
        for place, item in enumerate(data):
            yield from leaves_of(item, f"{path}[{place}]")
    else:
        yield path, data
