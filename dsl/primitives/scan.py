"""The loop, and the op that picks one of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...runtime.values.errors import ShapeError
from ...runtime.values.origin import located
from ..graph import Array, Gradients, Op, Pattern, toposort
from ..sizes import Shape, Sizes
from ..variable import TensorVariable

Variables = tuple[TensorVariable, ...]
Evaluate = Callable[[Variables, Mapping[TensorVariable, Array]], list[Array]]

_CHANGES_SHAPE = "a state must keep its shape, but axis {axis} of {state} has size {{}} before a step and {{}} after"


@dataclass(frozen=True)
class _Run:
    """The reference value of a loop."""

    final: list[Array]
    stack: list[Array]
    count: list[Array]


@dataclass(frozen=True)
class Scan(Op):
    """Takes (*sequences, *initial states, *invariants, steps). The first three fields are the body's placeholders.

    The body is closed: its only leaves are the placeholders and constants. Step t sees [t] of each sequence, which
    may be longer than `steps`. The loop ends early after a step whose `stop`, a bool scalar, is true.

    The node is a handle that only `Pick` reads. Its shape is that of each state and then each stack, end to end.
    """

    sequences: Variables
    states: Variables
    invariants: Variables
    next_states: Variables
    outputs: Variables
    stop: TensorVariable | None = None
    gradient_steps: int | None = None  # how many of the last steps `grad` goes back through, if not all

    @property
    def placeholders(self) -> Variables:
        return self.sequences + self.states + self.invariants

    @property
    def roots(self) -> Variables:
        """All that a step computes."""
        return self.next_states + self.outputs + (() if self.stop is None else (self.stop,))

    def with_roots(self, roots: Sequence[TensorVariable]) -> Scan:
        """A loop whose step computes `roots` in place of its own, or this loop if they are the same."""
        if all(new is old for new, old in zip(roots, self.roots, strict=True)):
            return self
        states, end = len(self.states), len(self.states) + len(self.outputs)
        stop = None if self.stop is None else roots[end]
        return replace(self, next_states=tuple(roots[:states]), outputs=tuple(roots[states:end]), stop=stop)

    def split[Item](self, inputs: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """The sequences, initial states and invariants among the node's inputs."""
        first, second = len(self.sequences), len(self.sequences) + len(self.states)
        return inputs[:first], inputs[first:second], inputs[second : second + len(self.invariants)]

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[-1:]

    def known_value(self, *inputs: TensorVariable) -> int | None:
        return None

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        for position, (inner, outer) in enumerate(zip(self.placeholders, inputs[:-1], strict=True)):
            pattern = outer.broadcastable[position < len(self.sequences) :]
            if (inner.dtype, inner.broadcastable) != (outer.dtype, pattern):
                raise TypeError(located(f"a step that was written for {inner.type} cannot take {outer.type}"))
        for state, new in zip(self.states, self.next_states, strict=True):
            if state.type != new.type:
                raise TypeError(located(f"a state must keep its type, but a step turns {state.type} into {new.type}"))
        patterns = [each.broadcastable for each in self.states] + [(False, *y.broadcastable) for y in self.outputs]
        return "float32", sum(patterns, ())

    def body_sizes(self, sizes: Sizes, inputs: Sequence[TensorVariable]) -> Sizes:
        """The shapes and integer values of the body's nodes, in the loop over `inputs`."""
        shapes = {
            inner: sizes.shape(outer)[position < len(self.sequences) :]
            for position, (inner, outer) in enumerate(zip(self.placeholders, inputs, strict=False))
        }
        sources = dict(zip(self.invariants, self.split(inputs)[2], strict=True))
        return sizes.of_body(toposort(self.roots), shapes, sources)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        sequences, initial, _ = self.split(inputs)
        rule = "a loop cannot take a negative number of steps, or more than a sequence has, or change a state's shape"
        sizes.at_most(0, sizes.value(inputs[-1]), rule)
        steps = sizes.step_count(inputs[-1])
        for sequence in sequences:
            sizes.at_most(steps, sizes.shape(sequence)[0], "{} steps need more than a sequence of length {}")
        body = self.body_sizes(sizes, inputs)
        shape: Shape = ()
        for state, first, new in zip(self.states, initial, self.next_states, strict=True):
            for axis, (before, after) in enumerate(zip(sizes.shape(first), body.shape(new), strict=True)):
                shape += (sizes.same(before, after, _changes_shape(state, axis)),)
        return sum(((steps, *body.shape(output)) for output in self.outputs), shape)

    def reference(self, *values: Array) -> Array:
        raise TypeError("a loop's value depends on its body, so the evaluator calls `run`")

    def run(self, evaluate: Evaluate, values: Sequence[Array]) -> Array:
        """The reference value. `evaluate(roots, values of the placeholders)` computes one step."""
        sequences, states, invariants = self.split(values)
        steps, count = int(values[-1]), 0
        # With no step to take, a trial on zeros gives the shapes of the stacks.
        rows = [x[0] if steps else np.zeros(x.shape[1:], x.dtype) for x in sequences]
        new, outputs, stop = self._step(evaluate, rows, states, invariants)
        stacks = [np.zeros((steps, *y.shape), y.dtype) for y in outputs]
        while count < steps:
            for output, stack, y in zip(self.outputs, stacks, outputs, strict=True):
                if y.shape != stack.shape[1:]:
                    raise ShapeError(f"{output.origin}: one step gives shape {stack.shape[1:]} and another {y.shape}")
                stack[count] = y
            states, count = new, count + 1
            if stop or count == steps:
                break
            new, outputs, stop = self._step(evaluate, [x[count] for x in sequences], states, invariants)
        return np.array(_Run(list(states), stacks, [np.array(count, "int64")]))

    def _step(
        self, evaluate: Evaluate, rows: Sequence[Array], states: Sequence[Array], invariants: Sequence[Array]
    ) -> tuple[list[Array], list[Array], bool]:
        results = evaluate(self.roots, dict(zip(self.placeholders, [*rows, *states, *invariants], strict=True)))
        for state, old, new in zip(self.states, states, results, strict=False):
            for axis, (before, after) in enumerate(zip(old.shape, new.shape, strict=True)):
                if before != after:
                    raise ShapeError(f"{state.origin}: {_changes_shape(state, axis).format(before, after)}")
        stop = self.stop is not None and bool(results.pop())
        return results[: len(states)], results[len(states) :], stop

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        raise TypeError("a loop is differentiated as a whole, given the gradients of all its picks")


