"""`Network`, its mixins, and the rest of kitchen."""

import pickle
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import estimators as kitchen
from forno import layers, nonlinearities, updates
from tests.api.estimators.networks import NAMES, NUMBERS, Binary, Classifier, Layers, Regressor, X, Y, quick, weights_of


def mixed(*bases, **members):
    return type("Mixed", (*bases, kitchen.Network), members)


def test_parameters_come_from_every_base():
    kind = mixed(kitchen.ElasticNetRegularization, Layers, kitchen.ADADelta, kitchen.ModifiedHuber)
    network = {"random_state": None, "batch_size": 128, "n_epochs": 5, "epoch_callback": None, "batch_callback": None}
    assert kind(rho=0.5, l1_ratio=0.7).get_params() == network | {
        "alpha": 0.01, "l1_ratio": 0.7, "learning_rate": 1, "rho": 0.5, "epsilon": 1e-6
    }  # fmt: skip
    with pytest.raises(TypeError, match="no parameter 'momentum'"):
        kind(momentum=0.9)


@pytest.mark.parametrize(
    ("mixin", "rule", "settings"),
    [
        (kitchen.SGD, updates.sgd, {"learning_rate": 0.3}),
        (kitchen.SGDNesterovMomentum, updates.nesterov_momentum, {"learning_rate": 0.3, "momentum": 0.6}),
        (kitchen.RMSProp, updates.rmsprop, {"learning_rate": 0.01, "rho": 0.6}),
        (kitchen.ADADelta, updates.adadelta, {"learning_rate": 0.3, "rho": 0.6, "epsilon": 1e-3}),
        (kitchen.ADAM, updates.adam, {"learning_rate": 0.01, "beta1": 0.6, "beta2": 0.7, "epsilon": 1e-3}),
    ],
)
def test_each_rule_gets_its_settings(mixin, rule, settings):
    network = mixed(Layers, mixin, kitchen.CategoricalCrossentropy)(n_epochs=0, **settings).fit(X, Y)
    w = forno.shared(np.float32(1))
    ours, expected = network.create_updates(w**4, [w]), rule(w**4, [w], **settings)
    for each in (ours, expected):
        for variable in each:
            variable.set_value(0.5)
    assert_allclose([value.eval() for value in ours.values()], [value.eval() for value in expected.values()], rtol=1e-6)


@pytest.mark.parametrize(
    ("mixin", "share"),
    [(kitchen.L1Regularization, 1), (kitchen.L2Regularization, 0), (kitchen.ElasticNetRegularization, 0.15)],
)
def test_the_penalty_is_divided_by_the_width_and_counts_only_in_training(mixin, share):
    kind = mixed(Layers, kitchen.SGD, kitchen.CategoricalCrossentropy, mixin)
    network = kind(learning_rate=0, alpha=0.5, n_epochs=1).fit(X, Y)
    w = np.concatenate([each.ravel() for each in layers.get_all_param_values(network.output_layer_)[::2]])
    plain = -np.log(network.predict_proba(X)[np.arange(120), Y]).mean()
    assert network.loss(X, Y) == pytest.approx(plain, rel=1e-5)
    penalty = 0.5 * (share * abs(w).sum() + (1 - share) * (w**2).sum()) / 3
    assert network.loss_curve_ == [pytest.approx(plain + penalty, rel=1e-5)]


def test_each_fit_starts_afresh_from_the_random_state():
    network = quick()
    first = weights_of(network.fit(X, NAMES))
    assert_array_equal(weights_of(network.fit(X, NAMES)), first)
    assert network.score(X, NAMES) > 0.95
    assert not np.array_equal(weights_of(network.set_params(random_state=1).fit(X, NAMES)), first)


def test_rows_are_shuffled_and_the_short_batch_is_kept():
    network = quick(batch_size=50, n_epochs=0).fit(X, Y)
    batches = list(network.iter_batches(X, np.arange(120), shuffle=True))
    assert [len(rows) for _, rows in batches] == [50, 50, 20]
    assert np.ptp(batches[0][1]) > 49
    assert all((x == X[rows]).all() for x, rows in batches)
    assert sorted(np.concatenate([rows for _, rows in batches])) == list(range(120))


def test_callbacks_see_the_run_and_can_steer_and_end_it():
    epochs, batches, losses = [], [], []

    def on_epoch(stats):
        epochs.append(stats)
        losses.append(network.loss(X, Y))
        network.learning_rate = 0
        if stats["epoch"] == 3:
            raise StopIteration

    network = quick(n_epochs=None, epoch_callback=on_epoch, batch_callback=batches.append)
    assert network.fit(X, Y) is network
    assert [each["batch_num"] for each in batches] == [1, 2, 3, 4, 5, 6] * 3
    assert epochs[0]["avg_train_loss"] == pytest.approx(np.mean([each["batch_train_loss"] for each in batches[:6]]))
    assert losses[0] == losses[2]
    assert epochs[0]["t_start"] < epochs[2]["t_start"] < datetime.now()
    assert timedelta(0) < epochs[2]["t_epoch"] < epochs[2]["t_total"]


