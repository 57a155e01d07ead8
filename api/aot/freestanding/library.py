"""What builds for microcontrollers and WebAssembly share: programs for one thread, and a model in one buffer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ...codegen.backend import Backend
from ...codegen.cpu.backend import CpuBackend
from ...codegen.target import FREESTANDING
from ...runtime.values.arrays import ALIGNMENT
from ...shapes.family import Family
from ..c.contents import Contents
from ..c.header import NATIVE
from ..c.library import core_sizes, library_source
from ..description import describe_functions
from ..job import Job, source_files
from ..programs import Maker, TargetCode, compile_targets
from ..roles import with_checked_loss
from .toolchain import Toolchain

POINTER_BYTES = 4
MESSAGE_BYTES = 256
RECORD_BYTES = 2 * POINTER_BYTES
# A build commits its folder by replacing this file; see `folder.py`.
INIT = 'raise ImportError("this folder is built for {target}; for a Python package, compile without that target")\n'


class FreestandingMaker(Maker):
    def _backend(self, target: str) -> Backend[Any]:
        return CpuBackend(FREESTANDING[target], threads=1)


def compile_programs(
    job: Job, families: Mapping[str, Family], maker: type[Maker] = FreestandingMaker
) -> tuple[Contents, TargetCode, dict[str, bytes]]:
    """The library's contents, its code, and the files that every such folder has."""
    [target] = job.targets
    checked = {name: with_checked_loss(family) for name, family in families.items()}
    code = compile_targets(checked, job.targets, 1, job.report, maker)
    manifest = job.manifest(describe_functions(job.functions, checked, code, job.numbers))
    files = {"__init__.py": INIT.format(target=target).encode()} | dict(source_files(manifest, code))
    return job.contents(manifest, code), code[target], files


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def buffer_sizes(contents: Contents) -> dict[str, int]:
    """The parts of a model's buffer, under their names in `buffer.c`."""
    [layouts], sizes = contents.layouts.values(), core_sizes(contents)
    pairs = zip(contents.values.items(), layouts, strict=True)
    stored = {name: aligned(layout.size(value.shape) * value.itemsize) for (name, value), layout in pairs}
    frozen = sum(stored[name] for name in contents.frozen)
    derived = sum(aligned(getattr(build.code.program, "derived_bytes", 0)) for build in contents.builds)
    scalar_bytes, variables = 80, sizes["VARIABLE_COUNT"] + 1
    arrays = 8 * (sizes["FRAME_WORDS"] + variables) + POINTER_BYTES * (variables + sizes["PROGRAM_COUNT"])
    return {
        "STATE_BYTES": scalar_bytes + arrays + MESSAGE_BYTES,
        "LASTING_BYTES": sum(stored.values()) - frozen + derived,
        "FROZEN_BYTES": frozen,
        "TENSOR_BYTES": 32 + 8 * sizes["MOST_AXES"],
        "RECORD_BYTES": RECORD_BYTES,
    }


def library_objects(
    toolchain: Toolchain, contents: Contents, header: str, source: str, exports: Collection[str], **settings: int
) -> list[bytes]:
    """The core, with the platform's own file `source` around it, then the programs and the maths that they call."""
    settings |= {"ALIGNMENT": ALIGNMENT, "MESSAGE_BYTES": MESSAGE_BYTES, "CHECKSUM_TABLES": 1, "TARGET_COUNT": 1}
    settings |= buffer_sizes(contents)
    start = header + (NATIVE / "strings.c").read_text()
    text = library_source(contents, start, settings, ("buffer.c", source))
    return [toolchain.compile(text, exports), *contents.objects, *toolchain.maths(contents.objects)]