@dataclass(frozen=True)
class Pick(Op):
    """One result of a loop: the "final" value of state `index`, the "stack" of output `index`, or the step "count".

    A stack has a row for each of the loop's `steps`. Those after a stop are zero.
    """

    kind: Literal["final", "stack", "count"]
    index: int = 0

    @property
    def label(self) -> str:
        return self.kind

    def _axes(self, handle: TensorVariable) -> slice:
        """Where this result lies in the handle's shape."""
        if self.kind == "count":
            return slice(0)
        loop = loop_of(handle)
        ranks = [state.ndim for state in loop.states] + [output.ndim + 1 for output in loop.outputs]
        position = self.index + len(loop.states) * (self.kind == "stack")
        return slice(sum(ranks[:position]), sum(ranks[: position + 1]))

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        if self.kind == "count":
            return "int64", ()
        loop = loop_of(inputs[0])
        model = (loop.states if self.kind == "final" else loop.outputs)[self.index]
        return model.dtype, inputs[0].broadcastable[self._axes(inputs[0])]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return sizes.shape(inputs[0])[self._axes(inputs[0])]

    def reference(self, *values: Array) -> Array:
        return np.asarray(getattr(values[0].item(), self.kind)[self.index])

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        raise TypeError("a loop is differentiated as a whole, given the gradients of all its picks")


def loop_of(handle: TensorVariable) -> Scan:
    if not isinstance(handle.op, Scan):
        raise TypeError(located(f"{handle} is not a loop"))
    return handle.op


def _changes_shape(state: TensorVariable, axis: int) -> str:
    name = "one" if state.name is None else repr(state.name).replace("{", "{{").replace("}", "}}")
    return _CHANGES_SHAPE.format(axis=axis, state=name)
