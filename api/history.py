"""A history that can open a figure of its own."""

from __future__ import annotations

from typing import Any

from .dsl.pickling import Versioned
from .runtime.training.history import History


class PlottingHistory(Versioned, History):
    """What `fit` returns."""

    def _new_axes(self) -> Any:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plotting needs Matplotlib: pip install matplotlib") from error
        return pyplot.subplots()[1]
