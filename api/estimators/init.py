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
    """Normal(random_state=None, std=0.01, mean=0.0)"""


class Uniform(_Seeded, init.Uniform):
    """Uniform(random_state=None, range=0.01, std=None, mean=0.0)"""


class GlorotNormal(_Seeded, init.GlorotNormal):
    """GlorotNormal(random_state=None, gain=1.0, c01b=False)"""


class GlorotUniform(_Seeded, init.GlorotUniform):
    """GlorotUniform(random_state=None, gain=1.0, c01b=False)"""


class Glorot(_Seeded, init.Glorot):
    """Draws from `initializer`, such as `Normal`, with Glorot's spread."""

    def __init__(
        self,
        initializer: Callable[..., init.Initializer],
        random_state: Any = None,
        gain: init.Gain = 1.0,
        c01b: bool = False,
    ) -> None:
        super().__init__(random_state, initializer, gain, c01b)
