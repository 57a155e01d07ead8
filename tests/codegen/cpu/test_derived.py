"""Values that are derived from variables alone are kept between calls, and follow every change of those variables."""

import threading

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.passes.derived import STALE
from tests.support.packages import BEST, c_program, imported, output_of
from tests.support.plans import cpu, nests_of, ops_of, plan_of

pytestmark = pytest.mark.cpu

SIZE = 48
ROWS = np.ones((1, SIZE), "float32")


def model():
    x, w = T.matrix("x"), forno.shared(np.full((SIZE, SIZE), 0.5, "float32"), "w")
    return x, w, T.dot(x, T.tanh(w))


def expected(value):
    return np.full((1, SIZE), SIZE * np.tanh(value), "float32")


def derived_ops(function, *arguments):
    plan = plan_of(function, *arguments, backend=cpu())
    return {op for nest in nests_of(plan) if STALE in nest.within for op in ops_of(nest)}


def test_only_what_no_call_changes_is_derived():
    x, w, y = model()
    steps = forno.shared(np.float32(0))
    assert derived_ops(forno.function([x], y), ROWS) == {"tanh"}
    assert derived_ops(forno.function([x], y * steps, updates={steps: steps + 1}), ROWS) == {"tanh"}
    assert not derived_ops(forno.function([x], y, updates={w: w + 1}), ROWS)
    assert not derived_ops(forno.function([x], T.dot(x, T.tanh(w * x.sum()))), ROWS)
    assert not derived_ops(forno.function([], T.dot(w, T.tanh(w))))


def test_it_is_not_computed_again_while_nothing_changes():
    x, w, y = model()
    rate = forno.shared(np.float32(1))
    predict = forno.function([x], y * rate)
    predict(ROWS)
    w.storage.contents.array[...] = 0  # behind the storage's back
    rate.set_value(2)
    np.testing.assert_allclose(predict(ROWS), 2 * expected(0.5), rtol=1e-5)


def test_every_kind_of_change_is_seen(tmp_path):
    x, w, y = model()
    predict, grow = forno.function([x], y), forno.function([x], x.sum(), updates={w: w + 0.125})
    forno.save_weights(predict, tmp_path / "first.safetensors")
    changes = [
        (lambda: None, 0.5),
        (lambda: w.set_value(np.full((SIZE, SIZE), 0.25, "float32")), 0.25),
        (lambda: grow(ROWS), 0.375),
        (lambda: grow(ROWS), 0.5),  # by the native entry alone
        (lambda: grow.fit(np.ones((2, SIZE), "float32"), batch_size=1, epochs=1), 0.75),
        (lambda: w.get_value(borrow=True).fill(1), 1),
        (lambda: forno.load_weights(predict, tmp_path / "first.safetensors"), 0.5),
    ]
    for change, value in changes:
        change()
        for _ in range(2):
            np.testing.assert_allclose(predict(ROWS), expected(value), rtol=1e-5)


@pytest.mark.parametrize("by", ["shared", "set_value", "get_value"])
def test_every_edit_to_a_borrowed_array_counts(by):
    x, array = T.vector("x"), np.zeros((SIZE, SIZE), "float32")
    w = forno.shared(array, borrow=by == "shared")
    total = forno.function([x], x + T.tanh(w).sum(axis=0))
    total(ROWS[0])
    if by == "set_value":
        w.set_value(array, borrow=True)
    elif by == "get_value":
        array = w.get_value(borrow=True)
    for value in (1, 2, 0.5):
        array.fill(value)
        np.testing.assert_allclose(total(ROWS[0]), 1 + expected(value)[0], rtol=1e-5)


def test_threads_see_whole_values():
    x, w, y = model()
    predict, results = forno.function([x], y), []
    readers = [threading.Thread(target=lambda: results.extend(predict(ROWS) for _ in range(200))) for _ in range(2)]
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        for value in (1, 0.5):
            w.set_value(np.full((SIZE, SIZE), value, "float32"))
    assert len(results) == 400
    assert all(any(np.allclose(each, expected(value)) for value in (1, 0.5)) for each in results)


PROGRAM = r"""
#include <stdio.h>
#include "kept.h"
static void show(kept_model *model) {
    float x[48] = {1}, y[48];
    if (!kept_predict(model, x, y, 48, NULL)) printf("%.4f ", y[0]);
}
int main(void) {
    kept_model *model;
    if (kept_create(&model, "kept/weights.safetensors", 1, 1)) return 1;
    show(model), show(model);
    kept_grow(model), show(model);
    kept_load(model, "kept/weights.safetensors"), show(model);
    kept_free(model);
}
"""


@pytest.mark.slow
def test_packages_follow_changes_in_python_and_in_c(tmp_path):
    _, w, _ = model()
    x = T.TensorType("float32", (False,), extents=(SIZE,))("x")
    functions = {"predict": forno.function([x], T.dot(x, T.tanh(w))), "grow": forno.function([], updates={w: w + 1})}
    folder = forno.compile(functions, tmp_path / "kept", target=BEST)
    package, seen = imported(folder).Model(), []
    for change in (lambda: None, package.grow, lambda: package.load_weights(folder / "weights.safetensors")):
        change()
        seen.append(package.predict(ROWS[0])[0] / SIZE)
    np.testing.assert_allclose(seen, np.tanh([0.5, 1.5, 0.5]), rtol=1e-5)
    (tmp_path / "use.c").write_text(PROGRAM)
    printed = output_of(c_program(tmp_path / "use.c", [folder], tmp_path / "use"), cwd=tmp_path)
    np.testing.assert_allclose(np.array(printed.split(), float), np.tanh([0.5, 0.5, 1.5, 0.5]), atol=1e-4)
