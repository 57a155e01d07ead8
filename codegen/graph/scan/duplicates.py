"""Merges scans with the same recurrence, such as the user's scan and the copy that stores values for its gradient."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from ....dsl.branches import Branches, branches_in
from ....dsl.graph import postorder, substitute, toposort
from ....dsl.primitives import Identity, Pick, Scan, TensorConstant
from ....dsl.scan.step import Replacements, Step
from ....dsl.variable import TensorVariable
from ....runtime.values.origin import attributed_to

# Elements; it bounds the cost of comparing constants by value, and larger ones compare by identity.
_LARGEST_COMPARED = 64


def merge_loops(roots: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Copies of `roots` in which no two loops have the same states, and common subexpressions are merged."""
    unique, branches = _UniqueNodes(), branches_in(roots)
    # Loops of one level cannot read each other's results, so merging them makes no cycle.
    for picks in _picks_by_level(roots):
        versions = unique.versions(picks)
        around = {unique.known[pick.inputs[0]]: branches.get(pick.inputs[0], ()) for pick in picks}
        merged = _merged(versions, unique, around)
        unique.known.update(zip(picks, unique.versions([merged[pick] for pick in versions]), strict=True))
    return unique.versions(roots)


class _UniqueNodes:
    """Common subexpression elimination. It also drops the identity ops that only mark a value for `grad`."""

    def __init__(self) -> None:
        self._made: dict[Hashable, TensorVariable] = {}
        self.known: Replacements = {}

    def versions(self, roots: Sequence[TensorVariable]) -> list[TensorVariable]:
        for node in postorder(roots, lambda node: () if node in self.known else node.inputs):
            if node not in self.known:
                version = self.known[node] = self._version(node)
                self.known[version] = version
        return [self.known[node] for node in roots]

    def _version(self, node: TensorVariable) -> TensorVariable:
        if isinstance(node, TensorConstant) and node.data.size <= _LARGEST_COMPARED:
            return self._made.setdefault((node.dtype, node.data.shape, node.data.tobytes()), node)
        if not (inputs := tuple(self.known[each] for each in node.inputs)):
            return node
        if isinstance(node.op, Identity):
            with attributed_to(node.origin):
                return node.op.expand(*inputs)
        if (node.op, inputs) not in self._made:
            self._made[node.op, inputs] = node.with_inputs(inputs)
        return self._made[node.op, inputs]


def _picks_by_level(roots: Sequence[TensorVariable]) -> list[list[TensorVariable]]:
    """The results of loops, grouped by the longest chain of loops that leads to them. Short chains come first."""
    levels: dict[TensorVariable, int] = {}
    picks: dict[int, list[TensorVariable]] = {}
    for node in toposort(roots):
        levels[node] = max((levels[each] for each in node.inputs), default=0) + isinstance(node.op, Scan)
        if isinstance(node.op, Pick):
            picks.setdefault(levels[node], []).append(node)
    return [picks[level] for level in sorted(picks)]


def _merged(
    picks: Sequence[TensorVariable], unique: _UniqueNodes, around: Mapping[TensorVariable, Branches]
) -> Replacements:
    """Loops merge only if the same branches of `ifelse` are `around` them."""
    placeholders: dict[Hashable, TensorVariable] = {}
    merged: dict[Hashable, tuple[Step, TensorVariable]] = {}
    merged_into: dict[TensorVariable, tuple[Hashable, list[Pick]]] = {}
    for handle in dict.fromkeys(pick.inputs[0] for pick in picks):
        with attributed_to(handle.origin):
            step = _comparable(Step.of(handle), placeholders, unique)
        key = step.steps, tuple(step.next_states.items()), step.stop, around[handle]
        joint, _ = merged.setdefault(key, (step, handle))
        joint.sequences |= step.sequences
        merged_into[handle] = key, [joint.add_output(output) for output in list(step.outputs)]
    handles: dict[Hashable, TensorVariable] = {}
    for name, (step, first) in merged.items():
        with attributed_to(first.origin):
            handles[name] = step.close()
    replacements = {}
    for pick in picks:
        assert isinstance(pick.op, Pick)
        name, stacks = merged_into[pick.inputs[0]]
        op = stacks[pick.op.index] if pick.op.kind == "stack" else pick.op
        replacements[pick] = op.apply((handles[name],), pick.origin)
        replacements[pick].name = pick.name
    return replacements


def _comparable(step: Step, placeholders: dict[Hashable, TensorVariable], unique: _UniqueNodes) -> Step:
    """`step` on the placeholders that all loops use for the same sequences and initial states."""
    new = {row: placeholders.setdefault(sequence, row.clone()) for row, sequence in step.sequences.items()}
    for position, (state, first) in enumerate(step.initial.items()):
        new[state] = placeholders.setdefault((position, first), state.clone())
    step.roots = unique.versions(substitute(step.roots, new))
    step.sequences, step.initial, step.next_states = (
        {new[old]: value for old, value in table.items()} for table in (step.sequences, step.initial, step.next_states)
    )
    return step