def test_partial_fit_goes_on_through_a_pickle():
    left, pickled = (quick().partial_fit(X, NAMES, classes=["ant", "bee", "cow"]) for _ in range(2))
    pickled = pickle.loads(pickle.dumps(pickled))
    assert_array_equal(*(weights_of(each.partial_fit(X, NAMES)) for each in (left, pickled)))
    assert left.loss_curve_[1] < left.loss_curve_[0]


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize(
    ("y", "shape"),
    [(np.where(X[:, 0] > 0, "yes", "no"), (120, 2)), (X[:, :1] > 0, (120, 2)), (X[:, :3] > 0, (120, 3, 2))],
)
def test_binary_predictions_have_the_shape_of_y(y, shape):
    network = quick(Binary).fit(X, y)
    assert network.predict(X).shape == y.shape
    assert (network.predict(X) == y).mean() > 0.95
    assert_allclose(network.predict_proba(X).sum(axis=-1), np.ones(shape[:-1]), rtol=1e-6)
    assert network.predict_proba(X).shape == shape


def test_modified_huber():
    y = (X[:, 0] > 0).astype(int)
    network = quick(mixed(Layers, kitchen.ADAM, kitchen.ModifiedHuber, last=staticmethod(nonlinearities.sigmoid)))
    z = (2 * network.fit(X, y).predict_proba(X)[:, 1] - 1) * (2 * y - 1)
    assert network.loss(X, y) == pytest.approx(np.mean((1 - z) ** 2), rel=1e-4)
    assert network.classes_.tolist() == [0, 1]


def test_regression_ignores_rows_of_no_weight():
    weights = np.arange(120) % 2
    network = quick(Regressor).fit(X, np.where(weights, NUMBERS, 1e6), sample_weight=weights)
    assert network.score(X, NUMBERS) > 0.9


@pytest.mark.slow
def test_several_inputs_with_dropout_and_scaling_on_a_sparse_one():
    def create_layers(self, X_dim, y_dim, random_state):
        words, score = (layers.InputLayer((None, width)) for width in X_dim)
        net = kitchen.layers.DropoutLayer(kitchen.layers.MulLayer(words), random_state, p=0.1)
        net = layers.DenseLayer(net, 16, W=kitchen.init.GlorotUniform(random_state))
        net = kitchen.layers.CalibrationLayer([score, net])
        return [words, score], layers.DenseLayer(net, y_dim, nonlinearity=nonlinearities.softmax)

    kind = mixed(kitchen.ADAM, kitchen.CategoricalCrossentropy, create_layers=create_layers)
    dense, sparse = (quick(kind, n_epochs=10).fit((each, X[:, 5:]), Y) for each in (X, scipy.sparse.csr_matrix(X)))
    assert_allclose(weights_of(sparse), weights_of(dense), atol=1e-4)
    assert dense.score([X, X[:, 5:]], Y) > 0.9


def test_batches_of_ones_own_feed_training_and_prediction():
    def iter_batches(self, X, y, shuffle=False):
        return ((x / 1000, *rest) for x, *rest in Classifier.iter_batches(self, X, y, shuffle))

    network = quick(type("Scaled", (Classifier,), {"iter_batches": iter_batches})).fit(X * 1000, Y)
    assert network.score(X * 1000, Y) > 0.95
    with pytest.raises(ValueError, match="iter_batches of its own"):
        network.fit(X, Y, sample_weight=np.ones(120))


def test_mistakes_in_a_class_are_named():
    def own_loss(self, x, y):
        return (T.nnet.categorical_crossentropy(layers.get_output(self.output_layer_, x), y).mean(),) * 2

    with pytest.raises(TypeError, match="no create_updates: add an update rule"):
        mixed(Layers, kitchen.SquaredError)().fit(X, Y)
    with pytest.raises(ValueError, match=r"output of shape \(None, 3\), but the layer has \(None, 4\)"):
        type("Wide", (Classifier,), {"get_Xy_dim": lambda *_: (6, 4)})().fit(X, Y)
    with pytest.raises(ValueError, match="create_loss of its own"):
        mixed(Layers, kitchen.SGD, create_loss=own_loss)().fit(X, Y, sample_weight=np.ones(120))
    with pytest.raises(ValueError, match="no callback"):
        quick(n_epochs=None).fit(X, Y)


def test_initialisers_follow_their_random_state():
    init = kitchen.init
    assert_array_equal(init.Normal(3, 2.0)((4,)), np.random.RandomState(3).normal(0, 2, 4).astype("float32"))
    assert_array_equal(init.Uniform(3, range=2)((4,)), np.random.RandomState(3).uniform(-2, 2, 4).astype("float32"))
    assert_array_equal(init.Glorot(init.Normal, 3, gain=2)((4, 5)), init.GlorotNormal(3, 2)((4, 5)))
    assert_array_equal(init.Glorot(init.Uniform, 3)((4, 5)), init.GlorotUniform(3)((4, 5)))


