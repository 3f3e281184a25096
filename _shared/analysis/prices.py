"""What a call cost: by the user's prices, else by the list inside genai-prices. Nothing is fetched."""

import fnmatch
import warnings
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from ..backend.interpreter import borrowing
from ..errors import Unreadable, WrongCall, require
from ..events.records import Event
from ..times import from_epoch
from .rules import CallCost

_TIER = 8000  # long prompts cost more from a multiple of this on
_PERIOD = 1800  # seconds; a price may change with the date or the hour


class Rates(NamedTuple):
    """For one token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None


class _Listing(NamedTuple):
    """What genai-prices has of a model."""

    varies_with_time: bool


class Prices:
    def __init__(self, own: Mapping[str, Any]) -> None:
        self.origins: dict[str, None] = {}
        self.install_command: str | None = None
        self._own = {model: _rates(model, given) for model, given in own.items()}
        self._price_of = cache(self._look_up)
        self._listed_rates = lru_cache(1000)(self._probe)

    def cost_of(self, reply: Event) -> CallCost | None:
        """Without a price for the cache it is unknown: the full rate would be several times off."""
        usage = reply.usage
        rates = self._price_of(reply.name)
        if usage is None or rates is None:
            return None
        given = usage.input or 0
        if isinstance(rates, _Listing):
            period = int(reply.time) // _PERIOD if rates.varies_with_time and reply.time else None
            rates = self._listed_rates(reply.name, max(0, given - 1) // _TIER, period)
        if rates is None:
            return None
        for_an_hour = usage.cache_write_1h or 0
        cached = (
            (usage.cache_read or 0, rates.cache_read),
            ((usage.cache_write or 0) - for_an_hour, rates.cache_write),
            (for_an_hour, rates.cache_write_1h),
        )
        if any(tokens and rate is None for tokens, rate in cached):
            return None
        plain = given - sum(tokens for tokens, _ in cached)
        cached_cost = sum(tokens * (rate or 0) for tokens, rate in cached)
        return CallCost(plain * rates.input + cached_cost, (usage.output or 0) * rates.output)

    def why_unknown(self, model: str | None) -> str:
        return "no price" if self._price_of(model) is None else "it used the cache, which has no price"

    def _look_up(self, model: str | None) -> Rates | _Listing | None:
        matching = (rates for pattern, rates in self._own.items() if fnmatch.fnmatchcase(model or "", pattern))
        if own := self._own.get(model or "") or next(matching, None):
            self.origins["your prices"] = None
            return own
        if model and (found := self._calculated(model, None, input_tokens=1)):
            self.origins[f"genai-prices {self._library.__version__}, approximate"] = None
            return _Listing(varies_with_time=isinstance(found.model.prices, list))
        return None

    def _probe(self, model: str, tier: int, period: int | None) -> Rates | None:
        """The library takes far longer for a call than all the rest, so it is asked once for each kind of call."""
        size = (tier + 1) * _TIER
        time = None if period is None else period * _PERIOD
        plain = self._calculated(model, time, input_tokens=size, output_tokens=size)
        if plain is None:
            return None
        read = self._calculated(model, time, input_tokens=size, cache_read_tokens=size)
        written = self._calculated(model, time, input_tokens=size, cache_write_tokens=size)
        for_an_hour = self._calculated(
            model, time, input_tokens=size, cache_write_tokens=size, cache_write_1h_tokens=size
        )
        return Rates(
            input=float(plain.input_price) / size,
            output=float(plain.output_price) / size,
            cache_read=float(read.input_price) / size if read else None,
            cache_write=float(written.input_price) / size if written else None,
            cache_write_1h=float(for_an_hour.input_price) / size if for_an_hour else None,
        )

    def _calculated(self, model: str, time: float | None, **usage: int) -> Any:
        if self._library is None:
            return None
        for name in dict.fromkeys((model, model.rpartition("/")[2], model.partition(":")[2])):  # a provider's prefix
            try:
                with warnings.catch_warnings(record=True):
                    return self._library.calc_price(
                        self._library.Usage(**usage), name, genai_request_timestamp=from_epoch(time)
                    )
            except (LookupError, ValueError, TypeError):  # the last from a release without the one-hour cache
                continue
        return None

    @cached_property
    def _library(self) -> Any:
        try:
            with borrowing():
                return require("genai_prices", "genai-prices")
        except Unreadable as error:
            self.install_command = error.remedy
            return None


def _rates(model: str, given: Any) -> Rates:
    try:
        if isinstance(given, dict) and given.keys() <= set(Rates._fields):
            numbers = [given["input"], given["output"], *map(given.get, Rates._fields[2:])]
        else:
            numbers = given.split(",")
        rates = [None if number is None else float(number) / 1e6 for number in numbers]
        if all(0 <= (rate or 0) < 1 for rate in rates):
            own = Rates(*rates)  # type: ignore[arg-type]
            return own._replace(cache_write_1h=own.cache_write) if own.cache_write_1h is None else own
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise WrongCall(
        f"the price of {model!r} cannot be read",
        'write --price MODEL=3,15,0.3,3.75, or "MODEL" = { input = 3, output = 15, cache_read = 0.3 } under prices',
    )
