"""The index that a user may ask for: where it lies, its file, and what it is tied to."""
