"""Compiles, for one CPU, all the programs that some functions can need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ..codegen.backend import Backend
from ..codegen.build import Build, DataDependentSize, VariableState
from ..codegen.compiler import Compiler
from ..codegen.cpu.backend import CpuBackend
from ..codegen.ir.guards import ShapeGuards
from ..codegen.target import Platform, named_target
from ..runtime.values.errors import ShapeError
from ..runtime.values.layout import Layout
from ..runtime.values.storage import VariableStorage
from ..shapes.coverage import LARGEST_PROBE, Coverage, sample_calls
from ..shapes.family import ADVICE, Family, Point

MOST_PROGRAMS = 160  # of each kind; each first axis and integer multiplies the tuned ones by about three


class Example(NamedTuple):
    """A call that a program accepts. A tuned program has size classes, and a general one only tells 0 from the rest."""

    point: Point
    tuned: bool


@dataclass(frozen=True)
class CompiledFunction:
    """A program, with its source and the shapes of one call that it accepts."""

    build: Build
    source: str
    shapes: list[tuple[int, ...]]


@dataclass(frozen=True)
class CompiledSegment:
    storages: list[VariableStorage]  # of its variables
    updated: tuple[bool, ...]
    examples: list[Example]  # one for each program
    programs: list[CompiledFunction]


@dataclass(frozen=True)
class TargetCode:
    layouts: dict[VariableStorage, Layout]
    functions: dict[str, list[CompiledSegment]]


def compile_targets(
    families: Mapping[str, Family],
    targets: Sequence[str],
    threads: int,
    report: Callable[[str], object],
    kind: type[Maker] | None = None,
    platform: Platform | None = None,
) -> dict[str, TargetCode]:
    """Which programs are needed does not depend on the CPU, so the first target finds that out for all."""
    done: dict[str, TargetCode] = {}
    for target in targets:
        code = TargetCode({}, {})
        # Training sees the optimiser's state beside the weights, so it chooses the layouts.
        for name in sorted(families, key=lambda each: -len(families[each].stages[-1].updates)):
            report(f"Compiling {name!r} for {target}")
            code.functions[name] = []
            for number in range(len(families[name].stages)):
                maker = (kind or Maker)(name, families[name], number, target, threads, code.layouts, platform)
                code.functions[name].append(
                    maker.stage(done[targets[0]].functions[name][number].examples if done else maker.cover())
                )
        done[target] = code
    return done


def with_variants(
    code: TargetCode, families: Mapping[str, Family], target: str, threads: int, platform: Platform | None = None
) -> TargetCode:
    """`code`, but with the last stages of `families`, which take the same calls as the functions of those names."""
    functions = dict(code.functions)
    for name, family in families.items():
        *sizers, last = functions[name]
        maker = Maker(name, family, len(sizers), target, threads, code.layouts, platform)
        maker.keeps_source = False
        functions[name] = [*sizers, maker.stage(last.examples)]
    return TargetCode(code.layouts, functions)


class Maker:
    """Makes one stage's programs, and adds the layouts that they choose to `layouts`."""

    keeps_source = True

    def __init__(
        self,
        name: str,
        family: Family,
        number: int,
        target: str,
        threads: int,
        layouts: dict[VariableStorage, Layout],
        platform: Platform | None = None,
    ) -> None:
        self._platform = platform
        self._name, self._family, self._threads, self._layouts = name, family, threads, layouts
        self._arity = len(family.stages[number].inputs)
        self._compiler = Compiler(family.stages[number], self._backend(target), family.varying[: self._arity])
        self._storages = [variable.storage for variable in self._compiler.variables]
        self._guards: dict[Point, ShapeGuards] = {}

    def stage(self, examples: list[Example]) -> CompiledSegment:
        programs: list[CompiledFunction] = []
        for point, self._compiler.tuned in examples:
            programs += self._programs(point)
        return CompiledSegment(self._storages, self._compiler.updated, examples, programs)

    def cover(self) -> list[Example]:
        """An example for each program that is needed. A call takes the first that fits, so the tuned ones go first."""
        tuned = self._tuned_points()
        general = self._general_points([self._guards[point] for point in tuned])
        return [Example(point, True) for point in tuned] + [Example(point, False) for point in general]

    def _programs(self, point: Point) -> list[CompiledFunction]:
        build, arguments = self._build(point), self._family.at(point)[: self._arity]
        source = self._compiler.source(arguments, self._states(point)) if self.keeps_source else ""
        return [CompiledFunction(build, source, [argument.shape for argument in arguments])]

    def _general_points(self, tuned: Sequence[ShapeGuards]) -> list[Point]:
        """One for each set of sizes that can be 0 together, among the calls that no tuned program accepts."""
        if not self._family.usual:
            return []
        variables = list(zip(self._compiler.variables, self._states(self._family.usual), strict=True))
        coverage = Coverage(self._family, self._arity, variables, sample_calls(self._family, tuned), tuned)
        points = []
        self._compiler.tuned = False
        while (point := coverage.take()) is not None:
            if self._program_at(point):
                points.append(point)
            if len(points) > MOST_PROGRAMS:
                raise ShapeError(
                    f"{self._name!r} has too many free dimensions for all their sizes to compile. {ADVICE}"
                )
            coverage.remove(self._compiler.guards)
        return points

    def _tuned_points(self) -> list[Point]:
        """One for each tuned program. They are found by moving each free size and integer through its range."""
        usual, program_at = self._family.usual, cache(self._program_at)
        if replaced := self._build(usual).code.program.replaced:
            raise ShapeError(
                f"{self._name!r} changes the shape of {self._compiler.variables[replaced[0]]}, but variables keep "
                f"their shapes in a compiled package. If its shape depends on the batch: {ADVICE}"
            )

        def along(start: Point, axes: Sequence[int], least: int, sign: int = 1) -> list[Point]:
            def point(value: int) -> Point:
                return tuple(sign * value if axis in axes else each for axis, each in enumerate(start))

            largest = min(LARGEST_PROBE, 1 << 48 // len(axes))  # so that the arguments' sizes do not overflow
            probes = sorted({least, 1, 2, max(usual[axes[0]], 1), largest})
            return [point(value) for value in (least, *_changes(lambda value: program_at(point(value)), probes))]

        def neighbours(start: Point, axis: int) -> list[Point]:
            if 0 in start[: len(self._family.free)]:  # an empty call needs no more tuning
                return []
            if axis < len(self._family.free):
                return along(start, [axis], least=0 if self._family.counts_rows(axis) else 1)
            return along(start, [axis], least=0) + along(start, [axis], least=1, sign=-1)

        # Which classes a size has depends on the sizes before it, so each is moved from every point found so far.
        points = {program_at(usual): usual}
        for axis in range(len(usual)):
            found = dict(points)
            for point in (each for start in points.values() for each in neighbours(start, axis)):
                if program := program_at(point):
                    found.setdefault(program, point)
                if len(found) > MOST_PROGRAMS:  # general programs take the rest
                    break
            else:
                points = found
        for point in along(usual, range(len(usual)), 0) if len(usual) > 1 else []:
            points.setdefault(program_at(point), point)
        return [point for program, point in points.items() if program]

    def _backend(self, target: str) -> Backend[Any]:
        return CpuBackend(named_target(target, self._platform), self._threads, precision=self._family.precision)

    def _program_at(self, point: Point) -> str | None:
        """The name of the program for a call, or None if the function does not take such arguments."""
        try:
            program = self._build(point).code.program
        except ShapeError, IndexError, DataDependentSize:
            return None
        self._guards[point] = self._compiler.guards
        return None if program.replaced else program.name

    def _build(self, point: Point) -> Build:
        build = self._compiler.build(self._family.at(point)[: self._arity], self._states(point))
        for storage, variable in zip(self._storages, build.code.program.variables, strict=True):
            if variable.layout:
                self._layouts.setdefault(storage, variable.layout)
        return build

    def _states(self, point: Point) -> list[VariableState]:
        values = {getattr(node, "storage", None): value for node, value in self._family.integers_at(point).items()}
        return [VariableState(x.shape, self._layouts.get(x), values.get(x, x.integer)) for x in self._storages]


def _changes(outcome: Callable[[int], object], probes: Sequence[int]) -> Iterator[int]:
    """The values at which the outcome changes, by bisection between probes whose outcomes differ."""
    for low, high in itertools.pairwise(probes):
        if outcome(low) != outcome(high):
            middle = max(math.isqrt(low * high), low + 1)
            yield from [high] if middle == high else _changes(outcome, [low, middle, high])
