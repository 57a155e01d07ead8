"""Runs Mach-O code for Apple Silicon on aarch64 Linux, linked by JITLink as on a Mac.

This tests Apple's code generation, calling convention and relocations, and nothing of macOS itself. Compiling under
QEMU is slow, so this machine fills a cache, from which the emulated one loads.
"""

import ctypes
from contextlib import suppress
from unittest.mock import patch

import llvmlite.binding as llvm

from forno.codegen import cache
from forno.codegen.cpu import driver
from forno.codegen.llvm import machine
from forno.codegen.target import MACOS, named_target
from forno.jit import cpu

TARGET = named_target("neon", MACOS)
MAGIC = b"\xcf\xfa\xed\xfe"
SYSTEM_FUNCTIONS = """
bzero clock_gettime memcpy memmove memset pow powf sched_yield pthread_create
pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock
"""


any_toolchain = patch.object(cache, "_toolchain", lambda: b"any")  # so that two Pythons have the same keys


class Compiled(Exception):
    pass


def fill_cache(make_calls):
    """Compile the driver, and a program for each function and arguments that `make_calls()` yields."""
    with any_toolchain, patch.object(cpu, "host_target", lambda: TARGET):
        for part in ("entry", "pool"):
            driver.driver_object(part, TARGET)
        for function, arguments in make_calls():
            with patch.object(cpu.CpuJit, "load", side_effect=Compiled), suppress(Compiled):
                function(*arguments)


class Symbols:
    """Mach-O puts an underscore before C's names, which a JIT on Linux does not expect."""

    def __init__(self, objects, exports):
        builder, system = llvm.JITLibraryBuilder(), ctypes.CDLL("libm.so.6")
        for name in SYSTEM_FUNCTIONS.split():
            builder.import_symbol("_" + name, ctypes.cast(system[name], ctypes.c_void_p).value)
        for code in objects:
            assert code.startswith(MAGIC)
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol("_" + name)
        self._tracker = builder.link(machine._jit(0), f"mach_o{next(machine._library_numbers)}")
        self.close = self._tracker.close

    def __getitem__(self, name):
        return self._tracker["_" + name]


def load_as_a_mac_would():
    any_toolchain.start()
    cpu.host_target = driver.host_target = lambda: TARGET
    machine._link = lambda objects, exports: (Symbols(objects, exports), None)
