"""The result tables, and the statistics behind their verdicts."""
