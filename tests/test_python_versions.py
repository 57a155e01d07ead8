"""What one version of Python stores, another opens. `--other-python` names the other, which must have this forno."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forno
from forno.estimators import MLPClassifier
from tests.support import ROOT
from tests.support.learner import X, Y, bits, fit, learner
from tests.support.packages import BEST, imported, output_of, scaler

pytestmark = pytest.mark.cpu


def perceptron():
    return MLPClassifier(hidden_layer_sizes=(4,), max_iter=2, random_state=0).fit(X, Y)


def store(folder):
    model = learner()
    fit(model, X, Y, batch_size=10, epochs=1, checkpoint=folder / "run.safetensors")
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    (folder / "perceptron.pickle").write_bytes(pickle.dumps(perceptron()))
    forno.compile(scaler(), folder / "scaler", target=BEST)


def check(folder):
    uninterrupted, resumed, epochs = learner(), learner(), []
    fit(uninterrupted, X, Y, batch_size=10, epochs=1)
    unpickled = pickle.loads((folder / "model.pickle").read_bytes())
    for model in (unpickled, uninterrupted):
        model.train(X[:10], Y[:10])
    assert bits(unpickled) == bits(uninterrupted)

    fit(uninterrupted := learner(), X, Y, batch_size=10, epochs=2)
    fit(resumed, X, Y, batch_size=10, epochs=2, checkpoint=folder / "run.safetensors", on_epoch=epochs.append)
    assert (len(epochs), bits(resumed)) == (1, bits(uninterrupted))

    estimator = pickle.loads((folder / "perceptron.pickle").read_bytes())
    assert_array_equal(estimator.predict_proba(X), perceptron().predict_proba(X))

    package = imported(folder / "scaler")
    package.grow()
    assert package.scale(np.full(3, 2, "float32")).tolist() == [2, 4, 6]


@pytest.mark.parametrize("writer", ["this", "other"])
def test_pickles_checkpoints_and_packages_open_in_the_other_python(writer, pytestconfig, tmp_path):
    other = pytestconfig.getoption("other_python") or pytest.skip("needs --other-python")
    pythons = (sys.executable, other) if writer == "this" else (other, sys.executable)
    for python, action in zip(pythons, ("store", "check"), strict=True):
        output_of(python, "-m", "tests.test_python_versions", action, tmp_path, cwd=ROOT)


if __name__ == "__main__":
    {"store": store, "check": check}[sys.argv[1]](Path(sys.argv[2]))
