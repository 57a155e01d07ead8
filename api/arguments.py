"""`In` and `Out`, and the signature that a list of inputs stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .dsl.pickling import Versioned
from .dsl.variable import TensorVariable
from .runtime.parameters import parameter
from .runtime.signature import Signature
from .runtime.values.origin import located


class In(Versioned):
    """An input of `forno.function` with a keyword, a default value, or its own rules for conversion.

    Parameters
    ----------
    variable : TensorVariable
        The placeholder that the argument fills.
    name : str, optional
        The argument's keyword. By default it is the variable's name.
    value : array-like, optional
        The value to use when a call leaves the argument out.
    update : None
        Theano's inputs could hold state. Anything but None is refused: use a shared variable.
    mutable, borrow : bool, optional
        Accepted for Theano programs, and ignored. Arguments are never written.
    strict : bool, default False
        Whether to take only arrays of exactly the variable's dtype.
    allow_downcast : bool, optional
        Overrides the function's `allow_input_downcast` for this input.
    autoname : bool, default True
        Whether the variable's name is the keyword if `name` is not given.

    Examples
    --------
    >>> x, factor = T.scalar("x"), T.scalar("factor")
    >>> scale = forno.function([x, forno.In(factor, value=2)], x * factor)
    >>> float(scale(3)), float(scale(3, factor=10))
    (6.0, 30.0)
    """

    sparse = False  # whether it is the first of the inputs that stand for a sparse matrix

    def __init__(
        self,
        variable: TensorVariable,
        name: str | None = None,
        value: Any = None,
        update: None = None,
        mutable: bool | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        autoname: bool = True,
        borrow: bool | None = None,
    ) -> None:
        if not isinstance(variable, TensorVariable):
            raise TypeError(located(f"an input must be a symbolic variable, not {type(variable).__name__}"))
        if update is not None:
            raise TypeError(located("an input cannot have an update; keep the state in a shared variable"))
        self.variable, self.value, self.strict, self.allow_downcast = variable, value, strict, allow_downcast
        self.name = variable.name if name is None and autoname else name

    def spread(self, parts: Sequence[TensorVariable]) -> list[In]:
        """The inputs that stand for this one, given its variables once the graph has only dense ones."""
        if len(parts) == 1:
            return [self]
        if self.value is not None:
            raise TypeError(located("a sparse input cannot have a default value"))
        values = In(parts[0], self.name, strict=self.strict, allow_downcast=self.allow_downcast, autoname=False)
        values.sparse = True
        return [values, *map(In, parts[1:])]


def Param(
    variable: TensorVariable,
    default: Any = None,
    name: str | None = None,
    mutable: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool | None = None,
) -> In:
    """Theano's older name for `In`."""
    return In(variable, name, default, strict=strict, allow_downcast=allow_downcast)


class Out(Versioned):
    """An output of `forno.function`, as Theano programs may write one. The bare variable does the same.

    Parameters
    ----------
    variable : TensorVariable
        The expression to return.
    borrow : bool, default False
        Ignored. Results are always new arrays that belong to the caller.

    Examples
    --------
    >>> x = T.vector("x")
    >>> float(forno.function([x], forno.Out(x.sum()))([3, 4]))
    7.0
    """

    def __init__(self, variable: TensorVariable, borrow: bool = False) -> None:
        self.variable = variable


def signature(title: str, inputs: Sequence[In], allow_downcast: bool | None) -> Signature:
    parameters = []
    for position, each in enumerate(inputs, 1):
        downcast = allow_downcast if each.allow_downcast is None else each.allow_downcast
        rules = each.value, downcast, each.strict, each.sparse
        parameters.append(parameter(each.variable.type, each.name, position, *rules))
    return Signature(title, parameters)
