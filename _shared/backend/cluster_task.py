"""All that runs in a Dask worker's own process: it starts another for the slice, since the guard is on for good.

This file is sent as text, so it needs only the standard library, and fits a worker with any release of Python.
"""

import io
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# The guard and the versions' imports know the pack's code by a folder of this form.
SCRIPTS = "agent-debug-slice/scripts"
SCRIPT = f"{SCRIPTS}/slice.py"
WORK, JOB, ANSWER = "work", "job", "answer"
_LAST_WORDS = 500  # characters
# Its input ends with the task, or when the worker is killed. It then ends the slice's processes and removes its folder.
_WATCHED = """
exec 3<&0
{ trap '' TERM; read -r _ <&3; kill -s TERM 0; rm -rf -- "$TMPDIR"; kill -s KILL 0; } &
exec "$@" </dev/null 3<&-
"""


def run(parcel: bytes, job: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="agent-debug-", ignore_cleanup_errors=True) as made:
        folder = Path(made).resolve()
        zipfile.ZipFile(io.BytesIO(parcel)).extractall(folder)
        (folder / JOB).write_bytes(job)
        with (
            open(folder / "output", "w+", errors="replace") as output,
            subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", sys.executable, folder / SCRIPT, folder],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, "TMPDIR": str(folder)},
                start_new_session=True,
            ) as process,
        ):
            code = process.wait()
            if code == 0 and (folder / ANSWER).exists() and (answer := (folder / ANSWER).read_bytes()):
                return answer
            output.seek(0)
            how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
            raise ChildProcessError(f"its process {how} {output.read()[-_LAST_WORDS:]}")
