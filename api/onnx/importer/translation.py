"""Runs the rules over a graph's nodes, and gathers all that cannot be translated into one error."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Literal, get_args, get_origin

from ...dsl.primitives import TensorConstant
from ...dsl.random import RandomStreams
from ...dsl.variable import TensorVariable
from ...runtime.values.origin import Origin, attributed_to, current_origin, located
from .context import Context, Quantized, Rule
from .errors import Unsupported
from .functions import function_body
from .graphs import LARGEST_CONSTANT, Graph, Node, schema_of
from .rules import RULES
from .sizes import FreeSizes

# By name: a tensor, a list of them for an ONNX sequence, or None for what a refused node would have given.
type Values = MutableMapping[str, Any]


class _Blocked(Exception):
    """A node's subgraph holds or reads a node that has been refused."""


class Translation:
    """One pass over a model, for one set of input expressions."""

    def __init__(self, deterministic: bool = False) -> None:
        self.sizes = FreeSizes()
        self._deterministic, self._streams = deterministic, RandomStreams()
        self._origin = current_origin()
        self._dequantized: dict[TensorVariable, Quantized] = {}
        self._refusals: dict[str, None] = {}
        self._needed_inputs: set[str] = set()

    def refuse(self, subject: object, error: NotImplementedError) -> None:
        reason = str(error).removeprefix(f"{current_origin()}: ")
        self._refusals[f"{subject}: {reason}"] = None
        self._needed_inputs.update(getattr(error, "needed_inputs", ()))

    def translate(self, graph: Graph, inputs: Mapping[str, TensorVariable | None]) -> dict[str, TensorVariable]:
        """Every tensor of the model's main graph, by name."""
        values: dict[str, Any] = dict(inputs)
        self._translate(graph, values, in_loop=False, parent=None)
        for name in graph.outputs:
            if isinstance(values[name], list):
                self.refuse(f"the output {name!r}", Unsupported("it is a sequence, and not a tensor"))
        if self._refusals:
            lines = ["this model cannot be imported:", *self._refusals]
            if needed := self._needed_inputs.intersection(inputs):
                lines.append(f"To fix the value of an input, pass constants={{{min(needed)!r}: ...}}.")
            raise Unsupported(located("\n  ".join(lines)), needed)
        return {name: value for name, value in values.items() if isinstance(value, TensorVariable)}

    def _translate(self, graph: Graph, values: Values, in_loop: bool, parent: Node | None) -> None:
        """Add a graph's tensors to `values`. Within a function's body, messages name the `parent` that calls it."""
        values.update(graph.stored)
        for name, reason in graph.unreadable.items():
            readers: list[object] = [node for each in graph.walk() for node in each.nodes if name in node.inputs]
            readers += [f"the output {name!r}"] * (name in graph.outputs)
            for reader in readers:
                self.refuse(parent or reader, Unsupported(f"for {name!r}, {reason}"))
            values[name] = None
        for node in graph.nodes:
            with _about(parent or node, self._origin):
                results = self._results(node, values, in_loop, parent)
            for name, result in zip(node.outputs, results, strict=False):
                if name:
                    values[name] = result
                    if parent is None and _may_be_named(result):
                        result.name = name
        _look_up(graph.outputs, values)

    def _results(self, node: Node, values: Values, in_loop: bool, parent: Node | None) -> Sequence[Any]:
        inputs = _look_up(node.inputs, values)
        try:
            _check(node)
            if any(values[name] is None for name in node.inputs if name):
                raise _Blocked
            if (rule := RULES.get((node.domain, node.op))) is None:
                results = self._call_function(node, inputs, in_loop, parent)
            else:
                run = partial(self._run_subgraph, values, in_loop, parent)
                streams = None if in_loop else self._streams
                context = Context(node, self.sizes, self._deterministic, streams, run, self._dequantized)
                results = rule(context, *inputs, **node.attributes)
            results = results if isinstance(results, tuple) else (results,)
            if any(node.outputs[len(results) :]):
                raise Unsupported(f"only its first {len(results)} outputs are supported")
            return [
                self._simplified(result) if name else None for name, result in zip(node.outputs, results, strict=False)
            ]
        except NotImplementedError as error:
            self.refuse(f"{parent}, in its {node.op}" if parent else node, error)
        except _Blocked:
            if not parent:
                self._check_subgraphs(node)
        return [None] * len(node.outputs)

    def _check_subgraphs(self, node: Node) -> None:
        for inner in (each for subgraph in node.subgraphs for graph in subgraph.walk() for each in graph.nodes):
            try:
                _check(inner)
            except Unsupported as error:
                self.refuse(inner, error)

    def _run_subgraph(
        self, outer: Values, in_loop: bool, parent: Node | None, graph: Graph, inputs: Sequence[Any], is_loop: bool
    ) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(located(f"its subgraph takes {len(graph.inputs)} inputs, but is given {len(inputs)}"))
        values = ChainMap(dict(zip(graph.inputs, map(self._simplified, inputs), strict=True)), outer)
        self._translate(graph, values, in_loop or is_loop, parent)
        if any(values[name] is None for name in graph.outputs):
            raise _Blocked
        return [values[name] for name in graph.outputs]

    def _call_function(self, node: Node, inputs: Sequence[Any], in_loop: bool, parent: Node | None) -> tuple[Any, ...]:
        if any(isinstance(each, list) for each in inputs):
            raise Unsupported("it cannot take a sequence")
        given = [each for each in inputs if each is not None]
        results = iter(self._run_subgraph({}, in_loop, parent or node, function_body(node, inputs), given, False))
        return tuple(next(results) if name else None for name in node.outputs)

    def _simplified(self, x: Any) -> Any:
        """A constant if `x` is one and is small, or else `x` with all that is known of its shape in its type."""
        if not isinstance(x, TensorVariable):
            return x
        value = None if isinstance(x, TensorConstant) else self.sizes.known(x, LARGEST_CONSTANT)
        return self.sizes.settled(x) if value is None else TensorConstant(value)


