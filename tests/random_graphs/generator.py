"""Makes a program from a seed, in steps that each propose a few lines."""

import math
from dataclasses import replace

from forno.codegen.target import host_families
from forno.dsl.graph import toposort
from forno.dsl.primitives import Input
from forno.runtime.values.dtypes import DTYPES, is_float

from .draft import Draft, rejecting_mistakes
from .programs import Program, names_in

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
WHOLE_LENGTHS = (2, 4, 8, 8, 16, 16, 32, 48, 64)
RULES = ("sgd", "momentum", "nesterov_momentum", "adam", "rmsprop", "adadelta")
TINY_CACHES = (64, 256, 1024, 4096)  # bytes
PACKAGED = 0.03  # the share of programs; a package holds code for every class of sizes, and so costs several times more


def generate(seed):
    return (_InBlocks if seed % 8 == 7 else _Generator)(seed).program()


class _Generator(Draft):
    depth = 0  # of the loops round the present step
    branches = 0  # of ifelse, round the present step
    resizes = False  # whether an update changes its variable's shape, which a package refuses

    def program(self):
        general = [self.unary, self.binary, self.binary, self.select, self.cast, self.reduce, self.reduce, self.shuffle]
        general += [self.reshape, self.slice, self.join, self.pad, self.product, self.product, self.gather, self.change]
        general += [self.running, self.gradient]
        network = [self.dense, self.dense, self.convolve, self.convolve, self.pool, self.normalise, self.dropout]
        network += [self.residual, self.softmax, self.attend, self.embed]
        is_network = self.chance(0.4)
        network += [self.loop]
        general += [self.loop]
        self.caches = {}  # the newest version of each variable that is overwritten in part
        has_state, has_branches = self.chance(0.3), self.chance(0.3)
        self.steps = network * 6 + general if is_network else general * 3 + network
        if self.chance(0.2):  # views whose indices divide evenly into vectors, and so simplify in many ways
            views = [self.reshape, self.reshape, self.shuffle, self.slice, self.pad, self.repeat, self.repeat]
            self.steps = [
                *views,
                *views,
                self.product,
                self.product,
                self.dense,
                self.reduce,
                self.binary,
                self.running,
            ]
            self.lengths, is_network = WHOLE_LENGTHS, False
        if has_state:
            self.steps += [self.cache, self.cache, self.loop] * (len(self.steps) // 10)
        if has_branches:
            self.steps += [self.branch, self.branch, self.branch, self.loop] * (len(self.steps) // 12)
        while not self.values:
            self.attempt(self.images if self.chance(0.4 if is_network else 0.1) else self.start)
        for _ in range(self.between(2, self.pick([6, 9, 9, 24]))):
            any(self.attempt(self.pick(self.steps)) for _ in range(10))
        outputs, updates = [self.values[-1].name], []
        if self.chance(0.9 if is_network else 0.5):
            self.attempt(lambda: self.train(outputs, updates))
        for target in self.variables:
            if any(f"{target}:" in text or f"{target}," in text for text in updates):
                continue
            if target in self.caches:
                updates.append(f"{{{target}: {self.caches[target]}}}")
            elif self.chance(0.3):
                self.attempt(lambda target=target: updates.append(f"{{{target}: {self.new_value(target)}}}"))
        outputs += [self.pick(self.values).name for _ in range(self.pick([0, 0, 1, 2]))]
        options = {"threads": self.pick([1, 2, 2, 3]), "cpu": self.pick(["", *host_families()])}
        if self.chance(PACKAGED) and not self.resizes:
            options["package"] = True
        elif self.variables and self.chance(0.3):
            options["reader"] = self.pick(["before", "after"])
        if any("convolve" in line for line in self.lines.values()) and self.chance(0.6):
            options["by_winograd"] = True
        program = Program(self.lines, self.stand_ins, outputs, updates, self.calls, options)
        used = set(names_in(str(program)))
        calls = self.with_bad_indices(self.calls, used)
        calls = calls if "package" in options else self.after_other_width(calls, used)
        if "package" not in options and self.chance(0.4):
            options["cache"] = self.pick(TINY_CACHES)
        return replace(program, calls=calls)

    # Calls

    def with_bad_indices(self, calls, used):
        """A further call for each argument of indices, so that no check hides the lack of another."""
        calls = list(calls)
        for x in self.index_arguments:
            if x.name in used:
                bad = self.namespace[x.name].tag.recipe.seed
                calls.insert(self.between(0, len(calls)), self.pick(self.calls) | {"bad": bad})
        return calls

    def after_other_width(self, calls, used):
        """An earlier call in which a fixed width differs, so that the later calls run code in which it is a symbol."""
        nodes = [self.namespace[x.name] for x in self.values if x.name in used]
        shapes = [x.tag.recipe.shape[1:] for x in nodes if isinstance(x.op, Input)]
        shapes += [x.shape for x in self.variables if x.name in used]
        widths = [size for shape in shapes for size in shape if isinstance(size, int) and size > 1]
        if not widths or not self.chance(0.3):
            return calls
        width = self.pick(widths)
        first = self.pick([self.calls[0], self.calls[0] | {"n": self.between(1, max(self.most_rows, 1))}])
        return [first | {width: self.pick([1, width // 2, width - 1, width + 1])}, *calls]

    # Beginnings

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

    def branch(self):
        """An ifelse whose branches have steps of their own. Later steps seldom read those, as both would then run."""
        self.need(self.branches < 2)
        source, outside, results = self.some(), len(self.values), []
        self.need("?" not in source.shape)
        flag = self.new((), self.pick(["int32", self.floats]))
        tests = [f"{flag} > 0", f"{flag} > 0", f"{flag}", f"{source}.size > 20"]
        condition = self.let(self.pick(tests + [f"({source} > 0).sum() % 2"] * bool(self.depth)))
        self.branches += 1
        for _ in range(2):
            self.values[outside:] = [source]
            for _ in range(self.between(0, 3)):
                self.attempt(self.pick([step for step in self.steps if step not in (self.cache, self.dropout)]))
            alike = [x for x in self.values[outside:] if x.shape == source.shape]
            results.append((alike[-1], self.values[-1]))
        self.branches -= 1
        del self.values[outside : None if self.chance(0.9) else outside]
        self.values += [x for x in self.variables if x not in self.values]
        first, second = (f"[{alike}, T.tanh({last}).sum()]" for alike, last in results)
        self.let(f"T.add(*ifelse({condition}, {first}, {second}))")

    def cast(self):
        self.let(f"{self.some()}.astype({self.pick([*DTYPES, self.floats, self.floats])!r})")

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
            return self.pick(
                [":", ":", ":", "1:", ":-1", "::-1", "::2", "1::3", ":3", "-2:", "2:9", "-2::-2", "3:1", ":1"]
            )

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
        self.let(f"{x}[{x} > 0]" if self.chance(0.05) and not self.depth else f"{x}[{self.tensor_key(x)}]")

    def change(self, x=None):
        x = x or self.some(1)
        part = self.let(f"{x}[{self.pick([self.key, self.tensor_key])(x)}]")
        new = f"{part} * 2" if self.chance(0.2) else self.partner(part.shape, x.dtype)
        return self.let(f"T.{self.pick(['set', 'inc'])}_subtensor({part}, {new})")

    def cache(self):
        """A variable is overwritten in part, and read before and after."""
        self.need(not self.depth)
        if self.caches and self.chance(0.5):
            target = self.pick(list(self.caches))
        else:
            target = self.new([self.length() for _ in range(self.pick([1, 2, 2, 3, 4]))], source="variable")
        self.caches[target] = self.overwritten(self.caches.get(target, target))

    def overwritten(self, old):
        """`old` with a part changed, by values that may come from itself. The newest value reads either or both."""
        position = self.index_argument((), old.shape[axis := self.axis(old)] or 1)
        start = self.let(f"{position} % 100")  # a bound cannot then overflow its dtype
        item = self.pick([f"{position}"] * 3 + [f"{start}:{start} + {self.between(1, 3)}"] * 2)
        before = [self.pick([":", ":", ":", ":", "0", "1:"]) for _ in range(axis)]
        part = self.let(f"{old}[{', '.join([*before, item])}]")
        if self.chance(0.3):
            new = self.change(old)
        else:
            values = self.pick([f"{self.partner(part.shape, old.dtype)}", f"{self.some()}.sum()", f"{part} * 2"])
            new = self.let(f"T.{self.pick(['set', 'set', 'inc'])}_subtensor({part}, ({values}).astype({old.dtype!r}))")
        filled = f"[{':, ' * axis}:{start} + 1]"
        readers = [f"{new}{filled}", f"{new}{filled}", f"{new}.T", f"{new}[{self.key(new)}]", f"{new} - {old}"]
        readers += [f"{part} + {new}.sum()", f"{old}{filled} * {new}{filled}", f"{old}.sum() + {new}{filled}"]
        self.let(self.pick(readers))
        return new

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

    def repeat(self):
        x, count = self.some(1), self.pick([2, 4, 8, 16, 32])
        self.let(self.pick([f"T.repeat({x}, {count}, {self.axis(x)})", f"T.tile({x}, {count})"]))

    def running(self):
        x = self.some(1)
        axis = self.axis(x)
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
        self.let(f"T.einsum('{left},{right}->{out}', {x}, {other})")

    def gradient(self):
        y, x = self.some(floating=True), self.pick(self.values)
        self.need(is_float(x.dtype) and self.namespace[x.name] in toposort([self.namespace[y.name]]))
        for _ in range(self.pick([1, 1, 1, 2, 2, 3]) if len(self.lines) < 20 else 1):
            y = self.let(f"grad(T.sin({y}).sum(), {x})")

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
        image = ("n", self.pick([1, 3, 8, 17]), self.between(3, 16), self.between(3, 16))
        x = self.new(image, self.floats) if self.chance(0.25) else self.some(3, floating=True)
        self.need(isinstance(channels := x.shape[1], int) and channels)
        self.need(self.kind != "extremes")  # padding may be skipped or multiplied, and infinity tells them apart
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
        self.let(f"nnet.softmax({self.masked(f'{x} @ {keys}.mT * 0.25', x)}, -1) @ {x}")

    def masked(self, scores, x):
        return scores

    def embed(self):
        table = self.weights(self.length(), self.length())
        self.let(f"{table}[{self.indices(table, 0, ['n', *[self.pick(['m', 4])] * self.chance(0.5)])}]")

    def loop(self):
        """The newest values become a step, which starts from one row of a sequence and from one or two states."""
        sequence = self.some(1)
        self.need(is_float(sequence.dtype))
        if sequence.shape[0] == "n" and len(sequence.shape) > 2 and self.chance(0.7):
            sequence = self.let(f"{sequence}.swapaxes(0, 1)")
        steps = sequence.shape[0]
        self.need(steps == "m" or (steps or 1 if steps not in ("n", "?") else self.most_rows) <= 70 / 8**self.depth)
        outside, row = len(self.values), self.let(f"{sequence}[0]")
        states = [self.let(f"+{self.partner(row.shape, row.dtype, False)}") for _ in range(self.pick([0, 1, 1, 1, 2]))]
        self.let(self.pick(BINARY[:3]).format(row, states[0]) if states else f"-{row}")
        versions = {}  # the newest version of each state that is overwritten in part

        def overwrite():
            self.need(states and row.shape and "?" not in row.shape)
            state = self.pick(states)
            versions[state] = self.overwritten(versions.get(state, state))

        self.depth += 1
        for _ in range(self.between(0, 4)):
            steps = [step for step in self.steps if step != self.dropout]
            self.attempt(overwrite if self.cache in steps and self.chance(0.5) else self.pick(steps))
        self.depth -= 1
        last, results = self.values[-1], []
        for state in states:
            if state in versions:
                results.append(versions[state].name)
                continue
            new = self.pick([x for x in self.values[outside:] if x.shape == state.shape][-3:])
            mixed = self.pick([f"{new}", f"T.tanh({new})", f"T.tanh({new} + {last}.mean())"])
            results.append(f"{mixed}.astype({state.dtype!r})")
        results += [last.name] * (not states or self.chance(0.4))
        options = self.pick(["", "", "", ", go_backwards=True", ", truncate_gradient=2", ", n_steps=2"])
        self.lines[name := f"v{len(self.lines)}"] = text = (
            f"looped([{', '.join(results)}], {{{row}: {sequence}}}, [{', '.join(map(str, states))}]{options})"
        )
        with rejecting_mistakes():
            self.namespace[name] = eval(text, self.namespace)
        del self.values[outside:]
        self.values += [x for x in self.variables if x not in self.values]
        for place in range(len(results)):
            self.let(f"{name}[{place}]{self.pick(['', '', '[-1]'])}")

    # Endings

    def train(self, outputs, updates):
        y = self.some(floating=True)
        if len(y.shape) == 2 and self.chance(0.5):
            if y.shape[1] == "?":
                labels = self.let(f"{self.new(y.shape[:1], 'int32')} % {y}.shape[1]")
            else:
                labels = self.index_argument(y.shape[:1], y.shape[1])
            cost = self.let(f"nnet.categorical_crossentropy(nnet.softmax({y}), {labels}).mean()")
        else:
            cost = self.let(self.pick(["(({} - 1) ** 2).mean()", "T.sin({}).sum()", "abs({}).mean()"]).format(y))
        used = toposort([self.namespace[cost.name]])
        sources = [x for x in self.values if is_float(x.dtype) and self.namespace[x.name] in used]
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
            options, self.resizes = [f"T.concatenate([{x}, {other}])", f"{x}[1:]"], True
        new = self.change(x) if x.shape and self.chance(0.25) else self.let(self.pick(options))
        return self.let(f"{new}.astype({x.dtype!r})")


class _InBlocks(_Generator):
    """Long sequences or large images, for a tiny cache and for many threads. Some have a batch of a fixed size."""

    def program(self):
        self.batch = self.between(2, 5) if self.chance(0.3) else None
        self.calls = [{"n": self.batch or self.between(1, 5), "m": self.between(1, 150)} for _ in range(2)]
        self.most_rows, self.lengths = 5, (1, 2, 3, 4, 8)
        program = super().program()
        options = {"threads": self.pick([1, 2, 3, 5, 16]), "cache": self.pick([1024, 4096, 16384])}
        return replace(program, options={"cpu": program.options["cpu"], **options})

    def start(self):
        heads = [self.pick([2, 3])] * self.chance(0.5)
        self.begin([*heads, self.pick(["m", "m", 64, 77, 130]), self.pick([2, 4, 8])], self.attend)

    def images(self):
        self.begin([self.pick([1, 2, 3]), self.between(20, 40), self.between(8, 24)], self.convolve)

    def begin(self, shape, step):
        x = self.new(["n", *shape], self.floats)
        if self.batch:  # the line's text holds for the calls, and its value for the sizes at which lines are tried
            fixed = self.let(f"+{x}")
            self.lines[fixed.name] = f"T.specify_shape({x}, {(self.batch, *[None] * len(shape))})"
        self.steps = [*self.steps, *[step] * len(self.steps)]

    def masked(self, scores, x):
        past = f"T.tri({x}.shape[-2], k={self.pick([0, 0, 3])}, dtype='bool')"
        added = f"T.where({past}, 0, -1e9).astype({x}.dtype)"
        return self.pick([scores, f"T.where({past}, {scores}, -np.inf)", f"{scores} + {added}"])
