"""What the guard adds to a start: the same import and node, guarded and with --live."""

import sys
import tempfile
from pathlib import Path

from measure import report, side_by_side

from support import script_of, write_files

APP = """
    from langgraph.graph import START, MessagesState, StateGraph
    graph = StateGraph(MessagesState).add_node("rest", lambda _: {}).add_edge(START, "rest")
"""

with tempfile.TemporaryDirectory() as name:
    folder = write_files(Path(name), {"app.py": APP})
    command = [sys.executable, script_of("pipeline"), "--graph", "app:graph", "--input", '{"messages": []}']
    times = side_by_side(command, [*command, "--live"], 31, folder)
    report("a start under the guard", *times, "1.05x", lambda ratio: ratio <= 1.05)
