"""Token counts in one convention: input includes what was read from the cache and written to it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

ABSURD = 10**12
_GROUPED = re.compile(r"\d{1,3}(?:([.,'’\s])\d{3})(?:\1\d{3})*")  # noqa: RUF001
_HOUR_KEYS = ("cache_write_1h_tokens", "cacheWrite1h", "ephemeral_1h_input_tokens")
_ADVISOR = "advisor_"


class Usage(NamedTuple):
    """None stands for a count that was not recorded."""

    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    cache_write_1h: int | None = None  # the part of `cache_write` that is kept for an hour, and costs more
    inner: tuple["ModelUsage", ...] = ()  # the parts of these counts that an advisor or another agent spent

    @staticmethod
    def reported(given: int | None, read: int | None, written: int | None, output: int | None) -> "Usage | None":
        """From a source whose input should include the cache. An input smaller than its cached part cannot."""
        if given is None and output is None:
            return None
        if given is not None and (cached := (read or 0) + (written or 0)) > given:
            given += cached
        return Usage(given, read, written, output)

    @property
    def counts(self) -> tuple[int | None, ...]:
        return self[:5]

    @property
    def own(self) -> "Usage":
        """Without the inner parts."""
        return self.less(total(part.usage for part in self.inner)) if self.inner else self

    @property
    def spent(self) -> int:
        """What budgets count: all but cache reads, which grow with the square of a conversation's length."""
        return (self.input or 0) - (self.cache_read or 0) + (self.output or 0)

    def less(self, other: "Usage") -> "Usage":
        pairs = zip(self.counts, other.counts, strict=True)
        return of_counts(None if mine is None else max(0, mine - (theirs or 0)) for mine, theirs in pairs)

    def holding(self, parts: Iterable["ModelUsage"]) -> "Usage":
        """With the tokens of other models added to its counts."""
        added = tuple(parts)
        return total([self, *(part.usage for part in added)])._replace(inner=(*self.inner, *added))

    def with_hour_writes(self, tokens: int | None) -> "Usage":
        return self._replace(cache_write_1h=min(tokens, self.cache_write)) if tokens and self.cache_write else self

    def as_data(self) -> dict[str, int | None]:
        """The four counts that reports show."""
        return dict(zip(self._fields[:4], self.counts, strict=False))

    def __str__(self) -> str:
        given, read, written, output = ("unknown" if number is None else f"{number:,}" for number in self[:4])
        return f"input {given} (of it cache read {read}, cache write {written}), output {output}"


class ModelUsage(NamedTuple):
    model: str | None
    usage: Usage


UNKNOWN = Usage(None, None, None, None)


class _Spelling(NamedTuple):
    input: str
    output: str
    read: str
    write: str = ""
    total: str = ""
    cache_is_apart: bool = False
    tool_input: str = ""  # what the provider's own tools gave the model
    thoughts: str = ""


