"""The errors that a mistaken model raises."""


class ShapeError(ValueError):
    """Raised for shapes that do not fit together: as the graph is built if they are known then, or else by the call.

    Examples
    --------
    >>> T.zeros((2, 3)) @ T.zeros((4, 5))
    Traceback (most recent call last):
    forno.runtime.values.errors.ShapeError: ...
    """


class MissingInputError(ValueError):
    """Raised if a result depends on a placeholder that is not among the inputs.

    Examples
    --------
    >>> x, y = T.vector("x"), T.vector("y")
    >>> forno.function([x], x + y)
    Traceback (most recent call last):
    forno.runtime.values.errors.MissingInputError: ...
    """


class UnusedInputError(ValueError):
    """Raised for an input on which no output or update depends, unless `on_unused_input` allows it.

    Examples
    --------
    >>> x, y = T.vector("x"), T.vector("y")
    >>> forno.function([x, y], 2 * x)
    Traceback (most recent call last):
    forno.runtime.values.errors.UnusedInputError: ...
    """


class DisconnectedInputError(ValueError):
    """Raised by `grad` for a variable on which the cost does not depend, unless `disconnected_inputs` allows it.

    Examples
    --------
    >>> x, y = T.vector("x"), T.vector("y")
    >>> forno.grad(x.sum(), y)
    Traceback (most recent call last):
    forno.runtime.values.errors.DisconnectedInputError: ...
    """
