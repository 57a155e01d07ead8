"""`MLPClassifier` and `MLPRegressor`, against scikit-learn's. Unshuffled, the two take the same steps."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from forno import estimators
from forno.estimators import MLPClassifier
from tests.api.estimators.networks import NAMES, NUMBERS, X, Y

SMALL = {"hidden_layer_sizes": (8,), "batch_size": 25, "max_iter": 8, "shuffle": False, "random_state": 0, "alpha": 0.3}
SGD = {"solver": "sgd", "learning_rate_init": 0.1}
WEIGHTS = np.linspace(0.5, 2, len(X))


def both(kind, **options):
    return [getattr(module, kind)(**SMALL | options) for module in (estimators, neural_network)]


def assert_same(ours, theirs):
    assert (ours.n_iter_, ours.t_, ours.n_outputs_) == (theirs.n_iter_, theirs.t_, theirs.n_outputs_)
    assert (ours.n_layers_, ours.out_activation_) == (theirs.n_layers_, theirs.out_activation_)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-9)
    for mine, reference in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        assert_allclose(mine, reference, rtol=1e-8, atol=1e-11, strict=True)
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-8, strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-8, strict=True)


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        ("MLPClassifier", NAMES, {}),
        ("MLPClassifier", Y, {"tol": 0.5, "n_iter_no_change": 2}),
        ("MLPClassifier", Y, SGD | {"learning_rate": "invscaling"}),
        ("MLPClassifier", Y, SGD | {"learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1, "max_iter": 40}),
        ("MLPClassifier", Y > 0, SGD | {"nesterovs_momentum": False, "activation": "logistic"}),
        ("MLPClassifier", (X[:, :3] > 0).astype(int), {"activation": "tanh", "hidden_layer_sizes": (5, 4)}),
        ("MLPRegressor", X[:, :2], SGD | {"hidden_layer_sizes": ()}),
        ("MLPRegressor", Y, {"loss": "poisson", "activation": "identity"}),
    ],
)
def test_the_steps_are_scikit_learns(kind, y, options):
    assert_same(*(each.fit(X, y) for each in both(kind, **options)))


def test_weights_and_sparse_rows_mean_the_same():
    assert_same(*(each.fit(scipy.sparse.csc_matrix(X), Y, sample_weight=WEIGHTS) for each in both("MLPClassifier")))


def test_early_stopping_keeps_the_best_epoch():
    options = {"early_stopping": True, "n_iter_no_change": 3, "max_iter": 100, "learning_rate_init": 0.03}
    ours, theirs = (each.fit(X, Y) for each in both("MLPClassifier", **options))
    assert_same(ours, theirs)
    assert ours.validation_scores_ == theirs.validation_scores_
    assert ours.n_iter_ < 100


def test_partial_fit_keeps_the_optimiser_even_through_a_pickle():
    ours, theirs = both("MLPClassifier")
    for rows in (Y < 2, Y > 0, Y < 3):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], Y[rows], classes=[2, 1, 0])))
        theirs.partial_fit(X[rows], Y[rows], classes=[0, 1, 2])
    assert_same(ours, theirs)


def test_a_warm_start_keeps_the_weights_and_restarts_the_optimiser():
    assert_same(*(each.fit(X, Y).fit(X, Y) for each in both("MLPClassifier", warm_start=True)))


def test_edits_to_the_coefficients_count():
    pair = [each.fit(X, Y) for each in both("MLPClassifier")]
    for each in pair:
        each.coefs_[0][2] = 0
        each.coefs_[1] = each.coefs_[1] * 2
        each.intercepts_ = [np.ones(8), np.arange(3.0)]
    assert_same(*pair)
    with pytest.raises(ValueError, match="coefs_ must be arrays of shapes"):
        pair[0].coefs_ = [np.ones(3)]


def test_a_model_that_inherits_a_dead_ones_graphs_is_as_new():
    first = MLPClassifier(**SMALL).fit(X, Y)
    other = MLPClassifier(**SMALL | {"alpha": 2, "beta_1": 0.5, "learning_rate_init": 0.1}).fit(-X, NAMES)
    graphs, coefs = other._model.graphs, other.coefs_
    kept = [each.copy() for each in coefs]
    del other
    heir = MLPClassifier(**SMALL).fit(X, Y)
    assert heir._model.graphs is graphs
    assert_array_equal(heir.predict_proba(X), first.predict_proba(X))
    np.testing.assert_equal(coefs, kept)


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(8\)"):
        MLPClassifier(**SMALL).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"solver": "lbfgs"}, Y, "solver in .'adam', 'sgd'., but not 'lbfgs'"),
        ({"alpha": -1}, Y, "alpha == -1"),
        ({"hidden_layer_sizes": (3, 0)}, Y, "hidden_layer_sizes == 0"),
        ({"warm_start": True, "hidden_layer_sizes": 9}, Y, "cannot change hidden_layer_sizes"),
        ({"warm_start": True}, Y % 2, "classes of the earlier fit"),
        ({}, NUMBERS, "Unknown label type"),
        ({}, Y[1:], "120 and 119"),
    ],
)
def test_a_refused_fit_leaves_the_earlier_one(options, y, message):
    model = MLPClassifier(**SMALL).fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X if options else X[:, :4], y)
    assert_array_equal(model.predict_proba(X), before)


def test_partial_fit_knows_its_classes():
    model = MLPClassifier(**SMALL)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, Y)
    with pytest.raises(ValueError, match="label 3, which is not among"):
        model.partial_fit(X, Y, classes=[0, 1, 2]).partial_fit(X, Y + 1)


def test_no_rows_and_many_rows_are_predicted():
    model = MLPClassifier(**SMALL).fit(X, NAMES)
    assert model.predict_proba(X[:0]).shape == (0, 3)
    assert_array_equal(model.predict(np.tile(X, (70, 1))), np.tile(model.predict(X), 70))


def test_a_dense_array_of_nearly_all_zeros_goes_the_sparse_way():
    thin = scipy.sparse.random(50, 1000, 0.01, "csr", random_state=0)
    dense, sparse = (MLPClassifier(**SMALL).fit(each, Y[:50]) for each in (thin.toarray(), thin))
    assert_array_equal(dense.predict_proba(thin.toarray()), sparse.predict_proba(thin))
    assert all(function.parameters[0].sparse for function in dense._model._functions.values())
