"""Low-rank adaptation (LoRA): a frozen matrix W acts as W + scale * down @ up, and only the two factors train."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import attributed_to, located
from ..runtime.values.storage import VariableStorage
from . import tensor as T
from .graph import postorder, toposort
from .matmul_uses import MatmulUse, is_view, matmul_use
from .pickling import Versioned
from .primitives import Contract, Extent
from .random import get_rng
from .shared import SharedVariable, shared
from .variable import TensorVariable


@dataclass(frozen=True, eq=False)
class _Adapter:
    """`down @ up` has the shape of the weight, or of its transpose if the first matmul sums over its columns."""

    weight: SharedVariable
    down: SharedVariable
    up: SharedVariable
    input_axis: int


class LoraAdapters(Versioned):
    """The trainable factors that `forno.add_lora` has put beside some weights.

    Attributes
    ----------
    params : dict from str to SharedVariable
        For each weight, `NAME.lora_down` of shape (inputs, rank) and `NAME.lora_up` of shape (rank, outputs).
    scale : float
        `alpha / rank`, by which the product of the factors is multiplied.
    """

    def __init__(self, adapters: Sequence[_Adapter], params: dict[str, SharedVariable], scale: float) -> None:
        self._adapters, self.params, self.scale = tuple(adapters), params, scale

    def apply(self, outputs: Any) -> Any:
        """Put the same adapters into other expressions of the same weights, such as those for prediction.

        Parameters
        ----------
        outputs : TensorVariable, or list or dict of them
            Expressions without adapters. They stay as they are.

        Returns
        -------
        TensorVariable, or list or dict of them
            The adapted expressions, in the form of `outputs`.
        """
        adapted = _Rewriter(self._adapters, self.scale).rewritten(_listed(outputs))
        if isinstance(outputs, Mapping):
            return dict(zip(outputs, adapted, strict=True))
        return adapted if isinstance(outputs, list | tuple) else adapted[0]

    def merge(self) -> None:
        """Add what the adapters have learnt to the weights, and set the adapters' product to zero.

        The expressions without adapters then give the adapted results at no extra cost, and those with adapters give
        what they gave before.
        """
        merged = []
        for each in self._adapters:
            change = self.scale * (each.down.get_value().astype(np.float64) @ each.up.get_value())
            total = each.weight.get_value() + (change.T if each.input_axis else change)
            merged.append(total.astype(each.weight.dtype))
        for each, value in zip(self._adapters, merged, strict=True):
            each.weight.storage.write(value, borrow=True)
            each.up.zero()


def add_lora(
    outputs: Any, weights: Iterable[SharedVariable] | None = None, rank: int = 8, alpha: float | None = None
) -> tuple[Any, LoraAdapters]:
    """Add LoRA adapters to the matmuls of chosen weights, so that a few parameters can fine-tune a frozen model.

    Each `x @ W` becomes `x @ W + (alpha / rank) * (x @ down) @ up`. `down` starts random and `up` at zero, so the
    results do not change until the adapters are trained. Any other use of a weight, such as a tied embedding, reads
    the adapted matrix too.

    Parameters
    ----------
    outputs : TensorVariable, or list or dict of them
        The model's expressions, before any gradient is taken. They stay as they are.
    weights : list or dict of SharedVariable, optional
        The float matrices to adapt, each an operand of a matmul in `outputs`. By default, all such matrices.
    rank : int, default 8
        The inner size of each pair of factors.
    alpha : float, optional
        Scales the adapters by `alpha / rank`. By default it equals `rank`.

    Returns
    -------
    outputs : TensorVariable, or list or dict of them
        The adapted expressions, in the form of the given ones.
    adapters : LoraAdapters
        Train `adapters.params.values()`, and call `adapters.merge()` to add the result to the weights.

    Examples
    --------
    >>> x, W = T.matrix("x"), forno.shared(np.ones((6, 4), "float32"), "W")
    >>> y, adapters = forno.add_lora(x @ W, [W], rank=2)
    >>> {name: factor.get_value().shape for name, factor in adapters.params.items()}
    {'W.lora_down': (6, 2), 'W.lora_up': (2, 4)}
    >>> steps = updates.adam((y**2).mean(), adapters.params.values())
    """
    if isinstance(rank, bool) or not isinstance(rank, int | np.integer) or rank < 1:
        raise ValueError(located(f"rank must be a positive integer, not {rank!r}"))
    if not math.isfinite(scale := float(rank if alpha is None else alpha) / rank):
        raise ValueError(located(f"alpha must be finite, not {alpha!r}"))
    input_axes: dict[VariableStorage, int] = {}
    operands = []
    for node in toposort(_listed(outputs)):
        for side in range(2) if isinstance(node.op, Contract) else ():
            if use := matmul_use(node, side):
                input_axes.setdefault(use.weight.storage, use.summed_axis)
                operands += [use.weight] * is_float(use.weight.dtype)
    chosen = _checked(operands if weights is None else weights)
    if unused := [weight for weight in chosen if weight.storage not in input_axes]:
        raise ValueError(located(f"{unused[0]} is not an operand of any matmul in the outputs, outside a scan"))
    adapters, params = [], dict[str, SharedVariable]()
    for number, weight in enumerate(chosen):
        axis, stem = input_axes[weight.storage], weight.name or "W"
        stem += f".{number}" * (f"{stem}.lora_up" in params)
        inputs, columns = weight.storage.shape[axis], weight.storage.shape[1 - axis]
        limit = 1 / math.sqrt(max(inputs, 1))  # as a dense layer starts in PyTorch
        down = shared(get_rng().uniform(-limit, limit, (inputs, rank)).astype(weight.dtype), f"{stem}.lora_down")
        up = shared(np.zeros((rank, columns), weight.dtype), f"{stem}.lora_up")
        params |= {f"{stem}.lora_down": down, f"{stem}.lora_up": up}
        adapters.append(_Adapter(weight, down, up, axis))
    made = LoraAdapters(adapters, params, scale)
    return made.apply(outputs), made


def _checked(weights: Any) -> list[SharedVariable]:
    listed = list(weights.values()) if isinstance(weights, Mapping) else weights
    listed = [listed] if isinstance(listed, TensorVariable | str) else list(listed)
    for weight in listed:
        if not isinstance(weight, SharedVariable):
            raise TypeError(located(f"each weight must be a shared variable, not {weight!r}"))
        if weight.ndim != 2 or not is_float(weight.dtype):
            raise TypeError(located(f"LoRA adapts float matrices, but {weight} is a {weight.type}"))
    if not listed:
        raise ValueError(located("there are no weights to adapt"))
    return list({weight.storage: weight for weight in listed}.values())


def _listed(outputs: Any) -> list[TensorVariable]:
    values = outputs.values() if isinstance(outputs, Mapping) else outputs
    listed = list(values) if isinstance(outputs, Mapping | list | tuple) else [outputs]
    if wrong := [each for each in listed if not isinstance(each, TensorVariable)]:
        raise TypeError(located(f"the outputs must be expressions, not {type(wrong[0]).__name__}"))
    return listed


class _Rewriter:
    def __init__(self, adapters: Sequence[_Adapter], scale: float) -> None:
        self._adapters, self._scale = {each.weight.storage: each for each in adapters}, scale
        self._adapted: dict[TensorVariable, TensorVariable] = {}
        self._frozen: dict[TensorVariable, TensorVariable] = {}  # the weights and their views, without adapters

    def rewritten(self, roots: Sequence[TensorVariable]) -> list[TensorVariable]:
        adapted, updated = self._adapted, []
        for node in postorder(roots, lambda each: () if each in adapted else each.inputs):
            if node not in adapted:
                with attributed_to(node.origin):
                    adapted[node] = self._rewritten(node)
                if isinstance(node, SharedVariable) and self._updates_from_weights(node):
                    adapted[node] = twin = node.clone()
                    updated.append((twin, node.default_update))
        for twin, update in updated:  # such as batch normalisation's statistics, which must follow the adapted graph
            assert update is not None
            [twin.default_update] = self.rewritten([update])
        return [adapted[root] for root in roots]

    def _updates_from_weights(self, variable: SharedVariable) -> bool:
        sources = () if variable.default_update is None else toposort([variable.default_update])
        return any(isinstance(each, SharedVariable) and each.storage in self._adapters for each in sources)

    def _rewritten(self, node: TensorVariable) -> TensorVariable:
        if isinstance(node, SharedVariable) and node.storage in self._adapters:
            self._frozen[node] = node
            return T.patternbroadcast(node + self._scale * T.dot(*self._factors(node.storage, 0)), node.broadcastable)
        inputs = [self._adapted[each] for each in node.inputs]
        if node.inputs and (frozen := self._frozen.get(node.inputs[0])) is not None:
            if isinstance(node.op, Extent):
                inputs[0] = frozen
            elif is_view(node):
                self._frozen[node] = node.with_inputs([frozen, *inputs[1:]])
        for side in range(2) if isinstance(node.op, Contract) else ():
            if (use := matmul_use(node, side)) and use.weight.storage in self._adapters:
                inputs[side] = self._frozen[node.inputs[side]]
                return node.with_inputs(inputs) + self._low_rank(node, side, inputs[1 - side], use)
        return node.with_inputs(inputs)

    def _factors(self, storage: VariableStorage, first_axis: int) -> tuple[TensorVariable, TensorVariable]:
        """The factors of the change of a weight, as a matrix whose rows run along `first_axis`."""
        adapter = self._adapters[storage]
        return (adapter.down, adapter.up) if first_axis == adapter.input_axis else (adapter.up.T, adapter.down.T)

    def _low_rank(self, node: TensorVariable, side: int, x: TensorVariable, use: MatmulUse) -> TensorVariable:
        op, (first, second) = node.op, self._factors(use.weight.storage, use.summed_axis)
        assert isinstance(op, Contract)
        inner = max((*op.left, *op.right)) + 1
        narrow = tuple(inner if label == use.kept_label else label for label in op.out)
        reduced = Contract(op.left if side else op.right, (use.summed_label, inner), narrow)(x, first)
        return Contract(narrow, (inner, use.kept_label), op.out)(reduced * self._scale, second)
