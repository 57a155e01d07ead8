"""Estimators inside scikit-learn's pipelines, searches and ensembles, and compiled ahead of time."""

import importlib
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import forno
from forno.codegen.compiler import Compiler
from forno.codegen.target import host_families
from forno.estimators import MLPClassifier
from tests.api.estimators.networks import NAMES, X, Y, quick
from tests.support import EXAMPLES, ROOT

FRAME = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(120)[::-1])


def perceptron():
    return MLPClassifier((8,), batch_size=20, max_iter=30, learning_rate_init=0.03, random_state=0)


def output_of(*arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.cpu
@pytest.mark.parametrize(("make", "rate"), [(quick, "learning_rate"), (perceptron, "learning_rate_init")])
def test_a_grid_over_rates_and_penalties_compiles_once(monkeypatch, make, rate):
    programs, build = [], Compiler.build
    monkeypatch.setattr(Compiler, "build", lambda *given: programs.append(made := build(*given)) or made)
    GridSearchCV(make(), {rate: [0.01, 0.9, 1], "alpha": [0, 0.01, 1]}, cv=2, refit=False).fit(X, Y)
    assert len({each.code.program.name for each in programs}) == 2  # one trains and one predicts


def test_a_search_in_other_processes_finds_the_same():
    pipeline = Pipeline([("scale", StandardScaler().set_output(transform="pandas")), ("net", quick())])
    grid = {"net__alpha": [1e-3, 100]}
    here, there = (GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs).fit(FRAME, pd.Series(NAMES)) for jobs in (1, -1))
    assert_array_equal(here.cv_results_["mean_test_score"], there.cv_results_["mean_test_score"])
    assert (there.best_params_, there.best_estimator_[-1].feature_names_in_[0]) == ({"net__alpha": 1e-3}, "a")


@pytest.mark.slow
def test_a_search_runs_on_dask():
    pytest.importorskip("dask")
    assert output_of("-m", "tests.api.estimators.search_on_dask") == "True\n"


@pytest.mark.parametrize("make", [quick, perceptron])
def test_bagging_on_threads(make):
    def bagged(jobs):
        with joblib.parallel_config("threading"):
            return BaggingClassifier(make(), 4, random_state=0, n_jobs=jobs).fit(X, NAMES)

    assert bagged(4).score(X, NAMES) > 0.9
    assert_allclose(bagged(4).predict_proba(X), bagged(1).predict_proba(X), rtol=1e-12)


@pytest.mark.parametrize("make", [quick, perceptron])
def test_a_row_in_any_form_is_predicted_alike_and_a_bad_one_is_refused(make):
    plain, named = (make().fit(each.astype("float32"), NAMES) for each in (X, FRAME))
    row, wanted = X[:1], plain.predict_proba(X[:1].astype(object))
    for model, form in (plain, row), (plain, row.tolist()), (plain, tuple(row.tolist())), (named, FRAME[:1]):
        assert_allclose(model.predict_proba(form), wanted, 1e-6)
    with pytest.warns(UserWarning, match="feature names"):
        named.predict(row)
    with pytest.raises(ValueError, match="same order"):
        named.predict(FRAME[list("bacdef")])
    for bad, words in (row * np.nan, "NaN"), (row * 1e300, "too large"), (row[:, 1:], "5 features"), (X[0], "2D"):
        with pytest.raises(ValueError, match=words):
            plain.predict(bad)
    with config_context(assume_finite=True):
        assert np.isnan(plain.predict_proba(row * np.nan)).all()


def packaged(estimator, folder, monkeypatch, **options):
    forno.compile(estimator, folder / folder.name, target=host_families()[0], **options)
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module(folder.name)


def test_a_compiled_estimator_keeps_its_labels_and_feature_names(tmp_path, monkeypatch, capsys):
    model = perceptron().fit(FRAME, NAMES)
    package = packaged(model, tmp_path, monkeypatch)
    assert "UNTRAINED" not in capsys.readouterr().out
    assert (package.classes_.tolist(), package.feature_names_in_.tolist()) == (["ant", "bee", "cow"], list("abcdef"))
    assert_array_equal(package.predict(FRAME), model.predict(FRAME))
    assert_allclose(package.predict_proba(X[:1]), model.predict_proba(FRAME[:1]), rtol=1e-12)
    with pytest.raises(ValueError, match="fitted to the columns"):
        package.predict(FRAME[list("bacdef")])
    with pytest.raises(ValueError, match="contains NaN"):
        package.predict(FRAME.assign(a=np.nan))


@pytest.mark.slow
def test_one_that_was_fitted_to_sparse_rows_takes_them(tmp_path, monkeypatch):
    rows = scipy.sparse.csr_matrix(X)
    model = quick().fit(rows, Y)
    package = packaged(model, tmp_path, monkeypatch, only="predict")
    assert_array_equal(package.predict(rows), model.predict(X))
    assert_array_equal(package.predict(rows[3]), model.predict(X[3:4]))
    with pytest.raises(package.ShapeError):
        package.predict(rows[:, :5])
    with pytest.raises(TypeError, match="float32, which cannot hold"):
        package.predict(rows * 1e300)


@pytest.mark.slow
def test_the_grid_search_example():
    assert float(output_of(EXAMPLES / "grid_search.py", "--epochs", "10").split()[-1].rstrip("%")) > 94


@pytest.mark.slow
def test_the_newsgroups_example(tmp_path):
    labels = np.arange(1280) % 3
    counts = np.random.default_rng(0).poisson(0.2 + 2 * (np.arange(30) % 3 == labels[:, None]))
    for part in ("train", "test"):
        scipy.sparse.save_npz(tmp_path / f"20news_{part}_counts.npz", scipy.sparse.csr_matrix(counts))
    np.savez(tmp_path / "20news_labels.npz", y_train=labels, y_test=labels)
    lines = output_of(EXAMPLES / "newsgroups.py", "--data", tmp_path, "--epochs", "2").splitlines()
    assert lines[1].startswith(". epoch 2: training loss")
    assert float(lines[2].split()[-1].rstrip("%")) > 98
