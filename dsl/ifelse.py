"""A choice between whole tensors."""

from __future__ import annotations

from typing import Any

from ..runtime.values.origin import located
from . import tensor as T
from .primitives import Predicate
from .tensor.operands import Operand
from .variable import TensorVariable


def ifelse(condition: Operand, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """Choose between whole tensors by a symbolic condition. To choose element by element, use `tensor.switch`.

    The branch that is not taken is skipped with its index checks, in the gradient too. It gets a gradient of exactly
    0. The shapes must fit in both branches.

    Parameters
    ----------
    condition : tensor of shape ()
        Nonzero selects `then_branch`.
    then_branch, else_branch : tensor, or list or tuple of them
        The alternatives, which must have the same shapes.
    name : str, optional
        The name of a single result.

    Returns
    -------
    TensorVariable, or list or tuple of them
        The chosen values, in the form of `then_branch`.

    Examples
    --------
    >>> x = T.vector("x")
    >>> forno.ifelse(x.sum() > 0, x, -x).eval({x: [1, -3]}).tolist()
    [-1.0, 3.0]
    """
    condition = T.as_tensor_variable(condition)
    if condition.ndim:
        raise TypeError(located(f"ifelse takes a scalar condition, but {condition} is not one; use switch"))
    condition = Predicate()(condition)
    if not isinstance(then_branch, list | tuple):
        result = _choose(condition, then_branch, else_branch)
        result.name = name
        return result
    if not isinstance(else_branch, list | tuple) or len(then_branch) != len(else_branch):
        raise ValueError(located("the branches of ifelse must hold the same number of variables"))
    return type(then_branch)(_choose(condition, *pair) for pair in zip(then_branch, else_branch, strict=True))


def _choose(condition: TensorVariable, first: Operand, second: Operand) -> TensorVariable:
    first, second = T.as_tensor_variable(first), T.as_tensor_variable(second)
    if first.ndim != second.ndim:
        raise TypeError(located(f"the branches of ifelse have {first.ndim} and {second.ndim} dimensions"))
    # Broadcasting would give the branch that is taken the shape of the other.
    pattern = [one and other for one, other in zip(first.broadcastable, second.broadcastable, strict=True)]
    return T.switch(condition, T.patternbroadcast(first, pattern), T.patternbroadcast(second, pattern))
