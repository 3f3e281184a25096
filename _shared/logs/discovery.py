"""Which of a database's tables record an agent's tool calls and token usage. It goes by the catalogue alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..databases.log_tables import WHOLE_NUMBERS
from ..databases.postgres import Postgres
from ..databases.tables import Table, readable_tables
from ..display.secret_names import words_of
from ..display.text import listed
from ..errors import WrongCall
from ..files.project import is_made_up
from .columns import columns_of_table, thread_columns


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({words})($|_)")


# Each runtime's reader reads these, and a second reading would count them twice.
_OF_A_RUNTIME = (
    {"checkpoint_ns"},
    {"session_id", "branch_id", "user_turn_number"},
    {"app_name", "session_id", "invocation_id"},
    {"session_id", "session_data"},
    {"session_id", "run_data"},
)
_COPY = _any_word(r"archived?|backups?|bac?k|bkp|old|copy|clone|te?mp|staging|legacy|deleted")
_NOT_WHAT_RAN = _any_word(
    r"approvals?|pending|planned|proposed|expected|queued?|cached?|polic(y|ies)|permissions?|definitions?|registry"
)
_NOT_WHAT_WAS_SPENT = _any_word(r"prices?|pricing|rates?|quotas?|limits?|budgets?|allowances?|estimates?|forecasts?")
_SUMS = _any_word(r"(hour|dai|week|month)ly|(by|per)_(hour|day|week|month)|summar(y|ies)|rollups?|totals?|agg\w*")
_COLUMN_OF_SUMS = re.compile(
    r"(period|bucket|window)_(start|end)|(n|num|total)_(requests|(llm_|model_)?calls)|(request|(llm_|model_)?call)_count"
    r"|requests|calls"
)
_COLUMN_OF_A_PERIOD = _any_word(r"hour|day|week|month|period|bucket")
_OF_AN_AGENT = _any_word(r"tools?|mcp|function_calls?|agent_(calls?|actions?|steps?)")
_OF_CALLS = _any_word(r"calls?|invocations?|executions?|uses")
_ENDINGS = {"result", "error", "exit_code"}
_ON_SEARCH_PATH = "SELECT current_schemas(false)::text[]"


@dataclass(frozen=True)
class FoundTables:
    tables: Sequence[Table] = ()
    left_out: Sequence[str] = ()  # the names of those that repeat them, each with the reason

    @property
    def names(self) -> list[str]:
        return [table.name for table in self.tables]


@dataclass(frozen=True)
class _Candidate:
    table: Table
    fields: Mapping[str, str]
    mapping: Mapping[str, str]

    @property
    def name(self) -> str:
        return words_of(self.table.relation)

    @property
    def has_thread(self) -> bool:
        return "run" in self.fields or bool(thread_columns(self.table))

    def has_column(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(words_of(column)) for column in self.table.columns)

    def is_unique(self, field: str) -> bool:
        return self.fields.get(field) in self.table.unique


def find_log_tables(database: Postgres, mapping: Mapping[str, str], schema: str | None) -> FoundTables:
    """`mapping` is the user's, of fields to columns. `schema` chooses where several have such tables."""
    tables = [table for table in readable_tables(database) if not _is_of_a_runtime(table)]
    candidates = [_Candidate(table, columns_of_table(table, mapping), mapping) for table in tables]
    calls = [candidate for candidate in candidates if _holds_calls(candidate)]
    usage = [candidate for candidate in candidates if candidate not in calls and _holds_usage(candidate)]
    reasons = {each.table.name: reason for each in (*calls, *usage) if (reason := _why_no_original(each, calls))}
    calls = _of_one_schema(database, [each for each in calls if each.table.name not in reasons], schema)
    usage = [each for each in usage if each.table.name not in reasons]
    usage = _of_one_schema(database, usage, calls[0].table.schema if calls else schema)
    if any(map(_has_tokens_by_call, (*calls, *usage))):
        reasons |= {each.table.name: "not by thread and call" for each in usage if not _has_tokens_by_call(each)}
    results = [each for each in candidates if each not in (*calls, *usage) and _holds_results_of(each, calls)]
    taken = [each.table for each in (*calls, *results, *usage) if each.table.name not in reasons]
    return FoundTables(taken, [f"{name} ({reason})" for name, reason in reasons.items()])


def _is_of_a_runtime(table: Table) -> bool:
    return any(table.columns.keys() >= signs for signs in _OF_A_RUNTIME)


