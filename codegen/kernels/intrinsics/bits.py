"""The intrinsic that reads a float's representation."""

from __future__ import annotations

from ...llvm.builder import Value
from .. import maths
from ..types import Site, TypedValue, intrinsic, vector


@intrinsic(lambda x: vector(x.dtype.replace("float", "int"), x.lanes))
def float_bits(site: Site, x: TypedValue) -> Value:
    """The signed integer with the same bits."""
    return site.value(x).convert("bitcast", maths.register_type(x.dtype.replace("float", "int")))
