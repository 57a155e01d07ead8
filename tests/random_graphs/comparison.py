"""What the programs call: operands with seeded values, and the comparison of compiled and reference results."""

import os
import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

import forno
import forno.tensor as T
from forno.codegen import target
from forno.codegen.graph.scan.optimise import optimise_loops
from forno.dsl import evaluate as evaluator
from forno.dsl import primitives as ops
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.stability import stabilise
from tests.support.expansion import expanded

from . import winograd
from .bad_indices import bad_indices_are_dead, junk_for_bad_indices
from .fences import fenced, fenced_copy
from .precisions import narrowing, quantized
from .subjects import JustInTime, Packaged

ROUNDING = 4  # in units of the last place: what any one inexact op may be off by
TRIALS = 48  # half round each element its own way; among thousands of pairs, fewer would move some pair alike each time
EXACT = {"maximum", "minimum", "neg", "abs", "sign", "where", "floor", "ceil", "trunc", "rint", "relu"}


def data(dtype, shape, seed, kind="plain"):
    """Floats are Gaussian, unless `kind` asks for "ties", or for "extremes" here and there."""
    rng, letter = np.random.default_rng(seed), np.dtype(dtype).kind
    if letter != "f":
        values = np.asarray(rng.integers(-9 * (letter == "i"), 2 if letter == "b" else 10, shape)).astype(dtype)
        if kind == "extremes" and letter != "b" and values.ndim:
            ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
            values = np.where(rng.random(shape) < 0.05, rng.choice(ends, shape), values)
        return values
    values = np.asarray(rng.integers(-2, 3, shape) / 2 if kind == "ties" else rng.normal(size=shape))
    if kind == "extremes":
        values = np.where(rng.random(shape) < 0.02, rng.choice([np.nan, np.inf, -np.inf], shape), values)
    return values.astype(dtype)


class Recipe(NamedTuple):
    shape: tuple
    seed: int
    kind: str
    layout: str
    below: int | str | None


def argument(dtype, shape, seed=0, kind="plain", layout="C", below=None):
    """An input. In `shape`, "n" and "m" are the sizes that each call sets, and None is a 1 that broadcasts.

    With `below`, it holds indices into an axis of that length.
    """
    x = T.TensorType(dtype, [size is None for size in shape])()
    x.tag.recipe = Recipe(shape, seed, kind, layout, below)
    return x


def variable(dtype, shape, seed=0, kind="plain"):
    value = data(dtype, [1 if size is None else size for size in shape], seed, kind)
    x = forno.shared(value, broadcastable=[size is None for size in shape])
    x.tag.is_operand = True  # unlike the state of a random stream
    return x


def constant(dtype, shape, seed=0, kind="plain"):
    return T.patternbroadcast(variable(dtype, shape, seed, kind).get_value(), [size is None for size in shape])


def grad(cost, wrt):
    return forno.grad(cost, wrt, disconnected_inputs="ignore")


def looped(results, rows, states, **options):
    """A scan whose step is `results`. A key of `rows` stands for its value's row, and `states` for the last results."""

    def step(*placeholders):
        return forno.clone(results, dict(zip([*rows, *states], placeholders, strict=True)))

    initial = [*states, *[None] * (len(results) - len(states))]
    return forno.scan(step, list(rows.values()), initial, return_list=True, **options)[0]


