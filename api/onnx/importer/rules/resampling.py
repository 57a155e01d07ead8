"""Resize and GridSample, which interpolate between the elements of a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from ....codegen.ir.index import Size
from ....dsl import tensor as T
from ....dsl.tensor.operands import axis_indices
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float
from ..context import Context, Rule
from ..errors import Unsupported
from ..sizes import FreeSizes

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
_RADIUS = {"linear": 1, "cubic": 2}  # of each filter, in elements
LARGEST_DENOMINATOR = 4096  # of the simple fractions that a float32 scale may stand for


class _Axis(NamedTuple):
    """One axis of a Resize. Its scale is a ratio of integers, so that a position half way between two is exact."""

    old: Size
    new: Size
    numerator: Size
    denominator: Size
    region: tuple[Tensor, Tensor] | None = None


def _filter(mode: str, distance: Tensor, cubic_a: float) -> Tensor:
    """The weight of an element at this distance: a triangle, or Keys' cubic."""
    d = abs(distance)
    if mode == "linear":
        return T.maximum(1 - d, 0)
    near, far = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1, cubic_a * (((d - 5) * d + 8) * d - 4)
    return T.switch(d <= 1, near, T.switch(d < 2, far, 0))


def _fraction(scale: float) -> Fraction:
    """0.7 in float32 is a little under 7/10, and must still make 7 elements of 10."""
    simple = Fraction(scale).limit_denominator(LARGEST_DENOMINATOR)
    return simple if np.float32(simple) == np.float32(scale) else Fraction(scale)


def _scaled_axes(sizes: FreeSizes, old: Sequence[Size], scales: Tensor) -> list[_Axis]:
    ratios = [_fraction(float(each)).as_integer_ratio() for each in sizes.constant(scales)]
    return [
        _Axis(n, sizes.apply("floordiv", n * top, bottom), top, bottom)
        for n, (top, bottom) in zip(old, ratios, strict=True)
    ]


def _sized_axes(sizes: FreeSizes, old: Sequence[Size], new: Sequence[Size], policy: str) -> list[_Axis]:
    pairs = list(zip(old, new, strict=True))
    if policy == "stretch":
        return [_Axis(n, wanted, wanted, n) for n, wanted in pairs]
    bottom, top = pairs[0]
    for n, wanted in pairs[1:]:
        gap = wanted * bottom - top * n
        is_better = sizes.apply("lt", gap if policy == "not_larger" else -gap, 0)
        top, bottom = sizes.apply("where", is_better, wanted, top), sizes.apply("where", is_better, n, bottom)
    return [_Axis(n, sizes.apply("floordiv", 2 * n * top + bottom, 2 * bottom), top, bottom) for n in old]


def _sources(sizes: FreeSizes, axis: _Axis, coordinates: str) -> Tensor:
    """For each new element, its position among the old ones, in float64."""
    old, new, top, bottom = (T.cast(each, "float64") for each in sizes.scalars(axis[:4]))
    i = T.cast(T.arange(sizes.scalar(axis.new)), "float64")
    centred = (i + 0.5) * bottom / top - 0.5
    match coordinates:
        case "asymmetric":
            return T.true_div(i * bottom, top)
        case "tf_half_pixel_for_nn":
            return T.add(centred, 0.5)
        case "half_pixel_symmetric":
            return T.true_div((2 * i + 1 - new) * bottom + (old - 1) * top, 2 * top)
        case "pytorch_half_pixel":
            return T.switch(new > 1, centred, 0)
        case "align_corners":
            return T.true_div(i * (old - 1), T.maximum(new - 1, 1))
        case "tf_crop_and_resize":
            assert axis.region is not None
            start, end = axis.region
            return T.mul(T.switch(new > 1, start + i * (end - start) / (new - 1), (start + end) / 2), old - 1)
    return T.as_tensor_variable(centred)


def _nearest(position: Tensor, rounding: str) -> Tensor:
    if rounding.startswith("round"):
        return T.ceil(position - 0.5) if rounding.endswith("floor") else T.floor(position + 0.5)
    return T.floor(position) if rounding == "floor" else T.ceil(position)


