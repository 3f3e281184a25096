"""Reaching an adapter: starting it on stdio or on a port that it announces, or joining one that already listens."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

from .adapters.base import Plan
from .protocol import Gone, connect_loopback


class AdapterProcess:
    def __init__(self, plan: Plan, folder: Path, environment: dict[str, str], on_text: Callable[[str], None]) -> None:
        """`on_text` gets whatever the adapter prints outside the protocol."""
        self.on_text = on_text
        self.pid: int | None = None
        if plan.command is None:
            self.descriptors = (descriptor := connect_loopback(plan.port or 0), descriptor)
            return
        if plan.holds_back_sigterm:  # a child inherits the mask of the thread that starts it
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._process = process = subprocess.Popen(
            plan.command,
            stdin=subprocess.DEVNULL if plan.announces_port else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=environment | plan.environment,
        )
        assert process.stdout is not None and process.stderr is not None
        self.pid = process.pid
        self._drain(process.stderr.fileno())
        if process.stdin is not None:
            self.descriptors = (process.stdout.fileno(), process.stdin.fileno())
        elif announced := re.search(rb":(\d+)\s*$", process.stdout.readline()):
            self._drain(process.stdout.fileno())
            self.descriptors = (descriptor := connect_loopback(int(announced[1])), descriptor)
        else:
            raise Gone

    def has_sigterm_pending(self) -> bool:
        with contextlib.suppress(OSError):
            pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self.pid}/status").read_text())
            return bool(pending and int(pending[1], 16) >> (signal.SIGTERM - 1) & 1)
        return False

    def _drain(self, descriptor: int) -> None:
        def read() -> None:
            while data := os.read(descriptor, 1 << 16):
                self.on_text(data.decode(errors="replace"))

        threading.Thread(target=read, daemon=True).start()
