"""The permissions skill."""
