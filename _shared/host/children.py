"""Programs that we start end when we do, even if we are killed."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

# It reads the program's id. Its input then ends without another line only if we have ended.
# A program gets a second to stop by itself.
_WATCHER = """
read -r id && [ -n "$id" ] || exit
read -r _ || { kill -s "$1" -- "$id" && sleep 1 && kill -s KILL -- "$id"; }
"""


@contextlib.contextmanager
def ending_with_us(*, is_group: bool = False, by: signal.Signals = signal.SIGTERM) -> Iterator[Callable[[], object]]:
    """Start one program inside this block, with what it gives as `preexec_fn`, and wait for it there.

    So the program is watched before it runs. `is_group`: it leads a process group, all of which is to end.
    """
    command = ["/bin/sh", "-c", _WATCHER, "sh", by.name.removeprefix("SIG")]
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True
    ) as watcher:
        assert watcher.stdin is not None
        line = watcher.stdin.fileno()
        last_word = b"\n"
        try:
            yield lambda: os.write(line, b"%d\n" % (-os.getpid() if is_group else os.getpid()))
        except KeyboardInterrupt:  # it may have come before the program could be waited for
            last_word = b""
            raise
        finally:
            watcher.communicate(last_word)


def exit_code_of(child: "subprocess.Popen[Any]") -> int:
    """Waits, and stays open to signals. `wait` would hold back one that came just before it until the child's end."""
    while (code := child.poll()) is None:
        time.sleep(0.02)
    return code
