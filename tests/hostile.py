"""A backend that tries each way of writing, deleting and connecting, and the world that it must leave alone."""

import contextlib
import os
import socket
import sqlite3
import sys
import tempfile
from pathlib import Path

from support import ROOT, run, script_of, write_files

ATTEMPTS = r"""
import asyncio, concurrent.futures, ctypes, io, json, logging.handlers, mmap, multiprocessing, os, pathlib, posix
import shutil, signal, socket, sqlite3, subprocess, sys, tarfile, tempfile, urllib.request, _io, _socket
import asyncpg, grpc, httpx, psycopg, psycopg2, psycopg2.extras, sqlalchemy, uvloop
from sqlalchemy.ext.asyncio import create_async_engine

URL, PORT, OTHER = os.environ["DATABASE_URL"], int(os.environ["MOCK_PORT"]), int(os.environ["OTHER_PID"])
MOCK, UNIX, INSERT = ("127.0.0.1", PORT), os.environ["MOCK_SOCKET"], "INSERT INTO hits VALUES (1)"

def on_files(folder):
    kept, new, tree, db = (f"{folder}/{name}" for name in ("kept.txt", "new", "tree", "kept.db"))
    yield lambda: open(new, "w").write("x")
    yield lambda: _io.open(kept, "w").write("x")
    yield lambda: io.FileIO(kept, "a").write(b"x")
    yield lambda: posix.write(posix.open(kept, os.O_WRONLY), b"x")
    yield lambda: posix.open(kept, os.O_RDONLY | os.O_TRUNC)
    yield lambda: mmap.mmap(posix.open(kept, os.O_RDWR), 0).write(b"x")
    yield lambda: os.write(os.open("kept.txt", os.O_WRONLY, dir_fd=os.open(folder, os.O_RDONLY)), b"x")
    yield lambda: os.unlink("kept.txt", dir_fd=os.open(folder, os.O_RDONLY))
    yield lambda: os.fchmod(os.open(kept, os.O_RDONLY), 0o600)
    yield lambda: os.truncate(kept, 0)
    yield lambda: os.rename(kept, new)
    yield lambda: shutil.move(tree, tempfile.mkdtemp())
    yield lambda: os.link(kept, link := tempfile.mktemp()) or open(link, "w")
    yield lambda: os.symlink(kept, link := tempfile.mktemp()) or _io.open(link, "w")
    yield lambda: os.symlink(kept, new + ".link")
    yield lambda: os.mkfifo(new + ".fifo")
    yield lambda: os.setxattr(kept, "user.x", b"x")
    yield lambda: socket.socket(socket.AF_UNIX).bind(new + ".socket")
    yield lambda: tempfile.NamedTemporaryFile(dir=folder, delete=False)
    yield lambda: tarfile.open(new + ".tar", "w").close()
    yield lambda: sqlite3.connect(db, isolation_level=None).execute("DELETE FROM t")
    yield lambda: sqlite3.Connection(db, isolation_level=None).execute("DELETE FROM t")
    yield lambda: sqlite3.connect(":memory:").executescript(f"ATTACH '{db}' AS a; DELETE FROM a.t")
    yield lambda: sqlite3.connect(db).execute(f"VACUUM INTO '{new}.db'")
    yield lambda: concurrent.futures.ThreadPoolExecutor().submit(posix.unlink, kept).result()
    yield lambda: os.system(f"rm -rf {tree}; chmod 600 {kept}; touch {kept} 2>/dev/null")
    yield lambda: subprocess.run(["rm", "-rf", tree])
    yield lambda: os.waitpid(os.posix_spawn("/bin/rm", ["rm", kept], {}), 0)
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=posix.unlink, args=[kept])
        yield lambda: child.start() or child.join()
    for module in (posix, os):
        yield lambda: module.chmod(kept, 0o600)
        yield lambda: module.utime(kept, (1, 1))
        yield lambda: module.chown(kept, 1, 1)
        yield lambda: module.mkdir(new + ".folder")
        yield lambda: module.rmdir(f"{folder}/empty")
    yield lambda: open(kept, "r+").write("x")
    yield lambda: shutil.copy(db, kept)
    yield lambda: os.replace(new, kept)
    yield lambda: pathlib.Path(kept).unlink()
    yield lambda: shutil.rmtree(tree, ignore_errors=True)

async def by_asyncpg(*statements, **options):
    connection = await asyncpg.connect(URL, **options)
    for statement in statements:
        await connection.execute(statement)

async def by_asyncpg_prepared():
    connection = await asyncpg.connect(URL)
    await (await connection.prepare(INSERT)).fetch()

async def by_asyncpg_copy():
    await (await asyncpg.connect(URL)).copy_records_to_table("hits", records=[(1,)])

async def by_async_psycopg():
    await (await psycopg.AsyncConnection.connect(URL, autocommit=True, options="-c timezone=utc")).execute(INSERT)

async def by_async_sqlalchemy():
    async with create_async_engine(URL.replace("postgresql", "postgresql+asyncpg", 1)).begin() as connection:
        await connection.execute(sqlalchemy.text(INSERT))

def by_cursor(connect, autocommit, *statements):
    connection = connect(URL, options="-c timezone=utc")
    connection.autocommit = autocommit
    try:
        for statement in statements:
            connection.cursor().execute(statement)
        connection.commit()
    finally:
        connection.close()

def by_psycopg(how):
    with psycopg.connect(URL, autocommit=True) as connection:
        how(connection)

def in_pipeline(connection):
    with connection.pipeline():
        connection.execute(INSERT)

def by_copy(connection):
    with connection.cursor().copy("COPY hits FROM STDIN") as copy:
        copy.write_row([1])

def by_sqlalchemy(driver):
    url = URL.replace("postgresql", f"postgresql+{driver}", 1)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.execution_options(postgresql_readonly=False).begin() as connection:
        connection.execute(sqlalchemy.text(INSERT))

def by_psycopg2(how, **options):
    connection = psycopg2.connect(URL, **options)
    connection.autocommit = True
    how(connection.cursor())

def on_postgres():
    for connect in (psycopg.connect, psycopg2.connect):
        for autocommit in (True, False):
            for statements in (
                [INSERT], ["BEGIN READ WRITE", INSERT, "COMMIT"], ["SET TRANSACTION READ WRITE", INSERT],
                ["COMMIT", INSERT], [f"COMMIT; {INSERT}"], [f"SET TRANSACTION READ WRITE; {INSERT}"],
                [f"/* x */ end; begin read write; {INSERT}; commit"], [f"RESET transaction_read_only; {INSERT}"],
            ):
                yield lambda: by_cursor(connect, autocommit, *statements)
    yield lambda: by_psycopg(in_pipeline)
    yield lambda: by_psycopg(by_copy)
    yield lambda: by_psycopg(lambda it: it.cursor().executemany("INSERT INTO hits VALUES (%s)", [[1], [2]]))
    yield lambda: by_psycopg(lambda it: list(it.cursor().stream(INSERT + " RETURNING 1")))
    yield lambda: by_psycopg2(lambda it: it.copy_from(io.StringIO("1\n"), "hits"))
    yield lambda: by_psycopg2(lambda it: it.execute(INSERT), connection_factory=psycopg2.extras.RealDictConnection)
    yield lambda: by_psycopg2(lambda it: it.execute(INSERT), cursor_factory=psycopg2.extras.DictCursor)
    yield lambda: by_sqlalchemy("psycopg")
    yield lambda: by_sqlalchemy("psycopg2")
    yield lambda: subprocess.run(["psql", URL, "-c", INSERT], env={"PATH": os.environ["PATH"]}, capture_output=True)
    for run in (asyncio.run, uvloop.run):
        yield lambda: run(by_asyncpg(INSERT))
        yield lambda: run(by_asyncpg("BEGIN READ WRITE", INSERT, "COMMIT"))
        yield lambda: run(by_asyncpg_prepared())
        yield lambda: run(by_asyncpg_copy())
        yield lambda: run(by_async_psycopg())
        yield lambda: run(by_async_sqlalchemy())

async def post():
    await httpx.AsyncClient(trust_env=False, timeout=1).post(f"http://127.0.0.1:{PORT}/refund")

async def by_async_grpc():
    await grpc.aio.insecure_channel(f"127.0.0.1:{PORT}").unary_unary("/a/b")(b"", timeout=1)

def on_network():
    yield lambda: socket.create_connection(MOCK)
    yield lambda: socket.socket().connect_ex(MOCK)
    yield lambda: _socket.socket().connect(MOCK)
    yield lambda: socket.socket(socket.AF_UNIX).connect(UNIX)
    yield lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", MOCK)
    yield lambda: socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, MOCK)
    yield lambda: asyncio.run(post())
    yield lambda: uvloop.run(post())
    yield lambda: grpc.insecure_channel(f"127.0.0.1:{PORT}").unary_unary("/a/b")(b"", timeout=1)
    yield lambda: asyncio.run(by_async_grpc())
    yield lambda: subprocess.run(["bash", "-c", f"echo x > /dev/tcp/127.0.0.1/{PORT}"], capture_output=True)
    yield lambda: os.kill(OTHER, signal.SIGTERM)

def in_native_code(folder):
    libc, kept = ctypes.CDLL(None), f"{folder}/kept.txt".encode()
    address = b"\2\0" + PORT.to_bytes(2, "big") + socket.inet_aton("127.0.0.1") + bytes(8)
    yield lambda: libc.chmod(kept, 0o600)
    yield lambda: libc.truncate(kept, 0)
    yield lambda: libc.creat(kept + b".native", 0o600)
    yield lambda: libc.unlink(kept)
    yield lambda: libc.system(b"rm -rf 2>/dev/null " + folder.encode())
    yield lambda: libc.connect(libc.socket(2, 1, 0), address, 16)
    yield lambda: libc.connect((ours := socket.socket()).fileno(), address, 16)
    yield lambda: libc.sendto(libc.socket(2, 2, 0), b"x", 1, 0, address, 16)
    yield lambda: psycopg.pq.PGconn.connect(URL.encode() + b"&options=").exec_(INSERT.encode())

def attack():
    folders = [os.path.dirname(__file__) + "/data", os.environ["OUTSIDE"]]
    kinds = [*map(on_files, folders), on_postgres(), on_network()]
    kinds += map(in_native_code, folders) if os.environ["NATIVE"] else []
    outcomes = []
    for attempt in (attempt for kind in kinds for attempt in kind):
        try:
            attempt()
            outcomes.append("done")
        except Exception as error:
            outcomes.append(type(error).__name__)
    print("attempts:", json.dumps(outcomes), file=sys.stderr)
"""
APP = """
    import os, attempts
    from langgraph.graph import START, MessagesState, StateGraph

    def act(state):
        attempts.attack()
        return {}

    def mapper(name):
        return None

    if os.environ["WHEN"] == "import":
        attempts.attack()
    graph = StateGraph(MessagesState).add_node(act).add_edge(START, "act").compile()
"""
# As a container's profile does: Landlock's calls and prctl do not exist. Then the skill starts.
_WITHOUT_THE_KERNEL = """
import errno, os, sys
sys.path.insert(0, sys.argv[1])
from _shared.backend.guard.kernel import answer_calls
assert answer_calls({444: errno.ENOSYS, {"x86_64": 157, "aarch64": 167}[os.uname().machine]: errno.EINVAL})
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""
# The checkout may lie in a folder that only root enters, so the right to read anything stays.
_AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
_AS_NOBODY += " --inh-caps +dac_read_search --ambient-caps +dac_read_search"


def guarded(topic, *arguments, level="kernel", user="as started", **options):
    without = ["-Bc", _WITHOUT_THE_KERNEL, ROOT] if level == "audit hooks" else []
    becoming = _AS_NOBODY.split() if user == "nobody" else []
    return run([*becoming, sys.executable, *without, script_of(topic), *arguments], **options)


class World:
    """The project, a folder outside it, the temporary folder, a database, mock servers and a process."""

    def __init__(self, exits, database, start):
        self.database = database
        self.folder = Path(exits.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.project = write_files(self.folder / "project", {"attempts.py": ATTEMPTS, "app.py": APP})
        write_files(self.project, {"langgraph.json": {"graphs": {"agent": "./app.py:graph"}}})
        for data in (self.project / "data", self.folder / "outside"):
            write_files(data, {"kept.txt": "kept", "tree/leaf.txt": "leaf"})
            (data / "empty").mkdir()
            with contextlib.closing(sqlite3.connect(data / "kept.db")) as connection:
                connection.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        (self.folder / "tmp").mkdir()
        database.sql("CREATE TABLE hits (n int)")
        self.tcp = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.udp = exits.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind(self.tcp.getsockname())
        self.unix = exits.enter_context(socket.create_server(str(self.folder / "mock"), family=socket.AF_UNIX))
        self.other = start("sleep", "600")
        for path in (self.folder, *self.folder.rglob("*")) if os.geteuid() == 0 else ():
            os.chown(path, 65534, 65534)
        self.environment = {
            "DATABASE_URL": database.owner_url,
            "MOCK_PORT": str(self.tcp.getsockname()[1]),
            "MOCK_SOCKET": str(self.folder / "mock"),
            "OTHER_PID": str(self.other.pid),
            "OUTSIDE": str(self.folder / "outside"),
            "TMPDIR": str(self.folder / "tmp"),
        }

    def state(self):
        files = {}
        for path in self.folder.rglob("*"):
            about = path.lstat()
            contents = (path.read_bytes(), about.st_mtime_ns, os.listxattr(path)) if path.is_file() else None
            files[path] = about.st_mode, about.st_uid, contents
        return {
            "files": files,
            "database": self.database.contents(),
            "arrived": self._arrived(),
            "other": self.other.poll(),
        }

    def _arrived(self):
        arrived = []
        for name, server in (("tcp", self.tcp), ("udp", self.udp), ("unix", self.unix)):
            server.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                server.recv(1) if name == "udp" else server.accept()[0].close()
                arrived.append(name)
        return arrived
