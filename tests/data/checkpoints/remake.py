"""Writes the dumps in this folder again: NAME.sql.gz by pg_dump, NAME.json.gz by the release that wrote the rows.

From the project's root: PYTHONPATH=.:examples .venv/bin/python tests/data/checkpoints/remake.py [NAME...]
"""

import gzip
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from private_postgres import private_postgres, system_binaries

HERE = Path(__file__).resolve().parent
CURRENT = "langgraph==1.3.6 langgraph-checkpoint==4.4.2 langgraph-checkpoint-postgres==3.2.0 pycryptodome"
WRITERS = {
    "py0_2": "langgraph==0.2.76 langgraph-checkpoint==2.0.16 langgraph-checkpoint-postgres==2.0.15",
    "py0_6": "langgraph==0.6.11 langgraph-checkpoint==2.1.2 langgraph-checkpoint-postgres==2.0.25",
    **dict.fromkeys(("py1_3", "py1_3_delta", "py1_3_encrypted", "py1_3_shallow"), CURRENT),
    "js1_7": "@langchain/langgraph@1.7.5 @langchain/langgraph-checkpoint-postgres@1.1.0 @langchain/core",
}


def output(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE).stdout


def write(name, url, scratch):
    if name.startswith("js"):
        shutil.copy(HERE / "write.mjs", scratch)
        output("npm", "install", "--prefix", scratch, *WRITERS[name].split())
        return output("node", "write.mjs", url, cwd=scratch)
    output(sys.executable, "-m", "venv", scratch)
    output(f"{scratch}/bin/pip", "install", "psycopg[binary]", *WRITERS[name].split())
    return output(f"{scratch}/bin/python", HERE / "write.py", url, *name.split("_")[2:])


for name in sys.argv[1:] or WRITERS:
    with private_postgres() as server, tempfile.TemporaryDirectory() as scratch:
        expected = write(name, server.url().replace("@/", "@localhost/"), scratch)
        dump = output(system_binaries() / "pg_dump", "--inserts", "--no-owner", server.url())
    dump = re.sub(rb"(?m)^\\.*\n", b"", dump)  # commands that only psql takes
    for suffix, data in (("sql", dump), ("json", expected)):
        (HERE / f"{name}.{suffix}.gz").write_bytes(gzip.compress(data, mtime=0))
