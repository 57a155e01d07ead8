"""The public names of `forno.dsl.random`."""

from .dsl.random import *  # noqa: F403
from .dsl.random import __all__ as __all__
