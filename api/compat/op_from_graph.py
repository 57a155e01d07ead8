"""`theano.OpFromGraph`: a graph used as a function, whose gradient a program may replace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..dsl import tensor as T
from ..dsl.computation import clone
from ..dsl.gradient import disconnected_grad, grad
from ..dsl.graph import Gradients
from ..dsl.layers.normalization import Carrying
from ..dsl.pickling import Versioned
from ..dsl.variable import TensorVariable
from ..runtime.values.origin import located

Variables = Sequence[TensorVariable]


class OpFromGraph(Versioned):
    """Calling it gives `outputs`, with the arguments in place of `inputs`.

    `grad(inputs, output_gradients)` gives the inputs' gradients. Override it, assign to it, or pass `grad_overrides`:
    one such function, or a list with "default" or a function for each input. With several outputs it is called for each
    in turn, with zeros for the others. Theano's options for compiling have no effect.
    """

    def __init__(
        self, inputs: Variables, outputs: Variables, inline: bool = False, grad_overrides: Any = "default", **_: Any
    ) -> None:
        if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple):
            raise TypeError(located("OpFromGraph takes a list of inputs and a list of outputs"))
        self.inputs, self.outputs, self.grad_overrides = list(inputs), list(outputs), grad_overrides

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self.inputs):
            raise TypeError(located(f"this OpFromGraph takes {len(self.inputs)} arguments, but got {len(arguments)}"))
        given = [T.as_tensor_variable(argument) for argument in arguments]
        # Shared variables inside the graph get their true gradients through the result, and the arguments get none.
        sealed = self._outputs_for([disconnected_grad(argument) for argument in given])
        results = [_Overridden(self, place)(result, *given) for place, result in enumerate(sealed)]
        return results[0] if len(results) == 1 else results

    def grad(self, inputs: Variables, output_gradients: Variables) -> list[TensorVariable]:
        if callable(self.grad_overrides):
            return list(self.grad_overrides(inputs, output_gradients))
        # Copies stand apart from each other, even if one argument was given twice or is made from another.
        copies = [T.copy(each) for each in inputs]
        known = dict(zip(self._outputs_for(copies), output_gradients, strict=True))
        gradients = grad(None, copies, known_grads=known, disconnected_inputs="ignore")
        rules: list[Any] = ["default"] * len(inputs) if self.grad_overrides == "default" else self.grad_overrides
        pairs = zip(rules, gradients, strict=True)
        return [own if rule == "default" else rule and rule(inputs, output_gradients) for rule, own in pairs]

    def _outputs_for(self, arguments: Variables) -> list[TensorVariable]:
        return list(clone(self.outputs, dict(zip(self.inputs, arguments, strict=True))))


@dataclass(frozen=True)
class _Overridden(Carrying):
    """Output `place` of `owner`, followed by the arguments that it was made from."""

    owner: OpFromGraph
    place: int

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        arguments = list(node.inputs[1:])
        incoming = [T.zeros_like(output) for output in self.owner._outputs_for(arguments)]
        incoming[self.place] = g
        return [g, *self.owner.grad(arguments, incoming)]
