"""The three activity skills on a million calls, against a script that only parses the lines."""

import json
import random
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from measure import once, report, side_by_side

from support import script_of

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
TOOLS = ("search", "read_file", "lookup_order", "run_tests")


def write(path, calls):
    """Runs of 50 calls, twenty at a time. One call in 50 fails, and one run in 100 loops."""
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(calls):
            run, step = number // 1000 * 20 + number % 20, number % 1000 // 20
            item = 0 if run % 100 == 0 else chance.randrange(10**6)
            result = f"Item {item} is in stock. " + "It ships from the north depot within two days. " * 3
            row = {
                "run_id": f"run-{run}",
                "timestamp": datetime.fromtimestamp(1_700_000_000 + number, UTC).isoformat(),
                "tool": TOOLS[item % 4],
                "arguments": {"query": f"item {item}", "limit": 10},
                "result": f"Error: no item {item}" if item % 50 == 1 else result,
                "model": "gpt-4o",
                "input_tokens": 1000 + 80 * step + chance.randrange(40),
                "output_tokens": 40,
            }
            file.write(json.dumps(row) + "\n")


with tempfile.TemporaryDirectory() as folder:
    small, large = Path(folder, "small"), Path(folder, "large")
    write(small, 100_000)
    write(large, 1_000_000)
    for topic in sys.argv[1:] or ("loops", "tool-calls", "tokens"):
        skill = [sys.executable, script_of(topic), "--json", "--file"]
        ours, theirs = side_by_side([*skill, large], [sys.executable, "-c", PARSE, large], 3, folder)
        data = json.loads(ours.out)
        assert data.get("calls", data.get("model_calls")) == 10**6 and data.get("loop_count", 200) == 200
        report(
            f"{topic}, a million calls", ours, theirs, "5x, 200 MB", lambda it, mb=ours.megabytes: it <= 5 and mb < 200
        )
        report("  against 100,000", ours, once([*skill, small], folder), "linear", lambda ratio: ratio < 12)
