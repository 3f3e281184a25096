"""The tokens of another agent, which a tool that ran it has stored on its result."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..display.values import fields_of
from .records import ASSISTANT, TOOL, Event
from .usage import UNKNOWN, ModelUsage, Usage, total, usage_of

_DEEPEST = 6
_MOST_ITEMS = 2000  # of one list
_INPUT_KEYS = {"input_tokens", "prompt_tokens", "inputTokens", "promptTokens", "promptTokenCount", "prompt_token_count"}
_MODEL_KEYS = ("model_name", "model", "model_id", "modelId")
_LIKE_A_MODEL = re.compile(r"(?=.*-)(?=.*\d)[A-Za-z][\w.:/@-]{2,80}")


def stored_usage(*places: Any) -> Usage | None:
    """What the usage objects in these values add up to, under whatever keys they stand."""
    if not any(places):
        return None
    parts = _once([_parts_in(place, None, _DEEPEST) for place in places if place])
    return UNKNOWN.holding(parts) if parts else None


def counted_once(events: tuple[Event, ...]) -> tuple[Event, ...]:
    """A thread's events, without the usage on each call whose agent's own replies are among them."""
    copies = {call.seq for call in events if call.usage and call.kind == TOOL and _is_recorded(call, events)}
    return tuple(event._replace(usage=None) if event.seq in copies else event for event in events) if copies else events


def _parts_in(value: Any, model: str | None, depth: int) -> list[ModelUsage]:
    if depth == 0:
        return []
    if isinstance(value, list | tuple):
        return [part for item in value[:_MOST_ITEMS] for part in _parts_in(item, model, depth - 1)]
    fields = fields_of(value)
    if not fields:
        return []
    model = _model_in(fields) or _model_in(fields_of(fields.get("response_metadata")) or {}) or model
    if not _INPUT_KEYS.isdisjoint(fields) and (usage := usage_of(fields)) and usage.output is not None:
        return [ModelUsage(model, usage.own), *usage.inner]
    # LangChain's usage callback has each model's name as a key.
    names = (key if isinstance(key, str) and _LIKE_A_MODEL.fullmatch(key) else model for key in fields)
    return _once([_parts_in(item, name, depth - 1) for name, item in zip(names, fields.values(), strict=True)])


def _model_in(fields: Mapping[str, Any]) -> str | None:
    return next((name for name in map(fields.get, _MODEL_KEYS) if name and isinstance(name, str)), None)


def _once(found: list[list[ModelUsage]]) -> list[ModelUsage]:
    """Of what stands under several keys: a total beside its parts, or the same usage twice, counts once."""
    groups = sorted(filter(None, found), key=lambda parts: -sum(part.model is not None for part in parts))
    sizes = [_size(part.usage for part in parts) for parts in groups]
    whole = _size(part.usage for parts in groups for part in parts)
    for parts, size in zip(reversed(groups), reversed(sizes), strict=True):
        if (2 * size[0], 2 * size[1]) == whole:
            return [part for other in groups if other is not parts for part in other]
    distinct = [parts for place, parts in enumerate(groups) if sizes[place] not in sizes[:place]]
    return _once(distinct) if len(distinct) < len(groups) else [part for parts in groups for part in parts]


def _size(usages: Iterable[Usage | None]) -> tuple[int, int]:
    summed = total(usages)
    return summed.input or 0, summed.output or 0


def _is_recorded(call: Event, events: Sequence[Event]) -> bool:
    """Where calls run side by side, a store may not say inside which one a reply was made. Then the counts tell."""
    others: dict[tuple[str, str | None], list[Usage]] = {}  # by lane and agent
    for place in range(call.seq, len(events)):
        event = events[place]
        if event.usage and _is_inside(event, call, events):
            return True
        if event.kind == ASSISTANT and _goes_on(event, call):
            break
        if event.usage and event.kind == ASSISTANT:
            others.setdefault((event.lane, event.agent), []).append(event.usage)
    together = [usage for usages in others.values() for usage in usages]
    return _size([call.usage]) in map(_size, (together, *others.values()))


def _goes_on(reply: Event, call: Event) -> bool:
    """Whether the agent that made the call is speaking again."""
    asker = call.asked_by or call
    return (reply.lane, reply.path, reply.agent) == (asker.lane, asker.path, asker.agent)


def _is_inside(event: Event, call: Event, events: Sequence[Event]) -> bool:
    passed = set()
    holder = event.parent_seq
    while holder and holder != call.seq and holder not in passed:
        passed.add(holder)
        holder = events[holder - 1].parent_seq
    return holder == call.seq
