"""`quantize`, which gives a function 8-bit or 4-bit weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..dsl.collective import has_average
from ..dsl.shared import SharedVariable
from ..functions import Function
from ..runtime.values.origin import located
from .calibration import Calibration, keep_within
from .formats import Int4Weights, Int8Weights
from .layers import Layer, find_layers, quantized_graph
from .report import LayerReport, QuantizationReport

TOLERANCES = {8: 0.05, 4: 0.25}  # by the number of bits


def quantize(
    function: Function,
    *calibration_inputs: Any,
    bits: int = 8,
    weights_only: bool = False,
    keep: Iterable[SharedVariable] = (),
    tolerance: float | None = None,
) -> Function:
    """Make a smaller and faster version of a function, whose matmuls, convolutions and embeddings have int8 weights.

    Each output channel has its own scale. Given calibration inputs, the layers' inputs are quantised too: a matmul's
    with a scale for each row at run time, and a convolution's with one scale from that data. The function is then run
    on that data about twice for each layer, to find the layers that must stay in float32.

    Parameters
    ----------
    function : Function
        It stays as it is. The result has copies of the quantised weights, and shares all its other variables.
    *calibration_inputs : array-like
        The arguments of one typical call. Without them, only weights are quantised, and no error is measured.
    bits : {8, 4}, default 8
        With 4, only weights are quantised, and those of matmuls get 4 bits and a scale for each group of 32.
    weights_only : bool, default False
        Whether the layers' inputs stay in float32. Those of a matmul that is calibrated on a single row always do.
    keep : list or dict of SharedVariable, optional
        Weights to leave in float32, such as those that the function trains.
    tolerance : float, optional
        The largest relative error of the results on the calibration data: by default 0.05, or 0.25 with 4 bits.

    Returns
    -------
    Function
        It takes the same arguments. Print its `quantization` for each layer's size and error.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, W = T.matrix("x"), forno.shared(rng.standard_normal((64, 32), "float32"), "W")
    >>> small = forno.quantize(forno.function([x], x @ W), rng.standard_normal((100, 64)))
    >>> [layer] = small.quantization.layers
    >>> layer.weights, layer.bytes_before, layer.bytes_after, small.quantization.error < 0.01
    ('int8', 8192, 2176, True)
    """
    if not isinstance(function, Function):
        raise TypeError(located(f"quantize takes what forno.function returns, not {type(function).__name__}"))
    if bits not in TOLERANCES:
        raise ValueError(located(f"bits must be 8 or 4, not {bits!r}"))
    if tolerance is not None and not (calibration_inputs and tolerance >= 0):
        raise ValueError(located(f"tolerance must be at least 0, and needs calibration inputs; got {tolerance!r}"))
    computation, layers = function.computation, _layers(function, keep)
    for layer in layers:
        is_grouped = bits == 4 and not layer.is_table and layer.weight.ndim == 2
        layer.quantized = (Int4Weights if is_grouped else Int8Weights)(layer.weight, layer.channel_axis)

    errors, error = dict[Layer, float](), None
    if calibration_inputs:
        if has_average(computation):
            raise NotImplementedError(located("quantize calibrates functions that run in one process"))
        calibration = Calibration(function, function._signature.arrays(calibration_inputs, {}))
        calibration.observe([] if weights_only or bits == 4 else layers)
        errors = keep_within(TOLERANCES[bits] if tolerance is None else tolerance, calibration, layers)
    computation = computation.with_roots(quantized_graph(computation.roots, layers))
    if calibration_inputs:
        error = calibration.error(calibration.compiled(quantized_graph(calibration.roots, layers)))
    made = function._redefined(computation=computation)
    made.quantization = QuantizationReport([_report(layer, errors.get(layer)) for layer in layers], error)
    return made


def _layers(function: Function, keep: Any) -> list[Layer]:
    listed = keep.values() if isinstance(keep, Mapping) else [keep] if isinstance(keep, SharedVariable | str) else keep
    kept = set()
    for weight in listed:
        if not isinstance(weight, SharedVariable):
            raise TypeError(located(f"keep takes shared variables, not {weight!r}"))
        kept.add(weight.storage)
    layers = [layer for layer in find_layers(function.computation.roots) if layer.weight.storage not in kept]
    updated = {variable.storage for variable, _ in function.computation.updates}
    for weight in (layer.weight for layer in layers):
        if weight.storage in updated:
            raise ValueError(
                located(
                    f"the function updates {weight}, so that cannot be quantised. Quantise a function that only "
                    "predicts, or list the weights that are trained in `keep`"
                )
            )
        if not np.isfinite(weight.get_value()).all():
            raise ValueError(located(f"{weight} holds NaN or infinity, which cannot be quantised"))
    if not layers:
        raise ValueError(
            located(
                "the function has nothing to quantise: outside a scan, no matmul, convolution or embedding has float32 "
                "weights with at least 32 inputs and 16 outputs"
            )
        )
    return layers


def _report(layer: Layer, error: float | None) -> LayerReport:
    def size(*variables: SharedVariable) -> int:
        return sum(math.prod(each.storage.shape) * each.storage.dtype.itemsize for each in variables)

    name, stored, before = str(layer.weight.name or "W"), layer.quantized, size(layer.weight)
    if stored is None:
        return LayerReport(name, "float32", "float32", before, before, error)
    inputs = "int8" if layer.quantizes_inputs else "float32"
    return LayerReport(name, stored.label, inputs, before, size(stored.values, stored.scale), error)
