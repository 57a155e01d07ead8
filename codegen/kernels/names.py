"""The kernel language's names for the DSL's ops. The emitter needs these without importing Numba."""

import keyword

COMBINERS = {"sum": "add", "dot": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "neq": "!="}


def intrinsic_name(name: str) -> str:
    """The name of the intrinsic for a scalar op or a dtype."""
    return name + "_" if keyword.iskeyword(name) or name == "bool" else name
