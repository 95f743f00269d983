"""The settings of one run. Nothing here imports torch, so that a job file is checked at once."""
