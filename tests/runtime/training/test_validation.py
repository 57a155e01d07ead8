"""Validation reports what the function gives on the whole set."""

import importlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno import layers, objectives
from forno.codegen.target import host_families
from forno.dsl.computation import Computation
from forno.dsl.evaluate import evaluate
from forno.dsl.rows import Kind, Rows
from forno.dsl.splitting import split
from forno.dsl.stability import stabilise
from forno.runtime.values.errors import ShapeError
from tests.support.cases import CASES

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(47, 6)) * (RNG.random((47, 6)) < 0.6)).astype("float32")
Y = RNG.choice(3, 47, p=[0.8, 0.1, 0.1]).astype("int32")
W = RNG.normal(size=(6, 3)).astype("float32")


def figures(function, *data, **options):
    """A function with no updates can stand as the training function too."""
    training = {"batches": data[0]} if callable(data[0]) else {}
    options |= {"epochs": 1, "validation": (function, *data), "progress": False, "guard": False}
    return function.fit(*(() if training else data), **training, **options).validation[0]


def assert_whole(got, function, *data):
    assert got == pytest.approx({name: each.mean() for name, each in function(*data).items()}, rel=1e-5, abs=1e-6)


def reductions(x, y):
    scores = T.nnet.softmax(T.dot(x, forno.shared(W, "W")))
    losses, guesses = objectives.categorical_crossentropy(scores, y), scores.argmax(1)
    confusion = T.inc_subtensor(T.zeros((3, 3))[y, guesses], 1)
    return {
        "losses": losses,
        "sum": losses.sum(),
        "worst": losses.max(),
        "rms": T.sqrt(T.sqr(losses).mean()),
        "masked": (losses * (y > 0)).sum() / (y > 0).sum(),
        "variance": losses.var(),
        "macro recall": T.diagonal(confusion) / confusion.sum(1),
    }


def rankings(x, y):
    score = T.dot(x, forno.shared(W, "W"))[:, 0]
    pairs = (y[:, None] > 0) & T.eq(y[None, :], 0)
    auc = ((score[:, None] > score[None, :]) & pairs).sum() / pairs.sum()
    return {"auc": auc, "steps": abs(score[1:] - score[:-1]), "best": score.argmax()}


def in_batches(x):
    return lambda epoch: ((x[start : start + 15], Y[start : start + 15]) for start in range(0, 47, 15))


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [reductions, rankings])
@pytest.mark.parametrize("sparse", [False, True])
def test_arrays_and_batches_give_the_whole_sets_values(outputs, sparse):
    x, y = forno.sparse.csr_matrix("x") if sparse else T.matrix("x"), T.ivector("y")
    function, data = forno.function([x, y], outputs(x, y)), scipy.sparse.csr_matrix(X) if sparse else X
    assert_whole(figures(function, data, Y), function, data, Y)
    assert_whole(figures(function, in_batches(data)), function, data, Y)


def test_on_a_device():
    x, y = T.matrix("x"), T.ivector("y")
    function = forno.function([x, y], {"spread": (x[:, 0] * y).std()}, device="cuda-emulator")
    assert_whole(figures(function, X, Y), function, X, Y)


@pytest.mark.slow
@pytest.mark.cpu
def test_in_a_package(tmp_path, monkeypatch):
    x, y, entries = T.matrix("x"), T.ivector("y"), forno.sparse.csr_matrix("entries")
    functions = {
        "reductions": forno.function([x, y], reductions(x, y)),
        "steps": forno.function([entries, y], {"steps": rankings(entries, y)["steps"]}, on_unused_input="ignore"),
    }
    forno.compile(functions, tmp_path / "judges", target=host_families()[0], quiet=True)
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("judges")
    assert list(package.functions) == list(functions)
    for name, function in package.functions.items():
        assert_whole(figures(function, X, Y), functions[name], X, Y)
        assert_whole(figures(function, in_batches(X)), functions[name], X, Y)


