"""The user's own word on which spans are nodes, for a pipeline that is instrumented by hand."""

import fnmatch
import inspect
from functools import lru_cache

from ..backend_imports import load, offline, wait_for
from ..errors import Unreadable, WrongCall, describe
from ..settings import Backend
from .nodes import Mapper
from .records import Span


def find_mapper(backend: Backend) -> Mapper | None:
    """`span_mapper` is called with a span's name, and its attributes if it takes two arguments."""
    patterns = backend.get("span_nodes") or {}
    if any(not isinstance(node, str) for node in patterns.values()):
        raise WrongCall(
            "span_nodes has an entry that is no string", 'quote names with dots: "pipeline.parse" = "parse"'
        )

    @lru_cache(maxsize=4096)
    def by_name(name: str) -> str | None:
        matches = (node for pattern, node in patterns.items() if fnmatch.fnmatchcase(name, pattern))
        return patterns.get(name) or next(matches, None)

    setting = backend.settings.get("span_mapper")
    if setting is None:
        return (lambda span: by_name(span.name)) if patterns else None
    with offline(backend):
        function = load(backend, setting)
    if not callable(function):
        raise WrongCall(f"{setting.origin}: {setting.value} is not a function", "name one that takes a span's name")
    arguments = len(inspect.signature(function).parameters)

    def by_function(span: Span) -> str | None:
        try:
            node = wait_for(function(*(span.name, span.attributes)[:arguments]))
        except Exception as error:
            cause = f"{setting.value} raised {describe(error, backend.root)} on the span {span.name!r}"
            raise Unreadable(cause, "have it return None for a span that is no node") from None
        return str(getattr(node, "value", node)) if node else by_name(span.name)

    return by_function
