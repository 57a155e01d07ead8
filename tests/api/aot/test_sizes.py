"""A package takes every size that its functions take just in time."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import forno
import forno.tensor as T
from forno.aot import programs
from forno.dsl.evaluate import evaluate
from forno.shapes.family import families
from tests.support.packages import build, c_program, output_of

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

LENGTHS = (0, 1, 2, 7, 64, 65, 131)
INTEGERS = (-200, -65, -3, -1, 0, 1, 2, 7, 64, 65, 130, 131, 200)


def rows(count, *widths):
    return np.random.default_rng(count).normal(size=(count, *widths))


def cases():
    """For each name: inputs, an output, and the values to try for each input."""
    x, y, m, a, b, flag = (
        T.dvector("x"),
        T.dvector("y"),
        T.dmatrix("m"),
        *T.lscalars("a", "b"),
        T.scalar("flag", "bool"),
    )
    vectors, matrices = [*map(rows, LENGTHS)], [rows(*shape) for shape in itertools.product(LENGTHS, repeat=2)]
    return {
        "window": ([x, a, b], T.sqr(x[a:b] - x[a:b].sum()).cumsum(), [vectors, INTEGERS, INTEGERS]),
        "rest": ([x, y], x[y.shape[0] :].sum() + y.sum(), [vectors, vectors]),
        "largest": ([x, a], x[a : a + 100].max() + x[a], [vectors, INTEGERS]),
        "sums": ([m], m.sum(axis=1), [matrices]),
        "flagged": ([x, flag], x[T.cast(flag, "int64") :].sum(), [vectors, [False, True]]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sizes") / "sized"


@pytest.fixture(scope="module")
def package(folder):
    return build({name: forno.function(inputs, output) for name, (inputs, output, _) in cases().items()}, folder)


def assert_takes_what_numpy_takes(function, inputs, output, choices):
    taken = 0
    for values in itertools.product(*choices):
        try:
            [expected] = evaluate([output], dict(zip(inputs, map(np.asarray, values), strict=True)))
        except ValueError, IndexError:
            with pytest.raises((ValueError, IndexError)):
                function(*values)
        else:
            assert_allclose(function(*values), expected, rtol=1e-10, atol=1e-10, strict=True)
            taken += 1
    assert taken > 10


@pytest.mark.parametrize("name", cases())
def test_every_size_is_served(package, name):
    assert_takes_what_numpy_takes(package.functions[name], *cases()[name])


def test_the_programs_are_few(package, folder):
    functions = json.loads((folder / "manifest.json").read_text())["functions"]
    assert max(len(each) for function in functions for each in function["stages"][0]["programs"].values()) <= 24


def test_general_programs_stand_in_for_too_many_tuned_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 8)
    x = T.dtensor3("x")
    package = build({"f": forno.function([x], output := x.sum(axis=1))}, tmp_path / "cubes")
    arrays = [rows(*shape) for shape in itertools.product((0, 1, 3, 70), repeat=3)]
    assert_takes_what_numpy_takes(package.f, [x], output, [arrays])


def test_a_reserved_state_in_c_takes_every_window(package, folder):
    (source := folder.with_name("windows.c")).write_text(
        '#include <stdio.h>\n#include "sized.h"\n'
        "int main(int count, char **words) {\n"
        "    sized_model *model;\n"
        "    double x[100] = {0}, out[100];\n"
        "    int64_t length, total = 0;\n"
        "    if (sized_create(&model, words[count - 1], 1, 100)) return 1;\n"
        "    for (int n = 0; n <= 100; n++)\n"
        "        for (int a = -101; a <= 101; a++)\n"
        "            for (int b = -101; b <= 101; b += 7, total += length)\n"
        "                if (sized_window(model, n, x, a, b, out, 100, &length)) return puts(sized_error(model));\n"
        '    return printf("%lld", (long long)total) < 0;\n'
        "}\n"
    )
    printed = output_of(c_program(source, [folder], folder.with_name("windows")), folder / "weights.safetensors")
    windows = itertools.product(range(101), range(-101, 102), range(-101, 102, 7))
    assert int(printed) == sum(len(range(n)[a:b]) for n, a, b in windows)


def examples_of(x):
    family = families({"f": forno.function([x], x.sum(-1))}, {})["f"]
    return programs.Maker("f", family, 0, "avx2", 2, {}).cover()


def test_three_free_dimensions_need_few_programs():
    empty = Counter(0 in point for point, _ in examples_of(T.dtensor3("x")))
    assert empty == {False: 3, True: 7}  # for one sample, few and many; and for each set of empty axes


def test_a_single_sequence_has_tuned_programs():
    assert any(tuned and point[0] == 1 and point[1] > 64 for point, tuned in examples_of(T.dmatrix("x")))


def test_a_batch_size_given_for_one_input_holds_for_those_tied_to_it():
    x, y = T.dvectors("x", "y")
    assert families({"f": forno.function([x, y], x + y)}, {"y": (2,)})["f"].arguments == ((2,), (2,))
