"""The pack's own packages, offered to an interpreter that lacks them."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from ..host.installation import packs_python

# The pack's own dependencies. Never LangGraph: only the backend's copy may speak for the backend.
_LENT = {"psycopg", "psycopg_binary", "typing_extensions", "msgpack", "zstandard", "yaml", "charset_normalizer"}
_LENT |= {"opentelemetry.proto", "google.protobuf", "google._upb"}
_LENT |= {"jsonschema", "jsonschema_specifications", "referencing", "rpds", "attr", "attrs"}


def packs_packages() -> list[str]:
    """The folders of the pack's own installation, unless that is the running one."""
    python = packs_python()
    found = [] if python is None else python.parents[1].glob("lib/python*/site-packages")
    return [str(folder) for folder in found if str(folder) not in sys.path]


class Lender:
    """Last in line for an import: offers what the backend lacks from the starting Python or the pack's."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _LENT or name.endswith("__mypyc"):  # mypyc puts a package's compiled part beside it
            return PathFinder.find_spec(name, [os.path.join(folder, *name.split(".")[:-1]) for folder in self.folders])
        # An empty namespace, such as `google`, for a lent package to stand in.
        return ModuleSpec(name, None, is_package=True) if any(it.startswith(f"{name}.") for it in _LENT) else None
