"""Polarimetric matrices, filters and decompositions."""
