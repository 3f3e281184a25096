"""Both versions really run. A line that ends in `# !` is one that a reader of the change would call untested."""

import ast
import importlib
import importlib.machinery
import random
import re
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from random_programs import program
from support import script_of, write_files

sys.path.append(str(script_of("regressions").parent))
from regression_check.marks import marked, take
from regression_check.unreached import UnreachedLine, Untested, untested

BACKEND = {
    "src/shop/__init__.py": "from .settings import RETRIES as TRIES\n",
    "src/shop/library.py": """
        def tool(function):
            return function

        def create_agent(tools, system_prompt):
            return lambda: system_prompt

        def with_structured_output(schema):
            return schema
    """,
    "src/shop/settings.py": """
        import os

        def _from_environment():
            return int(os.environ.get("NO_SUCH_CAP", 40))

        REFUND_LIMIT = 3000
        RETRIES = 2
        CAP = _from_environment()
        BY_NAME = {
            "refund": 11,
            "steps": 12,
        }

        class Options:
            currency: str = "EUR"
            window: int = 6

        options = Options()
    """,
    "src/shop/prompts.py": '''
        STYLE = "Be brief."
        BOOKING = f"""{STYLE}
        You manage appointments.
        Offer three slots."""
        RARE = (
            "Apologise first. "
            "Then offer a voucher. "
            "Never promise a date."
        )
        BY_LOOKUP = "Greet the customer by name."
    ''',
    "src/shop/tools.py": '''
        from . import settings
        from .library import tool

        @tool
        def refund(amount: int, reason: str = "faulty"):
            """Pays money back.

            Ask for the receipt.
            """
            if amount > settings.REFUND_LIMIT + settings.CAP + settings.BY_NAME["refund"]:
                return "too much"
            amount = abs(amount)
            return settings.options.currency

        def look_up(order):
            """Finds an order."""
            return order

        TOOLS = [refund, look_up]
    ''',
    "src/shop/graph.py": '''
        import shop.settings
        from shop import TRIES, prompts
        from shop.library import *
        from shop.settings import options
        from shop.tools import TOOLS

        class State(dict):
            """The state."""
            intent: str
            voucher: str

        class Labels:
            """What the customer wants."""
            mood: str

        agent = create_agent(TOOLS, system_prompt=prompts.BOOKING)
        labeller = with_structured_output(Labels)

        def answer(state: State):
            """Answers."""
            REFUND_LIMIT = shop.settings.BY_NAME["steps"] + TRIES + options.window
            state["keys"] = [key for key in state.get("keys", ()) if key]
            try:
                text = agent() + getattr(prompts, "BY_LOOKUP")
            except KeyError:
                text = prompts.RARE
            return {"text": text, "limit": REFUND_LIMIT or 5}

        def route(state: State):
            if state["intent"] == "human":
                return "handoff"
            elif state["intent"] == "billing":
                return "billing"
            else:
                return "faq" if state else "nothing"

        graph = []
        graph.append(answer)
        graph.append(route)
        graph.append(lambda state: "end")
    ''',
}
BACKEND = {name: textwrap.dedent(text) for name, text in BACKEND.items()}


def marks_of(folder):
    """Loads the graph, and runs its node and its router on one state."""

    def source_to_code(_, source, path):
        return compile(marked(ast.parse(source), str(Path(path).relative_to(folder))), path, "exec")

    with (
        mock.patch.object(importlib.machinery.SourceFileLoader, "source_to_code", source_to_code),
        mock.patch.object(sys, "path", [str(folder / "src")]),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.dict(sys.modules),
    ):
        take()
        for step in importlib.import_module("shop.graph").graph[:2]:
            step({"intent": "other"})
    return take()


