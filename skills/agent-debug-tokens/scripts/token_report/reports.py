"""What the skill prints, as text or as JSON. Costs are in the currency of the prices: dollars for genai-prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.analysis.old_bad_stops import BadStop
from _shared.analysis.spending import Jump, Rate


@dataclass(frozen=True)
class Share:
    name: Any  # of a run, model or agent; None if the source has none
    calls: int
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    counted: int  # against the budget
    input_cost: float | None
    output_cost: float | None
    calls_without_price: int


@dataclass(frozen=True)
class Cost:
    input: float | None
    output: float | None
    calls_without_price: int
    priced_by: Sequence[str]
    unknown: Mapping[str, str]
    install_command: str | None  # for genai-prices, if it was needed and is missing


@dataclass(frozen=True)
class Budget:
    limit: int
    over_count: int
    over: Sequence[Share]


@dataclass(frozen=True)
class Context:
    run: str
    agent: str | None
    sizes: Sequence[int]


@dataclass(frozen=True)
class Report:
    model_calls: int
    calls_without_usage: int
    run_count: int
    tokens: Mapping[str, int | None]
    cost: Cost
    budget: Budget
    rate: Rate | None
    factor: float
    flag_jumps_from: int
    flagged_jumps: int
    jumps: Sequence[Jump]
    runs: Sequence[Share]
    models: Sequence[Share]
    agents: Sequence[Share]
    contexts: Sequence[Context]
    bad_stops: Sequence[BadStop]
    by_key: str | None
    by: Sequence[Share]  # for each value of that key
