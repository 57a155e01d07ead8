"""How much of the threads' time a model would leave idle on a larger machine: `scaling.py FOLDER [NAME ...]`.

It reads the plans for 16 and 64 threads, and runs nothing. Times are the cost model's, so barriers and the bandwidth of
memory are left out. FOLDER holds the ONNX files that `pretrained.py` has fetched.
"""

from __future__ import annotations

import heapq
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import forno
from forno.codegen.build import VariableState
from forno.codegen.compiler import Compiler
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.cpu.parallel.kernels import Kernel, Stage, cost_per_iteration, total_trip_count
from forno.codegen.cpu.schedule.schedules import COST_WORTH_THREADS
from forno.codegen.ir.blocks import Computed
from forno.codegen.ir.guards import Derived, Read
from forno.codegen.ir.index import Atom, Quotient, Size, evaluate, product, varies
from forno.codegen.passes.derived import STALE
from forno.codegen.target import named_target
from forno.dsl.primitives import Elementwise

THREADS = (16, 64)


class Shares(NamedTuple):
    serial: float  # of the work, which one thread does while all the others wait
    idle: float  # of all the threads' time, for that reason or because work does not divide evenly


class Call:
    """A plan, and the sizes of one call."""

    def __init__(self, function: forno.Function, arguments: Sequence[np.ndarray], threads: int, cpu: str) -> None:
        backend = CpuBackend(named_target(cpu), threads)
        compiler = Compiler(function.computation, backend)
        variables = [VariableState(x.storage.shape, None, x.storage.integer) for x in compiler.variables]
        graph, operands = compiler.graph(arguments, variables), [*arguments, *variables]
        self.plan, self.threads, self.values = backend.plan(graph, {}), threads, dict[Atom, int]()
        for symbol, source in graph.guards.symbols.items():
            is_read = isinstance(source, Read)
            self.values[symbol] = operands[source.operand].shape[source.axis] if is_read else self.derived(source)

    def derived(self, source: Derived) -> int:
        operands = [np.array(self.size(each)) for each in source.operands]
        return int(operands[0] if source.name == "copy" else Elementwise(source.name).reference(*operands))

    def size(self, size: Size) -> int:
        return evaluate(size, self.atom)

    def atom(self, atom: Atom) -> int:
        if isinstance(atom, Quotient):
            return self.size(atom.parts[0]) // max(self.size(atom.parts[1]), 1)
        if isinstance(atom, Computed):
            return {"copy": sum, "minimum": min, "maximum": max}[atom.op](map(self.size, atom.operands))
        return self.values[atom] if atom in self.values else atom.low

    def cost(self, kernels: Sequence[Kernel], depth: int) -> float:
        """In one step of the outermost `depth` sequential loops."""
        schedules, total = self.plan.scheduled.schedules, 0.0
        for nest in (nest for kernel in kernels for nest in kernel.nests):
            steps = product(loop.steps for loop in nest.within[depth:])
            total += self.size(total_trip_count(nest) * steps) * cost_per_iteration(nest, schedules[nest])
        return total

    def regions(self, stage: Stage) -> Iterator[tuple[float, float]]:
        """The work between each two barriers of a stage, and the time that it takes."""
        if stage.block_loop:
            yield self.blocks(stage)
            return
        cost = self.cost(stage.kernels, len(stage.within))
        if stage.extent is None:
            yield cost, cost
            return
        extent = self.size(stage.extent)
        tasks = min(self.threads, math.ceil(extent / stage.granule))
        self.values |= {nest.split.count: tasks for nest in stage.nests if nest.split}
        if not self.size(stage.is_spread) or cost <= COST_WORTH_THREADS * len(stage.kernels):
            yield self.divided(cost, [(extent, stage.granule)])
            return
        for kernel in stage.kernels:
            axes = [(self.size(x.loop.extent), x.step) for x in kernel.grid]
            if kernel.nests[0].split:
                axes[0] = extent, math.ceil(extent / tasks)
            yield self.divided(self.cost([kernel], len(stage.within)), axes)

    def divided(self, cost: float, axes: Sequence[tuple[int, int]]) -> tuple[float, float]:
        """`axes` has the extent of each divided loop, and that of its pieces."""
        pieces = math.prod(math.ceil(extent / step) for extent, step in axes)
        return cost, cost * math.ceil(pieces / self.threads) / pieces if cost > COST_WORTH_THREADS else cost

    def blocks(self, stage: Stage) -> tuple[float, float]:
        """Each step of a loop over blocks goes to the thread that is free first."""
        loads, depth = [0.0] * self.threads, len(stage.within) + 1
        inner = [kernel for kernel in stage.kernels if len(kernel.within) > depth]
        once = self.cost([kernel for kernel in stage.kernels if kernel not in inner], depth)
        extents = {loop.extent for nest in stage.nests for loop in nest.loops if varies(loop.extent)}
        known: dict[tuple[int, ...], float] = {}  # most blocks are alike
        for task in range(self.size(stage.extent)):
            self.values[stage.block_loop.counter], cost = task, once
            for loop in inner[0].within[depth:] if inner else ():
                for step in range(self.size(loop.steps)):
                    self.values[loop.counter] = step
                    if (sizes := tuple(map(self.size, extents))) not in known:
                        known[sizes] = self.cost(inner, depth + 1)
                    cost += known[sizes]
            heapq.heapreplace(loads, loads[0] + cost)
        return sum(loads), max(loads)

    def shares(self) -> Shares:
        work = serial = time = 0.0
        for stage in (each for each in self.plan.stages if STALE not in each.within):
            steps = self.size(product(loop.steps for loop in stage.within))
            for cost, elapsed in self.regions(stage):
                work, time = work + cost * steps, time + elapsed * steps
                serial += cost * steps * (elapsed == cost)
        return Shares(serial / work, 1 - work / (time * self.threads))


def main(folder: Path, names: Sequence[str]) -> None:
    from pretrained_cases import SHAPES

    print("| model | shape |", " | ".join(f"{count} threads: serial | idle" for count in THREADS), "|")
    print("| --- | --- |", " ---: | ---: |" * len(THREADS), sep="")
    for name in names or [each for each in SHAPES if each != "distilgpt2"]:
        model = forno.import_onnx(folder / f"{name}.onnx")
        function = forno.function(model.inputs, model.outputs)
        for shape in SHAPES[name]:
            arguments = [np.ones(shape, each.dtype) for each in model.inputs]
            found = (Call(function, arguments, count, "avx512").shares() for count in THREADS)
            cells = " | ".join(f"{share:.1%}" for shares in found for share in shares)
            print(f"| {name} | {' x '.join(map(str, shape))} | {cells} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
