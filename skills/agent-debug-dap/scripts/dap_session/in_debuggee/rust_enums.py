"""Imported by lldb after Rust's formatters, to mend how they choose an enum's variant.

lldb names a variant by its discriminant cut to 32 bits, and the formatters compare that with all 64. An enum that
holds a String or a Vec keeps its discriminant in their capacity, from 2**63 up. So `None` passes for `Some`, and an
empty `Some` for `None`.
"""

from __future__ import annotations

import sys
from typing import Any

_LOW = 0xFFFFFFFF
_CAPACITIES = ("::UsizeNoHighBit", "raw_vec::Cap")


def _variant_index(provider: Any, variants: Any) -> int:
    """A variant with no discriminant is the one that holds the data, and takes all other values."""
    children = [variants.GetChildAtIndex(index) for index in range(variants.GetNumChildren())]
    stored = [child.GetChildMemberWithName("$discr$") for child in children]
    default = next((index for index, value in enumerate(stored) if not value.IsValid()), None)
    for index, (child, discriminant) in enumerate(zip(children, stored)):  # noqa: B905 - lldb's Python may be old
        if index == default:
            continue
        name = int(child.GetName().rpartition("$")[2])
        value = discriminant.GetValueAsUnsigned()
        offset = _fields(child.GetType())["$discr$"].GetOffsetInBytes()
        if default is None:
            is_match = value & _LOW == name & _LOW
        elif _is_capacity(children[default].GetType(), offset):
            is_match = value == 2**63 + (name & _LOW)
        else:
            is_match = value in (name, name | _LOW << 32)
        if is_match:
            return index
    return default or 0


def _is_capacity(kind: Any, offset: int) -> bool:
    """Whether the bytes at this offset of a type are a Vec's capacity."""
    if offset == 0 and kind.GetName().endswith(_CAPACITIES):
        return True
    inside = [(field.GetType(), offset - field.GetOffsetInBytes()) for field in _fields(kind).values()]
    return any(_is_capacity(inner, rest) for inner, rest in inside if 0 <= rest < inner.GetByteSize())


def _fields(kind: Any) -> dict[str, Any]:
    return {field.GetName(): field for field in map(kind.GetFieldAtIndex, range(kind.GetNumberOfFields()))}


_provider = getattr(sys.modules.get("lldb_providers"), "ClangEncodedEnumProvider", None)
if _provider is not None:
    _provider._getCurrentVariantIndex = _variant_index
