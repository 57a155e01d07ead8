"""The public names of `forno.dsl.nonlinearities`."""

from .dsl.nonlinearities import *  # noqa: F403
from .dsl.nonlinearities import __all__ as __all__