def resize(
    context: Context,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    new_sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    """The filters are separable, so the axes are resized one after another."""
    sizes, coordinates, chosen = context.sizes, coordinate_transformation_mode, axis_indices(axes, x.ndim)
    if mode != "nearest" and not is_float(x.dtype):
        raise Unsupported(f"{x.dtype} can be resized only with mode='nearest'")
    old = [sizes.shape(x)[axis] for axis in chosen]
    if new_sizes is not None and sizes.shape(new_sizes) != (0,):
        resized = _sized_axes(sizes, old, sizes.values(new_sizes), keep_aspect_ratio_policy)
    elif scales is not None:
        resized = _scaled_axes(sizes, old, scales)
    else:
        raise ValueError("it needs scales or sizes")
    if coordinates == "tf_crop_and_resize":
        bounds = T.cast(roi, "float64")
        resized = [each._replace(region=(bounds[n], bounds[n + len(chosen)])) for n, each in enumerate(resized)]
    outside = []
    for axis, each in zip(chosen, resized, strict=True):
        if each.numerator == each.denominator and coordinates not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
            continue
        position, last, trailing = _sources(sizes, each, coordinates), sizes.scalar(each.old - 1), x.ndim - 1 - axis
        if each.region:
            outside.append(T.shape_padright((position < 0) | (position > last), trailing))
        if mode == "nearest":
            x = _pick_nearest(sizes, x, axis, each, position, coordinates, nearest_mode)
            continue
        # Against aliasing, a filter is widened by as much as the axis shrinks.
        top, bottom = (
            (each.numerator, sizes.apply("maximum", each.numerator, each.denominator)) if antialias else (1, 1)
        )
        radius = sizes.apply("floordiv", _RADIUS[mode] * bottom + top - 1, top)
        taps = T.floor(position)[:, None] + T.cast(T.arange(*sizes.scalars([1 - radius, 1 + radius])), "float64")
        narrowing = T.cast(sizes.scalar(top), "float64") / T.cast(sizes.scalar(bottom), "float64")
        weights = _filter(mode, (taps - position[:, None]) * narrowing, cubic_coeff_a)
        if exclude_outside:
            weights = T.switch((taps < 0) | (taps > last), 0, weights)
        if exclude_outside or antialias:
            weights = weights / T.sum(weights, 1, keepdims=True)
        neighbours = T.take(x, T.cast(taps, "int64"), axis, "clip")
        x = T.sum(neighbours * T.shape_padright(T.cast(weights, x.dtype), trailing), axis + 1)
    return T.switch(T.add(*outside), T.cast(extrapolation_value, x.dtype), x) if outside else x


def _pick_nearest(
    sizes: FreeSizes, x: Tensor, axis: int, each: _Axis, position: Tensor, coordinates: str, rounding: str
) -> Tensor:
    factor = sizes.quotient([each.numerator], [each.denominator])
    if (
        isinstance(factor, int)
        and factor * each.denominator == each.numerator
        and (coordinates, rounding) == ("asymmetric", "floor")
    ):
        return T.repeat(x, factor, axis)  # which needs no indices, and whose gradient is a plain sum
    return T.take(x, T.cast(_nearest(position, rounding), "int64"), axis, "clip")


def upsample(context: Context, x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return resize(
        context, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _reflected(position: Tensor, low: float, high: Tensor) -> Tensor:
    """A position that bounces between two mirrors."""
    width = high - low
    return T.switch(width > 0, high - abs(T.mod(position - low, 2 * width) - width), low)


def grid_sample(
    context: Context,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if not is_float(x.dtype):
        raise Unsupported(f"{x.dtype} cannot be sampled")
    kind, margin, rank = mode.removeprefix("bi"), 0.0 if align_corners else 0.5, x.ndim - 2

    def taps_along(axis: int) -> list[tuple[Tensor, Tensor]]:
        """The index and the weight of each element that a sample reads along one spatial dimension."""
        last = T.cast(T.extents(x)[2 + axis] - 1, grid.dtype)
        position = (grid[..., rank - 1 - axis] + 1) / 2 * (last + 2 * margin) - margin

        def inside(place: Tensor) -> Tensor:
            return T.clip(_reflected(place, -margin, last + margin) if padding_mode == "reflection" else place, 0, last)

        if padding_mode != "zeros" and kind != "cubic":
            position = inside(position)
        if kind == "nearest":
            pairs = [(T.rint(position), T.cast(1, grid.dtype))]
        else:
            places = [T.floor(position) + offset for offset in range(1 - _RADIUS[kind], 1 + _RADIUS[kind])]
            pairs = [(place, _filter(kind, place - position, -0.75)) for place in places]
        if padding_mode == "zeros":
            pairs = [(place, T.switch((place >= 0) & (place <= last), weight, 0)) for place, weight in pairs]
        return [(T.cast(inside(place), "int64"), T.cast(weight, x.dtype)) for place, weight in pairs]

    samples = T.shape_padright(T.arange(T.extents(x)[0]), rank)
    channels_last, terms = T.moveaxis(x, 1, -1), []
    for corner in itertools.product(*map(taps_along, range(rank))):
        indices, weights = zip(*corner, strict=True)
        terms.append(channels_last[(samples, *indices)] * T.shape_padright(math.prod(weights[1:], start=weights[0])))
    return T.moveaxis(T.add(*terms), -1, 1)


RULES: dict[str, Rule] = {"GridSample": grid_sample, "Resize": resize, "Upsample": upsample}
