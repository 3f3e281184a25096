"""The latency skill."""
