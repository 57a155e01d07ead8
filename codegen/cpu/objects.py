"""Each distinct kernel as an object file of its own, which is cached by itself."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .. import cache
from ..llvm.machine import object_code
from ..target import Target
from ..workers import run_aside

LINES_PER_PROCESS = 200  # of kernel source; compiling fewer takes less time than starting Python and Numba


@dataclass(frozen=True)
class KernelSource:
    text: str
    dtypes: tuple[str | None, ...]  # of the parameters; None for an int64 scalar
    unrolled: bool
    target: Target

    @property
    def key(self) -> str:
        return cache.key("kernel", repr(self))

    @property
    def symbol(self) -> str:
        return f"forno_kernel_{self.key[:24]}"

    @property
    def lines(self) -> int:
        return self.text.count("\n")

    def object(self) -> bytes:
        return cache.load(self.key) or self._compiled()

    def _compiled(self) -> bytes:
        with _collector_paused():
            from ..kernels.intrinsics import llvm_text  # Numba is slow to import, and cached kernels need none

            module = llvm_text(self.text, self.symbol, self.dtypes, self.target)
        code = object_code(module, self.target, unroll=self.unrolled)
        cache.store(self.key, code)
        return code


def object_files(sources: Iterable[KernelSource]) -> list[bytes]:
    """Compile the missing kernels. This process starts at the shortest, and worker processes at the longest."""
    stored = {source: cache.load(source.key) for source in sources}
    missing = sorted((source for source, code in stored.items() if not code), key=lambda source: source.lines)
    useful_workers = sum(source.lines for source in missing) // LINES_PER_PROCESS
    with run_aside([source.object for source in reversed(missing)], useful_workers):
        made = {source: source.object() for source in missing}
    return [code or made[source] for source, code in stored.items()]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba's many objects would outlive a few collections, and bring on full ones that add a sixth to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
