"""Running the backend's own code on a copy of a thread, with the outside world switched off."""
