"""What all the estimators share: checks of data, prediction, scores, and export."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from ..dsl.graph import Array
from ..dsl.pickling import Versioned
from ..dsl.random import get_rng
from ..functions import Function
from ..runtime.package.manifest import EstimatorEntry
from ..runtime.values.convert import numbers
from ..runtime.values.sparse import is_sparse
from .model import Graph, Model
from .targets import Targets

PREDICTED_ROWS = 8192  # at a time, which bounds the memory of any conversion; not tuned
SEED_LIMIT = 2**31 - 1
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Estimator(Versioned, BaseEstimator):  # type: ignore[misc]
    _model: Model
    _targets: Targets

    def _classifies(self) -> bool:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Array:
        """Predict the class label, or the regression target, of each sample.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples. A `Network` also takes arrays with more dimensions, and a tuple of arrays if it has several
            inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Labels from `classes_`, columns of 0 and 1 for a multilabel classifier, or numbers for a regressor.
        """
        return self._predictions(self._fitted_X(X))

    @available_if(lambda estimator: estimator._classifies())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class. Only classifiers have this method.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples. A `Network` also takes arrays with more dimensions, and a tuple of arrays if it has several
            inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`. For k > 1 columns of binary labels, `MLPClassifier` returns
            shape (n_samples, k), and a `Network` returns (n_samples, k, 2).
        """
        return self._result("predict_proba", self._fitted_X(X))

    @available_if(lambda estimator: estimator._classifies())  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the logarithm of each class's probability. Only classifiers have this method.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples. A `Network` also takes arrays with more dimensions, and a tuple of arrays if it has several
            inputs.

        Returns
        -------
        ndarray
            The logarithm of `predict_proba(X)`. It is -inf where a probability underflows to 0.
        """
        with np.errstate(divide="ignore"):
            logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the quality of the predictions. Higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples. A `Network` also takes arrays with more dimensions, and a tuple of arrays if it has several
            inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels, or the regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample. By default they count equally.

        Returns
        -------
        float
            A classifier's accuracy, or a regressor's coefficient of determination (R squared).
        """
        return self._score(y, self.predict(X), sample_weight)

    def exported(self) -> tuple[dict[str, Function], EstimatorEntry]:
        """Describe the fitted estimator for ahead-of-time compilation. `forno.compile` calls this for you.

        Returns
        -------
        functions : dict from str to Function
            A function for each prediction method, which uses a copy of the current weights.
        entry : dict
            The class labels and feature names, for the package's manifest.
        """
        check_is_fitted(self)
        model, targets = copy.deepcopy(self._current_model()), self._targets
        results = model.graphs["results"].outputs.items()
        functions = {name: model.compile(Graph([], x), model.trained_sparse, checked=True) for name, x in results}
        classes, names = targets.classes, getattr(self, "feature_names_in_", None)
        if classes is not None and not all(isinstance(label, str | int | float) for label in classes.tolist()):
            raise TypeError(f"to be compiled, an estimator's labels must be strings or numbers, not {classes[0]!r}")
        return functions, {
            "classes": None if classes is None else classes.tolist(),
            "labelled": targets.labels is not None,
            "feature_names": None if names is None else names.tolist(),
        }

    def _current_model(self) -> Model:
        return self._model

    def _score(self, y: Any, predictions: Array, weights: Any) -> float:
        return float((accuracy_score if self._classifies() else r2_score)(y, predictions, sample_weight=weights))

    def _predictions(self, X: Any) -> Array:
        predictions, labels = self._result("predict", X), self._targets.labels
        return predictions if labels is None else labels[predictions]

    def _result(self, method: str, X: Any) -> Array:
        model, pieces = self._current_model(), []
        for parts in self._pieces(X):
            function, data = model.arguments("results", model.sparsified("results", parts))
            pieces.append(function(*data)[method])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _pieces(self, X: Any) -> Iterator[Sequence[Any]]:
        """The network's inputs for some rows at a time."""
        parts = parts_of(X)
        if (rows := parts[0].shape[0]) <= PREDICTED_ROWS:
            return iter([parts])
        return ([part[start : start + PREDICTED_ROWS] for part in parts] for start in range(0, rows, PREDICTED_ROWS))

    def _fitted_X(self, X: Any) -> Any:
        if (plain := self._plain_X(X)) is not None:
            return plain
        check_is_fitted(self)
        X = self._checked_X(X, reset=False, ensure_min_samples=0)
        for part, x in zip(parts_of(X), () if _assumes_finite() else self._model.inputs, strict=False):
            values = part.data if is_sparse(part) else part
            if x.dtype == "float32" and max(-float(values.min(initial=0)), float(values.max(initial=0))) > FLOAT32_MAX:
                raise ValueError("Input X contains a value too large for float32, in which the estimator computes")
        return X

    def _plain_X(self, X: Any) -> Array | None:
        """X as an array, if it plainly passes scikit-learn's checks, which take far longer than a row's prediction."""
        if (names := getattr(self, "feature_names_in_", None)) is None:
            usual = type(X) is np.ndarray or (type(X) is list and X and type(X[0]) is list)
        else:
            usual = hasattr(type(X), "iloc") and X.ndim == 2 and X.columns.tolist() == names.tolist()
        if usual and self.__sklearn_is_fitted__():
            with suppress(TypeError, ValueError):
                array = numbers(X, "X")
                fits = array.shape[1:] == (getattr(self, "n_features_in_", None),)
                # The sum of squares finds NaN and all that is too large, in one pass.
                if fits and (_assumes_finite() or float(np.einsum("ij,ij->", array, array)) <= FLOAT32_MAX**2):
                    return array
        return None

    def _checked_X(self, X: Any, reset: bool, **rules: Any) -> Any:
        return validate_data(self, X, reset=reset, accept_sparse="csr", **rules)

    def _row_count(self, X: Any) -> int:
        if len(counts := {part.shape[0] for part in parts_of(X)}) > 1:
            raise ValueError(f"the parts of X must have as many rows each, but have {sorted(counts)}")
        return int(counts.pop())

    def _checked_y(self, X: Any, y: Any) -> Array:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        checked: Array = check_array(y.toarray() if is_sparse(y) else y, dtype=None, ensure_2d=False, input_name="y")
        if len(checked) != (rows := self._row_count(X)):
            raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(checked)}")
        return checked

    def _adopt(self, targets: Targets) -> None:
        self._targets = targets
        if targets.classes is not None:
            self.classes_ = targets.classes

    def _check_classes(self, classes: Any) -> None:
        """For `partial_fit`, which may not see every class at first."""
        if not self.__sklearn_is_fitted__():
            if classes is None and self._classifies():
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call: {self.classes_.tolist()}")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If what happens inside fails, the estimator is left as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise


def _assumes_finite() -> bool:
    return bool(get_config()["assume_finite"])


def parts_of(X: Any) -> Sequence[Any]:
    """Checked data is a tuple if the network has several inputs."""
    return X if isinstance(X, tuple) else (X,)


def generator(random_state: Any) -> np.random.RandomState:
    """With None, one that follows `forno.seed`."""
    made: np.random.RandomState = check_random_state(
        get_rng().randint(SEED_LIMIT) if random_state is None else random_state
    )
    return made


def checked_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Array = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight cannot be negative, and at least one weight must be above zero")
    return weights
