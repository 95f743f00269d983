"""From a job file to finished runs: planning, search, and execution on Ray."""
