"""Layers for complex and real (N, C, H, W) tensors. They need only torch and numpy.

Complex layers that any model can use:
    layers: convolutions, PReLU and pooling
    norm, activation: batch norm and modReLU
    parts, circular: complex tensors as real ones, and operations that wrap around at the borders
The layers of CV-CPKAN:
    kan, spline, off_grid: the KAN layers, their basis functions, and the histogram of their inputs
The layers of the shift-equivariant networks:
    polyphase, phases, projections: the samplers, an image's four phases, and maps from complex scores to real ones
The rest:
    cells: the costly steps of the multiview ensemble
    baselines: layers that only the baseline models use
    losses: the classification losses
    distributed: sums over the workers of a DDP group
    backends, verification: the choice between a torch formula and a kernel, and the check of one against the other
    cpu, cuda: the kernels (see docs/kernels.md)
"""
