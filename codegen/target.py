"""The machine that code is generated for: an instruction set, a platform, and the sizes of the caches.

All that the compiler knows of a particular architecture or operating system is in the tables of this module.
"""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from ..runtime.system import cache_bytes, has_arm_feature

KIB = 1024


class FloatControl(NamedTuple):
    """The control register that decides how denormal numbers are treated."""

    read: str  # the LLVM intrinsics that read and write it
    write: str
    through_memory: bool  # whether they take an address, and not the value itself
    flushing: int  # the register's default, but with denormal operands and results taken as zero


@dataclass(frozen=True)
class Architecture:
    """What all the processors of one architecture share. A piece that it lacks is None, and no code is made for it."""

    name: str  # the first part of LLVM's triple
    aliases: tuple[str, ...] = field(default=(), repr=False)
    register_prefix: str | None = field(default=None, repr=False)  # of the vector registers, in inline assembly
    spin_hint: tuple[str, tuple[int, ...]] | None = field(default=None, repr=False)  # an intrinsic and its arguments
    float_control: FloatControl | None = field(default=None, repr=False)
    has_fast_float64: bool = field(default=True, repr=False)
    loads_first: bool = field(default=False, repr=False)  # whether a loop's loads all come before its arithmetic


X86_64 = Architecture(
    "x86_64",
    register_prefix="xmm",
    spin_hint=("llvm.x86.sse2.pause", ()),
    float_control=FloatControl("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr", True, 0x9FC0),
)
AARCH64 = Architecture(
    "aarch64",
    aliases=("arm64",),
    register_prefix="v",
    spin_hint=("llvm.aarch64.isb", (15,)),
    float_control=FloatControl("llvm.aarch64.get.fpcr", "llvm.aarch64.set.fpcr", False, 1 << 24),
)
WASM32 = Architecture("wasm32", loads_first=True)  # as V8 orders them, since a load can trap
THUMB7 = Architecture("thumbv7em", has_fast_float64=False)
THUMB8 = Architecture("thumbv8.1m.main", has_fast_float64=False)
RISCV32 = Architecture("riscv32", has_fast_float64=False)
NVPTX64 = Architecture("nvptx64", has_fast_float64=False)


@dataclass(frozen=True)
class Isa:
    """An instruction set, with the properties that schedules and intrinsics depend on."""

    architecture: Architecture
    cpu: str  # LLVM's name for the processor
    features: str  # in LLVM's notation, beyond those that `cpu` implies
    vector_bytes: int
    registers: int  # the number of vector registers
    has_fma: bool
    has_masks: bool  # whether a masked load or store costs about as much as a plain one


@dataclass(frozen=True)
class Platform:
    """An operating system, with its conventions."""

    os: str
    triple_suffix: str  # LLVM's triple after the architecture
    object_format: str
    monotonic_clock: int | None = None  # the value of CLOCK_MONOTONIC
    is_freestanding: bool = False  # whether there is no operating system, and so one thread and no dynamic linker
    has_little_memory: bool = False  # whether no speed is worth a second copy of the weights


LINUX = Platform("linux", "unknown-linux-gnu", "ELF", monotonic_clock=1)
MACOS = Platform("darwin", "apple-macosx11.0", "Mach-O", monotonic_clock=6)
WINDOWS = Platform("windows", "w64-windows-gnu", "COFF")
WEB = Platform("none", "unknown-unknown", "wasm", is_freestanding=True)
# With fewer than four parts in the triple, LLVM would call Arm's soft-float routines by the wrong names.
BARE_ARM = Platform("none", "unknown-none-eabihf", "ELF", is_freestanding=True, has_little_memory=True)
BARE_RISCV = replace(BARE_ARM, triple_suffix="unknown-none-elf")
CUDA = Platform("cuda", "nvidia-cuda", "PTX")
HOST_PLATFORMS = (LINUX, MACOS, WINDOWS)


@dataclass(frozen=True)
class Target:
    """All that machine code depends on, so that its `repr` can be part of a cache key."""

    isa: Isa
    platform: Platform
    level1_bytes: int = 32 * KIB
    level2_bytes: int = 512 * KIB

    @property
    def triple(self) -> str:
        return f"{self.isa.architecture.name}-{self.platform.triple_suffix}"

    def lanes(self, itemsize: int) -> int:
        return self.isa.vector_bytes // itemsize


