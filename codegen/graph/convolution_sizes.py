"""The sizes by which expansions estimate what a convolution costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...dsl.primitives import Convolution, Elementwise
from ...dsl.variable import TensorVariable
from ..ir.guards import Derived, Read, ShapeGuards
from ..ir.index import Atom, Size, Symbol, evaluate, size_hint
from .shapes import SymbolicSizes

TYPICAL_IMAGE = 224  # pixels along each side


@dataclass(frozen=True)
class ConvolutionSizes:
    """They are the same for a layer and its gradients. `channels` and `filters` count those of all groups."""

    samples: int
    channels: int
    filters: int
    image: tuple[int, ...]
    kernel: tuple[int, ...]
    output: tuple[int, ...]


def convolution_sizes(node: TensorVariable, sizes: SymbolicSizes) -> ConvolutionSizes:
    """A convolution's sizes, with typical values for those that vary between calls."""
    op = node.op
    assert isinstance(op, Convolution)
    first, second = (sizes.shape(each) for each in node.inputs[:2])
    leading = {
        "output": (first[0], first[1], second[0]),
        "image": (second[0], first[1] * op.groups, first[0]),
        "filters": (first[0], first[1], second[1]),
    }[op.result]
    samples, channels, filters = map(size_hint, leading)
    image, kernel, output = (
        tuple(_typical(sizes.value(each), sizes.guards) for each in node.inputs[start::4]) for start in (3, 4, 5)
    )
    return ConvolutionSizes(samples, channels, filters, image, kernel, output)


def _typical(length: Size, guards: ShapeGuards) -> int:
    """A feature map's length, if each free size that it follows from is that of a typical image.

    A size hint is the same for a network's first map and its last, which need different algorithms.
    """

    def value(atom: Atom) -> int:
        match guards.symbols.get(atom) if isinstance(atom, Symbol) else None:
            case Derived(name, operands):
                values = [np.array(_typical(each, guards)) for each in operands]
                return int(values[0] if name == "copy" else Elementwise(name).reference(*values))
            case Read(axis=int()):
                return TYPICAL_IMAGE
        return size_hint(atom.index)

    return int(evaluate(length, value))
