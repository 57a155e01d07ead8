"""Time single expressions, on large and awkward shapes, beside PyTorch and JAX. See README.md."""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SECONDS = 0.3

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
    "product, 37 x 53 x 29": (lambda m, a, b: a @ b, [(37, 53), (53, 29)]),
    "product, 2,048 cubed": (lambda m, a, b: a @ b, [(2048, 2048)] * 2),
    "product, 1,000 cubed, float64": (lambda m, a, b: a @ b, [("float64", (1000, 1000))] * 2),
    "product over 20,000 rows": (lambda m, a, b: a.T @ b, [(20_000, 512)] * 2),
    "512 small products": (lambda m, a, b: a @ b, [(512, 30, 40), (512, 40, 20)]),
    "matrix times vector": (lambda m, a, b: a @ b, [(2000, 2000), (2000,)]),
}


def operands(specifications: list) -> list[np.ndarray]:
    rng, arrays = np.random.default_rng(0), []
    for each in specifications:
        dtype, shape = each if isinstance(each[0], str) else ("float32", each)
        values = rng.integers(0, len(arrays[0]), shape) if dtype == "int32" else rng.standard_normal(shape)
        arrays.append(values.astype(dtype))
    return arrays


def with_forno(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import forno
    import forno.tensor as T

    library = SimpleNamespace(tanh=T.tanh, exp=T.exp, amax=T.max, softmax=T.nnet.softmax, concatenate=T.concatenate)
    inputs = [T.TensorType(array.dtype.name, [False] * array.ndim)() for array in arrays]
    function = forno.function(inputs, expression(library, *inputs))
    return lambda: function(*arrays)


def with_torch(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import torch

    tensors = list(map(torch.from_numpy, arrays))
    return lambda: expression(torch, *tensors).contiguous().numpy()


def with_jax(expression: Callable, arrays: list[np.ndarray]) -> Callable:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    library = SimpleNamespace(**vars(jnp), softmax=jax.nn.softmax)
    function, resident = jax.jit(lambda *given: expression(library, *given)), list(map(jnp.asarray, arrays))
    return lambda: np.asarray(function(*resident))


LIBRARIES = {"forno": with_forno, "torch": with_torch, "jax": with_jax}


def measure(library: str) -> dict[str, tuple[float, float]]:
    """For each graph, the median microseconds of a call, and the norm of its result."""
    found = {}
    for name, (expression, specifications) in GRAPHS.items():
        call = LIBRARIES[library](expression, operands(specifications))
        norm, times = float(np.linalg.norm(np.ravel(call()).astype("float64"))), [0.0]
        while sum(times) < SECONDS or len(times) < 6:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        found[name] = statistics.median(times[1:]) * 1e6, norm
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=str(Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"))
    parser.add_argument("--only", choices=LIBRARIES, help="print one library's results as JSON")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only)))
        return
    pythons = {name: sys.executable if name == "forno" else args.peers_python for name in LIBRARIES}
    results = [json.loads(subprocess.check_output([python, __file__, "--only", x])) for x, python in pythons.items()]
    print(f"| graph, µs | {' | '.join(LIBRARIES)} | ratio |\n| --- |{' ---: |' * (len(LIBRARIES) + 1)}")
    ratios = []
    for name in GRAPHS:
        times, norms = zip(*(each[name] for each in results), strict=True)
        if not all(math.isclose(norm, norms[0], rel_tol=1e-3) for norm in norms):
            sys.exit(f"{name}: the results differ; their norms are {norms}")
        ratios.append(min(times[1:]) / times[0])
        cells = " | ".join(f"{each:,.0f}" if each > 99 else f"{each:.3g}" for each in times)
        print(f"| {name} | {cells} | {ratios[-1]:.2f}x |")
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
