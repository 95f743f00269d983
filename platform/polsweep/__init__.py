"""Searches and ablation studies of complex-valued networks on PolSAR images."""
