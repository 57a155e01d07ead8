"""The examples run as a user would run them, and the digits are read from each of their usual forms."""

import gzip
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import EXAMPLES

read_digits = runpy.run_path(str(EXAMPLES / "digits.py"))["read_digits"]

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 28, 28), "uint8")
LABELS = np.arange(30, dtype="uint8") % 10
ROWS = IMAGES.reshape(30, 784).astype("float32") / 255


def example(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)


def test_mnist_learns_the_bundled_digits():
    result = example("mnist.py")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"1,000 test digits: ([\d.]+)%", result.stdout)[1]) > 90


def test_mnist_names_a_bad_file_without_a_traceback(tmp_path):
    (tmp_path / "notes.txt").write_text("no digits here")
    result = example("mnist.py", "--data", tmp_path / "notes.txt")
    assert result.returncode == 2
    assert re.search(r"cannot read .*notes\.txt as an \.npz", result.stderr)
    assert "Traceback" not in result.stderr


def test_xor_is_learnt():
    result = example("xor.py")
    assert result.returncode == 0, result.stderr
    answers = [float(line.partition("=")[2]) for line in result.stdout.splitlines()]
    np.testing.assert_allclose(answers, [0, 1, 1, 0], atol=0.1)


def test_the_model_file_trains_and_predicts():
    model = runpy.run_path(str(EXAMPLES / "model.py"))
    losses = [model["train"](ROWS, LABELS) for _ in range(300)]
    assert losses[-1] < losses[0] / 5
    np.testing.assert_array_equal(model["predict"](ROWS), LABELS)


def assert_read(path):
    (x_train, y_train), (x_test, y_test) = read_digits(path)
    assert len(x_test) == len(y_test) == 10
    np.testing.assert_array_equal(np.concatenate([x_train, x_test]), ROWS, strict=True)
    np.testing.assert_array_equal(np.concatenate([y_train, y_test]), LABELS)


def write_npz(folder, **changes):
    arrays = {"x_train": IMAGES[:20], "y_train": LABELS[:20], "x_test": IMAGES[20:], "y_test": LABELS[20:]} | changes
    np.savez(folder / "digits.npz", **{name: array for name, array in arrays.items() if array is not None})
    return folder / "digits.npz"


def write_idx(folder, separator="-", suffix=""):
    for part, rows in [("train", slice(20)), ("t10k", slice(20, None))]:
        for kind, array in [("images", IMAGES[rows]), ("labels", LABELS[rows])]:
            data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            path = folder / f"{part}-{kind}{separator}idx{array.ndim}-ubyte{suffix}"
            path.write_bytes(gzip.compress(data) if suffix else data)


def test_npz(tmp_path):
    assert_read(write_npz(tmp_path))


@pytest.mark.parametrize("separator", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(tmp_path, separator, suffix):
    write_idx(tmp_path, separator, suffix)
    assert_read(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickle_of_training_validation_and_test_sets(tmp_path, protocol):
    parts = tuple((ROWS[at : at + 10], LABELS[at : at + 10].astype("int64")) for at in (0, 10, 20))
    (tmp_path / "mnist.pkl.gz").write_bytes(gzip.compress(pickle.dumps(parts, protocol)))
    assert_read(tmp_path / "mnist.pkl.gz")


def test_a_pickle_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    (tmp_path / "mnist.pkl.gz").write_bytes(gzip.compress(pickle.dumps(Touch())))
    with pytest.raises(ValueError, match="it asks for pathlib"):
        read_digits(tmp_path / "mnist.pkl.gz")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"y_test": None}, "y_test"),
        ({"x_test": IMAGES[20:, :14]}, r"shape \(10, 14, 28\)"),
        ({"y_test": LABELS[21:]}, "as many labels"),
        ({"y_test": LABELS[20:] + 1}, "from 0 to 9"),
        ({"y_test": LABELS[20:].astype(object)}, "allow_pickle"),
    ],
)
def test_a_bad_npz_is_refused_with_the_reason(tmp_path, changes, reason):
    with pytest.raises(ValueError, match=reason):
        read_digits(write_npz(tmp_path, **changes))


def test_missing_and_damaged_files_are_named(tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        read_digits(tmp_path / "mnist.npz")
    with pytest.raises(ValueError, match="there is no train-images-idx3-ubyte"):
        read_digits(tmp_path)
    write_idx(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").write_text("<html>")
    with pytest.raises(ValueError, match="t10k-labels-idx1-ubyte is not an IDX file"):
        read_digits(tmp_path)
