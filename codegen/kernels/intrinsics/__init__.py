"""The intrinsics of the kernel language: a subset of Python whose types are vectors, raw pointers and register tiles.

Importing this imports Numba, which is slow, so only a cache miss does.
"""

from ..numba_frontend import llvm_text
from . import arithmetic, bits, memory, tiles

__all__ = ["arithmetic", "bits", "llvm_text", "memory", "tiles"]