def _holds_calls(candidate: _Candidate) -> bool:
    """A shop has tools too, a catalogue of tools has parameters, and a job queue has names, arguments and results."""
    fields = candidate.fields
    if not fields.keys() >= {"tool", "time"} or candidate.is_unique("tool") or _NOT_WHAT_RAN.search(candidate.name):
        return False
    has_ending = not _ENDINGS.isdisjoint(fields)
    is_named_so = bool(_OF_CALLS.search(candidate.name))
    if "tool" not in words_of(fields["tool"]) and "tool" not in candidate.mapping:
        is_an_agents = _OF_AN_AGENT.search(candidate.name) or candidate.has_column(_any_word("tool"))
        return bool(is_an_agents) and "arguments" in fields and (is_named_so or (has_ending and candidate.has_thread))
    if "arguments" in fields or "call_id" in fields:
        return has_ending or is_named_so or candidate.has_thread
    if has_ending and candidate.has_thread and _any_word("tools?|agents?").search(candidate.name):
        return True
    return is_named_so and (has_ending or "status" in fields or candidate.has_thread)


def _holds_results_of(candidate: _Candidate, calls: Sequence[_Candidate]) -> bool:
    """Where the table of calls has none."""
    lacking = [each for each in calls if "call_id" in each.fields and "result" not in each.fields]
    return (
        any(each.table.schema == candidate.table.schema for each in lacking)
        and candidate.fields.keys() >= {"call_id", "result", "time"}
        and "tool" in words_of(f"{candidate.name}_{candidate.fields['call_id']}")
        and candidate.has_thread
        and not _COPY.search(candidate.name)
    )


def _holds_usage(candidate: _Candidate) -> bool:
    """A list of prices or quotas has one row for a model or a user, and none for a thread."""
    fields = candidate.fields
    kinds = {field: candidate.table.columns.get(column, "") for field, column in fields.items()}
    has_object = kinds.get("usage", "").startswith("json") and (fields["usage"] != "usage" or "model" in fields)
    if "time" not in fields or not (has_object or "input_tokens" in fields):
        return False
    if _NOT_WHAT_WAS_SPENT.search(candidate.name) or _NOT_WHAT_RAN.search(candidate.name):
        return False
    if candidate.has_thread:
        return True
    spenders = [fields[field] for field in ("model", "agent") if field in fields]
    return (
        bool(spenders)
        and (has_object or bool(re.fullmatch(WHOLE_NUMBERS, kinds["input_tokens"])))
        and candidate.table.unique.isdisjoint(spenders)
        and not candidate.has_column(_any_word("limit|quota|remaining|effective|valid|resets?|per"))
    )


def _why_no_original(candidate: _Candidate, calls: Sequence[_Candidate]) -> str | None:
    place = f"{words_of(candidate.table.schema)}_{candidate.name}"
    if _COPY.search(place) or is_made_up(place):
        return "named like a copy"
    is_by_period = candidate.table.columns.get(candidate.fields["time"]) == "date" or (
        not candidate.has_thread and candidate.has_column(_COLUMN_OF_A_PERIOD)
    )
    has_counts = any(_COLUMN_OF_SUMS.fullmatch(words_of(column)) for column in candidate.table.columns)
    is_one_call = candidate in calls and "arguments" in candidate.fields
    return "sums" if not is_one_call and (is_by_period or has_counts or _SUMS.search(candidate.name)) else None


def _has_tokens_by_call(candidate: _Candidate) -> bool:
    """And so not a thread's sum, nor the same calls without their thread."""
    has_tokens = not candidate.fields.keys().isdisjoint(("input_tokens", "usage"))
    is_a_thread = candidate.table.unique.issuperset(thread_columns(candidate.table))
    return has_tokens and not is_a_thread


def _of_one_schema(database: Postgres, candidates: list[_Candidate], named: str | None) -> list[_Candidate]:
    """The named one, else the one that the backend's own SQL would reach. Others may be another tenant's."""
    schemas = {candidate.table.schema for candidate in candidates}
    if len(schemas) < 2:
        return candidates
    preferred: Iterable[str | None] = (named, *database.query(_ON_SEARCH_PATH)[0][0])
    chosen = next((schema for schema in preferred if schema in schemas), None)
    if chosen is None:
        names = listed([candidate.table.name for candidate in candidates])
        raise WrongCall(
            f"tables of calls or usage are in several schemas: {names}",
            "choose with --schema, or name them: --table, or `table` under [tool.agent-debug.activity]",
        )
    return [candidate for candidate in candidates if candidate.table.schema == chosen]
