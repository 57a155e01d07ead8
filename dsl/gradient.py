"""Derivatives of graphs, as graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..runtime.values.dtypes import is_float
from ..runtime.values.errors import DisconnectedInputError
from ..runtime.values.origin import located
from . import tensor as T
from .backward import backpropagate, gradient_dtype
from .batching import batched
from .evaluate import evaluate
from .graph import Gradients
from .primitives import Broadcast, Identity, Reshape, ZeroGrad
from .scan.step import has_loops, looped
from .stability import stabilise
from .tensor.operands import Operand, floating
from .types import TensorType
from .variable import TensorVariable

__all__ = [
    "DisconnectedInputError", "GradientError", "Lop", "Rop", "consider_constant", "disconnected_grad", "grad",
    "grad_clip", "grad_scale", "hessian", "jacobian", "verify_grad", "zero_grad",
]  # fmt: skip

Variables = TensorVariable | Sequence[TensorVariable]


def grad(
    cost: TensorVariable | None,
    wrt: Variables,
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[TensorVariable, Operand] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """Build the gradient of a scalar cost, by reverse-mode differentiation.

    Nothing is computed yet. The result is another expression, which can be compiled, used in updates, or differentiated
    again.

    Parameters
    ----------
    cost : TensorVariable of shape () or None
        The scalar to differentiate. It may be None if `known_grads` is given.
    wrt : TensorVariable, or list or tuple of them
        The variables to differentiate with respect to: weights, inputs or intermediate results.
    consider_constant : list of TensorVariable, optional
        Variables through which no gradient flows, as if they had been detached.
    disconnected_inputs : {"raise", "warn", "ignore"}, default "raise"
        What to do about a variable of `wrt` on which the cost does not depend.
    add_names : bool, default True
        Whether to name each gradient like "(dloss/dW)", if the cost and the variable have names.
    known_grads : dict from TensorVariable to tensor, optional
        Gradients to start from, each of its variable's shape, like `grad_outputs` in PyTorch.
    return_disconnected : {"zero", "None"}, default "zero"
        Whether the gradient for a disconnected variable is zeros or None.
    null_gradients : str, default "raise"
        Accepted for Theano programs, and ignored.

    Returns
    -------
    TensorVariable, or list or tuple of them
        A gradient of each variable's shape, in the form of `wrt`.

    Examples
    --------
    >>> x = T.vector("x")
    >>> forno.grad((x**2).sum(), x).eval({x: [1, 2]}).tolist()
    [2.0, 4.0]
    """
    known = dict(known_grads or {})
    seeds = [(node, _seed(node, value)) for node, value in zip(_listed(list(known)), known.values(), strict=True)]
    if cost is None and not known:
        raise ValueError(located("grad needs a cost, or known_grads"))
    if cost is not None and cost not in known:
        if not isinstance(cost, TensorVariable) or cost.ndim:
            found = f"has {cost.ndim} dimensions" if isinstance(cost, TensorVariable) else "is not symbolic"
            raise TypeError(located(f"the cost must be a scalar, but {cost} {found}; take its sum or mean"))
        seeds.append((cost, T.cast(1, gradient_dtype(cost))))
    if return_disconnected not in ("zero", "None"):
        raise ValueError(located(f"return_disconnected is 'zero' or 'None', not {return_disconnected!r}"))
    variables = _listed(wrt)
    found_gradients = backpropagate(seeds, variables, _listed(consider_constant or []), known)
    gradients = _completed(found_gradients, variables, disconnected_inputs)
    for node, gradient in zip(variables, gradients, strict=True):
        is_new = gradient.name is None and gradient.inputs and not any(gradient is seed for _, seed in seeds)
        if add_names and is_new and cost is not None and cost.name and node.name:
            gradient.name = f"(d{cost.name}/d{node.name})"
    return _like(wrt, found_gradients if return_disconnected == "None" else gradients)


def Lop(
    f: Variables,
    wrt: Variables,
    eval_points: Operand,
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The vector-Jacobian product: `eval_points` times the Jacobian of `f`, for each of `wrt`."""
    variables = _listed(wrt)
    gradients = backpropagate(_seeds(f, eval_points), variables, _listed(consider_constant or []))
    return _like(wrt, _completed(gradients, variables, disconnected_inputs))


