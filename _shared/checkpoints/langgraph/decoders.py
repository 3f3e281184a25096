"""The backend's serializer, wrapped so that one bad value costs one line."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ...display.text import BriefLabel
from ...display.values import Undecodable, inert
from ...errors import SkillError, describe
from . import formats, private
from .stored_classes import Screen

_PLAIN_TAGS = ("null", "json", "msgpack")
_KEY_VARIABLE = "LANGGRAPH_AES_KEY"


class Decoder:
    """Takes the place of a saver's `serde`. Nothing is imported until a value needs it."""

    def __init__(self, own: Callable[[], Any] | None, aes_key: str | None, *, import_classes: bool = False) -> None:
        self.own = own
        self.aes_key = aes_key
        self.import_classes = import_classes
        self.screen = Screen()
        self.is_live = False
        self.is_best_effort = False
        self.has_met_encrypted = False
        self.label: str = BriefLabel(
            "not needed (no state was decoded; node names and errors are read as plain msgpack or JSON)", ""
        )
        self.key_problem = f"set {_KEY_VARIABLE}, or name your serializer in the `serializer` setting"

    @cached_property
    def serializer(self) -> Any:
        """The backend's own, which builds stored classes of data and calls nothing else."""
        screen = self.screen
        screened = private.screened(
            self._serializer, screen.extension, screen.json_object, may_unpickle=self.import_classes
        )
        return screened or self._serializer

    def loads_typed(self, typed: tuple[str, bytes]) -> Any:
        tag, data = typed
        return self._load(tag, data, self._strict, formats.from_extension)

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        """Meanwhile values are the application's own objects, for its own code to run on."""
        self.is_live = True
        try:
            yield
        finally:
            self.is_live = False

    def skim(self, tag: str, data: bytes) -> Any:
        """A value that says where a thread stands. Importing LangGraph would take longer than the whole listing."""
        if self.own is None and tag in _PLAIN_TAGS:
            return formats.decode_tagged(tag, data, formats.skipping_models)
        return self._load(tag, data, self._skimming, formats.skipping_models)

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        """A saver re-encodes the Sends of an old checkpoint while it reads. We take those from the index instead."""
        return "null", b""

    def _load(self, tag: str, data: bytes, strict: Any, hook: formats.ExtHook) -> Any:
        if "+" in tag or (self.own and not self.has_met_encrypted and self._looks_encrypted(tag, data)):
            self.has_met_encrypted = True  # LangGraph's tag says so, as in msgpack+aes
        if self._serializer is None:
            return formats.decode_tagged(tag, data, hook)
        try:
            if self.is_live:
                return self.serializer.loads_typed((tag, data))
            value = (strict or self.serializer).loads_typed((tag, data))
            # The user's own subclass may build objects past our hooks.
            return value if strict and self.own is None else inert(value)
        except SkillError:
            raise
        except Exception as error:
            return self._explain(tag, data, error)

    def _looks_encrypted(self, tag: str, data: bytes) -> bool:
        """The user's own serializer may encrypt under any tag."""
        if not data or type(self._serializer).__name__ == "JsonPlusSerializer":
            return False
        return tag not in ("bytes", "bytearray", "pickle") and isinstance(formats.decode_untagged(data), Undecodable)

    def _explain(self, tag: str, data: bytes, error: Exception) -> Undecodable:
        if "MAC check failed" in str(error):
            return Undecodable(f"encrypted ({tag}), and the key is wrong or the blob damaged; check {_KEY_VARIABLE}")
        if not isinstance(error, NotImplementedError):
            return formats.damaged(tag, data, error)
        if "pickle" in str(error):
            return Undecodable("a pickle, and loading one runs code; --import-classes allows that")
        if "+" in str(error):
            return Undecodable(f"encrypted ({tag}); {self.key_problem}")
        return Undecodable(f"stored as {tag!r}; name your serializer in the `serializer` setting")

    @cached_property
    def _serializer(self) -> Any:
        if self.own is not None:
            serializer = self.own()
        else:
            try:
                serializer = self._standard_serializer()
            except ImportError as error:
                self.label = (
                    f"best-effort msgpack/JSON, not the backend's own: {sys.executable} has no LangGraph "
                    f"({describe(error)}); --python names another interpreter"
                )
                self.is_best_effort = True
                return None
        name = f"{type(serializer).__module__}.{type(serializer).__name__}"
        if self.import_classes:
            self.label = f"{name} (stored classes are imported, and their validators may change values)"
        elif _without_imports(serializer, formats.from_extension) is not None:
            self.label = BriefLabel(f"{name} (strict: stored classes are named, not imported)", f"{name} (strict)")
        elif self.own is not None:
            self.label = f"{name} (as it is: it has no strict mode)"
        else:
            self.label = f"best-effort msgpack/JSON: this {name} has no strict mode; --import-classes uses it anyway"
            self.is_best_effort = True
            return None
        return serializer

    @cached_property
    def _strict(self) -> Any:
        return self._hardened(formats.from_extension)

    @cached_property
    def _skimming(self) -> Any:
        return self._hardened(formats.skipping_models)

    def _hardened(self, hook: formats.ExtHook) -> Any:
        return None if self.import_classes else _without_imports(self._serializer, hook)

    def _standard_serializer(self) -> Any:
        with warnings.catch_warnings(record=True):  # LangChain's own filters would override "ignore"
            from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        serializer = JsonPlusSerializer()
        serializer.pickle_fallback = self.import_classes
        if not self.aes_key:
            return serializer
        try:
            from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

            return EncryptedSerializer.from_pycryptodome_aes(serializer, key=self.aes_key.encode())
        except (ImportError, ValueError) as error:
            self.key_problem = f"{_KEY_VARIABLE} is set, but: {describe(error)}"
            return serializer


def _without_imports(serializer: Any, hook: formats.ExtHook) -> Any:
    return private.without_imports(serializer, hook, formats.from_json_object)
