"""Estimators made of a network of the user's own and of mixins for the loss, the updates and the penalty."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, check_scalar

from ..dsl import tensor as T
from ..dsl.graph import Array
from ..dsl.layers import InputLayer, get_all_params, get_output
from ..dsl.random import drawing_from
from ..dsl.variable import TensorVariable
from ..runtime.training.dataset import Dataset
from ..runtime.training.history import BatchReport, EpochReport, History
from ..runtime.training.validation import Validation
from ..runtime.values.config import config
from ..runtime.values.sparse import is_sparse
from .base import SEED_LIMIT, Estimator, checked_weights, generator, parts_of
from .model import Graph, Model
from .targets import Classes, Flags, Numbers, Targets

Callback = Callable[[dict[str, Any]], object]

_NEEDS = {
    "create_layers": "define create_layers(self, X_dim, y_dim, random_state)",
    "create_loss": "add a loss to its bases, such as CategoricalCrossentropy or SquaredError",
    "create_updates": "add an update rule to its bases, such as ADAM",
}


class Network(Estimator):
    """The base class of scikit-learn estimators with an architecture of your own.

    Subclass it together with a loss mixin, an optimiser mixin and, optionally, a penalty mixin, in any order. The loss
    decides whether it is a classifier or a regressor. The mixins' parameters join those of the constructor, so
    `get_params` and grid searches see them.

    Define `create_layers(self, X_dim, y_dim, random_state)`. It receives the sizes from `get_Xy_dim` and a
    `RandomState`. It returns the input layer, or a list of them, and then the output layer, whose shape must be (None,
    y_dim).

    A callback may predict, assign a new value to a mixin's parameter such as `learning_rate`, or raise `StopIteration`
    to end training.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed of the initial weights, the dropout masks and the shuffling. By default they follow `forno.seed`.
    batch_size : int, default 128
        The number of samples in each step.
    n_epochs : int or None, default 5
        The number of passes over the data in `fit`. With None, training goes on until a callback stops it.
    epoch_callback : callable, optional
        Called after each epoch with a dict of `epoch` (from 1), `avg_train_loss`, `t_start` (a datetime), and `t_epoch`
        and `t_total` (timedeltas).
    batch_callback : callable, optional
        Called after each step with a dict of `batch_num` (from 1) and `batch_train_loss`.
    **kwargs
        The parameters of the mixins.

    Attributes
    ----------
    input_layer_, output_layer_ : Layer
        What `create_layers` returned.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels of a classifier.
    loss_curve_ : list of float
        The mean training loss of each epoch, including the penalty.
    random_state_ : RandomState
        The generator made from `random_state`.

    Examples
    --------
    >>> from forno.estimators import ADAM, CategoricalCrossentropy, Network
    >>> class Classifier(Network, ADAM, CategoricalCrossentropy):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=nonlinearities.softmax)
    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["low", "low", "high", "high"]
    >>> model = Classifier(learning_rate=0.1, n_epochs=50, random_state=0).fit(X, y)
    >>> model.predict([[-3.0], [3.0]]).tolist()
    ['low', 'high']
    """

    _takes_slices = True  # whether a batch is the same rows of each part of X

    def __init__(
        self,
        random_state: Any = None,
        batch_size: int = 128,
        n_epochs: int | None = 5,
        epoch_callback: Callback | None = None,
        batch_callback: Callback | None = None,
        **kwargs: Any,
    ) -> None:
        if unknown := kwargs.keys() - self._get_param_names():
            raise TypeError(f"{type(self).__name__} has no parameter {min(unknown)!r}, only {self._get_param_names()}")
        super().__init__(**kwargs)
        self.random_state, self.batch_size, self.n_epochs = random_state, batch_size, n_epochs
        self.epoch_callback, self.batch_callback = epoch_callback, batch_callback

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__signature__ = inspect.Signature(_parameters_of(cls))  # which `help` and scikit-learn's checks read

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(parameter.name for parameter in _parameters_of(cls))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self._kind_of_targets() is Flags:
            tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build a new network, and train it for `n_epochs` on shuffled batches, in `forno.config.floatX`.

        Parameters
        ----------
        X : array-like, sparse matrix, or tuple of them
            The samples, along the first axis. A tuple has one entry for each input layer.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels, or the regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights for the samples' losses. Samples of weight 0 are left out.

        Returns
        -------
        self
            This estimator.
        """
        if self.n_epochs is None and not (self.epoch_callback or self.batch_callback):
            raise ValueError("n_epochs=None trains until a callback raises StopIteration, but there is no callback")
        if self.n_epochs is not None:
            check_scalar(self.n_epochs, "n_epochs", (int, np.integer), min_val=0)
        return self._train(X, y, sample_weight, None, self.n_epochs, afresh=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these samples, keeping the weights and the optimiser's state.

        Parameters
        ----------
        X : array-like, sparse matrix, or tuple of them
            The samples, along the first axis. A tuple has one entry for each input layer.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels, or the regression targets.
        classes : array-like of shape (n_classes,), optional
            Every label that will ever occur. A classifier's first call requires it.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights for the samples' losses. Samples of weight 0 are left out.

        Returns
        -------
        self
            This estimator.
        """
        self._check_classes(classes)
        return self._train(X, y, sample_weight, classes, 1, afresh=not self.__sklearn_is_fitted__())

    def loss(self, X: Any, y: Any) -> float:
        """Compute the loss on a data set, with dropout and other noise turned off, and without the penalty.

        Parameters
        ----------
        X : array-like, sparse matrix, or tuple of them
            The samples, along the first axis. A tuple has one entry for each input layer.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels, or the regression targets.

        Returns
        -------
        float
            The loss over all the samples. If you override `iter_batches`, and in a `PooledNetwork`, it is the mean of
            the batches' losses, weighted by their sizes.
        """
        X = self._fitted_X(X)
        targets, model = self._targets.encode(self._checked_y(X, y)), self._model
        if not self._takes_slices or self._has_own_batches():  # such batches need not join into one set
            return float(self._runner("loss", X, [targets], shuffle=False)(epochs=1, guard=False)[0])
        function, data = model.arguments("loss", model.sparsified("loss", parts_of(X)))
        trainable = function._trainable()
        rows = Dataset(trainable.signature.inputs, [*data, targets], self.batch_size)
        return Validation(trainable, rows, trainable.group).metrics(0)[0]

    def get_Xy_dim(self, X: Any, y: Array) -> tuple[Any, int]:
        """Find the sizes that `create_layers` receives. `fit` calls it, and a subclass may override it.

        Parameters
        ----------
        X : array, sparse matrix, or tuple of them
            The validated training samples.
        y : ndarray
            The targets, encoded for the loss.

        Returns
        -------
        X_dim : int or tuple
            The number of features, or the shape of one sample if X is not a matrix. If X is a tuple, this is a tuple
            with one such entry for each input.
        y_dim : int
            The number of output units: one for each class with `CategoricalCrossentropy`, and otherwise one for each
            column of `y`.
        """
        dims = tuple(part.shape[1] if part.ndim == 2 else part.shape[1:] for part in parts_of(X))
        return dims if isinstance(X, tuple) else dims[0], self._targets.width

    def iter_batches(self, X: Any, y: Any, shuffle: bool = False) -> Iterator[tuple[Any, ...]]:
        """Split the data into batches. Override it to control what the network is fed, for example to augment data.

        Prediction uses an override too, with `y=None`. An estimator that overrides it cannot take `sample_weight`.

        Parameters
        ----------
        X : array-like, sparse matrix, or tuple of them
            The samples, along the first axis. A tuple has one entry for each input layer.
        y : ndarray or None
            The targets, encoded for the loss, or None when predicting.
        shuffle : bool, default False
            Whether to visit the samples in a random order.

        Yields
        ------
        tuple of arrays
            Up to `batch_size` samples for each input layer, and then their targets unless `y` is None.
        """
        return self._batches(X, [] if y is None else [y], shuffle)

    def _batches(self, X: Any, others: Sequence[Any], shuffle: bool) -> Iterator[tuple[Any, ...]]:
        count = self._row_count(X)
        order = getattr(self, "random_state_", np.random).permutation(count) if shuffle else np.arange(count)
        for start in range(0, count or 1, self.batch_size):
            rows = order[start : start + self.batch_size]
            yield (*self._take(X, rows), *(np.asarray(each)[rows] for each in others))

    def _take(self, X: Any, rows: Array) -> tuple[Any, ...]:
        return tuple(part[rows] if is_sparse(part) else np.asarray(part)[rows] for part in parts_of(X))

    def _has_own_batches(self) -> bool:
        return type(self).iter_batches is not Network.iter_batches

    def _pieces(self, X: Any) -> Iterator[Sequence[Any]]:
        if self._takes_slices and not self._has_own_batches():
            return super()._pieces(X)
        return self.iter_batches(X, None)

    def _result(self, method: str, X: Any) -> Array:
        """As in scikit-learn, floats are float32 only if the data is."""
        result = super()._result(method, X)
        widens = result.dtype.kind == "f" and any(part.dtype != np.float32 for part in parts_of(X))
        return result.astype(np.float64, copy=False) if widens else result

    def _kind_of_targets(self) -> type[Targets]:
        return getattr(self, "_loss_targets", Classes)

    def _classifies(self) -> bool:
        return self._kind_of_targets() is not Numbers

    def _checked_X(self, X: Any, reset: bool, **rules: Any) -> Any:
        if isinstance(X, tuple | list) and X and all(getattr(part, "ndim", 0) > isinstance(X, list) for part in X):
            return tuple(check_array(part, "csr", ensure_2d=False, allow_nd=True, ensure_min_samples=0) for part in X)
        return super()._checked_X(X, reset, allow_nd=True, **rules)

    def _train(self, X: Any, y: Any, sample_weight: Any, classes: Any, epochs: int | None, afresh: bool) -> Self:
        self._check_settings()
        with self._all_or_nothing():
            X = self._checked_X(X, reset=afresh)
            y = self._checked_y(X, y)
            weights = checked_weights(sample_weight, len(y))
            if afresh:
                self._adopt(self._kind_of_targets()(y, classes))
            others = [self._targets.encode(y)]
            if afresh:
                self._build(X, others[0])
            if weights is not None:
                others.append(weights)
                if not weights.all():  # a batch of such rows would have no mean
                    rows = np.flatnonzero(weights)
                    parts, others = self._take(X, rows), [each[rows] for each in others]
                    X = parts if isinstance(X, tuple) else parts[0]
            run = self._runner("train", X, others, shuffle=True)
        self._refresh()
        seed, on_batch = self.random_state_.randint(SEED_LIMIT), self.batch_callback and self._on_batch
        run(epochs=epochs, seed=seed, on_epoch=self._epoch_reporter(), on_batch=on_batch)
        return self

    def _check_settings(self) -> None:
        for method, advice in _NEEDS.items():
            if not hasattr(self, method):
                raise TypeError(f"{type(self).__name__} has no {method}: {advice}")
        check_scalar(self.batch_size, "batch_size", (int, np.integer), min_val=1)
        for name in ("epoch_callback", "batch_callback"):
            if (callback := getattr(self, name)) is not None and not callable(callback):
                raise TypeError(f"{name} must be a function, not {callback!r}")

    def _build(self, X: Any, y: Array) -> None:
        self.random_state_, self.loss_curve_ = generator(self.random_state), list[float]()
        X_dim, y_dim = self.get_Xy_dim(X, y)
        with drawing_from(self.random_state_):
            self.input_layer_, self.output_layer_ = self.create_layers(X_dim, y_dim, self.random_state_)
            several = isinstance(self.input_layer_, list | tuple)
            inputs = [_input_of(layer) for layer in (self.input_layer_ if several else [self.input_layer_])]
            if (shape := self.output_layer_.output_shape)[1:] != (self._targets.width,):
                raise ValueError(f"y needs an output of shape (None, {self._targets.width}), but the layer has {shape}")
            self._model = model = Model(inputs, self._targets.variable(config.floatX), config.floatX)
            train_loss, test_loss = self.create_loss(inputs if several else inputs[0], model.target)
            if hasattr(self, "create_regularization"):
                train_loss = train_loss + self.create_regularization(self.output_layer_) / T.cast(y_dim, model.dtype)
            updates = self.create_updates(train_loss, get_all_params(self.output_layer_, trainable=True))
            results = self._targets.results(get_output(self.output_layer_, deterministic=True))
        model.graphs["train"] = Graph([model.target], train_loss, updates)
        model.graphs["loss"] = Graph([model.target], test_loss)
        model.graphs["results"] = Graph([], results)

    def _runner(self, name: str, X: Any, others: Sequence[Array], shuffle: bool) -> Callable[..., History]:
        """The `fit` of the named function, with its data. `others` are the targets and any weights."""
        model, weighted, count = self._model, len(others) > 1, len(self._model.inputs)
        if self._takes_slices and not self._has_own_batches():
            function, data = model.arguments(name, model.sparsified(name, parts_of(X), weighted), weighted)
            if shuffle:
                model.trained_sparse = tuple(map(is_sparse, parts_of(X)))
            options: dict[str, Any] = {"batch_size": self.batch_size, "shuffle": shuffle}
            return lambda **more: function.fit(*data, *others, progress=False, **options, **more)
        if weighted and self._has_own_batches():
            raise ValueError("this estimator has an iter_batches of its own, so it cannot take sample_weight")

        def source() -> Iterator[Sequence[Any]]:
            return iter(self._batches(X, others, shuffle) if weighted else self.iter_batches(X, others[0], shuffle))

        started = source()
        unused = [chain([first := next(started)], started)]  # its first batch shows which inputs are sparse
        function, _ = model.arguments(name, first[:count], weighted)

        def batches(epoch: int) -> Iterator[Sequence[Any]]:
            for batch in unused.pop() if unused else source():
                yield (*model.arguments(name, batch[:count], weighted)[1], *batch[count:])

        return lambda **more: function.fit(batches=batches, progress=False, **more)

    def _setting(self, name: str) -> TensorVariable:
        """A mixin's hyperparameter. A new value of the attribute counts from the next epoch, or callback, on."""
        return self._model.setting(name, self._checked_setting(name))

    def _checked_setting(self, name: str) -> Any:
        if not isinstance(value := getattr(self, name), TensorVariable):
            most = 1 if name in ("beta1", "beta2", "l1_ratio", "momentum", "rho") else None
            check_scalar(value, name, (int, float, np.number), min_val=0, max_val=most)
        return value

    def _refresh(self) -> None:
        self._model.change({name: self._checked_setting(name) for name in self._model.settings})

    def _on_batch(self, report: BatchReport) -> None:
        if self.batch_callback:
            self.batch_callback({"batch_num": report.batch, "batch_train_loss": report.outputs})
            self._refresh()

    def _epoch_reporter(self) -> Callable[[EpochReport], None]:
        began = started = datetime.now()

        def on_epoch(report: EpochReport) -> None:
            nonlocal started
            self.loss_curve_.append(report.outputs)
            if self.epoch_callback:
                now = datetime.now()
                times = {"t_start": started, "t_epoch": now - started, "t_total": now - began}
                self.epoch_callback({"epoch": len(self.loss_curve_), "avg_train_loss": report.outputs} | times)
                self._refresh()
                started = datetime.now()

        return on_epoch


def _parameters_of(cls: type) -> list[inspect.Parameter]:
    """The parameters of every constructor among the bases."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            for each in list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]:
                if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                    found.setdefault(each.name, each.replace(kind=each.KEYWORD_ONLY))
    return list(found.values())


def _input_of(layer: Any) -> TensorVariable:
    if not isinstance(layer, InputLayer):
        raise TypeError(f"create_layers must return an InputLayer, or a list of them, and then the output; not {layer}")
    return layer.input_var
