"""The back end for NVIDIA GPUs, which needs Triton. `kernels` lists the operations that it speeds up."""
