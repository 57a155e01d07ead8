"""What a function computes: its outputs and updates as a checked graph of its inputs and shared variables."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..runtime.values.config import config
from ..runtime.values.convert import convert
from ..runtime.values.dtypes import is_float
from ..runtime.values.errors import MissingInputError, UnusedInputError
from ..runtime.values.origin import located
from ..runtime.values.storage import VariableStorage
from . import tensor as T
from .evaluate import evaluate
from .graph import Array, postorder, substitute, toposort
from .pickling import Versioned
from .primitives import Input, Scan, TensorConstant
from .promotion import fits
from .shared import SharedVariable
from .stability import stabilise
from .variable import TensorVariable

# Refuses a runaway Python loop before it reaches the compiler. Not tuned: a hundred dense layers with batch
# normalisation, dropout and Adam take a third of it.
MOST_NODES = 100_000

Pairs = Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None
Replacements = dict[TensorVariable, TensorVariable]
Updates = dict[VariableStorage, tuple[SharedVariable, TensorVariable]]


@dataclass(frozen=True)
class Computation(Versioned):
    """Outputs and updates all see the shared variables' values from before the call."""

    inputs: tuple[TensorVariable, ...]
    outputs: tuple[TensorVariable, ...]
    updates: tuple[tuple[SharedVariable, TensorVariable], ...]

    @property
    def roots(self) -> list[TensorVariable]:
        """The outputs, and then the updates' values."""
        return [*self.outputs, *(value for _, value in self.updates)]

    def with_roots(
        self, roots: Sequence[TensorVariable], inputs: Iterable[TensorVariable] | None = None
    ) -> Computation:
        """The same updated variables, with other `roots` and, if given, other inputs."""
        count = len(self.outputs)
        updates = tuple(zip((variable for variable, _ in self.updates), roots[count:], strict=True))
        return Computation(tuple(self.inputs if inputs is None else inputs), tuple(roots[:count]), updates)

    def split(
        self, passed: Mapping[TensorVariable, TensorVariable], keep_inputs: bool
    ) -> tuple[Computation, Computation]:
        """A computation of the values of `passed`, which changes nothing, and one that does the rest.

        The second takes a new input in place of each key of `passed`, after the old inputs if it keeps those.
        """
        given = {node: node.type(node.name) for node in passed}
        inputs = (*(self.inputs if keep_inputs else ()), *given.values())
        rest = self.with_roots(substitute(self.roots, given), inputs)
        return Computation(self.inputs, tuple(passed.values()), ()), rest


def prepare(
    inputs: Sequence[TensorVariable],
    outputs: Sequence[Any],
    updates: Pairs = None,
    givens: Pairs = None,
    no_default_updates: bool | Collection[SharedVariable] = False,
    on_unused_input: str | None = "raise",
) -> Computation:
    """Check a function's description, substitute `givens` and add default updates.

    An input that is computed from other variables is replaced by a new input of the same type and name.
    """
    if on_unused_input not in (None, "raise", "warn", "ignore"):
        raise ValueError(located(f"on_unused_input is 'raise', 'warn' or 'ignore', not {on_unused_input!r}"))
    fresh = _fresh_inputs(inputs)
    given = _replacements(givens, "givens")
    if both := [node for node in given if node in fresh]:
        raise ValueError(located(f"{both[0]} is both an input and replaced by givens; choose one"))
    replacements = fresh | dict(zip(given, substitute(list(given.values()), fresh), strict=True))

    changes = explicit_updates(updates)
    roots = [*map(T.as_tensor_variable, outputs), *(value for _, value in changes.values())]
    # A default update may read variables with default updates of their own.
    while True:
        _check_size(roots, replacements)
        results = substitute(roots, replacements)
        nodes = toposort(results)
        if not (defaults := _default_updates(nodes, changes, no_default_updates)):
            break
        changes |= defaults
        roots += [value for _, value in defaults.values()]

    _check_inputs(list(fresh.values()), nodes, on_unused_input)
    targets, count = [target for target, _ in changes.values()], len(results) - len(changes)
    return Computation(tuple(fresh.values()), tuple(results[:count]), tuple(zip(targets, results[count:], strict=True)))


def evaluate_now(variable: TensorVariable, values: Mapping[Any, Any]) -> Array:
    """The value of `variable` by the reference evaluator. Keys are variables or their names. Default updates apply."""
    inputs = [_named(variable, key) if isinstance(key, str) else key for key in values]
    computation = prepare(inputs, [variable], on_unused_input="ignore")
    pairs = zip(computation.inputs, values.values(), strict=True)
    arrays = {node: convert(value, node.type, node.name) for node, value in pairs}
    result, *new = evaluate(stabilise(computation.roots), arrays)
    for (target, _), array in zip(computation.updates, new, strict=True):
        target.set_value(array, borrow=True)
    return result


def clone(output: Any, replace: Pairs = None, strict: bool = True, share_inputs: bool = True) -> Any:
    """Rebuild expressions with some of their variables replaced. The originals stay as they are.

    Parameters
    ----------
    output : TensorVariable or list of them
        The expressions.
    replace : dict or list of (TensorVariable, tensor), optional
        Variables, each with a replacement of the same rank. All are replaced at once, so two may be swapped.
    strict : bool, default True
        Accepted for Theano programs, and ignored.
    share_inputs : bool, default True
        Whether the result uses the original's other inputs and shared variables. If False it uses their clones, and a
        shared variable's clone still shares its value.

    Returns
    -------
    TensorVariable or list of them
        The new expressions, in the form of `output`.

    Examples
    --------
    >>> x, y = T.scalar("x"), T.scalar("y")
    >>> float(forno.clone(x + 1, {x: 10 * y}).eval({y: 2}))
    21.0
    """
    several = isinstance(output, list | tuple)
    outputs = [T.as_tensor_variable(each) for each in (output if several else [output])]
    replacements = _replacements(replace, "replace")
    if not share_inputs:
        replacements = {node: node.clone() for node in toposort(outputs) if not node.inputs} | replacements
    results = substitute(outputs, replacements)
    return results if several else results[0]


