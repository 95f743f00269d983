"""The built-in models, each family in its own folder. `registry` lists them by name."""