def indices(dtype, shape, seed, length, is_bad):
    """All are in range, or with `is_bad` all but one: just outside, far outside, or inside once cut to 32 bits."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = rng.integers(0, min(max(length, 1), limits.max), shape, dtype)
    outside = [*[length, -length - 1] * 3, limits.min, limits.max, 2**32]
    outside = [each for each in outside if limits.min <= each <= limits.max and not -length <= each < length]
    if is_bad and outside and values.size:
        values.flat[rng.choice([0, -1, rng.integers(values.size)])] = outside[rng.integers(len(outside))]
    return values


def value_of(x, sizes):
    shape, seed, kind, layout, below = x.tag.recipe
    shape, seeds = [1 if size is None else sizes.get(size, size) for size in shape], [seed, *sizes.values()]
    if below is None:
        array = data(x.dtype, shape, seeds, kind)
    else:
        array = indices(x.dtype, shape, seeds, sizes.get(below, below), sizes.get("bad") == seed)
    if layout == "F":
        return np.array(array, order="F")
    return np.stack([array, array], -1)[..., 1] if layout == "strided" else fenced_copy(array, at_end=seed % 3 > 0)


def compare(
    outputs,
    updates=(),
    calls=({"n": 5, "m": 3},),
    threads=1,
    cpu="",
    reader=None,
    package=False,
    fence=False,
    cache=None,
    precision="float32",
    instructions="host",
    by_winograd=False,
):
    """Call one function with each of the sizes in `calls`, and check its results, its variables and its arguments.

    Beside "n" and "m", a call may give another width for a fixed one, as in `{16: 17}`. Its "bad" is the seed of an
    argument of indices, one of which is then out of range.

    A second function of the same outputs, with no updates, is compiled "before" or "after" if `reader` says so.
    With `package`, the calls go to a compiled package instead.
    `fence`, or FENCE=1 in the environment, also proves the kernels' bounds just in time: see `fences`.
    `cache` is a size for the L2 cache, in bytes. A tiny one has small tensors run in blocks as large ones do.
    `precision` and `instructions` are those of `precisions.in_precision`.
    `by_winograd` has every convolution that can take Winograd's algorithm take it.
    """
    pairs = list(dict(updates).items())
    inputs = [x for x in toposort([*outputs, *(new for _, new in pairs)]) if isinstance(x.op, ops.Input)]
    with (
        mock.patch.dict(os.environ, FORNO_NUM_THREADS=str(threads), FORNO_CPU=cpu),
        warnings.catch_warnings(action="error"),
        with_cache_of(cache),
        winograd.watching(by_winograd),
        narrowing(precision, instructions),
        fenced() if (fence or os.environ.get("FENCE")) and not package else nullcontext(),
    ):
        function = forno.function(inputs, outputs, updates=pairs)
        function = quantized(function, precision, [value_of(x, calls[0]) for x in inputs])
        subjects = [_packaged(function, cpu, threads) if package else JustInTime(function)]
        if reader:
            subjects.insert(reader == "after", JustInTime(forno.function(inputs, outputs, on_unused_input="ignore")))
        for sizes in calls:
            for subject in subjects:
                arrays = [value_of(x, sizes) for x in inputs]
                with subject.resized(sizes):
                    _check_call(subject, arrays, f"in the call {sizes}")


def with_cache_of(size):
    real = target._host_target
    return mock.patch.object(
        target, "_host_target", lambda cpu: replace(x := real(cpu), level2_bytes=size or x.level2_bytes)
    )


def _packaged(function, cpu, threads):
    """A build asks for the shapes of a graph that takes only a few sizes, as `x[1::3] @ w` does. That runs as it is."""
    try:
        return Packaged(function, cpu, threads)
    except forno.ShapeError as error:
        if "cannot tell which shapes" not in str(error):
            raise
        return JustInTime(function)


def _check_call(subject, arrays, when):
    computation, before = subject.computation, subject.state()
    new = {x.storage: value for x, value in computation.updates}
    stable = stabilise([*computation.outputs, *(new.get(x.storage, x) for x in subject.variables)])
    # A sum that leaves a loop may pass inside a matmul, and so change what is rounded to bfloat16.
    stable = optimise_loops(stable) if forno.config.precision == "bfloat16" else stable
    roots = expanded(stable)
    values = dict(zip([*computation.inputs, *subject.variables], [*map(np.array, arrays), *before], strict=True))
    try:
        wanted = evaluate(roots, values)
    except (IndexError, forno.ShapeError) as error:
        refusal = error
    else:
        results = subject.call(*arrays)
        if winograd.chosen:  # the reference of a whole convolution sums in float64
            wanted = evaluate(roots := expanded(stable, winograd.may_have_run), values)
        return _check_results(subject, arrays, results, roots, values, wanted, when)
    try:
        results = subject.call(*arrays)
    except subject.refusals:
        pairs = zip(before, subject.state(), strict=True)
        assert all(np.array_equal(*pair, equal_nan=True) for pair in pairs), f"state changed {when}"
        return
    # The fault must lie in dead code: in elements that no result depends on, or in a loop's result that nothing reads.
    complaint = f"no error {when}, where the reference says: {refusal}"
    if not _shapes_fit(roots, values):
        roots = optimise_loops(roots)
        assert _shapes_fit(roots, values), complaint
    assert bad_indices_are_dead(roots, values), complaint
    with junk_for_bad_indices(0):
        _check_results(subject, arrays, results, roots, values, evaluate(roots, values), when)


def _shapes_fit(roots, values):
    with suppress(forno.ShapeError), junk_for_bad_indices(0):
        evaluate(roots, values)
        return True
    return False


def _check_results(subject, arrays, results, roots, values, wanted, when):
    computation, state = subject.computation, subject.variables
    got = [*results, *subject.state()]
    for x, array in zip(computation.inputs, arrays, strict=True):
        assert np.array_equal(array, values[x], equal_nan=True), f"an argument changed {when}"
    names = [f"output {place}" for place in range(len(computation.outputs))] + [f"variable {x}" for x in state]
    for name, found, right in zip(names, got, wanted, strict=True):
        assert (found.dtype, found.shape) == (right.dtype, right.shape), f"{name} is {found.dtype}{found.shape} {when}"

    # A difference must be no greater than what rounding alone brings about, which includes tipping a comparison.
    spreads = [np.zeros(right.shape) for right in wanted]
    for trial in range(TRIALS + 1):
        wrong = [_distance(*pair) > 4 * spread for *pair, spread in zip(got, wanted, spreads, strict=True)]
        if not any(each.any() for each in wrong):
            return
        others = _rounded_otherwise(roots, values, wanted, trial)
        spreads = [np.maximum(spread, _distance(*pair)) for *pair, spread in zip(others, wanted, spreads, strict=True)]
    for name, found, right, mask in zip(names, got, wanted, wrong, strict=True):
        if mask.any():
            place = tuple(np.argwhere(mask)[0].tolist())
            raise AssertionError(
                f"{name} differs at {mask.sum()} of {right.shape} {when}: {found[place]} at {place}, not {right[place]}"
            )


def _distance(a, b):
    """Infinite between different integers, and between a number and NaN."""
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(abs(a.astype("float64") - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)) | (gap < 4 * np.finfo(a.dtype).tiny), 0, gap)


def _rounded_otherwise(roots, values, wanted, trial):
    """The results with each inexact op off by `ROUNDING`: all upwards, all downwards, or at random in later trials."""
    rng, exactly = np.random.default_rng(trial), evaluator._compute

    def compute(node, sizes):
        result = np.asarray(exactly(node, sizes))
        operands = [sizes.arrays[each] for each in node.inputs]
        scale = None
        with suppress(IndexError):  # a scatter in dead code, whose result is junk
            scale = _error_scale(node, operands, result) if result.dtype.kind == "f" else None
        if scale is None:
            return result
        limits = np.finfo(result.dtype)
        signs = (1, -1)[trial] if trial < 2 else rng.choice([-1, 1], result.shape if trial % 2 else ())
        moved = np.where(np.isfinite(scale), result + signs * ROUNDING * limits.eps * scale, result)
        return np.where(abs(moved) < limits.tiny, 0.0 * signs, moved).astype(result.dtype)

    with mock.patch.object(evaluator, "_compute", compute), suppress(IndexError, forno.ShapeError):
        others = evaluate(roots, values)
        if all(other.shape == right.shape for other, right in zip(others, wanted, strict=True)):
            return others
    return wanted  # the rounding tipped an index or a mask


def _is_rounded_product(op, left):
    """Whether a bfloat16 sum has one term. The compiler then only multiplies, in float32, if it knows that."""
    is_single = all(size == 1 for label, size in zip(op.left, left.shape, strict=True) if label not in op.out)
    return is_single and left.dtype == np.float32 and forno.config.precision == "bfloat16"


def _error_scale(node, operands, result):
    match node.op:
        case ops.Elementwise(name=name) if name not in EXACT:
            return abs(result)
        case ops.Reduce(kind="prod"):
            return abs(result) * np.sqrt(operands[0].size / max(result.size, 1))
        case ops.Softmax() | ops.LogSoftmax():  # these and the windows are whole in a loop's body
            return 2 * abs(result) + isinstance(node.op, ops.LogSoftmax)
        case (
            ops.Convolution()
            | ops.Pool(kind="sum")
            | ops.Contract()
            | ops.Reduce(kind="sum")
            | ops.Scatter(mode="add")
            | ops.Unslice(count=2)
        ):
            size = node.op.reference(*(abs(each) if each.dtype.kind == "f" else each for each in operands))
            if isinstance(node.op, ops.Contract) and _is_rounded_product(node.op, operands[0]):
                return size * 2**14
            size = winograd.error_scale(size) if winograd.may_have_run(node) else size
            # No wider type takes a long sum of float64, so its error grows as the number of terms, if they are alike.
            terms = operands[0].size / max(result.size, 1)
            return size * max(terms / 64, 1) if result.dtype == "float64" else size
    return None
