"""The built-in models, by family. `registry` lists them, and `protocol` says what any model can offer."""