def test_calibration():
    inputs = layers.InputLayer((None,)), layers.InputLayer((None, 6))
    layer = kitchen.layers.CalibrationLayer(inputs, W=np.arange(6.0), b=np.ones)
    expected = X / (1 + np.exp(-np.outer(NUMBERS, np.arange(6)) - 1))
    assert_allclose(layers.get_output(layer, dict(zip(inputs, [NUMBERS, X], strict=True))).eval(), expected)


def test_ngrams():
    def spelt(ngrams):
        return " ".join(map("".join, ngrams))

    assert spelt(kitchen.utils.iter_ngram("abc", 2)) == "ab bc"
    assert spelt(kitchen.utils.iter_ngram("ab", 3, 3, "<", ">")) == "<<a <ab ab> b>>"
    assert spelt(kitchen.utils.iter_ngram_pad("abc", 3, 1, padding="123")) == "a23 b23 ab3 c23 bc3 abc"
    with pytest.raises(ValueError, match="at least 2 items"):
        next(kitchen.utils.iter_ngram_pad("abc", 3, 1))


def test_maxpool_takes_ranges_and_passes_each_gradient_back_once():
    bounds, z = T.lmatrix("bounds"), T.matrix("z")
    pooled = kitchen.text.maxpool(bounds, z)
    f = forno.function([bounds, z], [pooled, T.grad(pooled.sum(), z)])
    scores = [[-3, 1], [-1, 1], [-2, 0], [5, -4]]
    values, gradient = f([[0, 3], [3, 3], [2, 4]], scores)
    assert values.tolist() == [[-1, 1], [0, 0], [5, 0]]
    assert gradient.tolist() == [[0, 1], [1, 0], [0, 1], [1, 0]]
    for bad in ([0, 5], [-1, 2]):
        with pytest.raises(IndexError):
            f([[0, 3], [3, 3], bad], scores)


def test_the_vectoriser_keeps_empty_documents_and_marks_unknown_words():
    vectoriser = kitchen.text.PooledVectorizer(2, 1).fit(["Good film"])
    bounds, ids = vectoriser.transform(["good play", "", "film"])
    assert bounds.tolist() == [[0, 3], [3, 3], [3, 4]]
    words = np.array(vectoriser.get_feature_names())[ids].tolist()
    assert words == [["good", "<place 2>"], ["<place 1>", "<place 2>"], ["good", "<place 2>"], ["film", "<place 2>"]]


def test_a_pooled_network_learns_word_order():
    class Pooled(kitchen.text.PooledNetwork, kitchen.ADAM, kitchen.CategoricalCrossentropy):
        def create_layers(self, X_dim, y_dim, random_state):
            bounds, ids = (layers.InputLayer((None, width), T.imatrix()) for width in X_dim)
            scores = layers.DenseLayer(layers.EmbeddingLayer(ids, 6, 4), 16)
            pooled = kitchen.text.MaxpoolLayer([bounds, scores])
            return [bounds, ids], layers.DenseLayer(pooled, y_dim, nonlinearity=nonlinearities.softmax)

    posts = ["so " * (n % 3) + ["dog bites man", "man bites dog"][n % 2] for n in range(20)]
    features, y = kitchen.text.PooledVectorizer(2).fit_transform(posts), np.arange(20) % 2
    assert quick(Pooled, batch_size=5).fit(features, y, sample_weight=np.arange(20)).score(features, y) == 1


@pytest.mark.slow
def test_forno_run_offers_the_old_names(tmp_path):
    (tmp_path / "old.py").write_text(
        "import kitchen.text, theano.sparse\nfrom kitchen.init import GlorotUniform\n"
        "print(kitchen.Network.__name__, kitchen.layers.MulLayer.__name__, theano.sparse.csr_matrix('x').dtype)"
    )
    result = subprocess.run([sys.executable, "-m", "forno", "run", tmp_path / "old.py"], capture_output=True, text=True)
    assert result.stdout == "Network MulLayer float64\n", result.stderr


def test_any_tensor_function_can_be_pickled_as_a_nonlinearity():
    functions = [each for module in (T, T.nnet) for each in vars(module).values() if callable(each)]
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_a_loss_that_is_no_mean_is_taken_on_all_the_rows():
    class Worst(kitchen.Network, kitchen.SGD, kitchen.SquaredError):
        def create_layers(self, X_dim, y_dim, random_state):
            first = layers.InputLayer((None, X_dim))
            return first, layers.DenseLayer(first, y_dim, nonlinearity=None)

        def create_loss(self, input_var, output_var):
            worst = abs(layers.get_output(self.output_layer_) - output_var).max()
            return worst, worst

    rows = np.random.default_rng(0).normal(size=(50, 4))
    model = Worst(learning_rate=0.01, batch_size=10, n_epochs=1).fit(rows[:, :3], rows[:, 3])
    worst = abs(model.predict(rows[:, :3]) - rows[:, 3]).max()
    assert model.loss(rows[:, :3], rows[:, 3]) == pytest.approx(worst, rel=1e-5)
