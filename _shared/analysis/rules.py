"""What the user has chosen that bears on the facts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    by: str | None = None  # the key to split by: one of the runs' metadata, `tool` or `model`
    show_secrets: bool = False
