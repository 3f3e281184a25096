"""The doctor skill."""
