"""Compiles, for a kind of GPU, all the programs that some functions can need, and the files that hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..codegen.build import Build
from ..codegen.cuda.backend import CudaBackend
from ..codegen.cuda.ptx import ptx
from ..runtime.cuda.card import A100, H100, LEAST_SHARED_BYTES
from ..runtime.cuda.program import CudaProgram, Feed, Feeding
from ..runtime.cuda.self_test import SELF_TEST
from ..runtime.cuda.snapshots import SNAPSHOT_KERNELS
from ..runtime.package.cuda import constant_file, kernel_file
from ..shapes.family import Point
from .description import constant_symbol
from .programs import CompiledFunction, Maker, TargetCode


class GpuMaker(Maker):
    """Beside each program for calls, it makes one for `fit` on batches."""

    def _programs(self, point: Point) -> list[CompiledFunction]:
        arguments = self._family.at(point)[: self._arity]
        source = self._compiler.source(arguments, self._states(point))
        shapes = [x.shape for x in arguments]
        programs = [CompiledFunction(self._build(point), source, shapes)]
        rows = {shape[0] for shape in shapes if shape}
        if len(self._family.stages) == 1 and len(rows) == 1 and 0 not in rows:
            feeds = tuple(Feed.BATCH if shape else Feed.WHOLE for shape in shapes)
            watched = any(self._compiler.updated) and bool(self._family.outputs)  # else it can only validate
            programs.append(CompiledFunction(self._build(point, Feeding(feeds, watched)), "", shapes))
        return programs

    def _backend(self, target: str) -> CudaBackend:
        """A package also runs on newer cards than its target, some of which have less shared memory."""
        card = {"sm_80": A100, "sm_90": H100}[target]
        return CudaBackend(self._family.precision, card=card._replace(shared_bytes=LEAST_SHARED_BYTES))

    def _build(self, point: Point, feeding: Feeding | None = None) -> Build:
        arguments = self._family.at(point)[: self._arity]
        backend = self._compiler.backend
        assert isinstance(backend, CudaBackend)
        return self._compiler.build(arguments, self._states(point), replace(backend, feeding=feeding))


def gpu_files(code: Mapping[str, TargetCode]) -> Iterator[tuple[str, bytes]]:
    [(target, own)] = code.items()
    yield from ((kernel_file(kernel), ptx(kernel, target)) for kernel in (SELF_TEST, *SNAPSHOT_KERNELS))
    for each in (program for stages in own.functions.values() for stage in stages for program in stage.programs):
        program = each.build.code.program
        assert isinstance(program, CudaProgram)
        yield from ((kernel_file(kernel), ptx(kernel, target)) for kernel in program.kernels)
        yield from ((constant_file(constant_symbol(array)), array.tobytes()) for array in each.build.constants)
