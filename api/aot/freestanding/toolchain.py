"""Compiles and links for a freestanding target, with Zig, whose one package covers them all."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from importlib.util import find_spec

from ..c.header import NATIVE
from ..c.linking import BuildError
from ..c.static import ZIG, compile_source, run_tool

ZIG_TARGETS = {
    "wasm32": ("-target", "wasm32-freestanding", "-mcpu=generic+simd128"),
    "cortex-m4": ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
    "cortex-m55": ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m55+mve_fp-fp64"),
    "riscv32": ("-target", "riscv32-freestanding", "-mcpu=generic_rv32+m+c"),
}
C_FLAGS = ("-ffreestanding", "-fno-stack-protector", "-fomit-frame-pointer", "-fno-unwind-tables", "-fshort-enums")
ZIG_FLAGS = ("-OReleaseSmall", "-ffunction-sections", "-fno-unwind-tables")
# Kernels may call these maths functions, which Zig's linker does not supply. The first are in maths.c, and the
# others, here with their operands, in Zig's standard library.
OWN_MATHS = {"powf", "rint", "rintf"}
ZIG_MATHS = {
    **dict.fromkeys(("acos", "acosh", "asin", "asinh", "atan", "cosh", "sinh"), "x"),
    **{"atan2": "x, y", "lgamma": "{kind}, x", "pow": "{kind}, x, y"},
}


class Toolchain:
    def __init__(self, target: str) -> None:
        if not find_spec("ziglang"):
            raise BuildError(f"building for {target} needs Zig's compiler: pip install ziglang")
        self._target = ZIG_TARGETS[target]
        self.compiler = [*ZIG, "cc", *self._target]

    def compile(self, source: str, public_names: Collection[str] = ()) -> bytes:
        return compile_source(self.compiler, C_FLAGS, source, public_names)

    def link(self, objects: Sequence[bytes], options: Sequence[str]) -> bytes:
        inputs = {f"{number}.o": code for number, code in enumerate(objects)}
        return run_tool(self.compiler, ["-Os", "-s", "-Wl,--gc-sections", *options, "-o", "linked"], inputs, "linked")

    def maths(self, kernels: Sequence[bytes]) -> list[bytes]:
        """Objects that define the functions which the kernels name. They are weak, so a program's own come first."""
        kinds = {name + suffix: (name, kind) for name in ZIG_MATHS for suffix, kind in (("", "f64"), ("f", "f32"))}
        used = [x for x in sorted({*kinds, *OWN_MATHS}) if any(_names(code, x) for code in kernels)]
        objects = [self.compile((NATIVE / "maths.c").read_text())] if set(used) & OWN_MATHS else []
        if source := "".join(_zig_function(symbol, *kinds[symbol]) for symbol in used if symbol not in OWN_MATHS):
            options = ["build-obj", *self._target, *ZIG_FLAGS, "-femit-bin=maths.o"]
            objects.append(run_tool(ZIG, options, {"maths.zig": source.encode()}, "maths.o"))
        return objects


def _names(code: bytes, symbol: str) -> bool:
    """Whether an object file has a symbol, which ELF ends with a zero and WebAssembly starts with its length."""
    return f"{symbol}\0".encode() in code or bytes([len(symbol), *symbol.encode()]) in code


def _zig_function(symbol: str, name: str, kind: str) -> str:
    operands = ZIG_MATHS[name].format(kind=kind)
    parameters = ", ".join(f"{each}: {kind}" for each in operands.split(", ") if each != kind)
    return (
        f'fn {symbol}({parameters}) callconv(.c) {kind} {{ return @import("std").math.{name}({operands}); }}\n'
        f'comptime {{ @export(&{symbol}, .{{ .name = "{symbol}", .linkage = .weak }}); }}\n'
    )
