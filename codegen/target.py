"""The description of a CPU from which vector, tile and block sizes are derived."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

KIB = 1024


@dataclass(frozen=True)
class Target:
    """A CPU as LLVM names it, with the sizes that schedules depend on."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_fma: bool
    has_masks: bool  # whether a masked load or store costs about as much as a plain one
    level1_bytes: int = 32 * KIB
    level2_bytes: int = 512 * KIB

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


def named_target(name: str) -> Target:
    """A family of CPUs: avx512, avx2, baseline (any x86-64) or neon (any aarch64)."""
    system = llvm.get_process_triple().partition("-")[2]
    families = {
        "avx512": Target(f"x86_64-{system}", "x86-64-v4", "", 64, 32, True, True, level2_bytes=1024 * KIB),
        "avx2": Target(f"x86_64-{system}", "x86-64-v3", "", 32, 16, True, False),
        "baseline": Target(f"x86_64-{system}", "x86-64", "", 16, 16, False, False),
        "neon": Target(f"aarch64-{system}", "generic", "+neon", 16, 32, True, False),
    }
    if name not in families:
        raise ValueError(f"unknown CPU target {name!r}; choose from {', '.join(families)}")
    return families[name]


def host_families() -> list[str]:
    """The families whose code this machine runs, best first."""
    if not llvm.get_process_triple().startswith("x86_64"):
        return ["neon"]
    features = llvm.get_host_cpu_features()
    needs = {
        "avx512": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        "avx2": ("avx2", "fma", "bmi2"),
        "baseline": (),
    }
    return [family for family, flags in needs.items() if all(features.get(flag) for flag in flags)]


def host_target() -> Target:
    """This machine, or the family that `FORNO_CPU` names."""
    return _host_target(os.environ.get("FORNO_CPU", ""))


@cache
def _host_target(asked: str) -> Target:
    families = host_families()
    if asked:
        if asked not in families:
            raise ValueError(f"FORNO_CPU is {asked!r}, but this machine runs only {', '.join(families)}")
        return named_target(asked)
    family = named_target(families[0])
    return Target(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten() if family.is_x86 else family.features,
        family.vector_bytes,
        family.registers,
        family.has_fma,
        family.has_masks,
        _cache_bytes(0) or family.level1_bytes,
        _cache_bytes(2) or family.level2_bytes,
    )


def _cache_bytes(index: int) -> int | None:
    """The size of a cache as Linux lists them: 0 is the first level's data cache, 2 the second level."""
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return int(size.strip().removesuffix("K")) * KIB
    except (OSError, ValueError):
        return None
