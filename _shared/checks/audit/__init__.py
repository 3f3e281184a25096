"""The audit log, read: which rows changed, grouped into writes. Start at `log`."""
