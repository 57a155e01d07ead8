"""Objectives, where the conformance cases do not reach."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import nonlinearities, objectives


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


def test_targets_that_do_not_fit_are_refused():
    x, y = T.matrix(), T.vector()
    with pytest.raises(forno.ShapeError, match="flatten a column to compare it with a vector"):
        forno.objectives.squared_error(x, y).eval({x: [[1], [2]], y: [1, 2]})
    assert forno.objectives.squared_error(x, y).eval({x: [[1, 3]], y: [1, 2]}).tolist() == [[0, 1]]
    with pytest.raises(IndexError):
        forno.utils.one_hot([0, -1], 2).eval()
