"""The transcript skill."""
