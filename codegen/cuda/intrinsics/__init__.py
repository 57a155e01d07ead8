"""The intrinsics that GPU kernels add to the CPU's scalar ops and pointers: for threads, memory and tensor cores.

The emulator defines the same intrinsics on NumPy arrays. Importing this imports Numba, so only a cache miss does.
"""

from . import matmul, memory, threads
from .entry import llvm_text

__all__ = ["llvm_text", "matmul", "memory", "threads"]
