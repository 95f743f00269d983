"""Kernels for the operations in `polsweep.nn.cells`."""