def _may_be_named(x: Any) -> bool:
    return isinstance(x, TensorVariable) and bool(x.inputs) and x.name is None


def _look_up(names: Sequence[str], values: Values) -> list[Any]:
    if missing := [name for name in names if name and name not in values]:
        raise ValueError(located(f"the model is invalid: {missing[0]!r} is used before any node gives it"))
    return [values[name] if name else None for name in names]


@contextmanager
def _about(node: Node, origin: Origin) -> Iterator[None]:
    """Make the errors of what is built inside name the node, now and at any call."""
    with attributed_to(origin._replace(layer=str(node))):
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if str(error).startswith(f"{origin._replace(layer=None)}: "):
                raise
            raise ValueError(located(f"its inputs and attributes do not fit each other ({error})")) from error


def _check(node: Node) -> None:
    """Refuse what can be told without the node's inputs."""
    rule = RULES.get((node.domain, node.op))
    if schema_of(node.domain, node.op, node.opset) is None or (rule is None and node.serialized is None):
        raise Unsupported(f"this op{f' of the domain {node.domain!r}' if node.domain else ''} is not supported")
    if node.problem:
        raise Unsupported(node.problem)
    for name, value in node.attributes.items() if rule else ():
        if name not in (parameters := _choices(rule)) and "attributes" not in parameters:
            raise Unsupported(f"the attribute {name!r} is not supported")
        if parameters.get(name) and value not in parameters[name]:
            raise Unsupported(f"{name}={value!r} is not supported, only {', '.join(map(repr, parameters[name]))}")


@cache
def _choices(rule: Rule) -> dict[str, tuple[Any, ...]]:
    """For each parameter of a rule, the only values that it takes, if it limits them."""
    parameters = inspect.signature(rule, eval_str=True).parameters.items()
    return {name: get_args(each.annotation) * (get_origin(each.annotation) is Literal) for name, each in parameters}
