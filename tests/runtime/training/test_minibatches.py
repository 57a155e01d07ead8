"""`fit`, on a function that shows exactly what it was fed."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support.diary import diary
from tests.support.signals import signalled


def data(rows, width=3):
    """Each row sums to its label, which is its number."""
    x = np.zeros((rows, width), "float32")
    x[:, -1] = np.arange(rows)
    return x, np.arange(rows, dtype="int32")


def order(*arguments, **options):
    f = diary()
    f.fit(*arguments, progress=False, **options)
    return f.seen()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("batch_size", "width"), [(1, 3), (7, 1), (7, 2), (100, 3), (50, 999), (101, 3), (500, 3)])
def test_every_row_is_used_once_an_epoch_and_weighs_the_same(batch_size, width, shuffle):
    f = diary()
    history = f.fit(*data(101, width), 2, batch_size=batch_size, epochs=3, shuffle=shuffle, progress=False)
    sizes = np.diff([*range(0, 101, batch_size), 101])
    np.testing.assert_allclose(history, [[100, (sizes**2).sum() / 101]] * 3, rtol=1e-12)
    epochs = np.reshape(f.seen(), (3, 101))
    assert (np.sort(epochs) == np.arange(101)).all()
    assert len({tuple(epoch) for epoch in epochs} - {tuple(range(101))}) == (3 if shuffle else 0)


def test_a_seed_fixes_the_order_whatever_the_batch_size():
    first = order(*data(50), seed=1, epochs=2)
    assert first == order(*data(50), seed=1, epochs=2, batch_size=3)
    assert first != order(*data(50), seed=2, epochs=2)
    assert order(*data(50)) != order(*data(50))


def test_every_order_is_as_likely():
    _, counts = np.unique(np.reshape(order(*data(3), epochs=1200, seed=0), (-1, 3)), axis=0, return_counts=True)
    assert len(counts) == 6
    assert np.abs(counts - 200).max() < 50


def test_pandas_is_read_by_position():
    x, labels = data(9)
    backwards = np.arange(9)[::-1]
    f = diary()
    history = f.fit(pd.DataFrame(x, backwards), pd.Series(labels, backwards), epochs=1, shuffle=False, progress=False)
    assert (f.seen(), history[0][0]) == (list(range(9)), 4)


def test_a_scalar_may_be_fed_row_by_row():
    history = diary(keys=["sum", "rows"]).fit(*data(3), scale=[5, 6, 7], batch_size=1, epochs=1, progress=False)
    assert history == [{"sum": pytest.approx((6 + 14) / 3), "rows": 1}]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((data(5)[0], data(6)[1]), {}, ValueError, "'x' has 5, 'labels' has 6"),
        (data(0), {}, ValueError, "no rows"),
        (data(5)[:1], {}, TypeError, "no value for 'labels'"),
        ((*data(5), np.ones(5)), {}, ValueError, "'scale' takes 0 dimensions.*batch_size=1"),
        (data(5), {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        (data(5), {"batch_size": 2.5}, TypeError, "batch_size must be a whole number"),
        (data(5), {"epochs": -1}, ValueError, "epochs must be at least 0"),
        (data(5), {"seed": "a"}, TypeError, "seed must be a whole number"),
        (data(5), {"epoch": 3}, TypeError, "'epoch' is no input of diary, nor one of fit's options"),
    ],
)
def test_bad_requests_are_refused_before_any_step(arguments, options, error, message):
    f = diary()
    with pytest.raises(error, match=message):
        f.fit(*arguments, **options)
    assert f.seen() == []


def test_a_bad_label_stops_before_its_batch():
    f, (x, labels) = diary(), data(40)
    labels[33] = 1234
    with pytest.raises(IndexError, match="index 1234"):
        f.fit(x, labels, batch_size=10, shuffle=False, progress=False)
    assert f.seen() == list(range(30))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_a_non_finite_output_stops_at_its_batch_and_undoes_the_epoch(value, word):
    f, (x, labels) = diary(), data(100)
    x[33] = value
    with pytest.raises(FloatingPointError, match=f"sums turned {word} in batch 4 of epoch 1"):
        f.fit(x, labels, batch_size=10, shuffle=False, progress=False)
    assert f.seen() == []


def test_ctrl_c_ends_a_fit_and_the_function_goes_on():
    f = diary()
    with signalled(), pytest.raises(KeyboardInterrupt):
        f.fit(*data(1000, 1000), epochs=10**9, progress=False)
    assert f.fit(*data(11), epochs=1, progress=False) == [[5, 11]]


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_goes_to_standard_error(monkeypatch, capsys, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    diary().fit(*data(11), epochs=3, progress=False)
    assert stream.getvalue() == ""
    diary().fit(*data(11), epochs=3)
    assert f"epoch 3/3 [{'#' * 20}] 100%  sums 5  rows 11" in stream.getvalue()
    assert stream.getvalue().startswith("\r") == terminal
    assert stream.getvalue().endswith("\n")
    assert capsys.readouterr().out == ""
