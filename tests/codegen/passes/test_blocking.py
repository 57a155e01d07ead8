"""Chains of nests run in blocks: products of all pairs, bands of an image, and a batch of a fixed size."""

from dataclasses import replace

import pytest

import forno
import forno.tensor as T
from forno.codegen.cuda import plan as cuda_plan
from forno.codegen.ir.index import Symbol, bounds, leaves, size_hint, substitute
from forno.tensor import nnet
from tests.random_graphs import argument, compare, variable
from tests.random_graphs.comparison import with_cache_of
from tests.support.plans import GPU, cpu, descent, nests_of, plan_for

pytestmark = pytest.mark.cpu


def heads(length, count=3, width=8):
    return [argument("float32", ("n", count, length, width), seed) for seed in range(3)]


def by_hand(q, k, v):
    scores = T.einsum("bhqd,bhkd->bhqk", q, k)
    weights = T.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ v) / weights.sum(-1, keepdims=True)


def merged_heads(q, k, v):
    q, k, v = (x.reshape((-1, x.shape[2], x.shape[3])) for x in (q, k, v))
    return nnet.softmax(q @ k.mT, -1) @ v


MIXING = variable("float32", (8,))
SPELLINGS = {
    "matmul": lambda q, k, v: nnet.softmax(q @ k.mT * 0.25, -1) @ v,
    "by hand": by_hand,
    "keys first": lambda q, k, v: nnet.softmax(k @ q.mT, 2).mT @ v,
    "merged heads": merged_heads,
    "no softmax": lambda q, k, v: nnet.relu(q @ k.mT) ** 2 @ v,
    "additive": lambda q, k, v: nnet.softmax(T.tanh(q[:, :, :, None] + k[:, :, None]) @ MIXING, -1) @ v,
    "distances": lambda q, k, v: (T.sqr(q).sum(-1)[..., None] - 2 * q @ k.mT).min(-1),
}


def with_gradients(attend, operands):
    result = attend(*operands)
    return [result, *forno.grad(T.sqr(result - result.mean()).sum(), operands, disconnected_inputs="ignore")]


def block_loops(plan):
    return [stage for stage in plan.stages if stage.block_loop]


def scratch_bytes(plan):
    """For a batch of 2."""
    sizes = [*plan.shared.slot_bytes, *plan.private.slot_bytes]
    batch = {x: 2 for size in sizes for x in leaves(size) if type(x) is Symbol and x.role}
    return sum(size_hint(substitute(size, batch)) for size in sizes)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_memory_is_linear_in_the_length(spelling):
    short, long = (
        scratch_bytes(plan_for(with_gradients(SPELLINGS[spelling], heads(length)), n=2, backend=cpu(2)))
        for length in (1024, 4096)
    )
    assert 3 * short < long <= 4.1 * short
    assert long < 4096 * 4096 * 4


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["matmul", "by hand", "merged heads", "distances"])
def test_blocks_give_the_same_results(spelling):
    outputs = with_gradients(SPELLINGS[spelling], heads(133))
    compare(outputs, calls=[{"n": 2}], threads=2, cache=4096, fence=True)
    with with_cache_of(4096):
        assert block_loops(plan_for(outputs, n=2, backend=cpu(2, "")))


@pytest.mark.slow
def test_one_program_takes_any_length():
    outputs = with_gradients(SPELLINGS["matmul"], heads("m"))
    calls = [{"n": 2, "m": length} for length in (3, 50, 1, 48, 150)]
    compare(outputs, calls=calls, threads=3, fence=True)


def test_a_gpu_takes_memory_linear_in_the_length():
    plans = (plan_for(with_gradients(SPELLINGS["matmul"], heads(length)), n=2, backend=GPU) for length in (4096, 16384))
    short, long = (sum(map(size_hint, plan.arena.slot_bytes)) for plan in plans)
    assert 3 * short < long <= 4.1 * short


