import ast
import contextlib
import importlib.util
import inspect
import pickle
import random
import sys
import textwrap

import pytest

from random_programs import program
from support import run, script_of, write_files

SCRIPTS = script_of("regressions").parent
sys.path.append(str(SCRIPTS))
from regression_check.clock import with_clock  # noqa: E402
from regression_check.marks import marked, take  # noqa: E402


def outcome_of(tree, seed):
    """What the program returned or raised, and the numbers that it saw."""
    chance, seen = random.Random(seed), []

    def see(number):
        seen.append(number)
        return chance.randrange(3)

    names = {"see": see, "suppress": contextlib.suppress}
    exec(compile(tree, "made.py", "exec"), names)
    try:
        return names["main"](), seen
    except Exception as error:
        return (repr(error), inspect.trace(0)[-1].lineno), seen


def traced_lines(source, seed):
    lines = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename != "made.py":
            return None
        if event == "line":
            lines.add(frame.f_lineno)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        outcome_of(ast.parse(source), seed)
    finally:
        sys.settrace(before)
    return lines


def spans(nodes):
    return {("made.py", node.lineno, node.col_offset, node.end_lineno, node.end_col_offset): node for node in nodes}


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in (0, 50, 100)], ids=str)
def test_marked_programs_do_the_same_and_mark_what_a_tracer_sees(seeds):
    for seed in seeds:
        source = program(seed)
        expected, seen = outcome_of(ast.parse(source), seed)
        take()
        assert outcome_of(with_clock(marked(ast.parse(source), "made.py")), seed) == (expected, seen), seed
        marks = take()

        nodes = list(ast.walk(ast.parse(source)))
        statements = spans(node for node in nodes if isinstance(node, ast.stmt))
        traced = traced_lines(source, seed)
        assert marks & statements.keys() == {span for span, node in statements.items() if node.lineno in traced}, seed

        choices = [node for node in nodes if isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda)]
        branches = [part for node in choices for part in getattr(node, "values", [0, getattr(node, "body", 0)])[1:]]
        for span, branch in spans(branches).items():
            if ast.unparse(getattr(branch, "func", branch)) == "see":
                assert (span in marks) == (branch.args[0].value in seen), seed


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(source):
        path = write_files(tmp_path, {"marked_module.py": source}) / "marked_module.py"
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
        monkeypatch.setitem(sys.modules, path.stem, module)
        exec(compile(with_clock(marked(ast.parse(path.read_text()), path.name)), path, "exec"), vars(module))
        return module

    return load


def test_what_code_can_learn_about_itself_stays_the_same(load):
    module = load('''
        """The module."""
        from __future__ import annotations
        import dataclasses, datetime, enum, typing
        import pydantic

        class Colour(enum.Enum):
            """Colours."""
            RED = 1 or 2
            time = enum.auto()

        @dataclasses.dataclass(slots=True)
        class Slot:
            at: datetime.time
            size: typing.Annotated[int, lambda old, new: old or new] = 3

        class Pair(typing.NamedTuple):
            left: int = 0 or 7

        class Order(pydantic.BaseModel):
            """An order."""
            count: int = pydantic.Field(default_factory=lambda: 23)

        def name_of(colour):
            """Names it."""
            match colour:
                case Colour.time:
                    return locals()
    ''')
    assert (module.__doc__, module.Colour.__doc__, module.name_of.__doc__) == ("The module.", "Colours.", "Names it.")
    assert [colour.value for colour in module.Colour] == [1, 2]
    assert module.Slot.__annotations__ == {
        "at": "datetime.time",
        "size": "typing.Annotated[int, lambda old, new: old or new]",
    }
    assert module.Pair() == (7,)
    assert module.Order().model_dump() == {"count": 23}
    assert module.Order.model_json_schema()["description"] == "An order."
    assert module.name_of(module.Colour.time) == {"colour": module.Colour.time}
    assert inspect.getsource(module.Pair) == "class Pair(typing.NamedTuple):\n    left: int = 0 or 7\n"
    assert inspect.getsource(module.name_of).endswith("return locals()\n")
    assert [name for name in vars(module) if "agent_debug" in name] == []


def test_langgraph_still_finds_subgraphs(load):
    module = load("""
        from types import SimpleNamespace
        from langchain_core.runnables import RunnableLambda
        from langgraph.graph import START, MessagesState, StateGraph

        inner = StateGraph(MessagesState).add_node("rest", lambda _: None).add_edge(START, "rest").compile()
        agents = SimpleNamespace(time=SimpleNamespace(graph=inner), today=inner)

        def by_name(state):
            return state and inner.invoke(state)

        def by_path(state):
            return agents.time.graph.invoke(state) if state else None

        def by_a_clocks_name(state):
            chosen = agents.today
            return chosen.invoke(state)

        nodes = [by_name, by_path, by_a_clocks_name, ("wrapped", RunnableLambda(by_name))]
        graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "by_name").compile()
    """)
    assert [name for name, _ in module.graph.get_subgraphs()] == ["by_name", "by_path", "by_a_clocks_name", "wrapped"]


def test_each_mark_is_taken_once(load):
    module = load("def work():\n    return 1\n")
    take()
    module.work()
    assert pickle.loads(pickle.dumps(take())) == {("marked_module.py", 2, 4, 2, 12)}
    assert take() == frozenset()


def test_data_files_under_the_folder_are_noted_however_they_are_opened(tmp_path):
    names = ["a.md", "deep/b.yaml", "c.txt", "d.json", "unopened.md", "code.py"]
    write_files(tmp_path, {"app-other/e.md": "", **{f"app/{name}": "" for name in names}})
    (tmp_path / "link").symlink_to("app")
    script = f"""
        import os, pathlib, sys
        sys.path.append({str(SCRIPTS)!r})
        from regression_check import marks
        marks.watch_files(pathlib.Path("link"))
        open("app/d.json")
        print(*marks.take(), end="")
        marks.guard.calls_into_backend = 1
        pathlib.Path("link/a.md").read_text()
        open("app-other/e.md")
        os.chdir("app/deep")
        open(b"b.yaml")
        open(os.open("../c.txt", os.O_RDONLY))
        open(os.path.abspath("../d.json"), "rb")
        open("../code.py")
        print(*sorted(marks.take()))
    """
    assert run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path).out == "a.md c.txt d.json deep/b.yaml\n"
