"""Searches and ablation studies of complex-valued networks on PolSAR images."""

from polsweep.models.registry import create_model

__all__ = ["create_model"]
