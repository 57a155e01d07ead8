"""RNN, GRU and LSTM: a cell for each, and one loop that runs it in either direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported
from .elementwise import hard_sigmoid, leaky_relu
from .loops import StepResult, run_loop

Direction = Literal["forward", "reverse", "bidirectional"]
type Activation = Callable[[Tensor], Tensor]

# Each function takes x, and then as many of alpha and beta as it has defaults for.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "elu": (T.nnet.elu, (1.0,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "relu": (T.nnet.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * T.tanh(beta * x), (1.0, 1.0)),
    "sigmoid": (T.sigmoid, ()),
    "softplus": (T.softplus, ()),
    "softsign": (T.nnet.softsign, ()),
    "tanh": (T.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: T.switch(x > alpha, x, 0), (1.0,)),
}


class _Weights(NamedTuple):
    """One direction's parameters, with an entry for each gate."""

    inward: list[Tensor]
    recurrent: list[Tensor]
    inward_bias: list[Any]
    recurrent_bias: list[Any]
    peepholes: list[Tensor]
    activations: list[Activation]

    def from_input(self, gate: int, x: Tensor) -> Tensor:
        return T.add(T.inner(x, self.inward[gate]), self.inward_bias[gate])

    def from_state(self, gate: int, hidden: Tensor) -> Tensor:
        return T.add(T.inner(hidden, self.recurrent[gate]), self.recurrent_bias[gate])

    def total(self, gate: int, x: Tensor, hidden: Tensor) -> Tensor:
        return T.add(self.from_input(gate, x), self.from_state(gate, hidden))


type Cell = Callable[
    ..., list[Tensor]
]  # from the weights, a clipping function, a row and the states to the next states


def _simple_cell(weights: _Weights, clip: Activation, x: Tensor, hidden: Tensor) -> list[Tensor]:
    return [weights.activations[0](clip(weights.total(0, x, hidden)))]


def _gru_cell(
    linear_before_reset: bool, weights: _Weights, clip: Activation, x: Tensor, hidden: Tensor
) -> list[Tensor]:
    gate, activation = weights.activations
    update, reset = (gate(clip(weights.total(each, x, hidden))) for each in (0, 1))
    recalled = reset * weights.from_state(2, hidden) if linear_before_reset else weights.from_state(2, reset * hidden)
    return [(1 - update) * activation(clip(weights.from_input(2, x) + recalled)) + update * hidden]


def _lstm_cell(
    input_forget: bool, weights: _Weights, clip: Activation, x: Tensor, hidden: Tensor, cell: Tensor
) -> list[Tensor]:
    """ONNX's order of the gates is input, output, forget and cell."""
    squash, activation, output_activation = weights.activations

    def gate(number: int, seen: Tensor) -> Tensor:
        total = weights.total(number, x, hidden)
        return squash(clip(total + weights.peepholes[number] * seen if weights.peepholes else total))

    written = gate(0, cell)
    kept = 1 - written if input_forget else gate(2, cell)
    new = kept * cell + written * activation(clip(weights.total(3, x, hidden)))
    return [gate(1, new) * output_activation(new), new]


def _activations(names: Sequence[str], *settings: Sequence[float]) -> Iterator[Activation]:
    """The alphas, and the betas, are taken in order by the functions that have one."""
    pending = [iter(values) for values in settings]
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(given, default) for given, default in zip(pending, defaults, strict=False)]
        yield partial(lambda function, values, x: function(x, *values), function, values)


def _rule(gates: int, state_count: int, default_activations: tuple[str, ...], cell_of: Callable[[bool], Cell]) -> Rule:
    def rule(
        context: Context,
        x: Tensor,
        inward: Tensor,
        recurrent: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        first_hidden: Tensor | None = None,
        first_cell: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: Direction = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        sizes, width = context.sizes, len(default_activations)
        x = T.swapaxes(x, 0, layout)
        batch, units = sizes.scalars([sizes.shape(x)[1], sizes.shape(recurrent)[2]])
        functions = list(_activations(activations or default_activations * 2, activation_alpha, activation_beta))
        clipped = (lambda z: z) if clip is None else partial(T.clip, min=-clip, max=clip)

        def parts(stacked: Tensor | None, side: int, count: int) -> list[Tensor]:
            return [] if stacked is None else T.split(stacked[side], [units] * count, count)

        results = []
        for side, is_reversed in enumerate(
            (False, True) if direction == "bidirectional" else (direction == "reverse",)
        ):
            biases: list[Any] = parts(bias, side, 2 * gates) or [0] * 2 * gates
            weights = _Weights(
                parts(inward, side, gates),
                parts(recurrent, side, gates),
                biases[:gates],
                biases[gates:],
                parts(peepholes, side, 3),
                functions[side * width :][:width],
            )
            states = [
                T.zeros((batch, units), x.dtype) if first is None else T.swapaxes(first, 0, layout)[side]
                for first in (first_hidden, first_cell)[:state_count]
            ]
            cell = partial(cell_of(bool(input_forget or linear_before_reset)), weights, clipped)
            results.append(_run(context, cell, x, states, lengths, is_reversed))
        outputs, *finals = (list(each) for each in zip(*results, strict=True))
        y = T.stack(outputs, 1)
        return T.moveaxis(y, 2, 0) if layout else y, *(T.stack(each, layout) for each in finals)

    return rule


def _run(
    context: Context, cell: Cell, x: Tensor, initial: list[Tensor], lengths: Tensor | None, is_reversed: bool
) -> list[Tensor]:
    """The outputs of all steps, and then the last states. Beyond a sequence's length, states stay and outputs are 0."""
    steps = context.sizes.shape(x)[0]
    masks = [] if lengths is None else [T.expand_dims(T.arange(context.sizes.scalar(steps))[:, None] < lengths, -1)]

    def step(states: list[Tensor], rows: list[Tensor]) -> StepResult:
        new = cell(rows[0], *states)
        if not masks:
            return StepResult(new, new[:1])
        return StepResult(
            [T.switch(rows[1], *pair) for pair in zip(new, states, strict=True)], [T.switch(rows[1], new[0], 0)]
        )

    sequences = [each[::-1] if is_reversed else each for each in (x, *masks)]
    finals, (outputs,) = run_loop(context.sizes, steps, initial, sequences, step)
    return [outputs[::-1] if is_reversed else outputs, *finals]


RULES: dict[str, Rule] = {
    "GRU": _rule(3, 1, ("Sigmoid", "Tanh"), lambda flag: partial(_gru_cell, flag)),
    "LSTM": _rule(4, 2, ("Sigmoid", "Tanh", "Tanh"), lambda flag: partial(_lstm_cell, flag)),
    "RNN": _rule(1, 1, ("Tanh",), lambda flag: _simple_cell),
}
