"""Makes a program from a seed. Each step proposes a line, which stays if the reference evaluator takes it."""

import math
import random
from typing import NamedTuple

import numpy as np

import forno
from forno.codegen.cpu.target import host_families
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.primitives import Input
from forno.dsl.types import KINDS

from .comparison import value_of
from .programs import HEADER, Program

# Each line is tried at two pairs of sizes, which shows what its lengths depend on.
PROBES = ({"n": 5, "m": 6}, {"n": 7, "m": 11})
LENGTHS = (0, *(1, 2, 3, 3, 4, 5, 7, 8, 10, 16, 17) * 3, 24, 32, 33, 50, 64, 100, 130)
LONG_LENGTHS = (48, 96, 127, 128, 200, 256, 257, 500, 784, 1024, 2500)
MOST_ELEMENTS = 300_000
GREATEST_VALUE = 1e5
ACTIVATIONS = ("T.tanh({})", "nnet.relu({})", "T.sigmoid({})", "nnet.elu({})", "nnet.relu({}, 0.25)", "{}")
UNARY = (
    *ACTIVATIONS[:-1], "-{}", "abs({})", "T.sin({})", "T.exp(-abs({}))", "T.log1p(abs({}))", "T.sqrt(abs({}) + 1)",
    "{} ** 2", "T.floor({})", "T.sgn({})", "T.erf({})", "T.softplus({})", "T.clip({}, -1, 1)", "{} * 0.3", "1 - {}",
    "{} > 0", "T.isnan({})", "{} % 3", "{} // 2", "~{}", "{} >> 1", "T.zeros_like({})",
)  # fmt: skip
BINARY = (
    *("{} + {}", "{} * {}", "{} - {}") * 3, "{} / (abs({}) + 1)", "T.maximum({}, {})", "T.minimum({}, {})", "{} < {}",
    "T.eq({}, {})", "{} & {}", "{} ^ {}", "T.arctan2({}, abs({}) + 1)", "(abs({}) + 1) ** T.tanh({})",
)  # fmt: skip
REDUCTIONS = ("sum", "sum", "sum", "mean", "mean", "max", "min", "prod", "var", "argmax", "any", "logsumexp")
RULES = ("sgd", "momentum", "nesterov_momentum", "adam", "rmsprop", "adadelta")


class Value(NamedTuple):
    name: str
    dtype: str
    shape: tuple  # as `argument` takes it, with "?" for another length that varies

    def __str__(self):
        return self.name


class Rejected(Exception):
    """The step does not fit the values at hand."""


def generate(seed):
    return _Generator(seed).program()


