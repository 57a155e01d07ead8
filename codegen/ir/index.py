"""Integer polynomials over symbols and loops: the one algebra of extents, indices and offsets.

A `Size` is an int wherever it is constant. `a % b` is kept as `a - b * (a // b)`, so that taking an index apart and
putting it together again cancels by itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import reduce
from operator import add, mul
from typing import Any
from weakref import WeakValueDictionary

UNBOUNDED = 2**63

_serials = itertools.count()
_interned: WeakValueDictionary[tuple[Any, ...], Atom] = WeakValueDictionary()


class Atom:
    """A factor of a polynomial's terms. Atoms compare by identity, and sort in order of creation."""

    def __init__(self, low: int, high: int, *parts: Size) -> None:
        self.serial, self.low, self.high, self.parts = next(_serials), low, high, parts
        self.leaves: frozenset[Atom] = frozenset([self]).union(*map(leaves, parts))

    @property
    def index(self) -> Index:
        return Index({(self,): 1})

    def rebuilt(self, parts: tuple[Size, ...]) -> Size:
        """The same kind of atom, with other operands as its `parts`."""
        return self.index


class AxisRole(Enum):
    """What the positions along an axis stand for. It guides schedules only, so a wrong role costs only speed."""

    BATCH = "batch"
    SEQUENCE = "sequence"


class Symbol(Atom):
    """An integer that is constant during a call. Schedules assume its `size_hint`, and its `role` if it has one."""

    def __init__(
        self,
        name: str,
        low: int = -UNBOUNDED,
        high: int = UNBOUNDED,
        size_hint: int = 1,
        *,
        role: AxisRole | None = None,
    ) -> None:
        super().__init__(low, high)
        self.name, self.size_hint, self.role = name, size_hint, role

    def __repr__(self) -> str:
        return self.name


class Loop(Atom):
    """A counter from 0 to `extent`."""

    def __init__(self, extent: Size) -> None:
        super().__init__(0, max(bounds(extent)[1] - 1, 0))
        self.extent = extent

    @property
    def role(self) -> AxisRole | None:
        return axis_role(self.extent)

    def __repr__(self) -> str:
        return f"i{self.serial}"


