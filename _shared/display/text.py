"""Words for a report. Quick to import: a command on a live debug session needs these and little else."""

import shlex
from collections.abc import Sequence

VALUE_WIDTH = 400
_BARS = "▁▂▃▄▅▆▇█"


def escape(text: str) -> str:
    """Spell out line breaks, control characters and invisible marks, so that text cannot pass for a line of ours."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def cut(text: str, width: int = VALUE_WIDTH) -> str:
    length = getattr(text, "length", len(text))  # it may have been shortened already
    return text if len(text) <= width else f"{text[:width]}… (+{length - width:,} chars)"


def shell_word(word: str) -> str:
    """Quote for a command that is meant to be pasted."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in data) + "'"


def listed(items: Sequence[str], width: int = VALUE_WIDTH, separator: str = ", ") -> str:
    """As many items as fit, then the number of the others; "none" for no items."""
    shown: list[str] = []
    used = 0
    for item in items:
        used += len(item) + len(separator)
        if shown and used > width:
            shown.append(f"… (+{len(items) - len(shown):,} more)")
            break
        shown.append(cut(item, max(width, VALUE_WIDTH)))
    return separator.join(shown) or "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: int | None) -> str:
    if size is None:
        return "size unknown"
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def sparkline(values: Sequence[float], width: int = 60) -> str:
    """From zero, so that slow growth does not look like a jump. A bar for several values shows their largest."""
    step, top = -(-len(values) // width), max(values) or 1
    bars = (max(values[at : at + step]) for at in range(0, len(values), step))
    return "".join(_BARS[round(value / top * (len(_BARS) - 1))] if value > 0 else "·" for value in bars)


class BriefLabel(str):
    """A label that says nothing unusual. In text its `brief` form, if any, joins the `source:` line."""

    brief: str

    def __new__(cls, text: str, brief: str | None = None) -> "BriefLabel":
        label = super().__new__(cls, text)
        label.brief = text if brief is None else brief
        return label
