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
        """The mean loss for training, and the one with no noise. `output_var` holds the targets."""
        several = isinstance(input_var, list | tuple)
        inputs = dict(zip(self.input_layer_, input_var, strict=True)) if several else {self.input_layer_: input_var}
        train, test = (get_output(self.output_layer_, inputs, deterministic=fixed) for fixed in (False, True))
        return self._model.mean(self.row_losses(train, output_var)), self._model.mean(self.row_losses(test, output_var))

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        """A vector with the loss of each row. Override it for a loss of your own that takes sample weights."""
        raise NotImplementedError


class CategoricalCrossentropy(Loss):
    """For one of several classes, and an output layer that gives their probabilities."""

    _loss_targets = Classes

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.categorical_crossentropy(output, target)


class BinaryCrossentropy(Loss):
    """For two classes, or k columns of 0 and 1, and an output layer of 1 or k probabilities.

    Predictions have the shape of `y`. Probabilities are (n, 2), or (n, k, 2) if k > 1.
    """

    _loss_targets = Flags

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.binary_crossentropy(output, target).mean(axis=1)


class ModifiedHuber(BinaryCrossentropy):
    """max(0, 1 - z) ** 2, where z is the product of the probability and the target, both stretched to [-1, 1]."""

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return T.sqr(T.maximum(0, 1 - (2 * output - 1) * (2 * target - 1))).mean(axis=1)


class SquaredError(Loss):
    """Makes the network a regressor. Predictions have the shape of `y`."""

    _loss_targets = Numbers

    def row_losses(self, output: TensorVariable, target: TensorVariable) -> TensorVariable:
        return objectives.squared_error(output, target).mean(axis=1)