_SPELLINGS = (
    _Spelling(
        *("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount"),
        total="totalTokenCount",
        tool_input="toolUsePromptTokenCount",
        thoughts="thoughtsTokenCount",
    ),
    _Spelling(
        *("prompt_token_count", "candidates_token_count", "cached_content_token_count", "cache_creation_input_tokens"),
        total="total_token_count",
        tool_input="tool_use_prompt_token_count",
        thoughts="thoughts_token_count",
    ),
    # Bedrock, and Strands for every provider
    _Spelling("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "totalTokens", True),
    _Spelling("promptTokens", "completionTokens", "cachedTokens"),  # LangChain.js
    _Spelling("input", "output", "cacheRead", "cacheWrite", "totalTokens", True),  # pi and OpenClaw
    _Spelling("prompt", "completion", "cached", total="totalTokens", cache_is_apart=True),  # Cline
)


def of_counts(counts: Iterable[int | None]) -> Usage:
    given, read, written, output, for_an_hour = counts
    return Usage(given, read, written, output, for_an_hour)


def total(usages: Iterable[Usage | None]) -> Usage:
    """A sum is unknown only if none of its parts is known."""
    known = list(filter(None, usages))
    if not known:
        return UNKNOWN
    columns = [[number for number in column if number is not None] for column in list(zip(*known, strict=True))[:5]]
    summed = of_counts(sum(column) if column else None for column in columns)
    inner = tuple(part for usage in known for part in usage.inner)
    return summed._replace(inner=inner) if inner else summed


def rest_of(whole: Usage | None, parts: Iterable[Usage | None]) -> Usage | None:
    """What a stored total has beyond its parts. None if they are more than it, which is then no total of theirs."""
    if whole is None:
        return None
    spent = total(parts)
    fits = all((part or 0) <= (number or 0) for number, part in zip(whole.counts, spent.counts, strict=True))
    return whole.less(spent) if fits else None


def count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value < ABSURD else None
    if value is None or isinstance(value, bool):
        return None
    try:
        return count(int(float(value)))
    except (TypeError, ValueError, OverflowError):
        return None


def count_in_cell(value: Any) -> int | None:
    """As a spreadsheet spells it. Counts are whole, so 1.234 and 1,234 are the same."""
    if isinstance(value, str):
        value = value.strip()
        value = re.sub(r"\D", "", value) if _GROUPED.fullmatch(value) else value.replace(",", ".")
    return count(value)


def usage_of(fields: Any) -> Usage | None:
    """A usage object in any provider's or framework's spelling."""
    if not isinstance(fields, dict) or not fields:
        return None
    usage = _top_counts(fields)
    return usage and completed(usage, fields)


def completed(usage: Usage, fields: Any) -> Usage:
    """With what only the provider's own object says: how long the cache is kept, and passes outside its totals."""
    if not isinstance(fields, dict):
        return usage
    if usage.cache_write and usage.cache_write_1h is None:
        usage = usage.with_hour_writes(hour_writes(fields))
    if isinstance(passes := fields.get("iterations"), list) and passes:
        return _with_passes(usage, [one for one in passes if isinstance(one, dict)], fields)
    if isinstance(details := fields.get("details"), dict) and "advisor_iterations" in details:
        return with_advisor_details(usage, details)
    return usage


def with_advisor_details(usage: Usage, details: Mapping[str, Any]) -> Usage:
    """Pydantic AI keeps the advisor's counts beside the totals, without its model's name."""
    fields = {key.removeprefix(_ADVISOR): value for key, value in details.items() if key.startswith(_ADVISOR)}
    advisor = _of_provider({"input_tokens": 0, **fields}) if fields else None
    return usage.holding([ModelUsage(None, advisor)]) if advisor else usage


def hour_writes(fields: Mapping[str, Any]) -> int | None:
    """The tokens written to the one-hour cache, wherever a usage object has them."""
    return next(filter(None, _hour_counts(fields, 3)), None)


def _hour_counts(fields: Mapping[str, Any], depth: int) -> Iterator[int | None]:
    yield from (count(fields.get(key)) for key in _HOUR_KEYS)
    if isinstance(buckets := fields.get("cacheDetails"), list):  # Bedrock
        yield _sum(one.get("inputTokens") for one in buckets if isinstance(one, dict) and one.get("ttl") == "1h")
    for value in fields.values():
        if depth > 1 and isinstance(value, dict):
            yield from _hour_counts(value, depth - 1)


def _with_passes(usage: Usage, passes: list[dict[str, Any]], fields: Mapping[str, Any]) -> Usage:
    """Anthropic's totals leave out the passes that compacted the history, and the advisor's.

    A gateway or a framework may have added them already, and then has all the passes' output.
    """
    outputs = [count(one.get("output_tokens")) or 0 for one in passes]
    has_own_passes = any(one.get("type") in ("message", "fallback_message") for one in passes)
    if has_own_passes and (usage.output or 0) >= sum(outputs):
        return usage
    lacks_compaction = "prompt_tokens" not in fields and usage.output == count(fields.get("output_tokens"))
    for one in passes:
        if (spent := _of_provider(one)) is None:
            continue
        spent = spent.with_hour_writes(hour_writes(one))
        if one.get("type") == "compaction" and lacks_compaction:
            usage = total([usage, spent])
        elif one.get("type") == "advisor_message":
            usage = usage.holding([ModelUsage(str(one["model"]) if one.get("model") else None, spent)])
    return usage


def _top_counts(fields: dict[str, Any]) -> Usage | None:
    if "input_token_details" in fields:
        return _of_langchain(fields)
    if "input_tokens" not in fields and "prompt_tokens" not in fields:
        for spelling in _SPELLINGS:
            if spelling.input in fields:
                return _as_spelled(fields, spelling)
    return _of_provider(fields)


def _as_spelled(fields: dict[str, Any], spelling: _Spelling) -> Usage | None:
    """Its total shows whether the input has the cache, and the output the thoughts: adapters of other providers
    fill these fields in their own way.
    """
    given = _sum(map(fields.get, (spelling.input, spelling.tool_input)))
    read = count(fields.get(spelling.read))
    written = count(fields.get(spelling.write))
    output = count(fields.get(spelling.output))
    if count(fields.get(spelling.total)) != (given or 0) + (output or 0):
        output = _sum((output, fields.get(spelling.thoughts)))
        if spelling.cache_is_apart and given is not None:
            given += (read or 0) + (written or 0)
    return Usage.reported(given, read, written, output)


def _of_langchain(fields: dict[str, Any]) -> Usage | None:
    """A service tier is a prefix (`priority_cache_read`). Cache writes may stand only in buckets by lifetime."""
    details = fields["input_token_details"] if isinstance(fields["input_token_details"], dict) else {}
    read = written = buckets = None
    for key, value in details.items():
        name = str(key)
        if (number := count(value)) is None:
            continue
        if name.endswith("cache_read"):
            read = (read or 0) + number
        if name.endswith(("cache_creation", "cache_write")):
            written = (written or 0) + number
        if "ephemeral_" in name:
            buckets = (buckets or 0) + number
    given = count(fields.get("input_tokens"))
    output = count(fields.get("output_tokens"))
    return Usage.reported(given, read, written or buckets or written, output)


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
        for name in ("cached_input_tokens", "cache_read_tokens", "prompt_cache_hit_tokens"):
            if name in fields:
                read = count(fields[name])
                break
        written = count(fields.get("cache_write_input_tokens", fields.get("cache_write_tokens", written)))
    return Usage.reported(given, read, written, output)


def _sum(values: Iterable[Any]) -> int | None:
    counts = [number for number in map(count, values) if number is not None]
    return sum(counts) if counts else None
