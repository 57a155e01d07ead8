"""LLVM IR to object code, and object code to addresses in this process."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import cache

import llvmlite.binding as llvm

from .target import Target

_library_numbers = itertools.count()


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@cache
def _machine(target: Target, level: int) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, level, reloc="pic", codemodel="small"
    )


def optimise(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> llvm.ModuleRef:
    """Parse and optimise a module. Vectors are explicit in our code, so LLVM's vectorisers stay off."""
    machine = _machine(target, level)
    module = llvm.parse_assembly(module_text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = unroll
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def object_code(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> bytes:
    """A relocatable object file, fit both for `Library` and for a linker."""
    return bytes(_machine(target, level).emit_object(optimise(module_text, target, level, unroll)))


def assembly(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> str:
    return str(_machine(target, level).emit_assembly(optimise(module_text, target, level, unroll)))


@cache
def _jit() -> llvm.LLJIT:
    _initialise()
    return llvm.create_lljit_compiler(suppress_errors=True)


class Library:
    """Object files linked into this process. Their code is unloaded when the library is collected."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(_jit(), f"forno{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
