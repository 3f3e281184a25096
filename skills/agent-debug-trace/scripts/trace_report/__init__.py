"""The trace skill: start at `collect`."""
