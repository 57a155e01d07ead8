"""The language of GPU kernels: the CPU kernels' scalar ops and pointers, and words for threads and tensor cores.

The emulator defines the same words on NumPy arrays. Importing this imports Numba, so only a cache miss does.
"""

from . import matmul, memory, threads
from .entry import llvm_text

__all__ = ["llvm_text", "matmul", "memory", "threads"]
