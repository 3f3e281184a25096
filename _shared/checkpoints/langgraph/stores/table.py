"""The stores that are reached by an address, each by the kind of its address."""

import contextlib
from collections.abc import Callable
from typing import Any

from ....settings import Backend
from ..decoders import Decoder
from ..entries import Store
from . import postgres, sqlite

Opener = Callable[[Backend, Any, Decoder, contextlib.ExitStack], Store]

STORES: dict[str, Opener] = {
    "postgres": postgres.open_store,
    "sqlite": sqlite.open_store,
}
