"""Runs PTX, so that the tests see the very code that a driver would be given.

It follows NVIDIA's description of the instructions that our kernels and libdevice use, and refuses any other. Each
register is an array of bits with an element for each thread. Threads at the earliest instruction run together, except
that a barrier, a shuffle or an mma waits until all have come.
"""

import operator
import re
from dataclasses import dataclass, field

import numpy as np

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}") for letter, kind in ("bu", "uu", "si") for bits in (8, 16, 32, 64)
}
TYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8"), "pred": np.dtype("u1")}
COLLECTIVE = {"bar", "shfl", "mma"}
PLAIN = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "neg": operator.neg,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": lambda x: 1 / x,
    "ex2": np.exp2,
    "lg2": np.log2,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ROUNDINGS = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}


class Trap(Exception):
    """What would end a real launch."""


@dataclass
class Function:
    parameters: list
    code: list = field(default_factory=list)  # guard, the parts of the name, operands
    labels: dict = field(default_factory=dict)


class Module:
    def __init__(self, text):
        text = re.sub(r"//.*", "", text)
        self.target = re.search(r"\.target sm_(\d+)", text)[1]
        self.most_threads = int(re.search(r"\.maxntid (\d+)", text)[1])
        self.symbols, tables = {"shared_memory": 0}, []
        for alignment, name, size, values in re.findall(
            r"\.global \.align (\d+) \.b8 (\w+)\[(\d+)\] = \{(.*?)\}", text
        ):
            tables += [0] * (-len(tables) % 256 + int(alignment))
            self.symbols[name] = len(tables)
            tables += [*map(int, values.split(",")), *[0] * int(size)][: int(size)]
        self.tables = np.array(tables, "u1")  # libdevice's, at addresses that no allocation has
        self.functions = {}
        for heading, body in re.findall(
            r"\.(?:entry|func)([^{;]*)\{\n(.*?)^\}\s*$(?=\s*(?:\.\w+ |\Z))", text, re.S | re.M
        ):
            name, parameters = re.search(r"([\w$]+)\((.*?)\)", heading, re.S).groups()
            self.functions[name] = _parsed(re.findall(r"([\w$]+)\s*(?:,|$)", parameters.strip()), body)


def _parsed(parameters, body):
    function = Function(parameters)
    for statement in re.sub(r"(?m)^([\w$]+:)", r"\1;", body).split(";"):
        statement = statement.lstrip("{} \t\n")
        if statement.endswith(":"):
            function.labels[statement[:-1]] = len(function.code)
        elif statement and not statement.startswith("."):
            guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)(.*)", statement, re.S).groups()
            groups = re.findall(r"[{(][^})]*[})]|[^,\s]+", rest)
            operands = [re.findall(r"[^{}(),\s]+", each) if each[0] in "{(" else each for each in groups]
            function.code.append((guard, name.split("."), operands))
    return function


def bits_of(values):
    return values.view(f"u{values.itemsize}").astype("u8")


def nearest_bfloat16(x):
    """Its bits, in the high half of a word."""
    fraction, exponent = np.frexp(x.astype("f8"))
    return computed(np.ldexp(np.rint(fraction * 256) / 256, exponent).astype("f4")).view("u4") & 0xFFFF0000


def computed(values, op="add"):
    """Arithmetic on float32 gives one NaN alone, with all bits set but the sign."""
    is_arithmetic = values.dtype == "f4" and op != "copysign"
    return np.where(np.isnan(values), np.uint32(2**31 - 1).view("f4"), values) if is_arithmetic else values


class Launch:
    """`memory(addresses, size)` gives the global memory's bytes and the places of those addresses in them."""

    LOCAL_BYTES = 1024

    def __init__(self, module, blocks, threads, shared_bytes, memory):
        self.module, self.threads, self.shared_bytes, self.memory = module, threads, shared_bytes, memory
        self.count = blocks * threads
        self.shared = np.full(blocks * shared_bytes, 0xFF, "u1")
        self.local = None
        self.copies = [[]]  # groups of what has been asked for, and has not landed
        self.symbols, self.tables = module.symbols, module.tables

    def run(self, name, words):
        function = self.module.functions[name]
        given = {key: np.full(self.count, word, "u8") for key, word in zip(function.parameters, words, strict=True)}
        with np.errstate(all="ignore"):
            Frame(self, np.arange(self.count), given).run(function)


