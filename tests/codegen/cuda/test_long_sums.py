"""A long float32 sum inside a product is accurate, even where one block or one thread has to do all of it."""

import re

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen import cache
from forno.codegen.cuda.emit import matmul
from forno.codegen.cuda.ptx import ptx
from forno.codegen.cuda.schedule import threads, tiling
from tests.support.cuda.assembler import cubin
from tests.support.plans import GPU, plan_of, schedules_of

rng = np.random.default_rng(0)


@pytest.fixture
def unshared(monkeypatch):
    """Leaves only schedules that do not share out a sum, as are chosen for results too large to emulate."""
    mappings, tilings = threads.mappings, tiling.tilings
    monkeypatch.setattr(threads, "mappings", lambda *x: (each for each in mappings(*x) if each.team * each.parts == 1))
    monkeypatch.setattr(tiling, "tilings", lambda *x: (each for each in tilings(*x) if each.layers * each.parts == 1))
    monkeypatch.setattr(cache, "load", lambda key: None)
    monkeypatch.setattr(cache, "store", lambda key, data: None)


def error(found, exact):
    return np.abs(found / exact - 1).max()


def test_a_thread_keeps_the_digits_of_a_long_product(unshared):
    a, b = T.fvectors("a", "b")
    product, x = forno.function([a, b], a @ b, device="cuda-emulator"), np.full(20_000, 0.1, "float32")
    assert error(product(x, x), x.astype("float64") @ x) < 2e-7


def test_tiles_keep_the_digits_of_a_long_product_after_a_call_of_another_width(unshared):
    a, b = T.fmatrices("a", "b")
    product = forno.function([a, b], a.T @ b, device="cuda-emulator")
    shapes = (40, 8), (100_000, 16)
    first, second = (np.full(x, 0.1, "float32") * rng.integers(1, 9, x[1]).astype("float32") for x in shapes)
    for x in first, second:
        found, exact = product(x, x), x.T.astype("float64") @ x
    assert schedules_of(plan_of(product, x, x, backend=GPU, after=[first, first]), tiling.BlockTiling)
    assert error(found, exact) < 2 * max(error(x.T @ x.copy(), exact), 4e-6)


@pytest.mark.parametrize("depth", [1030, 1152, 1153])
def test_runs_of_tiles_take_every_term_once_and_keep_special_values(unshared, monkeypatch, device, depth):
    monkeypatch.setattr(matmul, "TILES_PER_RUN", 3)
    a, b = T.fmatrices("a", "b")
    product = forno.function([a, b], a.T @ b + 1, device=device)
    x, y = rng.integers(-4, 5, (depth, 20)).astype("float32"), rng.integers(1, 5, (depth, 12)).astype("float32")
    x[0, 0], x[-1, 1], x[500, 2], x[[3, 900], 3] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(product(x, y), x.T @ y + 1)
    assert schedules_of(plan_of(product, x, y, backend=GPU), tiling.BlockTiling)


def test_the_gradient_of_filters_is_summed_in_runs_that_spill_no_registers(monkeypatch):
    monkeypatch.setattr(matmul, "TILES_PER_RUN", 2)
    monkeypatch.setattr(cache, "load", lambda key: None)
    monkeypatch.setattr(cache, "store", lambda key, data: None)
    images, slopes, filters = T.ftensor3(), T.ftensor3(), forno.shared(np.zeros((32, 16, 3), "float32"))
    gradient = forno.grad(None, filters, known_grads={T.nnet.convolve(images, filters): slopes})
    function = forno.function([images, slopes], gradient, device="cuda-emulator")
    arguments = [rng.integers(-2, 3, shape).astype("float32") for shape in ((1100, 16, 12), (1100, 32, 10))]
    np.testing.assert_array_equal(
        function(*arguments), gradient.eval(dict(zip((images, slopes), arguments, strict=True)))
    )
    program = function._executor.loader.build(arguments).code.program
    [kernel] = (each for each in program.kernels if "run1" in each.source)
    log = cubin(ptx(kernel, "sm_90"), "sm_90")[1]
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"]
