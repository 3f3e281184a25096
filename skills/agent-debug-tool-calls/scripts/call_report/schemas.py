"""Arguments against a tool's schema. A problem names the field and never its value, which may be a secret."""

import itertools
import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from _shared import errors
from _shared.errors import STARTED_BY, Unreadable, describe, did_you_mean, require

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
            faults = list(itertools.islice(self._validator(tool).iter_errors(arguments), 10))
        except Unreadable as error:
            if (found := self._elsewhere(tool, arguments)) is not None:
                return found
            self.unchecked.setdefault(tool.name, f"jsonschema is missing: {error.remedy}")
        except Exception as error:
            self.unchecked[tool.name] = f"its schema cannot be used ({describe(error)[:100]})"
        else:
            return list(dict.fromkeys(problem for error in faults for problem in self._explained(error)))
        return []

    def _elsewhere(self, tool: Tool, arguments: Any) -> list[tuple[str, str]] | None:
        """jsonschema has a compiled part, so another version of Python cannot lend it. That Python can run it."""
        if self._helper is None:
            return None
        try:
            assert self._helper.stdin and self._helper.stdout
            self._helper.stdin.write(json.dumps([tool.name, tool.schema, arguments], default=str) + "\n")
            problems, unchecked = json.loads(self._helper.stdout.readline())
        except (OSError, ValueError):
            return None
        self.unchecked |= unchecked
        return [(field, problem) for field, problem in problems]

    @cached_property
    def _helper(self) -> "subprocess.Popen[str] | None":
        if STARTED_BY not in os.environ:
            return None
        folders = [str(Path(__file__).parents[1]), str(Path(errors.__file__).parents[1])]
        program = f"import sys; sys.path += {folders!r}; from call_report.schemas import serve; serve()"
        environment = {name: value for name, value in os.environ.items() if name != STARTED_BY}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        return subprocess.Popen([os.environ[STARTED_BY], "-Pc", program], env=environment, **pipes)

    def _validator(self, tool: Tool) -> Any:
        if id(tool) not in self._validators:
            kind = self._jsonschema.validators.validator_for(tool.schema)
            kind.check_schema(tool.schema)
            # An empty registry, so that a `$ref` to an address is never fetched.
            self._validators[id(tool)] = kind(tool.schema, registry=require("referencing", "jsonschema").Registry())
        return self._validators[id(tool)]

    @property
    def _jsonschema(self) -> Any:
        if isinstance(self._imported, Unreadable):
            raise self._imported.with_traceback(None)
        return self._imported

    @cached_property
    def _imported(self) -> Any:
        try:
            return require("jsonschema", "jsonschema")
        except Unreadable as error:
            return error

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


def serve() -> None:
    """The other end of `Schemas._elsewhere`."""
    schemas, tools = Schemas(), dict[str, Tool]()
    for line in sys.stdin:
        name, schema, arguments = json.loads(line)
        problems = schemas.problems(tools.setdefault(json.dumps([name, schema]), Tool(name, "", schema)), arguments)
        os.write(1, json.dumps([problems, schemas.unchecked]).encode() + b"\n")
