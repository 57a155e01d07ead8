"""The graphs of `MLPClassifier` and `MLPRegressor`, with scikit-learn's formulas."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..dsl import nonlinearities, objectives, updates
from ..dsl import tensor as T
from ..dsl.graph import Array
from ..dsl.regularization import apply_penalty, l2
from ..dsl.shared import SharedVariable, shared
from ..dsl.tensor.xlogx import xlogx
from ..dsl.variable import TensorVariable
from .model import Graph, Model
from .targets import Flags, Targets

ACTIVATIONS: dict[str, Callable[[TensorVariable], TensorVariable]] = {
    "identity": nonlinearities.identity,
    "logistic": nonlinearities.sigmoid,
    "tanh": nonlinearities.tanh,
    "relu": nonlinearities.rectify,
}
_OUTPUTS: dict[str, Callable[[TensorVariable], TensorVariable]] = {
    **ACTIVATIONS,
    "softmax": nonlinearities.softmax,
    "exp": T.exp,
}


class Tags(Flags):
    """Several columns of 0 and 1, with one probability for each."""

    def results(self, output: TensorVariable) -> dict[str, TensorVariable]:
        return super().results(output) | {"predict_proba": output}


def initial_values(widths: Sequence[int], activation: str, dtype: str, rng: np.random.RandomState) -> list[Array]:
    """Each layer's weights and biases, drawn as scikit-learn draws them from the same generator."""
    values = []
    for inputs, outputs in pairwise(widths):
        bound = np.sqrt((2 if activation == "logistic" else 6) / (inputs + outputs))
        values += [rng.uniform(-bound, bound, shape).astype(dtype) for shape in ((inputs, outputs), (outputs,))]
    return values


class Perceptron(Model):
    """`options` are the estimator's parameters."""

    def __init__(self, values: Sequence[Array], targets: Targets, last: str, options: Mapping[str, Any]) -> None:
        dtype = values[0].dtype.name
        super().__init__([T.matrix("X", dtype)], targets.variable(dtype), dtype)
        self.variables = {
            kind: [shared(value, f"{kind}.{depth}") for depth, value in enumerate(values[start::2])]
            for start, kind in enumerate(("coefs", "intercepts"))
        }
        self._lent: dict[str, list[Array]] = {}
        scores = signal = self.inputs[0]
        signal.tag.expected_shape = (None, len(values[0]))
        for weights, biases in zip(*self.variables.values(), strict=True):
            scores = T.dot(signal, weights) + biases
            signal = ACTIVATIONS[options["activation"]](scores)
        output = _OUTPUTS[last](scores)
        error = self.mean(_row_losses(last, scores, output, self.target))
        squares = apply_penalty(self.variables["coefs"], l2)
        penalty = self.setting("alpha", options["alpha"]) / (2 * self.total_weight) * squares
        loss = error + penalty
        # scikit-learn descends the sum of the outputs' squared errors, but reports their mean.
        reported = error / targets.width + penalty if last == "identity" and targets.width > 1 else loss
        reported.name = "loss"
        params = [*self.variables["coefs"], *self.variables["intercepts"]]
        changes = self._updates(loss, params, options)
        self._optimiser_state = [variable for variable in changes if variable not in params]
        self.graphs["train"] = Graph([self.target], reported, changes)
        self.graphs["results"] = Graph([], targets.results(output))

    def restart(self, values: Sequence[Array], options: Mapping[str, Any]) -> None:
        """Reset the model to the state that the constructor would give it for these values and options."""
        for variable in self._optimiser_state:
            variable.zero()
        self.assign("coefs", values[::2])
        self.assign("intercepts", values[1::2])
        self.change({name: options[name] for name in self.settings})

    def lend(self, kind: str) -> list[Array]:
        """A list of arrays. Changes to it, or to them, count until `take_back`."""
        if kind not in self._lent:
            self._lent[kind] = [variable.get_value(borrow=True) for variable in self.variables[kind]]
        return self._lent[kind]

    def take_back(self) -> None:
        while self._lent:
            self.assign(*self._lent.popitem())

    def assign(self, kind: str, arrays: Sequence[Array]) -> None:
        wanted, given = [each.storage.shape for each in self.variables[kind]], [np.shape(each) for each in arrays]
        if given != wanted:
            raise ValueError(f"{kind}_ must be arrays of shapes {wanted}, not {given}")
        self._lent.pop(kind, None)
        for variable, array in zip(self.variables[kind], arrays, strict=True):
            variable.set_value(np.asarray(array, self.dtype))

    def values(self) -> list[Array]:
        """Copies, in the order that the constructor takes."""
        self.take_back()
        return [variable.get_value() for pair in zip(*self.variables.values(), strict=True) for variable in pair]

    def _updates(
        self, loss: TensorVariable, params: list[SharedVariable], options: Mapping[str, Any]
    ) -> updates.Updates:
        rate = self.setting("learning_rate_init", options["learning_rate_init"])
        if options["solver"] == "adam":
            settings = [self.setting(name, options[name]) for name in ("beta_1", "beta_2", "epsilon")]
            return updates.adam(loss, params, rate, *settings)
        rule = updates.nesterov_momentum if options["nesterovs_momentum"] else updates.momentum
        return rule(loss, params, rate, self.setting("momentum", options["momentum"]))


def _row_losses(last: str, scores: TensorVariable, output: TensorVariable, y: TensorVariable) -> TensorVariable:
    if last == "softmax":
        return objectives.categorical_crossentropy(output, y)
    if last == "logistic":
        return objectives.binary_crossentropy(output, y).sum(axis=1)
    if last == "exp":
        return T.sum(xlogx(y) - y * scores - y + output, axis=1)
    return objectives.squared_error(output, y).sum(axis=1) / 2
