"""A history that can open a figure of its own."""

from __future__ import annotations

from typing import Any

from .dsl.pickling import Versioned
from .runtime.training.history import History


class PlottingHistory(Versioned, History):
    """What `fit` returns: a list with an entry for each finished epoch.

    An entry holds the mean of each output over the epoch's steps, as a float, list or dict like the function's outputs.

    Attributes
    ----------
    validation : list
        Such a list for the validation function.
    curves : dict from str to list of float
        Each figure by epoch, under a label such as "loss" or "validation accuracy".
    best_epoch : int or None
        The epoch, from 1, whose variables early stopping kept.

    Examples
    --------
    >>> x = T.vector("x")
    >>> history = forno.function([x], {"loss": x.mean()}).fit(np.ones(4), epochs=2, progress=False)
    >>> history[-1], history.curves
    ({'loss': 1.0}, {'loss': [1.0, 1.0]})
    """

    def _new_axes(self) -> Any:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plotting needs Matplotlib: pip install matplotlib") from error
        return pyplot.subplots()[1]
