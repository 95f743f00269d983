"""Plumbing that every package shares: files, dotted keys, and facts of the machine."""
