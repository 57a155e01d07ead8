"""Layers that combine several inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from .. import tensor as T
from ..variable import TensorVariable
from .base import Incoming, LayerShape, MergeLayer

__all__ = ["ConcatLayer", "ElemwiseMergeLayer", "ElemwiseSumLayer", "autocrop", "autocrop_array_shapes", "concat"]

Cropping = Sequence[str | None] | None


def autocrop(inputs: Sequence[TensorVariable], cropping: Cropping) -> list[TensorVariable]:
    """Crop tensors to a common size along some axes.

    Parameters
    ----------
    inputs : list of TensorVariable
        The tensors, which have the same number of axes.
    cropping : sequence or None
        For each axis, how inputs are cut to the smallest size among them: "lower" keeps the start, "center" the middle
        and "upper" the end. An axis with None, or beyond the end of the sequence, is not cropped. None crops nothing.

    Returns
    -------
    list of TensorVariable
        The cropped tensors.

    Examples
    --------
    >>> [x.eval().tolist() for x in layers.autocrop([T.arange(5), T.arange(3)], ["center"])]
    [[1, 2, 3], [0, 1, 2]]
    """
    cropped = list(inputs)
    for axis, part in _cropped_axes(cropping, [x.ndim for x in inputs]).items():
        shortest = reduce(T.minimum, [x.shape[axis] for x in inputs])
        for index, x in enumerate(cropped):
            spare = x.shape[axis] - shortest
            start = {"lower": 0, "center": spare // 2, "upper": spare}[part]
            cropped[index] = x[(slice(None),) * axis + (slice(start, start + shortest),)]
    return cropped


def autocrop_array_shapes(input_shapes: Sequence[LayerShape], cropping: Cropping) -> list[LayerShape]:
    """Compute the shapes that `autocrop` gives.

    Parameters
    ----------
    input_shapes : list of tuple
        The shapes of the tensors.
    cropping : sequence or None
        For each axis, how inputs are cut to the smallest size among them: "lower" keeps the start, "center" the middle
        and "upper" the end. An axis with None, or beyond the end of the sequence, is not cropped. None crops nothing.

    Returns
    -------
    list of tuple
        The shapes after cropping. A cropped axis is None if it is None in any input.

    Examples
    --------
    >>> layers.autocrop_array_shapes([(2, 5), (4, 3)], [None, "center"])
    [(2, 3), (4, 3)]
    """
    shortest = {}
    for axis in _cropped_axes(cropping, [len(shape) for shape in input_shapes]):
        sizes = [shape[axis] for shape in input_shapes]
        shortest[axis] = None if None in sizes else min(sizes)
    return [tuple(shortest.get(axis, size) for axis, size in enumerate(shape)) for shape in input_shapes]


def _cropped_axes(cropping: Cropping, ranks: Sequence[int]) -> dict[int, str]:
    if cropping is None:
        return {}
    if len(set(ranks)) > 1:
        raise ValueError(f"inputs to crop need the same number of axes, but have {list(ranks)}")
    if not set(cropping) <= {None, "lower", "center", "upper"}:
        raise ValueError(f"cropping holds None, 'lower', 'center' or 'upper' for each axis, unlike {cropping!r}")
    return {axis: part for axis, part in enumerate(cropping[: ranks[0]]) if part is not None}


def _sizes_by_axis(layer: MergeLayer, shapes: Sequence[LayerShape]) -> list[tuple[Any, ...]]:
    if len({len(shape) for shape in shapes}) > 1:
        raise layer._misfit(f"its inputs need the same number of axes, but have shapes {list(shapes)}")
    return list(zip(*shapes, strict=True))


def _common_size(layer: MergeLayer, sizes: Iterable[int | None], shapes: Sequence[LayerShape]) -> int | None:
    known = set(sizes) - {None}
    if len(known) > 1:
        raise layer._misfit(f"the shapes of its inputs do not match: {list(shapes)}")
    return known.pop() if known else None


class ConcatLayer(MergeLayer):
    """Concatenation of several inputs along one axis.

    After cropping, the inputs must agree in size on all other axes. `concat` is another name for this class.

    Parameters
    ----------
    incomings : list of Layer or tuple
        The layers that feed this one, or the shapes of the inputs.
    axis : int, default 1
        The axis to join along, which is never cropped. The default is the axis of features or channels.
    cropping : sequence or None, default None
        For each axis, how inputs are cut to the smallest size among them: "lower" keeps the start, "center" the middle
        and "upper" the end. An axis with None, or beyond the end of the sequence, is not cropped. None crops nothing.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> a, b = layers.InputLayer((None, 4)), layers.InputLayer((None, 4))
    >>> layers.ConcatLayer([a, b]).output_shape
    (None, 8)
    """

    def __init__(self, incomings: Iterable[Incoming], axis: int = 1, cropping: Cropping = None, **kwargs: Any) -> None:
        super().__init__(incomings, **kwargs)
        self.axis = axis
        self.cropping = cropping and [
            None if each == self._axis(axis, self.input_shapes[0]) else part for each, part in enumerate(cropping)
        ]

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        shapes = autocrop_array_shapes(input_shapes, self.cropping)
        joined = self._axis(self.axis, shapes[0])
        return tuple(
            _common_size(self, sizes, shapes) if axis != joined else None if None in sizes else sum(sizes)
            for axis, sizes in enumerate(_sizes_by_axis(self, shapes))
        )

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The tensors to join.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        return T.concatenate(autocrop(inputs, self.cropping), axis=self.axis)


concat = ConcatLayer


class ElemwiseMergeLayer(MergeLayer):
    """An elementwise combination of several inputs.

    The inputs have the same number of axes and, after cropping, the same shape, which is that of the output. Axes
    declared with size 1 broadcast.

    Parameters
    ----------
    incomings : list of Layer or tuple
        The layers that feed this one, or the shapes of the inputs.
    merge_function : callable
        A function of two tensors, such as `T.maximum` or `T.mul`. More inputs are combined from left to right.
    cropping : sequence or None, default None
        For each axis, how inputs are cut to the smallest size among them: "lower" keeps the start, "center" the middle
        and "upper" the end. An axis with None, or beyond the end of the sequence, is not cropped. None crops nothing.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> a, b = layers.InputLayer((None, 4)), layers.InputLayer((None, 4))
    >>> layers.ElemwiseMergeLayer([a, b], T.maximum).output_shape
    (None, 4)
    """

    def __init__(
        self,
        incomings: Iterable[Incoming],
        merge_function: Callable[[TensorVariable, TensorVariable], TensorVariable],
        cropping: Cropping = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(incomings, **kwargs)
        self.merge_function = merge_function
        self.cropping = cropping

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        shapes = autocrop_array_shapes(input_shapes, self.cropping)
        return tuple(
            1 if set(sizes) == {1} else _common_size(self, set(sizes) - {1}, shapes)
            for sizes in _sizes_by_axis(self, shapes)
        )

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The tensors to combine.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        operands = autocrop(inputs, self.cropping)
        if not all(isinstance(shape, Sequence) for shape in self.input_shapes):  # inputs that are mere stand-ins
            return reduce(self.merge_function, operands)
        shapes = autocrop_array_shapes(self.input_shapes, self.cropping)
        # A batch size is only a hint, so the first axis stays as it was declared.
        for axis, sizes in list(enumerate(_sizes_by_axis(self, shapes)))[1:]:
            if set(sizes) != {1}:
                operands = [T.addbroadcast(x, axis) if n == 1 else x for x, n in zip(operands, sizes, strict=True)]
        return reduce(self.merge_function, operands)


class ElemwiseSumLayer(ElemwiseMergeLayer):
    """An elementwise weighted sum of several inputs, as in a residual connection.

    The inputs have the same number of axes and, after cropping, the same shape, which is that of the output. Axes
    declared with size 1 broadcast.

    Parameters
    ----------
    incomings : list of Layer or tuple
        The layers that feed this one, or the shapes of the inputs.
    coeffs : scalar or list of scalars, default 1
        One factor for all inputs, or one for each. They may be expressions, and are not parameters of the layer.
    cropping : sequence or None, default None
        For each axis, how inputs are cut to the smallest size among them: "lower" keeps the start, "center" the middle
        and "upper" the end. An axis with None, or beyond the end of the sequence, is not cropped. None crops nothing.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> x = layers.InputLayer((None, 4))
    >>> layers.ElemwiseSumLayer([x, layers.DenseLayer(x, 4)]).output_shape
    (None, 4)
    """

    def __init__(
        self, incomings: Iterable[Incoming], coeffs: Any = 1, cropping: Cropping = None, **kwargs: Any
    ) -> None:
        super().__init__(incomings, T.add, cropping, **kwargs)
        count = len(self.input_layers)
        self.coeffs = list(coeffs) if isinstance(coeffs, list | tuple) else [coeffs] * count
        if len(self.coeffs) != count:
            raise ValueError(f"{self._origin}: got {len(self.coeffs)} coefficients for {count} inputs")

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The tensors to add.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        pairs = zip(inputs, self.coeffs, strict=True)
        return super().get_output_for([x if isinstance(c, int) and c == 1 else x * c for x, c in pairs], **kwargs)