def test_scalars_defaults_and_batch_numbers():
    x, i, scale, shift = T.matrix("x"), T.lscalar("i"), T.scalar("scale"), T.vector("shift")
    spread = {"spread": (x + shift).std() * scale}
    function = forno.function([x, scale, forno.In(shift, value=X[0])], spread)
    assert_whole(figures(function, X, 3), function, X, 3)
    givens = {x: forno.shared(X)[20 * i : 20 * i + 20], shift: X[0], scale: 3}
    assert_whole(figures(forno.function([i], spread, givens=givens), np.arange(3)), function, X, 3)


def test_functions_that_cannot_take_the_whole_set():
    sample, x = T.vector("sample"), T.matrix("x")
    assert figures(forno.function([sample], sample.max()), X) == pytest.approx(X.max(1).mean())
    row = T.row("row")
    assert figures(forno.function([row], row.max()), X, batch_size=1) == pytest.approx(X.max(1).mean())
    number, stored = T.lscalar("number"), forno.shared(X)
    last = forno.scan(lambda entry, total: total + entry, stored[number], np.float32(0))[0][-1]
    assert figures(forno.function([number], last**2), np.arange(47)) == pytest.approx(np.mean(X.sum(1) ** 2))
    tens = forno.function([x], T.dot(x.reshape((10, -1)), W).max())
    assert figures(tens, X[:40], batch_size=10) == pytest.approx((X[:40] @ W).max())
    halves = forno.function([x], x.reshape((2, -1)).max(1))
    assert figures(halves, X[:40], batch_size=10) == pytest.approx(X[:40].reshape(2, -1).max(1).mean())


def test_a_function_that_takes_only_the_whole_set():
    x = T.matrix("x")
    weighted = forno.function([x], (x[:, 0] * forno.shared(X[:, 1])).sum())
    history = forno.function([x], x.sum()).fit(X, epochs=1, validation=(weighted, X), progress=False)
    assert history.validation == pytest.approx([X[:, 0] @ X[:, 1]], rel=1e-5)


def test_batches_that_make_no_whole_are_refused():
    x = T.matrix("x")
    last_state = forno.scan(lambda row, total: total / 2 + row, x, T.zeros_like(x[0]))[0][-1]
    with pytest.raises(ValueError, match="loops over the first axis"):
        figures(forno.function([x], last_state), lambda epoch: [X, X])
    with pytest.raises(ValueError, match=r"shape \(6,\) in one batch and \(5,\) in another"):
        figures(forno.function([x], x.max(0)), lambda epoch: [X, X[:, 1:]])
    assert figures(forno.function([x], x.max()), lambda epoch: [X, X[:, 1:] + 9]) == pytest.approx(X[:, 1:].max() + 9)


@pytest.mark.cpu
def test_memory_does_not_grow_with_the_set():
    x, rows = T.vector("x"), RNG.normal(size=20_000).astype("float32")
    wide = T.tanh(x[:, None] * np.linspace(0, 1, 500, dtype="float32"))
    function = forno.function([x], (wide - wide.mean(0)).max(0) / wide.std())
    figures(function, rows[:100])
    tracemalloc.start()
    figures(function, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) * 500 * 4 / 10


def image(x):
    return layers.InputLayer((None, 1, 2, 3), x.reshape((-1, 1, 2, 3)))


def sequence(x):
    return layers.InputLayer((None, 3, 2), x.reshape((x.shape[0], 3, -1)))


NETWORKS = {
    "convolution": lambda x: layers.MaxPool2DLayer(layers.batch_norm(layers.Conv2DLayer(image(x), 2, 3, pad=1)), 2),
    "transposed": lambda x: layers.TransposedConv2DLayer(image(x), 2, 2, stride=2),
    "lstm": lambda x: layers.LSTMLayer(sequence(x), 4, backwards=True),
    "gru": lambda x: layers.GRULayer(sequence(x), 4, only_return_final=True),
    "recurrent": lambda x: layers.RecurrentLayer(sequence(x), 4),
    "attention": lambda x: layers.MultiHeadAttentionLayer(layers.LayerNormLayer(sequence(x)), num_heads=2),
    "embedding": lambda x: layers.EmbeddingLayer(layers.InputLayer((None, 6), T.cast(x > 0, "int32")), 2, 3),
}


