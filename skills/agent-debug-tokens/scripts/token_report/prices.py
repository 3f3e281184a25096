"""What a call cost: by the user's prices, else by the list inside genai-prices. Nothing is fetched."""

import fnmatch
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from _shared.errors import Unreadable, WrongCall, require
from _shared.interpreter import borrowing
from _shared.signals.excerpts import moment
from _shared.usage import Usage

_PARTS = ("input", "output", "cache_read", "cache_write")
# Long prompts cost more from a multiple of this on, and some prices change on the half hour.
_TIER, _HALF_HOUR = 8000, 1800


class Rates(NamedTuple):
    """For one token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Prices:
    def __init__(self, own: Mapping[str, Any]) -> None:
        self.own = {model: _rates(model, given) for model, given in own.items()}
        self.origins: dict[str, None] = {}
        self.unknown: dict[str, str] = {}  # by model, why
        self.problem = ""
        self._fixed: dict[str | None, Rates | None] = {}
        self._dated: dict[str | None, bool] = {}
        self._listed: dict[tuple[str | None, int, int], Rates | None] = {}

    def cost(self, model: str | None, time: float | None, usage: Usage) -> tuple[float, float] | None:
        given, read, written, made = usage
        if (is_dated := self._dated.get(model)) is not None:
            key = model, ((given or 1) - 1) // _TIER + 1, int(time or 0) // _HALF_HOUR if is_dated else 0
            rates = self._listed.get(key) or self._listed.setdefault(key, self._probe(*key))
        elif model in self._fixed:
            rates = self._fixed[model]
        else:
            self._look_up(model)
            return self.cost(model, time, usage)
        if rates is None:
            return None
        if not (read or written):
            return (given or 0) * rates[0], (made or 0) * rates[1]
        if (read and rates.cache_read is None) or (written and rates.cache_write is None):
            self.unknown[str(model)] = (
                "it used the cache, which has no price"  # the full rate would be several times off
            )
            return None
        cached = (read or 0) * (rates.cache_read or 0) + (written or 0) * (rates.cache_write or 0)
        return ((given or 0) - (read or 0) - (written or 0)) * rates.input + cached, (made or 0) * rates.output

    def _look_up(self, model: str | None) -> None:
        patterns = (it for pattern, it in self.own.items() if fnmatch.fnmatchcase(model or "", pattern))
        if rates := self.own.get(model or "") or next(patterns, None):
            self._fixed[model], self.origins["your prices"] = rates, None
        elif model and (found := self._calculated(model, None, input_tokens=1)):
            self._dated[model] = isinstance(found.model.prices, list)
            self.origins[f"genai-prices {self._library.__version__}, approximate"] = None
        else:
            self._fixed[model], self.unknown[model or "calls that name no model"] = None, "no price"

    def _probe(self, model: Any, tier: int, half_hour: int) -> Rates | None:
        """The library takes far longer for a call than all the rest, so it is asked once for each kind of call."""
        size, time = tier * _TIER, half_hour * _HALF_HOUR or None
        parts = ("output_tokens", "cache_read_tokens", "cache_write_tokens")
        plain, *cached = (self._calculated(model, time, input_tokens=size, **{part: size}) for part in parts)
        if plain is None:
            return None
        read, written = (it and float(it.input_price) / size for it in cached)
        return Rates(float(plain.input_price) / size, float(plain.output_price) / size, read, written)

    def _calculated(self, model: str, time: float | None, **usage: int) -> Any:
        if self._library is None:
            return None
        for name in dict.fromkeys((model, model.rpartition("/")[2], model.partition(":")[2])):  # a provider's prefix
            try:
                with warnings.catch_warnings(record=True):
                    return self._library.calc_price(
                        self._library.Usage(**usage), name, genai_request_timestamp=moment(time)
                    )
            except (LookupError, ValueError):
                continue
        return None

    @cached_property
    def _library(self) -> Any:
        try:
            with borrowing():
                return require("genai_prices", "genai-prices")
        except Unreadable as error:
            self.problem = error.remedy
            return None


def _rates(model: str, given: Any) -> Rates:
    try:
        if isinstance(given, dict) and given.keys() <= set(_PARTS):
            numbers = [given["input"], given["output"], given.get("cache_read"), given.get("cache_write")]
        else:
            numbers = given.split(",")
        rates = [None if number is None else float(number) / 1e6 for number in numbers]
        if all(0 <= (rate or 0) < 1 for rate in rates):
            return Rates(*rates)  # type: ignore[arg-type]
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise WrongCall(
        f"the price of {model!r} cannot be read",
        'write --price MODEL=3,15,0.3,3.75, or "MODEL" = { input = 3, output = 15, cache_read = 0.3 } under prices',
    )
