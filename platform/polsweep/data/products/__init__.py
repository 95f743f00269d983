"""What polsweep writes of a scene: maps, pictures and summaries."""
