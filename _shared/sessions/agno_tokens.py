"""Agno's tokens. A run has a total for each model that it used, and each stored reply has its part of one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..events.usage import Usage, count, rest_of, usage_of

_CACHE_APART = ("Anthropic", "AwsBedrock", "VertexAI", "AzureFoundry")
_THOUGHTS_APART = ("Google",)
_WRITE_REPLIES = ("model", "output_model", "parser_model")


class Spent(NamedTuple):
    model: str | None
    usage: Usage | None


class _Total(NamedTuple):
    model: str | None
    provider: Any
    rest: Usage | None  # after the replies so far
    writes_replies: bool


def spent_in(run: Mapping[str, Any], replies: Sequence[Mapping[str, Any]]) -> tuple[list[Spent], list[Spent]]:
    """By each of these replies; and by calls that left no message, as for memory, a summary or a draft."""
    totals = [
        _Total(one.get("id"), one.get("provider"), _usage(one, one.get("provider")), purpose in _WRITE_REPLIES)
        for purpose, listed in ((run.get("metrics") or {}).get("details") or {}).items()
        for one in listed
    ]
    parts = []
    is_sound = True
    for reply in replies:
        metrics = reply.get("metrics") or {}
        usage = _usage(metrics, run.get("model_provider"))
        place = _place_of(metrics, totals) if usage else None
        if place is None:
            parts.append(Spent(run.get("model"), usage))
            is_sound = is_sound and usage is None
            continue
        own = totals[place]
        usage = _usage(metrics, own.provider)
        parts.append(Spent(own.model, usage))
        totals[place] = own._replace(rest=rest_of(own.rest, [usage]))
    left = [one for one in totals if one.rest and any(one.rest) and (is_sound or not one.writes_replies)]
    return parts, [Spent(one.model, one.rest) for one in left]


def _place_of(metrics: Mapping[str, Any], totals: Sequence[_Total]) -> int | None:
    """A reply does not name its model. It is of the total that it uses up, or else of the first with room for it."""
    rests = {
        place: rest
        for place, one in enumerate(totals)
        if one.writes_replies and (rest := rest_of(one.rest, [_usage(metrics, one.provider)]))
    }
    return min(rests, key=lambda place: any(rests[place]), default=None)


def _usage(metrics: Mapping[str, Any], provider: Any) -> Usage | None:
    """Each provider's own convention is kept: some leave the cache out of input, or thoughts out of output."""
    given, read, written, output, thoughts, whole = (
        count(metrics.get(f"{part}_tokens"))
        for part in ("input", "cache_read", "cache_write", "output", "reasoning", "total")
    )
    if thoughts and (provider in _THOUGHTS_APART or whole == (given or 0) + (output or 0) + thoughts):
        output = (output or 0) + thoughts
    if provider in _CACHE_APART and given is not None:
        return Usage(given + (read or 0) + (written or 0), read, written, output)
    return usage_of({**metrics, "output_tokens": output})
