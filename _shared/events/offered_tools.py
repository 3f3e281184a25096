"""The tools that a model call was offered, in whichever provider's shape."""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..files.json_stream import parsed
from .messages import Fields, first

Tools = Mapping[str, str]  # by name, a digest of its description and parameters: the definitions would be long

_LISTS = ("tools", "functions", "toolConfig", "tool_definitions", "function_tools")  # in a request
_ENVELOPES = ("function", "custom", "toolSpec", "tools", "function_declarations", "functionDeclarations")
_PARAMETERS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")


def tools_of_request(request: Any) -> Tools | None:
    if not isinstance(request, dict):
        return None
    config = request.get("config")  # Gemini's
    return tools_in(first(request, *_LISTS) or (config.get("tools") if isinstance(config, dict) else None))


def tools_in(listed: Any) -> Tools | None:
    """None if there are none, or one cannot be read: a list that is cut short would show tools as removed."""
    try:
        return _tools_in_text(listed if isinstance(listed, str) else json.dumps(listed)) if listed else None
    except (ValueError, TypeError, RecursionError):
        return None


@functools.lru_cache(maxsize=64)
def _tools_in_text(text: str) -> Tools | None:
    """The calls that have the same list share one object."""
    return dict(sorted(map(_name_and_digest, _definitions(text)))) or None


def _definitions(value: Any) -> Iterator[Fields]:
    value = parsed(value)
    if isinstance(value, list):
        for item in value:
            yield from _definitions(item)
    elif not isinstance(value, dict):
        raise ValueError("no definition of a tool")
    elif "name" not in value and (inside := first(value, *_ENVELOPES)):
        yield from _definitions(inside)
    elif "cachePoint" not in value:  # Bedrock's mark among the tools
        yield value


def _name_and_digest(definition: Fields) -> tuple[str, str]:
    """A provider's own tool has only a type, or only its key."""
    name = first(definition, "name", "type") or next(iter(definition), "")
    content = json.dumps([definition.get("description"), parsed(first(definition, *_PARAMETERS))], sort_keys=True)
    return str(name), hashlib.blake2b(content.encode(), digest_size=4).hexdigest()
