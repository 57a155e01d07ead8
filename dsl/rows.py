"""How each node of a graph depends on the rows of a data set, and so whether it can be computed batch by batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from . import primitives as ops
from . import tensor as T
from .graph import toposort
from .types import TensorType
from .variable import TensorVariable


class Kind(Enum):
    FIXED = auto()  # depends on no input
    COMMON = auto()  # the same for every batch, such as a width or a scalar argument
    COUNT = auto()  # an integer that is proportional to the number of rows
    WHOLE = auto()  # anything else that the whole set determines
    CALL = auto()  # a scalar that differs from call to call, such as a batch's number


@dataclass(frozen=True)
class Rows:
    """A tensor whose value on the whole set is its values on the batches, concatenated along `axis`."""

    axis: int


@dataclass(frozen=True)
class Positions:
    """Row numbers, which lie along `axis`. Each batch counts its own from 0, so they are valid only as indices."""

    axis: int


@dataclass(frozen=True)
class BatchReduction:
    """The values of `partial` on the batches, combined by `rule`: "sum", "prod", "max", "min", or "join" along `axis`.

    With no rule, they cannot be combined.
    """

    partial: TensorVariable
    rule: str | None
    axis: int = 0


Role = Kind | Rows | Positions
_ALIKE = (Kind.FIXED, Kind.COMMON)


class RowAnalysis:
    """Gives each node below `roots` a role, given those of the inputs, and up to two expressions.

    `local` is a node's value on one batch, and `whole` its value on the whole set. Both may read the placeholders in
    `reductions`. An op with no rule here gets its operands concatenated, which costs memory but is always right.
    """

    def __init__(self, roots: Sequence[TensorVariable], inputs: Mapping[TensorVariable, Role]) -> None:
        self.roles: dict[TensorVariable, Role] = {}
        self.local: dict[TensorVariable, TensorVariable] = {}
        self.whole: dict[TensorVariable, TensorVariable] = {}
        self.reductions: dict[TensorVariable, BatchReduction] = {}
        self.sums: set[TensorVariable] = set()  # the nodes that add up over rows
        self.fixed_rows: set[int] = set()  # constants that a reshape was taken to give as the batch size
        self.addresses_rows = False  # whether a loop steps through the rows, or an input's values index them
        self._degrees: dict[TensorVariable, int] = {}  # of sizes: the power of the number of rows that they hold
        self._loops: dict[TensorVariable, dict[ops.Pick, Role]] = {}
        for node in toposort(roots):
            if node in inputs:
                self._begin(node, inputs[node])
            elif all(self.roles[each] is Kind.FIXED for each in node.inputs):
                self.roles[node], self.local[node], self.whole[node] = Kind.FIXED, node, node
            else:
                self.whole[node] = node.with_inputs([self.whole[each] for each in node.inputs])
                self.roles[node] = self._visit(node)

    def _begin(self, node: TensorVariable, role: Role) -> None:
        self.roles[node], self.local[node] = role, node
        if isinstance(role, Rows):
            self._combine_batches(node, "join", role.axis)
        else:
            self._combine_batches(node, "max" if role is Kind.COMMON else None)
        if role is Kind.COUNT:
            self._degrees[node] = 1

    def _combine_batches(self, node: TensorVariable, rule: str | None, axis: int = 0) -> None:
        partial = self.local[node]
        extents = list(partial.type.extents)
        if rule == "join" and not partial.broadcastable[axis]:
            extents[axis] = None
        self.whole[node] = placeholder = TensorType(partial.dtype, partial.broadcastable, extents=extents)()
        self.reductions[placeholder] = BatchReduction(partial, rule, axis)
        if rule == "sum":
            self.sums.add(node)

    def _visit(self, node: TensorVariable) -> Role:
        roles = [self.roles[each] for each in node.inputs]
        if all(role in _ALIKE for role in roles) and not isinstance(node.op, ops.Extent):
            return self._per_batch(node, Kind.COMMON)
        if Kind.CALL in roles:
            return self._of_call(node)
        if isinstance(node.op, ops.Extent):
            return self._extent(node, node.op.axis)
        if isinstance(node.op, ops.Elementwise | ops.Cast) and not node.ndim:
            return self._scalar(node)
        return self._apply(node) or Kind.WHOLE

    def _per_batch(self, node: TensorVariable, role: Role, own: Sequence[TensorVariable] = ()) -> Role:
        """Compute `node` on each batch, from that batch's sizes and `own` operands, and the whole set's reductions."""
        first_size = len(node.inputs) - len(node.op.size_inputs(node.inputs))
        operands = [
            self.local[each] if position >= first_size or each in own or self._is_local(each) else self.whole[each]
            for position, each in enumerate(node.inputs)
        ]
        self.local[node] = node.with_inputs(operands)
        sources = [self.roles[each] for each in node.inputs]
        if isinstance(role, Rows) and any(isinstance(each, Rows) or each is Kind.CALL for each in sources):
            self._combine_batches(node, "join", role.axis)
        return role

    def _reduced(self, node: TensorVariable, rule: str) -> Role:
        self._per_batch(node, Kind.WHOLE)
        self._combine_batches(node, rule)
        del self.local[node]  # a batch's partial result is not the node's value
        return Kind.WHOLE

    def _is_local(self, node: TensorVariable) -> bool:
        return isinstance(self.roles[node], Rows) or self.roles[node] in _ALIKE

    def _of_call(self, node: TensorVariable) -> Role:
        """A slice of a stored data set, at an offset that the call gives, is a batch."""
        if not all(self.roles[each] in (*_ALIKE, Kind.CALL) for each in node.inputs):
            self.local[node] = node
        elif isinstance(node.op, ops.Slice) and node.op.pattern == (False,) and self._is_local(node.inputs[0]):
            return self._per_batch(node, Rows(node.op.axis))
        else:
            self._per_batch(node, Kind.CALL, node.inputs)
        if not isinstance(node.op, ops.Scan):  # a loop's results are combined through its picks
            self._combine_batches(node, None)
        return Kind.CALL

    def _extent(self, node: TensorVariable, axis: int) -> Role:
        role = self.roles[node.inputs[0]]
        if not isinstance(role, Rows | Positions) and role is not Kind.COMMON:
            return Kind.WHOLE
        counts = role in (Rows(axis), Positions(axis))
        self.local[node], self._degrees[node] = node.with_inputs([self.local[node.inputs[0]]]), int(counts)
        self._combine_batches(node, "sum" if counts else "max")
        return Kind.COUNT if counts else Kind.COMMON

    def _degree(self, node: TensorVariable) -> int | None:
        return 0 if self.roles[node] in _ALIKE else self._degrees.get(node)

    def _scalar(self, node: TensorVariable) -> Role:
        """Arithmetic on sizes has a value on each batch too, which shapes need."""
        if not all(each in self.local for each in node.inputs):
            return Kind.WHOLE
        self.local[node] = node.with_inputs([self.local[each] for each in node.inputs])
        degree, exact = None, all(self.roles[each] is not Kind.WHOLE for each in node.inputs)
        match node.op.label if node.dtype == "int64" else None, [self._degree(each) for each in node.inputs]:
            case _, [first] if node.op == ops.Cast("int64"):
                degree = first
            case "mul", [int(first), int(second)]:
                degree = first + second
            case "add", [first, second] if first == second:
                degree = first
            case "maximum", [first, 0] if node.inputs[1].known_value == 0:
                degree = first
            # These two resolve the -1 of a reshape, which itself checks that nothing was rounded.
            case "floordiv", [int(first), int(second)]:
                degree, exact = first - second, False
            case "where", [_, first, second] if first == second:
                degree, exact = first, False
        if degree is not None:
            self._degrees[node] = degree
        if degree == 1 and exact:
            self._combine_batches(node, "sum")
            return Kind.COUNT
        return Kind.WHOLE

    def _aligned(self, operands: Sequence[TensorVariable], axis: int) -> bool:
        """Whether each operand has its rows along `axis`, or is the same for every batch."""
        return all(
            role == Rows(axis)
            if isinstance(role := self.roles[each], Rows)
            else role in _ALIKE or each.broadcastable[axis]
            for each in operands
        )

    def _row_axis(self, operands: Sequence[TensorVariable]) -> int | None:
        """The axis along which operands of one rank agree to have their rows."""
        axis = next((role.axis for each in operands if isinstance(role := self.roles[each], Rows)), None)
        return axis if axis is not None and self._aligned(operands, axis) else None

    def _apply(self, node: TensorVariable) -> Role | None:
        op, x, role = node.op, node.inputs[0], self.roles[node.inputs[0]]
        match op:
            case ops.Iota():
                return self._per_batch(node, Positions(0)) if role is Kind.COUNT else None
            case ops.Broadcast():
                return self._broadcast(node)
            case ops.Reshape():
                return self._reshape(node, role.axis) if isinstance(role, Rows) else None
            case ops.Scan():
                return self._loop(node, op)
            case ops.Pick():
                return self._pick(node, self._loops[x][op]) if x in self._loops else None
            case ops.Gather() | ops.Scatter():
                return self._indexing(node)
            case ops.Convolution():
                return self._convolution(node, op)
            case ops.Contract():
                return self._contraction(node, op)
            case ops.Shuffle() if isinstance(role, Rows | Positions) and role.axis in op.order:
                return self._per_batch(node, type(role)(op.order.index(role.axis)), [x])
            case ops.Declare() if isinstance(role, Rows | Positions):
                return self._per_batch(node, role, [x])
            case ops.Cast("int32" | "uint32" | "int64" | "uint64") if isinstance(role, Positions):
                return self._per_batch(node, role, [x])
        if op.pointwise or isinstance(op, ops.Concatenate):
            axis = self._row_axis(node.inputs)
            return None if axis in (None, getattr(op, "axis", None)) else self._per_batch(node, Rows(axis or 0))
        if not isinstance(role, Rows) or any(self._degree(each) != 0 for each in op.size_inputs(node.inputs)):
            return None
        match op:
            case ops.Reduce() if role.axis in op.axes:
                return self._reduced(node, op.kind)
            case ops.Reduce():
                return self._per_batch(node, Rows(role.axis - sum(axis < role.axis for axis in op.axes)))
            case ops.Slice() | ops.Softmax() | ops.LogSoftmax() if role.axis != op.axis:
                return self._per_batch(node, Rows(role.axis + (node.ndim - x.ndim) * (role.axis > op.axis)))
            case ops.Unslice() if not op.axis <= role.axis < op.axis + op.count:
                return self._per_batch(node, Rows(role.axis + (node.ndim - x.ndim) * (role.axis >= op.axis)))
            case ops.Pool() if role.axis < x.ndim - len(op.window):
                return self._per_batch(node, role)
        return None

    def _convolution(self, node: TensorVariable, op: ops.Convolution) -> Role | None:
        """A transposed convolution takes the filters first."""
        wanted = {"output": [Rows(0), None], "image": [None, Rows(0)]}.get(op.result)
        roles = [None if self.roles[each] in _ALIKE else self.roles[each] for each in node.inputs[:2]]
        if roles != wanted or any(self._degree(size) != 0 for size in node.inputs[2:]):
            return None
        return self._per_batch(node, Rows(0))

    def _broadcast(self, node: TensorVariable) -> Role | None:
        x, *sizes = node.inputs
        growing = [axis for axis, size in enumerate(sizes) if self._degree(size) != 0]
        if len(growing) > 1 or any(self.roles[sizes[axis]] is not Kind.COUNT for axis in growing):
            return None
        if isinstance(role := self.roles[x], Rows | Positions):
            return self._per_batch(node, role, [x]) if growing in ([], [role.axis]) else None
        return self._per_batch(node, Rows(growing[0])) if growing and self._aligned([x], growing[0]) else None

    def _reshape(self, node: TensorVariable, axis: int) -> Role | None:
        x, *sizes = node.inputs
        degrees = [self._degree(size) for size in sizes]
        if None in degrees or not sizes:
            return None
        if not axis and self.roles[sizes[0]] is Kind.FIXED and (sizes[0].known_value or 0) > 1:
            self.fixed_rows.add(sizes[0].known_value or 0)
            return self._per_batch(node, Rows(0))
        if sorted(filter(None, degrees)) != [1]:
            return None
        # Batches stay contiguous if the axes before the rows are left as they are.
        position = degrees.index(1)
        before = [each for each in range(axis) if not x.broadcastable[each]]
        after = [size for size, single in zip(sizes[:position], node.broadcastable, strict=False) if not single]
        if [(size.op, size.inputs) for size in after] != [(ops.Extent(each), (x,)) for each in before]:
            return None
        return self._per_batch(node, Rows(position))

    def _contraction(self, node: TensorVariable, op: ops.Contract) -> Role | None:
        operands = list(zip(node.inputs, (op.left, op.right), strict=True))
        found = {labels[role.axis] for x, labels in operands if isinstance(role := self.roles[x], Rows)}
        if len(found) != 1:
            return None
        (label,) = found
        if not all(self._aligned([x], labels.index(label)) for x, labels in operands if label in labels):
            return None
        return self._per_batch(node, Rows(op.out.index(label))) if label in op.out else self._reduced(node, "sum")

    def _indexing(self, node: TensorVariable) -> Role | None:
        table, *rest = node.inputs
        values, indices = ([], rest) if isinstance(node.op, ops.Gather) else (rest[:1], rest[1:])
        role = self.roles[table]
        if not isinstance(role, Rows):
            return self._into_table(node, indices, values)
        if role.axis >= len(indices):
            axis = role.axis - len(indices) + indices[0].ndim
            if any(isinstance(self.roles[each], Rows) for each in indices) or not self._aligned(values, axis):
                return None
            return self._per_batch(node, role if values else Rows(axis))
        numbers = indices.pop(role.axis)
        if not isinstance(counter := self.roles[numbers], Positions):
            self.addresses_rows |= isinstance(counter, Rows)
            return None
        if not self._aligned([*indices, *values], counter.axis):
            return None
        return self._per_batch(node, role if values else Rows(counter.axis), [numbers])

    def _into_table(
        self, node: TensorVariable, indices: Sequence[TensorVariable], values: Sequence[TensorVariable]
    ) -> Role | None:
        """Rows that look entries up in a table, or that add to them, as the counts of a confusion matrix do."""
        if (axis := self._row_axis(indices)) is None or not self._aligned(values, axis):
            return None
        if not values:
            return self._per_batch(node, Rows(axis))
        if node.op != ops.Scatter("add"):
            return None
        self._per_batch(node, Kind.WHOLE)
        table, *operands = self.local[node].inputs
        self.local[node] = node.with_inputs([T.zeros_like(table), *operands])
        self._combine_batches(node, "sum")
        del self.local[node]
        self.sums.discard(node)
        self.whole[node] = self.whole[node.inputs[0]] + self.whole[node]
        return Kind.WHOLE

    def _loop(self, node: TensorVariable, loop: ops.Scan) -> Role | None:
        """A loop goes batch by batch if its step does so as it stands."""
        roles: dict[TensorVariable, Role] = {}
        for inner, outer in zip(loop.placeholders, node.inputs, strict=False):
            role = self.roles[outer]
            if isinstance(role, Rows) and inner in loop.sequences:
                if not role.axis:
                    self.addresses_rows = True
                    return None
                role = Rows(role.axis - 1)
            elif not (self._is_local(outer) or (role is Kind.COUNT and inner in loop.invariants)):
                return None
            roles[inner] = Kind.COMMON if role is Kind.FIXED else role
        pairs = list(zip(loop.states, loop.next_states, strict=True))
        while True:  # a state of a fixed shape may come to hold rows
            body = RowAnalysis(loop.roots, roles)
            if not (
                grown := {old: new for old, new in pairs if roles[old] in _ALIKE and isinstance(body.roles[new], Rows)}
            ):
                break
            roles |= {old: body.roles[new] for old, new in grown.items()}
        if (
            self._degree(node.inputs[-1]) != 0
            or not all(body._is_local(root) and body.local[root] is root for root in loop.roots)
            or any(isinstance(body.roles[new], Rows) and body.roles[new] != roles[old] for old, new in pairs)
        ):
            return None
        self.fixed_rows |= body.fixed_rows
        picks: dict[ops.Pick, Role] = {ops.Pick("count"): Kind.COMMON}
        picks |= {ops.Pick("final", position): roles[state] for position, state in enumerate(loop.states)}
        for position, output in enumerate(loop.outputs):
            role = body.roles[output]
            picks[ops.Pick("stack", position)] = Rows(role.axis + 1) if isinstance(role, Rows) else Kind.COMMON
        self._loops[node] = picks
        return self._per_batch(node, Kind.WHOLE, node.inputs)

    def _pick(self, node: TensorVariable, role: Role) -> Role:
        self._per_batch(node, role, node.inputs)
        self._combine_batches(node, *(("join", role.axis) if isinstance(role, Rows) else ("max", 0)))
        return role
