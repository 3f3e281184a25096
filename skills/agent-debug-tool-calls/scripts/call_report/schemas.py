"""Arguments against a tool's schema. A problem names the field and never its value, which may be a secret."""

import itertools
from functools import cached_property
from typing import Any

from _shared.errors import Unreadable, describe, did_you_mean, require

from .catalogue import Tool

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


class Schemas:
    def __init__(self) -> None:
        self.unchecked: dict[str, str] = {}  # by tool, why
        self._validators: dict[int, Any] = {}

    def problems(self, tool: Tool, arguments: Any) -> list[tuple[str, str]]:
        """Each field, and what is wrong with it."""
        if not isinstance(tool.schema, dict) or arguments is None or tool.name in self.unchecked:
            return []
        if isinstance(arguments, str) and tool.schema.get("type", "object") == "object":
            is_lone = len(tool.schema.get("properties", ())) == 1 and not arguments.lstrip().startswith("{")
            return [] if is_lone else [("(all)", "not a JSON object")]  # some tracers record a lone argument bare
        try:
            errors = list(itertools.islice(self._validator(tool).iter_errors(arguments), 10))
        except Unreadable as error:
            self.unchecked[tool.name] = f"jsonschema is missing: {error.remedy}"
        except Exception as error:
            self.unchecked[tool.name] = f"its schema cannot be used ({describe(error)[:100]})"
        else:
            return list(dict.fromkeys(problem for error in errors for problem in self._explained(error)))
        return []

    def _validator(self, tool: Tool) -> Any:
        if id(tool) not in self._validators:
            kind = self._jsonschema.validators.validator_for(tool.schema)
            kind.check_schema(tool.schema)
            # An empty registry, so that a `$ref` to an address is never fetched.
            self._validators[id(tool)] = kind(tool.schema, registry=require("referencing", "jsonschema").Registry())
        return self._validators[id(tool)]

    @cached_property
    def _jsonschema(self) -> Any:
        return require("jsonschema", "jsonschema")

    def _explained(self, error: Any) -> list[tuple[str, str]]:
        error = self._jsonschema.exceptions.best_match([error])
        path, given = [str(part) for part in error.absolute_path], error.instance
        known = list(error.schema.get("properties", ())) if isinstance(error.schema, dict) else []
        if error.validator == "required":
            strangers = [name for name in given if name not in known]
            instead = f"; given instead: {', '.join(map(str, strangers[:5]))}" if strangers else ""
            return [
                (".".join([*path, name]), f"missing{instead}") for name in error.validator_value if name not in given
            ]
        if error.validator == "additionalProperties":
            extra = [name for name in given if name not in known and repr(name) in error.message]
            return [
                (".".join([*path, str(name)]), f"not a field{did_you_mean(str(name), known)}") for name in extra[:5]
            ]
        wanted = error.validator_value
        if error.validator in ("anyOf", "oneOf"):
            wanted = " or ".join(str(it.get("type", "another shape")) for it in wanted if isinstance(it, dict))
        is_type = error.validator in ("type", "anyOf", "oneOf")
        problem = (
            f"is {_TYPES.get(type(given), 'null')}, must be {wanted}"
            if is_type
            else f"breaks {error.validator}: {wanted}"
        )
        return [(".".join(path) or "(all)", problem[:300])]
