"""Random numbers: NumPy's generator for initialisers, and streams for graphs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import numpy as np

from ..runtime.system import register_at_fork
from ..runtime.values.config import config
from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import located
from ..runtime.values.storage import VariableStorage
from . import tensor as T
from .draws import flat_positions, hashed, poisson_by_inversion, poisson_by_rejection, uint32
from .graph import Array
from .pickling import Versioned
from .primitives import Broadcast, Iota
from .shared import SharedVariable, shared
from .tensor.checks import checked
from .tensor.operands import Operand, aligned, as_shape, floating, pattern_of, product
from .types import dtype_name
from .variable import TensorVariable

__all__ = ["MRG_RandomStreams", "RandomStreams", "get_rng", "seed", "set_rng"]

_STATE_STEP = (0x9E3779B9, 0xBB67AE85)  # odd, so a state repeats only after 2**32 calls
_PRECISION = {"float32": 24, "float64": 53}
_TRUNCATED_STD = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2)))
# Lasagne's bound. With the same draw, the layers made after a noisy one get the weights that Lasagne gives them.
_SEED_LIMIT = 2147462579
_POISSON_TRIES = 20  # three in four succeed, so all fail once in 10**12


class _Source:
    rng: Any = np.random  # NumPy's global generator, so that np.random.seed fixes initialisers as it does in Lasagne
    seeded = False
    in_child: np.random.RandomState | None = None  # replaces an unseeded `rng` in a forked child


_thread_rng: ContextVar[Any] = ContextVar("rng", default=None)


def get_rng() -> Any:
    """The generator from which initialisers draw, and layers take their seeds."""
    return _thread_rng.get() or (_Source.rng if _Source.in_child is None or _is_seeded() else _Source.in_child)


def _is_seeded() -> bool:
    """Whether the user has fixed what `get_rng` draws."""
    if _Source.seeded or _thread_rng.get():
        return True
    # `np.random.seed` drops the entropy with which NumPy started its global generator.
    return _Source.rng is np.random and np.random.get_bit_generator().seed_seq is None


@contextmanager
def drawing_from(rng: Any) -> Iterator[None]:
    """Use this generator for all that this thread builds inside."""
    token = _thread_rng.set(rng)
    try:
        yield
    finally:
        _thread_rng.reset(token)


def set_rng(new_rng: Any) -> None:
    """Draw from this `numpy.random.RandomState` from now on."""
    if not hasattr(new_rng, "randint"):
        raise TypeError(located(f"set_rng takes a numpy.random.RandomState, not {type(new_rng).__name__}"))
    _Source.rng, _Source.seeded = new_rng, new_rng is not np.random


def seed(value: int | None) -> None:
    """Fix the initial weights, the dropout masks and other noise, and the shuffling of all that is built from now on.

    Layers and random streams that already exist keep their own states, so call this before you build the model.

    Parameters
    ----------
    value : int or None
        A seed from 0 to 2**32 - 1. None goes back to the operating system's entropy.

    Examples
    --------
    >>> forno.seed(0)
    >>> first = init.Normal()((3,))
    >>> forno.seed(0)
    >>> np.array_equal(init.Normal()((3,)), first)
    True
    >>> forno.seed(None)
    """
    _Source.rng, _Source.seeded = np.random.RandomState(value), value is not None


_unseeded: WeakSet[VariableStorage] = WeakSet()


class _Unseeded:
    """Registers a random state to be reseeded in a forked child. Copying or unpickling it registers the copy too."""

    def __init__(self, storage: VariableStorage) -> None:
        self.storage = storage
        _unseeded.add(storage)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unseeded, (self.storage,)


def _reseed_after_fork() -> None:
    _Source.in_child = np.random.RandomState()
    for storage in list(_unseeded):
        storage.write(np.random.SeedSequence().generate_state(2), borrow=True)


# Hooks run in the order of registration, so the one that releases the variables' locks has run by then.
register_at_fork(after_in_child=_reseed_after_fork)


class RandomStreams(Versioned):
    """Makes random variables, each with a state of its own that advances on every call of a function that reads it.

    `size` is a shape, which may be symbolic; without one, the parameters give it. `dtype` is `floatX` unless it says
    otherwise. With no `seed` the draws follow `forno.seed`, or else entropy, and then differ in a forked child.
    """

    _process: int | None = None  # the only process that may use a seed that the user did not choose

    def __init__(self, seed: int | None = None) -> None:
        self.states: list[SharedVariable] = []
        self.seed(seed)

    def seed(self, seed: int | None = None) -> None:
        """Restart every variable made so far, as if the streams had been made with this seed."""
        if seed is None and (_Source.seeded or _thread_rng.get()):
            seed = int(get_rng().randint(2**31 - 1))
        self._seeds, self._seeded = np.random.SeedSequence(seed), seed is not None
        for state in self.states:
            self._restart(state)

    def updates(self) -> list[tuple[SharedVariable, TensorVariable | None]]:
        """Each state with its next value. Functions apply these automatically."""
        return [(state, state.default_update) for state in self.states]

    state_updates = property(updates)

    def uniform(
        self, size: Operand = None, low: Operand = 0.0, high: Operand = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> TensorVariable:
        """Draws from [low, high). Rounding may give `high` itself, unless the bounds are 0 and 1."""
        dtype = _float_dtype(dtype)
        shape, pattern = _shape(size, ndim, low, high)
        draws = self._uniforms(shape, pattern, dtype)
        if _is_number(low, 0) and _is_number(high, 1):
            return draws
        low, high = (_parameter(bound, draws) for bound in (low, high))
        return T.add(low, (high - low) * draws)

    def normal(
        self, size: Operand = None, avg: Operand = 0.0, std: Operand = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> TensorVariable:
        """Gaussian draws, by the Box-Muller transform. Gradients reach `avg` and `std`."""
        dtype = _float_dtype(dtype)
        shape, pattern = _shape(size, ndim, avg, std)
        radius = T.sqrt(-2 * T.log1p(-self._uniforms(shape, pattern, dtype)))
        draws = radius * T.cos(self._uniforms(shape, pattern, dtype) * T.cast(2 * math.pi, dtype))
        if not _is_number(std, 1):
            draws = draws * _parameter(std, draws)
        return draws if _is_number(avg, 0) else draws + _parameter(avg, draws)

    def truncated_normal(
        self, size: Operand = None, avg: Operand = 0.0, std: Operand = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> TensorVariable:
        """Gaussian draws truncated at two standard deviations, then rescaled to the standard deviation `std`."""
        dtype = _float_dtype(dtype)
        evenly = 2 * self._uniforms(*_shape(size, ndim, avg, std), dtype) - 1
        draws = T.erfinv(evenly * T.cast(math.erf(math.sqrt(2)), dtype)) * T.cast(math.sqrt(2) / _TRUNCATED_STD, dtype)
        return draws * _parameter(std, draws) + _parameter(avg, draws)

    def exponential(
        self, size: Operand = None, scale: Operand = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> TensorVariable:
        """Waiting times with the mean `scale`."""
        draws = -T.log1p(-self._uniforms(*_shape(size, ndim, scale), _float_dtype(dtype)))
        return T.mul(draws, _parameter(scale, draws))

    def poisson(
        self, size: Operand = None, lam: Operand = 1.0, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """Counts of events at the rate `lam`."""
        if isinstance(lam, int | float) and not 0 <= lam < math.inf:
            raise ValueError(located(f"lam is a rate, so it cannot be {lam}"))
        shape, pattern = _shape(size, ndim, lam)
        draws = self._uniforms(shape, pattern, "float64")
        rate = _parameter(lam, draws)
        if not isinstance(lam, int | float):
            rate = _checked(rate, T.ge(lam, 0) & T.isfinite(lam), "a rate must be finite, and not negative or NaN")
        tries = (self._uniforms(as_shape([_POISSON_TRIES]) + shape, (False, *pattern), "float64") for _ in range(2))
        return T.cast(T.switch(rate < 10, poisson_by_inversion(rate, draws), poisson_by_rejection(rate, *tries)), dtype)

    def binomial(
        self, size: Operand = None, n: Operand = 1, p: Operand = 0.5, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """How many of `n` trials succeed, each with probability `p`. The work grows with `n`, which is a scalar."""
        if isinstance(p, int | float) and not 0 <= p <= 1:
            raise ValueError(located(f"p is a probability, so it cannot be {p}"))
        shape, pattern = _shape(size, ndim, p)
        if not isinstance(p, int | float):
            p = _checked(floating(p), T.ge(p, 0) & T.le(p, 1), "a probability must be from 0 to 1, and not NaN")
        if _is_number(n, 1):
            draws = self._uniforms(shape, pattern, "float32")
            return T.cast(draws < _parameter(p, draws), dtype)
        draws = self._uniforms(as_shape([n]) + shape, (False, *pattern), "float32")
        return T.cast(T.sum(draws < _parameter(p, draws), 0), dtype)

    def random_integers(
        self, size: Operand = None, low: Operand = 0, high: Operand = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """Integers from `low` to `high`, both included."""
        if isinstance(low, int) and isinstance(high, int) and low > high:
            raise ValueError(located(f"there is no integer from {low} to {high}"))
        draws = self._uniforms(*_shape(size, ndim, low, high), "float64")
        low, high = (_parameter(bound, draws, "int64") for bound in (low, high))
        reach = T.cast(high - low, "uint64")  # which int64 may not hold
        offsets = T.minimum(T.cast(draws * (T.cast(reach, "float64") + 1), "uint64"), reach)
        return T.cast(low + T.cast(offsets, "int64"), dtype)

    def choice(
        self,
        size: Operand = None,
        a: Operand = 2,
        replace: bool = True,
        p: Operand = None,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> TensorVariable:
        """Entries of the vector `a`, or of `arange(a)`, drawn uniformly or with the probabilities `p`."""
        if isinstance(a, int) and a < 1:
            raise ValueError(located(f"there is nothing to choose from in arange({a})"))
        a = T.as_tensor_variable(a)
        count = a.shape[0] if a.ndim else a
        shape, pattern = _shape(size, ndim)
        if not replace:
            weights = T.ones([count]) if p is None else T.specify_shape(p, [count])
            picks = self.multinomial_wo_replacement(n=product(shape), pvals=weights).reshape(shape)
        elif p is None:
            picks = self.random_integers(shape, 0, count - 1)
        else:
            picks = self._categories(shape, pattern, T.specify_shape(p, [count]))
        picks = a[picks] if a.ndim else picks
        return picks if dtype is None else T.cast(picks, dtype)

    def multinomial(
        self, size: Operand = None, n: Operand = 1, pvals: Operand = None, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """How often each class comes up in `n` draws. The last axis of `pvals` holds the classes' probabilities.

        They are scaled to sum to 1. One that is negative, NaN or infinite, or a row of zeros, raises `ValueError`.
        """
        pvals = T.as_tensor_variable([0.5, 0.5] if pvals is None else pvals)
        shape, pattern = _shape(size, ndim, pvals[..., 0])
        picks = self._categories(as_shape([n]) + shape, (False, *pattern), pvals)
        return T.cast(T.eq(T.shape_padright(picks), Iota()(pvals.shape[-1])).sum(0), dtype)

    def multinomial_wo_replacement(
        self, size: Operand = None, n: Operand = 1, pvals: Operand = None, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """The indices of `n` different classes, along a last axis. Those of probability 0 come after all others."""
        pvals = T.as_tensor_variable(pvals)
        return T.argtopk(-self._exponential_race(*_shape(size, ndim, pvals[..., 0]), pvals), n, idx_dtype=dtype)

    def permutation(
        self, size: Operand = None, n: Operand = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> TensorVariable:
        """`arange(n)` in random order, along a last axis after `size`."""
        shape, pattern = _shape(size, ndim)
        keys = self._bits(shape + as_shape([n]), (*pattern, False))  # the hash is one to one, so no two are equal
        return T.cast(T.argsort(keys), dtype)

    def shuffle_row_elements(self, input: Operand) -> TensorVariable:
        """Each vector along the last axis in a random order of its own."""
        input = T.as_tensor_variable(input)
        *shape, length = T.extents(input)
        return T.take_along_axis(input, self.permutation(shape, length))

    def _restart(self, state: SharedVariable) -> None:
        follows_seed = self._seeded or self._process == os.getpid()
        keys: Array = (self._seeds.spawn(1)[0] if follows_seed else np.random.SeedSequence()).generate_state(2)
        state.set_value(keys)
        _unseeded.discard(state.storage)
        state.tag.unseeded = None if self._seeded else _Unseeded(state.storage)

    def _bits(self, shape: list[TensorVariable], pattern: tuple[bool, ...]) -> TensorVariable:
        state = shared(np.zeros(2, "uint32"), "random_state")
        state.default_update = state + uint32(_STATE_STEP)
        self.states.append(state)
        self._restart(state)
        return hashed(flat_positions(shape, pattern), state[0], state[1])

    def _uniforms(self, shape: list[TensorVariable], pattern: tuple[bool, ...], dtype: str) -> TensorVariable:
        """Multiples of the dtype's precision in [0, 1). The bits pass through int32, which CPUs convert fastest."""
        digits = _PRECISION[dtype]
        whole: Any = None
        for width in (digits,) if digits < 32 else (digits // 2, digits - digits // 2):
            part = T.cast(T.cast(self._bits(shape, pattern) >> uint32(32 - width), "int32"), dtype)
            whole = part if whole is None else whole * T.cast(2.0**width, dtype) + part
        return T.mul(whole, T.cast(2.0**-digits, dtype))

    def _categories(self, shape: list[TensorVariable], pattern: tuple[bool, ...], weights: Operand) -> TensorVariable:
        return T.argmin(self._exponential_race(shape, pattern, weights), -1)

    def _exponential_race(
        self, shape: list[TensorVariable], pattern: tuple[bool, ...], weights: Operand
    ) -> TensorVariable:
        """An exponential time for each class on the last axis of `weights`. The shortest one is a draw of a class."""
        weights = floating(weights)
        is_valid = T.all((weights >= 0) & T.isfinite(weights), -1) & T.any(weights > 0, -1)
        weights = _checked(weights, is_valid, "probabilities must not be negative, NaN or infinite, nor all 0")
        draws = self._uniforms([*shape, weights.shape[-1]], (*pattern, False), "float32")
        return T.switch(weights > 0, -T.log1p(-draws) / _parameter(weights, draws), np.inf)


def new_streams() -> RandomStreams:
    """A layer's own source of noise, which follows the initialisers' generator, and counts as seeded if that does."""
    streams = RandomStreams(int(get_rng().randint(1, _SEED_LIMIT)))
    streams._seeded, streams._process = _is_seeded(), os.getpid()
    return streams


class MRG_RandomStreams(RandomStreams):
    """`RandomStreams` under the name, and with the default seed and the options, of Theano's other generator."""

    def __init__(self, seed: int | None = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    def uniform(self, *arguments: Any, nstreams: int | None = None, **options: Any) -> TensorVariable:
        return super().uniform(*arguments, **options)

    def binomial(self, *arguments: Any, nstreams: int | None = None, **options: Any) -> TensorVariable:
        return super().binomial(*arguments, **options)

    def multinomial(self, *arguments: Any, nstreams: int | None = None, **options: Any) -> TensorVariable:
        return super().multinomial(*arguments, **options)

    def normal(
        self, *arguments: Any, nstreams: int | None = None, truncate: bool = False, **options: Any
    ) -> TensorVariable:
        """With `truncate`, the draws are truncated at two standard deviations, and not rescaled."""
        if not truncate:
            return super().normal(*arguments, **options)
        options |= zip(("size", "avg", "std", "ndim", "dtype"), arguments, strict=False)
        return self.truncated_normal(**options | {"std": options.get("std", 1.0) * _TRUNCATED_STD})


def _checked(parameter: TensorVariable, is_valid: TensorVariable, rule: str) -> TensorVariable:
    """Theano's generators draw from any parameters, and its programs may mask such draws afterwards."""
    return parameter if config.strict else checked(parameter, is_valid, rule)


def _is_number(value: Operand, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def _float_dtype(dtype: Any) -> str:
    if not is_float(name := dtype_name(dtype)):
        raise TypeError(located(f"these draws are floats, not {name}; use random_integers"))
    return name


def _shape(size: Operand, ndim: int | None, *parameters: Operand) -> tuple[list[TensorVariable], tuple[bool, ...]]:
    if size is not None and not (isinstance(size, tuple) and not size):
        shape = as_shape(size, ndim)
        return shape, pattern_of(shape)
    model = T.add(0, *(T.cast(each, "float32") for each in parameters))
    return T.extents(model), model.broadcastable


def _parameter(value: Operand, draws: TensorVariable, dtype: str | None = None) -> TensorVariable:
    """`value` in the dtype of `draws`, whose shape it must not enlarge."""
    value = aligned(T.cast(value, dtype or draws.dtype), dtype or draws.dtype, draws.ndim)
    return value if all(value.broadcastable) else Broadcast(draws.broadcastable)(value, *T.extents(draws))
