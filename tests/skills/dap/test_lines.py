"""When a line really runs, against a counter in the program itself."""

import ast
import collections
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dap_session.in_debuggee.lines import NoCode, Source, is_a_run

SIMPLE = [
    "x = 1",
    "x = [k * 2 for k in range(3)]",
    "x = {k: j for k in range(2) for j in range(2) if j}",
    "x = sum(k for k in range(3))",
    "x = sorted(range(3), key=lambda k: -k)",
    "x = max(\n    n,\n    min(\n        n, 2),\n)",
    "x = [\n    k\n    for k in range(3)\n]",
    "x = n if n % 2 else [k for k in range(2)]",
    "x = n % 2 and len({k for k in range(3)})",
    "x = [*[k for k in range(2)], n]",
]
BLOCKS = [
    "for n in range(3):\n{}",
    "for n in [k for k in range(2)]:\n{}",
    "if n % 2:\n{}\nelse:\n{}",
    "with quiet:\n{}",
    "with quiet:\n{}\n    x = 1 / (n % 2)",
    "with quiet:\n    try:\n        x = 1 / (n % 2)\n    finally:\n        if True:\n{:3}",
    "try:\n    x = 1 / (n % 2)\nexcept ZeroDivisionError:\n{}",
]


def indented(text, levels=1):
    return "\n".join("    " * levels + line for line in text.splitlines())


def nested(template, body):
    return template.replace("{:3}", indented(body, 3)).replace("{}", indented(body))


BODIES = st.recursive(
    st.sampled_from(SIMPLE),
    lambda inner: st.builds("{}\n{}".format, inner, inner) | st.builds(nested, st.sampled_from(BLOCKS), inner),
    max_leaves=8,
)


class Counting(ast.NodeTransformer):
    def visit(self, node):
        self.generic_visit(node)
        if isinstance(node, ast.Assign | ast.With):
            return [*ast.parse(f"runs[{node.lineno}] += 1").body, node]
        return node


def runs_reported(path, spots):
    counts = collections.Counter()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename == str(path):
            counts.update(key for key, spot in spots.items() if spot.line == frame.f_lineno and is_a_run(spot, frame))
        return trace

    code = compile(path.read_text(), str(path), "exec")
    sys.settrace(trace)
    try:
        exec(code, {})
    finally:
        sys.settrace(None)
    return counts


@given(BODIES)
def test_each_run_of_a_statement_and_each_call_counts_once(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "generated.py"
    head = "from contextlib import suppress\nquiet = suppress(ZeroDivisionError)\ndef work(n):\n"
    path.write_text(f"{head}{indented(body)}\nfor n in range(5):\n    work(n)\n")
    runs = collections.Counter({3: 5})
    exec(ast.unparse(Counting().visit(ast.parse(path.read_text()))), {"runs": runs})
    source = Source(str(path))
    assert runs_reported(path, {line: source.spot(line) for line in runs}) == runs


@pytest.mark.parametrize(
    ("text", "line", "runs"),
    [
        ("x = [\n    k * 2\n    for k in range(23)\n]", 2, 23),
        ("t = 0\nfor k in range(23): t += k", 2, 24),  # the last finds that there is no more
        ("route = lambda state: state\nfor k in range(23):\n    route(k)", 1, 24),
        ("later = (k for k in range(23))\nsum(later)", 1, 1),
        ("def one(k): return k\nfor k in range(23):\n    one(k)", 1, 23),
    ],
)
def test_what_runs_many_times(tmp_path, text, line, runs):
    path = tmp_path / "program.py"
    path.write_text(text)
    assert runs_reported(path, {line: Source(str(path)).spot(line)}) == {line: runs}


WITHOUT_CODE = '''\
def area(
    a,
    b,
):
    """Of a rectangle."""
    # multiply

    if a:
        product = max(
            a * b,
            # never less
            0,
        )
        # the end of a block
    else:
        product = 0
    return product

@staticmethod
def other():
    # first
    return """a
    b"""
# the end
'''


def test_a_line_without_code_moves_to_where_its_reader_expects(tmp_path):
    (tmp_path / "area.py").write_text(WITHOUT_CODE)
    source = Source(str(tmp_path / "area.py"))
    moves = {1: 8, 2: 8, 4: 8, 5: 8, 6: 8, 7: 8, 11: 12, 13: 9, 15: 16, 20: 22, 21: 22, 23: 22}
    assert {line: source.spot(line).line for line in moves} == moves
    for line in (14, 18, 24):
        with pytest.raises(NoCode):
            source.spot(line)