@pytest.fixture
def change(tmp_path):
    """Takes pairs of an old text and a new one. Gives the result, and the lines that the new texts flag."""

    def change(*edits, files=(), shown=""):
        after = {**BACKEND, **dict(files)}
        for old_text, new_text in zip(edits[::2], edits[1::2], strict=True):
            (name,) = [name for name, text in after.items() if old_text in text]
            after[name] = after[name].replace(old_text, new_text)
        old, new = write_files(tmp_path / "old", BACKEND), write_files(tmp_path / "new", after)
        changed = [name for name in after if after[name] != BACKEND.get(name)]
        result = untested(old, new, changed, marks_of(old), marks_of(new), shown, ["graph"])
        lines = ((name, *line) for name in sorted(after) for line in enumerate(after[name].split("\n"), 1))
        return result, [(name, number) for name, number, text in lines if text.endswith("# !")]

    return change


TRY = BACKEND["src/shop/graph.py"].partition("if key]\n")[2].partition("    return {")[0]
LOOK_UP = 'def look_up(order):\n    """Finds an order."""\n    return order\n'
EDITS = {
    "a branch that ran": (1, '"faq" if', '"help" if'),
    "a branch that did not": (1, 'return "billing"', 'return "invoices"  # !'),
    "a condition that ran": (1, '== "human"', 'in ("human", "angry")'),
    "a new elif": (2, "    elif state", '    elif state.get("vip"):\n        return "vip"  # !\n    elif state'),
    "the other side of a choice": (1, '"nothing"', '"none"  # !'),
    "a fallback after or": (1, "or 5}", "or 6}  # !"),
    "a filter with nothing to filter": (1, "if key]", "if not key]  # !"),
    "a lambda that was never called": (1, '"end")', '"stop")  # !'),
    "a handler that was never entered": (1, "except KeyError:", "except LookupError:  # !"),
    "a tool's body": (1, "abs(amount)", "round(amount)  # !"),
    "a tool's default": (1, '"faulty"):', '"late"):  # !'),
    "a tool's decorator": (1, "@tool\n", "@tool\n@staticmethod  # !\n"),
    "a limit that only a tool reads": (1, "= 3000", "= 5000  # !"),
    "a helper that only makes such a limit": (1, "40))", "41))  # !"),
    "a constant under another name": (1, "RETRIES = 2", "RETRIES = 3"),
    "an entry that only a tool reads": (1, ": 11,", ": 21,  # !"),
    "an entry that a node reads": (1, ": 12,", ": 22,"),
    "a field that only a tool reads": (1, '"EUR"', '"GBP"  # !'),
    "a field that a node reads": (1, "int = 6", "int = 7"),
    "a key of the state that a router reads": (1, "intent: str", "intent: str | None"),
    "a key of the state that nothing reads": (1, "voucher: str", "voucher: int  # !"),
    "a part of an agent's prompt": (1, "Be brief.", "Be thorough."),
    "two lines of an agent's prompt": (2, "manage appointments.\nOffer three", "cancel appointments.\nOffer two"),
    "one line of a prompt that is not used": (1, 'a voucher. "', 'a refund. "  # !'),
    "a prompt that is looked up by name": (1, 'by name."', 'by title."  # !'),
    "the graph's shape": (1, "graph.append(route)\n", "graph.append(route)\ngraph.append(None)\n"),
    "an import that nothing uses": (1, "import os\n", "import os, sys\n"),
    "an import for a tool": (
        2,
        "from . import settings",
        "from . import settings, prompts  # !",
        "abs(amount)",
        "prompts  # !",
    ),
    "a new function that nothing calls": (2, "graph = []", "def later():  # !\n    return 1  # !\ngraph = []"),
    "a node's docstring": (0, '"""Answers."""', '"""Replies."""'),
    "the state's docstring": (0, "The state.", "What the nodes share."),
    "a plain function's docstring, as a tool": (1, 'an order."""', 'a parcel."""  # !'),
    "a schema's docstring": (1, 'wants."""', 'needs."""  # !'),
    "the text under a schema's field": (1, "mood: str\n", 'mood: str\n    "In one word."  # !\n'),
    "comments and layout": (0, "amount = abs(amount)", "# Never below 0.\n\n    amount = abs(\n  (amount),\n)"),
    "other quotes": (0, '"Apologise first. "\n    "Then', "'Apologise ' 'first. ' \"Then"),
    "types for a checker": (1, "import os\n", "import os, typing\nif typing.TYPE_CHECKING:\n    import json\n"),
    "a function that moved in its file": (0, LOOK_UP, "", "@tool\n", f"{LOOK_UP}@tool\n"),
    "a function that moved to another": (
        1,
        LOOK_UP,
        "from .library import look_up\n",
        "def tool(",
        f"{LOOK_UP}def tool(",
    ),
    "a renamed router": (2, "def route(", "def choose(", "append(route)", "append(choose)"),
    "a block that became a helper": (
        5,
        TRY,
        "    text = _text()\n",
        "def answer(",
        f"def _text():\n{TRY}    return text\n\ndef answer(",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_edits(change, name):
    count, *edits = EDITS[name]
    result, flagged = change(*edits)
    assert [(line.file, line.line) for line in result.lines] == flagged
    assert result.changed == count


@pytest.mark.parametrize(
    ("old_text", "new_text", "shown"),
    [
        ("Ask for the receipt.", "Ask for a photo.", r'"description": "Pays money back.\n\nAsk for a photo."'),
        ("    Ask for the receipt.\n", "", "-Ask for the receipt."),
        ('"faulty"):', '"late"):', '{"name": "refund", "reason": {"default": "late"}}'),
        ("mood: str", "mood: str\n    language: str", '"language": {"type": "string"}'),
        ("by name.", "by caf\u00e9.", r"+Greet the customer by caf\u00e9."),
    ],
)
def test_what_a_model_reads_is_reached_when_a_difference_shows_it(change, old_text, new_text, shown):
    assert len(change(old_text, new_text, shown="Ask for the refund, by name")[0].lines) == 1
    assert change(old_text, new_text, shown=shown)[0] == Untested(1, [], [])


def test_a_line_that_was_sent_in_another_prompt_is_not_reached(change):
    edits = (
        "You manage",
        "Write in plain English.\nYou manage",
        '    "Then',
        '    "Write in plain English. "  # !\n"Then',
    )
    result, flagged = change(*edits, shown="+Write in plain English.")
    assert [(line.file, line.line) for line in result.lines] == flagged


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("    amount = abs(amount)\n", Untested(1, [UnreachedLine("src/shop/tools.py", 13, "refund", True)], [])),
        ('    "Then offer a voucher. "\n', Untested(1, [UnreachedLine("src/shop/prompts.py", 8, None, True)], [])),
        (
            '    elif state["intent"] == "billing":\n        return "billing"\n',
            Untested(2, [UnreachedLine("src/shop/graph.py", 34, "route", True)], []),
        ),
        ("You manage appointments.\n", Untested(1, [], [])),
        ('graph.append(lambda state: "end")\n', Untested(1, [UnreachedLine("src/shop/graph.py", 40, None, True)], [])),
    ],
)
def test_a_removed_line_counts_by_the_old_version(change, text, expected):
    assert change(text, "")[0] == expected


