"""Perceptrons with the parameters and attributes of scikit-learn's, and their meanings."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_scalar
from sklearn.utils.validation import column_or_1d

from ..dsl.graph import Array
from ..runtime.training.history import EpochReport
from ..runtime.values.sparse import is_sparse
from .base import SEED_LIMIT, Estimator, checked_weights, generator
from .model import is_mostly_zeros
from .perceptron_graphs import ACTIVATIONS, Perceptron, Tags, initial_values
from .recycling import perceptron
from .targets import Classes, Flags, Numbers, Targets, distinct_labels

AUTO_BATCH_SIZE = 200
MIN_RATE, RATE_DIVISOR = 1e-6, 5  # of learning_rate="adaptive"

_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "solver": ("adam", "sgd"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "loss": ("squared_error", "poisson"),
    **dict.fromkeys(["shuffle", "warm_start", "nesterovs_momentum", "early_stopping"], (True, False)),
}
_RANGES = {  # the kind of number, its bounds, and which of them it may equal
    **dict.fromkeys(["alpha", "power_t", "tol"], (Real, 0, np.inf, "left")),
    **dict.fromkeys(["learning_rate_init", "epsilon"], (Real, 0, np.inf, "neither")),
    **dict.fromkeys(["validation_fraction", "beta_1", "beta_2"], (Real, 0, 1, "left")),
    "momentum": (Real, 0, 1, "both"),
    "max_iter": (Integral, 1, np.inf, "left"),
    "n_iter_no_change": (Real, 1, np.inf, "both"),
}


class _WeightsAttribute:
    """`coefs_` or `intercepts_`. Edits to the list, or to its arrays, count until the estimator is next used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._kind = name.rstrip("_")

    def __get__(self, estimator: _MLP | None, owner: type | None = None) -> Any:
        if estimator is not None and not estimator.__sklearn_is_fitted__():
            raise AttributeError(f"{type(estimator).__name__} has no {self._kind}_ before it is fitted")
        return self if estimator is None else estimator._model.lend(self._kind)

    def __set__(self, estimator: _MLP, arrays: Sequence[Array]) -> None:
        self.__get__(estimator)
        estimator._model.assign(self._kind, arrays)


