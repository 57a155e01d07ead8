"""Initialisers that draw from a `random_state` of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sklearn.utils import check_random_state

from ..dsl import init
from ..dsl.graph import Array
from ..dsl.random import drawing_from, get_rng

__all__ = ["Glorot", "GlorotNormal", "GlorotUniform", "Normal", "Uniform"]


class _Seeded(init.Initializer):
    """Takes `random_state`, and then the arguments of the initialiser that follows it among the bases."""

    def __init__(self, random_state: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.random_state = None if random_state is None else check_random_state(random_state)

    def sample(self, shape: Sequence[int]) -> Array:
        with drawing_from(self.random_state or get_rng()):
            return super().sample(shape)


class Normal(_Seeded, init.Normal):
    """Draw from a normal distribution, as `forno.init.Normal` does, but with its own seed.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed or generator to draw from. By default the draws follow `forno.seed` or, inside `create_layers`, the
        estimator's `random_state`.
    std : float, default 0.01
        The standard deviation.
    mean : float, default 0.0
        The mean.

    Examples
    --------
    >>> from forno.estimators.init import Normal
    >>> np.array_equal(Normal(random_state=0)((2, 3)), Normal(random_state=0)((2, 3)))
    True
    """

    def __init__(self, random_state: Any = None, std: float = 0.01, mean: float = 0.0) -> None:
        super().__init__(random_state, std, mean)


class Uniform(_Seeded, init.Uniform):
    """Draw from a uniform distribution, as `forno.init.Uniform` does, but with its own seed.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed or generator to draw from. By default the draws follow `forno.seed` or, inside `create_layers`, the
        estimator's `random_state`.
    range : float or (float, float), default 0.01
        The bounds (low, high). One number r means (-r, r). It is ignored if `std` is given.
    std : float, optional
        The standard deviation. If it is given, the bounds are `mean - sqrt(3) * std` and `mean + sqrt(3) * std`.
    mean : float, default 0.0
        The mean. It is used only together with `std`.

    Examples
    --------
    >>> from forno.estimators.init import Uniform
    >>> weights = Uniform(random_state=0, range=(2, 3))((100,))
    >>> bool(2 <= weights.min() and weights.max() <= 3)
    True
    """

    def __init__(
        self,
        random_state: Any = None,
        range: float | Sequence[float] = 0.01,
        std: float | None = None,
        mean: float = 0.0,
    ) -> None:
        super().__init__(random_state, range, std, mean)


class GlorotNormal(_Seeded, init.GlorotNormal):
    """`forno.init.GlorotNormal` with its own seed. The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed or generator to draw from. By default the draws follow `forno.seed` or, inside `create_layers`, the
        estimator's `random_state`.
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2).
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> from forno.estimators.init import GlorotNormal
    >>> round(float(GlorotNormal(random_state=0)((50, 150)).std()), 1)
    0.1
    """

    def __init__(self, random_state: Any = None, gain: init.Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(random_state, gain, c01b)


class GlorotUniform(_Seeded, init.GlorotUniform):
    """`forno.init.GlorotUniform` with its own seed. The upper bound is `gain * sqrt(6 / (fan_in + fan_out))`.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed or generator to draw from. By default the draws follow `forno.seed` or, inside `create_layers`, the
        estimator's `random_state`.
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2).
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> from forno.estimators.init import GlorotUniform
    >>> round(float(GlorotUniform(random_state=0)((200, 400)).max()), 2)
    0.1
    """

    def __init__(self, random_state: Any = None, gain: init.Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(random_state, gain, c01b)


class Glorot(_Seeded, init.Glorot):
    """`forno.init.Glorot` with its own seed. The standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.

    Parameters
    ----------
    initializer : callable
        Called as `initializer(std=...)` to get the distribution, such as `Normal` or `Uniform`.
    random_state : int or RandomState, optional
        The seed or generator to draw from. By default the draws follow `forno.seed` or, inside `create_layers`, the
        estimator's `random_state`.
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2).
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> from forno.estimators.init import Glorot, Normal
    >>> round(float(Glorot(Normal, random_state=0)((50, 150)).std()), 1)
    0.1
    """

    def __init__(
        self,
        initializer: Callable[..., init.Initializer],
        random_state: Any = None,
        gain: init.Gain = 1.0,
        c01b: bool = False,
    ) -> None:
        super().__init__(random_state, initializer, gain, c01b)