def test_files_that_were_not_read(change):
    files = {"README.md": "Hello", "tests/test_a.py": "a = 1", "tests/a.json": "[1]", "migrate.py": "\nprint(1)"}
    assert change(files=files)[0] == Untested(1, [UnreachedLine("migrate.py", 2, None, False)], ["README.md"])


@pytest.fixture
def compare(tmp_path):
    """One file's two contents, with no code run. None is no file."""

    def compare(name, old, new, shown=""):
        for folder, content in (("old", old), ("new", new)):
            (tmp_path / folder).mkdir(exist_ok=True)
            if content is not None:
                (tmp_path / folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        opened = [] if name.endswith(".py") else [name]
        return untested(tmp_path / "old", tmp_path / "new", [name], opened, opened, shown, [])

    return compare


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if a:\n    b()\n    c()", "if a:\n    b()\nc()"),
        ("if a:\n    b()\n    c()\nif d:\n    e()", "if a:\n    b()\nif d:\n    c()\n    e()"),
        ("if a:\n    b()\nif c:\n    d()", "if a:\n    b()\nelif c:\n    d()"),
        ("try:\n    a()\n    b()\nfinally:\n    c()", "try:\n    a()\nfinally:\n    b()\n    c()"),
        ("a()\nb()", "b()\na()"),
        ("a if b else c", "c if b else a"),
        ("f(a or b, c or d or e)", "f(a or b or d, c or e)"),
        ("f(a, b)", "f((a, b))"),
        ("f(a)", "f(*a)"),
        ("a[1:]", "a[:1]"),
        ("a = 1", "a = '1'"),
        ("a = 1", "a = True"),
        ("a = 'b c'", "a = 'b  c'"),
        ("a = f'{b}'", "a = f'{b!r}'"),
        ("a = {b: c}", "a = {**c}"),
        ("lambda *, a, b=1: a", "lambda *, a=1, b: a"),
    ],
)
def test_small_differences_of_meaning(compare, old, new):
    assert compare("a.py", *(f"def f():\n{textwrap.indent(text, '    ')}" for text in (old, new))).lines


