"""What `quantize` has done to each layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class LayerReport(NamedTuple):
    """One weight of a quantised function.

    Attributes
    ----------
    name : str
        The weight's name.
    weights, inputs : str
        The dtypes that the layer multiplies: "int8", "int4" or "float32".
    bytes_before, bytes_after : int
        The weight's size, with its scales.
    error : float or None
        The relative error that quantising this layer alone gives the results, or would give if it stayed in float32.
    """

    name: str
    weights: str
    inputs: str
    bytes_before: int
    bytes_after: int
    error: float | None


@dataclass(frozen=True)
class QuantizationReport:
    """The sizes and errors of a quantised function. It prints as a table.

    Attributes
    ----------
    layers : list of LayerReport
        One for each weight that could be quantised.
    error : float or None
        The norm of the results' difference from float32's, over their norm, on the calibration data if there was any.
        If it is larger with each row's mean taken away from both, that counts.
    """

    layers: list[LayerReport]
    error: float | None

    def __str__(self) -> str:
        before, after = sum(x.bytes_before for x in self.layers), sum(x.bytes_after for x in self.layers)
        rows = [*self.layers, LayerReport("all", "", "", before, after, self.error)]
        width = max(len("layer"), *(len(row.name) for row in rows))
        lines = [f"{'layer':{width}}  weights  inputs   kB before   kB after    error"]
        for row in rows:
            sizes = f"{row.bytes_before / 1000:9.0f}  {row.bytes_after / 1000:9.0f}"
            error = "" if row.error is None else f"{row.error:7.2%}"
            lines.append(f"{row.name:{width}}  {row.weights:7}  {row.inputs:7}  {sizes}  {error}".rstrip())
        return "\n".join(lines)
