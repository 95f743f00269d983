"""Layers that only the baselines in `polsweep.models.baselines` use."""