def _pairs(pairs: Pairs, subject: str) -> list[tuple[Any, Any]]:
    items = [] if pairs is None else pairs.items() if isinstance(pairs, Mapping) else pairs
    if not isinstance(items, TensorVariable) and isinstance(items, Iterable):
        listed = list(items)
        if all(isinstance(item, list | tuple) and len(item) == 2 for item in listed):
            return listed
    raise TypeError(located(f"{subject} takes a dict, or a list of (variable, value) pairs"))


def _named(variable: TensorVariable, name: str) -> TensorVariable:
    found = [node for node in toposort([variable]) if node.name == name]
    if len(found) != 1:
        raise ValueError(located(f"{len(found)} variables in the graph are named {name!r}; use the variable as key"))
    return found[0]


def _fresh_inputs(inputs: Sequence[TensorVariable]) -> Replacements:
    fresh: Replacements = {}
    for node in inputs:
        if isinstance(node, SharedVariable):
            raise TypeError(located(f"the shared variable {node} cannot be an input; use set_value, or givens"))
        if not isinstance(node, TensorVariable) or isinstance(node, TensorConstant):
            raise TypeError(located(f"an input must be a symbolic variable, not {node!r}"))
        if node in fresh:
            raise UnusedInputError(located(f"{node} is listed twice among the inputs"))
        fresh[node] = node.type(node.name) if node.inputs else node
    return fresh


def _converted(value: Any, model: TensorVariable, subject: str, narrows: bool) -> TensorVariable:
    """`value` as a variable of the type of `model`. `narrows` lets float64 become float32."""
    if not isinstance(value, TensorVariable):
        try:
            value = TensorConstant(convert(value, model.type, model.name))
        except TypeError:
            if not isinstance(value, list | tuple):
                raise
            value = T.as_tensor_variable(value)  # a list that holds variables
    if value.ndim != model.ndim:
        raise TypeError(located(f"{model} has {model.ndim} dimensions, but {subject} has {value.ndim}"))
    if not fits(value, model.dtype) and not (narrows and is_float(model.dtype) and is_float(value.dtype)):
        raise TypeError(
            located(f"{model} is {model.dtype}, but {subject} is {value.dtype}; add .astype({model.dtype!r})")
        )
    return T.patternbroadcast(T.cast(value, model.dtype), model.broadcastable)


def _replacements(pairs: Pairs, subject: str) -> Replacements:
    replacements: Replacements = {}
    for old, new in _pairs(pairs, subject):
        if not isinstance(old, TensorVariable):
            raise TypeError(located(f"each key of {subject} must be a symbolic variable, not {old!r}"))
        if old in replacements:
            raise ValueError(located(f"{old} is replaced twice"))
        replacements[old] = _converted(new, old, "its replacement", narrows=not config.strict)
    return replacements


def explicit_updates(updates: Pairs) -> Updates:
    changes: Updates = {}
    for target, value in _pairs(updates, "updates"):
        if not isinstance(target, SharedVariable):
            raise TypeError(located(f"only a shared variable can be updated, and {target!r} is not one"))
        if target.storage in changes:
            raise ValueError(located(f"{target} is updated twice; combine the two expressions"))
        changes[target.storage] = target, _converted(value, target, "its update", narrows=False)
    return changes


def _default_updates(
    nodes: Sequence[TensorVariable], changes: Updates, excluded: bool | Collection[SharedVariable]
) -> Updates:
    if excluded is True:
        return {}
    return {
        node.storage: (node, _converted(node.default_update, node, "its default update", narrows=False))
        for node in nodes
        if isinstance(node, SharedVariable) and node.default_update is not None
        if node.storage not in changes and node not in (excluded or ())
    }


def _check_size(roots: Sequence[TensorVariable], replacements: Replacements) -> None:
    """Count the nodes, with each loop's step once, and stop at the limit however large the graph is."""
    counter = itertools.count(1)

    def children(node: TensorVariable) -> Sequence[TensorVariable]:
        if next(counter) > MOST_NODES:
            raise ValueError(
                located(
                    f"the graph has more than {MOST_NODES:,} nodes, which is the limit. "
                    "If a Python loop built it, write that loop with forno.scan"
                )
            )
        if node in replacements:
            return (replacements[node],)
        return node.inputs + node.op.roots if isinstance(node.op, Scan) else node.inputs

    postorder(roots, children)


def _check_inputs(inputs: Sequence[TensorVariable], nodes: Sequence[TensorVariable], on_unused: str | None) -> None:
    used, listed = dict.fromkeys(node for node in nodes if isinstance(node.op, Input)), set(inputs)
    if missing := [node for node in used if node not in listed]:
        raise MissingInputError(
            located(f"the result depends on {missing[0]} (made at {missing[0].origin}), which is not among the inputs")
        )
    for position, node in enumerate(inputs):
        if node not in used and on_unused != "ignore":
            message = located(f"nothing depends on input {position}, {node}; on_unused_input='ignore' allows that")
            if on_unused != "warn":
                raise UnusedInputError(message)
            warnings.warn(message, stacklevel=4)
