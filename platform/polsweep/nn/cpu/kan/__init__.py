"""The kernels of the KAN layers. `convolution` and `mixing` prepare tensors for the loops beside them."""
