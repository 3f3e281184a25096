"""A backend's reader and decoder -> Checkpoint records. `sources.open_source` is the way in."""
