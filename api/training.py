"""Schedules for `fit`, and Lasagne's weight files."""

from __future__ import annotations

import io
import math
import os
import zlib
from collections.abc import Callable

import numpy as np

from .dsl.layers.helper import Layers, get_all_param_values, set_all_param_values
from .history import PlottingHistory as History
from .runtime.files import Filename, write_atomically
from .runtime.training.history import BatchReport, EpochReport

__all__ = ["BatchReport", "EpochReport", "History", "cosine_decay", "load_npz", "save_npz", "step_decay"]


def step_decay(start: float, factor: float, every: int = 1) -> Callable[[int], float]:
    """Make a schedule that falls in steps: `start * factor ** (epoch // every)`.

    Parameters
    ----------
    start : float
        The value in the first epoch.
    factor : float
        What each step multiplies the value by.
    every : int, default 1
        The number of epochs between steps.

    Returns
    -------
    callable
        A function from the epoch, counted from 0, to the value. Use it as in `fit(..., schedule={rate: rule})`.

    Examples
    --------
    >>> rule = forno.training.step_decay(1.0, 0.5, every=2)
    >>> [rule(epoch) for epoch in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    if every < 1:
        raise ValueError(f"every must be at least 1, not {every}")
    return lambda epoch: start * factor ** (epoch // every)


def cosine_decay(peak: float, epochs: int, end: float = 0.0, warm_up: int = 0) -> Callable[[int], float]:
    """Make a schedule that climbs linearly to a peak, and then falls along half a cosine.

    Parameters
    ----------
    peak : float
        The value in the first epoch after the warm-up.
    epochs : int
        The length of the schedule, with the warm-up.
    end : float, default 0.0
        The value once `epochs` epochs have passed.
    warm_up : int, default 0
        The number of epochs of the climb. It must be less than `epochs`.

    Returns
    -------
    callable
        A function from the epoch, counted from 0, to the value. Use it as in `fit(..., schedule={rate: rule})`.

    Examples
    --------
    >>> rule = forno.training.cosine_decay(1.0, epochs=3, warm_up=1)
    >>> [round(rule(epoch), 2) for epoch in range(5)]
    [0.5, 1.0, 0.5, 0.0, 0.0]
    """
    if not 0 <= warm_up < epochs:
        raise ValueError(f"warm_up must be at least 0 and less than epochs, but they are {warm_up} and {epochs}")

    def rule(epoch: int) -> float:
        if epoch < warm_up:
            return peak * (epoch + 1) / (warm_up + 1)
        return end + (peak - end) * (1 + math.cos(math.pi * min((epoch - warm_up) / (epochs - warm_up), 1))) / 2

    return rule


def save_npz(network: Layers, path: Filename, **tags: bool) -> None:
    """Write a network's parameters in Lasagne's format, as `np.savez(path, *get_all_param_values(network))` would.

    The file holds no names and no optimiser state; `forno.save_weights` keeps both. A save that fails leaves an old
    file whole.

    Parameters
    ----------
    network : Layer or list of Layer
        The last layers of the network.
    path : str or path
        The file. No ".npz" is added to its name.
    **tags : bool
        Filters on the parameters' tags, such as `trainable=True`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forno.training.save_npz(layers.DenseLayer((None, 4), 2), path := pathlib.Path(folder, "net.npz"))
    ...     with np.load(path) as stored:
    ...         stored["arr_0"].shape, stored["arr_1"].shape
    ((4, 2), (2,))
    """
    content = io.BytesIO()
    np.savez(content, *get_all_param_values(network, **tags))
    write_atomically(path, [content.getbuffer()])


def load_npz(network: Layers, path: Filename, **tags: bool) -> None:
    """Set a network's parameters from a file in Lasagne's format, whose arrays are `arr_0`, `arr_1` and so on.

    No pickle is read. If an array does not fit, `ValueError` is raised and no parameter changes.

    Parameters
    ----------
    network : Layer or list of Layer
        The last layers of the network.
    path : str or path
        The file.
    **tags : bool
        The filters on the parameters' tags with which the file was saved, such as `trainable=True`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> first, second = layers.DenseLayer((None, 4), 2), layers.DenseLayer((None, 4), 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     forno.training.save_npz(first, path := pathlib.Path(folder, "net.npz"))
    ...     forno.training.load_npz(second, path)
    >>> np.array_equal(second.W.get_value(), first.W.get_value())
    True
    """
    import zipfile  # here, to keep forno's own import short

    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                values = [archive[f"arr_{position}"] for position in range(len(archive))]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(f"{name} is cut short, or is no list of arrays as np.savez writes: {error}") from None
    try:
        set_all_param_values(network, values, **tags)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} does not fit the network: {error}") from None
