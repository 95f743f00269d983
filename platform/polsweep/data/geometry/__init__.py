"""Where a scene lies, and whether other rasters lie on it."""
