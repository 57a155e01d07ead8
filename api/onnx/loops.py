"""`scan` as ONNX's Loop."""

from __future__ import annotations

import numpy as np
from onnx import helper

from ..dsl import tensor as T
from ..dsl.primitives import Loop, Pick
from ..dsl.primitives.loop import loop_of
from ..dsl.variable import TensorVariable
from .writer import Operand, Writer, described


def loop(writer: Writer, op: Loop, node: TensorVariable) -> str:
    """The stem of the names of the loop's results. The count of steps is carried along as one more state."""
    sequences, initial, invariants = op.split([writer.name(each) for each in node.inputs[:-1]])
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
    starts = [writer.name(each) for each in (T.cast(node.inputs[-1], "int64"), np.array(True), np.array(0, "int64"))]
    writer.nodes.append(helper.make_node("Loop", [*starts, *initial], [_name(stem, op) for op in picks], body=graph))
    return stem


def pick(writer: Writer, op: Pick, node: TensorVariable) -> Operand:
    (handle,) = node.inputs
    stem = writer.name(handle)
    if op.kind != "stack" or loop_of(handle).stop is None:
        return _name(stem, op)
    # ONNX's stack ends where the loop stopped, and ours goes on with zeros.
    missing = T.cast(handle.inputs[-1], "int64") - Pick("count")(handle)
    return writer.add("Pad", _name(stem, op), writer.vector([0, missing]), "", writer.vector([0]))


def _name(stem: str, op: Pick) -> str:
    return f"{stem}/{op.kind}/{op.index}"
