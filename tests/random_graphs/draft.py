"""A program in the making. A proposed line stays if the reference evaluator takes it."""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

import forno
from forno.dsl import evaluate as evaluator
from forno.dsl.graph import toposort
from forno.dsl.primitives import Input, Scan
from forno.runtime.values.dtypes import DTYPES, is_float

from .comparison import value_of
from .programs import HEADER

# Each line is tried at two pairs of sizes, which shows what its lengths depend on.
PROBES = ({"n": 5, "m": 6}, {"n": 7, "m": 11})
LENGTHS = (0, *(1, 2, 3, 3, 4, 5, 7, 8, 10, 16, 17) * 3, 24, 32, 33, 50, 64, 100, 130)
SHORT_LENGTHS = (0, 1, 1, 1, 2, 2, 3)
LONG_LENGTHS = (48, 96, 127, 128, 200, 256, 257, 500, 784, 1024, 2500)
MOST_ELEMENTS = 300_000
MOST_IN_PASSING = 20_000_000  # in a value within a line, which the reference evaluator stores whole
GREATEST_VALUE = 1e5


class Value(NamedTuple):
    name: str
    dtype: str
    shape: tuple  # as `argument` takes it, with "?" for another length that varies

    def __str__(self):
        return self.name


class Rejected(Exception):
    """The step does not fit the values at hand."""


@contextmanager
def rejecting_mistakes():
    try:
        yield
    except TypeError, IndexError, forno.ShapeError:
        raise Rejected from None


