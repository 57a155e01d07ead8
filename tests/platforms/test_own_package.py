"""A package for the machine that runs the tests, whichever system it has."""

import numpy as np
import pytest

import forno
from forno.aot.c.linking import BuildError, find_compiler
from forno.aot.c.systems import host_architecture
from tests.support.packages import BEST, build, output_of, scaler

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

PROGRAM = """
#include <stdio.h>
#include "scaler.h"
int main(void) {
    scaler_model *model;
    float x[] = {1, 1, 2}, y[3];
    if (scaler_create(&model, "scaler/weights.safetensors", 0, 0) || scaler_grow(model) ||
        scaler_save(model, "saved") || scaler_load(model, "saved") || scaler_scale(model, x, y, 3, NULL))
        return puts(scaler_error(model)), 1;
    return printf("%g %g %g", y[0], y[1], y[2]), 0;
}
"""


@pytest.fixture
def compiler():
    try:
        return find_compiler(host_architecture())
    except BuildError as error:
        pytest.skip(str(error))


def test_it_runs_and_can_be_rebuilt_while_it_is_loaded(compiler, tmp_path):
    old, new = (build(scaler(size), tmp_path / "scaler") for size in (3, 2))
    assert [each.scale(np.ones(size)).tolist() for each, size in ((old, 3), (new, 2))] == [[0, 1, 2], [0, 1]]


def test_a_c_program_links_its_static_library(compiler, tmp_path):
    forno.compile(scaler(), tmp_path / "scaler", target=BEST)
    (tmp_path / "main.c").write_text(PROGRAM)
    output_of(*compiler, "-Iscaler", "main.c", "scaler/libscaler.a", "-lm", "-o", "main.exe", cwd=tmp_path)
    assert output_of(tmp_path / "main.exe", cwd=tmp_path) == "1 2 6"
