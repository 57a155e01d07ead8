"""Sinks work that no later step needs out of a scan: matmuls that make outputs, and sums such as gradients.

What then stays in the loop treats each row of a batch independently, so threads need no barrier at each step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ....dsl import primitives as ops
from ....dsl import tensor as T
from ....dsl.graph import postorder, toposort
from ....dsl.scan.step import Nodes, Replacements, Step
from ....dsl.scan.storing import beneath_views, choose_stored
from ....dsl.tensor.operands import uniform_value
from ....dsl.variable import TensorVariable
from ....runtime.values.dtypes import is_float
from ....runtime.values.origin import attributed_to
from .all_steps import for_all_steps
from .branches import skippable

_ADD = ops.Elementwise("add")
# None of these makes a tensor smaller, so a matmul beneath them takes no more memory than the output that it makes.
_OUTPUT_OPS = (
    ops.Cast
    | ops.Concatenate
    | ops.Declare
    | ops.Elementwise
    | ops.LogSoftmax
    | ops.Reshape
    | ops.Shuffle
    | ops.Softmax
)
_LINEAR_VIEWS = ops.Broadcast | ops.Declare | ops.Reshape | ops.Shuffle | ops.Slice | ops.Unslice


def move_after(step: Step) -> tuple[TensorVariable, dict[ops.Pick, TensorVariable]]:
    """The Scan node that remains, and the replacement for each result that has moved out of it."""
    varying, reductions = step.varying(), _accumulators(step)
    recurrence = [*skippable(step), *(new for state, new in step.next_states.items() if state not in reductions)]
    candidates = _output_matmuls(step, varying, set(toposort(recurrence)))
    staying = set(toposort([*recurrence, *(output for output in step.outputs if output not in candidates)]))
    moving, summable = _output_matmuls(step, varying, staying), _summable(varying, staying)
    outputs = {ops.Pick("stack", index): output for index, output in enumerate(step.outputs) if output in moving}
    terms = {state: [term for term in each if term in summable] for state, each in reductions.items()}
    summands = postorder([term for each in terms.values() for term in each], summable.__getitem__)
    sums = [node for node in summands if not summable[node]]

    remaining = replace(step, next_states=dict(step.next_states), outputs=list(step.outputs))
    picks = {node: remaining.add_output(node) for node in _stored(step, [*sums, *moving], staying, moving)}
    for state, each in reductions.items():
        remaining.next_states[state] = T.add(state, *(term for term in each if term not in summable))
    handle = remaining.close()

    wanted = [*outputs.values(), *(each for node in sums for each in node.inputs if each in varying)]
    stacks = for_all_steps(step, wanted, {node: pick(handle) for node, pick in picks.items()})
    results, summed = {pick: stacks[output] for pick, output in outputs.items()}, _summed(summands, summable, stacks)
    for state, each in terms.items():
        rest = step.initial[state] if remaining.next_states[state] is state else step.final(state)(handle)
        results[step.final(state)] = T.add(rest, *(summed[term] for term in each))
    return handle, results


def _stored(
    step: Step, readers: Sequence[TensorVariable], staying: Collection[TensorVariable], moving: Nodes
) -> list[TensorVariable]:
    """What the loop must store, so that `readers` can be computed after it."""
    varying, choices = step.varying(), skippable(step)
    needed = [each for node in readers for each in node.inputs if each in varying and each not in moving]
    # A matmul reads its operands from memory, so one that the loop computes anyway is best stored as it is.
    operands = [beneath_views(each) for node in readers if isinstance(node.op, ops.Contract) for each in node.inputs]
    stored = [node for node in (*step.outputs, *operands) if node in varying and node in staying]
    causes = postorder(needed, lambda node: () if node in choices else node.inputs)
    stored += [node for node in causes if node in choices]
    stored += choose_stored(needed, varying, {*step.sequences, *stored})
    return [node for node in stored if node not in step.sequences]


def _accumulators(step: Step) -> dict[TensorVariable, list[TensorVariable]]:
    """The states that each step only adds to, and that nothing reads before the end, with the terms that it adds."""
    readers = Counter(each for node in step.varying() for each in node.inputs) + Counter(step.roots)

    def addends(node: TensorVariable) -> Sequence[TensorVariable]:
        return node.inputs if node.op == _ADD and readers[node] == 1 else ()

    reductions = {}
    for state, new in step.next_states.items():
        terms = [each for node in postorder([new], addends) for each in addends(node) if not addends(each)]
        if is_float(state.dtype) and readers[state] == 1 and state in terms:
            reductions[state] = [term for term in terms if term is not state]
    return reductions


def _output_matmuls(step: Step, varying: Nodes, staying: Collection[TensorVariable]) -> Nodes:
    """The matmuls with loop-invariant weights that only outputs need, and the nodes between them and those outputs."""
    found: Nodes = {}
    for node in varying:
        is_matmul = isinstance(node.op, ops.Contract) and not all(each in varying for each in node.inputs)
        follows = isinstance(node.op, _OUTPUT_OPS) and any(each in found for each in node.inputs)
        if node not in staying and (is_matmul or follows):
            found[node] = None
    outputs = [output for output in step.outputs if output in found]
    return dict.fromkeys(postorder(outputs, lambda node: [each for each in node.inputs if each in found]))


def _summable(varying: Nodes, staying: Collection[TensorVariable]) -> dict[TensorVariable, Sequence[TensorVariable]]:
    """The nodes whose sum over the steps needs no stack of them, each with the inputs in which it is linear.

    Those with no such inputs are reductions, which can reduce over the steps as well.
    """
    found: dict[TensorVariable, Sequence[TensorVariable]] = {}
    for node in varying:
        if node in staying:
            continue
        if (inputs := _linear_inputs(node)) and all(each in found for each in inputs):
            found[node] = inputs
        elif isinstance(node.op, ops.Contract) or _is_sum(node) or _scatters_into_zeros(node, varying):
            found[node] = ()
    return found


def _is_sum(node: TensorVariable) -> bool:
    return isinstance(node.op, ops.Reduce) and node.op.kind == "sum"


def _linear_inputs(node: TensorVariable) -> Sequence[TensorVariable]:
    if isinstance(node.op, ops.Elementwise):
        return node.inputs if node.op.name in ("add", "sub", "neg") else ()
    return node.inputs[:1] if isinstance(node.op, _LINEAR_VIEWS) or _is_sum(node) else ()


def _scatters_into_zeros(node: TensorVariable, varying: Nodes) -> bool:
    """Whether `node` is like the gradient of a table in which each step looks up rows."""
    return node.op == ops.Scatter("add") and uniform_value(node.inputs[0]) == 0 and set(node.inputs[1:]) <= set(varying)


def _summed(
    summands: Iterable[TensorVariable],
    summable: Mapping[TensorVariable, Sequence[TensorVariable]],
    stacks: Replacements,
) -> Replacements:
    """The sum over all steps of each of `summands`, which are in topological order."""
    summed: Replacements = {}
    for node in summands:
        with attributed_to(node.origin):
            if summable[node]:
                summed[node] = node.with_inputs([summed.get(each, each) for each in node.inputs])
            else:
                summed[node] = _sum_over_steps(node, stacks)
    return summed


def _sum_over_steps(node: TensorVariable, stacks: Replacements) -> TensorVariable:
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.Reduce):
        return ops.Reduce("sum", (0, *(axis + 1 for axis in op.axes)))(stacks[inputs[0]])
    if isinstance(op, ops.Scatter):
        return op(inputs[0], *(stacks[each] for each in inputs[1:]))
    assert isinstance(op, ops.Contract)
    if all(each in stacks for each in inputs):
        label = max([*op.left, *op.right], default=0) + 1
        return replace(op, left=(label, *op.left), right=(label, *op.right))(*(stacks[each] for each in inputs))
    operands = [stacks.get(each, each) for each in inputs]
    if op.accumulator:  # an operand's sum over the steps needs its range and precision
        operands = [T.cast(each, op.accumulator) for each in operands]
    return op(*(ops.Reduce("sum", (0,))(x) if each in stacks else x for each, x in zip(inputs, operands, strict=True)))
