"""The back end for NVIDIA's GPUs. Its programs hold kernels as source, which `ptx.py` or the emulator then takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...runtime.cuda.card import H100, Card
from ...runtime.cuda.program import Feeding
from ..backend import Layouts
from ..build import Code
from ..graph.expand import Expansion
from ..graph.shapes import FEW_ROWS_HINT, LARGEST_EXTENT, SizeClass
from ..ir.terms import TermGraph

if TYPE_CHECKING:
    from .plan import CudaPlan

# The batch decides how many blocks a kernel has, so a GPU needs finer classes than a CPU. Each holds usual batch sizes.
SIZE_CLASSES = (
    SizeClass(2, 32, FEW_ROWS_HINT),
    SizeClass(33, 160, 128),
    SizeClass(161, 1024, 512),
    SizeClass(1025, 1 << 16, 8192),
    SizeClass((1 << 16) + 1, LARGEST_EXTENT, 1 << 22),  # a reduction of this size is split to fill any card
)


@dataclass(frozen=True)
class CudaBackend:
    """Schedules for `card`, with matmuls in `precision`. With `feeding`, a program is a step of `fit`, not a call."""

    precision: str
    feeding: Feeding | None = None
    card: Card = H100

    @property
    def description(self) -> str:
        return "a GPU" if self.feeding is None else "a GPU, within fit"

    @property
    def size_classes(self) -> Sequence[SizeClass]:
        return SIZE_CLASSES

    @property
    def expansions(self) -> Sequence[Expansion]:
        """A GPU multiplies the zeros that pooling leaves faster than it could skip them."""
        return ()

    def cache_key(self, layouts: Layouts) -> str | None:
        """Variables on a GPU are always in C order, whatever their layouts on the host."""
        return repr(self)

    def plan(self, graph: TermGraph, layouts: Layouts) -> CudaPlan:
        from .plan import CudaPlan

        return CudaPlan(graph, self.feeding, self.precision, self.card)

    def emit(self, name: str, graph: TermGraph, plan: CudaPlan) -> Code:
        return Code(plan.program(name), ())

    def source(self, plan: CudaPlan) -> str:
        from .report import source

        return source(plan)

    def explain(self, plan: CudaPlan) -> str:
        from .report import explain

        return explain(plan)
