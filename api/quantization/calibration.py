"""Measures what quantising each layer does to a function's results, and undoes what costs too much."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arguments import In
from ..dsl import tensor as T
from ..dsl.computation import Computation
from ..dsl.evaluate import evaluate
from ..dsl.graph import Array, postorder
from ..dsl.primitives import Extent, Pick
from ..dsl.shared import shared
from ..dsl.variable import TensorVariable
from ..functions import Definition, Function, define
from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import located
from .activations import CalibratedRange
from .layers import Layer, Use, rewritten


class Step(NamedTuple):
    """The quantisation of a layer's weights, or of its inputs."""

    layer: Layer
    of_inputs: bool


class Calibration:
    """A function's results on some data. Evaluating them applies no update."""

    def __init__(self, function: Function, arguments: Sequence[Array]) -> None:
        self._function, self._arguments = function, arguments
        self.roots = _measured_roots(function.computation)
        self._exact: list[Array] = []

    def compiled(self, roots: Sequence[TensorVariable]) -> Function:
        inputs = self._function.computation.inputs
        definition = Definition(Computation(inputs, tuple(roots), ()), tuple(map(In, inputs)), False, None, None, None)
        return define(replace(definition, precision="float32"), self._function.device)

    def error(self, function: Function) -> float:
        """The largest relative error among the results."""
        return max(map(_relative_error, function(*self._arguments), self._exact, strict=True))

    def observe(self, layers: Sequence[Layer]) -> None:
        """Record the float32 results, and choose the layers whose inputs are quantised, with their ranges."""
        uses = [(layer, use) for layer in layers for use in layer.integer_uses]
        facts = [_facts(use) for _, use in uses]
        results = self.compiled([*self.roots, *facts])(*self._arguments)
        self._exact, seen = results[: len(self.roots)], dict[Layer, list[Array]]()
        for (layer, _), each in zip(uses, results[len(self.roots) :], strict=True):
            seen.setdefault(layer, []).append(each)
        if not any(np.isfinite(each).any() for each in self._exact):
            raise ValueError(located("the function gives no finite result for the calibration data"))
        for layer, found in seen.items():
            low, high = float(np.min(found)), float(np.max(found))
            if layer.uses[0].matmul:  # for a single row, reading the weights takes all the time
                layer.quantizes_inputs = high > layer.inputs
            elif math.isfinite(high - low):
                layer.quantizes_inputs, layer.input_range = True, CalibratedRange(layer.weight.name or "W", low, high)
            else:
                raise ValueError(located(f"the calibration data gives NaN or infinity at the input of {layer.weight}"))


def _relative_error(result: Array, exact: Array) -> float:
    """Elements that are not finite in float32 do not count.

    It is also taken without each row's mean, since a language model's scores share a large offset that hides errors.
    """
    finite = np.atleast_1d(np.isfinite(exact))
    found, wanted = (np.where(finite, each, 0).astype(np.float64) for each in (result, exact))
    if not np.isfinite(found).all():
        return math.inf

    def centred(x: Array) -> Array:
        return np.asarray(finite * (x - x.sum(-1, keepdims=True) / np.maximum(finite.sum(-1, keepdims=True), 1)))

    difference, spread = found - wanted, float(np.linalg.norm(centred(wanted)))
    plain = float(np.linalg.norm(difference) / (np.linalg.norm(wanted) or 1))
    return max(plain, float(np.linalg.norm(centred(difference))) / spread) if spread else plain


def _facts(use: Use) -> TensorVariable:
    """The size of a matmul's input, or the range of a convolution's."""
    x = use.activation
    return x.size if use.matmul else T.stack([T.min(x), T.max(x)])


def _measured_roots(computation: Computation) -> list[TensorVariable]:
    """The float outputs, and the floats from which any other output comes, such as the scores of a predicted class."""

    def sources(node: TensorVariable) -> Sequence[TensorVariable]:
        return () if is_float(node.dtype) or isinstance(node.op, Extent | Pick) else node.inputs

    return [node for node in postorder(computation.outputs or computation.roots, sources) if is_float(node.dtype)]


class _Simulation:
    """One compiled function in float32, in which the rounding of each step can be switched on and off."""

    def __init__(self, calibration: Calibration, layers: Sequence[Layer]) -> None:
        self._calibration, self._active = calibration, set[Step]()
        self._weights = {x: shared(x.weight.get_value(), borrow=True) for x in layers}
        self._switches = {x: shared(np.float32(0)) for x in layers}
        weights = {layer.weight.storage: copy for layer, copy in self._weights.items()}
        self._function = calibration.compiled(rewritten(calibration.roots, weights, layers, self._product))

    def _product(self, layer: Layer, use: Use, inputs: list[TensorVariable]) -> TensorVariable:
        if layer.quantizes_inputs and use in layer.integer_uses:
            x = inputs[1 - use.side]
            inputs[1 - use.side] = T.switch(self._switches[layer] > 0, layer.codes(use, x).dequantized(), x)
        return use.node.with_inputs(inputs)

    def error(self, steps: Collection[Step]) -> float:
        for step in self._active ^ set(steps):
            layer, is_on = step.layer, step in steps
            if step.of_inputs:
                self._switches[layer].set_value(is_on)
            else:
                source = layer.quantized.dequantized() if layer.quantized and is_on else layer.weight
                self._weights[layer].set_value(evaluate([source], {})[0], borrow=True)
        self._active = set(steps)
        return self._calibration.error(self._function)


def keep_within(tolerance: float, calibration: Calibration, layers: Sequence[Layer]) -> dict[Layer, float]:
    """Undo the most harmful steps until the error is within `tolerance`. Returns the error of each layer's steps."""
    simulation = _Simulation(calibration, layers)
    steps = [Step(x, of_inputs) for x in layers for of_inputs in (False, True)[: 1 + x.quantizes_inputs]]
    errors = {step: simulation.error([step]) for step in steps}
    steps.sort(key=errors.__getitem__)
    while steps and simulation.error(steps) > tolerance:
        layer, of_inputs = steps.pop()
        layer.quantizes_inputs = False
        if not of_inputs:  # integer inputs need integer weights
            steps = [step for step in steps if step.layer is not layer]
    for layer in layers:
        layer.quantized = layer.quantized if Step(layer, False) in steps else None
    return {layer: math.hypot(*(errors[step] for step in errors if step.layer is layer)) for layer in layers}
