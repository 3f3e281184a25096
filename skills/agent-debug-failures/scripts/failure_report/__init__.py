"""The failures skill."""
