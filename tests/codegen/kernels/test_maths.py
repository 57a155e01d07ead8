"""The scalar operations and casts, compiled for every CPU family that this machine runs."""

import ctypes
import itertools
import math
from contextlib import nullcontext
from functools import cache

import mpmath
import numpy as np
import pytest
from llvmlite import ir
from scipy import special

from forno.codegen.cpu.driver.builder import FunctionBuilder
from forno.codegen.kernels.maths import apply, cast, register_type
from forno.codegen.llvm.builder import BIT, BYTE, Procedure, Value
from forno.codegen.llvm.machine import Library, assembly, object_code, optimise
from forno.codegen.target import host_families, named_target

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]
PREDICATES = {"eq", "neq", "lt", "le", "isnan", "isinf"}
LANES = 8

every_family = pytest.mark.parametrize("family", host_families())
every_float = pytest.mark.parametrize("dtype", FLOATS)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def integer_power(a, b):
    negative = b < 0
    return np.where(negative & (a != 1) & (a != -1), 0, np.power(a, np.where(negative, b & 1, b)))


# Each operation that must match to the bit: its operand count, the kinds of dtype that it takes, and its reference.
EXACT = {
    "add": (2, "iuf", np.add),
    "sub": (2, "iuf", np.subtract),
    "mul": (2, "iuf", np.multiply),
    "div": (2, "f", np.divide),
    "floordiv": (2, "iuf", np.floor_divide),
    "mod": (2, "iuf", np.mod),
    "pow": (2, "iu", integer_power),
    "maximum": (2, "biuf", np.maximum),
    "minimum": (2, "biuf", np.minimum),
    "neg": (1, "iuf", np.negative),
    "abs": (1, "biuf", np.abs),
    "sign": (1, "iuf", np.sign),
    "relu": (1, "iuf", lambda x: np.maximum(x, 0)),
    "eq": (2, "biuf", np.equal),
    "neq": (2, "biuf", np.not_equal),
    "lt": (2, "biuf", np.less),
    "le": (2, "biuf", np.less_equal),
    "isnan": (1, "biuf", np.isnan),
    "isinf": (1, "biuf", np.isinf),
    "and": (2, "biu", np.bitwise_and),
    "or": (2, "biu", np.bitwise_or),
    "xor": (2, "biu", np.bitwise_xor),
    "invert": (1, "biu", np.invert),
    "shift_left": (2, "iu", np.left_shift),
    "shift_right": (2, "iu", np.right_shift),
    "where": (2, "biuf", lambda a, b: np.where(a < b, a, b)),
    "floor": (1, "f", np.floor),
    "ceil": (1, "f", np.ceil),
    "trunc": (1, "f", np.trunc),
    "rint": (1, "f", np.rint),
    "sqrt": (1, "f", np.sqrt),
}


def in_double(function):
    return lambda *operands: function(*(operand.astype("float64") for operand in operands))


def power(a, b):
    # The x87's pow takes -inf to the power -2**63 for infinite.
    return np.where(np.isinf(a), in_double(np.power)(a, b), np.power(a, b))


# Each approximation: its reference, which gets long doubles, and its greatest error in ulp.
APPROXIMATE = {
    "exp": (np.exp, 2.5),
    "exp2": (np.exp2, 2.5),
    "expm1": (np.expm1, 2.5),
    "sigmoid": (special.expit, 4),
    "softplus": (lambda x: np.logaddexp(x, 0), 3),
    "tanh": (np.tanh, 3),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 3),
    "erf": (in_double(special.erf), 4),  # SciPy's own error included
    "erfc": (in_double(np.vectorize(math.erfc, otypes=[float])), 6),  # the C library's own error included
    "log": (np.log, 1.5),
    "log2": (np.log2, 2.5),
    "log1p": (np.log1p, 2),
    "arcsinh": (np.arcsinh, 3),
    "arccosh": (np.arccosh, 3),
    "arctanh": (np.arctanh, 3),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "tan": (np.tan, 4.5),
    "pow": (power, 1.5),
    "log10": (np.log10, 2.5),
    "arcsin": (np.arcsin, 1.5),
    "arccos": (np.arccos, 1.5),
    "arctan": (np.arctan, 1.5),
    "arctan2": (np.arctan2, 2),
}
# These have roots near which only the absolute error is small.
SPECIAL = {
    "gammaln": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "psi": np.vectorize(lambda x: polygamma(0, x)),
    "tri_gamma": np.vectorize(lambda x: polygamma(1, x)),
}
BINARY = {"pow", "arctan2"} | {name for name, (arity, _, _) in EXACT.items() if arity == 2}


