"""The debugger skill against a bare client on the same adapter, and against a bare Python start."""

import os
import sys
import tempfile
import time
from pathlib import Path

from measure import median, once, report, side_by_side

from debugging import PATH, project_in
from support import ENVIRONMENT, script_of

SKILL = [sys.executable, script_of("dap")]
BARE = [sys.executable, Path(__file__).with_name("bare_dap_client.py").resolve()]
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{PATH}"
WORKERS = """
import asyncio
async def worker(number, jobs):
    await jobs.get()
loop, jobs = asyncio.new_event_loop(), asyncio.Queue()
workers = [loop.create_task(worker(number, jobs)) for number in range(1000)]
loop.run_forever()
"""

with tempfile.TemporaryDirectory() as folder, project_in("python", Path(folder)) as dap:
    launch = [*SKILL, "launch", "--python", sys.executable, "--program", "main.py", "--break", dap.at("product")]
    bare = [*BARE, "python", "main.py", "main.py", dap.line("product")]
    ours, theirs = [], []
    for _ in range(15):
        ours.append(once([*launch, "--", "plain"], dap.folder))
        assert "a (int) = 6" in ours[-1].out
        once([*SKILL, "terminate"], dap.folder)
        theirs.append(once(bare, dap.folder))
        time.sleep(1)  # for its adapter to wind down
    report("launch to the first stop", median(ours), median(theirs), "1.3x", lambda ratio: ratio <= 1.3)

    once([*launch, "--", "plain"], dap.folder)
    for words in (["status"], ["stack"], ["evaluate", "--expression", "a * b"]):
        command, start = side_by_side([*SKILL, *words], [sys.executable, "-c", ""], 31, dap.folder)
        extra = (command.seconds - start.seconds) * 1000
        verdict = "met" if extra <= 100 else "MISSED"
        print(f"{words[0]}: {command} against {start}: {extra:.0f} ms more; target 100 ms: {verdict}")
    once([*SKILL, "terminate"], dap.folder)

    (dap.folder / "main.py").write_text(WORKERS)
    once([*SKILL, "launch", "--python", sys.executable, "--program", "main.py", "--wait", "5s"], dap.folder)
    once([*SKILL, "pause"], dap.folder)
    count = [*SKILL, "evaluate", "--expression", "len(asyncio.all_tasks(loop))"]
    ours, theirs = side_by_side([*SKILL, "tasks"], count, 15, dap.folder)
    assert "tasks: 1,000" in ours.out and "= 1000" in theirs.out
    report("tasks", ours, theirs, "3x", lambda ratio: ratio <= 3)
    once([*SKILL, "terminate"], dap.folder)

for language in ("python", "c", "go"):
    with tempfile.TemporaryDirectory() as folder, project_in(language, Path(folder)) as dap:
        source = dap.folder / dap.source
        source.write_text(source.read_text().replace("range(10)", "range(1000)").replace("< 10;", "< 1000;"))
        dap.build()
        watch = [*SKILL, "watch", "--program", dap.program, "--at", dap.at("loop"), "--expression", "index", "total"]
        bare = [*BARE, language, dap.program, dap.source, dap.line("loop"), "hit {index} {total}"]
        ours, theirs = [], []
        for _ in range(11):
            ours.append(once([*watch, "--", "plain"], dap.folder))
            theirs.append(once(bare, dap.folder))
            time.sleep(1)  # for its adapter to wind down
            assert "1,000 hits" in ours[-1].out
            assert theirs[-1].out.count("hit ") == 1000
        report(f"watch, {language}", median(ours), median(theirs), "1.5x", lambda ratio: ratio <= 1.5)
