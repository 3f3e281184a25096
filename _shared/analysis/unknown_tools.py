"""The runtimes' own replies to a call of a tool or a command that does not exist."""

import re
from typing import NamedTuple

from ..events.records import OK, ToolCall

# Each must name the tool that was called, so that a log which a tool has read is no match.
_NAME = r"""["'`]?(?P<name>[^\s"'`,<]+?)["'`]?"""
_TOOL_REPLIES = [
    re.compile(pattern.replace("NAME", _NAME), re.IGNORECASE)
    for pattern in (
        r"(?:^|[\s>])NAME is not a valid tool",  # LangGraph, LangChain
        r"(?:no such tool(?: available)?|unknown (?:tool|function)(?: name)?|unsupported "
        r"call|no tool named):? NAME(?:[.,:]?(?:\s|$|<|\"))",
        r"tool (?:with name )?NAME (?:was |is )?(?:not found|does not exist|not available)",  # MCP, OpenAI Agents
        r"tool not found:? (?:\{'tool_name': )?NAME(?:[.}]|\s|$)",
    )
]
_COMMAND_REPLIES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"command not found: (?P<name>[\w.+-]+)",
        r"(?:^|sh: |\d: )(?P<name>[\w.+-]+): command not found",
        r"sh: \d+: (?P<name>[\w.+-]+): not found",
    )
]
_OFFERED = re.compile(r"(?:try one of \[|Available tools: )([^\]\n]*)")
_SHORT = 400


class Refusal(NamedTuple):
    name: str
    kind: str  # tool or command
    offered: tuple[str, ...] = ()  # the tools that the reply says there are


def refusal_of(call: ToolCall) -> Refusal | None:
    """A shell's pipeline may end well although a command in it was missing, so the outcome does not decide."""
    result = call.result
    if type(result) is not str:
        if call.outcome == OK or result is None:
            return None
        result = str(result).replace("\\n", "\n")
    if call.outcome != OK or (len(result) < _SHORT and call.tool in result):
        head = result[:_SHORT]
        for pattern in _TOOL_REPLIES:
            if (found := pattern.search(head)) and _is_called(found["name"], call.tool):
                offered = _OFFERED.search(result[:20_000])
                return Refusal(
                    call.tool, "tool", tuple(re.findall(r"[\w-]+(?:\.[\w-]+)*", offered[1])) if offered else ()
                )
    if "not found" in result:
        ends = f"{result[:2000]}\n{result[-2000:]}".replace("\\n", "\n")
        for found in (it for pattern in _COMMAND_REPLIES for it in pattern.finditer(ends)):
            if re.search(rf"(?:^|['\"\s;&|(]|\\n){re.escape(found['name'])}(?:$|['\"\s;&|)])", str(call.arguments)):
                return Refusal(found["name"], "command")
    return None


def _is_called(named: str, tool: str) -> bool:
    return named == tool or tool.endswith(f"__{named}")