class _Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick, self.between = self.rng.choice, self.rng.randint
        self.floats = self.pick(["float32", "float32", "float64"])
        self.kind = self.pick(["plain"] * 8 + ["ties", "extremes"])
        self.longness = self.pick([0, 0, 0.05, 0.4])
        self.calls = [self.sizes() for _ in range(self.pick([1, 2, 2, 3]))]
        self.lines, self.stand_ins, self.values, self.variables = {}, {}, [], []
        self.namespace, self.arrays = {}, [{} for _ in PROBES]
        exec(HEADER, self.namespace)

    def chance(self, probability):
        return self.rng.random() < probability

    def sizes(self):
        low, high = self.pick([(0, 0), (1, 1), (1, 1), *[(2, 32)] * 4, *[(33, 140)] * 3, (140, 1100), (140, 5000)])
        return {"n": self.between(low, high), "m": self.between(1, 20)}

    def program(self):
        general = [self.unary, self.binary, self.binary, self.select, self.cast, self.reduce, self.reduce, self.shuffle]
        general += [self.reshape, self.slice, self.join, self.pad, self.product, self.product, self.gather, self.change]
        general += [self.running, self.gradient]
        network = [self.dense, self.dense, self.convolve, self.convolve, self.pool, self.normalise, self.dropout]
        network += [self.residual, self.softmax, self.attend, self.embed]
        is_network = self.chance(0.4)
        steps = network * 6 + general if is_network else general * 3 + network
        while not self.values:
            self.attempt(self.images if self.chance(0.4 if is_network else 0.1) else self.start)
        for _ in range(self.between(2, self.pick([6, 9, 9, 24]))):
            any(self.attempt(self.pick(steps)) for _ in range(10))
        outputs, updates = [self.values[-1].name], []
        if self.chance(0.9 if is_network else 0.5):
            self.attempt(lambda: self.train(outputs, updates))
        for target in self.variables:
            if self.chance(0.3) and not any(f"{target}:" in text or f"{target}," in text for text in updates):
                self.attempt(lambda target=target: updates.append(f"{{{target}: {self.new_value(target)}}}"))
        outputs += [self.pick(self.values).name for _ in range(self.pick([0, 0, 1, 2]))]
        options = {"threads": self.pick([1, 2, 2, 3]), "cpu": self.pick(["", *host_families()])}
        if self.variables and self.chance(0.3):
            options["reader"] = self.pick(["before", "after"])
        return Program(self.lines, self.stand_ins, outputs, updates, self.calls, options)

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
        try:
            node = eval(text, self.namespace)
            self.need(node.ndim <= 5 and math.prod(size or 1 for size in node.type.extents) <= MOST_ELEMENTS)
            results = [self.probe(node, sizes, arrays) for sizes, arrays in zip(PROBES, self.arrays, strict=True)]
        except (TypeError, IndexError, forno.ShapeError):
            raise Rejected from None
        for result in results if results[0].dtype.kind == "f" else ():
            self.need(self.kind == "extremes" or np.isfinite(result).all())
            self.need(abs(result[np.isfinite(result)]).max(initial=0) < GREATEST_VALUE)
        names = {(PROBES[0][key], PROBES[1][key]): key for key in PROBES[0]}
        lengths = list(zip(results[0].shape, results[1].shape, strict=True))
        shape = tuple(
            None if single else a if a == b else names.get((a, b), "?")
            for (a, b), single in zip(lengths, node.broadcastable, strict=True)
        )
        most = max(20, *(sizes["n"] for sizes in self.calls))
        self.need(math.prod(max(a, 1) if a == b else max(a, b) * most / 7 for a, b in lengths) <= MOST_ELEMENTS)
        value = Value(f"v{len(self.lines)}", node.dtype, shape)
        self.lines[value.name], self.namespace[value.name] = text, node
        if "?" not in shape:
            self.stand_ins[value.name] = f"argument({node.dtype!r}, {shape}, {len(self.lines)})"
        self.values.append(value)
        return value

    def probe(self, node, sizes, arrays):
        arrays |= {x: value_of(x, sizes) for x in toposort([node]) if isinstance(x.op, Input) and x not in arrays}
        (arrays[node],) = evaluate([node], arrays)
        return arrays[node]

    # Operands

    def length(self):
        return self.pick(LONG_LENGTHS if self.chance(self.longness) else LENGTHS)

    def new(self, shape, dtype=None, source=None):
        """An argument, a variable or a constant."""
        self.need("?" not in shape)
        shape, dtype = tuple(shape), dtype or (self.floats if self.chance(0.85) else self.pick(list(KINDS)))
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
        fitting = [x for x in self.values if len(x.shape) >= least_rank and (not floating or KINDS[x.dtype] == "f")]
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

    def indices(self, x, axis, shape):
        picks = self.new(shape, self.pick(["int32", "int64", "uint8"]))
        # Some count from the end, and some are out of range in calls with many rows.
        shifts = ["", "", f" - {x}.shape[{axis}]"] * 4 + [f" + ({picks}.size > 40)"]
        return self.let(f"({picks} * 7) % {x}.shape[{axis}]{self.pick(shifts)}")

    def start(self):
        shape = [
            self.pick(["m", None]) if self.chance(0.15) else self.length() for _ in range(self.pick([1, 2, 2, 2, 3, 4]))
        ]
        self.new(["n", *shape[1:]] if self.chance(0.8) else shape)

    def images(self):
        places = [self.pick(["m", *range(1, 15)]) for _ in range(self.pick([1, 2, 2, 2, 3]))]
        self.new(["n", self.pick([1, 1, 2, 3, 4, 8, 16, 18]), *places], self.floats)

    # Steps

    def unary(self):
        self.let(self.pick(UNARY).format(self.some()))

    def binary(self):
        x = self.some()
        self.let(self.pick(BINARY).format(*self.rng.sample([x, self.partner(x.shape)], 2)))

    def select(self):
        x = self.some()
        if self.chance(0.2):
            self.let(f"ifelse({self.partner(())} > 0, {x}, {self.partner(x.shape, broadcasts=False)})")
        else:
            self.let(f"T.switch({self.partner(x.shape)} > 0, {x}, {self.partner(x.shape)})")

    def cast(self):
        self.let(f"{self.some()}.astype({self.pick([*KINDS, self.floats, self.floats])!r})")

    def reduce(self):
        x = self.some(1)
        axes = sorted({self.axis(x) for _ in range(self.pick([1, 1, 2, 3]))})
        self.let(f"T.{self.pick(REDUCTIONS)}({x}, {axes}, keepdims={self.chance(0.4)})")

    def shuffle(self):
        x = self.some(1)
        order = [*range(len(x.shape)), *["x"] * self.chance(0.3)]
        self.let(f"{x}.dimshuffle({self.rng.sample(order, len(order))})")

    def reshape(self):
        x = self.some(1)
        axis, sizes = self.axis(x), [f"{x}.shape[{each}]" for each in range(len(x.shape))]
        if self.chance(0.4):
            sizes[axis : axis + 2] = [" * ".join(sizes[axis : axis + 2])]
        elif self.chance(0.6) and isinstance(length := x.shape[axis], int) and length > 1:
            part = self.pick([each for each in range(2, length + 1) if not length % each])
            sizes[axis : axis + 1] = [str(length // part), str(part)]
        else:
            self.rng.shuffle(sizes)
        self.let(f"{x}.reshape([{', '.join(sizes)}])")

    def key(self, x):
        def item():
            if self.chance(0.2):
                return str(self.between(-2, 2))
            if self.chance(0.1):
                return self.pick(["{0}:", ":{0}", "{0}:{0} + 3"]).format(
                    self.new((), "int64", self.pick(["argument", "variable"]))
                )
            return self.pick([":", ":", ":", "1:", ":-1", "::-1", "::2", "1::3", ":3", "-2:", "2:9", "-2::-2"])

        return ", ".join(item() for _ in range(self.axis(x) + 1))

    def tensor_key(self, x):
        axis, shape = self.axis(x), [self.pick(["n", "m", 1, 3, 20]) for _ in range(self.pick([0, 1, 1, 1, 2]))]
        if len(x.shape) > 1 and self.chance(0.3):
            return f"T.arange({x}.shape[0]), {self.indices(x, 1, x.shape[:1])}"
        count = self.between(1, min(2, len(x.shape) - axis))
        return ", ".join([":"] * axis + [self.indices(x, axis + each, shape).name for each in range(count)])

    def slice(self):
        x = self.some(1)
        self.let(f"{x}[{self.key(x)}]")

    def gather(self):
        x = self.some(1)
        self.let(f"{x}[{x} > 0]" if self.chance(0.05) else f"{x}[{self.tensor_key(x)}]")

    def change(self, x=None):
        x = x or self.some(1)
        part = self.let(f"{x}[{self.pick([self.key, self.tensor_key])(x)}]")
        new = f"{part} * 2" if self.chance(0.2) else self.partner(part.shape, x.dtype)
        return self.let(f"T.{self.pick(['set', 'inc'])}_subtensor({part}, {new})")

    def join(self):
        x = self.some(1)
        axis = self.axis(x)
        if self.chance(0.3):
            self.let(f"T.stack([{x}, {self.partner(x.shape, broadcasts=False)}], {axis})")
        else:
            shape = [*x.shape[:axis], self.pick([x.shape[axis], self.length()]), *x.shape[axis + 1 :]]
            parts = [x.name, self.partner(shape, broadcasts=False).name, *[x.name] * self.chance(0.2)]
            self.let(f"T.concatenate([{', '.join(self.rng.sample(parts, len(parts)))}], {axis})")

    def pad(self):
        x = self.some(1)
        widths = [(self.pick([0, 0, 1, 2]), self.pick([0, 0, 1, 3])) for _ in x.shape]
        options = [
            f"T.pad({x}, {widths}, {self.pick(['constant', 'constant', 'edge', 'reflect'])!r})",
            f"T.repeat({x}, {self.between(2, 3)}, {self.axis(x)})",
            f"T.tile({x}, {self.between(2, 3)})",
            f"T.roll({x}, {self.between(-2, 3)}, {self.axis(x)})",
            f"T.diagonal({x}, {self.between(-1, 1)}, -1, 0)" if len(x.shape) > 1 else f"T.diag({x})",
        ]
        self.let(self.pick(options))

    def running(self):
        x = self.some(1)
        axis = self.axis(x)
        self.need(x.shape[axis] not in ("n", "?") or all(sizes["n"] < 40 for sizes in self.calls))
        self.let(f"T.{self.pick(['cumsum', 'cumsum', 'sort', 'argsort'])}({x}, {axis})")

    def product(self):
        x = self.some(1)
        left = "abcde"[: len(x.shape)]
        if self.chance(0.25):  # with itself
            right = "".join(label if self.chance(0.5) else label.upper() for label in left)
            other = x
        else:
            lengths = {label: size for label, size in zip(left, x.shape, strict=True) if self.chance(0.5)}
            lengths |= {label: self.length() for label in "xy"[: self.pick([0, 1, 1, 1, 2])]}
            right = "".join(self.rng.sample(list(lengths), len(lengths)))
            other = self.partner([lengths[label] for label in right], broadcasts=False)
        kept = [each for each in dict.fromkeys(left + right) if (each in left) != (each in right) or self.chance(0.25)]
        out = "".join(self.rng.sample(kept, len(kept)) if self.chance(0.4) else kept)
        sizes = dict(zip(left + right, x.shape + other.shape, strict=True))
        self.need(math.prod(sizes[each] if isinstance(sizes[each], int) else 7 for each in out) <= MOST_ELEMENTS)
        self.let(f"T.einsum('{left},{right}->{out}', {x}, {other})")

    def gradient(self):
        y, x = self.some(floating=True), self.pick(self.values)
        self.need(KINDS[x.dtype] == "f" and self.namespace[x.name] in toposort([self.namespace[y.name]]))
        self.let(f"grad(T.sin({y}).sum(), {x})")

    def activated(self, x, width, fan_in, trailing=0):
        bias = f" + {self.weights(width, *[None] * trailing)}" if self.chance(0.8) else ""
        scale = f" * {1 / math.sqrt(fan_in):.2f}" if fan_in > 1 and self.chance(0.5) else ""
        self.let(self.pick(ACTIVATIONS).format(self.let(f"{x}{scale}{bias}")))

    def dense(self):
        x = self.some(2)
        if len(x.shape) > 2 and self.chance(0.6):
            x = self.let(f"{x}.flatten(2)")
        self.need(isinstance(fan_in := x.shape[-1], int))
        width = self.length()
        weights = f"{self.weights(width, fan_in)}.T" if self.chance(0.15) else self.weights(fan_in, width)
        self.activated(self.let(f"T.dot({x}, {weights})"), width, fan_in)

    def convolve(self):
        x = self.some(3, floating=True)
        self.need(isinstance(channels := x.shape[1], int) and channels)
        places = range(len(x.shape) - 2)
        groups = self.pick([1] * 6 + [each for each in (2, channels) if not channels % each])
        count = groups * self.pick([1, 2, 3, 8, 16, 17, 32] if groups == 1 else [1, 1, 2, 5])
        taps = [self.pick([1, 2, 3, 3, 5]) for _ in places]
        options = {
            "stride": [self.pick([1, 1, 1, 2, 3]) for _ in places],
            "padding": self.pick(
                ["valid", "valid", "half", "full", [(self.between(0, 2), self.between(0, 2)) for _ in places]]
            ),
            "dilation": self.pick([1, 1, 1, 2]),
            "groups": groups,
            "flip": self.chance(0.5),
        }
        spelt = ", ".join(f"{key}={value!r}" for key, value in options.items())
        if self.chance(0.15):
            y = self.let(f"nnet.convolve_transpose({x}, {self.weights(channels, count // groups, *taps)}, {spelt})")
        else:
            y = self.let(f"nnet.convolve({x}, {self.weights(count, channels // groups, *taps)}, {spelt})")
        self.activated(y, count, channels // groups * math.prod(taps), len(places))

    def pool(self):
        x = self.some(3, floating=True)
        size = tuple(self.pick([1, 2, 2, 2, 3]) for _ in x.shape[2:])
        stride, pad = self.pick([None, None, 1, 2]), self.pick([0, 0, [each // 2 for each in size]])
        mode = self.pick(["max", "max", "max", "sum", "average_inc_pad", "average_exc_pad"])
        self.let(f"nnet.pool({x}, {size}, {stride}, {pad}, {mode!r}, {self.chance(0.7)})")

    def normalise(self):
        x = self.some(2, floating=True)
        axes = self.pick([[-1], [0, *range(2, len(x.shape))]])
        self.let(f"({x} - {x}.mean({axes}, keepdims=True)) / T.sqrt({x}.var({axes}, keepdims=True) + 0.125)")

    def dropout(self):
        x = self.some(1)
        self.let(f"{x} * RandomStreams({len(self.lines)}).binomial({x}.shape, p=0.75, dtype={x}.dtype)")

    def residual(self):
        x = self.some(1)
        self.need(earlier := [each for each in self.values if each.shape == x.shape and each is not x])
        self.let(f"{x} + {self.pick(earlier)}")

    def softmax(self):
        x = self.some(1, floating=True)
        self.let(f"nnet.{self.pick(['softmax', 'logsoftmax'])}({x}, {self.pick([-1, self.axis(x)])})")

    def attend(self):
        x = self.some(3, floating=True)
        self.need(isinstance(width := x.shape[-1], int) and x.shape[-2] != "?")
        keys = self.let(f"T.tanh({x} @ {self.weights(width, width)})")
        self.let(f"nnet.softmax({x} @ {keys}.mT * 0.25, -1) @ {x}")

    def embed(self):
        table = self.weights(self.length(), self.length())
        self.let(f"{table}[{self.indices(table, 0, ['n', *[self.pick(['m', 4])] * self.chance(0.5)])}]")

    # Endings

    def train(self, outputs, updates):
        y = self.some(floating=True)
        if len(y.shape) == 2 and self.chance(0.5):
            labels = self.let(f"{self.new(y.shape[:1], 'int32')} % {y}.shape[1]")
            cost = self.let(f"nnet.categorical_crossentropy(nnet.softmax({y}), {labels}).mean()")
        else:
            cost = self.let(self.pick(["(({} - 1) ** 2).mean()", "T.sin({}).sum()", "abs({}).mean()"]).format(y))
        used = toposort([self.namespace[cost.name]])
        sources = [x for x in self.values if KINDS[x.dtype] == "f" and self.namespace[x.name] in used]
        learnt = [x for x in sources if x in self.variables and x.dtype == cost.dtype]
        results = [cost.name]
        if not learnt or self.chance(0.3):
            results.append(self.let(f"grad({cost}, {self.pick(sources)})").name)
        outputs[self.between(0, 1) :] = results
        if learnt:
            params, slopes = "".join(f"{x}, " for x in learnt), ", ".join(f"grad({cost}, {x})" for x in learnt)
            updates.append(f"updates.{self.pick(RULES)}([{slopes}], [{params}], 0.125)")

    def new_value(self, x):
        """An update, most often one that reads its own target somewhere else than it writes."""
        other = self.partner(x.shape, x.dtype, broadcasts=False)
        options = [f"{other}", f"{x} + {other}", f"{x} - {x}.mean()"]
        if x.shape:
            options += [f"{x}[::-1] + {other}", f"T.roll({x}, 1, -1)", f"{x} + {x}[0]", f"{x}.T.reshape({x}.shape)"]
        if len(x.shape) == 2:
            options += [f"T.tanh({x} @ ({x}.T @ {other}))", f"T.concatenate([{x}[1:], {other}[:1]])"]
        if x.shape and x.shape[0] and self.chance(0.05):
            options = [f"T.concatenate([{x}, {other}])", f"{x}[1:]"]
        new = self.change(x) if x.shape and self.chance(0.25) else self.let(self.pick(options))
        return self.let(f"{new}.astype({x.dtype!r})")
