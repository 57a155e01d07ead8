"""A short run of the random programs in bfloat16 and int8, and proof that their references round."""

from unittest import mock

import pytest

from forno.codegen.graph import narrowing
from tests.random_graphs import argument, compare, variable
from tests.random_graphs.generator import generate
from tests.random_graphs.precisions import PRECISIONS, in_precision

pytestmark = pytest.mark.cpu


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_programs(precision):
    programs = ((seed, in_precision(generate(seed), precision, seed)) for seed in range(200))
    narrowed, multiply = [], narrowing._Narrower.contraction

    def watched(self, term, are_fixed):
        result = multiply(self, term, are_fixed)
        narrowed.extend([seed] * (result is not term))
        return result

    with mock.patch.object(narrowing._Narrower, "contraction", watched):
        while len(set(narrowed)) < (1 if precision == "int4" else 2):
            seed, program = next(programs)
            if " @ " in str(program) or "conv" in str(program):
                print(program)
                program.run()


def test_a_matmul_that_is_not_rounded_is_found():
    product = argument("float32", ("n", 9)) @ variable("float32", (9, 3))
    compare([product], precision="bfloat16")
    with mock.patch.object(narrowing, "_pays", lambda *_: False), pytest.raises(AssertionError, match="differs"):
        compare([product], precision="bfloat16")
