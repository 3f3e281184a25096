"""The checkpoints of a runtime of the user's own."""
