"""Public data sets that can be used by name."""
