"""Geometry operations and kernels: one function per operation, dispatched to a backend by device.

Backends are imported on first use, because importing Numba or Triton is slow.
"""
