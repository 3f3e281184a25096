"""Token counts in one convention: input includes what was read from the cache and written to it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

ABSURD = 10**12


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


class _Spelling(NamedTuple):
    input: str
    outputs: tuple[str, ...]
    read: str
    write: str = ""
    cache_is_apart: bool = False


_SPELLINGS = (
    # Gemini counts thoughts apart from the answer, and bills both.
    _Spelling("promptTokenCount", ("candidatesTokenCount", "thoughtsTokenCount"), "cachedContentTokenCount"),
    _Spelling("prompt_token_count", ("candidates_token_count", "thoughts_token_count"), "cached_content_token_count"),
    _Spelling("inputTokens", ("outputTokens",), "cacheReadInputTokens", "cacheWriteInputTokens", True),  # Bedrock
    _Spelling("input", ("output",), "cacheRead", "cacheWrite", True),  # pi and OpenClaw
    _Spelling("prompt", ("completion",), "cached", cache_is_apart=True),  # Cline
)


def total(usages: Iterable[Usage | None]) -> Usage:
    """A sum is unknown only if none of its parts is known."""
    columns = [
        [number for number in column if number is not None] for column in zip(*filter(None, usages), strict=True)
    ]
    return Usage(*(sum(column) if column else None for column in columns)) if columns else UNKNOWN


def count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value < ABSURD else None
    if value is None or isinstance(value, bool):
        return None
    try:
        return count(int(float(value)))
    except (TypeError, ValueError, OverflowError):
        return None


def usage_of(fields: Any) -> Usage | None:
    """A usage object in any provider's or framework's spelling."""
    if not isinstance(fields, dict) or not fields:
        return None
    if "input_token_details" in fields:
        return _of_langchain(fields)
    if "input_tokens" in fields or "prompt_tokens" in fields:
        return _with_iterations(fields) or _of_provider(fields)
    for spelling in _SPELLINGS:
        if spelling.input in fields:
            given, read, written = (count(fields.get(key)) for key in (spelling.input, spelling.read, spelling.write))
            output = _sum(map(fields.get, spelling.outputs))
            # Strands spells every provider's usage as Bedrock does. Its total shows whether the input has the cache.
            is_inside = count(fields.get("totalTokens")) == (given or 0) + (output or 0)
            if spelling.cache_is_apart and given is not None and not is_inside:
                given += (read or 0) + (written or 0)
            return Usage.reported(given, read, written, output)
    return _of_provider(fields)


def _of_langchain(fields: dict[str, Any]) -> Usage | None:
    """A service tier is a prefix (`priority_cache_read`). Cache writes may stand only in buckets by lifetime."""
    details = fields["input_token_details"] if isinstance(fields["input_token_details"], dict) else {}
    read = _sum(value for key, value in details.items() if str(key).endswith("cache_read"))
    written = _sum(value for key, value in details.items() if str(key).endswith("cache_creation"))
    buckets = _sum(value for key, value in details.items() if "ephemeral_" in str(key))
    given = count(fields.get("input_tokens"))
    output = count(fields.get("output_tokens"))
    return Usage.reported(given, read, written or buckets or written, output)


def _with_iterations(fields: dict[str, Any]) -> Usage | None:
    """Anthropic's totals leave out the pass that compacted the history."""
    passes = fields.get("iterations")
    if not isinstance(passes, list):
        return None
    compactions = [_of_provider(one) for one in passes if isinstance(one, dict) and one.get("type") == "compaction"]
    return total([_of_provider(fields), *compactions]) if compactions else None


def _of_provider(fields: dict[str, Any]) -> Usage | None:
    """OpenAI (chat or responses), Codex or Anthropic."""
    given = count(fields.get("prompt_tokens", fields.get("input_tokens")))
    output = count(fields.get("output_tokens", fields.get("completion_tokens")))
    read = count(fields.get("cache_read_input_tokens"))
    written = count(fields.get("cache_creation_input_tokens"))
    # Anthropic leaves the cache out of `input_tokens`. A gateway that adds `prompt_tokens` has put it in there.
    if (read is not None or written is not None) and given is not None and "prompt_tokens" not in fields:
        return Usage(given + (read or 0) + (written or 0), read, written, output)
    details = fields.get("prompt_tokens_details") or fields.get("input_tokens_details")
    if isinstance(details, dict):
        read = read or count(details.get("cached_tokens", details.get("cache_read")))
        written = written or count(details.get("cache_write_tokens", details.get("cache_creation")))
    if read is None:
        names = ("cached_input_tokens", "cache_read_tokens", "prompt_cache_hit_tokens")
        read = next((count(fields[name]) for name in names if name in fields), None)
        written = count(fields.get("cache_write_input_tokens", fields.get("cache_write_tokens", written)))
    return Usage.reported(given, read, written, output)


def _sum(values: Iterable[Any]) -> int | None:
    counts = [number for number in map(count, values) if number is not None]
    return sum(counts) if counts else None