@pytest.mark.slow
def test_a_gpu_gives_the_same_results(monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_plan, "BLOCKING", replace(cuda_plan.BLOCKING, cache_bytes=64, rows=4))
    monkeypatch.setattr(forno.config, "device", "cuda-emulator")
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    outputs = with_gradients(SPELLINGS["matmul"], heads("m", 2, 3))
    compare(outputs, calls=[{"n": 2, "m": length} for length in (3, 10, 8)])


def test_a_short_sequence_is_left_whole():
    assert not block_loops(plan_for(with_gradients(SPELLINGS["matmul"], heads(32)), backend=cpu(2)))


def test_a_large_weight_gradient_is_not_computed_twice():
    x, w = argument("float32", (8, 1000)), variable("float32", (1000, 1000))
    slope = forno.grad(T.tanh(x @ w).sum(), w)
    plan = plan_for([], {w: w - slope / T.sqrt(T.sqr(slope).sum())}, backend=cpu(2))
    assert sum(nest.is_matmul for nest in nests_of(plan)) == 2


def inverted_residual(side, channels, stride, padding="half"):
    x, wide = argument("float32", ("n", channels, side, side)), 6 * channels
    hidden = T.clip(nnet.convolve(x, variable("float32", (wide, channels, 1, 1), 1)), 0, 6)
    hidden = nnet.convolve(hidden, variable("float32", (wide, 1, 3, 3), 2), stride, padding, groups=wide)
    return nnet.convolve(nnet.relu(hidden), variable("float32", (channels, wide, 1, 1), 3))


def test_the_wide_tensors_of_an_inverted_residual_take_one_band():
    plan = plan_for([inverted_residual(112, 8, 1)], n=1, backend=cpu(2))
    [stage] = block_loops(plan)
    assert sum(nest.is_matmul for nest in stage.nests) == 3
    assert scratch_bytes(plan) < 112 * 112 * 48 * 4 / 2


@pytest.mark.parametrize(
    ("side", "stride", "padding", "rows"),
    [(59, 1, "half", 1), (60, 2, [(0, 1), (0, 1)], 2), (23, 1, "full", 1)],
)
def test_bands_give_the_same_results(side, stride, padding, rows):
    outputs, cache = [inverted_residual(side, 2, stride, padding)], 12 * side * 4 * 24
    compare(outputs, calls=[{"n": rows}], threads=2, cache=cache, fence=True)
    with with_cache_of(cache):
        assert block_loops(plan_for(outputs, n=rows, backend=cpu(2, "")))


def encoder(batch, length):
    x, table = argument("int32", (batch, length), below=50), variable("float32", (50, 64))
    first, second = variable("float32", (64, 4096), 1), variable("float32", (4096, 64), 2)
    return x, lambda tokens: T.tanh(table[tokens] @ first * 0.1) @ second


@pytest.mark.parametrize("merges_rows", [False, True])
def test_a_fixed_batch_runs_in_blocks_of_samples(merges_rows):
    x, network = encoder(6, 20)
    fixed = T.specify_shape(x, (6, 20))
    output = network(fixed.flatten() if merges_rows else fixed)
    compare([output], threads=2, fence=True)
    stage = plan_for([output], backend=cpu(2)).stages[-1]
    assert bounds(stage.extent) == ((120, 120) if merges_rows else (6, 6))
    assert sum(nest.is_matmul for nest in stage.nests) == 2
    assert stage.local


def test_a_fixed_batch_trains():
    x, w = argument("float32", (300, 9)), variable("float32", (9, 5))
    loss = T.tanh(T.specify_shape(x, (300, 9)) @ w).sum()
    compare([loss], descent(loss, [w]), threads=2)
    assert any(nest.split for nest in nests_of(plan_for([loss], descent(loss, [w]), backend=cpu(2))))


def test_short_sequences_share_a_block():
    x, network = encoder("n", "m")
    x.tag.expected_shape = (None, None)
    [group] = plan_for([network(x)], n=16, m=9, backend=cpu(2)).stages[-1].groups
    assert bounds(group.fitting_rows)[0] < bounds(group.fitting_rows)[1]
    compare([network(x)], calls=[{"n": 16, "m": 3}, {"n": 5, "m": 70}], threads=2, fence=True)
