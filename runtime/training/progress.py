"""The progress bar of `fit`. It is our own because a compiled package may need nothing but NumPy."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Mapping

BAR_WIDTH = 20
REDRAW_SECONDS = 0.1  # not tuned
LOG_SECONDS = 10.0  # a file or a pipe gets whole lines, so it gets far fewer updates


class Progress:
    """One line on standard error, which follows `epochs` passes over the data, or with None, any number."""

    def __init__(self, epochs: int | None) -> None:
        self._epochs, self._stream = epochs, sys.stderr
        self._redraws = "ipykernel" in sys.modules or bool(self._stream and self._stream.isatty())
        self._started = self._drawn = time.monotonic()
        self._state: tuple[int, float, Mapping[str, float]] | None = None
        self._width = 0

    def update(self, epoch: int, fraction: float, means: Mapping[str, float]) -> None:
        """Note that `fraction` of the epoch with this number, from 0, is done."""
        self._state = epoch, fraction, means
        if time.monotonic() - self._drawn >= (REDRAW_SECONDS if self._redraws else LOG_SECONDS):
            self._draw()

    def close(self) -> None:
        self._draw()
        if self._redraws and self._width:
            print(file=self._stream, flush=True)

    def _draw(self) -> None:
        if self._state is None:
            return
        (epoch, fraction, means), self._state = self._state, None
        self._drawn = time.monotonic()
        done, spent = (epoch + fraction) / self._epochs if self._epochs else fraction, self._drawn - self._started
        bar = ("#" * int(done * BAR_WIDTH)).ljust(BAR_WIDTH, ".")
        left = f", {spent * (1 - done) / done:.0f} s left" if self._epochs and 0 < done < 1 else ""
        metrics = "".join(f"  {label} {mean:.4g}" for label, mean in means.items())
        line = f"epoch {epoch + 1}/{self._epochs or '?'} [{bar}] {done:4.0%}{metrics}  {spent:.1f} s{left}"
        if self._redraws:
            line = line.ljust(self._width)[: shutil.get_terminal_size().columns - 1]
            self._width = len(line)
            print("\r" + line, end="", file=self._stream, flush=True)
        else:
            print(line, file=self._stream, flush=True)