def polygamma(order, x):
    """SciPy loses digits beside the poles, and takes time in proportion to a negative argument."""
    if x >= 0 or not np.isfinite(x):
        return float(special.polygamma(order, x))
    if x == np.rint(x):
        return np.inf if order else np.nan
    with mpmath.workdps(30):
        sine, cosine, mirrored = mpmath.sinpi(x), mpmath.cospi(x), polygamma(order, 1 - x)
        return float((mpmath.pi / sine) ** 2 - mirrored if order else mirrored - mpmath.pi * cosine / sine)


def result_dtype(name, dtype):
    return name if name in DTYPES else "bool" if name in PREDICATES else dtype


def module_text(names, dtype, target, lanes):
    """For each operation, or dtype to cast to, a function (out, a, b, count) over arrays. 0 lanes means scalars."""
    module = ir.Module()
    for name in names:
        result = result_dtype(name, dtype)
        with (
            FunctionBuilder(module, target, f"forno_{name}", 4) as procedure,
            # As in kernels; but NumPy's exact results may be denormal.
            procedure.flushing_denormals() if "exp" in names else nullcontext(),
            procedure.count(0, procedure.arguments[3], lanes or 1) as at,
        ):
            out, *sources, _ = procedure.arguments
            a, b = (load(source + at * np.dtype(dtype).itemsize, dtype, lanes) for source in sources)
            if name in DTYPES:
                value = cast(a, dtype, name)
            elif name == "where":
                value = apply(name, dtype, [apply("lt", dtype, [a, b], target), a, b], target)
            else:
                value = apply(name, dtype, [a, b] if name in BINARY else [a], target)
            value = value.convert("zext", BYTE) if result == "bool" else value
            address = out + at * np.dtype(result).itemsize
            procedure.builder.store(value.raw, address.pointer(value.type), align=1)
    return str(module)


def load(address, dtype, lanes):
    element = BYTE if dtype == "bool" else register_type(dtype)
    kind = ir.VectorType(element, lanes) if lanes else element
    value = Value(address.builder, address.builder.load(address.pointer(kind), align=1))
    return value.convert("trunc", BIT) if dtype == "bool" else value


@cache
def compiled(names, dtype, family, lanes):
    target = named_target(family)
    return Library([object_code(module_text(names, dtype, target, lanes), target)], [f"forno_{name}" for name in names])