class Quotient(Atom):
    """`parts[0] // parts[1]`, where the divisor is an extent."""

    def __init__(self, numerator: Size, divisor: Size) -> None:
        (low, high), (least, most) = bounds(numerator), bounds(divisor)
        corners = [top // max(bottom, 1) for top in (low, high) for bottom in (least, most)]
        super().__init__(min(corners), max(corners), numerator, divisor)

    def rebuilt(self, parts: tuple[Size, ...]) -> Size:
        return floor_divide(*parts)

    def __repr__(self) -> str:
        return "(({}) // ({}))".format(*self.parts)


def interned(kind: Callable[..., Atom], *arguments: Any) -> Index:
    """`kind(*arguments)`, hash-consed so that equal arguments give the same atom."""
    key = (kind, *arguments)
    atom = _interned.get(key)
    if atom is None:
        atom = _interned[key] = kind(*arguments)
    return atom.index


type Monomial = tuple[Atom, ...]


class Index:
    """A sum of products of atoms that is not constant. `==` is structural equality."""

    __slots__ = ("_hash", "leaves", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        self.leaves: frozenset[Atom] | None = None  # cached by the function `leaves`

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return collect([*self.terms.items(), *terms(other)])

    def __mul__(self, other: Size) -> Size:
        return collect(
            (tuple(sorted(mine + theirs, key=_age)), factor * other_factor)
            for mine, factor in self.terms.items()
            for theirs, other_factor in terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        return print_size(self, repr)


type Size = int | Index
type Shape = tuple[Size, ...]


def _age(atom: Atom) -> int:
    return atom.serial


def terms(size: Size) -> list[tuple[Monomial, int]]:
    """Each product of atoms with its factor, oldest first and the constant last."""
    if isinstance(size, Index):
        return sorted(size.terms.items(), key=lambda term: [atom.serial for atom in term[0]] or [UNBOUNDED])
    return [((), size)] if size else []


def collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    """The sum of terms."""
    total: dict[Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Index(total) if any(total) else total.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceiling(size: Size, divisor: Size) -> Size:
    """`size / divisor`, rounded up."""
    return (size + divisor - 1) // divisor


def atoms(size: Size) -> Iterator[Atom]:
    """The factors of a polynomial's terms."""
    return (atom for monomial, _ in terms(size) for atom in monomial)


def leaves(size: Size) -> frozenset[Atom]:
    """Every atom that `size` depends on, however deep."""
    if not isinstance(size, Index):
        return frozenset()
    if size.leaves is None:
        size.leaves = frozenset().union(*(atom.leaves for monomial in size.terms for atom in monomial))
    return size.leaves


def varies(size: Size) -> bool:
    """Whether `size` is unknown until the program runs."""
    return isinstance(size, Index)


def axis_role(size: Size) -> AxisRole | None:
    """The role of an axis of this size: its symbol's, or the batch for a formula such as `batch * steps`."""
    symbols = [atom for atom in leaves(size) if isinstance(atom, Symbol) and atom.role]
    if not symbols:
        return None
    return symbols[0].role if size == symbols[0].index else AxisRole.BATCH


def as_loop(size: Size) -> Loop | None:
    """The loop that `size` is, if it is nothing more."""
    match terms(size):
        case [((Loop() as loop,), 1)]:
            return loop
    return None


def evaluate(size: Size, value: Callable[[Atom], Any]) -> Any:
    """`size` with each atom given a value that adds and multiplies."""
    if not isinstance(size, Index):
        return size
    return reduce(add, (reduce(mul, map(value, monomial), factor) for monomial, factor in terms(size)))


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    """`size` with some symbols or loops replaced, and simplified."""
    if leaves(size).isdisjoint(values):
        return size

    def value(atom: Atom) -> Size:
        return values[atom] if atom in values else atom.rebuilt(tuple(substitute(part, values) for part in atom.parts))

    result: Size = evaluate(size, value)
    return result


def print_size(size: Size, name: Callable[[Atom], str]) -> str:
    """`size` as Python text."""
    text = ""
    for monomial, factor in terms(size):
        factors = [*map(name, monomial), *([str(abs(factor))] if abs(factor) != 1 or not monomial else [])]
        text += (" - " if factor < 0 else " + ") + " * ".join(factors)
    return text[3:] if text.startswith(" + ") else "-" + text[3:] if text else "0"


def bounds(size: Size) -> tuple[int, int]:
    """A lower and an upper bound of `size`, both inclusive."""
    if not isinstance(size, Index):
        return size, size
    least = most = 0
    for monomial, factor in size.terms.items():
        low = high = factor
        for atom in monomial:
            corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def never_above(low: Size, high: Size) -> bool:
    """Whether `low <= high` can be proved."""
    gap = high - low
    if bounds(gap)[0] >= 0:
        return True
    # If a loop's counter only narrows the gap, its last iteration is the worst case, so substitute `extent - 1`.
    widening = {atom for monomial, factor in terms(gap) if factor > 0 for atom in monomial}
    if any(atom.low < 0 or atom.parts for atom in atoms(gap)):
        return False
    last = {atom: atom.extent - 1 for atom in atoms(gap) if isinstance(atom, Loop) and atom not in widening}
    return bounds(substitute(gap, last))[0] >= 0


def size_hint(size: Size) -> int:
    """The value that schedules assume: symbols take their hints, and other atoms their lower bounds."""

    def value(atom: Atom) -> int:
        if isinstance(atom, Quotient):
            return size_hint(atom.parts[0]) // max(size_hint(atom.parts[1]), 1)
        return atom.size_hint if isinstance(atom, Symbol) else atom.low

    return int(evaluate(size, value))


def split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` such that `size == whole * divisor + rest`, taking the terms that divide exactly."""
    if len(terms(divisor)) != 1:
        return (1, 0) if size == divisor else (0, size)
    [(needed, unit)] = terms(divisor)
    whole = []
    for monomial, factor in terms(size):
        if factor % unit == 0 and all(monomial.count(atom) >= needed.count(atom) for atom in needed):
            left = list(monomial)
            for atom in needed:
                left.remove(atom)
            whole.append((tuple(left), factor // unit))
    quotient = collect(whole)
    return quotient, size - quotient * divisor


def floor_divide(size: Size, divisor: Size) -> Size:
    """`size // divisor` for a divisor that is not negative. Dividing by 0, as only an empty loop does, gives 0."""
    if divisor == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    whole, rest = split_multiples(size, divisor)
    if never_above(0, rest) and never_above(rest, divisor - 1):
        return whole
    if isinstance(divisor, int):
        low, high = bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor
        # (g * a + b) // (g * m) is a // m if b stays within 0 and g.
        for common in sorted({math.gcd(factor, divisor) for _, factor in terms(rest)} - {1}, reverse=True):
            coarse, fine = split_multiples(rest, common)
            if never_above(0, fine) and never_above(fine, common - 1):
                return whole + floor_divide(coarse, divisor // common)
    match terms(rest):
        case [((Quotient() as inner,), 1)]:
            return whole + floor_divide(inner.parts[0], inner.parts[1] * divisor)
    return whole + interned(Quotient, rest, divisor)
