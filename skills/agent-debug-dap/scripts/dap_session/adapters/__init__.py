"""One module for each debugger's quirks. Start at `choosing`."""
