import re

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, updates

pytestmark = pytest.mark.cpu


def test_profile_names_the_layers_and_leaves_the_model_alone():
    x = T.matrix("x")
    net = layers.DenseLayer(layers.InputLayer((None, 300), x), 200, name="hidden")
    loss = layers.get_output(net).sum()
    train = forno.function([x], loss, updates=updates.sgd(loss, [net.W], 0.1))
    before = net.W.get_value()
    report = train.profile(np.ones((100, 300), "float32"), seconds=0.01)
    np.testing.assert_array_equal(net.W.get_value(), before)
    rows = re.findall(r"^ +\d+ +([\d.]+) +([\d.]+)% +([\d.]+)? .*hidden", report, re.MULTILINE)
    products = [(float(time), float(rate)) for time, _, rate in rows if rate]
    assert len(products) == 2
    for microseconds, rate in products:
        assert abs(microseconds * rate * 1000 - 2 * 100 * 300 * 200) <= microseconds * 50 + rate * 5  # as printed


def test_profile_covers_both_halves_of_a_function_whose_shape_depends_on_data():
    x = T.vector("x")
    report = forno.function([x], T.exp(x[x > 0])).profile(np.arange(-3, 4, dtype="float32"), seconds=0)
    assert report.count("GFLOP/s") == 2
