"""When a value was written. A turn is counted from the thread's inputs."""

from collections.abc import Sequence


def turn_of(step: int | None, input_steps: Sequence[int | None]) -> int | None:
    if step is None:
        return None
    return sum(start is not None and start < step for start in input_steps) or None


def step_and_turn(step: int | None, turn: int | None) -> list[str]:
    return [f"{label} {number}" for label, number in (("step", step), ("turn", turn)) if number is not None]