def run(names, family, a, b=None, lanes=LANES):
    """Each operation's results, by name."""
    library = compiled(tuple(names), a.dtype.name, family, lanes)
    room = len(a) + lanes
    operands = [np.resize(a, room), np.resize(a if b is None else b, room)]
    results = {name: np.empty(room, result_dtype(name, a.dtype.name)) for name in names}
    for name, out in results.items():
        function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)(library.address(f"forno_{name}"))
        function(out.ctypes.data, *(operand.ctypes.data for operand in operands), len(a))
    return {name: out[: len(a)] for name, out in results.items()}


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        numbers = [*range(-3, 9), limits.bits - 1, limits.bits, limits.bits + 1, limits.min, limits.min + 1, limits.max]
        return np.array([number for number in numbers if number >= limits.min], dtype)
    limits = np.finfo(dtype)
    powers = [2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, *powers, 4 * limits.tiny, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def random_bits(dtype, count, seed):
    """Any bit pattern but the denormal numbers, which kernels take for zero."""
    raw = np.random.default_rng(seed).integers(0, 256, count * np.dtype(dtype).itemsize, "uint8")
    if dtype == "bool":
        return raw > 127
    values = raw.view(dtype)
    return np.where(np.abs(values) < np.finfo(dtype).tiny, 0, values * 1) if dtype in FLOATS else values


def pairs(dtype):
    edges = np.array(list(itertools.product(edge_values(dtype), repeat=2)), dtype).T
    small = np.random.default_rng(0).normal(0, 20, (2, 500))
    small = small.astype(dtype) if dtype in FLOATS else small.astype("int64").astype(dtype)
    return [np.concatenate([edges[side], small[side], random_bits(dtype, 500, side)]) for side in (0, 1)]


@cache
def reals(dtype, count=4000):
    """Arguments of every size, and many where the approximations change course."""
    random, limits = np.random.default_rng(1), np.finfo(dtype)
    turns = np.concatenate([np.arange(count), random.integers(0, 2**20, count)]) * (np.pi / 2)
    ends = np.array([np.log(limits.max), np.log(limits.tiny), limits.maxexp, limits.minexp, -np.log(limits.tiny)])
    groups = [
        edge_values(dtype),
        random_bits(dtype, count, 2),
        *(random.uniform(-size, size, count) for size in (0.5, 1, 2, 6, 25, 130, 1100, 2e6)),
        *(centre + random.normal(size=count) * 10 ** random.uniform(-18, 0, count) for centre in (-1, 0, 1)),
        (ends + random.uniform(-1.5, 1.5, (count // 4, len(ends)))).ravel(),
        turns,
    ]
    return np.concatenate([group.astype(dtype) for group in groups])


def real_pairs(dtype):
    x = reals(dtype)
    y = np.where(np.arange(len(x)) % 2, np.arange(len(x)) // 2 % 7 - 2, np.roll(x, 4000)).astype(dtype)
    return [np.concatenate(parts) for parts in zip((x, y), pairs(dtype), strict=True)]


@cache
def truth(name, dtype):
    operands = real_pairs(dtype)[: 2 if name in BINARY else 1]
    return APPROXIMATE[name][0](*(operand.astype(np.longdouble) for operand in operands))


def ulp_errors(found, true):
    """Infinite where a NaN, an infinity or a zero's sign is wrong. What is all but denormal may be zero."""
    limits, rounded = np.finfo(found.dtype), true.astype(found.dtype)
    errors = np.abs(found - true) / np.spacing(np.minimum(np.abs(rounded), limits.max * 0.75))
    errors[(found == rounded) & np.isinf(found) | np.isnan(found) & np.isnan(true)] = 0
    errors[(np.abs(true) < 1.5 * limits.tiny) & (found == 0)] = 0
    errors[np.isnan(errors) | (np.signbit(found) != np.signbit(true)) & ~np.isnan(true)] = np.inf
    return errors


def assert_same(found, expected, label, zero_signs=True):
    np.testing.assert_array_equal(found, expected, err_msg=label, strict=True)
    if zero_signs and found.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]), err_msg=label)


def exact_names(dtype):
    return [name for name, (_, kinds, _) in EXACT.items() if np.dtype(dtype).kind in kinds]


def saturated(values, dtype):
    if values.dtype.kind != "f" or dtype not in INTEGERS:
        return values.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if x != x else int(min(max(x, low), high)) for x in values.tolist()], dtype)


@pytest.mark.parametrize(("family", "lanes"), [(host_families()[0], 0), *((each, 4) for each in host_families())])
@pytest.mark.parametrize("dtype", DTYPES)
def test_plain_operations_and_casts_match_numpy_to_the_bit(dtype, family, lanes):
    a, b = pairs(dtype)
    for name, found in run([*exact_names(dtype), *DTYPES], family, a, b, lanes).items():
        expected = saturated(a, name) if name in DTYPES else EXACT[name][2](*(a, b)[: EXACT[name][0]])
        # Which of two zeros NumPy takes for the greater depends on the machine.
        assert_same(found, expected, name, zero_signs=name not in ("maximum", "minimum"))


@every_family
@every_float
def test_error_bounds(dtype, family):
    if np.dtype(np.longdouble).itemsize == np.dtype(dtype).itemsize:
        pytest.skip("the reference needs a wider float, and Windows and macOS have none")
    a, b = real_pairs(dtype)
    results = run([*APPROXIMATE, *SPECIAL], family, a, b)
    for name, (_, bound) in APPROXIMATE.items():
        errors = ulp_errors(results[name], truth(name, dtype))
        worst = errors.argmax()
        assert errors[worst] <= bound, f"{name}({a[worst]!r}) is {results[name][worst]!r}"


