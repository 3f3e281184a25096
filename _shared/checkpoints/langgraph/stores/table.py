"""The stores that are reached by an address, each by the kind of its address."""

import contextlib
from collections.abc import Callable
from typing import Any

from ....settings import Backend
from ..decoders import Decoder
from ..entries import Store
from . import dev_folder, mongodb, postgres, redis, server, sqlite

Opener = Callable[[Backend, Any, Decoder, contextlib.ExitStack], Store]

STORES: dict[str, Opener] = {
    "postgres": postgres.open_store,
    "sqlite": sqlite.open_store,
    "folder": dev_folder.open_store,
    "http": server.open_store,
    "redis": redis.open_store,
    "mongodb": mongodb.open_store,
}
# Savers whose own reading writes, or leaves something out, by their module.
OF_SAVERS: dict[str, Callable[[Any, Decoder, str], Store]] = {
    "langgraph.checkpoint.redis": redis.of_saver,
    "langgraph.checkpoint.mongodb": mongodb.of_saver,
}
