"""Saving and loading the shared variables of functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .functions import Function
from .runtime import weights as files
from .runtime.files import Filename
from .runtime.values.storage import write_together
from .weight_names import identify, values_of


def save_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Write the functions' shared variables to a safetensors file, with the optimiser's state and the random states.

    `load_weights`, compiled packages and the C library all read the file. A save that fails leaves an old file whole.

    Parameters
    ----------
    functions : Function or iterable of Function
        The functions whose variables are saved, each under its name.
    path : str or path
        The file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> x, W = T.vector("x"), forno.shared([1.0, 2.0], "W")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forno.save_weights(forno.function([x], x @ W), path := pathlib.Path(folder, "weights.safetensors"))
    ...     path.exists()
    True
    """
    variables, identities = identify(_listed(functions))
    files.write(path, values_of(variables), identities)


def load_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Set the functions' shared variables from a safetensors file, which may be a checkpoint of `fit`.

    Tensors that the functions do not use are ignored. If the file is damaged, lacks a variable, or has one of another
    shape or dtype, an error is raised and no variable changes.

    Parameters
    ----------
    functions : Function or iterable of Function
        The functions whose variables are set.
    path : str or path
        The file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> x, W = T.vector("x"), forno.shared([1.0, 2.0], "W")
    >>> predict = forno.function([x], x @ W)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forno.save_weights(predict, path := pathlib.Path(folder, "weights.safetensors"))
    ...     W.zero()
    ...     forno.load_weights(predict, path)
    >>> W.get_value().tolist()
    [1.0, 2.0]
    """
    found = identify(_listed(functions))
    write_together({found.variables[name].storage: array for name, array in found.values_from(path).items()})


def _listed(functions: Any) -> list[Function]:
    each_one = functions.values() if isinstance(functions, Mapping) else functions
    listed = list(each_one) if isinstance(each_one, Iterable) else [functions]
    if not listed or not all(isinstance(each, Function) for each in listed):
        raise TypeError(f"expected what forno.function returns, or a list of such, but got {functions!r}")
    return listed