class CpuFeature(NamedTuple):
    """An x86 feature. The JIT asks LLVM for it by name, and a package's C library tests its bit of CPUID."""

    name: str
    leaf: int
    register: str
    bit: str  # the macro of <cpuid.h>, or a number where older compilers lack one
    subleaf: int = 0


class ArmFeature(NamedTuple):
    """An Arm feature, which only the operating system can report."""

    name: str  # LLVM's
    auxiliary_entry: int  # on Linux, AT_HWCAP or AT_HWCAP2
    bit: int
    sysctl: str  # on macOS


AVX2_FEATURES = (  # those that x86-64-v3 adds
    CpuFeature("avx", 1, "ECX", "bit_AVX"),
    CpuFeature("f16c", 1, "ECX", "bit_F16C"),
    CpuFeature("fma", 1, "ECX", "bit_FMA"),
    CpuFeature("movbe", 1, "ECX", "bit_MOVBE"),
    CpuFeature("xsave", 1, "ECX", "bit_OSXSAVE"),
    CpuFeature("avx2", 7, "EBX", "bit_AVX2"),
    CpuFeature("bmi", 7, "EBX", "bit_BMI"),
    CpuFeature("bmi2", 7, "EBX", "bit_BMI2"),
    CpuFeature("lzcnt", 0x80000001, "ECX", "bit_LZCNT"),
)
AVX512_FEATURES = (  # and those that x86-64-v4 adds
    *AVX2_FEATURES,
    *(CpuFeature(f"avx512{part}", 7, "EBX", f"bit_AVX512{part.upper()}") for part in ("f", "bw", "cd", "dq", "vl")),
)


AVX_VNNI = CpuFeature("avxvnni", 7, "EAX", "0x10", subleaf=1)
AVX512_VNNI = CpuFeature("avx512vnni", 7, "ECX", "0x800")
AVX512_BF16 = CpuFeature("avx512bf16", 7, "EAX", "0x20", subleaf=1)
ARM_DOT = ArmFeature("dotprod", 16, 1 << 20, "hw.optional.arm.FEAT_DotProd")
ARM_I8MM = ArmFeature("i8mm", 26, 1 << 13, "hw.optional.arm.FEAT_I8MM")
ARM_BF16 = ArmFeature("bf16", 26, 1 << 14, "hw.optional.arm.FEAT_BF16")


class CpuFamily(NamedTuple):
    """The CPUs that run one build of a package."""

    isa: Isa
    requires: tuple[CpuFeature | ArmFeature, ...] = ()
    saved_registers: int = 0  # the bits of XCR0 by which the OS says that it saves them; LLVM tests these by itself
    level2_bytes: int = Target.level2_bytes
    serves: tuple[str, ...] = ()  # if any, it differs from a plainer family only in matmuls of these dtypes

    def extended(self, features: tuple[CpuFeature | ArmFeature, ...], *serves: str) -> CpuFamily:
        names = ",".join(filter(None, [self.isa.features, *(f"+{each.name}" for each in features)]))
        return self._replace(isa=replace(self.isa, features=names), requires=self.requires + features, serves=serves)


# Server CPUs with AVX-512 have a second-level cache of at least 1 MiB for each core.
_AVX512 = CpuFamily(Isa(X86_64, "x86-64-v4", "", 64, 32, True, True), AVX512_FEATURES, 0xE6, 1024 * KIB)
_AVX2 = CpuFamily(Isa(X86_64, "x86-64-v3", "", 32, 16, True, False), AVX2_FEATURES, 0x06)
_NEON = CpuFamily(Isa(AARCH64, "generic", "+neon", 16, 32, True, False))
# The best family of each architecture comes first, and its last one runs on all its CPUs.
FAMILIES = {
    "avx512-bf16": _AVX512.extended((AVX512_VNNI, AVX512_BF16), "bfloat16"),
    "avx512-vnni": _AVX512.extended((AVX512_VNNI,), "int8"),
    "avx512": _AVX512,
    "avx2-vnni": _AVX2.extended((AVX_VNNI,), "int8"),
    "avx2": _AVX2,
    "baseline": CpuFamily(Isa(X86_64, "x86-64", "", 16, 16, False, False)),
    "neon-i8mm-bf16": _NEON.extended((ARM_DOT, ARM_I8MM, ARM_BF16), "int8", "bfloat16"),
    "neon-dot": _NEON.extended((ARM_DOT,), "int8"),
    "neon": _NEON,
}
NARROW_DTYPES = ("int8", "bfloat16")

