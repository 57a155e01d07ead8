"""Each kind of schedule gives the right numbers, and assembles without spills."""

import re

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.cuda.backend import CudaBackend
from forno.codegen.cuda.ptx import ARCHITECTURES, ptx
from forno.codegen.cuda.schedule.sorting import Merging, lengths
from forno.codegen.cuda.schedule.threads import ThreadMapping
from forno.codegen.cuda.schedule.tiling import BlockTiling
from forno.dsl.evaluate import evaluate
from forno.dsl.primitives import SCALAR_OPS, Elementwise
from forno.tensor import nnet
from tests.support.cuda.assembler import cubin
from tests.support.plans import GPU, extents, ops_of, plan_of, schedules_of

GPU_NAN = np.uint32(2**31 - 1).view("float32")

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def convolution(image, filters):
    result = nnet.conv2d(T.tanh(image), filters)
    return [result, *forno.grad(T.sqr(result).sum(), [image, filters])]


def recurrence(x, weights):
    states, _ = forno.scan(lambda row, h: T.tanh(row + h @ weights), x.swapaxes(0, 1), T.zeros_like(x[:, 0]))
    return [states, forno.grad(states[-1].sum(), weights)]


def every_function(x):
    ops = (op for op in SCALAR_OPS.values() if "f" in op.kinds and op.name != "where")
    return [Elementwise(op.name)(*[x, x[::-1]][: op.arity]) for op in ops]


def nests(plan):
    return [phase.nest for group in plan.groups for phase in group.phases]


def tiles(plan):
    return schedules_of(plan, BlockTiling)


def split_k(plan):
    return any(tiling.parts > 1 for tiling in tiles(plan))


def teams(plan):
    return [mapping for mapping in schedules_of(plan, ThreadMapping) if mapping.team > 1]


def split_teams(plan):
    return any(mapping.parts > 1 for mapping in teams(plan))


def serial(plan):
    return any(mapping.serial for mapping in schedules_of(plan, ThreadMapping)) and not schedules_of(plan, Merging)


def sorted_sums(plan):
    return schedules_of(plan, Merging) and any(lengths(nest.inner_loops) for nest in nests(plan))


def sorted_stores(plan):
    return schedules_of(plan, Merging) and any(lengths(nest.loops) for nest in nests(plan))


def gathers(plan):
    """Each input element takes its share from the 2 x 2 windows that may hold it, so nothing is sorted."""
    return any(extents(nest.loops)[1:] == [3, 4, 2, 4, 2] for nest in nests(plan)) and not schedules_of(plan, Merging)


def two_whole_scans(plan):
    return sum(bool(group.loop) for group in plan.groups) == 2


def arctan2(plan):
    return any("arctan2" in ops_of(nest) for nest in nests(plan))


# An expression, its arguments, and what its plan must have.
CASES = {
    "product": (lambda a, b, c: T.tanh(a @ b / 9 + c), [normal(70, 84), normal(84, 132), normal(132)], tiles),
    "odd product": (lambda a, b: (a.T @ b.T).T, [normal(67, 131), normal(151, 67)], tiles),
    "float64 product": (T.dot, [normal(66, 70, dtype="float64"), normal(70, 126, dtype="float64")], tiles),
    "batched product": (T.batched_dot, [normal(3, 50, 34), normal(3, 34, 66)], tiles),
    "deep product": (lambda a, b: a @ b, [normal(1, 40, 4100), normal(4100, 30)], split_k),
    "convolution": (convolution, [normal(2, 8, 14, 14), normal(16, 8, 3, 3) / 8], tiles),
    "long sum": (lambda x: [x.sum(), x.max()], [normal(1, 70_000)], split_teams),
    "sums across and along": (lambda x: [x.sum(0), x.min(1), (x > 2).any(0)], [normal(150, 45)], teams),
    "narrow integers": (lambda x: [x.max(1), x.sum()], [rng.integers(-99, 99, (3, 200)).astype("int8")], teams),
    "few scattered": (lambda x, rows: T.inc_subtensor(x[rows], 2), [normal(9, 5), rng.integers(-9, 9, 20)], serial),
    "scattered sums": (
        lambda table, rows, values: T.inc_subtensor(table[rows], values),
        [normal(9, 5), rng.integers(-9, 9, 70), normal(70, 5)],
        sorted_sums,
    ),
    "scattered stores": (
        lambda table, rows, values: T.set_subtensor(table[rows], values),
        [normal(9, 5), rng.integers(-9, 9, 40), normal(40, 5)],
        sorted_stores,
    ),
    "recurrence": (recurrence, [normal(5, 3, 8), normal(8, 8) / 3], two_whole_scans),
    "overlapping windows": (lambda x: forno.grad(nnet.pool(x, (3, 3), (2, 2)).sum(), x), [normal(2, 3, 7, 7)], gathers),
    "functions": (every_function, [np.array([0.3, -0.7, 1.5, GPU_NAN, 4, 2e6, 0], "float32")], arctan2),
    "float64 functions": (every_function, [np.array([0.3, -0.7, 1.5, 4, 2e6, 0])], arctan2),
}