class Draft:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick, self.between = self.rng.choice, self.rng.randint
        self.floats = self.pick(["float32", "float32", "float64"])
        self.kind = self.pick(["plain"] * 8 + ["ties", "extremes"])
        self.lengths = self.pick([LENGTHS, LENGTHS * 4 + LONG_LENGTHS, LENGTHS[::2] + LONG_LENGTHS, SHORT_LENGTHS])
        self.calls = [self.sizes() for _ in range(self.pick([1, 2, 2, 3]))]
        self.most_rows = max(sizes["n"] for sizes in self.calls)
        self.lines, self.stand_ins, self.values, self.variables = {}, {}, [], []
        self.index_arguments = []
        self.namespace, self.arrays = {}, [{} for _ in PROBES]
        exec(HEADER, self.namespace)

    def chance(self, probability):
        return self.rng.random() < probability

    def sizes(self):
        low, high = self.pick([(0, 0), (1, 1), (1, 1), *[(2, 32)] * 4, *[(33, 140)] * 3, (140, 1100), (140, 5000)])
        if self.lengths is SHORT_LENGTHS:
            return {"n": self.between(0, 3), "m": self.between(0, 3)}
        return {"n": self.between(low, high), "m": self.between(1, 20)}

    def attempt(self, step):
        values, variables = list(self.values), list(self.variables)
        try:
            step()
        except Rejected:
            self.values, self.variables = values, variables
            return False
        return True

    def need(self, condition):
        if not condition:
            raise Rejected

    def let(self, text):
        """Add a line, whose result must be of a moderate size and hold moderate numbers."""
        with rejecting_mistakes():
            node = eval(text, self.namespace)
            self.need(node.ndim <= 5)
            results = [self.probe(node, sizes, arrays) for sizes, arrays in zip(PROBES, self.arrays, strict=True)]
        for result in results if results[0].dtype.kind == "f" else ():
            self.need(self.kind == "extremes" or np.isfinite(result).all())
            self.need(abs(result[np.isfinite(result)]).max(initial=0) < GREATEST_VALUE)
        names = {(PROBES[0][key], PROBES[1][key]): key for key in PROBES[0]}
        lengths = list(zip(results[0].shape, results[1].shape, strict=True))
        shape = tuple(
            None if single else a if a == b else names.get((a, b), "?")
            for (a, b), single in zip(lengths, node.broadcastable, strict=True)
        )
        most = max(20, self.most_rows)
        self.need(math.prod(max(a, 1) if a == b else max(a, b) * most / 7 for a, b in lengths) <= MOST_ELEMENTS)
        value = Value(f"v{len(self.lines)}", node.dtype, shape)
        self.lines[value.name], self.namespace[value.name] = text, node
        if "?" not in shape:
            self.stand_ins[value.name] = f"argument({node.dtype!r}, {shape}, {len(self.lines)})"
        self.values.append(value)
        return value

    def probe(self, node, sizes, arrays):
        arrays |= {x: value_of(x, sizes) for x in toposort([node]) if isinstance(x.op, Input) and x not in arrays}
        exactly, limit = evaluator._compute, MOST_IN_PASSING * sizes["n"] / max(sizes["n"], self.most_rows)

        def compute(each, known):
            if each.inputs and not isinstance(each.op, Scan):
                self.need(math.prod(known.infer(each.op, each.inputs, each.origin)) <= limit)
            return exactly(each, known)

        with mock.patch.object(evaluator, "_compute", compute):
            (arrays[node],) = evaluator.evaluate([node], arrays)
        return arrays[node]

    # Operands

    def count(self, shape):
        return math.prod(self.most_rows if size == "n" else 20 if size == "m" else size or 1 for size in shape)

    def length(self):
        return self.pick(self.lengths)

    def new(self, shape, dtype=None, source=None):
        """An argument, a variable or a constant."""
        self.need("?" not in shape and self.count(shape) <= MOST_ELEMENTS)
        shape, dtype = tuple(shape), dtype or (self.floats if self.chance(0.85) else self.pick(list(DTYPES)))
        varies = any(isinstance(size, str) for size in shape)
        source = "argument" if varies else source or self.pick(["argument", "variable", "variable", "constant"])
        options = f", {self.kind!r}" if self.kind != "plain" else ""
        if source == "argument" and self.chance(0.2):
            options += f", layout={self.pick(['F', 'strided'])!r}"
        value = self.let(f"{source}({dtype!r}, {shape}, {len(self.lines)}{options})")
        if source == "variable":
            self.variables.append(value)
        return value

    def weights(self, *shape):
        return self.new(shape, self.floats, "variable")

    def some(self, least_rank=0, floating=False):
        """Most often the newest value that fits."""
        fitting = [x for x in self.values if len(x.shape) >= least_rank and (not floating or is_float(x.dtype))]
        self.need(fitting)
        return fitting[-1] if self.chance(0.75) else self.pick(fitting)

    def partner(self, shape, dtype=None, broadcasts=True):
        """A value, old or new, that has this shape or else broadcasts to it."""
        if broadcasts and self.chance(0.4):
            shape = [None if size == "?" or self.chance(0.5) else size for size in shape[self.between(0, len(shape)) :]]
        old = [x for x in self.values if x.shape == tuple(shape) and dtype in (None, x.dtype)]
        return self.pick(old) if old and self.chance(0.6) else self.new(shape, dtype)

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def index_argument(self, shape, length):
        """Indices that come straight from the caller, who may then put one out of range."""
        self.need("?" not in shape and self.count(shape) <= MOST_ELEMENTS)
        dtype = self.pick(["int32", "int32", "int64", "int64", "int8", "uint8", "uint32"])
        value = self.let(f"argument({dtype!r}, {tuple(shape)}, {len(self.lines)}, below={length or 1!r})")
        self.index_arguments.append(value)
        return value

    def indices(self, x, axis, shape):
        if x.shape[axis] != "?" and self.chance(0.7):
            picks = self.index_argument(shape, x.shape[axis])
            return self.let(f"{picks} - {x}.shape[{axis}]") if self.chance(0.2) else picks
        picks = self.new(shape, self.pick(["int32", "int64", "uint8"]))
        # Some count from the end, and some are out of range in calls with many rows.
        shifts = ["", "", f" - {x}.shape[{axis}]"] * 4 + [f" + ({picks}.size > 40)"]
        return self.let(f"({picks} * 7) % {x}.shape[{axis}]{self.pick(shifts)}")
