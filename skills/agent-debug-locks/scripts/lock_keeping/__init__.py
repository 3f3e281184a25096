"""The locks skill."""
