"""One run: its settings, loop, losses, metrics and folder."""
