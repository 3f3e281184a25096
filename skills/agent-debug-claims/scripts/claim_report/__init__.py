"""The claims skill."""
