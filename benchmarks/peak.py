"""The rate at which this machine's cores multiply and add when they do nothing else."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import ir

from forno.codegen.kernels.maths import register_type
from forno.codegen.kernels.maths.floats import multiply_add
from forno.codegen.llvm.builder import Procedure, Value
from forno.codegen.llvm.machine import Library, object_code
from forno.codegen.target import Target, host_target
from jobs import cores

ROUNDS = 5_000_000  # tens of milliseconds, so that starting the threads counts for nothing
TRIES = 15


def loop_text(target: Target, dtype: str, chains: int) -> str:
    """`spin(memory, rounds)`, which keeps `chains` registers in independent multiply-adds."""
    module = ir.Module()
    vector = ir.VectorType(register_type(dtype), target.lanes(np.dtype(dtype).itemsize))
    with Procedure(module, "spin", 2) as procedure:
        builder, (memory, rounds) = procedure.builder, procedure.arguments
        factor, *places = [(memory + index * target.isa.vector_bytes).pointer(vector) for index in range(chains + 1)]
        factor = Value(builder, builder.load(factor, align=1))
        totals = [builder.alloca(vector) for _ in places]  # LLVM turns these into registers
        for total, place in zip(totals, places, strict=True):
            builder.store(builder.load(place, align=1), total)
        with procedure.count(0, rounds):
            for total in totals:
                builder.store(multiply_add(target, Value(builder, builder.load(total)), factor, factor).raw, total)
        for total, place in zip(totals, places, strict=True):
            builder.store(builder.load(total), place, align=1)
    return str(module)


@cache
def peak_flops(dtype: str, threads: int) -> float:
    """Operations a second on `threads` threads at once, in the best of several tries."""
    target, itemsize = host_target(), np.dtype(dtype).itemsize
    chains = target.isa.registers - 2
    library = Library([object_code(loop_text(target, dtype, chains), target)], ["spin"])
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(library.address("spin"))
    memories = np.full((threads, chains + 1, target.lanes(itemsize)), 0.5, dtype)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            list(pool.map(lambda memory: spin(memory.ctypes.data, ROUNDS), memories))
            times.append(time.perf_counter() - start)
    return 2 * threads * ROUNDS * chains * target.lanes(itemsize) / min(times)


if __name__ == "__main__":
    for count in sorted({1, cores()}):
        for name in ("float32", "float64"):
            print(f"{name}, {count} of {cores()} cores: {peak_flops(name, count) / 1e9:.1f} GFLOP/s")
