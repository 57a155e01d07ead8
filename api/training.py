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
    """A schedule that begins at `start`, and is multiplied by `factor` after each `every` epochs."""
    if every < 1:
        raise ValueError(f"every must be at least 1, not {every}")
    return lambda epoch: start * factor ** (epoch // every)


def cosine_decay(peak: float, epochs: int, end: float = 0.0, warm_up: int = 0) -> Callable[[int], float]:
    """A schedule that climbs to `peak` over `warm_up` epochs, and falls along half a cosine to `end` after `epochs`."""
    if not 0 <= warm_up < epochs:
        raise ValueError(f"warm_up must be at least 0 and less than epochs, but they are {warm_up} and {epochs}")

    def rule(epoch: int) -> float:
        if epoch < warm_up:
            return peak * (epoch + 1) / (warm_up + 1)
        return end + (peak - end) * (1 + math.cos(math.pi * min((epoch - warm_up) / (epochs - warm_up), 1))) / 2

    return rule


def save_npz(network: Layers, path: Filename, **tags: bool) -> None:
    """Write what `np.savez(path, *get_all_param_values(network))` would, atomically and under exactly this name."""
    content = io.BytesIO()
    np.savez(content, *get_all_param_values(network, **tags))
    write_atomically(path, [content.getbuffer()])


def load_npz(network: Layers, path: Filename, **tags: bool) -> None:
    """Set the parameters from a file's `arr_0`, `arr_1` and so on. No pickle is read. If one misfits, none is set."""
    import zipfile  # here, to keep forno's own import short

    name = os.fspath(path)
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                values = [archive[f"arr_{place}"] for place in range(len(archive))]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(f"{name} is cut short, or is no list of arrays as np.savez writes: {error}") from None
    try:
        set_all_param_values(network, values, **tags)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} does not fit the network: {error}") from None
