"""The search skill."""
