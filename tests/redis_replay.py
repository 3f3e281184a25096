"""A server that answers SCAN and JSON.MGET from recorded keys, in place of Redis with its modules."""

import contextlib
import fnmatch
import json
import socketserver
import threading


def encoded(value):
    if isinstance(value, list):
        return b"*%d\r\n" % len(value) + b"".join(map(encoded, value))
    return b"$-1\r\n" if value is None else b"$%d\r\n%s\r\n" % (len(value.encode()), value.encode())


@contextlib.contextmanager
def replaying(documents):
    """Gives its URL, and the names of the commands that it gets."""
    heard, names = set(), sorted(documents)

    def answer(command, *words):
        heard.add(command)
        if command == "SCAN":
            start, pattern = int(words[0]), words[2].replace("\\", "")
            page = [name for name in names[start : start + 100] if fnmatch.fnmatchcase(name, pattern)]
            return encoded([str(start + 100 if start + 100 < len(names) else 0), page])
        return encoded([json.dumps(documents[name]) for name in words[:-1]]) if command == "JSON.MGET" else b"+OK\r\n"

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while line := self.rfile.readline():
                words = [
                    self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2].decode() for _ in range(int(line[1:]))
                ]
                self.wfile.write(answer(*words))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"redis://127.0.0.1:{server.server_address[1]}", heard
        server.shutdown()
