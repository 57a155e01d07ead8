"""Hoists matmuls that need no state out of a scan, so that one large matmul does the work of all steps."""

from __future__ import annotations

from ....dsl.batching import can_batch
from ....dsl.primitives import Contract, Predicate
from ....dsl.scan.step import Nodes, Step, depending
from .all_steps import for_all_steps
from .branches import skippable


def move_before(step: Step) -> None:
    """Elementwise work stays in the loop, where it costs no memory, unless it completes an output."""
    movable = _stateless(step)
    matmuls = [node for node in movable if isinstance(node.op, Contract) and not set(node.inputs) <= movable.keys()]
    operands = [each for node in matmuls for each in node.inputs if each in movable and each.inputs]
    made = depending(step.outputs, set(matmuls))
    moved = dict.fromkeys([*matmuls, *operands, *(node for node in step.outputs if node in movable and node in made)])
    sequences = for_all_steps(step, moved)
    step.substitute({node: step.add_sequence(sequences[node]) for node in moved})


def _stateless(step: Step) -> Nodes:
    """The nodes that can be computed for all steps from the sequences."""
    varying, staying = step.varying(), skippable(step)
    found: Nodes = {}
    for node in varying:
        is_ready = all(each in found or each not in varying for each in node.inputs)
        can_move = node not in staying and (can_batch(node, varying) or isinstance(node.op, Predicate))
        if node in step.sequences or (is_ready and can_move):
            found[node] = None
    return found
