"""What a call cost: by the user's prices, else by the list inside genai-prices. Nothing is fetched."""

import fnmatch
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ..backend.interpreter import borrowing
from ..errors import STARTED_BY, Unreadable, WrongCall, require
from ..events.records import Event
from ..host.installation import packs_python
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
    """What genai-prices has of a model, for calls of one size at one time."""

    version: str
    varies_with_time: bool
    rates: Rates


class Prices:
    def __init__(self, own: Mapping[str, Any]) -> None:
        self.origins: dict[str, None] = {}
        self.install_command: str | None = None
        self._failure: str | None = None  # why genai-prices cannot be asked
        self._given = own
        self._own = {model: _rates(model, given) for model, given in own.items()}
        self._price_of = cache(self._look_up)
        self._listing = lru_cache(1000)(self._ask)

    def __reduce__(self) -> tuple[Callable[[str], "Prices"], tuple[str]]:
        return _prices_in_worker, (json.dumps(self._given),)

    def note_origins(self, models: Iterable[str | None]) -> None:
        """Their calls may have been priced in a worker, or on another day."""
        for model in models:
            self._price_of(model)

    def cost_of(self, reply: Event) -> CallCost | None:
        """Without a price for the cache it is unknown: the full rate would be several times off."""
        usage = reply.usage
        rates = self._price_of(reply.name)
        if usage is None or rates is None:
            return None
        given = usage.input or 0
        if isinstance(rates, _Listing):
            period = int(reply.time) // _PERIOD if rates.varies_with_time and reply.time else None
            listing = self._listing(reply.name, max(0, given - 1) // _TIER, period)
            rates = listing.rates if listing else None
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
        if self._price_of(model) is not None:
            return "it used the cache, which has no price"
        return self._failure if model and self._failure else "no price"

    def _look_up(self, model: str | None) -> Rates | _Listing | None:
        matching = (rates for pattern, rates in self._own.items() if fnmatch.fnmatchcase(model or "", pattern))
        if own := self._own.get(model or "") or next(matching, None):
            self.origins["your prices"] = None
            return own
        if model and (listing := self._listing(model, 0, None)):
            self.origins[f"genai-prices {listing.version}, approximate"] = None
            return listing
        return None

    def _ask(self, model: str, tier: int, period: int | None) -> _Listing | None:
        """The library takes far longer for a call than all the rest, so it is asked once for each kind of call."""
        if self._library:
            return _listing_in(self._library, model, tier, period)
        try:
            if not (self._child and self._child.stdin and self._child.stdout):
                raise OSError("there is no other Python to ask")
            self._child.stdin.write(json.dumps([model, tier, period]).encode() + b"\n")
            answer = json.loads(self._child.stdout.readline())
        except (OSError, ValueError):
            self._failure = "genai-prices cannot be imported"
            return None
        self.install_command = None
        return _Listing(answer[0], answer[1], Rates(*answer[2])) if answer else None

    @cached_property
    def _library(self) -> Any:
        try:
            with borrowing():
                return require("genai_prices", "genai-prices")
        except Unreadable as error:
            self.install_command = error.remedy
            return None

    @cached_property
    def _child(self) -> "subprocess.Popen[bytes] | None":
        """The library needs pydantic 2, whose compiled part no other release of Python can lend. It ends with us."""
        python = packs_python() or os.environ.get(STARTED_BY)
        if python is None:
            return None
        root = str(Path(__file__).parents[2])
        program = f"import sys; sys.path.append({root!r}); from _shared.analysis.prices import serve; serve()"
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [python, "-IBc", program], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
        )


@cache
def _prices_in_worker(own: str) -> Prices:
    """One for all its slices, so that each price is looked up once."""
    return Prices(json.loads(own))


def serve() -> None:
    """Answers each line of the input with one."""
    library = require("genai_prices", "genai-prices")
    for line in sys.stdin:
        os.write(1, json.dumps(_listing_in(library, *json.loads(line))).encode() + b"\n")


def _listing_in(library: Any, model: str, tier: int, period: int | None) -> _Listing | None:
    size = (tier + 1) * _TIER
    calculated = partial(_calculated, library, model, None if period is None else period * _PERIOD, input_tokens=size)
    plain = calculated(output_tokens=size)
    if plain is None:
        return None
    read = calculated(cache_read_tokens=size)
    written = calculated(cache_write_tokens=size)
    for_an_hour = calculated(cache_write_tokens=size, cache_write_1h_tokens=size)
    rates = Rates(
        input=float(plain.input_price) / size,
        output=float(plain.output_price) / size,
        cache_read=float(read.input_price) / size if read else None,
        cache_write=float(written.input_price) / size if written else None,
        cache_write_1h=float(for_an_hour.input_price) / size if for_an_hour else None,
    )
    return _Listing(library.__version__, isinstance(plain.model.prices, list), rates)


def _calculated(library: Any, model: str, time: float | None, **usage: int) -> Any:
    for name in dict.fromkeys((model, model.rpartition("/")[2], model.partition(":")[2])):  # a provider's prefix
        try:
            with warnings.catch_warnings(record=True):
                return library.calc_price(library.Usage(**usage), name, genai_request_timestamp=from_epoch(time))
        except (LookupError, ValueError, TypeError):  # the last from a release without the one-hour cache
            continue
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
