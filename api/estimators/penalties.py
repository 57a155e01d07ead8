"""Mixins that penalise a `Network`'s regularisable parameters. It divides the penalty by the width of its output."""

from __future__ import annotations

from typing import Any

from ..dsl.layers import Layer
from ..dsl.regularization import l1, l2, regularize_network_params
from ..dsl.variable import TensorVariable
from .mixin import Mixin


class Penalty(Mixin):
    def __init__(self, alpha: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = alpha

    def create_regularization(self, output_layer: Layer) -> TensorVariable:
        return self._setting("alpha") * regularize_network_params(output_layer, self._size_of)

    def _size_of(self, param: TensorVariable) -> TensorVariable:
        raise NotImplementedError


class L1Regularization(Penalty):
    """`alpha` times the sum of absolute values."""

    def _size_of(self, param: TensorVariable) -> TensorVariable:
        return l1(param)


class L2Regularization(Penalty):
    """`alpha` times the sum of squares."""

    def _size_of(self, param: TensorVariable) -> TensorVariable:
        return l2(param)


class ElasticNetRegularization(Penalty):
    """`l1_ratio` of the L1 penalty, and the rest of the L2 one."""

    def __init__(self, alpha: float = 0.01, l1_ratio: float = 0.15, **kwargs: Any) -> None:
        super().__init__(alpha=alpha, **kwargs)
        self.l1_ratio = l1_ratio

    def _size_of(self, param: TensorVariable) -> TensorVariable:
        ratio = self._setting("l1_ratio")
        return ratio * l1(param) + (1 - ratio) * l2(param)
