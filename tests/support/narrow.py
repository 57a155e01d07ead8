"""References for narrow contractions, and dot-product instructions for machines that lack them."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from forno.codegen.graph import narrowing
from forno.codegen.kernels import dot_products
from forno.codegen.kernels.intrinsics import tiles
from forno.codegen.kernels.maths import cast
from forno.codegen.kernels.types import Site, memory_type, with_lanes
from forno.codegen.llvm.builder import Value
from forno.codegen.target import host_target
from forno.dsl import primitives as ops

FEATURES = {"x86": ("avx512bf16", "avx512vnni"), "arm": ("bf16", "i8mm"), "arm dot": ("dotprod",)}


def rounded(array):
    import ml_dtypes  # here, since the random programs must run with NumPy, Numba and pytest alone

    return array.astype(ml_dtypes.bfloat16).astype(array.dtype) if array.dtype == np.float32 else array


@contextmanager
def rounding_everywhere():
    """The compiler rounds the operands of even the smallest contraction, and so does the reference evaluator."""

    def rounding(op):
        exact = op.reference
        return mock.patch.object(op, "reference", lambda self, a, b, *rest: exact(self, rounded(a), rounded(b), *rest))

    with (
        mock.patch.object(narrowing, "LEAST_EXTENT", 0),
        mock.patch("forno.codegen.cpu.backend.CpuBackend.cache_key", lambda *_: None),
        mock.patch("forno.codegen.graph.winograd.choice.cheapest", lambda *_: None),
        mock.patch("forno.codegen.graph.pooled_gradients.SparsePooledGradient.matches", lambda *_: False),
        rounding(ops.Contract),
        rounding(ops.Convolution),
    ):
        yield


def _by_definition(instruction, total, *operands):
    site, lanes, group = Site(total.builder, None), total.type.count, instruction.group
    wide = []
    for operand, dtype in zip(operands, instruction.operands, strict=True):
        elements = site.builder.bitcast(operand.raw, with_lanes(memory_type(dtype), lanes * group))
        wide.append(cast(Value(site.builder, elements), dtype, instruction.sum_dtype))
    products = wide[0] * wide[1]
    for member in range(group):
        total = total + site.shuffle(products, products, list(range(member, lanes * group, group)))
    return total


@contextmanager
def instructions_of(cpu):
    """This machine gets another CPU's microkernels and layouts, with each instruction replaced by its definition."""
    if cpu == "host":
        yield
        return
    host = host_target()
    here = {"architecture": host.isa.architecture, "vector_bytes": host.isa.vector_bytes, "feature": ""}
    table = [replace(each, **here) for each in dot_products.DOT_PRODUCTS if each.feature in FEATURES[cpu]]
    target = replace(host, level1_bytes=host.level1_bytes + 1 + list(FEATURES).index(cpu))  # for other cache keys
    with (
        mock.patch.object(dot_products, "DOT_PRODUCTS", table),
        mock.patch.object(tiles, "dot_product", _by_definition),
        mock.patch("forno.jit.cpu.host_target", lambda: target),
        mock.patch("forno.codegen.cpu.objects.LINES_PER_PROCESS", 10**9),  # a worker would not have these patches
    ):
        yield
