"""LLVM IR to object code, and object code to addresses in this process."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Iterable
from functools import cache, lru_cache

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from ..target import Target

LIBRARIES_PER_JIT = 64  # a JIT keeps some 8 kB for each library that it has unloaded, until it is freed itself

_library_numbers = itertools.count()


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@cache
def _machine(target: Target, level: int) -> llvm.TargetMachine:
    _initialise()
    relocation = "static" if target.platform.is_freestanding else "pic"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.isa.cpu, target.isa.features, level, reloc=relocation, codemodel="small"
    )


def optimise(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> llvm.ModuleRef:
    """Parse and optimise a module. Vectors are explicit in our code, so LLVM's vectorisers stay off."""
    machine = _machine(target, level)
    module = llvm.parse_assembly(module_text, llvm.create_context())  # the global context would keep its constants
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = unroll
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite never frees a pass manager, as the `_dispose` of its first base class hides this one. That leaks 60 kB.
    NewPassManager._dispose(passes)
    passes.detach()
    return module


def object_code(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> bytes:
    """A relocatable object file, fit both for `Library` and for a linker."""
    return bytes(_machine(target, level).emit_object(optimise(module_text, target, level, unroll)))


def assembly(module_text: str, target: Target, level: int = 2, unroll: bool = False) -> str:
    return str(_machine(target, level).emit_assembly(optimise(module_text, target, level, unroll)))


@lru_cache(1)
def _jit(generation: int) -> llvm.LLJIT:
    """JITLink keeps an object's sections together. The default linker aborts if they land over 2 GB apart."""
    _initialise()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Object files linked into this process. Their code is unloaded when the library is collected."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        self._symbols, linker = _link(objects, exports)
        weakref.finalize(self, _unload, self._symbols, linker).atexit = False  # at exit, threads may be running it

    def address(self, name: str) -> int:
        return int(self._symbols[name])


def _link(objects: Iterable[bytes], exports: Iterable[str]) -> tuple[llvm.ResourceTracker, llvm.LLJIT | None]:
    if sys.platform == "win32":
        from .coff import Image

        return Image(objects), None
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    jit = _jit(number // LIBRARIES_PER_JIT)
    return builder.link(jit, f"forno{number}"), jit


def _unload(symbols: llvm.ResourceTracker, linker: llvm.LLJIT | None) -> None:
    """Taking `linker` keeps it alive until its library is gone."""
    symbols.close()
