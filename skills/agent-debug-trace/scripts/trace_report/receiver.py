"""An OTLP/HTTP endpoint on loopback that appends what it is sent to a file, as OTLP/JSON lines."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import threading
import zlib
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO, Any

from _shared.display import output
from _shared.display.text import counted, escape, shell_word
from _shared.errors import SkillError, Unreadable, WrongCall, describe, require
from _shared.files.inputs import Skipped
from _shared.host.children import ending_with_us, exit_code_of
from _shared.spans import json_forms, protobuf

_DEFAULT_PORT = 4318
_MAX_BODY = 64 * 2**20
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Refused(Exception):
    """Carries an HTTP status and a reason."""


class _Receiver(ThreadingHTTPServer):
    file: IO[bytes]

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.lock = threading.Lock()
        self.spans = 0

    def append(self, document: Any) -> None:
        spans = sum(1 for _ in json_forms.spans_in(document, "", Skipped(), set()))
        with self.lock:
            if spans:
                self.file.write(json.dumps(document, separators=(",", ":")).encode() + b"\n")
                self.file.flush()
                self.spans += spans


class _Handler(BaseHTTPRequestHandler):
    server: _Receiver
    timeout = 30

    def do_POST(self) -> None:
        kind = self.headers.get_content_type()
        try:
            if "Origin" in self.headers:
                raise _Refused(403, "a web page may not write here")
            if self.path not in ("/v1/traces", "/v1/logs", "/v1/metrics"):
                raise _Refused(404, "traces go to /v1/traces")
            if kind not in ("application/x-protobuf", "application/json"):
                raise _Refused(415, "send application/x-protobuf or application/json")
            body = self._body()
            if self.path == "/v1/traces":  # the other signals are taken and dropped, to keep their exporters quiet
                self.server.append(json.loads(body) if kind == "application/json" else _as_json(body))
            self._reply(200, kind, b"{}" if kind == "application/json" else b"")
        except Exception as error:
            status, reason = error.args if isinstance(error, _Refused) else (400, describe(error))
            output.print_error(SkillError(f"a request was refused: {reason}", "check the exporter"), "warning")
            self._reply(status, "text/plain", reason.encode())

    def _reply(self, status: int, kind: str, reply: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        """Only refusals are worth a line."""

    def _body(self) -> bytes:
        body = b""
        if self.headers.get("Transfer-Encoding", "").lower() == "chunked":  # as Node's exporter sends
            while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                body += self.rfile.read(_within_limit(len(body) + size) - len(body))
                self.rfile.readline(2)
            self.rfile.readline(2)
        else:
            body = self.rfile.read(_within_limit(int(self.headers.get("Content-Length", 0))))
        if self.headers.get("Content-Encoding", "identity") != "identity":
            body = zlib.decompressobj(47).decompress(body, _MAX_BODY + 1)  # gzip or deflate
        _within_limit(len(body))
        return body


def serve(path: str, port: int | None, program: Sequence[str]) -> int:
    """Until a signal, or until `program` ends; then with its exit code."""
    protobuf.bindings()
    if port is None:
        port = 0 if program else _DEFAULT_PORT
    try:
        receiver = _Receiver(port)
    except (OSError, OverflowError) as error:
        raise WrongCall(f"cannot listen on 127.0.0.1:{port}: {describe(error)}", "give another --port, or 0") from None
    with receiver, _opened(path) as receiver.file:
        endpoint = f"http://127.0.0.1:{receiver.server_port}"
        variables = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{endpoint}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        }
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        code = _run(program, variables) if program else _wait(endpoint, path, variables)
        receiver.shutdown()
        with receiver.lock:
            output.print_note(f"received: {counted(receiver.spans, 'span')}; read them with --file {shell_word(path)}")
    return code


def _wait(endpoint: str, path: str, variables: dict[str, str]) -> int:
    stopped = threading.Event()
    for number in _SIGNALS:
        signal.signal(number, lambda *_: stopped.set())
    exports = " ".join(f"{name}={value}" for name, value in variables.items())
    output.print_lines([f"listening: {endpoint}", f"appending to: {escape(path)}", f"for your agent: export {exports}"])
    while not stopped.wait(0.2):
        pass
    return 0


def _run(program: Sequence[str], variables: dict[str, str]) -> int:
    with ending_with_us() as watched:
        try:
            child = subprocess.Popen(program, env={**os.environ, **variables}, preexec_fn=watched)
        except OSError as error:
            raise WrongCall(f"cannot run {program[0]}: {error.strerror}", "check the command after --") from None
        for number in _SIGNALS:
            signal.signal(number, lambda received, _: child.send_signal(received))
        code = exit_code_of(child)
    return code if code >= 0 else 128 - code


def _opened(path: str) -> IO[bytes]:
    """For the owner alone, since spans hold prompts. A line that an earlier receiver left cut is closed first."""
    try:
        file = open(path, "ab+", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    except OSError as error:
        raise Unreadable(f"cannot write {path}: {error.strerror}", "give another --out") from None
    if os.pread(file.fileno(), 2, 0) not in (b"", b'{"', b"{"):
        raise WrongCall(f"{path} holds something other than JSON lines", "give another --out")
    with contextlib.suppress(OSError):
        if os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")
    return file


def _within_limit(size: int) -> int:
    if not 0 <= size <= _MAX_BODY:
        raise _Refused(413, f"a body may have {_MAX_BODY:,} bytes")
    return size


def _as_json(body: bytes) -> Any:
    """protobuf's own JSON has base64 where OTLP/JSON has hex."""
    message = protobuf.bindings().TracesData.FromString(body)
    document = require("google.protobuf.json_format", "protobuf").MessageToDict(message, use_integers_for_enums=True)
    scopes = (scope for resource in document.get("resourceSpans", ()) for scope in resource.get("scopeSpans", ()))
    for span in (span for scope in scopes for span in scope.get("spans", ())):
        for holder in (span, *span.get("links", ())):
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64decode(holder[key]).hex()
    return document