# Machines that only run what was built for them elsewhere. One with no vector unit treats two registers as a vector.
FREESTANDING = {
    "wasm32": Target(Isa(WASM32, "generic", "+simd128", 16, 16, False, False), WEB),
    "cortex-m4": Target(Isa(THUMB7, "cortex-m4", "", 8, 16, True, False), BARE_ARM),
    "cortex-m55": Target(Isa(THUMB8, "cortex-m55", "-fp64", 16, 8, True, True), BARE_ARM),
    "riscv32": Target(Isa(RISCV32, "generic-rv32", "+m,+c", 8, 16, False, False), BARE_RISCV),
}


def _families_for(dtypes: Collection[str]) -> dict[str, CpuFamily]:
    return {name: each for name, each in FAMILIES.items() if not each.serves or set(each.serves) & set(dtypes)}


def families_by_architecture(dtypes: Collection[str] = ()) -> dict[str, tuple[str, ...]]:
    """The names of each architecture's families, best first, for code that multiplies these of `NARROW_DTYPES`."""
    names: dict[str, tuple[str, ...]] = {}
    for name, family in _families_for(dtypes).items():
        architecture = family.isa.architecture.name
        names[architecture] = (*names.get(architecture, ()), name)
    return names


def named_target(name: str, platform: Platform | None = None) -> Target:
    """One of `FAMILIES`, by default on this machine's platform."""
    if name not in FAMILIES:
        raise ValueError(f"unknown CPU target {name!r}; choose from {', '.join(FAMILIES)}")
    return Target(FAMILIES[name].isa, platform or host_platform(), level2_bytes=FAMILIES[name].level2_bytes)


def host_families(dtypes: Collection[str] = ()) -> list[str]:
    """Those of `families_by_architecture` whose code this machine runs, best first."""
    machine = llvm.get_process_triple().partition("-")[0]
    families = {
        name: family
        for name, family in _families_for(dtypes).items()
        if machine in (family.isa.architecture.name, *family.isa.architecture.aliases)
    }
    if not families:
        known = " and ".join(families_by_architecture())
        raise NotImplementedError(f"forno generates code for {known} CPUs, but this machine is {machine}")
    required = {each for family in families.values() for each in family.requires}
    listed = llvm.get_host_cpu_features() if any(isinstance(each, CpuFeature) for each in required) else {}
    present = {x for x in required if (has_arm_feature(*x[1:]) if isinstance(x, ArmFeature) else listed.get(x.name))}
    return [name for name, family in families.items() if present.issuperset(family.requires)]


def host_target() -> Target:
    """This machine, or the family that `FORNO_CPU` names."""
    return _host_target(os.environ.get("FORNO_CPU", ""))


@cache
def _host_target(asked: str) -> Target:
    families = host_families(NARROW_DTYPES)
    if asked:
        if asked not in families:
            raise ValueError(f"FORNO_CPU is {asked!r}, but this machine runs only {', '.join(families)}")
        return named_target(asked)
    best = named_target(families[0])
    # Where families differ in features, the CPU's name is not enough: a virtual machine can hide some of them.
    varies = len(families_by_architecture()[best.isa.architecture.name]) > 1
    features = llvm.get_host_cpu_features().flatten() if varies else best.isa.features
    isa = replace(best.isa, cpu=llvm.get_host_cpu_name(), features=features)
    return Target(isa, best.platform, cache_bytes(1) or best.level1_bytes, cache_bytes(2) or best.level2_bytes)


def host_platform() -> Platform:
    suffix = llvm.get_process_triple().partition("-")[2]
    for platform in HOST_PLATFORMS:
        if platform.os in suffix:
            return platform
    known = ", ".join(platform.os for platform in HOST_PLATFORMS)
    raise NotImplementedError(f"forno generates code for {known}, but this system is {suffix}")