@every_family
def test_erf_against_arbitrary_precision(family):
    x = np.concatenate([np.linspace(0.001, 6, 1000), np.geomspace(1e-20, 1, 200)])
    with mpmath.workdps(30):
        true = np.array([str(mpmath.erf(each)) for each in x]).astype(np.longdouble)
    assert ulp_errors(run([*APPROXIMATE, *SPECIAL], family, x)["erf"], true).max() <= 2.5


@every_family
@every_float
def test_special_functions(dtype, family):
    x = np.concatenate([edge_values(dtype), reals(dtype)[::20]])
    results, epsilon = run([*APPROXIMATE, *SPECIAL], family, x), np.finfo(dtype).eps
    for name, reference in SPECIAL.items():
        expected = reference(x.astype("float64")).astype(dtype)
        np.testing.assert_allclose(results[name], expected, rtol=32 * epsilon, atol=32 * epsilon, err_msg=name)


@every_family
@every_float
def test_ranges_and_fixed_points(dtype, family):
    x = reals(dtype)
    results = run([*APPROXIMATE, *SPECIAL], family, x)
    for name in ("tanh", "sigmoid", "erf", "sin", "cos"):
        assert np.nanmax(np.abs(results[name])) == 1, name
    for name, at, value in [("exp", 0, 1), ("sigmoid", 0, 0.5), ("cos", 0, 1), ("cosh", 0, 1), ("log", 1, 0)]:
        assert set(results[name][x == at]) == {value}, name
    whole = np.arange(-125, 128).astype(dtype)
    assert_same(run([*APPROXIMATE, *SPECIAL], family, whole)["exp2"], 2**whole, "exp2")
    assert_same(run([*APPROXIMATE, *SPECIAL], family, 2**whole)["log2"], whole, "log2")


@every_family
@every_float
def test_denormal_arguments_count_as_zero(dtype, family):
    names, limits = [*APPROXIMATE, *SPECIAL], np.finfo(dtype)
    x = np.array([limits.smallest_subnormal, limits.tiny / 3, -limits.tiny / 3], dtype)
    exponents = np.full_like(x, 0.01)
    at_zero = run(names, family, x * 0, exponents)
    for name, found in run(names, family, x, exponents).items():
        np.testing.assert_allclose(found, at_zero[name], rtol=0, atol=limits.tiny, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "lanes"), [*((each, 0) for each in host_families()), (host_families()[0], 35)])
@every_float
def test_lane_count_changes_no_bit(dtype, family, lanes):
    names, (a, b) = [*APPROXIMATE, *SPECIAL], real_pairs(dtype)
    usual = run(names, family, a, b)
    for name, found in run(names, family, a, b, lanes).items():
        assert_same(found, usual[name], name)


def test_a_constant_square_is_one_product():
    module, target, dtype = ir.Module(), named_target("avx2"), "float32"
    with Procedure(module, "square", 1) as procedure:
        x = load(procedure.arguments[0], dtype, LANES)
        procedure.arguments[0].store(apply("pow", dtype, [x, x.like(2)], target))
    body = str(optimise(str(module), target).get_function("square"))
    assert (body.count("mul "), body.count("call "), body.count("br ")) == (1, 0, 0)


def test_the_caller_gets_no_control_flow():
    module = ir.Module()
    procedure = Procedure(module, "caller", 1)
    for dtype in ("float32", "int32"):
        x = load(procedure.arguments[0], dtype, LANES)
        for name in ["pow", "mod", "floordiv", *(["sin", "gammaln"] if dtype in FLOATS else [])]:
            apply(name, dtype, [x, x] if name in BINARY else [x], named_target("avx2"))
    assert len(procedure.function.blocks) == 1


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", *FLOATS])
def test_neon_code_is_emitted(dtype):
    names = [*exact_names(dtype), *DTYPES, *([*APPROXIMATE, *SPECIAL] if dtype in FLOATS else [])]
    target = named_target("neon")
    text = assembly(module_text(names, dtype, target, 4), target)
    assert all(f"forno_{name}:" in text for name in names)
    assert ("fmla" in text) == (dtype in FLOATS)


def test_an_operation_on_the_wrong_kind_is_refused():
    procedure = Procedure(ir.Module(), "caller", 1)
    with pytest.raises(NotImplementedError, match="tanh on int64"):
        apply("tanh", "int64", procedure.arguments, named_target("avx2"))
