"""The tool-calls skill."""
