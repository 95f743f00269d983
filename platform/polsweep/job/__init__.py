"""The job file: its schema, how it is read, its search spaces, and the runs that it plans."""
