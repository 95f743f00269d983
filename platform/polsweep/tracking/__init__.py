"""MLflow, derived from the campaign folder."""
