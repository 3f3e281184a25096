"""Locks of every kind -> Lock records. Start at `sources`."""
