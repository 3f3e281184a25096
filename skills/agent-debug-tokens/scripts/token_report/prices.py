"""What a call cost: by the user's prices, else by the list inside genai-prices. Nothing is fetched."""

import fnmatch
import warnings
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from _shared.analysis.spending import TIER, WINDOW, Rates
from _shared.backend.interpreter import borrowing
from _shared.errors import Unreadable, WrongCall, require
from _shared.times import from_epoch

_PARTS = ("input", "output", "cache_read", "cache_write")


class Prices:
    def __init__(self, own: Mapping[str, Any]) -> None:
        self.own = {model: _rates(model, given) for model, given in own.items()}
        self.origins: dict[str, None] = {}
        self.problem = ""
        self._found: dict[str | None, Rates | bool | None] = {}  # a flag: it is listed, and whether by date
        self._listed = cache(self._probe)

    def rates(self, model: str | None, tier: int, window: int) -> Rates | None:
        if model not in self._found:
            self._found[model] = self._look_up(model)
        found = self._found[model]
        return self._listed(model, tier, window if found else 0) if isinstance(found, bool) else found

    def why_unknown(self, model: str | None) -> str:
        return "no price" if self._found.get(model) is None else "it used the cache, which has no price"

    def _look_up(self, model: str | None) -> Rates | bool | None:
        patterns = (it for pattern, it in self.own.items() if fnmatch.fnmatchcase(model or "", pattern))
        if rates := self.own.get(model or "") or next(patterns, None):
            self.origins["your prices"] = None
            return rates
        if model and (found := self._calculated(model, None, input_tokens=1)):
            self.origins[f"genai-prices {self._library.__version__}, approximate"] = None
            return isinstance(found.model.prices, list)
        return None

    def _probe(self, model: Any, tier: int, window: int) -> Rates | None:
        """The library takes far longer for a call than all the rest, so it is asked once for each kind of call."""
        size, time = (tier + 1) * TIER, window * WINDOW or None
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
                        self._library.Usage(**usage), name, genai_request_timestamp=from_epoch(time)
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