class _MLP(Estimator):
    _model: Perceptron
    best_loss_: float | None
    best_validation_score_: float | None
    validation_scores_: list[float] | None
    coefs_, intercepts_ = _WeightsAttribute(), _WeightsAttribute()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train until the loss, or the validation score, stops improving.

        If `max_iter` epochs pass first, it stops with a `ConvergenceWarning`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. The model computes in float32 if its first X is float32, and otherwise in float64.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels, or the regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights for the samples' losses. Samples of weight 0 are left out.

        Returns
        -------
        self
            This estimator.
        """
        return self._train(X, y, sample_weight, None, incremental=False)

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _new_targets(self, y: Array, classes: Any) -> tuple[Targets, str]:
        """The kind of targets, and the name of the output's activation."""
        raise NotImplementedError

    def _check_targets(self, y: Array, incremental: bool) -> None:
        raise NotImplementedError

    def _current_model(self) -> Perceptron:
        self._model.take_back()
        return self._model

    def _checked_X(self, X: Any, reset: bool, **rules: Any) -> Any:
        return super()._checked_X(X, reset, dtype=[np.float64, np.float32], **rules)

    def _check_settings(self) -> list[int]:
        """Returns the widths of the hidden layers."""
        options = self.get_params()
        for name, choices in _CHOICES.items():
            if name in options and options[name] not in choices:
                raise ValueError(f"{type(self).__name__} supports {name} in {choices}, but not {options[name]!r}")
        for name, (kind, least, most, closed) in _RANGES.items():
            check_scalar(options[name], name, kind, min_val=least, max_val=most, include_boundaries=closed)
        if self.batch_size != "auto":
            check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        sizes = self.hidden_layer_sizes if np.iterable(self.hidden_layer_sizes) else [self.hidden_layer_sizes]
        return [int(check_scalar(size, "hidden_layer_sizes", Integral, min_val=1)) for size in sizes]

    def _train(self, X: Any, y: Any, sample_weight: Any, classes: Any, incremental: bool) -> Self:
        hidden = self._check_settings()
        if incremental and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        afresh = not self.__sklearn_is_fitted__() or not (self.warm_start or incremental)
        with self._all_or_nothing():
            X = self._checked_X(X, reset=afresh)
            y = self._checked_y(X, y)
            y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
            weights = checked_weights(sample_weight, len(y))
            values = self._begin(X, y, classes, hidden) if afresh else None if incremental else self._resume(hidden)
            self._check_targets(y, incremental)
            rows = [X, y] if weights is None else [X, y, weights]
            if weights is not None and not weights.all():  # a batch of such rows would have no mean
                rows = [each[np.flatnonzero(weights)] for each in rows]
            rows, held_out = self._split(rows) if self.early_stopping else (rows, None)
            weighted, size = weights is not None, AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size
            if values:
                first_batch = min(size, len(rows[1])), is_sparse(X) or is_mostly_zeros(rows[0]), weighted
                self._model = perceptron(values, self._targets, self.out_activation_, self.get_params(), first_batch)
                self._rate = self.learning_rate_init
            model = self._current_model()
            function, data = model.arguments("train", model.sparsified("train", rows[:1], weighted), weighted)
            data += [self._targets.encode(rows[1]), *rows[2:]]
        model.change({"alpha": self.alpha})
        model.trained_sparse, self.n_iter_, monitor = (is_sparse(X),), 0, _ConvergenceMonitor(self, len(y), held_out)
        try:
            function.fit(
                *data,
                batch_size=size,
                epochs=1 if incremental else self.max_iter,
                shuffle=self.shuffle,
                seed=self._random_state.randint(SEED_LIMIT),
                progress=False,
                on_epoch=monitor,
            )
        finally:
            monitor.restore_best()
        if not incremental and not monitor.has_stopped:
            message = f"Maximum iterations ({self.max_iter}) reached and the optimization hasn't converged yet."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _begin(self, X: Any, y: Array, classes: Any, hidden: list[int]) -> list[Array]:
        """Start the records afresh, and return the initial weights."""
        targets, self.out_activation_ = self._new_targets(y, classes)
        self._adopt(targets)
        self._random_state, widths = generator(self.random_state), [X.shape[1], *hidden, targets.width]
        self.n_outputs_, self.n_layers_, self.t_ = targets.width, len(widths), 0
        self.loss_curve_, self._stalled = list[float](), 0
        self.best_loss_ = self.validation_scores_ = self.best_validation_score_ = None
        return initial_values(widths, self.activation, X.dtype.name, self._random_state)

    def _resume(self, hidden: list[int]) -> list[Array]:
        """The weights for a warm start."""
        values = self._model.values()
        if (fitted := [len(biases) for biases in values[1:-1:2]]) != hidden:
            raise ValueError(f"warm_start cannot change hidden_layer_sizes from {fitted} to {hidden}")
        return values

    def _split(self, rows: list[Any]) -> tuple[list[Any], list[Any]]:
        """The rows to train on, and those to validate on."""
        strata = rows[1] if self._classifies() and self.n_outputs_ == 1 else None
        parts = train_test_split(
            *rows, test_size=self.validation_fraction, random_state=self._random_state, stratify=strata
        )
        if len(parts[3]) < 2:
            raise ValueError("The validation set is too small. Increase validation_fraction, or give more rows")
        return parts[::2], parts[1::2]


