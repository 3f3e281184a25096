"""Token counts in one convention: input includes what was read from the cache and written to it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

_ABSURD = 10**12


class Usage(NamedTuple):
    """None stands for a count that was not recorded."""

    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None

    @staticmethod
    def reported(given: int | None, read: int | None, written: int | None, output: int | None) -> "Usage | None":
        """From a source whose input should include the cache. An input smaller than its cached part cannot."""
        if given is None and output is None:
            return None
        if given is not None and (cached := (read or 0) + (written or 0)) > given:
            given += cached
        return Usage(given, read, written, output)

    @property
    def spent(self) -> int:
        """What budgets count: all but cache reads, which grow with the square of a conversation's length."""
        return (self.input or 0) - (self.cache_read or 0) + (self.output or 0)

    def __str__(self) -> str:
        given, read, written, output = ("unknown" if number is None else f"{number:,}" for number in self)
        return f"input {given} (of it cache read {read}, cache write {written}), output {output}"


UNKNOWN = Usage(None, None, None, None)


def total(usages: Iterable[Usage | None]) -> Usage:
    """A sum is unknown only if none of its parts is known."""
    columns = [
        [number for number in column if number is not None] for column in zip(*filter(None, usages), strict=True)
    ]
    return Usage(*(sum(column) if column else None for column in columns)) if columns else UNKNOWN


def count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value < _ABSURD else None
    try:
        return None if value is None or isinstance(value, bool) else count(int(float(value)))
    except (TypeError, ValueError, OverflowError):
        return None


def usage_of(fields: Any) -> Usage | None:
    """A usage object of LangChain, OpenAI (chat or responses), Codex or Anthropic."""
    if not isinstance(fields, dict):
        return None
    if "cacheRead" in fields:  # pi and OpenClaw, with Anthropic's meaning
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fields = dict(zip(names, map(fields.get, ("input", "output", "cacheRead", "cacheWrite")), strict=True))
    given = count(fields.get("input_tokens", fields.get("prompt_tokens")))
    output = count(fields.get("output_tokens", fields.get("completion_tokens")))
    read, written = count(fields.get("cache_read_input_tokens")), count(fields.get("cache_creation_input_tokens"))
    # Anthropic leaves the cache out of `input_tokens`. A gateway that adds `prompt_tokens` has put it in there.
    if (read is not None or written is not None) and given is not None and "prompt_tokens" not in fields:
        return Usage(given + (read or 0) + (written or 0), read, written, output)
    if "prompt_tokens" in fields:
        given = count(fields["prompt_tokens"])
    details = (
        fields.get("input_token_details") or fields.get("prompt_tokens_details") or fields.get("input_tokens_details")
    )
    if isinstance(details, dict):
        read = read or count(details.get("cache_read", details.get("cached_tokens")))
        written = written or count(details.get("cache_creation", details.get("cache_write_tokens")))
    if read is None:
        read, written = count(fields.get("cached_input_tokens")), count(fields.get("cache_write_input_tokens", written))
    return Usage.reported(given, read, written, output)
