"""Untrusted values as safe text, and the printing of reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .showing import Display

__all__ = ["Display"]


def __getattr__(name: str) -> Any:
    """`Display` is imported when asked for: a command on a live debug session has no time for the masking rules."""
    if name != "Display":
        raise AttributeError(name)
    from .showing import Display

    return Display
