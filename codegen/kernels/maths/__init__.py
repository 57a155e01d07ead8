"""The DSL's scalar operations and casts as LLVM code, on scalars and on vectors of any length.

Results are NumPy's, with denormal numbers taken as zero. No bit pattern traps or yields poison, because padding lanes
hold garbage. A lane's result depends on its operands and the target alone, never on the other lanes or their number.
"""

from .conversion import cast, register_type
from .operations import apply

__all__ = ["apply", "cast", "register_type"]
