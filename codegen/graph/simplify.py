"""Algebraic simplification of terms. Each rewrite holds for NaN and infinity too, and none reorders arithmetic."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from ...dsl import primitives as ops
from ...dsl.graph import Array, postorder
from ...runtime.values.dtypes import is_float
from ..ir.index import Shape, Size, bounds, leaves, never_above, product, size_hint
from ..ir.terms import CarriedState, InRange, Known, Source, StepCounter, Term, in_order
from ..scatter import has_wide_table
from .shapes import LARGEST_EXTENT

COMMUTATIVE = frozenset({"add", "mul", "eq", "neq", "and", "or", "xor"})
LARGEST_UNROLLED_POWER = 4  # three multiplications at most, each of which adds a rounding error
LARGEST_HOISTED_RESULT = 2**17  # elements; it bounds a loop's memory, and keeps the rows in the L2 cache
FEWEST_HOISTED_WEIGHTS = 2**12  # a smaller matmul hides in the latency of the recurrence


class TermBuilder:
    """Simplifies terms as they are made, and hash-conses them, which eliminates common subexpressions."""

    def __init__(self) -> None:
        self.constants: dict[Term, Array] = {}
        self._made: dict[Hashable, Term] = {}
        self._serials: dict[Term, int] = {}

    def add(self, term: Term) -> Term:
        inputs = term.inputs
        if isinstance(term.op, ops.Elementwise) and term.op.name in COMMUTATIVE:
            inputs = tuple(sorted(inputs, key=self._serials.__getitem__))
        key = (term.op, inputs, term.dtype, term.shape, term.sizes)
        if key not in self._made:
            simpler = next(filter(None, (rule(self, term) for rule in RULES)), term)
            self._made[key] = simpler
            self._serials.setdefault(simpler, len(self._serials))
        return self._made[key]

    def constant(self, term: Term, data: Array) -> Term:
        """Integers and zero are built into kernels. Other floats are operands, so new values compile nothing."""
        if data.size == 1 and (data.dtype.kind != "f" or not any(data.tobytes())):
            return self.add(replace(term, op=Known(int(data.item()))))
        data = np.asarray(data, order="C")
        key = (term.dtype, data.shape, hashlib.blake2b(data.data if data.size else b"").digest())
        if key not in self._made:
            self._made[key] = self.add(replace(term, op=Source("constant", len(self.constants))))
            self.constants[self._made[key]] = data
        return self._made[key]

    def new_counter(self) -> StepCounter:
        return StepCounter(f"step{len(self._made)}", 0, LARGEST_EXTENT, 0)

    def like(self, model: Term, op: Hashable, *inputs: Term, dtype: str = "", shape: Shape | None = None) -> Term:
        """A term with the origin of `model`, and by default its dtype and shape."""
        shape = model.shape if shape is None else shape
        return self.add(replace(model, op=op, inputs=inputs, dtype=dtype or model.dtype, shape=shape, sizes=()))

    def elementwise(self, model: Term, name: str, *inputs: Term, dtype: str = "") -> Term:
        return self.like(model, ops.Elementwise(name), *inputs, dtype=dtype, shape=joint_shape(inputs))

    def shuffled(self, term: Term, order: Sequence[int | None]) -> Term:
        shape = tuple(1 if axis is None else term.shape[axis] for axis in order)
        return self.like(term, ops.Shuffle(tuple(order)), term, shape=shape)

    def broadcast(self, model: Term, term: Term) -> Term:
        return self.like(model, ops.Broadcast(()), term, dtype=term.dtype)

    def number(self, term: Term) -> float | None:
        """The value of a term that holds one constant number throughout."""
        while isinstance(term.op, ops.Shuffle | ops.Broadcast):
            term = term.inputs[0]
        if isinstance(term.op, ops.Cast) and (inner := term.inputs[0]) in self.constants:
            return self.constants[inner].astype(term.dtype).item() if self.constants[inner].size == 1 else None
        if term in self.constants and self.constants[term].size == 1:
            return float(self.constants[term].item())
        return known_value(term)


def joint_shape(inputs: Sequence[Term]) -> Shape:
    return tuple(
        next((size for size in sizes if size != 1), 1) for sizes in zip(*(x.shape for x in inputs), strict=True)
    )


def known_value(term: Term) -> int | None:
    while isinstance(term.op, ops.Broadcast):
        term = term.inputs[0]
    return term.op.value if isinstance(term.op, Known) and isinstance(term.op.value, int) else None


def _counting_axis(term: Term) -> int | None:
    """The axis along which `term` counts 0, 1, 2, ..., if it does nothing else."""
    if isinstance(term.op, ops.Iota):
        return 0
    if isinstance(term.op, ops.Shuffle) and isinstance(term.inputs[0].op, ops.Iota) and 0 in term.op.order:
        return term.op.order.index(0)
    return None


def identity_view(builder: TermBuilder, term: Term) -> Term | None:
    """A view or cast that changes nothing -> its input."""
    match term.op:
        case ops.Declare() | ops.Reshape() | ops.Broadcast() if term.shape == term.inputs[0].shape:
            return term.inputs[0]
        case ops.Shuffle(order=order) if order == tuple(range(len(term.inputs[0].shape))):
            return term.inputs[0]
        case ops.Cast() if term.dtype == term.inputs[0].dtype:
            return term.inputs[0]
        case ops.Slice() | ops.Unslice() if term.shape == term.inputs[0].shape and term.sizes[:2] == (0, 1):
            return term.inputs[0]
    return None


def shuffle_inwards(builder: TermBuilder, term: Term) -> Term | None:
    """Shuffles merge, and pass inside broadcasts, so that a broadcast stays where other rules see it."""
    if not isinstance(term.op, ops.Shuffle):
        return None
    [inner] = term.inputs
    match inner.op:
        case ops.Shuffle(order=first):
            return builder.shuffled(inner.inputs[0], [axis if axis is None else first[axis] for axis in term.op.order])
        case ops.Broadcast():
            return builder.broadcast(term, builder.shuffled(inner.inputs[0], term.op.order))
        case Known():
            return builder.like(term, inner.op)
    return None


def broadcast_outwards(builder: TermBuilder, term: Term) -> Term | None:
    """f(broadcast(x)) -> broadcast(f(x)): computed once for each distinct element."""
    if not isinstance(term.op, ops.Elementwise | ops.Cast | ops.Broadcast):
        return None
    inputs = tuple(each.inputs[0] if isinstance(each.op, ops.Broadcast) else each for each in term.inputs)
    if inputs == term.inputs:
        return None
    return builder.broadcast(term, builder.like(term, term.op, *inputs, shape=joint_shape(inputs)))


def cast_of_integer(builder: TermBuilder, term: Term) -> Term | None:
    """cast(3) -> 3, where both dtypes hold it exactly."""
    if isinstance(term.op, ops.Cast) and isinstance(term.inputs[0].op, Known):
        value = known_value(term.inputs[0])
        if value is not None and np.array(value, term.inputs[0].dtype).astype(term.dtype).item() == value:
            return builder.like(term, Known(value))
    return None


def known_predicate(builder: TermBuilder, term: Term) -> Term | None:
    """The predicate of a built-in integer -> 0 or 1, so that only one branch remains."""
    if isinstance(term.op, ops.Predicate) and (value := known_value(term.inputs[0])) is not None:
        return builder.like(term, Known(int(value != 0)))
    return None


def integer_arithmetic(builder: TermBuilder, term: Term) -> Term | None:
    """An op on built-in integers -> its value, and where(a built-in condition, x, y) -> x or y."""
    if not isinstance(term.op, ops.Elementwise):
        return None
    values = [known_value(each) for each in term.inputs]
    if term.op.name == "where" and values[0] is not None:
        return builder.broadcast(term, term.inputs[1 if values[0] else 2])
    if None in values or is_float(term.inputs[-1].dtype) or product(term.shape) != 1:
        return None
    with np.errstate(all="ignore"):
        operands = (np.array(value, each.dtype) for value, each in zip(values, term.inputs, strict=True))
        return builder.like(term, Known(int(term.op.reference(*operands))))


def neutral_operand(builder: TermBuilder, term: Term) -> Term | None:
    """x * 1, x / 1, x + 0 and x - 0 -> x. Only the sign of a zero can differ."""
    if not isinstance(term.op, ops.Elementwise):
        return None
    neutral = {"mul": 1, "div": 1, "add": 0, "sub": 0}.get(term.op.name)
    for position in (1, 0) if term.op.name in COMMUTATIVE else (1,):
        if neutral is not None and known_value(term.inputs[position]) == neutral:
            return builder.broadcast(term, term.inputs[1 - position])
    return None


def small_power(builder: TermBuilder, term: Term) -> Term | None:
    """x ** 2 -> x * x, x ** 0.5 -> sqrt(x), and the like."""
    if term.op != ops.Elementwise("pow") or (exponent := builder.number(term.inputs[1])) is None:
        return None
    base = term.inputs[0]
    if exponent in range(1, LARGEST_UNROLLED_POWER + 1):
        power = base
        for _ in range(1, int(exponent)):
            power = builder.elementwise(term, "mul", power, base)
    elif is_float(term.dtype) and exponent == 0.5:
        power = builder.elementwise(term, "sqrt", base)
    elif is_float(term.dtype) and exponent == -1:
        power = builder.elementwise(term, "div", builder.like(term, Known(1), shape=(1,) * len(term.shape)), base)
    else:
        return None
    return builder.broadcast(term, power)


def reduction_of_one_element(builder: TermBuilder, term: Term) -> Term | None:
    """A reduction over one element is a view, and a contraction over one is an elementwise product."""
    match term.op:
        case ops.Reduce(axes=axes) if all(term.inputs[0].shape[axis] == 1 for axis in axes):
            kept = [axis for axis in range(len(term.inputs[0].shape)) if axis not in axes]
            return builder.shuffled(term.inputs[0], kept)
        case ops.Contract(left=left, right=right, out=out):
            if all(size == 1 for label, size in zip(left, term.inputs[0].shape, strict=True) if label not in out):
                factors = (
                    builder.shuffled(factor, [labels.index(label) if label in labels else None for label in out])
                    for factor, labels in zip(term.inputs, (left, right), strict=True)
                )
                widened = (builder.like(x, ops.Cast(term.dtype), x, dtype=term.dtype) for x in factors)
                return builder.elementwise(term, "mul", *widened)
    return None


def constant_index(builder: TermBuilder, term: Term) -> Term | None:
    """A gather at one built-in position that is provably in range -> a view."""
    if not isinstance(term.op, ops.Gather) or len(term.inputs) != 2 or term.inputs[1].shape:
        return None
    x, index = term.inputs
    if (position := known_value(index)) is None or position < 0 or not never_above(position + 1, x.shape[0]):
        return None
    return builder.add(replace(term, op=ops.Slice(0, ()), inputs=(x,), sizes=(position,)))


def checked_indices(builder: TermBuilder, term: Term) -> Term | None:
    """Each index that is not provably in range gets a bounds check."""
    if not isinstance(term.op, ops.Gather | ops.Scatter):
        return None
    first = 1 if isinstance(term.op, ops.Gather) else 2
    inputs = list(term.inputs)
    for position, extent in enumerate(term.inputs[0].shape[: len(inputs) - first], first):
        index = inputs[position]
        axis = _counting_axis(index)
        if isinstance(index.op, InRange) or (axis is not None and never_above(index.shape[axis], extent)):
            continue
        inputs[position] = builder.add(Term(InRange(), (index,), "int64", index.shape, (extent,), None, term.origin))
    return None if tuple(inputs) == term.inputs else builder.like(term, term.op, *inputs)


def scatter_by_row(builder: TermBuilder, term: Term) -> Term | None:
    """x[arange(n), y] += v -> where(column == y, x + v, x): each row has one entry, so no scatter is needed."""
    if not isinstance(term.op, ops.Scatter) or len(term.inputs) != 4 or len(term.shape) != 2:
        return None
    base, values, rows, columns = term.inputs
    if not isinstance(rows.op, ops.Iota) or not rows.shape == columns.shape == base.shape[:1]:
        return None
    counter = builder.like(term, ops.Iota(), dtype="int64", shape=base.shape[1:])
    pair = builder.shuffled(counter, [None, 0]), builder.shuffled(columns, [0, None])
    new = builder.shuffled(values, [0, None])
    if term.op.mode == "add":
        new = builder.elementwise(term, "add", base, new)
    return builder.elementwise(term, "where", builder.elementwise(term, "eq", *pair, dtype="bool"), new, base)


def wide_table(builder: TermBuilder, term: Term) -> Term | None:
    """A float32 scatter -> one in float64, where `codegen/scatter.py` finds that the cheapest way to be accurate."""
    if term.op != ops.Scatter("add") or term.dtype != "float32":
        return None
    base, values, *indices = term.inputs
    if isinstance(base.op, Source) and base.op.kind == "variable":
        return None
    rows, row_size = product(term.shape[: len(indices)]), product(term.shape[len(indices) :])
    if not has_wide_table(rows, row_size, product(joint_shape(indices)), len(term.shape) == 1):
        return None
    wide = (builder.like(each, ops.Cast("float64"), each, dtype="float64") for each in (base, values))
    return builder.like(term, ops.Cast("float32"), builder.like(term, term.op, *wide, *indices, dtype="float64"))


def reversing_unslice(builder: TermBuilder, term: Term) -> Term | None:
    """An Unslice that fills a whole axis in reverse, as in a scan's gradient -> a reversed view."""
    if not isinstance(term.op, ops.Unslice) or term.op.count != 1 or term.shape != term.inputs[0].shape:
        return None
    if term.sizes[:2] != (term.shape[term.op.axis] - 1, -1):
        return None
    return builder.add(replace(term, op=ops.Slice(term.op.axis, (False,))))


