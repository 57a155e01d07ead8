"""The tensor library, case by case: an expression, its NumPy equivalent, and arguments for both.

tests/dsl checks values, gradients and that no primitive is left out. tests/codegen compiles the same cases.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal, special

import forno
import forno.tensor as T
from forno import gradient
from forno.objectives import aggregate
from forno.tensor import extra_ops, linalg, nnet

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    build: Callable
    numpy: Callable
    arguments: tuple
    smooth: bool  # whether finite differences at these arguments give the gradient

    def __str__(self):
        return f"{self.group}.{self.name}"

    def graph(self, floats="float64"):
        """The result, and a value for each of its inputs."""
        arrays = [each.astype(floats) if each.dtype.kind == "f" else each for each in self.arguments]
        values = {symbol(array): array for array in arrays}
        return self.build(*values), values


def symbol(array, name=None):
    """An input that takes `array`, of which it knows no length."""
    return T.TensorType(array.dtype, (False,) * array.ndim)(name)


CASES = []


def case(name, build, numpy, *arguments, smooth=True):
    CASES.append(Case(group, name, build, numpy, tuple(map(np.asarray, arguments)), smooth))


def same(name, expression, *arguments, **options):
    """A case that reads alike in both libraries. `expression` takes the library first."""
    case(name, lambda *xs: expression(T, *xs), lambda *xs: expression(np, *xs), *arguments, **options)


def named(names, *arguments, library=np, **options):
    for name in names.split():
        case(name, getattr(T, name), getattr(library, name), *arguments, **options)


def normal(*shape):
    return rng.normal(size=shape)


def between(low, high, *shape):
    return rng.uniform(low, high, shape or (2, 3))


def integers(low, high, *shape, dtype="int32"):
    return rng.integers(low, high, shape).astype(dtype)


v, m, n, t = normal(4), normal(3, 4), normal(3, 4), normal(2, 3, 4)
odd = np.array([np.nan, np.inf, -np.inf, 0, 1, -2.5, 2.5, 0.5])
i, j = np.int32([7, -7, 7, -7, 0, 1, -1]), np.int32([2, 2, -2, -2, 3, 1, 5])

group = "maths"
named(
    "exp expm1 exp2 sin cos tan arctan sinh cosh tanh arcsinh negative abs square deg2rad rad2deg", between(-1.3, 1.3)
)
named("sqrt log log2 log10 log1p reciprocal", between(0.2, 4))
named("arcsin arccos arctanh", between(-0.9, 0.9))
named("arccosh", between(1.2, 4))
named("floor ceil trunc rint round sign", between(-4, 4))
named("add subtract multiply divide maximum minimum arctan2 logaddexp hypot copysign floor_divide mod", m, n)
named("power", between(0.5, 2), between(-2, 2))
same("small_powers", lambda L, x: x**2 + x**3 + x**4 + x**0.5 + x**-1 + x**-0.5 + 2**x, between(0.5, 2))
same("clip", lambda L, x: L.clip(x, -0.5, 0.75), m)
same("where", lambda L, x, y: L.where(x > 0, L.sin(x), y[0]), m, n)
case(
    "round_away",
    lambda x: T.round(x, "half_away_from_zero"),
    lambda x: x + np.sign(x) / 2,
    [-2.5, 0.5, 1.5],
    smooth=False,
)

group = "special"
named("erf erfc expit", between(-2, 2), library=special)
named("gammaln psi gamma", [0.3, 1.7, 6.2, -0.4, -1.6], library=special)
case("tri_gamma", T.tri_gamma, lambda x: special.polygamma(1, x), [0.3, 1.7, 26.2, -0.4, -1.6])
case("tetra_gamma", T.tetra_gamma, lambda x: special.polygamma(2, x), [0.3, 1.7, 26.2, -0.4, -1.6])
named("erfinv", [-0.99, -0.6, 0, 1e-9, 0.13, 0.49, 0.51], library=special)
named("erfcinv", [0.01, 0.4, 1, 1.2, 1.9], library=special)
named("erfcx", [-2, 0.1, 3, 9.5, 1e4], library=special)
case("xlogx", T.xlogx.xlogx, lambda x: special.xlogy(x, x), [0, 0.5, 2], smooth=False)

group = "nan"
named("isnan isinf isfinite nan_to_num sign abs", odd, smooth=False)
named("equal not_equal less less_equal greater greater_equal maximum minimum isclose", odd, odd[::-1], smooth=False)
named("signbit", [-0.0, 0, -np.inf, np.inf, -1e-30, 2])
same("times_zero", lambda L, x: x * 0, odd, smooth=False)
same("clip", lambda L, x: L.clip(x, -1, 1), odd, smooth=False)
case("relu", nnet.relu, lambda x: np.maximum(x, 0), odd, smooth=False)
same("max", lambda L, x: x.reshape((2, 4)).max(1), odd, smooth=False)
same("argmin", lambda L, x: x[::-1].reshape((2, 4)).argmin(1), odd, smooth=False)
named("sort argsort median", odd, smooth=False)
same("cumsum", lambda L, x: L.cumsum(x[::-1]), odd, smooth=False)
case("saturate", lambda x: T.cast(x * 100, "int8"), lambda x: np.int8([0, 127, -128, 0, 100, -128, 127, 50]), odd)

group = "integers"
named("add subtract multiply floor_divide mod maximum minimum bitwise_and bitwise_or bitwise_xor less", i, j)
named("logical_and logical_or logical_xor", i, j - 1)
named("left_shift right_shift power", i, abs(j))
named("invert negative abs sign logical_not", i)
same("wrapping", lambda L, x: x * x + x, np.uint8([0, 15, 16, 255]))
same("mixed", lambda L, x, y: x + y, np.uint8([200, 3]), np.int8([100, -4]))
same("bools", lambda L, x, y: ((x > 0) + (y > 0)) * (x < 7) ^ ~(y < 2), i, j)
case("ceil_intdiv", T.ceil_intdiv, lambda x, y: -(-x // y), i, j)
same("casts", lambda L, x: x.astype("int16").astype("bool").astype("uint64"), m * 2)

group = "reductions"
for kind in ("sum", "prod", "mean", "var", "std", "max", "min", "ptp"):
    same(kind, lambda L, x, kind=kind: getattr(L, kind)(x, axis=(0, 2), keepdims=True), t)
named("sum mean max argmax argmin", t)
same("argmax_tie", lambda L, x: x.argmax(1), np.int32([[1, 5, 5], [2, 2, 2]]))
same("prod_with_zeros", lambda L, x: x.prod(1), [[2, 3, 4.0], [2, 0, 4], [0, 3, 0]])
same("sum_of_none", lambda L, x: x.sum(0), normal(0, 3))
same("sum_of_bytes", lambda L, x: x.sum(), np.int8([100, 100, 100]))
same("any_all", lambda L, x: L.stack([L.any(x > 1, 1), L.all(x > -1, 1)]), m)
same("count_nonzero", lambda L, x: L.count_nonzero(x, axis=0), integers(0, 2, 3, 4))
same("average", lambda L, x, w: L.average(x, 1, w), m, between(1, 2, 4))
case("logsumexp", lambda x: T.logsumexp(x * 300, 1), lambda x: special.logsumexp(x * 300, 1), m)
case("weights", lambda x, w: aggregate(x, w, "sum"), lambda x, w: (x * w).sum(), m, [1.0, 0, 2, 0])
case("norm", lambda x: x.norm(3, axis=1), lambda x: np.linalg.norm(x, 3, axis=1), m)

group = "products"
for name, pair in {"vv": (v, v + 1), "mv": (m, v), "vm": (v, m.T), "mm": (m, n.T), "tm": (t, m.T)}.items():
    same(f"dot_{name}", lambda L, a, b: L.dot(a, b), *pair)
same("dot_of_none", lambda L, a, b: L.dot(a, b), normal(2, 0), normal(0, 3))
same("dot_of_integers", lambda L, a, b: L.dot(a, b), integers(-9, 9, 3, 5), integers(-9, 9, 5, 2))
same("matmul", lambda L, a, b: a[:, None] @ b.mT, t, normal(3, 2, 4))
named("outer", v, m)
named("tensordot vecdot inner", t, m)
named("cross", m.T, v[:3])
case("batched_dot", T.batched_dot, np.matmul, t, normal(2, 4, 2))
for subscripts, operands in {
    "ij,kj,bkl->bil": (m, n, t), "ii->i": (m[:, :3],), "...j,j": (t, v), "ij,ij->": (m, n), "bij->jb": (t,),
}.items():  # fmt: skip
    same(f"einsum {subscripts}", lambda L, *xs, subscripts=subscripts: L.einsum(subscripts, *xs), *operands)

group = "views"
same("reshape", lambda L, x: x.reshape((-1, x.shape[0])), t)
same("reshape_of_transpose", lambda L, x: x.T.reshape((6, 4)), t)
same("moveaxis", lambda L, x: L.moveaxis(x, 0, -1).swapaxes(0, 1), t)
same("squeeze", lambda L, x: L.squeeze(L.expand_dims(x[:1], 2), (0, 2)), m)
same("broadcast_to", lambda L, x: L.broadcast_to(x[:, None], (2, 4, 3)), v)
same("broadcast_arrays", lambda L, x, y: L.stack(list(L.broadcast_arrays(x, y))), v, m)
same("positive", lambda L, x: +x, v)
same("flip", lambda L, x: L.flip(x, (0, 2)), t)
same("diagonal", lambda L, x: L.diagonal(x, 1, 2, 1), t)
named("ravel trace diag tril triu atleast_2d", m)
case("shape", lambda x: x.shape * x.size, lambda x: np.multiply(x.shape, x.size), t)
case("flatten", lambda x: x.flatten(2).dimshuffle(1, "x", 0), lambda x: x.reshape(2, 1, 12).T, t)

group = "joining"
same("concatenate", lambda L, x, y: L.concatenate([x, y[:, :0], y, x], axis=1), m, n)
same("concatenate_flat", lambda L, x, y: L.concatenate([x, y], axis=None), m, v)
same("stack", lambda L, x, y: L.stack([x, y], axis=-1), m, n)
same("hstack", lambda L, x, y: L.hstack([L.vstack([x, y]), L.vstack([y, x])]), m, v)
case("split", lambda x: T.split(x, [1, 3], axis=1)[1], lambda x: x[:, 1:], m)
same("tile", lambda L, x: L.tile(x, (2, 1, 2)), m)
same("repeat", lambda L, x: L.repeat(L.repeat(x, 2, axis=1), [2, 0, 1], axis=0), m)
same("roll", lambda L, x, k: L.roll(x, k, axis=1), m, -5)
same("diff", lambda L, x: L.diff(x, 2), m)
same("diag", lambda L, x: L.diag(x, -1), v)
same("roll_axes", lambda L, x: L.roll(x, (1, -2), (0, 1)), m)
same("diff_bool", lambda L, x: L.diff(x > 0), m)
same("pad_sides", lambda L, x: L.pad(x, 1, constant_values=(3, 4)), m[:, :0])
same("pad", lambda L, x: L.pad(x, ((1, 0), (2, 1)), constant_values=3), m)
for mode in ("edge", "wrap", "reflect", "symmetric"):
    same(f"pad_{mode}", lambda L, x, mode=mode: L.pad(x, ((1, 0), (2, 5)), mode), m)

group = "creation"
same("arange", lambda L, a, b: L.arange(a, b, -3), 9, -2)
same("linspace_whole", lambda L, k: L.linspace(-7, 42, k, dtype="int64"), 50)
same("linspace", lambda L, a, k: L.linspace(a, 3, k, dtype=a.dtype), 0.25, 6)
same("logspace", lambda L, a: L.logspace(a, 1, 3, dtype=a.dtype) * L.identity(3, a.dtype), -0.5)
same("eye", lambda L, k: L.eye(k, 4, 1, dtype="int16") + L.tri(k, 4, dtype="int16"), 3)
same("full", lambda L, x, k: L.full((k, 2), x) + L.ones_like(x) + L.zeros((k, 2), x.dtype), 0.5, 3)
same("meshgrid", lambda L, x, y: L.stack(list(L.meshgrid(x, y))), v, normal(3))
same("mgrid", lambda L, k: L.stack(list(L.mgrid[0:k, 1:6:2])) + L.ogrid[:3], 2)
case("one_hot", lambda y: extra_ops.to_one_hot(y, 4, "int8"), lambda y: np.eye(4, dtype="int8")[y], [[3, 0], [1, 1]])
case("fill_diagonal", lambda x: extra_ops.fill_diagonal(x, 2), lambda x: np.where(np.eye(3, 4), 2, x), m)
case("bartlett", extra_ops.bartlett, np.bartlett, 6)

group = "indexing"
rows = np.int32([2, -3, 2, 1])
KEYS = {
    "steps": lambda k, r: np.s_[::-2, 1:],
    "integers": lambda k, r: np.s_[-1, None, ..., 1],
    "beyond": lambda k, r: np.s_[1:99, -99:2],
    "empty": lambda k, r: np.s_[2:1],
    "symbolic": lambda k, r: np.s_[k : k + 2, ::-k],
    "symbolic_integer": lambda k, r: np.s_[:, -k],
    "rows": lambda k, r: r,
    "pairs": lambda k, r: (r, r + 1),
    "columns": lambda k, r: np.s_[1:, r],
    "apart": lambda k, r: (r, None, r[:, None]),
}


def changed(x, key, y, add):
    result = x.copy()
    np.add.at(result, key, y) if add else result.__setitem__(key, y)
    return result


for name, key in KEYS.items():
    group = "indexing"
    same(name, lambda L, x, k, r, key=key: x[key(k, r)], m, 1, rows)
    for group, change in {"set": T.set_subtensor, "inc": T.inc_subtensor}.items():
        case(
            name,
            lambda x, y, k, r, key=key, change=change: change(x[key(k, r)], y),
            lambda x, y, k, r, key=key, add=group == "inc": changed(x, key(k, r), y, add),
            m, normal(*m[key(1, rows)].shape), 1, rows,
        )  # fmt: skip
group = "indexing"
same("take", lambda L, x, r: L.take(x, r * 3, 1, mode="wrap") + L.take(x, r * 9, mode="clip"), m, rows)
same("take_along_axis", lambda L, x, r: L.take_along_axis(x, r, 1), m, integers(0, 4, 3, 5))
same("choose", lambda L, r, x: L.choose(r, x), [2, 0, 1, 2], m)
same("ravel_multi_index", lambda L, r: L.ravel_multi_index(L.unravel_index(r, (3, 4), "F"), (3, 4)), [0, 5, 11, 7])

group = "order"
named("cumsum cumprod", m)
same("cumsum_of_blocks", lambda L, x: L.cumsum(x, 0), normal(70, 2))
same("cumsum_of_levels", lambda L, x: L.cumsum(x, 1), integers(-9, 9, 2, 2100, dtype="int64"))
same("cumsum_of_none", lambda L, x: L.cumsum(x, 1), normal(2, 0))
same("cumprod_with_zeros", lambda L, x: L.cumprod(x), np.where(np.arange(40) == 35, 0, between(0.7, 1.4, 40)))
same("sort", lambda L, x: L.sort(x, axis=1), t)
same("median", lambda L, x: L.median(x, 0) + L.median(x, 1, keepdims=True) + L.median(x), m)
same("sort_of_none", lambda L, x: L.sort(x, axis=1), normal(2, 0))
same("searchsorted_in_none", lambda L, x, y: L.searchsorted(x, y), normal(0), v)
same("sorter", lambda L, x, y: L.searchsorted(x, y, sorter=L.argsort(x)), m.ravel(), v)
same("argsort_ties", lambda L, x: L.argsort(x, axis=0, kind="stable"), integers(0, 3, 9, 2))
case("topk", lambda x: T.topk(x, 2) - T.topk(x, -2), lambda x: np.sort(x)[:, :1:-1] - np.sort(x)[:, :2], m)
same(
    "searchsorted", lambda L, x, y: L.searchsorted(x, y) * 9 + L.searchsorted(x, y, "right"), [1, 3, 3, 7], [[3, 0, 9]]
)
case("inverse_permutation", T.inverse_permutation, np.argsort, [[2, 0, 1], [0, 2, 1]])
case("permute_row_elements", T.permute_row_elements, lambda x, y: x[:, y], m, [2, 0, 3, 1])

# Each of these shapes depends on data, and so cuts a function in two.
for name, expression, *arguments in [
    ("mask", lambda L, x: x[x > 0], m),
    ("mask_of_axis", lambda L, x, y: x[..., y > 0, :2], t, m[:, 0]),
    ("mask_of_none", lambda L, x: x[x > 9], m),
    ("argwhere", lambda L, x: L.argwhere(x), integers(0, 2, 2, 3, 4)),
    ("compress", lambda L, c, x: L.compress(c, x, axis=1), [0, 2, 1], m),
    ("bincount", lambda L, x, w: L.bincount(x, w), [1, 4, 1, 0], v),
    ("repeat", lambda L, x, counts: L.repeat(x, counts, axis=1), m, [0, 2, 0, 3]),
    ("unique", lambda L, x: L.concatenate(L.unique(x, True, True, True)), [5, 1, 5, 2, 1, 5]),
]:
    group = f"data_{name}"
    same(name, expression, *arguments)
group = "data_set"
case("mask", lambda x: T.set_subtensor(x[x < 0], 7), lambda x: np.where(x < 0, 7, x), m)

group = "nnet"
labels, z = np.int32([3, 0, 1]), between(-4, 4, 3, 4)
case("softplus", nnet.softplus, lambda x: np.logaddexp(0, x), z)
case("leaky", lambda x: nnet.relu(x, 0.25), lambda x: np.maximum(x, x / 4), z)
case("elu", nnet.elu, lambda x: np.where(x > 0, x, np.expm1(x)), z)
case("hard_sigmoid", nnet.hard_sigmoid, lambda x: np.clip(0.2 * x + 0.5, 0, 1), z)
case("softsign", nnet.softsign, lambda x: x / (1 + abs(x)), z)
case("softmax", lambda x: nnet.softmax(x, 1), lambda x: special.softmax(x, 1), t)
case("logsoftmax", nnet.logsoftmax, lambda x: special.log_softmax(x, 1), z)
case(
    "crossentropy_of_labels",
    lambda x, y: nnet.categorical_crossentropy(nnet.softmax(x), y),
    lambda x, y: -special.log_softmax(x, 1)[range(3), y],
    z, labels,
)  # fmt: skip
p, q = between(0.1, 0.9, 2, 3, 4)
case("crossentropy", nnet.categorical_crossentropy, lambda p, q: -(q * np.log(p)).sum(1), p, q)
case("binary_crossentropy", nnet.sigmoid_binary_crossentropy, lambda x, q: np.logaddexp(0, x) - x * q, z, q)
case("ifelse", lambda c, x: forno.ifelse(c, x * x, T.sqrt(x)), lambda c, x: x * x, 2, z)
case(
    "gradient of ifelse",
    lambda c, x: forno.grad(forno.ifelse(c, T.sin(x), T.exp(x)).sum(), x),
    lambda c, x: np.cos(x),
    2,
    z,
)
case("zero_grad", lambda x: gradient.zero_grad(x) + gradient.grad_scale(x, 3), lambda x: 2 * x, z, smooth=False)


def convolved(x, w, mode):
    return np.array(
        [[sum(signal.convolve(a, b, mode) for a, b in zip(image, f, strict=True)) for f in w] for image in x]
    )


group = "windows"
image, filters = normal(2, 2, 5, 4), normal(3, 2, 3, 2)
case("conv1d", nnet.conv1d, lambda x, w: convolved(x, w, "valid"), image[..., 0], filters[..., 0])
case("conv2d", nnet.conv2d, lambda x, w: convolved(x, w, "valid"), image, filters)
case("conv3d", nnet.conv3d, lambda x, w: convolved(x, w, "valid"), normal(1, 2, 3, 3, 4), normal(2, 2, 2, 1, 3))
case(
    "conv2d_strided",
    lambda x, w: nnet.conv2d(x, w, border_mode="full", subsample=(2, 3)),
    lambda x, w: convolved(x, w, "full")[..., ::2, ::3],
    image, filters,
)  # fmt: skip
case(
    "conv2d_groups",
    lambda x, w: nnet.conv2d(x, w, num_groups=2),
    lambda x, w: np.concatenate([convolved(x[:, k : k + 1], w[k : k + 1], "valid") for k in range(2)], 1),
    image, filters[:2, :1],
)  # fmt: skip
case(
    "conv2d_transpose",
    lambda x, w: nnet.convolve_transpose(x, w, flip=False),
    lambda x, w: convolved(x, w.swapaxes(0, 1), "full"),
    image, normal(2, 3, 2, 2),
)  # fmt: skip
blocks = lambda x: x[..., :4, :].reshape(2, 2, 2, 2, 2, 2)  # noqa: E731
case("max_pool", lambda x: nnet.pool(x, (2, 2)), lambda x: blocks(x).max((3, 5)), image)
case("mean_pool", lambda x: nnet.pool(x, (2, 2), mode="average_inc_pad"), lambda x: blocks(x).mean((3, 5)), image)
case("overlapping_pool", lambda x: nnet.pool(x, (2,), 1), lambda x: np.maximum(x[..., 1:], x[..., :-1]), image)


def sized(function):
    return lambda x, *rest: function(T.specify_shape(x, (None,) * (x.ndim - 1) + (3,)), *rest)


group = "linalg"
square = np.array([[0, 2, 1], [1.5, -1, 0.5], [-2, 1, 3]])
case("inverse", sized(linalg.matrix_inverse), np.linalg.inv, np.stack([square, square.T + 1]))
case("solve", sized(linalg.solve), np.linalg.solve, square, v[:3])
case("det", sized(linalg.det), np.linalg.det, square)
case("slogdet", sized(lambda x: T.stack(linalg.slogdet(x))), lambda x: np.stack(np.linalg.slogdet(x)), square)
case("cholesky", sized(linalg.cholesky), np.linalg.cholesky, square @ square.T)
same("matrix_power", lambda L, x: L.linalg.matrix_power(x, 5), square / 2)
case("kron", linalg.kron, np.kron, m, v)
same("norm", lambda L, x: L.linalg.norm(x) + L.linalg.norm(x, 1) + L.linalg.norm(x[0], -np.inf), m)
