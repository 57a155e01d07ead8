"""`scan` as ONNX's Loop."""

from __future__ import annotations

import numpy as np
from onnx import helper

from ...dsl import tensor as T
from ...dsl.primitives import Pick, Scan, Unslice
from ...dsl.primitives.scan import loop_of
from ...dsl.variable import TensorVariable
from .writer import GraphWriter, Operand, described


def loop(writer: GraphWriter, op: Scan, node: TensorVariable) -> str:
    """The stem of the names of the loop's results. The count of steps is carried along as one more state.

    With no step, a runtime cannot tell the shapes of the stacks. So the loop takes one on zeros, which `pick` drops.
    """
    steps = T.cast(node.inputs[-1], "int64")
    operands = list(node.inputs[:-1])
    if not steps.known_value:
        steps = T.maximum(steps, 1)
        operands[: len(op.sequences)] = map(_with_a_row, operands[: len(op.sequences)])
    sequences, initial, invariants = op.split([writer.name(each) for each in operands])
    body, step, going, count = writer.nested(), T.lscalar(), T.scalar(dtype="bool"), T.lscalar()
    takes = [step, going, count, *op.states]
    body.names.update(
        {each: body.fresh("carried") for each in takes} | dict(zip(op.invariants, invariants, strict=True))
    )
    for row, sequence in zip(op.sequences, sequences, strict=True):
        body.names[row] = body.add("Gather", sequence, step, axis=0)
    gives = [going if op.stop is None else ~op.stop, count + 1, *op.next_states, *op.outputs]
    outputs = described(gives, [body.add("Identity", each) for each in gives])
    graph = helper.make_graph(body.nodes, "step", described(takes, [body.names[each] for each in takes]), outputs)

    stem = writer.fresh("loop")
    picks = [Pick("count"), *(Pick("final", i) for i in range(len(op.states)))]
    picks += [Pick("stack", i) for i in range(len(op.outputs))]
    starts = [writer.name(each) for each in (steps, np.array(True), np.array(0, "int64"))]
    writer.nodes.append(helper.make_node("Loop", [*starts, *initial], [_name(stem, op) for op in picks], body=graph))
    return stem


def _with_a_row(x: TensorVariable) -> TensorVariable:
    start, stride = (T.constant(each, dtype="int64") for each in (0, 1))
    return Unslice(0, 1, False)(x, start, stride, T.maximum(T.extents(x)[0], 1))


def pick(writer: GraphWriter, op: Pick, node: TensorVariable) -> Operand:
    (handle,) = node.inputs
    loop, steps = loop_of(handle), T.cast(handle.inputs[-1], "int64")
    stem = writer.name(handle)
    result = _name(stem, op)
    if op.kind == "stack" and loop.stop is not None:
        # ONNX's stack ends where the loop stopped, and ours goes on with zeros.
        result = writer.add("Pad", result, writer.vector([0, steps - Pick("count")(handle)]), "", writer.vector([0]))
    if steps.known_value:
        return result
    if op.kind == "stack":
        return writer.add("Slice", result, writer.vector([0]), writer.vector([steps]))
    start = loop.split(handle.inputs)[1][op.index] if op.kind == "final" else steps
    return T.switch(steps > 0, writer.variable(result, node), start)


def _name(stem: str, op: Pick) -> str:
    return f"{stem}/{op.kind}/{op.index}"