def by_passes(computation, *data, size=20):
    """The figures by the reference evaluator, and the rules used. Arrays as long as the first go in batches."""
    rows, totals = len(data[0]), []
    roles = [Rows(0) if each.shape[:1] == (rows,) else Kind.COMMON for each in data]
    found = split(computation, dict(zip(computation.inputs, roles, strict=True)))
    batches = [
        [x if role is Kind.COMMON else x[start : start + size] for x, role in zip(data, roles, strict=True)]
        for start in range(0, rows, size)
    ]

    def run(part, arguments):
        return evaluate(stabilise(part.outputs), dict(zip(part.inputs, arguments, strict=True)))

    if found.method == "mean":
        means = [[each.mean(dtype="float64") for each in run(computation, batch)] for batch in batches]
        return np.average(means, 0, [len(batch[0]) for batch in batches]), set()
    for each in found.passes:
        results = [run(each.computation, [(batch + totals)[i] for i in each.operands]) for batch in batches]
        for (rule, axis), parts in zip(each.rules, zip(*results, strict=True), strict=False):
            total = np.concatenate(parts, axis) if rule == "join" else getattr(np, rule)(parts, 0)
            totals.append(np.asarray(total, parts[0].dtype))
    return results[0], {rule for each in found.passes for rule, _ in each.rules}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_case_of_the_tensor_library():
    compared = 0
    for case in CASES:
        result, values = case.graph()
        if isinstance(result, T.TensorVariable) and values and (data := list(values.values()))[0].shape[:1] > (2,):
            computation = Computation(tuple(values), (result,), ())
            expected = evaluate(stabilise([result]), values)[0].mean(dtype="float64")
            try:
                (got,), _ = by_passes(computation, *data, size=2)
            except ShapeError:  # the case fixes its number of rows, so it is called whole
                continue
            np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-9, err_msg=str(case))
            compared += 1
    assert compared >= 180


@pytest.mark.parametrize("name", NETWORKS)
def test_usual_networks_go_batch_by_batch(name):
    x = T.matrix("x")
    output = layers.get_output(NETWORKS[name](x), deterministic=True)
    losses = objectives.categorical_crossentropy(T.nnet.softmax(output), T.argmin(output, -1))
    means = forno.function([x], [output, losses.mean() * 2 + 1]).computation
    assert split(means, {x: Rows(0)}).method == "mean"
    (got,), rules = by_passes(forno.function([x], losses.std()).computation, X)
    assert "join" not in rules
    assert got == pytest.approx(losses.std().eval({x: X}), rel=1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.sum() / x.shape[0] ** 2,
        lambda x: x / x.shape[0],
        lambda x: x * T.arange(x.shape[0])[:, None],
        lambda x: x.T.reshape((-1,))[::5],
        lambda x: x.reshape((-1, 2)).prod(1).min(),
        lambda x: T.dot(x.T, x) ** 2,
        lambda x: T.dot(x, x.T) ** 2,
        lambda x: T.nnet.softmax(x.T) ** 2,
        lambda x: T.cumsum(x, 0),
        lambda x: T.sort(x[:, 0])[x.shape[0] // 2],
        lambda x: T.sort(x, 1)[:, 1].max(),
        lambda x: x[x > 0].mean(),
        lambda x: T.ones((x.shape[0] // 3,)).sum() + x.max(),
        lambda x: T.concatenate([x, x[:3]]).mean(),
        lambda x: x[T.cast(abs(x[:, 0]) * 9, "int32")],
        lambda x: T.extra_ops.bincount(T.cast(abs(x[:, 0]) * 3, "int32")) ** 2,
        lambda x: T.set_subtensor(x[0], 9).mean(),
        lambda x: T.logsumexp(x * 100),
        lambda x: T.grad(T.tanh(x).mean(), x),
        lambda x: forno.scan(lambda column, state: state + column - column.mean(), x.T, x[:, 0])[0] ** 2,
    ],
)
def test_formulas_that_mix_rows(formula):
    x = T.matrix("x")
    (got,), _ = by_passes(forno.function([x], formula(x)).computation, X)
    assert got == pytest.approx(formula(x).eval({x: X}).mean(), rel=1e-4)