def Rop(f: Variables, wrt: Variables, eval_points: Operand, disconnected_outputs: str = "raise") -> Any:
    """The Jacobian-vector product: how `f` changes as `wrt` moves in the direction `eval_points`."""
    # The backward pass is linear in its seeds, so its own backward pass is the forward derivative.
    outputs, directions = _listed(f), _seeds(wrt, eval_points)
    probes = [T.zeros_like(output, gradient_dtype(output)) for output in outputs]
    gradients = backpropagate(list(zip(outputs, probes, strict=True)), _listed(wrt))
    seeds = [
        (gradient, direction)
        for gradient, (_, direction) in zip(gradients, directions, strict=True)
        if gradient is not None
    ]
    results = backpropagate(seeds, probes)
    return _like(f, _completed(results, outputs, disconnected_outputs, "{} depends on none of the variables"))


def jacobian(
    expression: TensorVariable,
    wrt: Variables,
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The gradient of each element of `expression`. The result has its axes, and then those of the variable."""
    (expression,) = _listed([expression])
    dtype = gradient_dtype(expression)
    probe = T.zeros_like(expression, dtype)
    rows = Lop(expression, _listed(wrt), probe, consider_constant, disconnected_inputs)
    shape, pattern = T.extents(expression), expression.broadcastable
    basis = Reshape((False, *pattern))(T.eye(expression.size, dtype=dtype), expression.size, *shape)
    results = []
    for table in (looped if has_loops(rows) else batched)(rows, probe, basis):
        results.append(Reshape(pattern + table.broadcastable[1:])(table, *shape, *T.extents(table)[1:]))
    return _like(wrt, results)


def hessian(
    cost: TensorVariable,
    wrt: Variables,
    consider_constant: Sequence[TensorVariable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of the scalar `cost`, for each variable on its own."""
    variables = _listed(wrt)
    pairs = zip(grad(cost, variables, consider_constant, disconnected_inputs), variables, strict=True)
    return _like(wrt, [jacobian(gradient, node, consider_constant, "ignore") for gradient, node in pairs])


@dataclass(frozen=True)
class DisconnectedGrad(Identity):
    connects: ClassVar[bool] = False


@dataclass(frozen=True)
class GradClip(Identity):
    low: float
    high: float

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (T.clip(g, T.cast(self.low, g.dtype), T.cast(self.high, g.dtype)),)


@dataclass(frozen=True)
class GradScale(Identity):
    factor: float

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (g * T.cast(self.factor, g.dtype),)


def zero_grad(x: Operand) -> TensorVariable:
    """`x`, with a gradient of zero."""
    return ZeroGrad()(T.as_tensor_variable(x))


def disconnected_grad(x: Operand) -> TensorVariable:
    """`x`, detached: `grad` treats it as depending on nothing."""
    return DisconnectedGrad()(T.as_tensor_variable(x))


def grad_clip(x: Operand, lower_bound: float, upper_bound: float) -> TensorVariable:
    """`x`, with each element of its gradient clipped between two bounds."""
    if not lower_bound <= upper_bound:
        raise ValueError(located(f"the lower bound {lower_bound} is above the upper bound {upper_bound}"))
    return GradClip(float(lower_bound), float(upper_bound))(T.as_tensor_variable(x))


def grad_scale(x: Operand, multiplier: float) -> TensorVariable:
    """`x`, with its gradient multiplied by a number."""
    return GradScale(float(multiplier))(T.as_tensor_variable(x))


consider_constant = zero_grad


class GradientError(AssertionError):
    """A gradient that finite differences contradict."""


def verify_grad(
    fun: Callable[..., TensorVariable],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float = 1e-6,
    abs_tol: float = 1e-5,
    rel_tol: float = 1e-5,
) -> None:
    """Compare the gradient of `fun(*variables)` at the arrays `pt` with central differences, in float64.

    Each test weights the result's elements at random. Raises GradientError where both tolerances are exceeded.
    """
    rng = np.random.default_rng(0) if rng is None else rng
    arrays = [np.array(each, "float64" if np.asarray(each).dtype.kind == "f" else None) for each in pt]
    values = {TensorType(array.dtype, [n == 1 for n in array.shape])(): array for array in arrays}
    (output,) = stabilise([written := floating(fun(*values))])
    floats = [node for node in values if is_float(node.dtype)]
    for _ in range(n_tests):
        weights = rng.uniform(0.5, 1.5, evaluate([output], values)[0].shape)
        gradients = Lop(written, floats, weights.astype(written.dtype), disconnected_inputs="ignore")
        for node, symbolic in zip(floats, evaluate(stabilise(gradients), values), strict=True):
            for index in np.ndindex(symbolic.shape):
                centre, costs = values[node][index], []
                for point in (centre + eps, centre - eps):
                    values[node][index] = point
                    costs.append((evaluate([output], values)[0] * weights).sum())
                values[node][index] = centre
                numeric = (costs[0] - costs[1]) / (2 * eps)
                if not abs(symbolic[index] - numeric) <= max(abs_tol, rel_tol * abs(numeric)):
                    raise GradientError(
                        f"the gradient of argument {list(values).index(node)} at {index} is {symbolic[index]}, "
                        f"but finite differences give {numeric}"
                    )


def _listed(variables: Any) -> list[TensorVariable]:
    listed = [variables] if isinstance(variables, TensorVariable) or not np.iterable(variables) else list(variables)
    for node in listed:
        if not isinstance(node, TensorVariable):
            raise TypeError(located(f"a gradient needs symbolic variables, but got {type(node).__name__}"))
    return listed


def _like(given: Variables, results: Sequence[TensorVariable | None]) -> Any:
    if isinstance(given, TensorVariable):
        return results[0]
    return tuple(results) if isinstance(given, tuple) else list(results)


def _seed(node: TensorVariable, value: Operand) -> TensorVariable:
    """`value` as a gradient or direction for `node`, whose shape it must have."""
    seed = T.cast(value, gradient_dtype(node))
    if seed.ndim != node.ndim:
        raise TypeError(located(f"{node} has {node.ndim} dimensions, but the value given for it has {seed.ndim}"))
    return Broadcast(node.broadcastable)(seed, *T.extents(node)) if node.ndim else seed


def _seeds(variables: Variables, values: Operand) -> list[tuple[TensorVariable, TensorVariable]]:
    nodes = _listed(variables)
    if isinstance(variables, TensorVariable) or isinstance(values, TensorVariable):
        values = [values]
    if len(values) != len(nodes):
        raise ValueError(located(f"got {len(values)} eval_points for {len(nodes)} variables"))
    return [(node, _seed(node, value)) for node, value in zip(nodes, values, strict=True)]


def _completed(
    gradients: Gradients,
    variables: Sequence[TensorVariable],
    policy: str,
    message: str = "the cost does not depend on {}; disconnected_inputs='ignore' gives it a gradient of zero",
) -> list[TensorVariable]:
    """`gradients` with zeros for those that are missing, if `policy` allows any to be."""
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(
            located(f"the option for disconnected variables must be 'raise', 'warn' or 'ignore', not {policy!r}")
        )
    results = []
    for node, gradient in zip(variables, gradients, strict=True):
        if gradient is None and policy == "raise":
            raise DisconnectedInputError(located(message.format(node)))
        if gradient is None and policy == "warn":
            warnings.warn(located(message.format(node)), stacklevel=3)
        results.append(T.zeros_like(node, gradient_dtype(node)) if gradient is None else gradient)
    return results
