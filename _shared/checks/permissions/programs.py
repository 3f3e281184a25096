"""What else must be there for a program to start."""

import os
import struct
import sys
from collections.abc import Sequence
from typing import IO

_INTERP = 3


def loader_of(file: IO[bytes]) -> str | None:
    """The dynamic loader that a 64-bit little-endian ELF file names. If that is missing, the file is "not found"."""
    try:
        file.seek(0)
        magic, table, size, count = struct.unpack("<6s26xQ14xHH", file.read(58))
        for number in range(min(count, 64) if magic == b"\x7fELF\2\1" else 0):
            file.seek(table + number * size)
            kind, start, length = struct.unpack("<I4xQ16xQ", file.read(40))
            if kind == _INTERP:
                file.seek(start)
                return os.fsdecode(file.read(min(length, 4096)).partition(b"\0")[0])
    except (struct.error, OSError, OverflowError, ValueError):
        pass
    return None


def program_of_env(words: Sequence[str]) -> str | None:
    """Of `#!/usr/bin/env WORDS`, if it can be told. Linux passes them as one word, unless -S has env split it."""
    if words[:1] == ["-S"]:
        words = words[1:2]
    elif sys.platform != "linux":
        words = words[:1]
    program = " ".join(words)
    return program if program and program[0] != "-" and not set(program) & set("=$'\"\\") else None
