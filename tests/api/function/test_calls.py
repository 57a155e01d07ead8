"""What a function takes and returns, and what a bad call does."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from tests.api.function.perceptron import X, Y, expected_scores, perceptron, state


def test_outputs_come_in_the_form_asked_for():
    x = T.dscalar("x")
    assert type(forno.function([x], forno.Out(x * 2))(3)) is np.ndarray
    assert forno.function([x], (x * 2,))(3) == [6]
    assert forno.function([x], {"twice": x * 2})(3) == {"twice": 6}
    assert forno.function([x], on_unused_input="ignore")(3) == []


def test_keywords_and_defaults():
    x, y = T.dscalar("x"), T.dscalar("y")
    f = forno.function([x, forno.In(y, "less", 10)], x - y, name="gap")
    assert [f(1), f(1, 2), f(1), f(less=3, x=7)] == [-9, -1, -9, 4]
    with pytest.raises(TypeError, match="function 'gap' got no value for 'x'"):
        f(less=1)


def test_inputs_must_be_a_list_of_variables():
    x = T.vector("x")
    with pytest.raises(TypeError, match=r"test_calls.py:\d+: .* must be a list"):
        forno.function(x, x)
    with pytest.raises(TypeError, match="must be a symbolic variable, not ndarray"):
        forno.function([X], x)


@pytest.mark.cpu
def test_the_usual_call_runs_no_python():
    train, frames = perceptron().train, []
    calls = [(X[:20], Y[:20]), (X[:9].astype("float64"), Y[:9].astype("int64"))]
    train(*calls[0])
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    for arguments in calls:
        train(*arguments)
    sys.setprofile(None)
    assert frames == []


def test_any_form_of_the_same_numbers_gives_the_same_bits_from_one_program(tmp_path):
    predict, x = perceptron().predict, X[:20]
    np.save(tmp_path / "x.npy", x)
    unaligned = np.frombuffer(b"." + x.tobytes(), "float32", offset=1).reshape(x.shape)
    forms = [
        np.repeat(x, 2, axis=0)[::2],
        x[::-1, ::-1].copy()[::-1, ::-1],
        np.asfortranarray(x),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        unaligned,
        x.astype(">f4"),
        x.astype("float64"),
        x.tolist(),
        pd.DataFrame(x, index=np.arange(20)[::-1]),
    ]
    for form in forms:
        assert_array_equal(predict(form), predict(x), strict=True)
    assert predict.compile_count == 1


@pytest.mark.parametrize("rows", [2, 1000])
def test_a_frame_may_have_columns_of_any_numeric_dtypes(rows):
    x = T.dmatrix("x")
    same, frame = forno.function([x], x + 0), pd.DataFrame({"type": True, "b": range(rows), "c": 0.5})
    frame["c"] = frame["c"].astype("Float64").where(frame["b"] > 0)
    assert_array_equal(same(frame)[:2], [[1, 0, np.nan], [1, 1, 0.5]])
    with pytest.raises(TypeError, match="takes real numbers"):
        same(frame.assign(d="1.5"))


def test_labels_may_be_any_whole_numbers():
    losses = {float(perceptron().train(X[:20], Y[:20].astype(dtype))) for dtype in ("i4", "i8", "u1", "f4", "f8")}
    assert len(losses) == 1


def test_strictness(monkeypatch):
    x = T.fvector("x")
    exact = forno.function([forno.In(x, strict=True)], x + x)
    monkeypatch.setattr(forno.config, "strict", True)
    careful, lenient = forno.function([x], x + x), forno.function([x], x + x, allow_input_downcast=True)
    for f in (exact, careful, lenient):
        assert f(np.ones(2, "float32")).tolist() == [2, 2]
    assert careful([1, 2]).tolist() == lenient(np.array([1.0, 2.0])).tolist() == [2, 4]
    with pytest.raises(TypeError, match="allow_input_downcast"):
        careful(np.ones(2))
    with pytest.raises(TypeError, match="'x' is strict"):
        exact([1, 2])


@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        (X[:20], np.where(np.arange(20) == 19, 3, Y[:20]), IndexError, "index 3 is out of range"),
        (X[:20], Y[:20] - 10**9, IndexError, "out of range"),
        (X[:20], Y[:20] + 0.5, TypeError, "'y' takes int32, which cannot hold"),
        (X[:20], Y[:20] + np.int64(2**32), TypeError, "'y' takes int32, which cannot hold"),
        (X[:20] * np.float64(1e300), Y[:20], TypeError, "'x' takes float32, which cannot hold"),
        (X[0], Y[:1], TypeError, "'x' takes 2 dimensions"),
        (X[:20, :6], Y[:20], ValueError, "hidden|'x'"),
        (X[:20], Y[:19], ValueError, "19"),
        ([[1, 2], [3]], [0, 1], ValueError, "'x' takes a rectangular array"),
        ("text", Y[:20], TypeError, "'x' takes real numbers"),
        (None, Y[:20], TypeError, "'x' takes real numbers"),
    ],
)
@pytest.mark.parametrize("warm", [False, True])
def test_a_bad_call_is_explained_and_changes_nothing(x, y, error, message, warm):
    train = perceptron().train
    if warm:
        train(X[:20], Y[:20])
    before = state(train)
    with pytest.raises(error, match=message) as caught:
        train(x, y)
    assert not any("numba" in str(entry.path) for entry in caught.traceback)
    assert_array_equal(state(train), before)
    assert np.isfinite(train(X[:20], Y[:20]))


def test_results_belong_to_the_caller_and_arguments_are_never_written():
    x, s = T.vector("x"), forno.shared(np.ones(2, "float32"))
    f = forno.function([x], [x, x, s, T.constant([5, 6])], updates={s: x})
    given = np.array([3, 4], "float32")
    first = f(given)
    for result in first:
        result += 10
    assert given.tolist() == [3, 4]
    given[:] = 0
    assert np.array(f(given)).tolist() == [[0, 0], [0, 0], [3, 4], [5, 6]]
    assert np.array(first).tolist() == [[13, 14], [13, 14], [11, 11], [15, 16]]


@pytest.mark.cpu
def test_every_batch_size_is_served_by_a_few_programs():
    model = perceptron()
    rows = np.tile(X, (5, 1))
    expected = expected_scores(model, rows)
    for count in range(501):
        assert_allclose(model.predict(rows[:count]), expected[:count], rtol=1e-5, atol=1e-7)
    assert model.predict(rows[:0]).shape == (0, 3)
    assert model.predict.compile_count <= 4


def test_source_and_explanation_need_no_call():
    train = perceptron().train
    compile(train.source, "source", "exec")
    assert "hidden" in train.source
    assert "hidden" in train.explain()
    assert train.explain(X[:1], Y[:1]) != train.explain(X, Y)
    assert train.compile_count == 0


def test_sizes_that_depend_on_values():
    x, total = T.dvector("x"), forno.shared(np.array(0.0))
    positive = x[x > 0]
    steps = T.arange(positive[positive < 5].sum().astype("int64"))
    f = forno.function([x], [positive, steps], updates={total: total + positive.sum()})
    results = [[each.tolist() for each in f(values)] for values in ([1, -2, 2, 7], [3, 1, -1, 0], [9, 2, 2, 8])]
    assert results == [[[1, 2, 7], [0, 1, 2]], [[3, 1], [0, 1, 2, 3]], [[9, 2, 2, 8], [0, 1, 2, 3]]]
    assert total.get_value() == 35
    assert f.fit([1, -2, 2, 7], batch_size=4, epochs=1, progress=False) == [pytest.approx([10 / 3, 1])]
    compile(f.source, "source", "exec")
