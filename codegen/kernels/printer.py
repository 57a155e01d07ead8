"""Prints the source of one kernel, for any back end: its lines, names, sizes and ops."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.index import Atom, Loop, Quotient, Size, Symbol, collect, leaves, print_size, terms
from ..ir.loops import Access, Apply, Buffer, Check, Expression, IndirectIndex, Load, Number, Reduction, Store
from .names import COMBINERS, INFIX, intrinsic_name

LONGEST_FLOAT32_SUM = 512  # terms; rounding error grows with their number, so longer sums run in float64

Parameter = Buffer | Symbol


class Printed(NamedTuple):
    text: str
    is_vector: bool = False


@dataclass(frozen=True)
class KernelText:
    source: str
    parameters: tuple[Parameter, ...]


class SourcePrinter:
    """Collects a kernel's lines. `name` names each buffer or symbol, and `parameters` lists those that are used."""

    def __init__(self, name: Callable[[Parameter], str]) -> None:
        self.lines: list[str] = []
        self.parameters: dict[Parameter, str] = {}
        self.known: ChainMap[Hashable, Printed] = ChainMap()  # what the enclosing blocks have computed
        self._name = name
        self._counts: Counter[str] = Counter()

    def finished(self, title: str) -> KernelText:
        parameters = dict(sorted(self.parameters.items(), key=lambda each: not hasattr(each[0], "dtype")))
        heading = f"def {title}({', '.join(parameters.values())}):"
        return KernelText("\n".join([heading, *self.lines, ""]), tuple(parameters))

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def assign(self, stem: str, text: str) -> str:
        name = self.fresh(stem)
        self.line(f"{name} = {text}")
        return name

    def define(self, stem: str, text: str) -> Size:
        """Assign an integer that is not negative to a new name, and return a size that stands for it."""
        symbol = Symbol(self.assign(stem, text), 0)
        self.known[symbol] = Printed(symbol.name)
        return symbol.index

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self.known, length = self.known.new_child(), len(self.lines)
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.known = self.known.parents

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is forgotten afterwards. On a GPU, threads that are switched off come on again."""
        before = dict(self.known.maps[0])
        yield
        self.known.maps[0] = before

    @contextmanager
    def counting(
        self, loop: Loop, start: Size | str, stop: Size | str, step: int = 1, stem: str = "i"
    ) -> Iterator[None]:
        """A `for` loop, which is left out if it has one iteration."""
        if start == 0 and isinstance(stop, int) and 0 < stop <= step:
            self.known[loop] = Printed("0", False)
            yield
            return
        limits = [each if isinstance(each, str) else self.size(each) for each in (start, stop, step)]
        name = self.fresh(stem)
        with self.block(f"for {name} in range({', '.join(limits[start == 0 and step == 1 : 2 + (step > 1)])})"):
            self.known[loop] = Printed(name, False)
            yield

    def parameter(self, parameter: Parameter) -> str:
        if parameter in self.known:
            return self.known[parameter].text
        if parameter not in self.parameters:
            self.parameters[parameter] = self._name(parameter)
        return self.parameters[parameter]

    def size(self, size: Size) -> str:
        zeros = [atom for atom in leaves(size) if self.known.get(atom) == ("0", False)]
        return print_size(
            collect(term for term in terms(size) if not any(atom in term[0] for atom in zeros)), self._atom
        )

    def _atom(self, atom: Atom) -> str:
        if atom in self.known:
            return self.known[atom].text
        if isinstance(atom, Symbol):
            return self.parameter(atom)
        if isinstance(atom, Quotient):
            return "({} // {})".format(*(_bracketed(self.size(part)) for part in atom.parts))
        assert isinstance(atom, IndirectIndex), "a loop is used outside its block"
        return self.load(atom.access).text

    def pointer(self, buffer: Buffer, offset: Size) -> str:
        text = self.size(offset)
        return self.parameter(buffer) + ("" if text == "0" else f" + {_bracketed(text, beside='+')}")

    def load(self, access: Access) -> Printed:
        raise NotImplementedError

    def statements(self, expressions: Iterable[Expression], stores: Sequence[Store]) -> None:
        """Compute `expressions`, operands first, and then store."""
        for each in expressions:
            if each not in self.known:
                self.known[each] = self._expression(each)
        self._store(stores)

    def _expression(self, expression: Expression) -> Printed:
        if isinstance(expression, Load):
            return self.load(expression.access)
        if isinstance(expression, Number):
            return Printed(self.number(expression), self._is_vector(expression.value))
        operands = [self.known[operand] for operand in expression.operands]
        if isinstance(expression, Check):
            text = self._check(expression, operands[0])
        else:
            assert isinstance(expression, Apply)
            text = self.operation(expression)
        return Printed(self.assign("t", text), any(operand.is_vector for operand in operands))

    def _store(self, stores: Sequence[Store]) -> None:
        """All addresses must be computed before the first store, which may change an index that a later one uses."""
        raise NotImplementedError

    def _check(self, check: Check, index: Printed) -> str:
        raise NotImplementedError

    def _is_vector(self, size: Size) -> bool:
        """Whether `size` differs between the lanes of a vector."""
        return False

    def number(self, number: Number) -> str:
        value = number.value
        return applied(number.dtype, self.size((value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value))

    def operation(self, expression: Apply) -> str:
        name = expression.dtype if expression.name == "cast" else expression.name
        return applied(name, *(self.known[operand].text for operand in expression.operands))

    def accumulated(self, total: Reduction, name: str, dtype: str) -> str:
        """The accumulator `name`, of `dtype`, after one more iteration."""
        operands = self.widened_operands(total, dtype)
        if total.kind == "dot":
            return applied("multiply_add", *operands, name)
        return applied(COMBINERS[total.kind], *operands, name)  # a maximum tests its first operand for NaN

    def widened_operands(self, total: Reduction, dtype: str) -> list[str]:
        return [self.known[x].text if x.dtype == dtype else applied(dtype, self.known[x].text) for x in total.operands]


def anonymous_names() -> Callable[[Parameter], str]:
    """Parameter names that do not depend on the model's, so that layers of the same shape share machine code."""
    names: defaultdict[Parameter, str] = defaultdict(map("p{}".format, itertools.count()).__next__)
    return names.__getitem__


def accumulator_dtype(total: Reduction, max_trip_count: int, longest: int = LONGEST_FLOAT32_SUM) -> str:
    is_long = (total.kind, total.dtype) == ("sum", "float32") and max_trip_count > longest
    return "float64" if is_long else total.dtype


def neutral(kind: str, dtype: str) -> str:
    limit = {"max": "lowest", "min": "highest"}.get(kind)
    return f"{limit}({intrinsic_name(dtype)})" if limit else applied(dtype, str(int(kind == "prod")))


def applied(name: str, *operands: str) -> str:
    return f" {INFIX[name]} ".join(operands) if name in INFIX else f"{intrinsic_name(name)}({', '.join(operands)})"


def _bracketed(text: str, beside: str = "//") -> str:
    loose = (" + ", " - ") if beside == "+" else (" ",)
    return f"({text})" if any(mark in text for mark in loose) else text
