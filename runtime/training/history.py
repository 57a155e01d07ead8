"""What `fit` tells of its course."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

VALIDATION = "validation "


class Outputs(NamedTuple):
    """A function's labels, and the way from a list of its outputs' means to the form that a call returns."""

    labels: Sequence[str]
    arrange: Callable[[list[float]], Any]


class History(list[Any]):
    """An entry for each finished epoch: the outputs' means, as floats in the form that a call returns.

    `validation` is such a list for the validation function. `curves` has every figure's list under its label.
    `best_epoch`, from 1, is the one whose state early stopping chose.
    """

    def __init__(self, trained: Outputs, validated: Outputs | None) -> None:
        super().__init__()
        self.validation: list[Any] = []
        self.best_epoch: int | None = None
        self.figures: list[list[float]] = []  # of each epoch, in the order of `labels`
        self.labels = [*trained.labels, *(VALIDATION + label for label in (validated.labels if validated else ()))]
        self._trained, self._validated = trained, validated

    def add(self, figures: list[float]) -> None:
        count = len(self._trained.labels)
        self.figures.append(figures)
        self.append(self._trained.arrange(figures[:count]))
        if self._validated:
            self.validation.append(self._validated.arrange(figures[count:]))

    @property
    def curves(self) -> dict[str, list[float]]:
        curves: dict[str, list[float]] = {}
        for place, label in enumerate(self.labels):
            curves[f"{label} ({place + 1})" if label in curves else label] = [each[place] for each in self.figures]
        return curves

    def plot(self, axes: Any = None) -> Any:
        """Draw the curves on Matplotlib's `axes`, by default new ones, and return those."""
        axes = self._new_axes() if axes is None else axes
        for label, curve in self.curves.items():
            style = "--" if label.startswith(VALIDATION) else "-"
            axes.plot(range(1, len(curve) + 1), curve, style, marker=".", label=label)
        if self.best_epoch is not None:
            axes.axvline(self.best_epoch, color="grey", linestyle=":", label="best epoch")
        axes.set_xlabel("epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
        return axes

    def _new_axes(self) -> Any:
        raise TypeError("a compiled package imports only NumPy, so give it axes: history.plot(pyplot.gca())")


class BatchReport(NamedTuple):
    """What `on_batch` is given. Counts start at 1, and `outputs` are the means of this batch."""

    epoch: int
    batch: int
    outputs: Any


class EpochReport(NamedTuple):
    """What `on_epoch` is given. `epoch` starts at 1, and the rest are the newest entries of `history`."""

    epoch: int
    outputs: Any
    validation: Any
    history: History
