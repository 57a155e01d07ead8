"""A static library for a microcontroller: shapes are fixed, so one buffer of a known size holds all that changes."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...codegen.ir.index import Atom, Size, bounds, substitute
from ...runtime.values.arrays import ALIGNMENT
from ...runtime.values.errors import ShapeError
from ...shapes.family import Family, Point, families
from ..c.contents import Contents
from ..c.header import exports, header
from ..c.library import initial_value
from ..c.linking import BuildError
from ..c.static import static_files
from ..job import Job, Product
from ..programs import CompiledFunction, TargetCode
from .library import FreestandingMaker, aligned, buffer_sizes, compile_programs, library_objects
from .toolchain import Toolchain

if TYPE_CHECKING:
    from ...codegen.cpu.plan import Plan

FLUSH_TO_ZERO = 1 << 24  # in Arm's FPSCR; RISC-V has no such mode
STACK_BYTES = 3000  # an allowance, which the tests measure on their models; nothing computes it for a model
LARGEST_ARENA = 2**31
SECTION_IS_LOADED, SECTION_IS_CODE = 2, 4  # flags of ELF


class FixedFamily(Family):
    @property
    def varying(self) -> list[frozenset[int]]:
        return [frozenset()] * len(self.arguments)


@dataclass(frozen=True)
class SizedFunction(CompiledFunction):
    arena_bytes: int  # the most that a call needs


class SizingMaker(FreestandingMaker):
    def _programs(self, point: Point) -> list[CompiledFunction]:
        build, arguments = self._build(point), self._family.at(point)[: self._arity]
        plan = self._compiler.plan(arguments, self._states(point))
        if (arena := _arena_bytes(plan)) > LARGEST_ARENA:
            raise ShapeError(
                f"the memory that {self._name!r} needs follows the values in its inputs or variables, but a "
                "microcontroller's buffer has a fixed size. Use slices of a constant length, or a mask"
            )
        return [SizedFunction(build, self._compiler.backend.source(plan), [each.shape for each in arguments], arena)]


def microcontroller_library(job: Job, ram: int | None) -> Product:
    [target] = job.targets
    toolchain = Toolchain(target)
    contents, code, files = compile_programs(job, _fixed_families(job), SizingMaker)
    contents = replace(contents, holds_weights=True, frozen=set(_frozen(job, code)))
    sizes = buffer_sizes(contents)
    programs = (program for stages in code.functions.values() for stage in stages for program in stage.programs)
    arena = max(_loading_bytes(contents), *(each.arena_bytes for each in programs if isinstance(each, SizedFunction)))
    buffer = ALIGNMENT + aligned(sizes["STATE_BYTES"]) + sizes["LASTING_BYTES"] + arena
    memory = (
        f"{buffer + STACK_BYTES:,} bytes of RAM: a buffer of {buffer:,}, of which variables take "
        f"{sizes['LASTING_BYTES']:,} and scratch {arena:,}, and about {STACK_BYTES:,} of stack"
    )
    if ram is not None and buffer + STACK_BYTES > ram:
        raise BuildError(f"the model does not fit in {ram:,} bytes. It needs {memory}")
    public = header(contents, "microcontroller.h", buffer_bytes=buffer, unfrozen_bytes=buffer + sizes["FROZEN_BYTES"])
    names = exports(contents, ["create_in"])
    settings = {"BUFFER_BYTES": buffer, "FLUSHING": FLUSH_TO_ZERO}
    objects = library_objects(toolchain, contents, public, "microcontroller.c", names, **settings)
    files |= static_files(job.prefix, objects, ["m"], is_native=False) | {f"{job.prefix}.h": public.encode()}
    flash, instructions = _linked_sizes(toolchain, objects, names)
    weights = sum(x.nbytes for x in (initial_value(contents, n) for n in job.numbers.values()) if x is not None)
    parts = f"{instructions:,} of code, {weights:,} of weights and {flash - instructions - weights:,} of tables"
    notes = [f"  {each['takes']}" for each in contents.functions]
    notes += [f"Needs {flash:,} bytes of flash: {parts}", f"Needs {memory}"]
    return Product(contents.manifest, files, f"lib{job.prefix}.a", notes)


def _fixed_families(job: Job) -> dict[str, Family]:
    """A free first dimension is 1. Nothing else may be free."""
    shapes = dict(job.shapes)
    for name, family in families(job.functions, job.shapes).items():
        if not all(map(family.counts_rows, range(len(family.free)))):
            given = ", ".join(map(family.shown, family.arguments))
            raise ShapeError(
                f"a microcontroller needs fixed shapes, but {name!r} takes {given}. Give every size, as in "
                "--shape x=1,50,3 or shapes={'x': (1, 50, 3)}"
            )
        arguments = family.at((1,) * len(family.free) + family.usual[len(family.free) :])
        for position, argument in enumerate(arguments[: len(job.functions[name].definition.inputs)], 1):
            shapes[f"{name}.{position}"] = argument.shape
    return {name: FixedFamily(**vars(family)) for name, family in families(job.functions, shapes).items()}


def _frozen(job: Job, code: TargetCode) -> Iterator[str]:
    """The arrays that no function updates. A scalar, such as a learning rate, stays in RAM so that it can be set."""
    stages = [stage for each in code.functions.values() for stage in each]
    updated = {x for stage in stages for x, changes in zip(stage.storages, stage.updated, strict=True) if changes}
    for name, variable in job.identified.variables.items():
        is_random = job.identified.identities[name].random
        if variable.storage not in updated and job.values[name].size > 1 and not is_random:
            yield name


def _arena_bytes(plan: Plan) -> int:
    """An upper bound of what the program's `plan` computes for one thread, which takes each stage as one task."""
    known: dict[Atom, Size] = {x.split.count: 1 for stage in plan.stages for x in stage.nests if x.split}
    known |= {group.rows: group.block for stage in plan.stages for group in stage.groups if group.block}
    slots = (*plan.shared.slot_bytes, *plan.private.slot_bytes)
    return sum(aligned(bounds(substitute(size, known))[1]) for size in slots)


def _loading_bytes(contents: Contents) -> int:
    """What `parse` borrows to read a file like the model's own."""
    text, sizes = contents.file_header, buffer_sizes(contents)
    return len(text) + text.count(b"{") * sizes["TENSOR_BYTES"] + text.count(b":") * sizes["RECORD_BYTES"]


def _linked_sizes(toolchain: Toolchain, objects: list[bytes], names: list[str]) -> tuple[int, int]:
    """The bytes, and those of instructions, that the library adds to a program that calls all its functions."""
    roots = (
        f"extern char {', '.join(f'{name}[]' for name in names)};\nconst void *const _start[] = {{{', '.join(names)}}};"
    )
    image = toolchain.link([toolchain.compile(roots), *objects], [])
    table, entry_bytes, count = struct.unpack_from("<I10xHH", image, 32)
    sections = [struct.unpack_from("<8xI8xI", image, table + entry_bytes * number) for number in range(count)]
    loaded = [(flags, size) for flags, size in sections if flags & SECTION_IS_LOADED]
    return sum(size for _, size in loaded), sum(size for flags, size in loaded if flags & SECTION_IS_CODE)
