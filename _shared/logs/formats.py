"""The forms of JSON log that are read. A document goes to the first that takes it."""

from collections.abc import Callable

from .claude_code import Bookkeeping, ClaudeCode
from .codex import Codex
from .exported import Exported
from .log import FormatReader, Log
from .message_logs import MessageLines, MessageLists
from .rows import CallRows, JsonRows

FORMATS: tuple[tuple[str, Callable[[Log], FormatReader]], ...] = (
    ("exported events", Exported),
    ("Claude Code", ClaudeCode),
    ("Codex", Codex),
    ("JSON rows", CallRows),
    ("message lists", MessageLists),
    ("messages", MessageLines),
    ("JSON rows", JsonRows),
    ("", Bookkeeping),
)
