"""The back end for float32 tensors on NVIDIA GPUs, which needs Triton. See docs/kernels.md.

`kernels` lists the operations that have a kernel, and `examples` has the inputs on which each is first tried.

Tensors are contiguous with their channels last, and complex channels alternate their parts. No kernel uses atomic
operations, so results repeat exactly: a sum over many programs is written in parts, which a later launch adds up.
"""
