"""Convolution and its two gradients. Each is one contraction over window views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..graph import Array, Composite, Gradients, Pattern
from ..sizes import UNKNOWN, Shape, Sizes
from ..variable import TensorVariable
from .coercion import as_size
from .contraction import Contract
from .elementwise import apply
from .rules import common_dtype, widened
from .slicing import Unslice
from .sources import Extent, extents
from .views import Reshape, with_pattern
from .windows import Length, blocks, cropped, merged, placed, reaching_back, windows

ROLES = ("image", "filters", "output")

# The contraction's labels. Spatial dimension i has _SPATIAL + 3 * i, and likewise for _KERNEL and _PHASE.
_BATCH, _GROUP, _CHANNEL, _FILTER, _SPATIAL, _KERNEL, _PHASE = range(7)
Labelled = tuple[TensorVariable, list[int]]


class _Axis(NamedTuple):
    stride: int
    dilation: int
    before: Length  # zeros in front of the image
    image: Length
    filters: Length
    output: Length

    @property
    def reach(self) -> Length:
        return (self.filters - 1) * self.dilation

    @property
    def padded(self) -> Length:
        """The image's size with all the zeros that windows reach."""
        return apply("maximum", self.before + self.image, (self.output - 1) * self.stride + self.reach + 1)


@dataclass(frozen=True)
class Convolution(Composite):
    """Computes one of `ROLES` from the other two, in that order. With "output" as `result` it is

        output[n, f, o] = sum over c and k of filters[f, c, k] * image[n, c, stride * o + dilation * k - before]

    where the image is 0 beyond its edges, and `flip` reverses k. The other two results are that sum's gradients.
    After the tensors come four sizes for each spatial dimension: `before`, and the sizes of image, filters and output.
    """

    result: str
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    flip: bool
    pads: bool  # whether any window may reach beyond the image

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        a, b = inputs[:2]
        leading = (a.broadcastable[0], b.broadcastable[0]) if self.result == "output" else (False, False)
        return common_dtype(self, (a, b), "iuf"), leading + (False,) * len(self.strides)

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[2:]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        a, b = sizes.shape(inputs[0]), sizes.shape(inputs[1])
        lengths = [sizes.extent(length) for length in inputs[3 + ROLES.index(self.result) :: 4]]
        if self.result == "output":
            return (a[0], b[0], *lengths)
        if self.result == "image":
            return (b[0], a[1] * self.groups, *lengths)
        return (b[1], a[1] if a[1] is UNKNOWN else a[1] // self.groups, *lengths)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        given = [role for role in ROLES if role != self.result]
        tensors = dict(zip(given, node.inputs, strict=False)) | {self.result: g}
        return [
            replace(self, result=role)(*(tensors[other] for other in ROLES if other != role), *node.inputs[2:])
            for role in given
        ]

    def reference(self, *values: Array) -> Array:
        return self._wide_reference(*map(widened, values)).astype(values[0].dtype)

    def _wide_reference(self, *values: Array) -> Array:
        a, b = values[:2]
        axes = self.axes([int(value) for value in values[2:]])
        channels = a.shape[1] if self.result == "image" else a.shape[1] // self.groups
        batch, count = (
            (b.shape[0], a.shape[0]) if self.result == "image" else (a.shape[0], b.shape[self.result != "output"])
        )
        leading = {"image": (batch, self.groups, channels), "filters": (self.groups, count // self.groups, channels)}
        leading["output"] = (batch, self.groups, count // self.groups)
        shapes = {role: (*leading[role], *(getattr(axis, role) for axis in axes)) for role in ROLES}
        given = iter((a, b))
        image, filters, output = (
            np.zeros(shapes[role], a.dtype) if role == self.result else next(given).reshape(shapes[role])
            for role in ROLES
        )
        for offset in np.ndindex(filters.shape[3:]):
            pairs = [self._connected_positions(axis, k) for axis, k in zip(axes, offset, strict=True)]
            read, written = ((..., *np.ix_(*positions)) for positions in zip(*pairs, strict=True))
            if self.result == "output":
                output[written] += np.einsum("ngc...,gfc->ngf...", image[read], filters[..., *offset])
            elif self.result == "image":
                image[read] += np.einsum("ngf...,gfc->ngc...", output[written], filters[..., *offset])
            else:
                summed = [0, *range(4, 4 + len(axes))]
                filters[..., *offset] = np.einsum("ngc...,ngf...->ngfc...", image[read], output[written]).sum(
                    tuple(summed)
                )
        if self.result == "filters":
            return filters.reshape(count, *filters.shape[2:])
        result = image if self.result == "image" else output
        return result.reshape(batch, self.groups * result.shape[2], *result.shape[3:])

    def _connected_positions(self, axis: _Axis, offset: int) -> tuple[Array, Array]:
        """The positions in the image and in the output that one kernel position connects."""
        results = np.arange(axis.output)
        positions = (
            axis.stride * results + axis.dilation * (axis.filters - 1 - offset if self.flip else offset) - axis.before
        )
        inside = (positions >= 0) & (positions < axis.image)
        return positions[inside], results[inside]

    def axes(self, sizes: Sequence[Length]) -> list[_Axis]:
        steps = enumerate(zip(self.strides, self.dilations, strict=True))
        return [_Axis(stride, dilation, *sizes[4 * i : 4 * i + 4]) for i, (stride, dilation) in steps]

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        a, b = inputs[:2]
        axes = self.axes(inputs[2:])
        spatial, kernel = ([first + 3 * i for i in range(len(axes))] for first in (_SPATIAL, _KERNEL))
        filter_labels, output_labels = [_FILTER, _CHANNEL, *kernel], [_BATCH, _FILTER, *spatial]
        if self.result == "output":
            result = self._contract(self.image_windows(a, axes), (b, filter_labels), output_labels)
        elif self.result == "filters":
            result = self._contract(self.image_windows(a, axes), (b, output_labels), filter_labels)
        else:
            result = self._image_gradient(a, b, axes)
        return with_pattern(result, self.result_type(a, b)[1])

    def kernel_start_and_step(self, axis: _Axis) -> tuple[Length, int]:
        """Where in a window a filter starts, and its step.

        Flipping the windows, not the filters, leaves the weights and their gradient in their own order.
        """
        return (axis.reach, -axis.dilation) if self.flip else (0, axis.dilation)

    def image_windows(self, image: TensorVariable, axes: Sequence[_Axis]) -> Labelled:
        for i, axis in enumerate(axes if self.pads else ()):
            image = placed(image, 2 + i, axis.before, axis.padded)
        labels = [_BATCH, _CHANNEL]
        for i, axis in enumerate(axes):
            start, step = self.kernel_start_and_step(axis)
            image = windows(image, len(labels), start, (axis.stride, step), (axis.output, axis.filters))
            labels += [_SPATIAL + 3 * i, _KERNEL + 3 * i]
        return image, labels

    def _image_gradient(self, filters: TensorVariable, g: TensorVariable, axes: Sequence[_Axis]) -> TensorVariable:
        views = []
        for i, axis in enumerate(axes):
            first, count = blocks(axis.before, axis.image, axis.stride)
            reach = axis.reach
            if axis.stride == 1:
                g, start = reaching_back(g, 2 + i, first, count, reach)
                start, step = (start - reach, axis.dilation) if self.flip else (start, -axis.dilation)
                views.append((start, step, count, axis.filters))
            else:  # pad the filters with zeros, so that every phase has the same kernel size
                kernel_size = reach // axis.stride + 1
                start, step = self.kernel_start_and_step(axis)
                filters = placed(filters, 2 + i, start, kernel_size * axis.stride, step)
                g, start = reaching_back(g, 2 + i, first, count, kernel_size - 1)
                views.append((start, -1, count, kernel_size))
        left, right, out = [_BATCH, _FILTER], [_FILTER, _CHANNEL], [_BATCH, _CHANNEL]
        for i, (axis, (start, step, count, kernel_size)) in enumerate(zip(axes, views, strict=True)):
            g = windows(g, len(left), start, (1, step), (count, kernel_size))
            if phase := [_PHASE + 3 * i] * (axis.stride > 1):
                filters = windows(filters, len(right), 0, (axis.stride, 1), (kernel_size, axis.stride))
            left += [_SPATIAL + 3 * i, _KERNEL + 3 * i]
            right += [_KERNEL + 3 * i, *phase]
            out += [_SPATIAL + 3 * i, *phase]
        result = self._contract((g, left), (filters, right), out)
        for i, axis in enumerate(axes):
            if axis.stride > 1:
                result = cropped(merged(result, 2 + i), 2 + i, axis.before % axis.stride, axis.image)
        return result

    def scattered_image_gradient(self, *inputs: TensorVariable) -> TensorVariable:
        """Another expansion of the gradient to the image: each window's own gradient, and then their sum."""
        filters, g = inputs[:2]
        axes, rank = self.axes(inputs[2:]), len(self.strides)
        for _ in axes[1:]:  # so that all positions are rows of one matmul
            g = merged(g, 2)
        kernel = [_KERNEL + 3 * i for i in range(rank)]
        operands = (g, [_BATCH, _FILTER, _SPATIAL]), (filters, [_FILTER, _CHANNEL, *kernel])
        columns = self._contract(*operands, [_BATCH, _CHANNEL, _SPATIAL, *kernel])
        shape = extents(columns)
        columns = Reshape((False,) * (2 + 2 * rank))(columns, *shape[:2], *(x.output for x in axes), *shape[3:])
        view = columns.dimshuffle(0, 1, *(2 + i + side for i in range(rank) for side in (0, rank)))
        return with_pattern(self.summed_windows(view, axes), self.result_type(*inputs)[1])

    def summed_windows(self, view: TensorVariable, axes: Sequence[_Axis]) -> TensorVariable:
        """The adjoint of `image_windows`: an image to which each window is added."""
        for i, axis in enumerate(axes):
            start, step = self.kernel_start_and_step(axis)
            view = Unslice(2 + i, 2, False)(view, *map(as_size, (start, axis.stride, step, axis.padded)))
        for i, axis in enumerate(axes):
            view = cropped(view, 2 + i, axis.before, axis.image)
        return view

    def _contract(self, first: Labelled, second: Labelled, out: list[int]) -> TensorVariable:
        if self.groups == 1:
            return Contract(tuple(first[1]), tuple(second[1]), tuple(out))(first[0], second[0])
        (a, left), (b, right) = self._grouped(*first), self._grouped(*second)
        axis = int(out[0] == _BATCH)
        return merged(Contract(left, right, (*out[:axis], _GROUP, *out[axis:]))(a, b), axis)

    def _grouped(self, x: TensorVariable, labels: list[int]) -> tuple[TensorVariable, tuple[int, ...]]:
        axis = int(labels[0] == _BATCH)
        width = Extent(axis)(x) // self.groups
        return windows(x, axis, 0, (width, 1), (self.groups, width)), (*labels[:axis], _GROUP, *labels[axis:])
