"""A loop's body in its open form, in which it reads outer variables directly. Loops are built and rewritten in it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..branches import condition_of, operand_branches
from ..graph import postorder, rewrite, substitute, toposort
from ..primitives import Broadcast, Cast, Extent, Pick, Predicate, Scan, Shuffle
from ..primitives.scan import loop_of
from ..stability import stable_form
from ..tensor.operands import literal, uniform_value
from ..types import TensorType
from ..variable import TensorVariable
from .lengths import Lengths
from .needs import sizes_of

Nodes = dict[TensorVariable, None]  # a set in the order of the graph, inputs first
Replacements = dict[TensorVariable, TensorVariable]


@dataclass
class Step:
    """The keys of the three tables are placeholders: for a row of a sequence, and for a state before the step."""

    steps: TensorVariable
    sequences: Replacements = field(default_factory=dict)
    initial: Replacements = field(default_factory=dict)
    next_states: Replacements = field(default_factory=dict)
    outputs: list[TensorVariable] = field(default_factory=list)
    stop: TensorVariable | None = None
    gradient_steps: int | None = None

    @classmethod
    def of(cls, handle: TensorVariable) -> Step:
        loop = loop_of(handle)
        sequences, initial, invariants = loop.split(handle.inputs)
        step = cls(
            handle.inputs[-1],
            dict(zip(loop.sequences, sequences, strict=True)),
            dict(zip(loop.states, initial, strict=True)),
            dict(zip(loop.states, loop.next_states, strict=True)),
            list(loop.outputs),
            loop.stop,
            loop.gradient_steps,
        )
        step.substitute(dict(zip(loop.invariants, invariants, strict=True)))
        return step

    @property
    def roots(self) -> list[TensorVariable]:
        """All that a step computes."""
        return [*self.next_states.values(), *self.outputs, *([] if self.stop is None else [self.stop])]

    @roots.setter
    def roots(self, nodes: Sequence[TensorVariable]) -> None:
        count = len(self.next_states)
        self.next_states = dict(zip(self.next_states, nodes, strict=False))
        self.outputs = list(nodes[count : count + len(self.outputs)])
        self.stop = None if self.stop is None else nodes[-1]

    def substitute(self, replacements: Mapping[TensorVariable, TensorVariable]) -> None:
        self.roots = substitute(self.roots, replacements)

    def add_sequence(self, sequence: TensorVariable) -> TensorVariable:
        """A new placeholder for its rows."""
        row = TensorType(sequence.dtype, sequence.broadcastable[1:])(sequence.name)
        self.sequences[row] = sequence
        return row

    def add_state(self, initial: TensorVariable) -> TensorVariable:
        """A new placeholder for a state, which stays as it is until `next_states` says otherwise."""
        state = initial.type.clone()(initial.name)
        self.initial[state], self.next_states[state] = initial, state
        return state

    def add_output(self, node: TensorVariable) -> Pick:
        """The op that picks the stack of `node`."""
        if node not in self.outputs:
            self.outputs.append(node)
        return Pick("stack", self.outputs.index(node))

    def final(self, state: TensorVariable) -> Pick:
        """The op that picks the last value of `state`."""
        return Pick("final", list(self.next_states).index(state))

    def varying(self) -> Nodes:
        """The nodes that may differ from step to step."""
        return depending(self.roots, {*self.sequences, *self.initial})

    def stabilise(self) -> None:
        """Put the step's formulas in their stable forms. `grad` may be asked about any outer node, so those stay."""
        varying = self.varying()
        outer = {node for node in toposort(self.roots) if node not in varying}
        kept = {node for node in outer if uniform_value(node) is None}
        self.roots = rewrite(self.roots, lambda node: None if node in outer else stable_form(node, kept))

    def check_sizes(self) -> None:
        varying = self.varying()
        for node in varying:
            if any(size in varying for size in sizes_of(node)):
                raise NotImplementedError(
                    f"{node.origin}: within a compiled loop, no size or slice bound can change from step to step. "
                    "Index with integers, as in x[i + arange(3)], or multiply by a mask."
                )

    def lengths(self) -> Lengths:
        lengths = Lengths({})
        lengths.shapes |= {row: lengths.shape(sequence)[1:] for row, sequence in self.sequences.items()}
        lengths.shapes |= {state: lengths.shape(first) for state, first in self.initial.items()}
        lengths.learn(self.varying())
        return lengths

    def lift_lengths(self) -> None:
        """Hoist each size that the step reads out of the loop."""
        lifted = self.lengths().lifted
        self.roots = [lifted.get(node, node) for node in self.roots]

    def close(self) -> TensorVariable:
        """The handle of a loop that takes these steps. Loop-invariant values are computed outside it."""
        self.lift_lengths()
        varying, roots = self.varying(), self.roots
        # A predicate stays in the body, where the choices by it can be seen.
        for choice in [node for node in varying if operand_branches(node)]:
            varying |= dict.fromkeys(postorder([condition_of(choice)], _up_to_predicate))
        read = dict.fromkeys([*(source for node in varying for source in node.inputs), *roots])
        invariants = {
            node: node.type.clone()(node.name) for node in read if node not in varying and literal(node) is None
        }
        closed, count = substitute(roots, invariants), len(self.next_states)
        loop = Scan(
            tuple(self.sequences),
            tuple(self.next_states),
            tuple(invariants.values()),
            tuple(closed[:count]),
            tuple(closed[count : count + len(self.outputs)]),
            None if self.stop is None else closed[-1],
            self.gradient_steps,
        )
        return loop(*self.sequences.values(), *map(self.initial.__getitem__, loop.states), *invariants, self.steps)


def _up_to_predicate(node: TensorVariable) -> Sequence[TensorVariable]:
    return () if isinstance(node.op, Predicate) else node.inputs


def depending(roots: Iterable[TensorVariable], sources: Collection[TensorVariable]) -> Nodes:
    """Those of `sources`, and of the nodes made from them, that `roots` reach."""
    found: Nodes = {}
    for node in toposort(roots):
        if node in sources or any(each in found for each in node.inputs):
            found[node] = None
    return found


def isolated(handle: TensorVariable) -> tuple[TensorVariable, Replacements]:
    """The loop on stand-ins for its inputs, and the node that each stands for.

    Walks over it end there, so rewriting each loop of a deep network does not cost the whole network. Views and
    leaves are not replaced, because rewrites look through views to find leaves such as constants.
    """

    def is_view(node: TensorVariable) -> bool:
        return isinstance(node.op, Shuffle | Cast | Broadcast)

    outer: Replacements = {}
    for node in postorder(handle.inputs, lambda node: node.inputs if is_view(node) else ()):
        if not node.inputs:
            outer[node] = node
        elif not is_view(node):
            outer[stand_in := node.type(node.name)] = node
            stand_in.known_value = node.known_value
    return substitute([handle], {node: stand_in for stand_in, node in outer.items()})[0], outer


def has_loops(roots: Iterable[TensorVariable]) -> bool:
    return any(isinstance(node.op, Scan) for node in toposort(roots))


def looped(outputs: Sequence[TensorVariable], node: TensorVariable, values: TensorVariable) -> list[TensorVariable]:
    """`outputs` for each row of `values`, in place of `node`, one after another."""
    step = Step(Extent(0)(values), outputs=list(outputs))
    step.substitute({node: step.add_sequence(values)})
    handle = step.close()
    return [Pick("stack", index)(handle) for index in range(len(outputs))]
