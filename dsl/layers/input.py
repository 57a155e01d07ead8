"""Where data enters a network."""

from __future__ import annotations

from collections.abc import Iterable

from ...runtime.values.config import config
from ...runtime.values.origin import attributed_to
from ..types import TensorType
from ..utils import int_types
from ..variable import TensorVariable
from .base import Layer, LayerShape

__all__ = ["InputLayer"]


class InputLayer(Layer):
    """The entry of a network: a symbolic variable with a declared shape.

    Parameters
    ----------
    shape : tuple of int or None
        The shape of the input, including the batch axis (unlike in Keras), with None for each size that may vary. Later
        layers size their parameters from it. A batch size is only a hint, unless it is 1: in a new variable, axes of
        size 1 broadcast and must have that size.
    input_var : TensorVariable or None, default None
        The variable that stands for the data, with as many axes as `shape`. By default a new one of dtype
        `config.floatX` is made. For token indices, give an integer variable such as ``T.imatrix()``.
    name : str or None, default None
        A name for error messages. A new variable is named "NAME.input".
    **kwargs
        Accepted and ignored.

    Attributes
    ----------
    input_var : TensorVariable
        The variable to list among the inputs of `forno.function`.
    shape : tuple
        The declared shape, which is also `output_shape`.

    Examples
    --------
    >>> images = layers.InputLayer((None, 3, 32, 32))
    >>> images.output_shape, images.input_var.ndim
    ((None, 3, 32, 32), 4)
    """

    def __init__(
        self,
        shape: Iterable[int | None],
        input_var: TensorVariable | None = None,
        name: str | None = None,
        **kwargs: object,
    ) -> None:
        self._begin(name)
        given = tuple(shape)
        if not all(size is None or (isinstance(size, int_types) and size > 0) for size in given):
            raise self._misfit(f"each size must be None or a positive integer, but the shape is {given}")
        self.shape: LayerShape = tuple(size and int(size) for size in given)
        if input_var is None:
            kind = TensorType(config.floatX, tuple(size == 1 for size in self.shape))
            with attributed_to(self._origin):
                input_var = kind("input" if name is None else f"{name}.input")
        elif not isinstance(input_var, TensorVariable):
            raise TypeError(f"{self._origin}: input_var must be a variable, not {type(input_var).__name__}")
        elif input_var.ndim != len(self.shape):
            raise self._misfit(f"the shape {self.shape} has {len(self.shape)} axes, but input_var has {input_var.ndim}")
        input_var.tag.expected_shape = self.shape
        self.input_var = input_var

    @property
    def output_shape(self) -> LayerShape:
        return self.shape
