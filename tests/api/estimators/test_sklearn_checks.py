"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils import estimator_checks

import forno
from forno.estimators import MLPClassifier, MLPRegressor
from tests.api.estimators.networks import Binary, Classifier, Regressor

# These compare two orders of summation to one part in 10**7, so they need float64.
FLOAT64_CHECKS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]


def failures(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 50
    return {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_perceptrons_pass(kind):
    assert failures(kind(max_iter=100)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Classifier, Binary, Regressor])
def test_networks_pass(kind):
    network = kind(n_epochs=50, learning_rate=0.02)
    assert {name: error for name, error in failures(network).items() if name not in FLOAT64_CHECKS} == {}
    forno.config.floatX = "float64"
    for name in FLOAT64_CHECKS:
        getattr(estimator_checks, name)(kind.__name__, network)
