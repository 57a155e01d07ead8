"""Small tools for writing layers."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.values.config import config
from ..runtime.values.dtypes import is_float
from ..runtime.values.errors import ShapeError
from ..runtime.values.memory import require
from ..runtime.values.origin import located
from . import tensor as T
from .graph import Array, toposort
from .shared import SharedVariable, shared
from .tensor.subscripts import unwrapped
from .variable import TensorVariable

__all__ = [
    "as_theano_expression",
    "as_tuple",
    "collect_shared_vars",
    "compute_norms",
    "create_param",
    "floatX",
    "inspect_kwargs",
    "int_types",
    "one_hot",
    "shared_empty",
    "unique",
    "unroll_scan",
]

ParamSpec = TensorVariable | Array | float | Callable[[tuple[int, ...]], TensorVariable | Array]

int_types: Any = (numbers.Integral, np.integer)


def floatX(arr: ArrayLike) -> Array:
    """`arr` as an array of dtype `config.floatX`."""
    return np.asarray(arr, dtype=config.floatX)


def float_dtype(x: TensorVariable) -> str:
    """The dtype of `x` if it holds floats, and otherwise floatX."""
    return x.dtype if is_float(x.dtype) else config.floatX


def hyperparameter(value: float | TensorVariable, dtype: str) -> TensorVariable:
    """A scalar that does not widen the float `dtype`. An int becomes a float too, so a new value compiles nothing."""
    if value is None:  # which NumPy would read as NaN
        raise TypeError(located("a setting, such as a rate or an epsilon, must be a number, not None"))
    return T.cast(value, dtype) if isinstance(value, TensorVariable) else T.constant(np.asarray(value, dtype))


def shared_empty(dim: int = 2, dtype: str | None = None) -> SharedVariable:
    """A shared variable of `dim` axes, to be filled by `set_value`."""
    return shared(np.zeros((1,) * dim, dtype or config.floatX))


def as_theano_expression(input: TensorVariable | ArrayLike) -> TensorVariable:
    """An expression as it is, and anything else as a constant."""
    return T.as_tensor_variable(input)


def collect_shared_vars(expressions: TensorVariable | Iterable[TensorVariable]) -> list[SharedVariable]:
    """The shared variables that the expressions depend on, from left to right."""
    roots = [expressions] if isinstance(expressions, TensorVariable) else expressions
    return [node for node in toposort(roots) if isinstance(node, SharedVariable)]


def one_hot(x: TensorVariable | ArrayLike, m: int | TensorVariable | None = None) -> TensorVariable:
    """Labels as floatX rows of `m` elements, or of just enough for the largest label."""
    labels = T.cast(T.as_tensor_variable(x), "int64")
    table = T.eye(labels.max() + 1 if m is None else m)
    return table[unwrapped(labels)]


def unique[Item: Hashable](l: Iterable[Item]) -> list[Item]:  # noqa: E741
    """The first occurrence of each item, in order."""
    return list(dict.fromkeys(l))


def as_tuple(x: Any, N: int, t: type | tuple[type, ...] | None = None) -> tuple[Any, ...]:
    """`x` as a tuple of `N` values of type `t`. A single value is repeated."""
    values = tuple(x) if np.iterable(x) else (x,) * N
    if t is not None and not all(isinstance(value, t) for value in values):
        wanted = "int" if t == int_types else getattr(t, "__name__", t)
        raise TypeError(f"expected one or {N} values of type {wanted}, but got {x!r}")
    if len(values) != N:
        raise ValueError(f"expected one or {N} values, but got {x!r}")
    return values


def inspect_kwargs(func: Callable[..., Any]) -> list[str]:
    """The names of the arguments of `func` that have defaults."""
    return [name for name, each in inspect.signature(func).parameters.items() if each.default is not each.empty]


def unit_axes(ndim: int, norm_axes: int | Sequence[int] | None) -> tuple[int, ...]:
    """`norm_axes`, or else the axes that hold the incoming weights of one unit of a dense or convolution layer."""
    if norm_axes is not None:
        return tuple(np.atleast_1d(norm_axes).tolist())
    if not 2 <= ndim <= 5:
        raise ValueError(f"give norm_axes for a tensor of {ndim} axes: there is a default only for 2 to 5")
    return (0,) if ndim == 2 else tuple(range(1, ndim))


def compute_norms(array: TensorVariable | Array, norm_axes: int | Sequence[int] | None = None) -> Any:
    """The Euclidean norm of each unit's incoming weights: an array for an array, an expression for an expression."""
    if not isinstance(array, TensorVariable | np.ndarray):
        raise RuntimeError(f"compute_norms takes an array or an expression, not {type(array).__name__}")
    if array.ndim == 1 and norm_axes is None:
        return abs(array)
    axes = unit_axes(array.ndim, norm_axes)
    return T.norm(array, axis=axes) if isinstance(array, TensorVariable) else np.sqrt((array * array).sum(axis=axes))


def create_param(spec: ParamSpec, shape: Sequence[int], name: str | None = None) -> TensorVariable:
    """A parameter from an initialiser, an array or an expression.

    An array keeps its dtype, and its axes of size 1 broadcast. An expression is used as it is. What a function gives
    narrows to floatX, since one such as `np.ones` would widen the whole network; but not under `config.strict`.
    """
    shape = tuple(shape)
    label = f"parameter {name!r}" if name else "a parameter"
    if not all(isinstance(extent, int_types) and extent > 0 for extent in shape):
        raise ValueError(f"{label} needs a shape of positive integers, not {shape}")
    if callable(spec):
        require(12 * math.prod(shape), f"drawing {label}")  # in float64, and then a copy in float32
    value = spec(shape) if callable(spec) else spec
    if isinstance(value, TensorVariable):
        if value.ndim != len(shape):
            raise ShapeError(f"{label} has shape {shape}, but its expression has {value.ndim} axes")
        value.name = value.name or name
        return value
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError(f"{label} needs an array, an expression or a function that gives one, not {value!r}")
    array = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else floatX(value)
    if callable(spec) and array.dtype == "float64" and not config.strict:
        array = floatX(array)
    if array.shape != shape:
        raise ShapeError(f"{label} has shape {shape}, but its initial value has shape {array.shape}")
    return shared(array, name=name, broadcastable=tuple(extent == 1 for extent in shape))


def unroll_scan(
    fn: Callable[..., Any],
    sequences: TensorVariable | Sequence[TensorVariable],
    outputs_info: Sequence[TensorVariable],
    non_sequences: Sequence[Any],
    n_steps: int,
    go_backwards: bool = False,
) -> list[TensorVariable]:
    """Write out `n_steps` calls of `fn(*rows, *states, *non_sequences)`, and stack each state in visiting order."""
    sequences = [sequences] if isinstance(sequences, TensorVariable) else sequences
    states = list(outputs_info)
    history = []
    for step in reversed(range(n_steps)) if go_backwards else range(n_steps):
        result = fn(*(sequence[step] for sequence in sequences), *states, *non_sequences)
        states = [result] if isinstance(result, TensorVariable) else list(result)
        history.append(states)
    return [T.stack(list(values)) for values in zip(*history, strict=True)]
