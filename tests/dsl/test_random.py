"""Random streams: their distributions, their independence and their seeds."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import forno
import forno.tensor as T
from forno.random import MRG_RandomStreams, RandomStreams

COUNT = 20_000
LEAST_P = 1e-3  # the seeds are fixed, so no test fails by chance
CUT = stats.truncnorm(-2, 2).std()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "options", "law"),
    [
        ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
        ("normal", {"avg": 2, "std": 3}, stats.norm(2, 3)),
        ("truncated_normal", {"avg": 2, "std": 3}, stats.truncnorm(-2, 2, 2, 3 / CUT)),
        ("exponential", {"scale": 2}, stats.expon(0, 2)),
    ],
)
def test_continuous(name, options, law, dtype):
    draws = getattr(RandomStreams(1), name)((COUNT // 8, 8), dtype=dtype, **options).eval()
    assert draws.dtype == dtype
    assert stats.kstest(draws.ravel(), law.cdf).pvalue > LEAST_P


ODDS = np.array([0.2, 0, 0.5, 0.3])
CATEGORIES = stats.rv_discrete(values=(range(4), ODDS))


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda s: s.binomial([COUNT], p=0.3), stats.binom(1, 0.3)),
        (lambda s: s.binomial([COUNT], n=7, p=0.3), stats.binom(7, 0.3)),
        (lambda s: s.random_integers([COUNT], -2, 4), stats.randint(-2, 5)),
        (lambda s: s.poisson([4000], 2.5), stats.poisson(2.5)),
        (lambda s: s.poisson([4000], 10), stats.poisson(10)),
        (lambda s: s.poisson([4000], 300), stats.poisson(300)),
        (lambda s: s.choice([COUNT], 4, p=ODDS), CATEGORIES),
        (lambda s: s.multinomial([COUNT], 5, ODDS)[:, 2], stats.binom(5, 0.5)),
        (lambda s: s.multinomial_wo_replacement([COUNT], 2, ODDS)[:, 0], CATEGORIES),
        (lambda s: s.permutation([COUNT], 5)[:, 1], stats.randint(0, 5)),
    ],
)
def test_discrete(draw, law):
    draws = draw(RandomStreams(2)).eval()
    assert law.pmf(draws).all()
    edges = np.unique(law.ppf(np.linspace(0.02, 0.98, 15)))
    expected = np.diff(law.cdf([-np.inf, *edges, np.inf])) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert stats.chisquare(observed[expected > 1e-6], expected[expected > 1e-6]).pvalue > LEAST_P


def test_the_options_of_the_other_generator():
    draws = MRG_RandomStreams().normal([COUNT], 2, 3, truncate=True, nstreams=30).eval()
    assert stats.kstest(draws, stats.truncnorm(-2, 2, 2, 3).cdf).pvalue > LEAST_P
    assert (MRG_RandomStreams().uniform([9], nstreams=30).eval() == RandomStreams(12345).uniform([9]).eval()).all()


def test_edges_of_the_parameters():
    streams = RandomStreams(3)
    assert streams.binomial(p=np.tile([0.0, 1.0], 500)).eval().tolist() == [0, 1] * 500
    assert not streams.poisson([50], 0).eval().any()
    assert 0.4 < (streams.random_integers([500], 0, 2**63 - 1).eval() > 2**62).mean() < 0.6
    assert 0.4 < (streams.random_integers([500], -(2**63), 2**63 - 1).eval() > 0).mean() < 0.6
    assert streams.normal((0, 3)).eval().shape == (0, 3)
    assert sorted(streams.choice([3], 4, replace=False, p=ODDS).eval()) == [0, 2, 3]
    assert sorted(streams.shuffle_row_elements(np.arange(50)).eval()) == list(range(50))
    with pytest.raises(forno.ShapeError, match="must not exceed the size of the axis"):
        streams.choice([5], 4, replace=False)


def test_draws_are_independent_across_variables_calls_and_neighbours():
    streams = RandomStreams(4)
    first, second = streams.uniform([COUNT]), streams.uniform([COUNT])
    rows = [first.eval(), first.eval(), second.eval(), RandomStreams(5).uniform([COUNT]).eval()]
    table = np.corrcoef([np.roll(row, shift) for row in rows for shift in (0, 1, 2, 64)])
    assert abs(table - np.eye(16)).max() < 4.5 / np.sqrt(COUNT)


def test_one_draw_serves_a_whole_call():
    x = T.vector()
    y = x * RandomStreams(6).binomial(x.shape, dtype="float32")
    value, slope = T.stack([y, T.grad(y.sum(), x)]).eval({x: np.ones(100)})
    assert 0 < value.sum() < 100
    np.testing.assert_array_equal(value, slope)


def test_seeds():
    def draws():
        return RandomStreams().normal([3]).eval().tolist()

    assert draws() != draws()
    try:
        forno.seed(7)
        first, second = draws(), draws()
        forno.seed(7)
        assert draws() == first != second
    finally:
        forno.seed(None)
    streams = RandomStreams(8)
    variable = streams.normal([3])
    before = variable.eval()
    streams.seed(8)
    np.testing.assert_array_equal(variable.eval(), before)


def test_a_copy_goes_on_from_the_same_state():
    variable = RandomStreams().uniform([3])
    variable.eval()
    twins = [pickle.loads(pickle.dumps(variable)), copy.deepcopy(variable), variable]
    assert len({twin.eval().tobytes() for twin in twins}) == 1


def test_compiled_draws_are_those_of_the_reference():
    def draws():
        streams = RandomStreams(9)
        return [streams.uniform((3, 37)), streams.poisson([20], np.arange(20.0)), streams.permutation(n=9)]

    function, references = forno.function([], draws()), draws()
    for _ in range(2):
        for got, reference in zip(function(), references, strict=True):
            np.testing.assert_array_equal(got, reference.eval(), strict=True)


CLASS_DRAWS = {
    "multinomial": lambda streams, p: streams.multinomial(pvals=p),
    "without replacement": lambda streams, p: streams.multinomial_wo_replacement(n=1, pvals=p),
    "choice": lambda streams, p: streams.choice([2], 2, p=p[-1]),
    "choice without replacement": lambda streams, p: streams.choice([1], 2, replace=False, p=p[-1]),
}
OTHER_DRAWS = {
    "binomial": lambda streams, p: streams.binomial(p=p),
    "poisson": lambda streams, p: streams.poisson(lam=p),
    "in a loop": lambda streams, p: forno.map(lambda row: streams.binomial(p=row), p)[0],
}


@pytest.mark.parametrize("name", CLASS_DRAWS | OTHER_DRAWS)
def test_impossible_parameters_are_refused(name):
    p, streams = T.matrix(), RandomStreams(1)
    draws = (CLASS_DRAWS | OTHER_DRAWS)[name](streams, p)
    for call in forno.function([p], draws), lambda value: draws.eval({p: value}):
        call([[0.5, 0.5], [0, 1]])
        before = [state.get_value().tolist() for state in streams.states]
        for row in [[np.nan, 1], [-0.1, 1], [0, np.inf]] + [[0, 0]] * (name in CLASS_DRAWS):
            with pytest.raises(ValueError, match=r"test_random.py:\d+: .*(probabilit|rate).* must .*NaN"):
                call([[0.5, 0.5], row])
        assert [state.get_value().tolist() for state in streams.states] == before