def test_random_programs_differ_in_exactly_the_lines_that_were_edited(compare):
    for seed in range(40):
        source, chance = program(seed), random.Random(seed)
        assert compare("a.py", source, ast.unparse(ast.parse(source))).changed == 0, seed
        calls = re.findall(r"see\(\d+\)", source)
        edited = source
        for call in chance.sample(calls, min(3, len(calls))):
            edited = edited.replace(call, chance.choice(["see(7)", f"other({call})", f"{call}.real"]))
        pairs = enumerate(zip(source.split("\n"), edited.split("\n"), strict=True), 1)
        expected = [number for number, (before, after) in pairs if before != after]
        assert [line.line for line in compare("a.py", source, edited).lines] == expected, seed


SOURCE = 'class A:\n    def f(self):\n        return """caf\u00e9\n        au lait"""\n'


@pytest.mark.parametrize(
    "saved",
    [
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        SOURCE.replace("\n", "\r").encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
        f"\f\n{SOURCE}".encode(),
    ],
)
def test_source_as_it_is_saved(compare, saved):
    assert compare("a.py", SOURCE, saved) == Untested(0, [], [])


def test_a_removed_parameter_is_one_line(compare):
    old = "def f(\n    a: int | None = None,\n    b: int | None = None,\n    c: int | None = None,\n): pass"
    new = old.replace("    b: int | None = None,\n", "")
    assert compare("a.py", old, new) == Untested(1, [UnreachedLine("a.py", 3, "f", True)], [])


def test_a_deleted_file(compare):
    expected = [UnreachedLine("a.py", number, name, True) for number, name in enumerate((None, "A.f", "A.f", "A.f"), 1)]
    assert compare("a.py", SOURCE, None) == Untested(4, expected, [])


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.py", "a = 1\nb = (\n", 2),
        ("a.py", b"\x00\xff", 1),
        ("a.py", "a = 1\n" * 200_000, 1),
        ("a.py", "a = " + "b + " * 3000 + "c", 1),
        ("a.db", b"SQLite format 3\x00\x10\x00\n\n\x01", 1),
    ],
    ids=["syntax", "binary source", "huge", "deep", "binary data"],
)
def test_a_file_that_cannot_be_compared_is_one_entry(compare, name, content, line):
    assert compare(name, "a = 2\n", content) == Untested(1, [UnreachedLine(name, line, None, False)], [])


def test_a_data_files_lines_are_reached_if_they_were_shown(compare):
    old = "# Prompts\ngreeting: Say hello to {name} today\nlimit: 5\nclosing: Say goodbye\nretries: 2\n"
    new = "# The prompts\ngreeting: Say welcome to {name} today\n\nlimit: 7\nclosing: Say goodbye\n"
    result = compare("a.yaml", old, new.replace("\n", "\r\n").encode("utf-16"), "+Say welcome to Ada today at 7")
    assert result == Untested(3, [UnreachedLine("a.yaml", 4, None, False), UnreachedLine("a.yaml", 5, None, True)], [])
