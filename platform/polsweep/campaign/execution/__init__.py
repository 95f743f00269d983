"""Executors, which train the runs that a campaign hands out: on Ray, or in this process."""
