"""Time single expressions, on large and awkward shapes, beside PyTorch and JAX. See README.md."""

from __future__ import annotations

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from jobs import KEEPING_FREED_MEMORY
from report import figure

ROUNDS, SECONDS = (
    4,
    0.08,
)  # the libraries take turns, since a shared machine's memory is fast at times and slow at others
PAUSE = 0.02  # for the last library's threads to stop spinning

# An expression of a library `m`, and its operands: each a shape of float32, or (dtype, shape). Integers index axis 0.
GRAPHS: dict[str, tuple[Callable, list]] = {
    "elementwise": (lambda m, a, b: m.tanh(a) * b + 1, [(4_000_000,)] * 2),
    "elementwise, rows of 3": (lambda m, a, b: m.exp(a) * b + 1, [(1_000_000, 3)] * 2),
    "elementwise, 7 x 7 maps": (lambda m, a, b: m.exp(a) * b, [(50, 256, 7, 7)] * 2),
    "outer product": (lambda m, a, b: a[:, None] * b[None, :], [(2000,)] * 2),
    "sum of all": (lambda m, a: a.sum(), [(2000, 2000)]),
    "column sums": (lambda m, a: a.sum(0), [(2000, 2000)]),
    "sums of rows of 3": (lambda m, a: a.sum(1), [(1_000_000, 3)]),
    "column variances": (lambda m, a: ((a - a.mean(0)) ** 2).mean(0), [(20_000, 100)]),
    "row maxima": (lambda m, a: m.amax(a, 1), [(20_000, 100)]),
    "argmax of 10": (lambda m, a: a.argmax(1), [(60_000, 10)]),
    "softmax of 10,000": (lambda m, a: m.softmax(a, 1), [(256, 10_000)]),
    "distances": (lambda m, a, b: ((a[:, None, :] - b[None, :, :]) ** 2).sum(2), [(1000, 30), (500, 30)]),
    "transposed sum": (lambda m, a, b: a.T + b, [(2000, 2000)] * 2),
    "every other column": (lambda m, a: a[:, ::2] * 2, [(2000, 2000)]),
    "concatenation": (lambda m, a, b: m.concatenate([a, b], 1), [(10_000, 100), (10_000, 37)]),
    "rows by index": (lambda m, a, i: a[i], [(50_000, 128), ("int32", (20_000,))]),
    "entries by index": (lambda m, a, i: a[i], [(50_000,), ("int32", (1_000_000,))]),
    "matmul, 37 x 53 x 29": (lambda m, a, b: a @ b, [(37, 53), (53, 29)]),
    "matmul, 2,048 cubed": (lambda m, a, b: a @ b, [(2048, 2048)] * 2),
    "matmul, 1,000 cubed, float64": (lambda m, a, b: a @ b, [("float64", (1000, 1000))] * 2),
    "matmul over 20,000 rows": (lambda m, a, b: a.T @ b, [(20_000, 512)] * 2),
    "512 small matmuls": (lambda m, a, b: a @ b, [(512, 30, 40), (512, 40, 20)]),
    "matrix times vector": (lambda m, a, b: a @ b, [(2000, 2000), (2000,)]),
    "vector times matrix": (lambda m, a, b: a @ b, [(3001,), (3001, 777)]),
    "vector times vector": (lambda m, a, b: a @ b, [(3_000_000,)] * 2),
    "matmul with a transpose": (lambda m, a, b: a @ b.T, [(700, 900), (1100, 900)]),
    "matmul, 50,000 x 20 x 3": (lambda m, a, b: a @ b, [(50_000, 20), (20, 3)]),
    "matmul, 5 x 3,000 x 2,000": (lambda m, a, b: a @ b, [(5, 3000), (3000, 2000)]),
    "matmul, 8 x 100,000 x 8": (lambda m, a, b: a @ b, [(8, 100_000), (100_000, 8)]),
    "20,000 matmuls of 3 x 3": (lambda m, a, b: a @ b, [(20_000, 3, 3)] * 2),
    "sines, float64": (lambda m, a: m.sin(a) * m.cos(2 * a), [("float64", (500_000,))]),
    "logarithms, float64": (lambda m, a: m.log1p(m.exp(a)) + m.tanh(a), [("float64", (500_000,))]),
    "powers": (lambda m, a, b: abs(a) ** b, [(1_000_000,)] * 2),
    "integer arithmetic": (lambda m, i: (i * 7 + 3) % 11 + i // 5, [("int32", (1_000_000,))]),
    "choice": (lambda m, a, b: m.where(a > b, a, 0.1 * b), [(1000, 1000), (1000,)]),
    "count of positives": (lambda m, a: (a > 0).sum(), [(3000, 1000)]),
    "maxima of a middle axis": (lambda m, a: m.amax(a, 1), [(100, 300, 70)]),
    "means of channels": (lambda m, a: a.mean((0, 2, 3)), [(64, 48, 28, 28)]),
    "argmax of all": (lambda m, a: a.argmax(), [(3_000_000,)]),
    "argmax of columns": (lambda m, a: a.argmax(0), [(3000, 700)]),
    "softmax of columns": (lambda m, a: m.softmax(a, 0), [(1000, 1500)]),
    "normalised rows": (lambda m, a: a / m.sqrt((a * a).sum(1))[:, None], [(10_000, 300)]),
    "running sums of rows": (lambda m, a: a.cumsum(1), [(1000, 1000)]),
    "running sums of columns": (lambda m, a: a.cumsum(0), [(1000, 1000)]),
    "running sum": (lambda m, a: a.cumsum(0), [(1_000_000,)]),
    "sorted rows": (lambda m, a: m.sort(a), [(1000, 100)]),
    "sorted vector": (lambda m, a: m.sort(a), [(100_000,)]),
    "channels last": (lambda m, a: a.swapaxes(1, 3) + 1, [(64, 48, 28, 28)]),
    "differences": (lambda m, a: a[1:, 1:] - a[:-1, :-1], [(1500, 1500)]),
    "stack of three": (lambda m, a, b: m.stack([a, b, a * b], 1), [(500_000,)] * 2),
    "columns by index": (lambda m, a, i: a[:, i], [(1000, 1000), ("int32", (700,))]),
    "pairs by index": (lambda m, a, i, j: a[i, j], [(1000, 1000), *[("int32", (300_000,))] * 2]),
    "rows added by index": (lambda m, a, i, b: m.added(a, i, b), [(5000, 64), ("int32", (30_000,)), (30_000, 64)]),
    "entries added by index": (lambda m, a, i, b: m.added(a, i, b), [(5000,), ("int32", (500_000,)), (500_000,)]),
}


def operands(specifications: list) -> list[np.ndarray]:
    rng, arrays = np.random.default_rng(0), []
    for each in specifications:
        dtype, shape = each if isinstance(each[0], str) else ("float32", each)
        values = (
            rng.integers(0, len(arrays[0]) if arrays else 1000, shape)
            if dtype == "int32"
            else rng.standard_normal(shape)
        )
        arrays.append(values.astype(dtype))
    return arrays


def with_forno(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import forno
    import forno.tensor as T

    renamed = {"amax": T.max, "softmax": T.nnet.softmax, "added": lambda a, i, b: T.inc_subtensor(a[i], b)}
    library = SimpleNamespace(**vars(T) | renamed)
    inputs = [T.TensorType(array.dtype.name, [False] * array.ndim)() for array in arrays]
    function = forno.function(inputs, expression(library, *inputs))
    return lambda: function(*arrays)


def with_torch(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import torch

    renamed = {"sort": lambda a: a.sort().values, "added": lambda a, i, b: a.index_add(0, i, b)}
    library, tensors = SimpleNamespace(**vars(torch) | renamed), list(map(torch.from_numpy, arrays))
    return lambda: expression(library, *tensors).contiguous().numpy()


def with_jax(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    library = SimpleNamespace(**vars(jnp), softmax=jax.nn.softmax, added=lambda a, i, b: a.at[i].add(b))
    function, resident = jax.jit(lambda *given: expression(library, *given)), list(map(jnp.asarray, arrays))
    return lambda: np.asarray(function(*resident))


LIBRARIES = {"forno": with_forno, "torch": with_torch, "jax": with_jax}


def serve(library: str) -> None:
    """For each name that comes in, print the median microseconds of a call, and the norm of its result."""

    @lru_cache(1)
    def prepared(name: str) -> tuple[Callable, float]:
        expression, specifications = GRAPHS[name]
        call = LIBRARIES[library](expression, operands(specifications))
        return call, float(np.sqrt(np.square(call(), dtype="float64").sum()))

    for line in sys.stdin:
        (call, norm), times = prepared(line.strip()), [0.0]
        while sum(times) < SECONDS or len(times) < 4:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(statistics.median(times[1:]) * 1e6, norm, flush=True)


def ask(server: subprocess.Popen, name: str) -> tuple[float, ...]:
    time.sleep(PAUSE)
    print(name, file=server.stdin, flush=True)
    return tuple(map(float, server.stdout.readline().split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=str(Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"))
    parser.add_argument("--graph", nargs="+", default=[""], help="time only the graphs whose names hold one of these")
    parser.add_argument("--serve", choices=LIBRARIES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve)
        return
    commands = ([sys.executable if x == "forno" else args.peers_python, __file__, "--serve", x] for x in LIBRARIES)
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "env": os.environ | KEEPING_FREED_MEMORY,
    }
    servers, ratios = [subprocess.Popen(command, **pipes) for command in commands], []
    print(f"| graph, µs | {' | '.join(LIBRARIES)} | ratio |\n| --- |{' ---: |' * (len(LIBRARIES) + 1)}")
    for name in (name for name in GRAPHS if any(part in name for part in args.graph)):
        rounds = [[ask(server, name) for server in servers] for _ in range(ROUNDS)]
        times, norms = zip(*map(min, zip(*rounds, strict=True)), strict=True)
        if not all(math.isclose(norm, norms[0], rel_tol=1e-3) for norm in norms):
            sys.exit(f"{name}: the results differ; their norms are {norms}")
        ratios.append(min(times[1:]) / times[0])
        print(f"| {name} | {' | '.join(map(figure, times))} | {ratios[-1]:.2f}x |", flush=True)
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
