"""The native entry: what it takes by itself, and what it leaves to Python."""

import gc
import sys
import weakref

import numpy as np
import pytest

from tests.support.diary import diary

X = np.arange(6, dtype="float32").reshape(3, 2)
LABELS = np.array([4, 5, 6], "int32")


@pytest.fixture
def f():
    function = diary()
    function(X[:0], LABELS[:0], np.array(1, "float32"))
    return function


def python_frames(function, *arguments):
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        return function(*arguments), frames
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), np.float64(2), np.array(2.0), np.array(2, "float32")])
@pytest.mark.parametrize(
    ("x", "labels"),
    [(X, LABELS), (X.astype("float64"), LABELS.astype("int64")), ([[0, 1.0], [2.0, 3], [4, 5]], [4, 5, 6])],
)
def test_usual_calls_run_no_python(f, x, labels, scale):
    (sums, rows), frames = python_frames(f, x, labels, scale)
    assert frames == []
    assert (sums.tolist(), rows, f.seen()) == ([2, 10, 18], 3, [4, 5, 6])


@pytest.mark.parametrize(
    "x", [list(X), np.asfortranarray(X), np.repeat(X, 2, 0)[::2], X.astype(">f4"), X.astype("int8")]
)
def test_other_arrays_are_converted_in_python(f, x):
    (sums, _), frames = python_frames(f, x, LABELS, 1)
    assert frames
    assert sums.tolist() == [1, 5, 9]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("arguments", [(X, np.array([1, 2, 2**32 + 3]), 1), (X, LABELS, 1e300), (X, LABELS, 2**24 + 1)])
def test_narrowing_that_would_lose_a_value_is_left_to_python(f, arguments):
    f(*arguments)
    assert f.converted


@pytest.mark.parametrize("code", "hHiIlLqQ")
def test_each_of_cs_integers_keeps_its_values(f, code):
    """`long` is as wide as `int` on Windows, and as `long long` elsewhere."""
    f(X, LABELS.astype(code), 1)
    assert f.seen() == [4, 5, 6]


def test_keywords_and_defaults(f):
    assert f(X, LABELS)[0].tolist() == [1, 5, 9]
    assert f(scale=3, labels=LABELS, x=X)[0].tolist() == [3, 15, 27]
    assert f(X.tolist(), labels=LABELS.tolist())[1] == 3
    assert not f.converted
    assert diary(keys=["a", "b"])(X, LABELS)["b"] == 3


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([X], {}, "diary got no value for 'labels'; it takes 'x', 'labels', 'scale'"),
        ([X, LABELS, 1, 2], {}, "got 4 arguments"),
        ([X, LABELS], {"x": X}, "two values for 'x'"),
        ([X, LABELS], {"rate": 1}, "no inputs named 'rate'"),
    ],
)
def test_arguments_that_do_not_match(f, positional, named, message):
    with pytest.raises(TypeError, match=message):
        f(*positional, **named)


def test_a_fault_is_raised_and_the_next_call_works(f):
    with pytest.raises(IndexError, match="labels: index 1004 is out of range for an axis of size 1000"):
        f(X, LABELS + 1000, 1)
    f(X, LABELS, 1)
    assert f.seen() == [4, 5, 6]


def test_calls_leak_no_references(f):
    watched = [X, LABELS, np.dtype("float64"), np.dtype("int64"), None]
    bad = LABELS + 1000

    def counts_after_calls():
        for _ in range(1000):
            f(X, LABELS, 1), f(X, LABELS)
            with pytest.raises(IndexError):
                f(X, bad, 1)
        gc.collect()
        return np.array([*map(sys.getrefcount, watched), sys.getallocatedblocks()])

    *references, blocks = -counts_after_calls() + counts_after_calls()
    assert np.abs(references).max() < 200
    assert blocks < 200  # fewer is no fault: what earlier tests left may be freed meanwhile


def test_a_function_is_freed_without_the_collector():
    gc.disable()
    try:
        function = diary()
        function(X, LABELS)
        function.fit(X, LABELS, progress=False)
        executor = weakref.ref(function._executor)
        del function
        assert executor() is None
    finally:
        gc.enable()


def test_a_class_attribute_does_not_bind(f):
    class Model:
        step = f

    assert Model().step(X, LABELS)[1] == 3
