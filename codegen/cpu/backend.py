"""The back end for CPUs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..backend import Layouts
from ..build import Code
from ..graph.expand import Expansion
from ..graph.pooled_gradients import SparsePooledGradient
from ..graph.scattered_gradient import ScatteredImageGradient
from ..graph.shapes import FEW_ROWS_HINT, LARGEST_EXTENT, SizeClass
from ..graph.sorting import FasterSorting
from ..graph.winograd.expansion import WinogradExpansion
from ..ir.terms import TermGraph
from ..kernels.dot_products import microkernel
from ..target import Target

if TYPE_CHECKING:
    from .plan import Plan

FEW_ROWS_PER_THREAD = 32  # up to this batch size, threads divide the weights; above it, they divide the batch's rows
MANY_ROWS_FACTOR = 8  # the size hint of a large batch is this many times the largest small batch (not tuned)


@dataclass(frozen=True)
class CpuBackend:
    """Compiles for `threads` cores of `target`. With `instrument`, each program times its kernels."""

    target: Target
    threads: int
    instrument: bool = False
    precision: str = "float32"

    @property
    def description(self) -> str:
        return f"{self.target.isa.cpu} with {self.target.isa.vector_bytes}-byte vectors"

    @property
    def size_classes(self) -> Sequence[SizeClass]:
        few = FEW_ROWS_PER_THREAD * self.threads
        return SizeClass(2, few, FEW_ROWS_HINT), SizeClass(few + 1, LARGEST_EXTENT, MANY_ROWS_FACTOR * few)

    @property
    def expansions(self) -> Sequence[Expansion]:
        # Transformed filters take several times the memory, and rounding them would multiply the error.
        transforms = not self.target.platform.has_little_memory and not self.multiplies_bfloat16
        winograd = [WinogradExpansion(self.target)] * transforms
        return FasterSorting(), SparsePooledGradient(), *winograd, ScatteredImageGradient(self.target)

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether contractions use a bfloat16 instruction, and so are faster than in float32."""
        return self.precision == "bfloat16" and bool(microkernel(self.target.isa, "bfloat16", "bfloat16", "float32"))

    def cache_key(self, layouts: Layouts) -> str | None:
        """An instrumented program holds the address of its counters, so it cannot be shared."""
        return None if self.instrument else repr((layouts, self.target, self.threads, self.precision))

    def plan(self, graph: TermGraph, layouts: Layouts) -> Plan:
        from ..graph.narrowing import with_narrow_operands
        from .operands import operand_storage
        from .plan import make_plan
        from .schedule.costs import CostModel

        graph = with_narrow_operands(graph, self.precision, partial(operand_storage, self.target.isa))
        return make_plan(graph, layouts, CostModel(self.target, self.threads, self.size_classes[0].most))

    def emit(self, name: str, graph: TermGraph, plan: Plan) -> Code:
        from .code import make_code

        return make_code(name, graph, plan, self.target, self.instrument)

    def source(self, plan: Plan) -> str:
        from .report import source

        return source(plan)

    def explain(self, plan: Plan) -> str:
        from .report import explain

        return explain(plan)
