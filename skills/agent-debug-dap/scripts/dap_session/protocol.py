"""The Debug Adapter Protocol's framing, and requests that never wait past a deadline."""

import contextlib
import itertools
import json
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 500_000_000
_HEADER = re.compile(rb"content-length: *(\d{1,12})\r\n(?:[^\r\n]+\r\n)*\r\n", re.IGNORECASE)


class Refused(Exception):
    """The adapter answered with a failure."""


class NoReply(Exception):
    """The deadline passed."""


class Gone(Exception):
    """The adapter's connection is closed."""


def frame(message: Message) -> bytes:
    body = json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def unframe(chunks: Iterable[bytes]) -> Iterator[Message]:
    """Stray text between frames, and a frame that is no JSON object, cost only themselves."""
    buffer = bytearray()
    length = None
    for chunk in chunks:
        buffer += chunk
        while True:
            if length is None:
                if (header := _HEADER.search(buffer)) is None:
                    del buffer[:-4096]
                    break
                length = int(header[1])
                del buffer[: header.end()]
                if length > MAX_MESSAGE_BYTES:
                    return
            if len(buffer) < length:
                break
            try:
                message = json.loads(buffer[:length].decode(errors="replace"))
            except (ValueError, RecursionError):
                message = None
            del buffer[:length]
            length = None
            if isinstance(message, dict):
                yield message


class Pending:
    def __init__(self, command: str) -> None:
        self.command = command
        self.done = threading.Event()
        self.reply: Message | None = None

    def result(self, deadline: float) -> Message:
        if not self.done.wait(max(0, deadline - time.time())):
            raise NoReply(self.command)
        if self.reply is None:
            raise Gone
        body: Message = self.reply.get("body") or {}
        if not self.reply.get("success"):
            error = body.get("error") or {}
            reason = error.get("format") or self.reply.get("message") or body.get("result")
            for name, value in (error.get("variables") or {}).items():
                reason = str(reason).replace(f"{{{name}}}", str(value))
            raise Refused(str(reason or f"{self.command} failed").strip())
        return body


class Connection:
    """`on_event` runs on the reading thread, so it must not wait for a reply. It gets None when the adapter is gone."""

    def __init__(self, reading: int, writing: int, on_event: Callable[[Message | None], None]) -> None:
        self.descriptors = (reading, writing)
        self._on_event = on_event
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, command: str, arguments: Message | None = None) -> Pending:
        pending = Pending(command)
        number = next(self._numbers)
        self._pending[number] = pending
        self._write({"seq": number, "type": "request", "command": command, "arguments": arguments or {}})
        if self._is_closed:
            pending.done.set()
        return pending

    def _write(self, message: Message) -> None:
        data = frame(message)
        with self._lock, contextlib.suppress(OSError):
            while data:
                data = data[os.write(self.descriptors[1], data) :]

    def _read(self) -> None:
        try:
            for message in unframe(iter(lambda: os.read(self.descriptors[0], 1 << 16), b"")):
                if message.get("type") == "event":
                    self._on_event(message)
                elif message.get("type") == "request":  # to start a terminal or a child session; we offer neither
                    refusal = {"request_seq": message.get("seq"), "command": message.get("command"), "success": False}
                    self._write({"seq": next(self._numbers), "type": "response", **refusal})
                elif pending := self._pending.pop(message.get("request_seq", 0), None):
                    pending.reply = message
                    pending.done.set()
        except OSError:
            pass
        finally:
            self._is_closed = True
            for pending in list(self._pending.values()):
                pending.done.set()
            self._on_event(None)


def connect_loopback(port: int) -> int:
    connection = socket.create_connection(("127.0.0.1", port), timeout=5)
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection.detach()
