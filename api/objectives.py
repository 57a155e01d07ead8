"""The public names of `forno.dsl.objectives`."""

from .dsl.objectives import *  # noqa: F403
from .dsl.objectives import __all__ as __all__
