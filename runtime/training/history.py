"""The history that `fit` returns, and the reports that it passes to callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

VALIDATION = "validation "


class Outputs(NamedTuple):
    """A function's labels, and a function that arranges its outputs' means in the form that a call returns."""

    labels: Sequence[str]
    arrange: Callable[[list[float]], Any]


class History(list[Any]):
    """An entry for each finished epoch: the outputs' means, as floats in the form that a call returns.

    `validation` is such a list for the validation function. `curves` has every metric's list under its label.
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
        """Record an epoch. `fit` calls this.

        Parameters
        ----------
        figures : list of float
            The epoch's metrics, in the order of `labels`.
        """
        count = len(self._trained.labels)
        self.figures.append(figures)
        self.append(self._trained.arrange(figures[:count]))
        if self._validated:
            self.validation.append(self._validated.arrange(figures[count:]))

    @property
    def curves(self) -> dict[str, list[float]]:
        curves: dict[str, list[float]] = {}
        for position, label in enumerate(self.labels):
            key = f"{label} ({position + 1})" if label in curves else label
            curves[key] = [each[position] for each in self.figures]
        return curves

    def plot(self, axes: Any = None) -> Any:
        """Draw the curves with Matplotlib. Those of validation are dashed, and the best epoch is marked.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is opened, but a compiled package must be given axes.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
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
    """What `fit` passes to `on_batch` after each step.

    Parameters
    ----------
    epoch, batch : int
        The epoch, and the batch within it. Both count from 1.
    outputs : float, list or dict
        The mean of each output in this step, in the form of the function's outputs.

    Examples
    --------
    >>> x = T.vector("x")
    >>> mean = forno.function([x], x.mean())
    >>> _ = mean.fit(np.arange(4), batch_size=2, epochs=1, shuffle=False, progress=False, on_batch=print)
    BatchReport(epoch=1, batch=1, outputs=0.5)
    BatchReport(epoch=1, batch=2, outputs=2.5)
    """

    epoch: int
    batch: int
    outputs: Any


class EpochReport(NamedTuple):
    """What `fit` passes to `on_epoch` after each epoch.

    Parameters
    ----------
    epoch : int
        The epoch, from 1.
    outputs : float, list or dict
        The mean of each output over the epoch, in the form of the function's outputs.
    validation : float, list, dict or None
        The validation function's metrics, if there is one.
    history : History
        All epochs so far, this one included.

    Examples
    --------
    >>> def stop_after_two(report):
    ...     if report.epoch == 2:
    ...         raise StopIteration
    >>> x = T.vector("x")
    >>> len(forno.function([x], x.mean()).fit(np.ones(4), epochs=None, progress=False, on_epoch=stop_after_two))
    2
    """

    epoch: int
    outputs: Any
    validation: Any
    history: History