def padded_sum_to_concatenation(builder: TermBuilder, term: Term) -> Term | None:
    """A sum of zero-padded slices that tile an axis, as the gradients of gates do -> their concatenation."""
    add = ops.Elementwise("add")
    if term.op != add or not any(isinstance(each.op, ops.Unslice) for each in term.inputs):
        return None
    sums = [each for each in postorder([term], lambda x: x.inputs if x.op == add else ()) if each.op == add]
    parts = [each for node in sums for each in node.inputs if each.op != add]
    op = parts[0].op
    if (
        not isinstance(op, ops.Unslice)
        or op.count != 1
        or len({each for x in sums for each in x.inputs}) != 2 * len(sums)
    ):
        return None
    if any(each.op != op or each.shape != term.shape or each.sizes[1] != 1 for each in parts):
        return None
    parts.sort(key=lambda each: size_hint(each.sizes[0]))
    end: Size = 0
    for each in parts:
        if each.sizes[0] != end:
            return None
        end = end + each.inputs[0].shape[op.axis]
    if end != term.shape[op.axis]:
        return None
    return builder.like(term, ops.Concatenate(op.axis), *(each.inputs[0] for each in parts))


def hoist_matmul(builder: TermBuilder, term: Term) -> Term | None:
    """x[step] @ W -> (x @ W)[step] for a short sequence of single rows, so that W is read once and not at each step."""
    if not isinstance(op := term.op, ops.Contract) or (row := term.inputs[0]).op != ops.Slice(0, ()):
        return None
    (whole,), weights = row.inputs, term.inputs[1]
    is_single = all(size == 1 for label, size in zip(op.left, row.shape, strict=True) if label in op.out)
    shape = (whole.shape[0], *term.shape)
    if not is_single or not _is_stepped(row) or bounds(product(shape))[1] > LARGEST_HOISTED_RESULT:
        return None
    if size_hint(product(weights.shape)) < FEWEST_HOISTED_WEIGHTS or any(map(_is_stepped, in_order([whole, weights]))):
        return None
    label = max([*op.left, *op.right], default=0) + 1
    hoisted = builder.like(term, replace(op, left=(label, *op.left), out=(label, *op.out)), whole, weights, shape=shape)
    return builder.add(replace(row, inputs=(hoisted,), shape=term.shape, name=term.name))


def _is_stepped(term: Term) -> bool:
    counters = (isinstance(atom, StepCounter) for size in term.sizes for atom in leaves(size))
    return isinstance(term.op, CarriedState) or any(counters)


RULES: tuple[Callable[[TermBuilder, Term], Term | None], ...] = (
    identity_view,
    shuffle_inwards,
    broadcast_outwards,
    cast_of_integer,
    known_predicate,
    integer_arithmetic,
    neutral_operand,
    small_power,
    reduction_of_one_element,
    constant_index,
    checked_indices,
    scatter_by_row,
    wide_table,
    reversing_unslice,
    padded_sum_to_concatenation,
    hoist_matmul,
)
