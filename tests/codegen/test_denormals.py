"""Compiled code, `eval` and `find_nan` agree on numbers below the smallest normal one."""

import numpy as np
import pytest

import forno
import forno.tensor as T

P = np.array([0, 0.25, 0.75])


def summed_by_steps(p, tiny):
    return forno.scan(lambda each, total: total + T.log(each + tiny), p, p.sum())[0][-1]


GUARDED = {
    "entropy": (lambda p, tiny: -(p * T.log(p + tiny)).sum(), lambda p, tiny: -(p * np.log(p + tiny)).sum()),
    "maximum": (lambda p, tiny: T.log(T.maximum(p, tiny)), lambda p, tiny: np.log(np.maximum(p, tiny))),
    "clip": (lambda p, tiny: T.log(T.clip(p, tiny, 1)[::-1]), lambda p, tiny: np.log(np.clip(p, tiny, 1)[::-1])),
    "quotient": (lambda p, tiny: p / (T.sqrt(p) + tiny), lambda p, tiny: p / (np.sqrt(p) + tiny)),
    "gradient": (
        lambda p, tiny: forno.grad((p * T.log(p + tiny)).sum(), p),
        lambda p, tiny: np.log(p + tiny) + p / (p + tiny),
    ),
    "scan": (summed_by_steps, lambda p, tiny: 1 + np.log(p + tiny).sum()),
}


def all_ways(p, expression, value):
    f = forno.function([p], expression)
    return f(value), expression.eval({p: value}), f.find_nan(value)


@pytest.mark.parametrize("tiny", [1e-38, 1e-44])
@pytest.mark.parametrize("name", GUARDED)
def test_a_denormal_float32_constant_keeps_its_value(name, tiny):
    p, (ours, reference) = T.fvector(), GUARDED[name]
    compiled, evaluated, finding = all_ways(p, ours(p, tiny), P.astype("float32"))
    expected = reference(P, float(np.float32(tiny)))
    assert (compiled.dtype, evaluated.dtype, finding) == ("float32", "float32", None)
    np.testing.assert_allclose([compiled, evaluated], [expected, expected], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", GUARDED)
def test_a_denormal_float64_constant_guards_as_the_smallest_normal_number(name):
    p, (ours, reference) = T.dvector(), GUARDED[name]
    compiled, evaluated, finding = all_ways(p, ours(p, 1e-308), P)
    expected = reference(P, np.finfo("float64").tiny)
    assert finding is None
    np.testing.assert_allclose([compiled, evaluated], [expected, expected], rtol=1e-12)


def test_a_denormal_factor_scales_a_large_number():
    x = T.fvector()
    compiled, evaluated, _ = all_ways(x, x * 1e-40, np.float32([1e30]))
    np.testing.assert_allclose([compiled, evaluated], 1e-10, rtol=1e-4)


@pytest.mark.cpu
@pytest.mark.parametrize(("formula", "value"), [(T.log, 1e-40), (lambda x: T.log(x * x), 1e-20)])
def test_any_other_denormal_number_is_zero_everywhere(formula, value):
    x = T.fvector()
    compiled, evaluated, finding = all_ways(x, formula(x), np.float32([value]))
    assert compiled == evaluated == -np.inf
    assert finding.node.op.label == "log"
