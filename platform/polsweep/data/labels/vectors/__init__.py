"""Labels that come as polygons or points: reading them, naming their classes, and putting them on the scene."""
