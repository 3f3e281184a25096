"""The tokens skill."""
