"""The forms of JSON log that are read. A document goes to the first that takes it."""

from collections.abc import Callable

from .atif import Atif
from .claude_code import Bookkeeping, ClaudeCode
from .codex import Codex
from .exported import Exported
from .gemini_cli import GeminiCli
from .log import FormatReader, Log
from .message_logs import MessageLines, MessageLists
from .openhands import OpenHands
from .pi import Pi
from .rows import CallRows, JsonRows

FORMATS: tuple[tuple[str, Callable[[Log], FormatReader]], ...] = (
    ("exported events", Exported),
    ("Gemini CLI", GeminiCli),
    ("pi or OpenClaw", Pi),
    ("Claude Code", ClaudeCode),
    ("ATIF", Atif),
    ("OpenHands", OpenHands),
    ("Codex", Codex),
    ("JSON rows", CallRows),
    ("message lists", MessageLists),
    ("messages", MessageLines),
    ("JSON rows", JsonRows),
    ("", Bookkeeping),
)
