"""Spatial transformers: layers that resample images along a grid that another network warps.

Coordinates run from -1 to 1 across an image. Outside it, `border_mode` is "nearest", "mirror" or "wrap".
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from .. import tensor as T
from ..graph import Array
from ..utils import as_tuple
from ..variable import TensorVariable
from .base import Incoming, LayerShape, MergeLayer

__all__ = ["TPSTransformerLayer", "TransformerLayer"]


class _Resampler(MergeLayer):
    """Bilinear sampling of (batch, channels, height, width) images at the coordinates that `_warp` gives."""

    def __init__(
        self,
        incoming: Incoming,
        localization_network: Incoming,
        coefficients: int,
        downsample_factor: float | Sequence[float],
        border_mode: str,
        **kwargs: Any,
    ) -> None:
        super().__init__([incoming, localization_network], **kwargs)
        self.downsample_factor = as_tuple(downsample_factor, 2)
        self.border_mode = border_mode
        images, located = self.input_shapes
        if len(images) != 4:
            raise self._misfit(f"it takes (batch, channels, height, width), but its input has shape {images}")
        if located[1:] != (coefficients,):
            raise self._misfit(f"the localization network must give (batch, {coefficients}), not {located}")
        if border_mode not in ("nearest", "mirror", "wrap"):
            raise ValueError(f"{self._origin}: border_mode is 'nearest', 'mirror' or 'wrap', not {border_mode!r}")

    def _warp(self, coefficients: TensorVariable, x: TensorVariable, y: TensorVariable) -> TensorVariable:
        """The coordinates to read, (batch, 2, points) with x first, for the output's points (x, y)."""
        raise NotImplementedError

    def _output_sizes(self, *sizes: Any) -> list[Any]:
        from fractions import Fraction  # here, since it would add a millisecond to every start

        # Fractions keep the sizes in integers, which the compiler works out before a call.
        factors = [Fraction(float(factor)).limit_denominator() for factor in self.downsample_factor]
        pairs = zip(sizes, factors, strict=True)
        return [None if size is None else size * factor.denominator // factor.numerator for size, factor in pairs]

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        images = input_shapes[0]
        return (*images[:2], *self._output_sizes(*images[2:]))

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The images and the output of the localization network.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        images, coefficients = inputs
        batch, channels, height, width = (images.shape[axis] for axis in range(4))
        rows, columns = self._output_sizes(height, width)
        point = T.arange(rows * columns)
        x, y = _coordinate(point % columns, columns, images.dtype), _coordinate(point // columns, rows, images.dtype)
        coordinates = self._warp(coefficients, x, y)
        pixels, sample = images.dimshuffle(0, 2, 3, 1), T.shape_padright(T.arange(batch))
        across = self._neighbours(coordinates[:, 0], width)
        corners = [
            pixels[sample, row, column] * T.shape_padright(row_weight * column_weight)
            for row, row_weight in self._neighbours(coordinates[:, 1], height)
            for column, column_weight in across
        ]
        blended: TensorVariable = reduce(operator.add, corners)
        return blended.reshape((batch, rows, columns, channels)).dimshuffle(0, 3, 1, 2)

    def _neighbours(
        self, coordinate: TensorVariable, size: TensorVariable
    ) -> list[tuple[TensorVariable, TensorVariable]]:
        """The index and weight of the pixel on each side of a coordinate."""
        position = (coordinate + 1) / 2 * T.cast(size - 1, coordinate.dtype)
        below = T.floor(position)
        index, fraction = T.cast(below, "int64"), position - below
        return [(self._inside(index, size), 1 - fraction), (self._inside(index + 1, size), fraction)]

    def _inside(self, index: TensorVariable, size: TensorVariable) -> TensorVariable:
        if self.border_mode == "nearest":
            return T.clip(index, 0, size - 1)
        if self.border_mode == "wrap":
            return index % size
        period = T.maximum(2 * (size - 1), 1)
        return T.minimum(index % period, -index % period)


def _coordinate(index: TensorVariable, size: TensorVariable, dtype: str) -> TensorVariable:
    return 2 * T.cast(index, dtype) / T.cast(T.maximum(size - 1, 1), dtype) - 1


class TransformerLayer(_Resampler):
    """A spatial transformer that warps each image by an affine map.

    The input and output have shape (batch, channels, height, width). Sampling is bilinear. Coordinates run from -1 at
    the first pixel to 1 at the last, as with ``align_corners=True`` in PyTorch. The layer has no parameters of its own.
    For the attention of a Transformer model, see `MultiHeadAttentionLayer`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    localization_network : Layer or tuple
        A layer of output shape (batch, 6). Each row is a 2 x 3 matrix, in row-major order, that maps an output position
        (x, y, 1) to the input position to read. The identity is ``[1, 0, 0, 0, 1, 0]``.
    downsample_factor : float or pair of float, default 1
        What the height and width are divided by, rounding down. A factor below 1 enlarges the image.
    border_mode : {"nearest", "mirror", "wrap"}, default "nearest"
        What is read outside the image: the nearest edge pixel, the image's reflection, or its periodic repetition.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> images = layers.InputLayer((None, 3, 8, 8))
    >>> identity = np.array([1, 0, 0, 0, 1, 0], "float32")
    >>> affine = layers.DenseLayer(images, 6, W=init.Constant(0), b=identity, nonlinearity=None)
    >>> layers.TransformerLayer(images, affine, downsample_factor=2).output_shape
    (None, 3, 4, 4)
    """

    def __init__(
        self,
        incoming: Incoming,
        localization_network: Incoming,
        downsample_factor: float | Sequence[float] = 1,
        border_mode: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, localization_network, 6, downsample_factor, border_mode, **kwargs)

    def _warp(self, coefficients: TensorVariable, x: TensorVariable, y: TensorVariable) -> TensorVariable:
        return T.dot(coefficients.reshape((coefficients.shape[0], 2, 3)), T.stack([x, y, T.ones_like(x)]))


class TPSTransformerLayer(_Resampler):
    """A spatial transformer that warps each image by a thin plate spline.

    The input and output have shape (batch, channels, height, width). Sampling is bilinear. Coordinates run from -1 at
    the first pixel to 1 at the last, as with ``align_corners=True`` in PyTorch. The layer has no parameters of its own.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    localization_network : Layer or tuple
        A layer of output shape (batch, 2 * control_points) that gives the offsets of the control points: all x, then
        all y. Zeros give the identity.
    downsample_factor : float or pair of float, default 1
        What the height and width are divided by, rounding down. A factor below 1 enlarges the image.
    control_points : int, default 16
        The number of control points, which form a square grid. It must be a perfect square of at least 4.
    precompute_grid : bool or "auto", default "auto"
        Has no effect.
    border_mode : {"nearest", "mirror", "wrap"}, default "nearest"
        What is read outside the image: the nearest edge pixel, the image's reflection, or its periodic repetition.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> images = layers.InputLayer((None, 3, 8, 8))
    >>> offsets = layers.DenseLayer(images, 32, W=init.Constant(0), nonlinearity=None)
    >>> layers.TPSTransformerLayer(images, offsets).output_shape
    (None, 3, 8, 8)
    """

    def __init__(
        self,
        incoming: Incoming,
        localization_network: Incoming,
        downsample_factor: float | Sequence[float] = 1,
        control_points: int = 16,
        precompute_grid: bool | str = "auto",
        border_mode: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, localization_network, 2 * control_points, downsample_factor, border_mode, **kwargs)
        side = math.isqrt(control_points)
        if side < 2 or side * side != control_points:
            raise ValueError(f"{self._origin}: control_points must be a square of at least 4, not {control_points}")
        self.control_points = control_points
        self.precompute_grid = precompute_grid
        line = np.linspace(-1, 1, side)
        self._anchors: Array = np.reshape(np.meshgrid(line, line), (2, control_points))
        # The spline meets every anchor, and its bending terms have no affine part.
        basis = _spline_basis(self._anchors, *map(T.constant, self._anchors)).eval()
        constraints = np.hstack([basis[control_points:], np.zeros((3, 3))])
        self._solver: Array = np.linalg.inv(np.vstack([basis.T, constraints]))[:, :control_points].T

    def _warp(self, coefficients: TensorVariable, x: TensorVariable, y: TensorVariable) -> TensorVariable:
        anchors = self._anchors.astype(x.dtype)
        moved = coefficients.reshape((coefficients.shape[0], 2, self.control_points)) + anchors
        return T.dot(T.dot(moved, self._solver.astype(x.dtype)), _spline_basis(anchors, x, y))


def _spline_basis(anchors: Array, x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """For each point a column: d * log(d) of its squared distance d from each anchor, then 1, x and y."""
    distances = T.sqr(x - anchors[0][:, None]) + T.sqr(y - anchors[1][:, None])
    bending = T.switch(distances > 0, distances * T.log(distances), 0)
    return T.concatenate([bending, T.stack([T.ones_like(x), x, y])])
