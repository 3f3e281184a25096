"""The loops skill."""
