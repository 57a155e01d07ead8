"""Export of prediction functions to ONNX."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..functions import Function
from ..runtime.files import Filename, write_atomically
from ..runtime.values.origin import located

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["export_onnx"]


def export_onnx(function: Function, path: Filename | None = None) -> ModelProto:
    """Convert a prediction function to an ONNX model, with its weights as they are now. This needs the `onnx` package.

    Parameters
    ----------
    function : Function
        A function with no updates and no sparse input. For a network, use `get_output(net, deterministic=True)`.
    path : str or path, optional
        A file to write the model to.

    Returns
    -------
    onnx.ModelProto
        The model. The first axis of each input may vary. So may the others, unless an `InputLayer` fixed them.

    Examples
    --------
    >>> x = T.matrix("x")
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4), x), 2)
    >>> model = forno.export_onnx(forno.function([x], layers.get_output(net, deterministic=True)))
    >>> [each.name for each in model.graph.input]
    ['x']
    """
    if find_spec("onnx") is None:
        raise ModuleNotFoundError("export_onnx needs the onnx package: pip install onnx", name="onnx")
    if not isinstance(function, Function):
        raise TypeError(located(f"export_onnx takes what forno.function returns, not {type(function).__name__}"))
    if function.computation.updates:
        raise ValueError(
            located(
                f"an ONNX model keeps no state, but this function updates {function.computation.updates[0][0]}. "
                "Export one with no updates, made from get_output(..., deterministic=True)."
            )
        )
    if not function.computation.outputs:
        raise ValueError(located("this function has no outputs to export"))
    if any(each.sparse for each in function.definition.inputs):
        raise NotImplementedError(
            located("a sparse input cannot be exported. Apply the same layers to a dense matrix.")
        )
    from .exporter.model import model_of

    model = model_of(function.definition)
    if path is not None:
        write_atomically(path, [model.SerializeToString()])
    return model
