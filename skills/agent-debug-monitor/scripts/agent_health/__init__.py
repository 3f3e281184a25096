"""The monitor skill."""
