"""The matmul microkernel on each CPU's dot-product instructions."""

from dataclasses import replace

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.cpu.emit.loops import emit
from forno.codegen.cpu.schedule.schedules import Interleaving, Tiling, Transposition
from forno.codegen.ir.loops import Buffer
from forno.codegen.kernels.dot_products import DOT_PRODUCTS
from forno.codegen.kernels.intrinsics import llvm_text
from forno.codegen.kernels.printer import anonymous_names
from forno.codegen.llvm.machine import assembly
from forno.codegen.target import named_target
from forno.dsl.evaluate import evaluate
from forno.tensor import nnet
from tests.support.narrow import instructions_of, rounded, rounding_everywhere
from tests.support.plans import plan_of, schedules_of

pytestmark = pytest.mark.cpu


def integers(dtype, *shape):
    """Half of them are at the ends of the range, where an instruction that saturates would go wrong."""
    rng, limits = np.random.default_rng(shape), np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.5, values, rng.choice(np.array([limits.min, limits.max], dtype), shape))


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def wide(x):
    return x.astype("int32")


@pytest.mark.parametrize(
    ("cpu", "left", "right", "instruction"),
    [
        ("host", "uint8", "int8", ""),
        ("x86", "uint8", "int8", "vpdpbusd"),
        ("x86", "int8", "int8", "vpdpbusd"),
        ("arm", "int8", "uint8", "usdot"),
        ("arm dot", "uint8", "int8", "sdot"),
    ],
)
@pytest.mark.parametrize("depth", [96, 4203])
def test_integer_weights_give_exact_sums(cpu, left, right, instruction, depth):
    a, b, x = integers(left, 37, depth), integers(right, depth, 45), T.matrix(dtype=left)
    with instructions_of(cpu):
        f = forno.function([x], wide(x) @ wide(forno.shared(b)))
        np.testing.assert_array_equal(f(a), wide(a) @ wide(b), strict=True)
        report = f.explain()
    assert "packed" not in report
    assert not instruction or f"by {instruction}" in report


@pytest.mark.parametrize("cpu", ["host", "x86"])
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False)])
def test_integer_arguments_in_any_order(cpu, transposed):
    a, b, x, y = integers("uint8", 203, 203), integers("int8", 203, 203), T.matrix(dtype="uint8"), T.bmatrix()

    def product(*operands):
        left, right = (wide(each.T if flag else each) for each, flag in zip(operands, transposed, strict=True))
        return left @ right

    with instructions_of(cpu):
        np.testing.assert_array_equal(forno.function([x, y], product(x, y))(a, b), product(a, b), strict=True)


@pytest.mark.parametrize("cpu", ["host", "x86", "arm dot"])
def test_an_integer_convolution_with_padding(cpu):
    image, filters = integers("uint8", 2, 18, 9, 9), integers("int8", 24, 18, 3, 3)
    x = T.tensor4(dtype="uint8")
    y = nnet.conv2d(wide(x), wide(forno.shared(filters)), border_mode="half", subsample=(1, 2))
    with instructions_of(cpu):
        f = forno.function([x], y)
        np.testing.assert_array_equal(f(image), evaluate([y], {x: image})[0], strict=True)
        assert cpu == "host" or "dot in uint8 and int8" in f.explain()


