"""The only module that prints."""

import contextlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from ..errors import SkillError
from .text import escape

_PROGRESS_AFTER = 2.0
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")

_report_stream: TextIO | None = None


def reserve_stdout() -> None:
    """Keep stdout for the report. Whatever else prints from now on, in Python or below it, goes to stderr."""
    global _report_stream
    if _report_stream is None and sys.stdout is sys.__stdout__:
        _report_stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def print_lines(lines: Sequence[str]) -> None:
    """Masked and cut already, as by `rendering.as_lines`."""
    _write("".join(f"{escape(line)}\n" for line in lines))


def json_text(data: Any, *, on_one_line: bool = False) -> str:
    text = json.dumps(data, ensure_ascii=False, indent=None if on_one_line else 1)
    return _NOT_ASCII.sub(lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1], text)


def print_whole(text: str) -> None:
    """SQL of ours, which must not be cut. Its names have been through `quoted` or `literal`."""
    _write(text.strip() + "\n")


def print_json(data: Any, *, on_one_line: bool = False) -> None:
    """`data` has been through `Display.data`."""
    _write(json_text(data, on_one_line=on_one_line) + "\n")


def is_read_after(seconds: float) -> bool:
    """Waits that long, but says no at once if the output is a pipe whose reader has left."""
    import select

    watch = select.poll()
    with contextlib.suppress(OSError):  # it is no file
        watch.register((_report_stream or sys.stdout).fileno(), 0)
    found = [flags for _, flags in watch.poll(seconds * 1000)]
    if found == [select.POLLNVAL]:  # macOS cannot watch a terminal
        time.sleep(seconds)
        return True
    return not found


def print_note(line: str) -> None:
    """A line of ours beside the output of a program that we run."""
    print(escape(line), file=sys.stderr, flush=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_note(f"warning: {warning}")


def print_error(error: SkillError, label: str = "error") -> None:
    from .showing import Display

    display = Display()
    print(f"{label}: {display.text(error.cause, 1500)}\nremedy: {display.text(error.remedy, 1500)}", file=sys.stderr)


@contextlib.contextmanager
def progress(activity: str, how_far: Callable[[], str] = str) -> Iterator[None]:
    """Tell a person at a terminal what is taking long, on a line that is wiped at the end."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()

    def tell() -> None:
        if done.wait(_PROGRESS_AFTER):
            return
        while not done.is_set():
            print(f"\r{escape(activity)} … {how_far()}\x1b[K", end="", file=sys.stderr, flush=True)
            done.wait(0.5)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    teller = threading.Thread(target=tell, daemon=True)
    teller.start()
    try:
        yield
    finally:
        done.set()
        teller.join()


def _write(text: str) -> None:
    stream = _report_stream or sys.stdout
    # The reader may be `head`, which leaves early.
    with contextlib.suppress(BrokenPipeError):
        if hasattr(stream, "buffer"):  # UTF-8 whatever the locale: the marks are part of the contract
            stream.flush()
            stream.buffer.write(text.encode())
        else:
            stream.write(text)
        stream.flush()
