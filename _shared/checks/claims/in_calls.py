"""What a tool call claims to have written: by the user's rule for that tool, or else by its name."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...errors import WrongCall
from ...settings import Setting, checked_table
from .records import Claim

Arguments = Mapping[str, Any]

_RULE: dict[str, Any] = {"path": str, "table": str, "check": str, "operation": str, "key": dict, "values": dict}
_FILE_TOOLS = re.compile(
    r"write|(multi|notebook)?edit|(write|edit|create|save|append|replace|appendto|writeto|replacein)file|filewrite"
    r"|(?P<gone>(delete|remove)file|filedelete)|(?P<editor>strreplace(basededittool|editor))"
)
_DEEPAGENTS = re.compile(r"Updated file /|Successfully replaced \d+ instance")
_ROW_TOOLS = re.compile(r"(insert|update|delete|upsert)(row|record)")
_PATH_KEYS = ("file_path", "path", "filename", "file_name", "filepath", "target_file", "notebook_path", "file")
_SOURCE_KEYS = ("source", "source_path", "src", "old_path")
_DESTINATION_KEYS = ("destination", "destination_path", "dst", "new_path")
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?(\n\+.)?", re.MULTILINE)
_ROW_COUNT = re.compile(
    r"(?i)^\W*(?:UPDATE|DELETE|INSERT \d+) (\d{1,12})\b|\b(\d{1,12}) rows?\b|(?:row_?count|affected\w*)\W+(\d{1,12})"
)
_STATEMENT = re.compile(
    r"""\s*(INSERT|UPDATE|DELETE)\s+(?:INTO\s+|FROM\s+)?(?:ONLY\s+)?((?:"[^"]+"|[\w.])+)""", re.IGNORECASE
)
_SQL_TOOLS = re.compile(r".*(sql|query|execute).*")


def claims_by_name(tool: str, arguments: Arguments, result: Any) -> Iterator[Claim]:
    reader = _reader_of(tool)
    return reader(arguments, result) if reader else iter(())


@functools.lru_cache(maxsize=1000)
def _reader_of(tool: str) -> Callable[[Arguments, Any], Iterator[Claim]] | None:
    name = re.sub(r"[\W_]", "", tool.lower())
    for pattern, claims_of in _KNOWN_TOOLS:
        if match := pattern.fullmatch(name):
            return functools.partial(claims_of, match)
    return None


def _of_file_tool(tool: re.Match[str], arguments: Arguments, result: Any) -> Iterator[Claim]:
    path = _first(arguments, _PATH_KEYS, str)
    only_looks = (tool["editor"] and arguments.get("command") == "view") or arguments.get("dryRun")
    if path and not only_looks:
        yield Claim(
            "file",
            path,
            "delete" if tool["gone"] else "write",
            may_be_empty=any(arguments.get(key) == "" for key in ("content", "contents", "text", "file_text")),
            may_be_virtual=bool(_DEEPAGENTS.match(str(result))),
        )


def _of_patch(tool: re.Match[str], arguments: Arguments, result: Any) -> Iterator[Claim]:
    for action, old, new, has_lines in _PATCHED.findall("\n".join(map(str, arguments.values()))):
        if new or action == "Delete":
            yield Claim("file", old.strip(), "delete")
        if action != "Delete":
            yield Claim("file", (new or old).strip(), may_be_empty=action == "Add" and not has_lines)


def _of_move(tool: re.Match[str], arguments: Arguments, result: Any) -> Iterator[Claim]:
    old, new = _first(arguments, _SOURCE_KEYS, str), _first(arguments, _DESTINATION_KEYS, str)
    if old and new:
        yield Claim("file", old, "delete")
        yield Claim("file", new, "move", may_be_empty=True)


def _of_row_tool(tool: re.Match[str], arguments: Arguments, result: Any) -> Iterator[Claim]:
    if isinstance(table := arguments.get("table"), str):
        key = _first(arguments, ("key", "where", "match"), dict) or (
            {"id": arguments["id"]} if "id" in arguments else {}
        )
        values = _first(arguments, ("values", "data", "row", "set"), dict) or {}
        yield Claim("row", table, tool[1].replace("upsert", "write"), key, values)


def _of_statement(tool: re.Match[str], arguments: Arguments, result: Any) -> Iterator[Claim]:
    sql = str(arguments.get("sql") or arguments.get("query"))
    if statement := _STATEMENT.match(sql):
        is_upsert = re.search(r"(?i)\bON\s+CONFLICT\b", sql)
        count = _ROW_COUNT.search(str(result)[:200])
        rows = int(count[count.lastindex or 0]) if count and "returning" not in sql.lower() else None
        yield Claim("row", statement[2], "write" if is_upsert else statement[1].lower(), rows=rows)


_KNOWN_TOOLS: tuple[tuple[re.Pattern[str], Callable[[re.Match[str], Arguments, Any], Iterator[Claim]]], ...] = (
    (_FILE_TOOLS, _of_file_tool),
    (re.compile("applypatch"), _of_patch),
    (re.compile("(move|rename)file"), _of_move),
    (_ROW_TOOLS, _of_row_tool),
    (_SQL_TOOLS, _of_statement),
)


def checked_rule(tool: str, rule: Any) -> dict[str, Any]:
    if rule is False:
        return {}
    found = checked_table(Setting(rule, f"claims.tools.{tool}", Path()), _RULE)
    if len(found.keys() & {"path", "table", "check"}) != 1:
        raise WrongCall(f"claims.tools.{tool} does not say what it writes", "give it one of path, table and check")
    return found


def claim_by_rule(rule: Mapping[str, Any], arguments: Arguments) -> Claim:
    """A rule maps each column, or each of a check's parameters, to the argument that holds its value."""
    key = {name: arguments.get(argument) for name, argument in rule.get("key", {}).items()}
    values = {name: arguments.get(argument) for name, argument in rule.get("values", {}).items()}
    values = {name: value for name, value in values.items() if value is not None}
    operation = rule.get("operation", "write").lower()
    if "table" in rule:
        return Claim("row", rule["table"], operation, key, values)
    if "check" in rule:
        return Claim("message", rule["check"], values=values if "values" in rule else arguments)
    return Claim("file", str(arguments.get(rule["path"]) or ""), operation)


def _first(arguments: Arguments, keys: tuple[str, ...], kind: type) -> Any:
    return next((arguments[key] for key in keys if isinstance(arguments.get(key), kind)), None)
