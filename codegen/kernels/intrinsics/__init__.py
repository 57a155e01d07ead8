"""The language of kernels: Python, compiled by Numba, with vectors, raw pointers and register tiles as its types.

Importing this imports Numba, which is slow, so only a cache miss does.
"""

from ..numba_frontend import llvm_text
from . import arithmetic, memory, tiles

__all__ = ["arithmetic", "llvm_text", "memory", "tiles"]
