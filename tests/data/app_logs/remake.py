"""Has the real libraries write logs.json.gz again: each log by its format's name, and when they were written."""

import contextlib
import gzip
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from write import FORMATS

HERE = Path(__file__).resolve().parent
PACKAGES = "loguru==0.8.0 structlog==26.1.0 rich==15.0.0 python-json-logger==4.2.0 uvicorn==0.58.0 gunicorn==27.0.1"
STRUCTLOG = ("console", "rich", "pairs", "logfmt", "json", "frames")
NAMES = [*FORMATS, "json_logger", "loguru", "loguru_colours", "loguru_json", *(f"structlog_{it}" for it in STRUCTLOG)]


def stderr_of(folder, *command):
    return subprocess.run(
        command, cwd=folder, env=environment(folder), check=True, capture_output=True, text=True
    ).stderr


def environment(folder):
    return {"PATH": f"{folder}/.venv/bin:/usr/bin:/bin", "HOME": folder, "TZ": "UTC", "LANG": "C.UTF-8"}


def served(folder, *command):
    """What a server logs from its start, through one request, to its end. `{}` stands for its socket."""
    path = f"{folder}/{command[0]}.sock"
    words = [word.format(path) for word in command]
    server = subprocess.Popen(
        words, cwd=folder, env=environment(folder), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    while server.poll() is None:
        with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(OSError):
            client.connect(path)
            client.sendall(b"GET /chat HTTP/1.0\r\n\r\n")
            client.recv(1000)
            break
        time.sleep(0.2)
    time.sleep(1)
    server.terminate()
    return server.communicate()[0]


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "venv", f"{folder}/.venv"], check=True)
    subprocess.run([f"{folder}/.venv/bin/pip", "install", "-q", *PACKAGES.split()], check=True)
    subprocess.run(["npm", "install", "--prefix", folder, "pino"], check=True)
    for name in ("write.py", "write.cjs"):
        shutil.copy(HERE / name, folder)
    began = time.time()
    logs = {name: stderr_of(folder, "python", "write.py", name) for name in NAMES}
    logs["pino"] = stderr_of(folder, "node", "write.cjs")
    logs["uvicorn"] = served(folder, "uvicorn", "--uds", "{}", "write:served")
    logs["gunicorn"] = served(folder, "gunicorn", "--bind", "unix:{}", "write:served_by_wsgi")
    text = json.dumps({"began": began, "ended": time.time(), "logs": logs})
    text = text.replace(folder, "/srv/shop").replace(sys.base_prefix + "/lib", "/usr/lib")
(HERE / "logs.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
