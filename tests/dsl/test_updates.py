"""Update rules, where the conformance cases do not reach."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, regularization, updates
from forno.dsl.graph import toposort

RULES = ["sgd", "momentum", "nesterov_momentum", "adagrad", "rmsprop", "adadelta", "adam", "adamw", "amsgrad", "adamax"]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("rate", [0.1, 1, np.float64(0.1)])
def test_a_float32_step_holds_no_float64(rule, rate):
    net = layers.batch_norm(layers.DenseLayer(layers.DropoutLayer(layers.InputLayer((None, 4))), 3))
    net = layers.DenseLayer(net, 2, nonlinearity=nonlinearities.softmax)
    loss = objectives.categorical_crossentropy(layers.get_output(net), T.ivector(), label_smoothing=0.1).mean()
    loss += 1e-4 * regularization.regularize_network_params(net, regularization.l2)
    changes = getattr(updates, rule)(loss, layers.get_all_params(net, trainable=True), rate)
    assert [node for node in toposort(changes.values()) if node.dtype == "float64" and node.ndim] == []
    assert all(variable.type == value.type for variable, value in changes.items())


@pytest.mark.parametrize("rule", RULES)
def test_a_rate_that_is_a_variable_does_not_widen_the_step(rule):
    w = forno.shared(np.ones(2, "float32"))
    changes = getattr(updates, rule)((w * w).sum(), [w], forno.shared(np.float64(0.1)))
    assert {value.dtype for value in changes.values()} == {"float32"}


def test_an_optimisers_state_is_named_after_its_parameter():
    w = forno.shared(np.ones(2), "hidden.W")
    assert [each.name for each in updates.momentum(w.sum(), [w], 0.1)] == ["hidden.W", "hidden.W.velocity"]


def test_adamw_decays_apart_from_the_gradient():
    w = forno.shared(np.array([2.0, -4.0]))
    after = updates.adamw([T.constant(np.array([3.0, 0.0]))], [w], 0.1, weight_decay=0.5)[w].eval()
    np.testing.assert_allclose(after, [2 * 0.95 - 0.1, -4 * 0.95], rtol=1e-6)


def test_parameters_must_be_a_list_of_shared_variables():
    w, x = forno.shared(np.ones(2)), T.vector("x")
    with pytest.raises(TypeError, match="put a single one in a list"):
        updates.sgd(w.sum(), w, 0.1)
    with pytest.raises(ValueError, match="only shared variables"):
        updates.sgd(x.sum(), [x], 0.1)
    with pytest.raises(ValueError, match="2 gradients for 1 parameters"):
        updates.sgd([w, w], [w], 0.1)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda w: updates.sgd([w], [w], None), "not None"),
        (lambda w: updates.adam([w], [w], beta2=1), "beta2 must be at least 0 and below 1"),
        (lambda w: updates.adamax([w], [w], beta1=9), "beta1 must be"),
        (lambda w: updates.rmsprop([w], [w], rho=-0.9), "rho must be"),
        (lambda w: updates.total_norm_constraint([w], -1), "max_norm must be at least 0"),
        (lambda w: layers.get_output(layers.InputLayer((2,), w), {w: -w}), "must be layers"),
        (lambda w: layers.batch_norm(layers.RecurrentLayer((None, 2, 2), 2)), "does not end in its bias"),
    ],
)
def test_a_setting_that_would_spoil_training_is_refused(build, words):
    with pytest.raises((TypeError, ValueError), match=rf"test_updates.py:\d+: .*{words}"):
        build(forno.shared(np.ones(2)))
