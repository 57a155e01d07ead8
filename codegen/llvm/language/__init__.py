"""The language of kernels: Python, compiled by Numba, with vectors, raw pointers and register tiles as its types.

Importing this imports Numba, which is slow, so only a cache miss does.
"""

from . import arithmetic, memory, tiles
from .frontend import llvm_text

__all__ = ["arithmetic", "llvm_text", "memory", "tiles"]
