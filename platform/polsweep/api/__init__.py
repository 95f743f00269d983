"""The commands as Python functions. `polsweep` offers them by name, and docs/python.md describes them."""
