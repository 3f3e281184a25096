"""A real PgBouncer in transaction mode."""

import contextlib
import os
import shutil
import socket
import tempfile
from pathlib import Path

from support import absent, until

CONFIGURATION = """
[databases]
* = host={server.folder} user=postgres password={server.password}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 5432
auth_type = any
pool_mode = transaction
{settings}
"""


def is_listening(path):
    """A socket's file is there a moment before it takes connections."""
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


@contextlib.contextmanager
def pooler(database, start, settings):
    """The URL of the database behind it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or absent("PgBouncer")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, owner = Path(name), database.server.folder.stat()
        os.chown(folder, owner.st_uid, owner.st_gid)
        (folder / "ini").write_text(CONFIGURATION.format(server=database.server, folder=folder, settings=settings))
        start(program, "-q", folder / "ini", user=owner.st_uid)
        until(lambda: is_listening(folder / ".s.PGSQL.5432"))
        yield f"postgresql://postgres@/{database.name}?host={folder}"