def built(name, device):
    expression, arrays, _ = CASES[name]
    inputs = [T.TensorType(each.dtype, [False] * each.ndim)() for each in arrays]
    outputs = expression(*inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return forno.function(inputs, outputs, device=device), outputs, dict(zip(inputs, arrays, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_schedule_gives_the_reference_result(name, device):
    function, outputs, values = built(name, device)
    assert CASES[name][2](plan_of(function, *values.values(), backend=GPU))
    for got, wanted in zip(function(*values.values()), evaluate(outputs, values), strict=True):
        tolerance = {"float32": 3e-6, "float64": 1e-13}.get(wanted.dtype.name, 0)
        scale = np.sqrt(np.mean(np.square(wanted, dtype="float64"))) if "functions" not in name else 1
        np.testing.assert_allclose(got, wanted, tolerance, 2 * tolerance * scale, strict=True)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", CASES)
def test_kernels_assemble_without_spills(name, architecture):
    function, _, values = built(name, "cuda-emulator")
    for kernel in function._executor.loader.build(list(values.values())).code.program.kernels:
        text = ptx(kernel, architecture)
        code, log = cubin(text, architecture)
        assert code.startswith(b"\x7fELF")
        if "functions" not in name:  # libdevice keeps arrays of its own
            assert re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log) == [("0", "0")]
        assert not re.search(rb"(mul|add|sub)\.f(32|64)", text) or "functions" in name  # which the driver may fuse
        assert (b"mma.sync" in text) == ("add_matmul_tf32" in kernel.source)


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("float32", 0, 4e-7), ("tf32", 1e-5, 2e-4), ("bfloat16", 2e-4, 2e-3)]
)
def test_tensor_cores_keep_the_precision_asked_for_and_special_values(device, monkeypatch, precision, least, most):
    monkeypatch.setattr(forno.config, "precision", precision)
    a, b = T.matrices("a", "b")
    product, left, right = forno.function([a, b], a @ b, device=device), abs(normal(64, 512)), abs(normal(512, 64))
    largest = 255 * 2.0**120 if precision == "bfloat16" else np.finfo("float32").max
    left[0, 0], left[1, 1], left[2, :2], left[3, 2] = np.inf, GPU_NAN, (np.inf, GPU_NAN), largest
    right[:2], right[2] = 1, 0.5
    assert tiles(plan_of(product, left, right, backend=CudaBackend(precision)))
    got, wanted = product(left, right), left.astype("float64") @ right
    np.testing.assert_array_equal(got[:3], wanted[:3])
    np.testing.assert_allclose(got[3], wanted[3], 3 * most)
    assert least <= abs(got[4:] / wanted[4:] - 1).max() < most


def test_bfloat16_matmuls_round_each_operand_and_assemble(device, monkeypatch):
    monkeypatch.setattr(forno.config, "precision", "bfloat16")
    a, b = T.matrices("a", "b")
    product, left, right = forno.function([a, b], T.tanh(a.T @ b / 16), device=device), normal(203, 70), normal(203, 90)
    rounded = [np.ldexp(np.rint(np.frexp(x)[0] * 256) / 256, np.frexp(x)[1]).astype("float64") for x in (left, right)]
    np.testing.assert_allclose(product(left, right), np.tanh(rounded[0].T @ rounded[1] / 16), atol=2e-6)
    assert "in bfloat16" in product.explain()
    for kernel in product._executor.loader.build([left, right]).code.program.kernels:
        assert " 0 bytes spill stores" in cubin(ptx(kernel, "sm_80"), "sm_80")[1]


def test_the_borders_of_a_short_padded_axis_are_zeroed_without_a_race():
    x, values = T.fmatrix(), normal(1, 16)
    order = T.argsort(T.pad(x, [(0, 3), (1, 0)]), 0)
    np.testing.assert_array_equal(forno.function([x], order, device="cuda-emulator")(values), order.eval({x: values}))