@pytest.mark.parametrize("cpu", ["host", "x86"])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_bfloat16_gradients_across_an_odd_batch(monkeypatch, cpu, threads):
    monkeypatch.setenv("FORNO_NUM_THREADS", threads)
    a, g, b = floats(1031, 67), floats(1031, 45), floats(67, 45)
    x, upstream, w = T.fmatrix(), T.fmatrix(), forno.shared(b)
    outputs = [x @ w, *forno.grad(((x @ w) * upstream).sum(), [x, w])]
    with instructions_of(cpu):
        f = forno.function([x, upstream], outputs, updates={w: 2 * w}, precision="bfloat16")
        results = f(a, g)
        assert f.explain().count("dot in bfloat16" if cpu == "host" else "by vdpbf16ps") == 3
    a, g, b = (rounded(each).astype("float64") for each in (a, g, b))
    for result, expected in zip(results, (a @ b, g @ b.T, a.T @ g), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("cpu", ["host", "x86"])
def test_a_bfloat16_convolution_and_its_gradients(cpu):
    image, x, filters = floats(3, 33, 11, 11), T.ftensor4(), forno.shared(floats(40, 33, 3, 3))
    y = nnet.conv2d(x, filters, border_mode="half")
    outputs = [y, *forno.grad((y * floats(3, 40, 11, 11)).sum(), [x, filters])]
    with instructions_of(cpu), rounding_everywhere():
        results = forno.function([x], outputs, precision="bfloat16")(image)
        for result, expected in zip(results, evaluate(outputs, {x: image}), strict=True):
            np.testing.assert_allclose(result, expected, atol=2e-6 * abs(expected).max())


def test_a_partial_group_reads_nothing_of_the_next_row():
    a, b, x = floats(40, 33), floats(33, 40), T.fmatrix()
    a[1::2] = np.nan
    with instructions_of("x86"):
        f = forno.function([x], x @ forno.shared(b), precision="bfloat16")
        np.testing.assert_allclose(f(a), rounded(a) @ rounded(b), atol=1e-5)
        assert "by vdpbf16ps" in f.explain()


def backend_with(instruction):
    family = {64: "avx512", 32: "avx2", 16: "baseline"}[instruction.vector_bytes]
    target = named_target("neon" if instruction.architecture.name == "aarch64" else family)
    features = ",".join(filter(None, [target.isa.features, instruction.feature and f"+{instruction.feature}"]))
    return CpuBackend(replace(target, isa=replace(target.isa, features=features)), 1, precision="bfloat16")


@pytest.mark.parametrize("instruction", DOT_PRODUCTS, ids=lambda each: f"{each.name}-{each.vector_bytes}")
def test_each_instruction_is_in_the_assembly(instruction):
    if instruction.sum_dtype == "float32":
        x, a, product = (x := T.fmatrix()), floats(200, 64), x @ forno.shared(floats(64, 64))
    else:
        x, a = T.matrix(dtype="uint8"), integers("uint8", 200, 64)
        product = wide(x) @ wide(forno.shared(integers("int8", 64, 64)))
    backend = backend_with(instruction)
    plan = plan_of(forno.function([x], product), a, backend=backend)
    [kernel] = [each for each in plan.kernels if each.nests[0].is_matmul]
    text, tiling = emit(kernel, plan, "kernel", anonymous_names()), plan.scheduled.schedules[kernel.nests[0]]
    dtypes = [each.dtype if isinstance(each, Buffer) else None for each in text.parameters]
    code = assembly(llvm_text(text.source, "kernel", dtypes, backend.target), backend.target)
    loops = [block.split("\tj")[0].split("\tb.")[0] for block in code.split("\n.LBB")]
    loop = max(loops, key=lambda each: each.count(f"\t{instruction.name}\t"))
    assert loop.count(f"\t{instruction.name}\t") == (tiling.rows + tiling.grouping.microkernel.flips) * tiling.vectors
    assert len(loop.splitlines()) < (3 if instruction.accumulates else 5) * tiling.rows * tiling.vectors


def test_operands_are_regrouped_a_vector_at_a_time():
    x, upstream, w = T.fmatrix(), T.fmatrix(), forno.shared(floats(256, 256))
    outputs = [x @ w, *forno.grad(((x @ w) * upstream).sum(), [x, w])]
    f, a = forno.function([x, upstream], outputs, updates={w: 2 * w}), floats(500, 256)
    plan = plan_of(f, a, a, backend=backend_with(DOT_PRODUCTS[0]))
    assert [bool(each.grouping) for each in schedules_of(plan, Tiling)] == [True] * 3
    copies = [plan.scheduled.schedules[nest] for nest in plan.scheduled.packing]
    assert {type(each) for each in copies} == {Interleaving, Transposition}
