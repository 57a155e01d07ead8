"""Import of models from ONNX, and export of prediction functions to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..functions import Function
from ..runtime.files import Filename, write_atomically
from ..runtime.values.origin import located
from .key_value_cache import KeyValueCache

if TYPE_CHECKING:
    from onnx import ModelProto

    from .importer.model import ImportedModel
    from .importer.pytorch import TorchModel

__all__ = ["KeyValueCache", "export_onnx", "import_onnx", "import_torch"]


def import_onnx(
    source: Filename | ModelProto,
    *,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> ImportedModel:
    """Convert an ONNX model to expressions and shared variables. This needs the `onnx` package.

    The result is an ordinary graph, which can be compiled, differentiated and built into a larger network. If the model
    has ops, dtypes or attributes that are not supported, a `NotImplementedError` lists them all.

    Parameters
    ----------
    source : str, path or onnx.ModelProto
        The model. Any external data must be in the folder of its file.
    shapes : dict from str to tuple, optional
        Shapes to take in place of those that the file declares for its inputs, such as `{"x": (None, 3, 224, 224)}`.
        None is a free size, and so is a name, which makes equal all the sizes that have it.
    constants : dict from str to array-like, optional
        Fixed values for some inputs, which then are no longer inputs.

    Returns
    -------
    ImportedModel
        It has `inputs` (variables), `outputs` (expressions) and `params` (shared variables by name). `model[name]` is
        any inner tensor, and `model(*expressions)` builds the model again on other inputs.

    Examples
    --------
    >>> x = T.matrix("x")
    >>> W = forno.shared(np.ones((3, 2), "float32"), "W")
    >>> model = forno.import_onnx(forno.export_onnx(forno.function([x], x @ W)))
    >>> forno.function(model.inputs, model.outputs)([[1, 2, 3]])
    [array([[6., 6.]], dtype=float32)]
    """
    _require("import_onnx", "onnx")
    from .importer.loading import load
    from .importer.model import ImportedModel

    return ImportedModel(*load(source), shapes or {}, constants or {})


def import_torch(module: Any, example_inputs: Any) -> TorchModel:
    """Convert a PyTorch module to expressions and shared variables. This needs `torch`, `onnx` and `onnxscript`.

    PyTorch's ONNX exporter traces the module, in the mode that it is in. So call `module.train()` first to keep dropout
    and batch normalisation's updates; `model(x, deterministic=True)` then predicts. The module itself does not change.

    Parameters
    ----------
    module : torch.nn.Module
        The module, which `torch.export` must be able to trace.
    example_inputs : torch.Tensor, or a tuple or dict of them
        Arguments to call the module with. Each size stays free, unless the module fixes it or it is 0 or 1 here.

    Returns
    -------
    TorchModel
        What `import_onnx` gives, where `params` has copies of the parameters that require gradients, under PyTorch's
        names. After training, `module.load_state_dict(model.state_dict())` puts the values back.

    Examples
    --------
    >>> model = forno.import_torch(torch.nn.Linear(3, 2), torch.ones(5, 3))  # doctest: +SKIP
    >>> list(model.params)  # doctest: +SKIP
    ['weight', 'bias']
    """
    _require("import_torch", "torch", "onnx", "onnxscript")
    from .importer.pytorch import TorchModel

    return TorchModel(module, example_inputs)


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
    _require("export_onnx", "onnx")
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


def _require(user: str, *packages: str) -> None:
    for name in packages:
        if find_spec(name) is None:
            raise ModuleNotFoundError(f"{user} needs the {name} package: pip install {name}", name=name)