class Frame:
    def __init__(self, launch, threads, registers):
        self.launch, self.threads = launch, threads
        self.registers = registers | {"%tid.x": threads % launch.threads, "%ctaid.x": threads // launch.threads}

    def run(self, function):
        end = len(function.code)
        waits = np.array([name[0] in COLLECTIVE for _, name, _ in function.code] + [True])
        places = np.zeros(len(self.threads), int)
        while (places < end).any():
            free = places[~waits[places]]
            place = free.min() if len(free) else places[0]
            if not len(free) and (places != place).any():
                raise Trap("threads wait at different instructions")
            together = np.flatnonzero(places == place)
            while True:
                guard, name, operands = function.code[place]
                self.on, place = together, place + 1
                if guard:
                    self.on = together[self.get(guard, "pred") != 0]
                if name[0] in ("bra", "ret"):
                    places[together] = place
                    places[self.on] = function.labels[operands[0]] if operands else end
                    break
                if name[0] in COLLECTIVE and len(self.on) != self.launch.count:
                    raise Trap(f"only some threads reach {name[0]}")
                self.execute(name, *operands)
                if waits[place]:
                    places[together] = place
                    break

    def get(self, operand, kind):
        dtype = TYPES[kind]
        if operand[0] == "!":
            return self.get(operand[1:], kind) ^ 1
        if operand in self.registers:
            bits = self.registers[operand][self.on]
        elif operand in self.launch.symbols or operand.startswith("__local_depot"):
            bits = np.full(len(self.on), self.launch.symbols.get(operand, 0))
        elif operand[0] == "%":  # LLVM may read what it never wrote, where the value does not matter
            bits = np.full(len(self.on), 0xA5A5A5A5A5A5A5A5, "u8")
        else:
            number = int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand.rstrip("U"), 0)
            bits = np.full(len(self.on), number % 2**64, "u8")
        return (
            bits.astype(f"u{dtype.itemsize}").view(dtype) & 1
            if kind == "pred"
            else bits.astype(f"u{dtype.itemsize}").view(dtype)
        )

    def put(self, operand, values):
        """A signed value fills its register with its sign."""
        bits = values.astype("i8").view("u8") if values.dtype.kind == "i" else bits_of(values)
        self.registers.setdefault(operand, np.zeros(len(self.threads), "u8"))[self.on] = bits

    def execute(self, name, *operands):
        op, kind = name[0], name[-1]
        if "cc" in name or op in ("addc", "subc", "madc"):
            self.with_carry(name, *operands)
        elif op in PLAIN:
            self.put(operands[0], computed(PLAIN[op](*(self.get(each, kind) for each in operands[1:])), op))
        else:
            getattr(self, f"do_{op}")(name, *operands)

    def with_carry(self, name, target, *operands):
        bits, (*rest, last) = (
            int(name[-1][1:]),
            (self.get(each, f"u{name[-1][1:]}").astype(object) for each in operands),
        )
        first = (rest[0] * rest[1] >> bits * ("hi" in name)) % 2**bits if name[0].startswith("mad") else rest[0]
        last = last + self.get("%carry", "pred").astype(object) * name[0].endswith("c")
        exact = first - last if name[0].startswith("sub") else first + last
        self.put(target, (exact % 2**bits).astype("u8"))
        if "cc" in name:
            self.put("%carry", (exact >> bits != 0).astype("u1"))

    def do_mov(self, name, target, source):
        width = (
            int(name[-1][1:]) // len(each)
            if isinstance(each := target, list) or isinstance(each := source, list)
            else 0
        )
        if isinstance(target, list):
            whole = self.get(source, name[-1])
            for number, part in enumerate(target):
                self.put(part, (whole >> number * width).astype(f"u{width // 8}"))
        elif isinstance(source, list):
            self.put(target, sum(bits_of(self.get(x, f"b{width}")) << n * width for n, x in enumerate(source)))
        else:
            self.put(target, self.get(source, name[-1]))

    def do_cvta(self, name, target, source):
        assert name[1:3] == ["to", "global"], "only global addresses are the same as generic ones"
        self.put(target, self.get(source, "u64"))

    def do_not(self, name, target, x):
        self.put(target, self.get(x, "pred") ^ 1 if name[-1] == "pred" else ~self.get(x, name[-1]))

    def do_min(self, name, target, *operands):
        pick = getattr(np, f"{name[0]}imum" if "NaN" in name else f"f{name[0]}")
        self.put(target, computed(pick(*(self.get(each, name[-1]) for each in operands))))

    do_max = do_min

    def do_mul(self, name, target, a, b, addend=None):
        a, b, bits = self.get(a, name[-1]), self.get(b, name[-1]), int(name[-1][1:])
        if "wide" in name:
            result = a.astype(f"{a.dtype.kind}{bits // 4}") * b
        elif "hi" in name:
            result = (a.astype(object) * b.astype(object) >> bits).astype(a.dtype)
        else:
            result = a * b
        result = result + self.get(addend, f"{name[-1][0]}{8 * result.itemsize}") if addend else result
        self.put(target, computed(result))

    do_mad = do_mul

    def do_fma(self, name, target, *operands):
        a, b, c = (self.get(each, name[-1]) for each in operands)
        if a.dtype == "f4":
            exact = a.astype("f8") * b + c
        else:  # in halves whose products are exact
            (a1, a2), (b1, b2) = (
                ((high := (x.view("i8") & -(2**27)).view("f8")).astype("g"), x - high) for x in (a, b)
            )
            exact = a1 * b1 + c + (a1 * b2 + b1 * a2) + a2.astype("g") * b2
            exact = np.where(np.isfinite(exact), exact, a * b + c)
        result = exact.astype(a.dtype)
        towards = {"rz": 0, "rm": -np.inf, "rp": np.inf}.get(name[1])
        if towards is not None:
            other = np.nextafter(result, a.dtype.type(towards))
            result = np.where((result != exact) & ((result > exact) == (result > towards)), other, result)
        self.put(target, computed(result))

    def do_div(self, name, target, a, b):
        a, b = self.get(a, name[-1]), self.get(b, name[-1])
        if a.dtype.kind == "f":
            self.put(target, computed(a / b))
        else:
            self.put(target, np.fmod(a, b) if name[0] == "rem" else (a - np.fmod(a, b)) // b)

    do_rem = do_div

    def do_shl(self, name, target, x, count):
        x = self.get(x, name[-1])
        count = np.minimum(self.get(count, "u32"), 8 * x.itemsize).astype(x.dtype)
        self.put(target, x << count if name[0] == "shl" else x >> count)

    do_shr = do_shl

    def do_shf(self, name, target, low, high, count):
        assert name[2] == "wrap"
        both, count = bits_of(self.get(high, "b32")) << 32 | self.get(low, "b32"), self.get(count, "u32") & 31
        self.put(target, (both << count >> 32 if name[1] == "l" else both >> count).astype("u4"))

    def do_bfe(self, name, target, x, start, length):
        x = self.get(x, name[-1])
        self.put(target, x << (8 * x.itemsize - int(start) - int(length)) >> (8 * x.itemsize - int(length)))

    def do_clz(self, name, target, x):
        self.put(
            target, np.array([int(name[-1][1:]) - each.bit_length() for each in self.get(x, name[-1]).tolist()], "u4")
        )

    def do_selp(self, name, target, a, b, condition):
        self.put(target, np.where(self.get(condition, "pred"), self.get(a, name[-1]), self.get(b, name[-1])))

    def do_setp(self, name, target, a, b):
        a, b, relation = self.get(a, name[-1]), self.get(b, name[-1]), name[1]
        unordered = (a != a) | (b != b)
        if relation in ("nan", "num"):
            holds = unordered == (relation == "nan")
        else:
            holds = np.where(unordered, relation[2:] == "u", RELATIONS[relation[:2]](a, b))
        self.put(target, holds.astype("u1"))

    def do_cvt(self, name, target, x, low=None):
        if name[1:] == ["rn", "bf16x2", "f32"]:
            high, low = (nearest_bfloat16(self.get(each, "f32")) for each in (x, low))
            self.put(target, high | low >> 16)
            return
        x, dtype = self.get(x, name[-1]), TYPES[name[-2]]
        x = ROUNDINGS[name[1]](x) if name[1] in ROUNDINGS else x
        x = np.fmin(np.fmax(x, 0), 1) if "sat" in name else x
        if x.dtype.kind == "f" and dtype.kind != "f":
            x = np.clip(np.nan_to_num(x).astype("g"), np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.put(target, x.astype(dtype))

    def locate(self, space, operand, size):
        """An array of bytes, and for each thread the places of `size` of them."""
        base, _, offset = operand.strip("[]").partition("+")
        launch, threads = self.launch, self.threads[self.on]
        addresses = self.get(base, "s64" if space == "global" or not base.startswith("%r") or "d" in base else "s32")
        addresses = addresses.astype("i8") + int(offset or 0)
        if (addresses % size).any():
            raise Trap(f"{size} bytes of {space} memory are not aligned")
        if space == "global" and len(addresses) and 0 < addresses.min() <= addresses.max() < len(launch.tables):
            return launch.tables, addresses[:, None] + np.arange(size)
        if space == "global":
            return launch.memory(addresses, size)
        if space == "local" and launch.local is None:
            launch.local = np.zeros(launch.count * launch.LOCAL_BYTES, "u1")
        array, length, owners = {
            "shared": (launch.shared, launch.shared_bytes, threads // launch.threads),
            "local": (launch.local, launch.LOCAL_BYTES, threads),
        }[space]
        if ((addresses < 0) | (addresses + size > length)).any():
            raise Trap(f"an address is outside {space} memory")
        return array, (owners * length + addresses)[:, None] + np.arange(size)

    def do_ld(self, name, target, address):
        if name[1] == "param":
            self.put(target, self.get(address.strip("[]"), name[-1]))
            return
        targets, dtype = target if isinstance(target, list) else [target], TYPES[name[-1]]
        array, places = self.locate(name[1], address, dtype.itemsize * len(targets))
        for each, values in zip(targets, array[places].view(dtype).T, strict=True):
            self.put(each, values.copy())

    def do_st(self, name, address, source):
        if name[1] == "param":
            self.put(address.strip("[]"), self.get(source, name[-1]))
            return
        values = np.stack([self.get(each, name[-1]) for each in (source if isinstance(source, list) else [source])], 1)
        array, places = self.locate(name[1], address, values.itemsize * values.shape[1])
        array[places] = values.view("u1")

    def do_atom(self, name, target, address, expected, new):
        assert name[-2:] == ["cas", "b64"]
        (array, places), old = self.locate("global", address, 8), []
        for place, wanted, value in zip(places, self.get(expected, "b64"), self.get(new, "b64"), strict=True):
            old.append(array[place].view("u8")[0])
            array[place] = np.array([value if old[-1] == wanted else old[-1]]).view("u1")
        self.put(target, np.array(old, "u8"))

    def do_call(self, name, results, callee, arguments):
        function = self.launch.module.functions[callee]
        given = {key: self.get(each, "b64") for key, each in zip(function.parameters, arguments, strict=True)}
        inner = Frame(self.launch, self.threads[self.on], given)
        inner.run(function)
        self.put(results[0], inner.registers.get("func_retval0", np.zeros(0, "u8")))

    def do_bar(self, name, number):
        """All threads are here."""

    def do_shfl(self, name, target, x, distance, clamp, members):
        assert (name[2], clamp, members) == ("bfly", "31", "-1")
        self.put(target, self.get(x, "b32")[self.on ^ int(distance)])

    def do_cp(self, name, *operands):
        copies, everyone = self.launch.copies, self.on
        if name[2] == "commit_group":
            copies.append([])
        elif name[2] == "wait_group":
            while len(copies) > int(operands[0]) + 1:
                for places, values in copies.pop(0):
                    self.launch.shared[places] = values
        else:
            target, source, size, real = operands[0], operands[1], int(operands[2]), self.get(operands[-1], "u32")
            assert set(real.tolist()) <= {0, size}
            values, self.on = np.zeros((len(everyone), size), "u1"), everyone[real > 0]
            array, places = self.locate("global", source, size)
            values[real > 0], self.on = array[places], everyone
            copies[-1].append((self.locate("shared", target, size)[1], values))

    def do_mma(self, name, results, left, right, addends):
        """With g = lane // 4 and t = lane % 4, the registers hold these elements, in this order:

        A: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4). B: (t, g), (t + 4, g).
        C and D: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
        In bfloat16, a register of A or B holds two elements: 2t and, in its high half, 2t + 1 stand for t.
        """
        a, b = ([self.get(x, "b32") for x in xs] for xs in (left, right))
        if ".".join(name) == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32":
            a, b = ([np.stack([x << 16, x & 0xFFFF0000], -1).view("f4").reshape(-1, 8, 8) for x in xs] for xs in (a, b))
        else:
            assert ".".join(name) == "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
            a, b = ([(x & 0xFFFFE000).view("f4").reshape(-1, 8, 4) for x in xs] for xs in (a, b))
        product = np.block([[a[0], a[2]], [a[1], a[3]]]).astype("f8") @ np.concatenate(b, 2).swapaxes(1, 2)
        parts = [product[:, rows : rows + 8, odd::2].ravel() for rows in (0, 8) for odd in (0, 1)]
        exact = [part + self.get(each, "f32") for part, each in zip(parts, addends, strict=True)]
        for register, value in zip(results, exact, strict=True):
            nearest = value.astype("f4")  # tensor cores round towards zero
            self.put(register, np.where(abs(nearest) > abs(value), np.nextafter(nearest, np.float32(0)), nearest))
