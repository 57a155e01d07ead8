"""Assertions on the values in a tensor, which every call checks."""

from __future__ import annotations

from ...runtime.values.faults import REFUSAL_INDEX
from ...runtime.values.origin import demanding
from ..primitives import Gather, Iota
from ..variable import TensorVariable
from .arithmetic import add, switch
from .operands import as_size, cast
from .reductions import all


def checked(x: TensorVariable, condition: TensorVariable, rule: str) -> TensorVariable:
    """`x`, whose computation raises `ValueError` with the message `rule` unless all of `condition` is true."""
    with demanding(rule):
        zero = Gather()(Iota()(as_size(1)), switch(all(condition), as_size(0), as_size(REFUSAL_INDEX)))
    return add(x, cast(zero, x.dtype))
