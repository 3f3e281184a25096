"""The resume skill."""
