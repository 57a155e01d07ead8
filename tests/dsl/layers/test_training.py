"""Objectives and update rules, where the conformance cases do not reach."""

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


@pytest.mark.parametrize("loss", ["squared_error", "huber_loss", "binary_crossentropy", "binary_hinge_loss"])
def test_a_column_and_a_vector_never_make_a_table(loss):
    column, matrix, vector = T.col(), T.matrix(), T.vector()
    values = {column: [[0.2], [0.7], [0.4]], matrix: [[0.2], [0.7], [0.4]], vector: [0, 1, 1]}
    objective = getattr(objectives, loss)
    assert objective(column, vector).eval({column: values[column], vector: values[vector]}).shape == (3, 1)
    with pytest.raises(forno.ShapeError):
        objective(matrix, vector).eval({matrix: values[matrix], vector: values[vector]})


def test_label_smoothing_mixes_the_targets_and_stays_finite():
    logits, labels = np.array([[300.0, 0.0, -300.0], [0.5, 1.0, 2.0]]), np.array([2, 0])
    z = T.dmatrix()
    loss = objectives.categorical_crossentropy(nonlinearities.softmax(z * 3), labels, label_smoothing=0.3)
    log_p = logits * 3 - np.logaddexp.reduce(logits * 3, axis=1, keepdims=True)
    np.testing.assert_allclose(loss.eval({z: logits}), -((0.7 * np.eye(3)[labels] + 0.1) * log_p).sum(1))


def test_a_weight_of_zero_masks_nan():
    loss = T.dvector()
    total = objectives.aggregate(loss, np.array([1.0, 0.0, 3.0]), "normalized_sum")
    assert total.eval({loss: [2, np.nan, 6]}) == 5


@pytest.mark.parametrize("objective", ["categorical_crossentropy", "multiclass_hinge_loss"])
@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_refused(objective, label):
    with pytest.raises(IndexError):
        getattr(objectives, objective)(np.full((2, 3), 1 / 3), np.array([0, label])).eval()


def test_gelu_and_silu():
    special = pytest.importorskip("scipy.special")
    x = np.array([-30, -3, -0.5, 0, 0.5, 3, 30.0])
    np.testing.assert_allclose(nonlinearities.gelu(T.constant(x)).eval(), x * special.ndtr(x), rtol=1e-11)
    np.testing.assert_allclose(nonlinearities.silu(T.constant(x)).eval(), x * special.expit(x), rtol=1e-12)


@pytest.mark.parametrize("rows", [(4,), (2, 2)])
@pytest.mark.parametrize(
    "loss",
    [
        lambda p: objectives.categorical_crossentropy(p, T.zeros_like(p[..., 0], "int32")),
        lambda p: objectives.categorical_crossentropy(p, T.zeros_like(p[..., 0], "int32"), label_smoothing=0.1),
        lambda p: objectives.categorical_crossentropy(p, T.ones_like(p) / 2),
        lambda p: objectives.multiclass_hinge_loss(p, T.zeros_like(p[..., 0], "int32")),
        lambda p: objectives.squared_error(p, 1).sum(-1),
    ],
)
def test_scores_under_a_weight_of_zero_get_a_gradient_of_zero(loss, rows):
    scores = T.constant(np.reshape([[1, 2], [np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]], (*rows, 2)))
    cost = objectives.aggregate(loss(nonlinearities.softmax(scores)), np.reshape([1, 0, 0, 0], rows))
    slopes = T.grad(cost, scores).eval().reshape(4, 2)
    assert np.isfinite(cost.eval()) and np.isfinite(slopes).all()
    assert slopes[0].all() and not slopes[1:].any()


def test_losses_between_bytes_do_not_wrap():
    pair = np.uint8([1]), np.uint8([31])
    assert [loss(*pair).eval() for loss in (objectives.squared_error, objectives.huber_loss)] == [900, 29.5]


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
    with pytest.raises((TypeError, ValueError), match=rf"test_training.py:\d+: .*{words}"):
        build(forno.shared(np.ones(2)))
