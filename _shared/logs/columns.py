"""Which column of the user's own log holds what: by its usual names, or as the user says."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..databases.tables import Table
from ..display.secret_names import words_of
from ..errors import WrongCall, did_you_mean

USUAL = {
    "run": "run run_id thread_id session_id conversation_id session thread conversation trace_id tick_id",
    "run_id": "run_id invocation_id trace_id tick_id",
    "turn": "turn turn_id user_turn",
    "time": "time timestamp ts created_at called_at started_at logged_at start_time at datetime created date",
    "agent": "agent agent_name agent_id",
    "tool": "tool tool_name function function_name action command_name name",
    "arguments": "arguments args tool_args tool_arguments tool_input params parameters input arguments_json "
    "args_json input_json params_json tool_params",
    "result": "result tool_result tool_output output observation response result_json result_text output_json",
    "error": "error is_error error_message exception failed error_text error_msg",
    "status": "status success ok outcome succeeded",
    "exit_code": "exit_code returncode return_code",
    "call_id": "tool_call_id call_id tool_use_id",
    "parent_id": "parent_tool_call_id parent_call_id parent_tool_use_id",
    "model": "model model_name",
    "input_tokens": "input_tokens prompt_tokens tokens_in in_tokens tokens_input tokens_prompt prompt_token_count",
    "output_tokens": "output_tokens completion_tokens tokens_out out_tokens tokens_output tokens_completion "
    "completion_token_count candidates_token_count",
    "cache_read": "cache_read_input_tokens cache_read_tokens cache_read cached_tokens cached_input_tokens",
    "cache_write": "cache_creation_input_tokens cache_write_tokens cache_write cache_creation_tokens",
    "usage": "usage token_usage usage_metadata",
    "reply_id": "reply_id response_id message_id completion_id model_call_id llm_call_id",
    "text": "final_message final_answer",
    "stop_reason": "stop_reason finish_reason",
    "seconds": "duration_seconds duration_s latency_seconds elapsed_seconds seconds",
    "milliseconds": "duration_ms latency_ms elapsed_ms milliseconds",
    "metadata": "metadata",
}
LINKS = ("run_id", "parent_id")  # their columns are metadata as well
_TOKENS = {"input_tokens", "output_tokens", "usage"}
_RUNS = "run|thread|session|conversation|chat|tick|execution"
# Where no column has a usual name, the likeliest first.
_OTHER_THREADS = (rf"(\w+_)?({_RUNS})_(id|key|uuid|ref)", r"(job|task|workflow)(_id)?")
_TABLE_OF_RUNS = re.compile(rf"(\w+_)?({_RUNS})s")
_NO_START = re.compile(r"updated|modified|deleted|expire|end|finish|complete")


class Row(NamedTuple):
    """A row's value for each of the usual fields, in their order."""

    run: Any  # the thread
    run_id: Any
    turn: Any
    time: Any
    agent: Any
    tool: Any
    arguments: Any
    result: Any
    error: Any
    status: Any
    exit_code: Any
    call_id: Any
    parent_id: Any
    model: Any
    input_tokens: Any
    output_tokens: Any
    cache_read: Any
    cache_write: Any
    usage: Any
    reply_id: Any
    text: Any
    stop_reason: Any
    seconds: Any
    milliseconds: Any
    metadata: Any


def check_mapping(mapping: Mapping[str, object]) -> dict[str, str]:
    for field in mapping.keys() - USUAL.keys():
        raise WrongCall(f"no field is called {field!r}{did_you_mean(field, USUAL)}", f"map one of: {', '.join(USUAL)}")
    return {field: str(column) for field, column in mapping.items()}


def find_columns(names: Iterable[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Field -> column. A mapped one may be a path into an object (`call.name`), and "" turns a field off."""
    present = {_plain(name): name for name in reversed(list(names))}
    found = {}
    for field, column in mapping.items():
        if _plain(column) in present and column:
            found[field] = present[_plain(column)]
        elif "." in column and column.partition(".")[0] in present.values():
            found[field] = column
    taken = set(found.values())
    for field, usual in USUAL.items():
        candidates = [present[name] for name in map(_plain, usual.split()) if name in present]
        free = [name for name in candidates if name not in taken and name != found.get("run")]
        if field not in mapping and free:
            found[field] = free[0]
    # Any log has a `name` or an `action`, so those are tools only beside arguments.
    if (
        "tool" not in mapping
        and _plain(found.get("tool", "")) in ("name", "action", "function")
        and "arguments" not in found
    ):
        del found["tool"]
    return found


def columns_of_table(table: Table, mapping: Mapping[str, str]) -> dict[str, str]:
    """One mapping serves several tables, so a field whose mapped column is not here goes by its usual names."""
    mapped = find_columns(table.columns, mapping)
    named = {field: column for field, column in mapping.items() if field in mapped or not column}
    fields = find_columns(table.columns, named)
    timed = [column for column, kind in table.columns.items() if kind.startswith("timestamp")]
    starts = [column for column in timed if not _NO_START.search(column.lower())] or timed
    if starts and "time" not in named and table.columns.get(fields.get("time", ""), "date") == "date":
        fields["time"] = starts[0]
    is_a_prompt = (fields.get("tool"), fields.get("arguments")) == ("name", "input") and "tool" not in named
    if is_a_prompt and "model" in fields and "tool" not in table.relation:
        del fields["tool"]
    if "tool" not in fields and not _TOKENS.isdisjoint(fields):  # a model call's id, which answers no tool call
        fields.pop("call_id", None)
    return fields


def thread_columns(table: Table) -> list[str]:
    """Those that may name a row's thread, the likeliest first."""
    present = {_plain(name): name for name in table.columns}
    found = [present[name] for name in map(_plain, USUAL["run"].split()) if name in present]
    found += [name for form in _OTHER_THREADS for name in table.columns if re.fullmatch(form, words_of(name))]
    if table.key == ("id",) and _TABLE_OF_RUNS.fullmatch(words_of(table.relation)):
        found.append("id")
    return list(dict.fromkeys(found))


def is_activity(columns: Mapping[str, str]) -> bool:
    return (
        "tool" in columns
        or not _TOKENS.isdisjoint(columns)
        or columns.keys() >= {"call_id", "result"}
        or "text" in columns
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
