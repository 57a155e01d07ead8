"""Mixins that give a `Network` its loss, and with that, its kind of `y`."""

from __future__ import annotations

from typing import Any

from ..dsl import objectives
from ..dsl import tensor as T
from ..dsl.layers import get_output
from ..dsl.variable import TensorVariable
from .mixin import Mixin
from .targets import Classes, Flags, Numbers, Targets


class Loss(Mixin):
    _loss_targets: type[Targets]

    def create_loss(self, input_var: Any, output_var: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Build the loss expressions. An estimator that overrides this cannot take `sample_weight`.

        Parameters
        ----------
        input_var : tensor or list of tensors
            The symbolic input of each input layer.
        output_var : tensor
            The symbolic targets.

        Returns
        -------
        train_loss : scalar tensor
            The weighted mean of `row_losses`, with dropout and other noise turned on.
        test_loss : scalar tensor
            The same with the noise turned off.
        """
        several = isinstance(input_var, list | tuple)
        inputs = dict(zip(self.input_layer_, input_var, strict=True)) if several else {self.input_layer_: input_var}
        train, test = (get_output(self.output_layer_, inputs, deterministic=fixed) for fixed in (False, True))
        return self._model.mean(self.row_losses(train, output_var)), self._model.mean(self.row_losses(test, output_var))

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        """Build the loss of each sample. Override it for a loss of your own that supports sample weights.

        Parameters
        ----------
        output : tensor of shape (batch, y_dim)
            The network's output.
        target : tensor
            Class indices of shape (batch,) with `CategoricalCrossentropy`, and otherwise floats of shape (batch,
            y_dim).

        Returns
        -------
        tensor of shape (batch,)
            One loss for each sample.
        """
        raise NotImplementedError


class CategoricalCrossentropy(Loss):
    """A `Network` mixin for multiclass classification, with the loss `-log(probability of the true class)`.

    `y` holds one label for each sample, such as a string or an integer. The output layer must give probabilities, not
    logits, so end it with `softmax`. See `Network` for a whole estimator.

    Examples
    --------
    >>> from forno.estimators import CategoricalCrossentropy
    >>> CategoricalCrossentropy().row_losses(T.constant([[0.5, 0.5]]), T.constant([1])).eval().round(3)
    array([0.693]...)
    """

    _loss_targets = Classes

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.categorical_crossentropy(output, target)


class BinaryCrossentropy(Loss):
    """A `Network` mixin for binary or multilabel classification, with the binary cross-entropy as its loss.

    `y` holds one of two labels for each sample, or k columns of 0 and 1, over which the loss is averaged. The output
    layer must give 1 or k probabilities, so end it with `sigmoid`. Predictions have the shape of `y`. Probabilities
    have the shape (n_samples, 2), or (n_samples, k, 2) if k > 1.

    Examples
    --------
    >>> from forno.estimators import BinaryCrossentropy
    >>> BinaryCrossentropy().row_losses(T.constant([[0.5]]), T.constant([[1.0]])).eval().round(3)
    array([0.693]...)
    """

    _loss_targets = Flags

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.binary_crossentropy(output, target).mean(axis=1)


class ModifiedHuber(BinaryCrossentropy):
    """A `Network` mixin for binary or multilabel classification, with the loss `max(0, 1 - z) ** 2`.

    Here `z = (2 * p - 1) * (2 * y - 1)`, for a probability p and a target y of 0 or 1. The targets, the output layer
    and the predictions are as for `BinaryCrossentropy`.

    Examples
    --------
    >>> from forno.estimators import ModifiedHuber
    >>> ModifiedHuber().row_losses(T.constant([[0.75]]), T.constant([[1.0]])).eval().tolist()
    [0.25]
    """

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return T.sqr(T.maximum(0, 1 - (2 * output - 1) * (2 * target - 1))).mean(axis=1)


class SquaredError(Loss):
    """A `Network` mixin for regression, with the squared error averaged over the outputs as its loss.

    Predictions have the shape of `y`. Give the output layer `nonlinearity=None`, because a dense layer applies a ReLU
    by default.

    Examples
    --------
    >>> from forno.estimators import SquaredError
    >>> SquaredError().row_losses(T.constant([[1.0, 2.0]]), T.constant([[1.0, 5.0]])).eval().tolist()
    [4.5]
    """

    _loss_targets = Numbers

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.squared_error(output, target).mean(axis=1)