class _ConvergenceMonitor:
    """After each epoch, keeps the estimator's records, changes the learning rate, and decides whether to stop."""

    def __init__(self, estimator: _MLP, rows: int, held_out: list[Any] | None) -> None:
        self._estimator, self._held_out, self.has_stopped = estimator, held_out, False
        self._rows = rows - (0 if held_out is None else len(held_out[1]))
        self._best: list[Array] = []

    def __call__(self, report: EpochReport) -> None:
        mlp = self._estimator
        mlp.n_iter_, mlp.t_, mlp.loss_ = mlp.n_iter_ + 1, mlp.t_ + self._rows, report.outputs
        mlp.loss_curve_.append(mlp.loss_)
        self._log(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        gain = self._gain_in_loss() if self._held_out is None else self._gain_in_score(*self._held_out)
        mlp._stalled = 0 if gain >= mlp.tol else mlp._stalled + 1
        rule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        if rule == "invscaling":
            mlp._rate = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if mlp._stalled > mlp.n_iter_no_change:
            self.has_stopped = rule != "adaptive" or mlp._rate <= MIN_RATE
            if not self.has_stopped:
                mlp._rate, mlp._stalled = mlp._rate / RATE_DIVISOR, 0
            outcome = "Stopping" if self.has_stopped else f"The learning rate is now {mlp._rate:g}"
            self._log(f"No gain of tol={mlp.tol:g} for over {mlp.n_iter_no_change} epochs. {outcome}.")
        mlp._model.change({"learning_rate_init": mlp._rate})
        if self.has_stopped:
            raise StopIteration

    def restore_best(self) -> None:
        if self._best:
            self._estimator.coefs_, self._estimator.intercepts_ = self._best[::2], self._best[1::2]

    def _gain_in_loss(self) -> float:
        mlp = self._estimator
        best = np.inf if mlp.best_loss_ is None else mlp.best_loss_
        mlp.best_loss_ = min(best, mlp.loss_)
        return float(best - mlp.loss_)

    def _gain_in_score(self, X: Any, y: Array, weights: Array | None = None) -> float:
        mlp = self._estimator
        score = mlp._score(y, mlp._predictions(X), weights)
        self._log(f"Validation score: {score:f}")
        best = -np.inf if mlp.best_validation_score_ is None else mlp.best_validation_score_
        if score > best or not self._best:
            self._best = mlp._model.values()
        mlp.validation_scores_, mlp.best_validation_score_ = [*(mlp.validation_scores_ or ()), score], max(best, score)
        return float(score - best)

    def _log(self, line: str) -> None:
        if self._estimator.verbose:
            print(line)


class MLPClassifier(_MLP):
    """A multilayer perceptron classifier that can replace scikit-learn's, and trains with compiled code.

    It minimises the cross-entropy. `y` holds one label for each sample, or columns of 0 and 1 for multilabel
    classification.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default (100,)
        The number of units in each hidden layer.
    activation : {"identity", "logistic", "tanh", "relu"}, default "relu"
        The activation function of the hidden layers.
    solver : {"adam", "sgd"}, default "adam"
        The optimiser. scikit-learn's "lbfgs" is not supported.
    alpha : float, default 0.0001
        The strength of the L2 penalty. Each batch's loss gains `alpha / 2` times the sum of squared weights, divided by
        the batch's total sample weight. Biases are not penalised.
    batch_size : int or "auto", default "auto"
        The number of samples in each step. "auto" means 200, or all of them if there are fewer.
    learning_rate : {"constant", "invscaling", "adaptive"}, default "constant"
        The schedule of the step size for "sgd"; "adam" ignores it. After each epoch, "invscaling" sets the rate to
        `learning_rate_init / (t_ + 1) ** power_t`. "adaptive" divides the rate by 5 whenever training would otherwise
        stop, until it is at most 1e-6.
    learning_rate_init : float, default 0.001
        The step size at the start.
    power_t : float, default 0.5
        The exponent of the "invscaling" schedule.
    max_iter : int, default 200
        The largest number of epochs (not steps) in one `fit`.
    shuffle : bool, default True
        Whether each epoch visits the samples in a new random order.
    random_state : int or RandomState, optional
        The seed of the initial weights, the shuffling and the validation split. By default they follow `forno.seed`.
    tol : float, default 1e-4
        The smallest gain over the best loss, or validation score, that counts as progress.
    verbose : bool, default False
        Whether to print the loss after each epoch.
    warm_start : bool, default False
        Whether `fit` continues from the current weights. The optimiser's state starts afresh.
    momentum : float, default 0.9
        The momentum of "sgd", from 0 to 1.
    nesterovs_momentum : bool, default True
        Whether "sgd" uses Nesterov's form of momentum.
    early_stopping : bool, default False
        Whether to hold out some samples, measure progress by `score` on them, and finish with the weights that scored
        best.
    validation_fraction : float, default 0.1
        The fraction of the samples that `early_stopping` holds out.
    beta_1 : float, default 0.9
        Adam's decay for its average of gradients, at least 0 and below 1.
    beta_2 : float, default 0.999
        Adam's decay for its average of squared gradients, at least 0 and below 1.
    epsilon : float, default 1e-8
        Added to Adam's denominator, to avoid a division by zero.
    n_iter_no_change : int, default 10
        Training stops after more than this many consecutive epochs without progress.
    max_fun : int, default 15000
        Ignored. It is accepted so that scikit-learn's parameter sets work unchanged.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, of shape (inputs, units), and biases, of shape (units,). You may assign them. Edits in
        place count only until the estimator is next used, so read the attribute again after that.
    loss_, best_loss_ : float
        The training loss of the last epoch, and the lowest so far. `best_loss_` is None with `early_stopping`.
    loss_curve_ : list of float
        The training loss of each epoch, including the penalty.
    validation_scores_ : list of float or None
        The validation score of each epoch, with `early_stopping`.
    best_validation_score_ : float or None
        The highest of those scores.
    n_iter_, t_ : int
        The number of epochs in the last call, and the number of samples processed in all.
    n_features_in_, n_layers_, n_outputs_ : int
        The number of input features, of layers including the input and output, and of output units.
    out_activation_ : str
        The name of the output layer's activation.

    Examples
    --------
    >>> from forno.estimators import MLPClassifier
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["low", "low", "high", "high"]
    >>> model = MLPClassifier((8,), learning_rate_init=0.1, random_state=0).fit(X, y)
    >>> model.predict([[-3.0], [3.0]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these samples, keeping the weights and the optimiser's state.

        It cannot be combined with `early_stopping`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. The model computes in float32 if its first X is float32, and otherwise in float64.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The class labels, or columns of 0 and 1.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights for the samples' losses. Samples of weight 0 are left out.
        classes : array-like of shape (n_classes,), optional
            Every label that will ever occur. The first call requires it.

        Returns
        -------
        self
            This estimator.
        """
        self._check_classes(classes)
        return self._train(X, y, sample_weight, classes, incremental=True)

    def _classifies(self) -> bool:
        return True

    def _new_targets(self, y: Array, classes: Any) -> tuple[Targets, str]:
        if y.ndim > 1:
            return Tags(y), "logistic"
        labels = distinct_labels(y, classes)
        return (Flags(y, labels), "logistic") if len(labels) == 2 else (Classes(y, labels), "softmax")

    def _check_targets(self, y: Array, incremental: bool) -> None:
        if self.warm_start and not incremental and y.ndim == 1 and not np.array_equal(np.unique(y), self.classes_):
            raise ValueError(f"warm_start needs the classes of the earlier fit, {self.classes_}, not {np.unique(y)}")


class MLPRegressor(_MLP):
    """A multilayer perceptron regressor that can replace scikit-learn's, and trains with compiled code.

    `y` holds one target for each sample, or several.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default "squared_error"
        What to minimise: half the squared error, or half the Poisson deviance. "poisson" applies `exp` to the output,
        and needs non-negative targets.
    hidden_layer_sizes : int or sequence of int, default (100,)
        The number of units in each hidden layer.
    activation : {"identity", "logistic", "tanh", "relu"}, default "relu"
        The activation function of the hidden layers.
    solver : {"adam", "sgd"}, default "adam"
        The optimiser. scikit-learn's "lbfgs" is not supported.
    alpha : float, default 0.0001
        The strength of the L2 penalty. Each batch's loss gains `alpha / 2` times the sum of squared weights, divided by
        the batch's total sample weight. Biases are not penalised.
    batch_size : int or "auto", default "auto"
        The number of samples in each step. "auto" means 200, or all of them if there are fewer.
    learning_rate : {"constant", "invscaling", "adaptive"}, default "constant"
        The schedule of the step size for "sgd"; "adam" ignores it. After each epoch, "invscaling" sets the rate to
        `learning_rate_init / (t_ + 1) ** power_t`. "adaptive" divides the rate by 5 whenever training would otherwise
        stop, until it is at most 1e-6.
    learning_rate_init : float, default 0.001
        The step size at the start.
    power_t : float, default 0.5
        The exponent of the "invscaling" schedule.
    max_iter : int, default 200
        The largest number of epochs (not steps) in one `fit`.
    shuffle : bool, default True
        Whether each epoch visits the samples in a new random order.
    random_state : int or RandomState, optional
        The seed of the initial weights, the shuffling and the validation split. By default they follow `forno.seed`.
    tol : float, default 1e-4
        The smallest gain over the best loss, or validation score, that counts as progress.
    verbose : bool, default False
        Whether to print the loss after each epoch.
    warm_start : bool, default False
        Whether `fit` continues from the current weights. The optimiser's state starts afresh.
    momentum : float, default 0.9
        The momentum of "sgd", from 0 to 1.
    nesterovs_momentum : bool, default True
        Whether "sgd" uses Nesterov's form of momentum.
    early_stopping : bool, default False
        Whether to hold out some samples, measure progress by `score` on them, and finish with the weights that scored
        best.
    validation_fraction : float, default 0.1
        The fraction of the samples that `early_stopping` holds out.
    beta_1 : float, default 0.9
        Adam's decay for its average of gradients, at least 0 and below 1.
    beta_2 : float, default 0.999
        Adam's decay for its average of squared gradients, at least 0 and below 1.
    epsilon : float, default 1e-8
        Added to Adam's denominator, to avoid a division by zero.
    n_iter_no_change : int, default 10
        Training stops after more than this many consecutive epochs without progress.
    max_fun : int, default 15000
        Ignored. It is accepted so that scikit-learn's parameter sets work unchanged.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, of shape (inputs, units), and biases, of shape (units,). You may assign them. Edits in
        place count only until the estimator is next used, so read the attribute again after that.
    loss_, best_loss_ : float
        The training loss of the last epoch, and the lowest so far. `best_loss_` is None with `early_stopping`.
    loss_curve_ : list of float
        The training loss of each epoch, including the penalty.
    validation_scores_ : list of float or None
        The validation score of each epoch, with `early_stopping`.
    best_validation_score_ : float or None
        The highest of those scores.
    n_iter_, t_ : int
        The number of epochs in the last call, and the number of samples processed in all.
    n_features_in_, n_layers_, n_outputs_ : int
        The number of input features, of layers including the input and output, and of output units.
    out_activation_ : str
        The name of the output layer's activation.

    Examples
    --------
    >>> from forno.estimators import MLPRegressor
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> model = MLPRegressor(hidden_layer_sizes=(8,), learning_rate_init=0.05, random_state=0).fit(X, 2 * X[:, 0])
    >>> model.score(X, 2 * X[:, 0]) > 0.9
    True
    """

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
    ) -> None:
        self._keep(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these samples, keeping the weights and the optimiser's state.

        It cannot be combined with `early_stopping`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. The model computes in float32 if its first X is float32, and otherwise in float64.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights for the samples' losses. Samples of weight 0 are left out.

        Returns
        -------
        self
            This estimator.
        """
        return self._train(X, y, sample_weight, None, incremental=True)

    def _classifies(self) -> bool:
        return False

    def _new_targets(self, y: Array, classes: Any) -> tuple[Targets, str]:
        return Numbers(y), "exp" if self.loss == "poisson" else "identity"

    def _check_targets(self, y: Array, incremental: bool) -> None:
        if self.out_activation_ == "exp" and self._targets.encode(y).min() < 0:
            raise ValueError("loss='poisson' needs a y with no negative values")
